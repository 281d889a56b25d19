//! Switches off the sleds that nobody wants any more, from any thread and at any moment.
//!
//! Only [`Selection`](super::selection::Selection) switches sleds on, under the control lock. Switching
//! off must wait neither for that lock nor for the allocator, or a client could suspend the budget, and a
//! forked child would pay for its parent's recording for life.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};

use luge_format::Budget;
use luge_format::function::MAX_IDS;
use luge_format::sites::Role;

use super::arch::cpu;
use super::evidence::dump;
use super::lifecycle::NoFork;
use super::os::lock::{Guard, Lock};
use super::partial;
use super::query::plan;
use super::session::{SHARED, Session};
use super::thread::{self, IDS_IN_USE};

/// Switching off takes a copy of each page of code that has sleds. Most forked children are about to `exec`,
/// so that waits until the sleds have cost about as much.
const IDLE_EVENTS: u32 = 1000;

/// The id of each of the patcher's functions, by its place.
static IDS: [AtomicU32; MAX_IDS] = [const { AtomicU32::new(0) }; MAX_IDS];
/// Set by the first handler: whether one wants the sleds of this role and id.
pub static IS_HANDLED: OnceLock<fn(Role, u32) -> bool> = OnceLock::new();
static TURN: Lock<()> = Lock::new(());
/// Whether the recording has ended by itself, and nothing has started since.
static IS_ORPHANED: AtomicBool = AtomicBool::new(false);
static IDLE_EVENTS_SEEN: AtomicU32 = AtomicU32::new(0);

/// The right to change which functions the recording traces. It is held only while sleds are patched.
pub struct Turn(#[expect(dead_code, reason = "it is held")] Guard<'static, ()>);

impl Turn {
    pub fn wait() -> Self {
        Self(TURN.lock())
    }
}

pub fn set_id(place: usize, id: u32) {
    IDS[place % MAX_IDS].store(id, Release);
}

/// The id of the patcher's function at `place`; zero if it has none.
pub fn id_at(place: usize) -> u32 {
    IDS.get(place).map_or(0, |id| id.load(Acquire))
}

/// Switches off each sled that neither the recording, a query nor a handler wants.
///
/// Returns `false` if another thread is patching or forking, so that it is worth trying again.
pub fn disarm_unwanted() -> bool {
    let Some(_no_fork) = NoFork::try_now() else { return false };
    let is_wanted = |place: usize, role| {
        let id = id_at(place);
        plan::wants(id, role) || IS_HANDLED.get().is_some_and(|is_handled| is_handled(role, id))
    };
    // If code can no longer be written, the sleds stay on, and their plans make them return at once.
    luge_patcher::disarm(&is_wanted).unwrap_or_else(|_| {
        SHARED.set_has_plans(true);
        true
    })
}

/// Stops recording the functions of `ids`, which are too hot for the budget of `session`.
///
/// Returns `false` if another thread was in the way, so that it is to be called again.
pub fn try_shed(session: &Session, ids: &[u32]) -> bool {
    let Some(_turn) = TURN.try_lock() else { return false };
    // Either may have changed since the functions were weighed.
    if session.is_over() || session.budget() == Budget::UNLIMITED {
        return true;
    }
    thread::begin_change(ids);
    partial::mark(ids, Some(cpu::now()));
    ids.iter().for_each(|&id| plan::shed(id));
    let is_done = disarm_unwanted();
    thread::end_change(&[]);
    session.publish_catalog_if_free() && is_done
}

/// The recording has ended by itself. The threads that pass its sleds switch them off.
pub fn orphan() {
    IS_ORPHANED.store(true, SeqCst);
    IDLE_EVENTS_SEEN.store(0, Relaxed);
    SHARED.deactivate();
    SHARED.wants_events.store(true, SeqCst);
}

pub fn is_orphaned() -> bool {
    IS_ORPHANED.load(SeqCst)
}

/// Forgets what the last recording left, for a new one.
pub fn reset(_: &Turn) {
    IS_ORPHANED.store(false, SeqCst);
    thread::forget_changes();
    partial::forget();
    (0..IDS_IN_USE.load(Relaxed) as u32).for_each(plan::revive);
}

/// A thread has passed a sled, and found no recording.
pub fn on_idle_event() {
    let is_due = || (IDLE_EVENTS_SEEN.fetch_add(1, Relaxed) + 1).is_multiple_of(IDLE_EVENTS);
    if !SHARED.wants_events.load(Relaxed) || !is_orphaned() || !is_due() {
        return;
    }
    // This stack may be a signal handler's or a coroutine's small one.
    dump::on_own_stack(&mut || {
        let Some(_turn) = TURN.try_lock().filter(|_| is_orphaned()) else { return };
        (0..IDS_IN_USE.load(Relaxed) as u32).for_each(|id| plan::set_recorded(id, false));
        if disarm_unwanted() {
            SHARED.wants_events.store(false, SeqCst);
        }
    });
}

/// # Safety
/// This is a forked child's only thread.
#[allow(unsafe_code)]
pub unsafe fn begin_in_child() {
    // SAFETY: the caller's promise. The lock guards no data.
    drop(unsafe { TURN.seize() });
    thread::end_any_change();
}
