//! The latest panics. Whether one will be caught cannot be known as it begins, so each is only noted then.

use std::fmt::Arguments;
use std::time::Duration;

use luge_format::Ticks;
use luge_sys::lock::Lock;
use luge_sys::{OnlyThread, clock, process, wait};

use crate::host::standard_library::PANIC_TEXT_BYTES;

const LOCK_TIMEOUT: Duration = Duration::from_millis(50);
/// Other threads may learn of a panic, and end the process, before the panic has ended its own thread.
const TIME_TO_END: Duration = Duration::from_secs(1);
/// A `join` returns before the kernel has released the thread.
const TIME_TO_RELEASE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
struct Panic {
    /// The thread that panicked; zero for none.
    tid: u32,
    time: Ticks,
    monotonic_ns: u64,
    text: [u8; PANIC_TEXT_BYTES],
    len: usize,
}

const NO_PANICS: [Panic; 4] =
    [Panic { tid: 0, time: Ticks(0), monotonic_ns: 0, text: [0; PANIC_TEXT_BYTES], len: 0 }; 4];

/// The last panic of each of the four threads that panicked most recently.
static LATEST: Lock<[Panic; 4]> = Lock::new(NO_PANICS);

/// A callback that receives a thread's id, a time, and what happened then.
pub type TellIncident<'a> = &'a mut dyn FnMut(u32, Ticks, Arguments);

/// Notes a panic of the calling thread, whose `text` fills `len` bytes.
pub fn note(text: &[u8; PANIC_TEXT_BYTES], len: usize) {
    let (tid, monotonic_ns) = (process::thread_id(), clock::monotonic_ns());
    let new = Panic { tid, time: clock::now(), monotonic_ns, text: *text, len };
    if let Some(mut latest) = LATEST.lock_within(LOCK_TIMEOUT)
        && let Some(oldest) = latest.iter_mut().min_by_key(|it| (it.tid != new.tid, it.time))
    {
        *oldest = new;
    }
}

/// Whether any thread has panicked.
#[cfg(not(target_env = "gnu"))]
pub fn has_any() -> bool {
    LATEST.lock_within(LOCK_TIMEOUT).is_some_and(|all| all.iter().any(|panic| panic.tid != 0))
}

/// Tells `incident` why this thread is dumping, and of each panic that has ended another thread. After a panic, any
/// recent one may be the cause. Otherwise a thread that goes on is better shown as it is now.
pub fn tell(incident: TellIncident, why: Arguments, is_after_panic: bool) {
    let (tid, latest) = (process::thread_id(), LATEST.lock_within(LOCK_TIMEOUT));
    let mut tell = |Panic { tid, time, text, len, .. }: &Panic| {
        let text = text[..*len].utf8_chunks().next().map_or("", |chunk| chunk.valid());
        incident(*tid, *time, format_args!("{text}"));
    };
    let panics = || latest.iter().flat_map(|all| &**all).filter(|panic| panic.tid != 0);
    let own = panics().find(|panic| panic.tid == tid && is_after_panic).map(&mut tell);
    for panic in panics().filter(|panic| panic.tid != tid) {
        let is_recent = clock::since(panic.monotonic_ns) < TIME_TO_END;
        let patience = if is_recent { TIME_TO_RELEASE } else { Duration::ZERO };
        if (is_recent && is_after_panic)
            || wait::wait_until(patience, &mut || process::has_thread_ended(panic.tid))
        {
            tell(panic);
        }
    }
    if own.is_none() {
        incident(tid, clock::now(), why);
    }
}

/// Forgets the parent's panics.
pub fn forget(only_thread: OnlyThread) {
    if LATEST.try_lock().is_none_or(|all| all.iter().any(|panic| panic.tid != 0)) {
        LATEST.reset(only_thread, NO_PANICS);
    }
}
