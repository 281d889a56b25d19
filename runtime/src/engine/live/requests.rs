//! Serves one client.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use luge_format::control::{Request, send_reply};
use luge_format::options::Options;

use super::socket::{Watched, receive, wait_to_read};
use crate::engine::black_box::{self, Follower, Sent};
use crate::engine::control::{self, require_matches};
use crate::engine::files::{Folder, Folders};
use crate::engine::memory_copy::MemoryCopy;
use crate::engine::os::{self, Courtesy};
use crate::engine::output::{Output, Patience, Target};
use crate::{Error, ErrorKind};

/// How long a client has to send its request, and to take each part of a reply.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// How often a stream's server checks whether someone else has stopped it.
const STREAM_CHECK: Duration = Duration::from_millis(100);

const MAX_PATTERNS: usize = 256;
/// `luge start` shows only so many warnings, as there may be one for each function.
const SHOWN_WARNINGS: usize = 5;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(50);

pub type Client = Watched<UnixStream>;

pub fn open<T: AsRawFd>(watched: &Watched<T>) -> io::Result<&T> {
    watched.get().ok_or(io::ErrorKind::NotConnected.into())
}

fn failed(cause: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("the process cannot send a trace: {cause}. Raise its limits"))
}

/// Reads until a moment, however slowly the bytes drip.
pub struct Reader<'a> {
    client: &'a Client,
    deadline: Instant,
    passed: Vec<File>,
}

impl<'a> Reader<'a> {
    pub fn of(client: &'a Client) -> Self {
        Self { client, deadline: Instant::now() + PATIENCE, passed: Vec::new() }
    }
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !wait_to_read(
            open(self.client)?,
            self.deadline.saturating_duration_since(Instant::now()),
        ) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        receive(open(self.client)?, buffer, &mut self.passed)
    }
}

pub fn serve(client: &Client, user: u32) {
    let mut reader = Reader::of(client);
    let reply = match Request::receive(&mut reader) {
        Ok(request) => {
            let answer = answer(request, client, reader.passed, user);
            answer.map_err(|error| error.to_string()).transpose()
        }
        Err(cause) => Some(Err(cause.to_string())),
    };
    let Some(client) = client.get() else { return };
    if let (Some(reply), Ok(())) = (reply, client.set_write_timeout(Some(PATIENCE))) {
        let _ = send_reply(client, &reply);
    }
    // A forked child may hold a copy of the descriptor.
    let _ = client.shutdown(Shutdown::Both);
}

fn invalid(cause: String) -> Error {
    Error::new(ErrorKind::InvalidOption, cause)
}

pub fn parse_options(text: &str) -> Result<Options, Error> {
    let options = Options::parse_settings(text).map_err(invalid)?;
    // Each of these is tried on every function, under the control lock. A whole name is looked up.
    let patterns = options.only.iter().chain(&options.skip).filter(|it| it.contains(['*', '?']));
    if patterns.count() + options.triggers.len() > MAX_PATTERNS {
        return Err(invalid(format!(
            "a live process takes at most {MAX_PATTERNS} triggers and globs with `*` or `?`; join some, \
             or give whole names"
        )));
    }
    Ok(options)
}

/// Only what describes a recording is taken from a client, never a path: each folder is `passed`.
fn parse(text: &str, passed: Vec<File>, user: u32) -> Result<(Options, Folders), Error> {
    let (options, mut passed) = (parse_options(text)?, passed.into_iter());
    let missing =
        || invalid("those options need a folder from the client; use `luge start`".into());
    let mut next = |is_wanted: bool| {
        is_wanted.then(|| Folder::of_client(passed.next().ok_or_else(missing)?, user)).transpose()
    };
    let folders = Folders {
        snapshots: next(options.takes_snapshots())?,
        ring_file: next(options.ring_file.is_some())?,
        crash_dump: next(options.crash_dump.is_some())?,
    };
    Ok((options, folders))
}

