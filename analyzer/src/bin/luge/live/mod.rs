//! The commands that talk to a live process. Traces are written here, but for triggered ones.

mod client;
mod globs;
mod messages;
mod probes;
mod query;
mod rates;
mod status;
mod top;

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use luge_analyzer::Listing;
use luge_format::block::{self, HEADER_BYTES, Kind, MAGIC};
use luge_format::control::Request;
use luge_format::function::Function;
use luge_format::options::{OnFull, Options};
use luge_format::process::Status;
use signal_hook::consts::{SIGINT, SIGTERM};

use self::client::Client;
pub use self::client::is_listening;
pub use self::messages::log;
pub use self::query::query;
use crate::cli::{ListFilter, Live, Record, Target, Traces, Viewing};
use crate::probing::FileCache;
use crate::{Result, output, private, settings};

pub fn run(command: Live) -> Result {
    match command {
        Live::Ps { json } => output::print(&status::processes()?, json),
        Live::Status { target, json } => output::print(&status::status(&target)?, json),
        Live::Start { target, settings } => {
            let mut options = settings::resolve(settings, OnFull::Drop)?;
            probes::send_plans(&target, &mut options)?;
            globs::require_matches(&target, &options)?;
            let mut client = Client::connect(&target)?;
            client.pass_folders(&options)?;
            let shown = client.ask(&Request::Start(text_of(&options)?))?;
            String::from_utf8_lossy(&shown).lines().for_each(output::note);
            Ok(())
        }
        Live::Channels(arguments) => messages::channels(arguments),
        Live::Top(arguments) => top::run(arguments),
        Live::Stop { target } => Client::connect(&target)?.ask(&Request::Stop).map(drop),
        Live::Snapshot { target, last, output } => {
            let last_ns = last.map_or(u64::MAX, luge_format::saturating_ns);
            let client = Client::connect(&target)?;
            save(client.ask_for_trace(&Request::Snapshot(last_ns))?, &output, client.pid, None)
        }
    }
}

fn text_of(options: &Options) -> Result<String> {
    Ok(options.to_text().ok_or("an option holds a NUL")?)
}

pub fn list(target: &Target, filter: &ListFilter, json: bool) -> Result {
    let client = Client::connect(target)?;
    let (pid, payload) = (client.pid, client.ask(&Request::List)?);
    let functions = Function::decode_all(&payload).ok_or("the process's answer is damaged")?;
    let sleds = Vec::from_iter(functions.into_iter().map(|(sleds, it)| (it, sleds as usize)));
    let is_implied = filter.probe.is_empty() && probes::are_implied(target, pid)?;
    if sleds.is_empty() && filter.probe.is_empty() && !is_implied {
        return Err(
            "the process has no sleds; put `#[luge::instrument_sled]` on the functions to trace, or give \
             `--probe`. A span of `tracing` is listed once the program has come to it"
                .into(),
        );
    }
    let mut listing = Listing::of_functions(sleds);
    if is_implied || !filter.probe.is_empty() {
        let loaded = FileCache::default().loaded_by(pid)?;
        let files = Vec::from_iter(
            loaded.iter().filter(|it| it.is_program || !is_implied).map(|it| &*it.file),
        );
        listing = listing.with_probes(
            &files,
            &if is_implied { vec!["*".into()] } else { filter.probe.clone() },
        )?;
    }
    crate::views::print_listing(listing, filter, json)
}

/// A snapshot of the process's flight recorder, in a file that has no name and so cannot be left behind. Returns
/// that file, a path that leads to it while it is open, and the process's id.
fn temporary_snapshot(target: &Target) -> Result<(File, PathBuf, u32)> {
    let (client, mut file) = (Client::connect(target)?, tempfile::tempfile()?);
    copy_trace(client.ask_for_trace(&Request::Snapshot(u64::MAX))?, &mut file)?;
    let path = format!("/proc/self/fd/{}", file.as_raw_fd()).into();
    Ok((file, path, client.pid))
}

/// Prints the stacks in a fresh snapshot.
pub fn stacks(target: &Target, traces: Traces, json: bool) -> Result {
    let (_file, path, _) = temporary_snapshot(target)?;
    crate::views::stacks(&Traces { files: vec![path], ..traces }, json)
}

