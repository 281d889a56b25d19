//! The state that each thread keeps for logging.
//!
//! A *token* stands for one [`Writer`] record. A slot whose state is the thread's token has that record
//! already. A record tells the time of day only for so long: for as long again as the black box has existed,
//! since the clock's rate is known from that, and for at most about a second.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, compiler_fence};

use luge_format::message::Writer;
use luge_format::{TickRate, Ticks};

use luge_sys::{clock, process};

use super::identity::ORIGIN;
use super::slot::HELD;
use crate::recording::ring_file;

const LONGEST_SPAN: Ticks = Ticks(1 << 31);

/// One thread's state. A signal handler may change any field between two of the thread's reads.
struct Own {
    token: AtomicU64,
    lane: AtomicUsize,
    since: AtomicU64,
    span: AtomicU64,
    kept: Cell<Writer>,
    /// Whether `kept` is being used. A signal handler then makes a record of its own.
    is_in_use: AtomicBool,
}

thread_local! {
    // The state has no destructor, so it can be used in any thread-local's destructor.
    static OWN: Own = const {
        Own {
            token: AtomicU64::new(u64::MAX),
            lane: AtomicUsize::new(0),
            since: AtomicU64::new(0),
            span: AtomicU64::new(0),
            kept: Cell::new(Writer { tid: 0, name: [0; 16], ticks: Ticks(0), wall_ns: 0, rate: None }),
            is_in_use: AtomicBool::new(false),
        }
    };
}

#[inline(always)]
pub fn lane() -> usize {
    OWN.with(|own| own.lane.load(Relaxed))
}

pub fn change_lane() {
    OWN.with(|own| own.lane.store(own.lane.load(Relaxed).wrapping_add(1), Relaxed));
}

#[inline(always)]
pub fn token() -> u64 {
    OWN.with(|own| own.token.load(Relaxed))
}

/// Whether the thread's record tells the time of day at `now`.
#[inline(always)]
pub fn is_fresh(now: Ticks) -> bool {
    OWN.with(|own| now.0.wrapping_sub(own.since.load(Relaxed)) < own.span.load(Relaxed))
}

fn renew(old: Writer) -> (u64, Writer) {
    static TOKENS: AtomicU64 = AtomicU64::new(HELD + 1);
    ring_file::guard_thread();
    let (tid, name) = match old.tid {
        0 => (process::thread_id(), process::thread_name()),
        tid => (tid, old.name),
    };
    let now = clock::anchor();
    let rate = ORIGIN.get().and_then(|&origin| TickRate::between(origin, now));
    (
        TOKENS.fetch_add(1, Relaxed),
        Writer { tid, name, ticks: now.ticks, wall_ns: now.wall_ns, rate },
    )
}

/// The thread's token and record, made anew if need be.
pub fn current() -> (u64, Writer) {
    static LANES: AtomicUsize = AtomicUsize::new(0);
    OWN.with(|own| {
        if own.is_in_use.swap(true, Relaxed) {
            return renew(Writer::default());
        }
        compiler_fence(SeqCst);
        if !is_fresh(clock::now()) {
            if own.kept.get().tid == 0 {
                own.lane.store(LANES.fetch_add(1, Relaxed), Relaxed);
            }
            let (token, writer) = renew(own.kept.get());
            own.kept.set(writer);
            own.token.store(token, Relaxed);
            compiler_fence(SeqCst);
            own.since.store(writer.ticks.0, Relaxed);
            let age = ORIGIN.get().map_or(Ticks(0), |origin| writer.ticks.since(origin.ticks));
            own.span.store(age.min(LONGEST_SPAN).0, Relaxed);
        }
        let current = (token(), own.kept.get());
        compiler_fence(SeqCst);
        own.is_in_use.store(false, Relaxed);
        current
    })
}

/// Forgets the thread's record in a forked child, where the thread has another id.
pub fn forget() {
    OWN.with(|own| {
        own.span.store(0, Relaxed);
        own.kept.take();
    });
}
