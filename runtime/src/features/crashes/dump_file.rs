//! The file that a crash is dumped to, once.

use std::fmt::Arguments;
use std::io;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use luge_sys::lock::Lock;
use luge_sys::{OnlyThread, OwnCode, process, spare_stack};

use super::{dump, panic_log};
use crate::host::notices;
use crate::output::Output;
use crate::output::files::Place;

/// How long a thread that crashes waits for another's dump.
const TIMEOUT: Duration = Duration::from_secs(30);
/// A crash this soon after another thread's dump counts as the same crash. A second dump would be cut off by
/// the first thread's end.
const SAME_CRASH: Duration = Duration::from_secs(1);

struct Armed {
    place: Place,
    last_dump: Option<LastDump>,
}

#[derive(Clone, Copy)]
struct LastDump {
    thread: u32,
    ended: Instant,
}

static ARMED: Lock<Option<Armed>> = Lock::new(None);
/// The thread that has written a dump, and is not known to have survived what caused it.
static DUMPED_BY: AtomicU32 = AtomicU32::new(0);

/// From now on a crash is dumped to `place`.
pub fn arm(place: Place) {
    *ARMED.lock() = Some(Armed { place, last_dump: None });
    DUMPED_BY.store(0, Relaxed);
}

/// Stops dumping crashes. Returns whether there was a place to dump to.
pub fn disarm() -> bool {
    let armed = ARMED.lock().take();
    armed.is_some()
}

pub fn is_armed() -> bool {
    ARMED.try_lock().is_none_or(|armed| armed.is_some())
}

/// Allows another dump by the thread that has dumped, which may go on and crash again.
pub fn allow_same_thread() {
    DUMPED_BY.store(0, Relaxed);
}

/// Notes that the process has survived, so that another thread's crash counts as a new one.
pub fn allow_other_threads() {
    if let Some(Some(armed)) = ARMED.try_lock().as_deref_mut() {
        armed.last_dump = None;
    }
}

/// A child dumps its own crash too, unless it was forked during a dump.
pub fn begin_in_child(only_thread: OnlyThread) {
    ARMED.lock_or_reset(only_thread);
    allow_other_threads();
    allow_same_thread();
}

/// Writes the dump, unless this thread has just done so: one crash may raise several signals.
pub fn write(why: Arguments, is_after_panic: bool) {
    let (_own, thread) = (OwnCode::enter(), process::thread_id());
    if !is_armed() || DUMPED_BY.swap(thread, Relaxed) == thread {
        return;
    }
    spare_stack::run(&mut || {
        let mut armed = ARMED.lock_within(TIMEOUT);
        let Some(Some(Armed { place, last_dump })) = armed.as_deref_mut() else { return };
        if last_dump.is_some_and(|last| last.thread != thread && last.ended.elapsed() < SAME_CRASH)
        {
            return;
        }
        if let Err(cause) = write_file(place, why, is_after_panic) {
            // Showing the error itself would allocate.
            let (kind, number) = (cause.kind(), cause.raw_os_error().unwrap_or(0));
            notices::print_from_anywhere(format_args!(
                "cannot write the crash dump `{place}`: {kind} (os error {number}). Choose a \
                 folder that has room, and that the process's user may write"
            ));
        }
        *last_dump = Some(LastDump { thread, ended: Instant::now() });
    });
}

/// Writes the dump's file. After a failure, as much as could be written is kept.
fn write_file(place: &mut Place, why: Arguments, is_after_panic: bool) -> io::Result<()> {
    let (file, reserve_name) = place.open_dump()?;
    let mut out = Output::of_file(file)?;
    dump::write(&mut out, &|incident| panic_log::tell(incident, why, is_after_panic));
    if let Some(name) = reserve_name {
        notices::print_from_anywhere(format_args!(
            "the crash dump is in `{name}`, as the process may no longer create `{place}`"
        ));
    }
    out.into_failure().map_or(Ok(()), Err)
}