/// Shows a fresh snapshot in the browser.
pub fn view(mut arguments: Viewing) -> Result {
    let (_file, path, pid) = temporary_snapshot(&arguments.target)?;
    arguments.traces.files.push(path);
    crate::viewer::run(&arguments, Some(format!("process {pid}")))
}

/// The first signal sets this, to end the work in good order. A second ends this command.
fn on_signal() -> Result<Arc<AtomicBool>> {
    let is_asked_to_end = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, is_asked_to_end.clone())?;
        signal_hook::flag::register(signal, is_asked_to_end.clone())?;
    }
    Ok(is_asked_to_end)
}

pub fn record(Record { output, settings, target, duration, .. }: Record) -> Result {
    let mut options = settings::resolve_stream(settings, OnFull::Drop)?;
    probes::send_plans(&target, &mut options)?;
    globs::require_matches(&target, &options)?;
    let mut client = Client::connect(&target)?;
    options.max_size.get_or_insert_with(|| settings::default_max_size(&output));
    client.pass_folders(&options)?;
    let is_asked_to_end = on_signal()?;
    let trace = client.ask_for_trace(&Request::Record(text_of(&options)?))?;
    let (began, stream) = (Instant::now(), client.stream.try_clone()?);
    if duration.is_none() {
        output::note("recording; press Ctrl-C to finish");
    }
    std::thread::spawn(move || {
        while !is_asked_to_end.load(Relaxed) && duration.is_none_or(|it| began.elapsed() < it) {
            std::thread::sleep(Duration::from_millis(5));
        }
        stream.shutdown(Shutdown::Write)
    });
    save(trace, &output, client.pid, options.max_size)
}

/// More than a status block.
const TAIL_BYTES: usize = 256;

fn ends_a_trace(tail: &[u8]) -> bool {
    let last = memchr::memmem::rfind(tail, &MAGIC).and_then(|at| block::split(&tail[at..]).next());
    last.is_some_and(|(header, whole)| {
        let payload = &whole[HEADER_BYTES..];
        let is_status = header.kind() == Some(Kind::Status) && header.verifies(payload);
        is_status && Status::decode(payload).is_some_and(|status| status.complete)
    })
}

/// How much of a trace has come.
#[derive(Default)]
struct Copied {
    bytes: u64,
    is_whole: bool,
}

/// Copies a `trace` up to its end. What did arrive is kept, even if the process then falls silent.
fn copy_trace(mut trace: impl Read, mut out: impl Write) -> io::Result<Copied> {
    let (mut buffer, mut bytes, mut tail) = (vec![0; 256 << 10], 0, Vec::new());
    while !ends_a_trace(&tail) {
        match trace.read(&mut buffer) {
            Ok(0) => break,
            Ok(len) => {
                out.write_all(&buffer[..len])?;
                bytes += len as u64;
                tail.extend(&buffer[len.saturating_sub(TAIL_BYTES)..len]);
                tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
            }
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(_) => break,
        }
    }
    out.flush().map(|()| Copied { bytes, is_whole: ends_a_trace(&tail) })
}

fn save(mut trace: impl Read, path: &Path, pid: u32, max_size: Option<u64>) -> Result {
    let path = settings::expand(path, pid);
    output::refuse_terminal(&path)?;
    let mut copied = Copied::default();
    output::write_file(&path, &[], |out| {
        copied = copy_trace(&mut trace, out)?;
        Ok(())
    })?;
    let Copied { mut bytes, is_whole } = copied;
    if let Ok(private::OutputKind::File(file)) = private::OutputKind::of(&path) {
        luge_analyzer::append_sources(&file, max_size);
        bytes = file.metadata().map_or(bytes, |it| it.len());
    }
    output::note(format_args!("wrote {} to `{}`", bytesize::ByteSize(bytes), path.display()));
    let cut_off = "the trace is cut off: the process was killed or stopped, or this end read too \
                   slowly. What came can be read";
    if is_whole { Ok(()) } else { Err(cut_off.into()) }
}
