//! How any thread asks for a snapshot, at the cost of one system call and without waiting.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use luge_format::Ticks;
use luge_format::function::MAX_IDS;

use crate::engine::arch::cpu;
use crate::engine::os::OwnCode;
use crate::engine::os::lock::Lock;
use crate::engine::watch::BELL;

const REASON_BYTES: usize = 200;
/// No snapshots are being taken.
const DISARMED: u64 = u64::MAX;
/// One has been asked for.
const RAISED: u64 = u64::MAX - 1;

/// For each id, how long a call must take to raise the alarm; zero if none does.
static THRESHOLDS: [AtomicU64; MAX_IDS] = [const { AtomicU64::new(0) }; MAX_IDS];
/// The time from which the alarm can be raised again, or one of the two states above.
static READY_AT: AtomicU64 = AtomicU64::new(DISARMED);
static CAUSE: Lock<Option<Cause>> = Lock::new(None);
/// How often it could not be raised, since this was last taken.
static PASSED_OVER: AtomicU64 = AtomicU64::new(0);

/// Whether this is a forked child, which has no thread to answer.
static IS_UNWATCHED: AtomicBool = AtomicBool::new(false);

pub enum Cause {
    Slow { id: u32, duration: Ticks },
    Asked { reason: [u8; REASON_BYTES], len: usize },
}

fn raise(cause: impl FnOnce() -> Cause) {
    let now = cpu::now().0;
    match READY_AT.fetch_update(AcqRel, Acquire, |ready| (ready <= now).then_some(RAISED)) {
        Err(DISARMED) => {}
        Err(_) => _ = PASSED_OVER.fetch_add(1, Relaxed),
        // The lock is taken only to see whether there is a cause yet, which is worth a spin.
        Ok(_) => {
            let _own = OwnCode::new();
            match (0..1000).find_map(|_| CAUSE.try_lock()) {
                Some(mut slot) => *slot = Some(cause()),
                None => {
                    PASSED_OVER.fetch_add(1, Relaxed);
                    let _ = READY_AT.compare_exchange(RAISED, 0, Release, Relaxed);
                }
            }
            BELL.ring();
        }
    }
}

/// A call, or a future's life, has ended.
pub fn check(id: u32, duration: u64) {
    if (1..duration).contains(&threshold(id).0) {
        raise(|| Cause::Slow { id, duration: Ticks(duration) });
    }
}

pub fn trigger(why: &str) {
    raise(|| {
        let (mut reason, len) = ([0; REASON_BYTES], why.len().min(REASON_BYTES));
        reason.iter_mut().zip(why.bytes()).for_each(|(slot, byte)| *slot = byte);
        Cause::Asked { reason, len }
    });
}

/// Zero if no call of that function raises the alarm.
pub fn threshold(id: u32) -> Ticks {
    Ticks(THRESHOLDS[id as usize % MAX_IDS].load(Relaxed))
}

pub fn set_threshold(id: u32, threshold: Option<Ticks>) {
    THRESHOLDS[id as usize % MAX_IDS].store(threshold.map_or(0, |it| it.0.max(1)), Relaxed);
}

pub fn is_raised() -> bool {
    READY_AT.load(Acquire) == RAISED
}

#[inline]
pub fn is_raised_without_watcher() -> bool {
    IS_UNWATCHED.load(Relaxed) && is_raised()
}

/// Arms it for a forked child.
///
/// # Safety
/// This is the child's only thread.
#[allow(unsafe_code)]
pub unsafe fn begin_in_child() {
    // SAFETY: the caller's promise. A cause is the parent's.
    *unsafe { CAUSE.seize() } = None;
    PASSED_OVER.store(0, Relaxed);
    IS_UNWATCHED.store(true, Relaxed);
    arm(Ticks(0));
}

/// Why it was raised, if it was, and how many times it was passed over before.
pub fn take() -> Option<(Cause, u64)> {
    let cause = CAUSE.try_lock()?.take()?;
    Some((cause, PASSED_OVER.swap(0, Relaxed)))
}

/// Forgets what an earlier recording left.
pub fn reset() {
    take();
    IS_UNWATCHED.store(false, Relaxed);
    PASSED_OVER.store(0, Relaxed);
}

pub fn arm(from: Ticks) {
    READY_AT.store(from.0.min(RAISED - 1), Release);
}

pub fn disarm() {
    READY_AT.store(DISARMED, Release);
}
