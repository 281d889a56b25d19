//! Serves one client.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use luge_format::control::{Request, send_reply};
use luge_format::filter::{Glob, split_poll_prefix};
use luge_format::options::Options;

use luge_sys::descriptor::wait_to_read;
use luge_sys::wait::CpuYielder;

use super::status;
use crate::error::{Error, ErrorKind};
use crate::features::client::{Client, Reader, TIMEOUT, parse_options, stream_of};
use crate::output::files::{Folder, Folders};
use crate::output::memory_copy::MemoryCopy;
use crate::output::{Output, StallPolicy, Target};
use crate::recording::message_store::{self, FILLING, Follower, Sent};
use crate::recording::start::Request as StartRequest;
use crate::recording::{control, patching};
use crate::sites::imports::ImportFilter;
use crate::sites::{plans, spans};

/// How often a stream's server checks whether someone else has stopped it.
const STREAM_CHECK: Duration = Duration::from_millis(100);

/// How many warnings `luge start` shows. There may be one for each function.
const SHOWN_WARNINGS: usize = 5;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(50);

fn failed(cause: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("the process cannot send a trace: {cause}. Raise its limits"))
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
    if let (Some(reply), Ok(())) = (reply, client.set_write_timeout(Some(TIMEOUT))) {
        let _ = send_reply(client, &reply);
    }
    // A forked child may hold a copy of the descriptor.
    let _ = client.shutdown(Shutdown::Both);
}

fn invalid(cause: String) -> Error {
    Error::new(ErrorKind::InvalidOption, cause)
}

/// Parses a client's options. Paths are never taken from a client: each folder is one of the `passed`
/// descriptors.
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
        Request::Status => {
            let status = control::lock()?.recording().map(status::of).unwrap_or_default();
            Ok(Some(status.encode()))
        }
        Request::List => {
            let selection = &patching::lock_with_objects(&ImportFilter::default())?.selection;
            Ok(Some(selection.list(&selection.offered(&Default::default()))))
        }
        Request::Plans => take_plans(&passed).map(|number| Some(number.to_string().into())),
        Request::Stop => control::lock()?.stop().map(|_| Some(Vec::new())),
        Request::Start(options) => {
            let (options, folders) = parse(&options, passed, user)?;
            start(&options, folders).map(|reply| Some(reply.into()))
        }
        Request::Snapshot(last_ns) => {
            // The snapshot goes by way of memory, so that no lock is held for as long as the client takes.
            let copy = MemoryCopy::new();
            control::lock()?.dump(Target::Memory(&copy), Duration::from_nanos(last_ns))?;
            // If this fails, the client sees that the trace is cut off.
            let _ = send_copy(&copy, client);
            Ok(None)
        }
        #[cfg(feature = "queries")]
        Request::Query(options) => crate::features::queries::serve(client, &options).map(|()| None),
        #[cfg(not(feature = "queries"))]
        Request::Query(_) => Err(Error::left_out("queries")),
        Request::Route(rules) => {
            let rules = parse_options(&rules)?.rules;
            if passed.is_empty() && rules.iter().any(|rule| rule.file.is_some()) {
                let cause = "a copy needs a file from the client; use `luge channels`";
                return Err(invalid(cause.into()));
            }
            message_store::require()?.route(&rules, passed.first()).map(Some)
        }
        Request::Messages { follow } => send_messages(client, follow).map(|()| None),
        Request::Record(options) => {
            let (options, folders) = parse(&options, passed, user)?;
            stream(client, &options, folders).map(|()| None)
        }
    }
}

/// Keeps the plans among the `passed` files, and returns their number. Plans hold machine code, so they are taken
/// only from a client that the kernel has let open this process's memory.
fn take_plans(passed: &[File]) -> Result<u64, Error> {
    let secret = std::hint::black_box(RandomState::new().hash_one(0).to_ne_bytes());
    let (address, mut seen) = (secret.as_ptr().expose_provenance() as u64, [0; 8]);
    match passed {
        [plans, memory] if memory.read_exact_at(&mut seen, address).is_ok() && seen == secret => {
            plans::receive(plans)
        }
        _ => Err(invalid("probes need a client that may `ptrace` the process; try `sudo`".into())),
    }
}

