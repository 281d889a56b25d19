//! How any thread asks for a snapshot, at the cost of one system call and without waiting.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use luge_format::Ticks;

use luge_recorder::by_id;
use luge_recorder::callbacks::SlowCall;
use luge_recorder::ids::ById;
use luge_sys::lock::Lock;
use luge_sys::{OnlyThread, OwnCode, clock};

use crate::recording::watch;

const REASON_BYTES: usize = 200;
/// The state in which no snapshots are taken.
const DISARMED: u64 = u64::MAX;
/// The state in which a snapshot has been asked for.
const RAISED: u64 = u64::MAX - 1;

/// For each id, how long a call must take to raise the alarm; zero if no call raises it.
static THRESHOLDS: ById<AtomicU64> = by_id!(AtomicU64::new(0));
/// The same for one poll of an async function with the attribute.
static POLL_THRESHOLDS: ById<AtomicU64> = by_id!(AtomicU64::new(0));
/// The time from which the alarm can be raised again, or one of the two states above.
static READY_AT: AtomicU64 = AtomicU64::new(DISARMED);
static CAUSE: Lock<Option<Cause>> = Lock::new(None);
/// How many times the alarm could not be raised, since this count was last taken.
static PASSED_OVER: AtomicU64 = AtomicU64::new(0);

pub enum Cause {
    Slow(SlowCall),
    Asked { reason: [u8; REASON_BYTES], len: usize },
}

fn raise(cause: impl FnOnce() -> Cause) {
    let now = clock::now().0;
    match READY_AT.fetch_update(AcqRel, Acquire, |ready| (ready <= now).then_some(RAISED)) {
        Err(DISARMED) => {}
        Err(_) => _ = PASSED_OVER.fetch_add(1, Relaxed),
        // Other threads hold the lock only to see whether there is a cause yet, so it is worth spinning for.
        Ok(_) => {
            let _own = OwnCode::enter();
            match (0..1000).find_map(|_| CAUSE.try_lock()) {
                Some(mut slot) => *slot = Some(cause()),
                None => {
                    PASSED_OVER.fetch_add(1, Relaxed);
                    let _ = READY_AT.compare_exchange(RAISED, 0, Release, Relaxed);
                }
            }
            watch::request_work();
        }
    }
}

fn threshold(id: u32, is_of_poll: bool) -> &'static AtomicU64 {
    if is_of_poll { POLL_THRESHOLDS.of(id) } else { THRESHOLDS.of(id) }
}

/// Raises the alarm if `call` has taken longer than its threshold.
pub fn check(call: SlowCall) {
    if (1..call.duration.0).contains(&threshold(call.id, call.is_poll).load(Relaxed)) {
        raise(|| Cause::Slow(call));
    }
}

/// Raises the alarm on request, for the reason `why`.
pub fn ask(why: &str) {
    raise(|| {
        let (mut reason, len) = ([0; REASON_BYTES], why.len().min(REASON_BYTES));
        reason.iter_mut().zip(why.bytes()).for_each(|(slot, byte)| *slot = byte);
        Cause::Asked { reason, len }
    });
}

/// Whether a slow call of that function raises the alarm.
pub fn has_threshold(id: u32) -> bool {
    [false, true].into_iter().any(|is_of_poll| threshold(id, is_of_poll).load(Relaxed) != 0)
}

pub fn set_threshold(id: u32, is_of_poll: bool, duration: Option<Ticks>) {
    threshold(id, is_of_poll).store(duration.map_or(0, |it| it.0.max(1)), Relaxed);
}

/// Arms the alarm for a forked child. Any cause is the parent's.
pub fn begin_in_child(only_thread: OnlyThread) {
    CAUSE.reset(only_thread, None);
    reset();
}

/// Why the alarm was raised, if it was, and how many times it was passed over before.
pub fn take() -> Option<(Cause, u64)> {
    let cause = CAUSE.try_lock()?.take()?;
    Some((cause, PASSED_OVER.swap(0, Relaxed)))
}

/// Forgets what an earlier recording left, and arms the alarm.
pub fn reset() {
    take();
    PASSED_OVER.store(0, Relaxed);
    arm(Ticks(0));
}

pub fn arm(from: Ticks) {
    READY_AT.store(from.0.min(RAISED - 1), Release);
}

pub fn disarm() {
    READY_AT.store(DISARMED, Release);
}