/// The body of the reply, or `None` if a trace took its place.
fn answer(
    request: Request,
    client: &Client,
    passed: Vec<File>,
    user: u32,
) -> Result<Option<Vec<u8>>, Error> {
    match request {
        Request::Status => Ok(Some(control::lock()?.status().encode())),
        Request::List => {
            let selection = &control::lock_with_objects(&[])?.selection;
            Ok(Some(selection.list(&selection.offered(&Default::default()))))
        }
        Request::Stop => control::lock()?.finish().map(|_| Some(Vec::new())),
        Request::Start(options) => {
            let (options, folders) = parse(&options, passed, user)?;
            let mut control = control::lock_with_objects(&options.imports)?;
            let (told, chosen) = if control
                .running
                .as_ref()
                .is_some_and(|it| !it.is_inherited_flight())
            {
                (
                    "changed the filter of the recording that is on; but for a budget, its other options stay",
                    control.refilter(&options)?,
                )
            } else {
                (
                    "started a flight recorder",
                    control::launch(control, &options, None, folders, &require_matches)?.1,
                )
            };
            let told = format!("{told}. Functions traced: {}", chosen.functions.count());
            let mut lines = vec![told];
            lines.extend(chosen.warnings.iter().take(SHOWN_WARNINGS).cloned());
            if let more @ 1.. = chosen.warnings.len().saturating_sub(SHOWN_WARNINGS) {
                lines.push(format!(
                    "and {more} more, which `luge report --json` shows for a snapshot"
                ));
            }
            Ok(Some(lines.join("\n").into()))
        }
        Request::Snapshot(last_ns) => {
            // By way of memory, so that no lock is held for as long as the client takes.
            let copy = MemoryCopy::new();
            control::lock()?.dump(Target::Memory(&copy), Duration::from_nanos(last_ns))?;
            // If this fails, the client sees that the trace is cut off.
            let _ = send_copy(&copy, client);
            Ok(None)
        }
        Request::Query(options) => {
            super::questions::accept(client, &options).map(|it| it.serve(client)).map(|()| None)
        }
        Request::Route(rules) => {
            let rules = parse_options(&rules)?.rules;
            if passed.is_empty() && rules.iter().any(|rule| rule.file.is_some()) {
                return Err(invalid(
                    "a copy needs a file from the client; use `luge channels`".into(),
                ));
            }
            black_box::require()?.route(&rules, passed.first()).map(Some)
        }
        Request::Messages { follow } => {
            black_box::require()?;
            let (stream, _follower) = (open(client).map_err(failed)?, Follower::new());
            stream.set_nonblocking(true).map_err(failed)?;
            let mut out = Output::open(Target::Client(stream.as_fd()), false, Patience::Limited)?;
            let (mut sent, mut rings) = (Sent::default(), black_box::BELL.rings());
            while control::write_messages(&mut sent, &mut out).is_ok()
                && follow
                && !os::has_program_ended()
            {
                black_box::BELL.wait(rings, FOLLOW_INTERVAL);
                rings = black_box::BELL.rings();
            }
            Ok(None)
        }
        Request::Record(options) => {
            let ((options, folders), stream) =
                (parse(&options, passed, user)?, open(client).map_err(failed)?);
            stream.set_nonblocking(true).map_err(failed)?;
            let target = Some(Target::Client(stream.as_fd()));
            let (id, _) = control::launch(
                control::lock_with_objects(&options.imports)?,
                &options,
                target,
                folders,
                &require_matches,
            )?;
            let is_wanted = || client.get().is_some_and(|it| !wait_to_read(it, STREAM_CHECK));
            while is_wanted() && control::lock()?.is_running(id) {}
            // If the stream failed, the client sees that it is cut off.
            let _ = control::stop(id);
            Ok(None)
        }
    }
}

fn send_copy(copy: &MemoryCopy, client: &Client) -> io::Result<()> {
    open(client)?.set_write_timeout(Some(PATIENCE))?;
    let mut courtesy = Courtesy::new();
    while let Some(mut piece) = copy.take_first_piece() {
        for part in piece.bytes()?.chunks(64 << 10) {
            open(client)?.write_all(part)?;
            courtesy.give_way();
        }
    }
    Ok(())
}