/// Starts a flight recorder, or changes the filter of the recording that is on. Returns what to tell the user.
fn start(options: &Options, folders: Folders) -> Result<String, Error> {
    let mut control = patching::lock_with_objects(&ImportFilter::of(options))?;
    let (done, matches) = if control.is_recording() {
        let done = "changed the filter of the recording that is on; but for a budget, its other options stay";
        (done, control.refilter(options)?)
    } else {
        let request = StartRequest { folders, ..StartRequest::new(options, None) };
        ("started a flight recorder", patching::start(control, request)?.1)
    };
    let mut lines = vec![format!("{done}. Functions traced: {}", matches.functions.count())];
    lines.extend(matches.misses.iter().map(|(_, miss)| spans::explain_miss(miss)));
    let names = matches.functions.names(&|_| spans::may_come() && !options.triggers.is_empty());
    for (text, _) in options.triggers.iter().filter(|_| spans::may_come()) {
        let (glob, names) =
            (Glob::new(split_poll_prefix(text).1), names.iter().map(String::as_str));
        if !names.clone().any(|name| glob.matches(name)) {
            lines.push(spans::explain_miss(&glob.explain_miss(names)));
        }
    }
    lines.extend(matches.warnings.iter().take(SHOWN_WARNINGS).cloned());
    if let more @ 1.. = matches.warnings.len().saturating_sub(SHOWN_WARNINGS) {
        lines.push(format!("and {more} more, which `luge report --json` shows for a snapshot"));
    }
    Ok(lines.join("\n"))
}

/// The client's socket, as the place that a trace goes to.
fn as_target(client: &Client) -> Result<Target<'_>, Error> {
    let stream = stream_of(client).map_err(failed)?;
    stream.set_nonblocking(true).map_err(failed)?;
    Ok(Target::Client(stream.as_fd()))
}

/// Streams a recording to the client, until the client or somebody else ends it.
fn stream(client: &Client, options: &Options, folders: Folders) -> Result<(), Error> {
    let request = StartRequest { folders, ..StartRequest::new(options, Some(as_target(client)?)) };
    let (id, _) =
        patching::start(patching::lock_with_objects(&ImportFilter::of(options))?, request)?;
    let is_wanted = || client.get().is_some_and(|stream| !wait_to_read(stream, STREAM_CHECK));
    while is_wanted() && control::lock()?.recording_with_id(id).is_ok() {}
    // If the stream failed, the client sees that it is cut off.
    let _ = control::stop(id);
    Ok(())
}

/// Sends the black box. If the client `follows`, it then gets each new message, until it goes.
fn send_messages(client: &Client, follows: bool) -> Result<(), Error> {
    message_store::require()?;
    let _follower = Follower::start();
    let mut out = Output::open(as_target(client)?, false, StallPolicy::Limited)?;
    let mut sent = Sent::default();
    loop {
        let wakes = FILLING.count();
        let is_sent = message_store::write_as_trace(&mut sent, &mut out).is_ok();
        if !is_sent || !follows || luge_sys::thread::has_program_ended() {
            return Ok(());
        }
        FILLING.wait(wakes, FOLLOW_INTERVAL);
    }
}

fn send_copy(copy: &MemoryCopy, client: &Client) -> io::Result<()> {
    stream_of(client)?.set_write_timeout(Some(TIMEOUT))?;
    let mut yielder = CpuYielder::start();
    while let Some(mut piece) = copy.take_first_piece() {
        for part in piece.bytes()?.chunks(64 << 10) {
            stream_of(client)?.write_all(part)?;
            yielder.yield_if_due();
        }
    }
    Ok(())
}
