//! *Stale* calls, whose function was patched or unpatched while they were open.
//!
//! Such a call may never pass an exit sled, and must not stay on the stack to be taken for the
//! caller of later ones. It is dropped as soon as it is innermost.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use luge_format::Ticks;
use luge_format::record::ID_SHIFT;
use luge_sys::clock;

use super::recorder::Recorder;
use crate::ids::ById;
use crate::thread::state::{FRAME_BYTES, ON_STALE, frames_above};
use crate::{by_id, shared};

/// For each id, when its sleds last changed during a recording; [`WHILE_OFF`] unless all are on.
static CHANGED_AT: ById<AtomicU64> = by_id!(AtomicU64::new(0));
/// Makes every call of a function stale. A thread may be preempted in a stub for any time, so no entry is
/// trusted after unpatching.
const WHILE_OFF: Ticks = Ticks(u64::MAX);
/// How many times a change of sleds has begun or ended. The count is odd during a change.
static CHANGES: AtomicU64 = AtomicU64::new(0);

/// Makes stale every call of `ids` that began before `time`.
fn mark_changed(ids: &[u32], time: Ticks) {
    ids.iter().for_each(|&id| CHANGED_AT.of(id).store(time.0, Relaxed));
    CHANGES.fetch_add(1, SeqCst);
    shared::bump_epoch();
}

/// Announces that the sleds of `ids` are about to change. They do not all change at one instant, so no call
/// of those functions is traced until [`end_change`].
pub fn begin_change(ids: &[u32]) {
    mark_changed(ids, WHILE_OFF);
}

/// Ends a change of sleds. `ids` are the changed functions that are now patched.
pub fn end_change(ids: &[u32]) {
    mark_changed(ids, clock::now());
}

/// Ends the change that a thread was making when this child was forked, if there was one.
pub fn end_any_change() {
    if is_changing() {
        end_change(&[]);
    }
}

pub(super) fn is_changing() -> bool {
    CHANGES.load(SeqCst) % 2 == 1
}

/// Forgets all changes, for a new recording.
pub fn forget_changes() {
    if CHANGES.load(SeqCst) != 0 {
        CHANGED_AT.used().iter().for_each(|time| time.store(0, Relaxed));
    }
}

/// Whether the function was unpatched, or is being switched.
pub(super) fn is_off(key: u32) -> bool {
    CHANGED_AT.of(key >> ID_SHIFT).load(Relaxed) == WHILE_OFF.0
}

impl Recorder<'_> {
    pub fn is_stale(self, offset: u64) -> bool {
        let id = self.key(offset) >> ID_SHIFT;
        self.frame(offset).start.get() < CHANGED_AT.of(id).load(Relaxed)
    }

    pub fn drop_stale_calls(self) {
        while self.top.get() > 0 && self.is_stale(self.top.get()) {
            self.drop_stale_innermost();
        }
    }

    /// Pops a stale call, which is then in no count.
    pub fn drop_stale_innermost(self) {
        let timed = &self.tree().node(self.tree().position().owner).timed;
        timed.set(timed.get().saturating_sub(1));
        self.abandon_innermost();
    }

    /// Catches up with any change of sleds.
    pub fn find_stale_calls(self) {
        let changes = CHANGES.load(SeqCst);
        // Entries without exits may have piled up while the sleds were half changed.
        let is_too_deep = self.too_deep.get() != 0;
        if self.changes.get() == changes || (is_too_deep && !self.is_stale(self.top.get())) {
            return;
        }
        self.too_deep.set(0);
        self.changes.set(changes);
        if self.counted.get() != 0 {
            // A counted call may have begun right after the last timed event, and so before the change.
            let earliest = self.tree().last_event();
            self.pass_time(clock::now(), false);
            self.time_counted_calls(earliest);
        }
        self.drop_stale_calls();
        for offset in frames_above(FRAME_BYTES, self.top.get()) {
            if self.is_stale(offset - FRAME_BYTES) {
                // The fast path copies the keys of unwritten frames into records.
                self.store_entries();
                self.frame(offset).key.fetch_or(ON_STALE, Relaxed);
            }
        }
    }
}
