//! What the traced processes say of how they fared.

use std::collections::BTreeMap;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::thread::{self, JoinHandle};

use luge_format::notice::{MAX_BYTES, Notice};

use crate::{Result, output};

/// Any more globs that match nothing are only counted.
const SHOWN_MISSES: usize = 3;

pub struct Listener {
    socket: UnixDatagram,
    path: String,
}

pub struct Listening {
    path: String,
    thread: JoinHandle<NoticeSummary>,
}

#[derive(Default)]
pub struct NoticeSummary {
    /// Whether any process had the runtime and no sleds.
    has_runtime: bool,
    has_sleds: bool,
    traced_any: bool,
    /// The globs that have matched nothing in any process with sleds.
    misses: BTreeMap<usize, String>,
    failure: Option<String>,
}

impl Listener {
    pub fn bind(folder: &Path) -> Result<Self> {
        let path = folder.join("notices").to_string_lossy().into_owned();
        let socket = UnixDatagram::bind(&path);
        let socket =
            socket.map_err(|cause| format!("cannot listen at `{path}`: {cause}. Set `TMPDIR`"))?;
        Ok(Self { socket, path })
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn listen(self, child: u32) -> Listening {
        let Self { socket, path } = self;
        let thread = thread::spawn(move || {
            let (mut summary, mut datagram) = (NoticeSummary::default(), vec![0; MAX_BYTES]);
            while let Ok(len @ 1..) = socket.recv(&mut datagram) {
                if let Some((pid, notice)) = Notice::decode(&datagram[..len]) {
                    summary.add(notice, pid == child);
                }
            }
            summary
        });
        Listening { path, thread }
    }
}

impl Listening {
    pub fn finish(self) -> NoticeSummary {
        // An empty datagram queues up behind all that were sent, and ends the loop.
        let ended = UnixDatagram::unbound().and_then(|socket| socket.send_to(&[], &self.path));
        // If the command removed the socket, nothing is known against the trace.
        let unknown =
            NoticeSummary { has_sleds: true, traced_any: true, ..NoticeSummary::default() };
        ended.ok().and_then(|_| self.thread.join().ok()).unwrap_or(unknown)
    }
}

impl NoticeSummary {
    fn add(&mut self, notice: Notice, is_from_child: bool) {
        match notice {
            Notice::Started { available: 0, .. } => self.has_runtime = true,
            Notice::Started { functions, misses, .. } => {
                let misses = BTreeMap::from_iter(misses);
                self.traced_any |= functions > 0;
                if std::mem::replace(&mut self.has_sleds, true) {
                    return self.misses.retain(|glob, _| misses.contains_key(glob));
                }
                // A service may run for hours, and its user should not wait that long to hear.
                if is_from_child && !misses.is_empty() {
                    output::warn(
                        "an `--only`, `--import` or `--probe` glob matches nothing in the program; it runs on, as a child, a plugin or a span may match",
                    );
                }
                self.misses = misses;
            }
            Notice::Failed(failure) if self.failure.is_none() => {
                output::warn("tracing has failed; the program runs on without it");
                self.failure = Some(failure);
            }
            Notice::Failed(_) => {}
        }
    }

    pub fn traced_any(&self) -> bool {
        self.traced_any
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// Why the trace is not of what was asked for.
    pub fn complaints(&self, explain_silence: impl FnOnce(bool) -> String) -> Vec<String> {
        if !self.has_sleds {
            return vec![explain_silence(self.has_runtime)];
        }
        if self.misses.is_empty() && !self.traced_any {
            return vec!["nothing was traced: `--skip` leaves no function, or no import or probe that matches can be traced".into()];
        }
        let explained = self.misses.values().filter(|explanation| !explanation.is_empty());
        let mut complaints: Vec<_> = explained.take(SHOWN_MISSES).cloned().collect();
        if complaints.len() < self.misses.len() {
            complaints.push(format!("globs that match nothing, in all: {}", self.misses.len()));
        }
        complaints
    }
}
