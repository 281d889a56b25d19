//! The Rust functions that assembly calls. Each turns registers into an event, for the recording or for
//! the queries.

use luge_format::Ticks;
use luge_format::record::{ENTER, ID_SHIFT};

use super::import_registers::SavedRegisters;
use super::import_values::ImportEvent;
use crate::callbacks::QUERY_CALLBACKS;
use crate::record;
use crate::thread::Thread;
use crate::value::{ImportValues, SlowEvent, Value};
use crate::wakers::PollEnd;

/// Set in an event whose position is the address of an import's [`SavedRegisters`]. Any other position is
/// the stack pointer that the call's frame keeps.
pub const OF_IMPORT: u32 = 4;

/// Decodes `event`, which is a function's key plus a record's tag, and passes the result to `take`.
///
/// # Safety
/// `position` came with `event` from a fast path, which waits meanwhile.
#[inline(always)]
unsafe fn decode(event: u32, ticks: u64, position: usize, take: impl FnOnce(SlowEvent)) {
    let is_import = event & OF_IMPORT != 0;
    // SAFETY: the caller's promise.
    let import = is_import.then(|| unsafe { ImportEvent::new(position as *const SavedRegisters) });
    take(SlowEvent {
        key: event >> ID_SHIFT << ID_SHIFT,
        is_entry: u64::from(event) & ENTER != 0,
        stack: import.as_ref().map_or(position as u32, ImportEvent::stack),
        time: Ticks(ticks),
        import: import.as_ref().map(|import| import as &dyn ImportValues),
    });
}

/// The entry points of the recording.
pub mod recording {
    use super::*;

    /// # Safety
    /// `thread`, if given, is the caller's own state and is marked busy. The other arguments are as for
    /// [`decode`].
    pub unsafe extern "C" fn event(
        thread: Option<&Thread>,
        event: u32,
        ticks: u64,
        position: usize,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            decode(event, ticks, position, |event| match thread {
                Some(thread) => record::event_of_busy_thread(record::Busy::assume(thread), event),
                None => record::event(event),
            });
        }
    }

    /// # Safety
    /// `first` and `count` are a slice.
    pub unsafe extern "C" fn arguments(first: *const Value, count: usize, key: u32) {
        // SAFETY: the caller's promise.
        record::values(key, unsafe { core::slice::from_raw_parts(first, count) }, false);
    }

    /// # Safety
    /// `first` and `count` are a slice.
    pub unsafe extern "C" fn results(first: *const Value, count: usize, key: u32) {
        // SAFETY: the caller's promise.
        record::values(key, unsafe { core::slice::from_raw_parts(first, count) }, true);
    }

    pub extern "C" fn poll_enter(life: &mut u64, _: usize, key: u32, stack: u32) {
        record::poll_enter(key, life, stack);
    }

    /// # Safety
    /// `end` is from the sled.
    pub unsafe extern "C" fn poll_exit(life: &mut u64, end: usize, key: u32, stack: u32) {
        // SAFETY: the caller's promise.
        record::poll_exit(key, life, stack, unsafe { PollEnd::from_sled(end) });
    }

    pub extern "C" fn note_await(number: u64, _: usize, key: u32) {
        record::note_await(key, number as u16);
    }

    pub extern "C" fn wake(task: u64, return_address: u64) {
        record::wake(task, return_address);
    }

    pub extern "C" fn cancel(life: &u64, _: usize, key: u32) {
        record::cancel(key, life);
    }
}

/// The entry points of the queries.
pub mod queries {
    pub use super::recording::{cancel, note_await};
    use super::*;

    /// `busy_queue` is zero unless the fast path has marked the thread's queue as busy.
    ///
    /// # Safety
    /// As for [`decode`].
    pub unsafe extern "C" fn event(busy_queue: usize, event: u32, ticks: u64, position: usize) {
        let Some(callbacks) = QUERY_CALLBACKS.get() else { return };
        // SAFETY: the caller's promise.
        unsafe { decode(event, ticks, position, |it| (callbacks.event)(it, busy_queue != 0)) };
    }

    /// # Safety
    /// `first` and `count` are a slice.
    pub unsafe extern "C" fn arguments(first: *const Value, count: usize, key: u32) {
        let Some(callbacks) = QUERY_CALLBACKS.get() else { return };
        // SAFETY: the caller's promise.
        (callbacks.values)(key, unsafe { core::slice::from_raw_parts(first, count) }, false);
    }

    /// # Safety
    /// `first` and `count` are a slice.
    pub unsafe extern "C" fn results(first: *const Value, count: usize, key: u32) {
        let Some(callbacks) = QUERY_CALLBACKS.get() else { return };
        // SAFETY: the caller's promise.
        (callbacks.values)(key, unsafe { core::slice::from_raw_parts(first, count) }, true);
    }

    pub extern "C" fn poll_enter(life: &mut u64, _: usize, key: u32, stack: u32) {
        match QUERY_CALLBACKS.get() {
            Some(callbacks) => (callbacks.poll_enter)(key, life, stack),
            None => record::poll_enter(key, life, stack),
        }
    }

    /// # Safety
    /// `end` is from the sled.
    pub unsafe extern "C" fn poll_exit(life: &mut u64, end: usize, key: u32, stack: u32) {
        // SAFETY: the caller's promise.
        let end = unsafe { PollEnd::from_sled(end) };
        match QUERY_CALLBACKS.get() {
            Some(callbacks) => (callbacks.poll_exit)(key, life, stack, end),
            None => record::poll_exit(key, life, stack, end),
        }
    }
}
