//! Switches off the sleds that nobody wants any more, from any thread and at any moment.
//!
//! Only the `Selection` switches sleds on, under the control lock. Switching off must wait neither for that
//! lock nor for the allocator, or a client could suspend the budget, and a forked child would pay for its
//! parent's recording for life.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};

use luge_format::function::Origin;
use luge_format::sites::Role;
use luge_patcher::Hook;
use luge_recorder::ids::{self, ById};
use luge_recorder::{by_id, plan, record, shared, wakers};
use luge_sys::lock::{Guard, Lock};
use luge_sys::{OnlyThread, spare_stack};

use super::fork_gate::NoFork;
use super::{partial, wakes};

/// Switching off takes a copy of each page of code that has sleds. Most forked children are about to `exec`,
/// so switching off waits until the sleds have cost about as much.
const IDLE_EVENTS: u32 = 1000;

/// The id of each of the patcher's functions, by its place.
static IDS: ById<AtomicU32> = by_id!(AtomicU32::new(0));
/// The hook of a sled with this role and function id, if a handler wants it. The first handler sets this
/// function, so that a program without handlers does not link their code.
pub static HANDLER_HOOK: OnceLock<FindHook> = OnceLock::new();
static SWITCHING: Lock<()> = Lock::new(());
/// Whether the recording has ended by itself, and nothing has started since.
static IS_ORPHANED: AtomicBool = AtomicBool::new(false);
static IDLE_EVENTS_SEEN: AtomicU32 = AtomicU32::new(0);

type FindHook = fn(Role, Origin, u32) -> Option<Hook>;

/// The right to change which functions the recording traces. The right is held only while sleds are patched.
pub struct Switching(#[expect(dead_code, reason = "it is held")] Guard<'static, ()>);

impl Switching {
    pub fn wait() -> Self {
        Self(SWITCHING.lock())
    }

    pub fn try_now() -> Option<Self> {
        SWITCHING.try_lock().map(Self)
    }

    /// Forgets what the last recording left, for a new one.
    pub fn reset(&self) {
        IS_ORPHANED.store(false, SeqCst);
        record::forget_changes();
        partial::forget();
        wakers::forget_tables();
        (0..ids::in_use() as u32).for_each(plan::revive);
    }
}

pub fn set_id(place: usize, id: u32) {
    IDS.of(place as u32).store(id, Release);
}

/// The id of the patcher's function at `place`; zero if it has none.
pub fn id_at(place: usize) -> u32 {
    IDS.0.get(place).map_or(0, |id| id.load(Acquire))
}

pub fn handler_hook(role: Role, origin: Origin, id: u32) -> Option<Hook> {
    HANDLER_HOOK.get().and_then(|hook| hook(role, origin, id))
}

/// Switches off each sled that no consumer wants.
///
/// Returns `false` if another thread is patching or forking, so that it is worth trying again.
pub fn disarm_unwanted() -> bool {
    let Some(no_fork) = NoFork::try_now() else { return false };
    if !wakes::restore_unless_wanted(&no_fork) {
        return false;
    }
    let is_wanted = |place: usize, role| {
        let id = id_at(place);
        plan::wants(id, role) || handler_hook(role, Origin::Attribute, id).is_some()
    };
    // If code can no longer be written, the sleds stay on, and their plans make them return at once.
    luge_patcher::disarm(&is_wanted).unwrap_or_else(|_| {
        shared::set_has_plans(true);
        true
    })
}

/// Marks the recording as having ended by itself, without a stop. The threads that pass its sleds switch them
/// off.
pub fn orphan() {
    IS_ORPHANED.store(true, SeqCst);
    IDLE_EVENTS_SEEN.store(0, Relaxed);
    shared::deactivate();
    shared::set_wants_events(true);
}

pub fn is_orphaned() -> bool {
    IS_ORPHANED.load(SeqCst)
}

/// Handles a thread that has passed a sled and found no recording. Now and then, this switches off the sleds
/// of a recording that has ended by itself.
pub fn on_idle_event() {
    let is_due = || (IDLE_EVENTS_SEEN.fetch_add(1, Relaxed) + 1).is_multiple_of(IDLE_EVENTS);
    if !shared::wants_events() || !is_orphaned() || !is_due() {
        return;
    }
    spare_stack::run(&mut || {
        let Some(_switching) = Switching::try_now().filter(|_| is_orphaned()) else { return };
        (0..ids::in_use() as u32).for_each(|id| plan::set_recorded(id, false));
        if disarm_unwanted() {
            shared::set_wants_events(false);
        }
    });
}

pub fn begin_in_child(only_thread: OnlyThread) {
    SWITCHING.reset(only_thread, ());
    record::end_any_change();
}
