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
use crate::engine::arch::import::Passage;
use crate::engine::black_box::Ring;
use crate::engine::os::OwnCode;
use crate::engine::thread::hooks::{self as recorder, Position};
use crate::engine::thread::{MAX_VALUE_WORDS, value_words};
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

/// An entry or exit at `ticks` that the fast path did not queue.
///
/// # Safety
/// `thread`, if given, is busy. `position` is that of the event.
pub unsafe extern "C" fn event(
    thread: Option<&Probed>,
    event: u32,
    ticks: u64,
    position: Position,
) {
    // SAFETY: the caller's promise.
    let (stack, import) = unsafe { position.decode(event) };
    let import = import.filter(|_| wants(event, plan::VALUES));
    let (_own, is_entry) = (import.map(|_| OwnCode::new()), u64::from(event) & ENTER != 0);
    let run = |thread: &Probed| {
        let run_queue = |then: &dyn Fn(&mut Running)| {
            thread.own_turn().map(|mut turn| turn.run(Some(Ticks(ticks)), then))
        };
        // Values are for the call that is innermost, so they follow its entry and precede its exit.
        let give_values = |import: Passage| {
            import.with_values(!is_entry, &|values| {
                with_records(values, !is_entry, &|records| {
                    let give = |it: &mut Running| {
                        it.live
                            .site_of(event >> ID_SHIFT)
                            .map_or((), |site| it.machine.values(site, records))
                    };
                    run_queue(&give).unwrap_or_else(thread::lose);
                });
            });
        };
        import.filter(|_| !is_entry).into_iter().for_each(give_values);
        thread.push(event, stack, Ticks(ticks));
        match import.filter(|_| is_entry) {
            Some(import) => give_values(import),
            None => _ = run_queue(&|_| ()),
        }
    };
    thread.map_or_else(|| while_busy(&run), run);
}

/// The same for a sled that a handler has, whose frame keeps `stack`.
pub fn event_for_all(key: u32, is_exit: bool, stack: u32) {
    let (tag, wanted) = if is_exit { (EXIT, plan::EXIT) } else { (ENTER, plan::ENTRY) };
    let position = Position(stack as usize);
    // SAFETY: they need no promise when they are given no thread and no import.
    unsafe {
        if wants(key, wanted) {
            event(None, key | tag as u32, cpu::now().0, position);
        }
        if wants(key, plan::RECORDED) {
            recorder::event(None, key | tag as u32, 0, position);
        }
    }
}

/// Shows `use_them` the records of `values`.
fn with_records(values: &[Value], is_result: bool, use_them: &dyn Fn(&[u8])) {
    // Most have one, and need not pay to clear room for all.
    let words: &mut [u64] = match values.len() {
        1 => &mut [0; MAX_VALUE_WORDS],
        _ => &mut [0; 11 * MAX_VALUE_WORDS],
    };
    let mut len = 0;
    for (value, index) in values.iter().zip(0..=u8::MAX) {
        let room = words.get_mut(len..).unwrap_or_default();
        len += value_words(Slot { is_result, index }, value, |at, word| {
            room.get_mut(at).map_or((), |to| *to = word)
        });
    }
    use_them(words.get(..len).unwrap_or_default().as_bytes());
}

/// # Safety
/// `first` and `count` are a slice.
unsafe fn values(first: *const Value, count: usize, key: u32, is_result: bool) {
    // SAFETY: the caller's promise.
    with_records(unsafe { std::slice::from_raw_parts(first, count) }, is_result, &|records| {
        of_function(cpu::now(), key, &|machine, site| machine.values(site, records));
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
