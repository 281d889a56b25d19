//! The Rust functions that trampolines call.
#![allow(unsafe_code)]

use luge_format::Ticks;
use luge_format::record::{ENTER, ID_SHIFT};

use super::Thread;
use super::recorder::Recorder;
use crate::engine::arch::cpu;
use crate::sleds::value::Value;

/// An entry or exit that the fast path gave up on at `ticks`: a key, with the record's tag.
///
/// # Safety
/// `thread`, if given, is the caller's own and busy.
pub unsafe extern "C" fn event(thread: Option<&Thread>, event: u32, ticks: u64) {
    let key = event >> ID_SHIFT << ID_SHIFT;
    let record = |recorder: Recorder| {
        if u64::from(event ^ key) == ENTER {
            recorder.enter(key);
        } else {
            // A thread that was not yet busy may have run a signal handler since `ticks`.
            recorder.exit(key, if thread.is_some() { Ticks(ticks) } else { cpu::now() });
        }
    };
    match thread {
        // SAFETY: the caller's promise.
        Some(thread) => unsafe { Recorder::new(thread) }.map_or((), record),
        None => Recorder::with(record),
    }
}

/// # Safety
/// `first` and `count` are a slice.
pub unsafe extern "C" fn arguments(first: *const Value, count: usize, key: u32) {
    // SAFETY: the caller's promise.
    let values = unsafe { std::slice::from_raw_parts(first, count) };
    Recorder::with(|recorder| recorder.attach(key, false, values));
}

/// # Safety
/// `first` and `count` are a slice.
pub unsafe extern "C" fn results(first: *const Value, count: usize, key: u32) {
    // SAFETY: the caller's promise.
    let values = unsafe { std::slice::from_raw_parts(first, count) };
    Recorder::with(|recorder| recorder.attach(key, true, values));
}

pub extern "C" fn poll_enter(life: &mut u64, _: usize, key: u32) {
    Recorder::with(|recorder| recorder.enter_poll(key, life));
}

pub extern "C" fn poll_exit(life: &u64, is_ready: usize, key: u32) {
    Recorder::with(|recorder| recorder.exit_poll(key, life, is_ready != 0));
}

pub extern "C" fn cancel(life: &u64, _: usize, key: u32) {
    Recorder::with(|recorder| recorder.cancel(key, life));
}
