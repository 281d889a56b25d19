//! The `luge` command's side of a drained recording: it takes the blocks of each launched process out of
//! their shared memory, and appends them to the trace.
//!
//! It runs in a process of its own, which outlives the command for as long as any traced process does.
#![cfg(all(
    feature = "drain",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_endian = "little",
    target_os = "linux",
    not(miri),
    not(luge_off)
))]

mod captured_blocks;
mod channels;
mod family;
mod life;
mod process;
mod room;
mod sampler;

use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use luge_format::options::Options;
use luge_sys::signals::Blocked;

use self::family::Family;
use crate::error::Error;
use crate::host::notices;
use crate::output::arena::SOCKET_SUFFIX;
use crate::output::{Output, StallPolicy, Target};

/// The trace, which all families append to.
type Trace = Arc<Mutex<Output>>;

/// Serves the processes of one `luge record`.
pub struct Drain {
    listener: UnixListener,
    trace: Trace,
}

/// A family, and the thread that drains it.
struct Served {
    family: Arc<Family>,
    thread: JoinHandle<()>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Drain {
    /// Opens the trace that `options` name, and listens for the processes that have those options.
    ///
    /// # Errors
    /// If the trace cannot be opened, or the socket not be made.
    pub fn open(options: &Options) -> Result<Self, Error> {
        let (Some(notices), Some(output)) = (&options.notify, &options.output) else {
            return Err(Error::stopped());
        };
        // With strict accounting, a process would get SIGBUS for a shared page that memory has no room for.
        if std::fs::read("/proc/sys/vm/overcommit_memory").is_ok_and(|mode| mode.starts_with(b"2"))
        {
            return Err(Error::stopped());
        }
        notices::begin(Some(notices.clone()));
        let mut out = Output::open(Target::File(output.as_ref()), true, StallPolicy::Endless)?;
        out.limit_size(options);
        let listener = UnixListener::bind(format!("{notices}{SOCKET_SUFFIX}"));
        let listener = listener.map_err(|cause| Error::lacking("a socket", cause))?;
        Ok(Self { listener, trace: Arc::new(Mutex::new(out)) })
    }

    /// Drains until `command` has closed its side, and every traced process has ended.
    ///
    /// It writes a byte to `command` once it is ready. When that side has been closed, it brings the trace up
    /// to date, and writes another: 1 if some traced process is still running, and otherwise 0.
    pub fn run(self, mut command: UnixStream) {
        // A service manager sends SIGTERM to all processes at once, and the drain must be the last to end.
        let _blocked = Blocked::all();
        process::begin_timing();
        let all = Arc::new(Mutex::new(Some(Vec::new())));
        let accepted = all.clone();
        thread::spawn(move || {
            for client in self.listener.incoming() {
                let mut accepted = lock(&accepted);
                // A process that gets no arena writes the trace itself.
                match (accepted.as_mut(), client) {
                    (Some(served), Ok(client)) => admit(served, &client, &self.trace).unwrap_or(()),
                    (Some(_), Err(_)) => thread::sleep(Duration::from_millis(10)),
                    (None, _) => return,
                }
            }
        });
        let _ = command.write_all(&[0]);
        let _ = command.read_to_end(&mut Vec::new());
        let served: Vec<Served> = lock(&all).take().unwrap_or_default();
        let running = served.iter().filter(|served| served.family.flush()).count();
        let _ = command.write_all(&[u8::from(running > 0)]);
        served.into_iter().for_each(|served| _ = served.thread.join());
    }
}

fn admit(served: &mut Vec<Served>, client: &UnixStream, trace: &Trace) -> io::Result<()> {
    served.retain(|served| !served.thread.is_finished());
    let pid = luge_sys::socket::peer_process(client).unwrap_or(0);
    let (family, for_client) = Family::new(pid)?;
    let (family, trace) = (Arc::new(family), trace.clone());
    let drained = family.clone();
    let thread = thread::Builder::new().spawn(move || drained.drain(&trace))?;
    served.push(Served { family, thread });
    luge_sys::socket::send_descriptor(client, &for_client)
}
