//! The Rust functions that trampolines call for a sled that queries want. Those that take a sled's
//! place also serve the recording.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

use luge_format::Ticks;
use luge_format::record::{ENTER, EXIT, ID_SHIFT, Slot};
use luge_query::{Logged, Machine, Poll};
use zerocopy::IntoBytes;

use super::plan;
use super::thread::{self, Probed, Running};
use crate::engine::arch::cpu;
use crate::engine::black_box::Ring;
use crate::engine::thread::{MAX_CALL_WORDS, hooks as recorder, value_words};
use crate::sleds::future::UNPOLLED;
use crate::sleds::value::Value;

/// Marks a future's birth, so that a recording does not take it for one that it counted.
const NOT_RECORDED: u64 = 1 << 63;

fn while_busy(work: &dyn Fn(&Probed)) {
    let Some(thread) = Probed::current() else { return };
    if thread.busy.load(Relaxed) {
        return thread::lose();
    }
    thread.busy.store(true, Relaxed);
    compiler_fence(SeqCst);
    work(thread);
    compiler_fence(SeqCst);
    thread.busy.store(false, Relaxed);
}

/// Runs an event that cannot be queued.
fn at_once(began: Ticks, event: &dyn Fn(&mut Running)) {
    while_busy(&|thread| {
        thread.own_turn().map_or_else(thread::lose, |mut turn| turn.run(Some(began), event))
    });
}

fn of_function(began: Ticks, key: u32, event: &dyn Fn(&mut Machine, u32)) {
    at_once(began, &|it| {
        it.live
            .site_of(key >> ID_SHIFT)
            .map(|site| it.count(site))
            .map_or((), |site| event(&mut it.machine, site))
    });
}

fn wants(key: u32, bits: u8) -> bool {
    plan::of(key >> ID_SHIFT) & bits != 0
}

/// An entry or exit at `ticks` that the fast path did not queue. `thread`, if given, is busy.
pub extern "C" fn event(thread: Option<&Probed>, event: u32, ticks: u64) {
    let run = |thread: &Probed| {
        thread.push(event, Ticks(ticks));
        thread.own_turn().into_iter().for_each(|mut turn| turn.run(Some(Ticks(ticks)), &|_| ()));
    };
    thread.map_or_else(|| while_busy(&run), run);
}

/// The same for a sled that a handler has.
pub fn event_for_all(key: u32, is_exit: bool) {
    let (tag, wanted) = if is_exit { (EXIT, plan::EXIT) } else { (ENTER, plan::ENTRY) };
    if wants(key, wanted) {
        event(None, key | tag as u32, cpu::now().0);
    }
    if wants(key, plan::RECORDED) {
        // SAFETY: it needs no promise when it is given no thread.
        unsafe { recorder::event(None, key | tag as u32, 0) };
    }
}

/// # Safety
/// `first` and `count` are a slice.
unsafe fn values(first: *const Value, count: usize, key: u32, is_result: bool) {
    // Most have one, and need not pay to clear room for ten.
    let words: &mut [u64] =
        if count == 1 { &mut [0; MAX_CALL_WORDS / 20] } else { &mut [0; MAX_CALL_WORDS / 2] };
    let mut len = 0;
    // SAFETY: the caller's promise.
    let values = unsafe { std::slice::from_raw_parts(first, count) };
    for (value, index) in values.iter().zip(0..=u8::MAX) {
        let room = words.get_mut(len..).unwrap_or_default();
        len += value_words(Slot { is_result, index }, value, |at, word| {
            room.get_mut(at).map_or((), |to| *to = word)
        });
    }
    of_function(cpu::now(), key, &|machine, site| {
        machine.values(site, words.get(..len).unwrap_or_default().as_bytes())
    });
    match (wants(key, plan::RECORDED), is_result) {
        // SAFETY: the caller's promise.
        (true, false) => unsafe { recorder::arguments(first, count, key) },
        // SAFETY: the caller's promise.
        (true, true) => unsafe { recorder::results(first, count, key) },
        (false, _) => {}
    }
}

/// # Safety
/// `first` and `count` are a slice.
pub unsafe extern "C" fn arguments(first: *const Value, count: usize, key: u32) {
    // SAFETY: the caller's promise.
    unsafe { values(first, count, key, false) };
}

/// # Safety
/// `first` and `count` are a slice.
pub unsafe extern "C" fn results(first: *const Value, count: usize, key: u32) {
    // SAFETY: the caller's promise.
    unsafe { values(first, count, key, true) };
}

pub extern "C" fn poll_enter(life: &mut u64, _: usize, key: u32) {
    let (poll, now) = (
        if *life == UNPOLLED { Poll::Whole } else { Poll::Other },
        wants(key, plan::ENTRY).then(cpu::now),
    );
    now.inspect(|&now| of_function(now, key, &|machine, site| machine.enter(site, now, poll, 0)));
    if wants(key, plan::RECORDED) {
        recorder::poll_enter(life, 0, key);
    }
    if let (Some(now), UNPOLLED) = (now, *life) {
        *life = now.0 | NOT_RECORDED;
    }
}

pub extern "C" fn poll_exit(life: &u64, is_ready: usize, key: u32) {
    let (poll, now) = (
        if is_ready != 0 { Poll::Ready(Ticks(*life & !NOT_RECORDED)) } else { Poll::Other },
        wants(key, plan::EXIT).then(cpu::now),
    );
    if wants(key, plan::RECORDED) {
        recorder::poll_exit(life, is_ready, key);
    }
    now.inspect(|&now| of_function(now, key, &|machine, site| machine.exit(site, now, poll, 0)));
}

/// No query wants it.
pub use recorder::cancel;

pub fn message(ring: &Ring, time: Ticks, logged: &Logged) {
    at_once(time, &|it| {
        it.live
            .site_of_channel(ring)
            .map(|site| it.count(site))
            .map_or((), |site| it.machine.message(site, time, logged))
    });
}
