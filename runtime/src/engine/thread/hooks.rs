//! The Rust functions that trampolines call.
#![allow(unsafe_code)]

use luge_format::Ticks;
use luge_format::record::{ENTER, ID_SHIFT};

use super::Thread;
use super::cost::SlowPath;
use super::recorder::Recorder;
use crate::engine::arch::cpu;
use crate::engine::arch::import::Passage;
use crate::engine::os::OwnCode;
use crate::engine::trigger;
use crate::sleds::value::Value;

/// Set in an event whose [`Position`] is an import's.
pub const OF_IMPORT: u32 = 4;

/// Where an event happened: the stack pointer that its frame keeps, or an import's [`Passage`].
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Position(pub usize);

impl Position {
    /// # Safety
    /// It came with `event`, whose fast path waits for as long as the result is used.
    pub unsafe fn decode(self, event: u32) -> (u32, Option<Passage>) {
        // SAFETY: the caller's promise.
        let import = (event & OF_IMPORT != 0).then(|| unsafe { Passage::new(self.0) });
        (import.map_or(self.0 as u32, Passage::stack), import)
    }
}

/// An entry or exit that the fast path gave up on at `ticks`: a key, with the record's tag.
///
/// # Safety
/// `thread`, if given, is the caller's own and busy. `position` is that of the event.
pub unsafe extern "C" fn event(
    thread: Option<&Thread>,
    event: u32,
    ticks: u64,
    position: Position,
) {
    let key = event >> ID_SHIFT << ID_SHIFT;
    // SAFETY: the caller's promise.
    let (stack, import) = unsafe { position.decode(event) };
    let _own = import.map(|_| OwnCode::new());
    let record = |recorder: Recorder| {
        if u64::from(event) & ENTER != 0 {
            match import {
                // Reading text takes a system call, which is not to count as the function's time.
                // There is always a value, the caller.
                Some(import) => import.with_values(false, &|values| {
                    recorder.enter(key, stack).inspect(|_| recorder.attach(key, false, values));
                }),
                None => _ = recorder.enter(key, stack),
            }
        } else {
            // A thread that was not yet busy may have run a signal handler since `ticks`.
            let now = if thread.is_some() { Ticks(ticks) } else { cpu::now() };
            let Some(ending) = recorder.ending(key, stack, now) else { return };
            import.inspect(|it| it.with_values(true, &|values| recorder.attach(key, true, values)));
            recorder.end(
                key,
                ending,
                import.is_some() && recorder.least_stored_import.get() == 0,
                [],
            );
            recorder.check_triggers(key, ending.duration);
        }
    };
    let measured = |recorder: Recorder| {
        recorder.on_slow_path(SlowPath::SavingEverything, key, || record(recorder));
    };
    match thread {
        // SAFETY: the caller's promise.
        Some(thread) => unsafe { Recorder::new(thread) }.map_or((), measured),
        None => Recorder::with(measured),
    }
    // Without `thread`, this may have interrupted the recorder in the middle of an event.
    if thread.is_some() { trigger::answer_in_child() } else { trigger::answer_unless_busy() }
}

/// Runs `record` for a sled of `key` that is a C call, if this thread can record now.
#[inline(always)]
fn as_c_call(key: u32, record: impl FnOnce(Recorder)) {
    Recorder::with(|recorder| recorder.on_slow_path(SlowPath::CCall, key, || record(recorder)));
    trigger::answer_unless_busy();
}

/// # Safety
/// `first` and `count` are a slice.
pub unsafe extern "C" fn arguments(first: *const Value, count: usize, key: u32) {
    // SAFETY: the caller's promise.
    let values = unsafe { std::slice::from_raw_parts(first, count) };
    as_c_call(key, |recorder| {
        recorder.charge_evaluation(key);
        recorder.attach(key, false, values);
    });
}

/// # Safety
/// `first` and `count` are a slice.
pub unsafe extern "C" fn results(first: *const Value, count: usize, key: u32) {
    // SAFETY: the caller's promise.
    let values = unsafe { std::slice::from_raw_parts(first, count) };
    as_c_call(key, |recorder| recorder.attach(key, true, values));
}

pub extern "C" fn poll_enter(life: &mut u64, _: usize, key: u32, stack: u32) {
    as_c_call(key, |recorder| recorder.enter_poll(key, stack, life));
}

pub extern "C" fn poll_exit(life: &u64, is_ready: usize, key: u32, stack: u32) {
    as_c_call(key, |recorder| recorder.exit_poll(key, stack, life, is_ready != 0));
}

pub extern "C" fn cancel(life: &u64, _: usize, key: u32) {
    as_c_call(key, |recorder| recorder.cancel(key, life));
}
