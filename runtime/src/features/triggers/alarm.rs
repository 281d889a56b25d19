//! How any thread asks for a snapshot, at the cost of one system call and without waiting.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use luge_format::Ticks;

use luge_recorder::by_id;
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
/// The time from which the alarm can be raised again, or one of the two states above.
static READY_AT: AtomicU64 = AtomicU64::new(DISARMED);
static CAUSE: Lock<Option<Cause>> = Lock::new(None);
/// How many times the alarm could not be raised, since this count was last taken.
static PASSED_OVER: AtomicU64 = AtomicU64::new(0);

pub enum Cause {
    Slow { id: u32, duration: Ticks },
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

/// Raises the alarm if a call, or a future's life, has taken longer than its function's threshold.
pub fn check(id: u32, duration: Ticks) {
    if (1..duration.0).contains(&THRESHOLDS.of(id).load(Relaxed)) {
        raise(|| Cause::Slow { id, duration });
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
    THRESHOLDS.of(id).load(Relaxed) != 0
}

pub fn set_threshold(id: u32, threshold: Option<Ticks>) {
    THRESHOLDS.of(id).store(threshold.map_or(0, |it| it.0.max(1)), Relaxed);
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
