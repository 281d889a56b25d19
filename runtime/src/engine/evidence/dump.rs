//! A trace that is written from anywhere: a signal handler, or a thread that a debugger stopped.
//!
//! It allocates nothing, and waits for no lock without a limit. Instead it *freezes* the recorder:
//! every other thread waits at its next event, so that the dump is of one moment.

use std::fmt::Arguments;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use luge_format::block::{Header, Kind, Source};
use luge_format::process::Status;
use luge_format::{Sink, Ticks};
use luge_patcher::barrier;

use super::truncation;
use crate::engine::arch::{cpu, debugger, tls};
use crate::engine::black_box::{self, Sent};
use crate::engine::catalog::Announced;
use crate::engine::desk::DESK;
use crate::engine::files;
use crate::engine::os::memory::{self, Scratch};
use crate::engine::os::signals::Blocked;
use crate::engine::os::{self, OwnCode, Pause};
use crate::engine::output::{Output, put_text};
use crate::engine::session::{SHARED, Session};
use crate::engine::thread::registry::{self, UNBUFFERED_EVENTS};

const STACK_BYTES: usize = 256 << 10;
/// For a lock, or for threads to leave the recorder.
const PATIENCE: Duration = Duration::from_millis(500);
/// No thread stays frozen for longer, whatever becomes of the dump.
const LONGEST_FREEZE: Duration = Duration::from_secs(30);

/// The thread that is dumping, if any.
static FROZEN_BY: AtomicU32 = AtomicU32::new(0);

pub type Incidents<'a> = &'a dyn Fn(&mut dyn FnMut(u32, Ticks, Arguments));

#[inline]
pub fn is_frozen() -> bool {
    FROZEN_BY.load(SeqCst) != 0
}

pub fn wait_while_frozen() {
    if is_frozen() {
        let (began, mut pause) = (Instant::now(), Pause::new());
        while ![0, os::thread_id()].contains(&FROZEN_BY.load(SeqCst))
            && began.elapsed() < LONGEST_FREEZE
        {
            pause.wait();
        }
    }
}

pub fn thaw() {
    FROZEN_BY.store(0, SeqCst);
}

/// Runs `work` with signals blocked and cancellation off, on a stack that has room for it.
pub fn on_own_stack(work: &mut dyn FnMut()) {
    let _blocked = Blocked::all();
    if let Ok(stack) = memory::reserve(STACK_BYTES) {
        // SAFETY: the mapping is new, and far larger than a dump needs.
        os::as_own_code(|| unsafe {
            debugger::call_on_stack(stack.as_mut_ptr().add(STACK_BYTES), work)
        });
    }
}

/// Call it [on its own stack](on_own_stack).
pub fn write(out: &mut Output, incidents: Incidents) {
    wait_while_frozen();
    truncation::check();
    // A snapshot that is under way needs the threads to go on.
    let mut desk = DESK.lock_within(if crate::engine::writer::is_present() {
        Duration::ZERO
    } else {
        PATIENCE
    });
    FROZEN_BY.store(os::thread_id(), SeqCst);
    // SAFETY: whoever has deactivated a session waits for a thaw before freeing it.
    let session = unsafe { SHARED.active.load(SeqCst).as_ref() };
    let own = Source { recording: black_box::id(), pid: std::process::id(), ..Source::default() };
    let (source, scratch) = (session.map_or(own, Session::source), &mut Scratch::new());
    incidents(&mut |tid, time, text| {
        let header = Header::new(Kind::Incident, Source { tid, ..source }, 0, time);
        out.write_block(scratch, header, &|out| put_text(out, text));
    });
    SHARED.bump_epoch();
    let _ = barrier::sync();
    let anchor = cpu::anchor();
    black_box::service().inspect(|it| it.export(&mut Sent::default(), out));
    if let Some(session) = session {
        let header = |kind| Header::new(kind, source, 0, Ticks(0));
        let mut is_whole = write_calls(session, out, scratch);
        match desk.as_mut().and_then(|desk| desk.collector.as_mut()) {
            Some(collector) if !session.is_stream() => collector.write_retired(out),
            _ => is_whole = false,
        }
        let warning: &[u8] = match session.is_stream() {
            true => {
                b"a dump of a stream has only its latest calls; read it together with the stream"
            }
            false => {
                b"a thread was stopped inside the recorder, so some calls and counts are missing"
            }
        };
        if !is_whole {
            out.write_block(scratch, header(Kind::Warning), &|out| out.put(warning));
        }
        if truncation::is_lost() {
            let warning = truncation::WARNING.as_bytes();
            out.write_block(scratch, header(Kind::Warning), &|out| out.put(warning));
        }
        let unbuffered_events = UNBUFFERED_EVENTS.load(Relaxed);
        let status = Status { anchor, complete: is_whole, unbuffered_events, ..Status::default() };
        out.write_block(scratch, header(Kind::Status), &|out| status.encode(out));
    }
    thaw();
}

/// Returns whether it got them all.
fn write_calls(session: &Session, out: &mut Output, scratch: &mut Scratch) -> bool {
    let Some(catalog) = session.catalog.lock_within(PATIENCE) else { return false };
    scratch.clear();
    let mut announced = Announced::default();
    while catalog.announce(&mut announced, session.source(), scratch) {}
    drop(catalog);
    out.write(scratch.bytes());

    let (began, mut pause, mut is_whole) = (Instant::now(), Pause::new(), true);
    let has_visited = registry::visit_within(PATIENCE, &mut |thread| {
        let is_own = tls::current().is_some_and(|own| std::ptr::eq(own, thread));
        while !is_own && !thread.is_still() && began.elapsed() < PATIENCE {
            pause.wait();
        }
        if !is_own && !thread.is_still() {
            is_whole = false;
        } else if thread.is_of(session.source().recording) {
            thread.capture(scratch, false);
            out.write(scratch.bytes());
        }
    });
    for slot in session.ring.all() {
        scratch.clear();
        session.ring.copy(slot, scratch);
        // The slots of a ring file that was truncated are zeros.
        if Header::parse(scratch.written()).is_some() {
            out.write(scratch.bytes());
        }
    }
    is_whole && has_visited
}

/// What a debugger knows as `luge_dump`. It writes `luge-PID-N.luge` in the working directory, and
/// returns that `N`, or minus an error's number.
extern "C" fn for_debugger() -> i32 {
    let (_own, mut result) = (OwnCode::new(), -libc::ENOMEM);
    on_own_stack(&mut || {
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

debugger::name_for_debuggers!(keep_for_debuggers, "luge_dump", for_debugger);
