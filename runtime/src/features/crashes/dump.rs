//! A trace that is written from anywhere: a signal handler, or a thread that a debugger stopped.
//!
//! A dump allocates nothing, and waits for no lock without a limit. Instead it *freezes* the recorder: every
//! other thread waits at its next event, so that the dump is of one moment.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use luge_format::block::{Header, Kind, Source};
use luge_format::process::Status;
use luge_format::{Sink, Ticks};
use luge_recorder::session::{Session, UNBUFFERED_EVENTS};
use luge_recorder::shared;
use luge_recorder::thread::registry;
use luge_sys::buffer::MappedBuffer;
use luge_sys::{OwnCode, barrier, clock, spare_stack, wait};

use super::panic_log::TellIncident;
use crate::output::{Output, files};
use crate::recording::collection::{self, Collection};
use crate::recording::message_store::{self, Sent};
use crate::recording::{catalog, ring_file, writer};

/// How long a dump waits for a lock, or for threads to leave the recorder.
const TIMEOUT: Duration = Duration::from_millis(500);

const OF_STREAM: &str =
    "a dump of a stream has only its latest calls; read it together with the stream";
const STUCK_THREAD: &str =
    "a thread was stopped inside the recorder, so some calls and counts are missing";

/// Writes a dump, which begins with what `incidents` tells. Call this on a spare stack.
pub fn write(out: &mut Output, incidents: &dyn Fn(TellIncident)) {
    shared::wait_while_frozen();
    ring_file::check();
    // A snapshot that is under way needs the threads to go on.
    let mut collection =
        collection::lock_within(if writer::is_present() { Duration::ZERO } else { TIMEOUT });
    let (frozen, buffer) = (shared::freeze(), &mut MappedBuffer::new());
    let source = frozen.session().map_or_else(message_store::source, Session::source);
    incidents(&mut |tid, time, text| {
        let header = Header::new(Kind::Incident, Source { tid, ..source }, 0, time);
        out.write_block(buffer, header, &|out| out.put_text(text));
    });
    shared::bump_epoch();
    let _ = barrier::sync();
    let anchor = clock::anchor();
    message_store::export(&mut Sent::default(), out);
    let Some(session) = frozen.session() else { return };

    let mut is_whole = write_calls(session, out, buffer);
    match collection.as_deref_mut() {
        Some(Collection::Flight(flight)) => flight.write_retired(out),
        _ => is_whole = false,
    }
    let header = |kind| Header::new(kind, source, 0, Ticks(0));
    let why_partial = if session.is_stream() { OF_STREAM } else { STUCK_THREAD };
    let loss = ring_file::is_lost().then_some(ring_file::LOSS_WARNING);
    for warning in (!is_whole).then_some(why_partial).into_iter().chain(loss) {
        out.write_block(buffer, header(Kind::Warning), &|out| out.put(warning.as_bytes()));
    }
    let unbuffered_events = UNBUFFERED_EVENTS.load(Relaxed);
    let status = Status { anchor, complete: is_whole, unbuffered_events, ..Status::default() };
    out.write_block(buffer, header(Kind::Status), &|out| status.encode(out));
}

/// Writes the catalog, each thread's capture and the ring. Returns whether no calls are missing.
fn write_calls(session: &Session, out: &mut Output, buffer: &mut MappedBuffer) -> bool {
    buffer.clear();
    if catalog::with_timeout(TIMEOUT, |it| it.announce_all(session.source(), buffer)).is_none() {
        return false;
    }
    out.write(buffer.bytes());

    let (began, mut is_whole) = (Instant::now(), true);
    let has_visited = registry::visit_within(TIMEOUT, &mut |thread| {
        let is_own = registry::current().is_some_and(|own| std::ptr::eq(own, thread));
        let timeout = TIMEOUT.saturating_sub(began.elapsed());
        if !is_own && !wait::wait_until(timeout, &mut || thread.is_still()) {
            is_whole = false;
        } else if thread.is_in(session) {
            thread.capture(buffer, false);
            // Only a flight recorder's captures have the tree.
            if session.is_stream() {
                thread.append_tree(buffer, clock::now(), thread.read_cpu_clock());
            }
            out.write(buffer.bytes());
        }
    });
    for slot in session.ring.all() {
        buffer.clear();
        session.ring.copy(slot, buffer);
        // The slots of a ring file that was truncated are zeros.
        if Header::parse(buffer.written()).is_some() {
            out.write(buffer.bytes());
        }
    }
    is_whole && has_visited
}

/// The function that a debugger calls as `luge_dump`. Writes `luge-PID-N.luge` in the working directory, and
/// returns that `N`, or minus the error number.
extern "C" fn for_debugger() -> i32 {
    let (_own, mut result) = (OwnCode::enter(), -libc::ENOMEM);
    spare_stack::run(&mut || {
        for number in 1..1000 {
            let name = format_args!("luge-{}-{number}.luge", std::process::id());
            let opened = files::create_here(name).and_then(Output::of_file);
            let written = opened.and_then(|mut out| {
                write(&mut out, &|_| ());
                out.into_failure().map_or(Ok(number), Err)
            });
            result = written.unwrap_or_else(|cause| -cause.raw_os_error().unwrap_or(libc::EIO));
            if result != -libc::EEXIST {
                return;
            }
        }
    });
    result
}

luge_sys::name_for_debuggers!(keep_for_debuggers, "luge_dump", for_debugger);
