//! The Rust functions that trampolines call for a sled that queries want. Those that take a sled's
//! place also serve the recording.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

use luge_format::Ticks;
use luge_format::record::{ENTER, EXIT, ID_SHIFT, Slot};
use luge_query::protocol::Loss;
use luge_query::{Logged, Poll};
use zerocopy::IntoBytes;

use super::thread::{NOT_RECORDED, Probed, QUEUE};
use super::turn::{Immediate, Subject};
use super::{Machine, child, plan};
use crate::engine::arch::cpu;
use crate::engine::arch::import::Passage;
use crate::engine::black_box::Ring;
use crate::engine::os::OwnCode;
use crate::engine::thread::hooks::{self as recorder, Position};
use crate::engine::thread::{MAX_VALUE_WORDS, value_words};
use crate::sleds::future::UNPOLLED;
use crate::sleds::value::Value;

fn function(key: u32, wanted: u8) -> Subject<'static> {
    Subject::Function { id: key >> ID_SHIFT, wanted }
}

fn wants(key: u32, bits: u8) -> bool {
    plan::of(key >> ID_SHIFT) & bits != 0
}

/// Does `work` for an event about `subject`, or counts that event as lost.
fn while_busy(subject: Subject, work: &dyn Fn(&Probed)) {
    let thread = match Probed::current() {
        Ok(Some(thread)) if thread.busy.load(Relaxed) => return subject.lose(Loss::Reentered),
        Ok(Some(thread)) => thread,
        Ok(None) => return,
        Err(cause) => return subject.lose(cause),
    };
    thread.busy.store(true, Relaxed);
    compiler_fence(SeqCst);
    work(thread);
    compiler_fence(SeqCst);
    thread.busy.store(false, Relaxed);
}

/// Runs the queued events of a thread that is busy, and then `immediate`.
#[inline]
fn run(thread: &Probed, began: Ticks, immediate: Option<&Immediate>) {
    match thread.own_turn() {
        Some(mut turn) => turn.run_own(began, immediate),
        None => return immediate.map_or((), |it| it.subject.lose(Loss::ServerStopped)),
    }
    child::after_events(thread, began);
}

/// Runs an event that cannot be queued.
fn at_once(began: Ticks, subject: Subject, fire: &dyn Fn(&mut Machine, u32)) {
    while_busy(subject, &|thread| run(thread, began, Some(&Immediate { subject, fire })));
}

/// Gives the innermost call the values of an import.
fn run_import_values(thread: &Probed, began: Ticks, key: u32, import: Passage, is_result: bool) {
    import.with_values(is_result, &|values| {
        with_records(values, is_result, &|records| {
            let fire = &|machine: &mut Machine, site| machine.values(site, records);
            run(thread, began, Some(&Immediate { subject: function(key, plan::VALUES), fire }));
        });
    });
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
    let subject = function(event, if is_entry { plan::ENTRY } else { plan::EXIT });
    let work = |thread: &Probed| {
        let mut time = Ticks(ticks);
        // Values are for the call that is innermost, so they follow its entry and precede its exit.
        if let Some(import) = import.filter(|_| !is_entry) {
            run_import_values(thread, time, event, import, true);
            // The time of that is left out of the call's already.
            time = cpu::now();
        }
        if !thread.push(event, stack, time) {
            subject.lose(Loss::ServerStopped);
        }
        if let Some(import) = import.filter(|_| is_entry) {
            run_import_values(thread, time, event, import, false);
        }
        if thread.has_waiting_events() {
            run(thread, time, None);
        }
    };
    thread.map_or_else(|| while_busy(subject, &work), work);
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

/// When the function with this key was entered, if nothing has happened on this thread since. The
/// program has been working out its arguments from then on.
fn time_of_entry(key: u32) -> Option<Ticks> {
    let thread = Probed::existing().filter(|it| it.has_waiting_events())?;
    let [head, time] = &thread.queue[(thread.queued.load(Relaxed) - 1) as usize % QUEUE];
    let (head, time) = (head.load(Relaxed), time.load(Relaxed));
    let is_entry = head & ENTER != 0 && head as u32 >> ID_SHIFT == key >> ID_SHIFT;
    (is_entry && time != 0).then_some(Ticks(time))
}

/// # Safety
/// `first` and `count` are a slice.
unsafe fn values(first: *const Value, count: usize, key: u32, is_result: bool) {
    let began = if is_result { None } else { time_of_entry(key) }.unwrap_or_else(cpu::now);
    // SAFETY: the caller's promise.
    with_records(unsafe { std::slice::from_raw_parts(first, count) }, is_result, &|records| {
        at_once(began, function(key, plan::VALUES), &|machine, site| machine.values(site, records));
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

/// The start of a poll that the fast path did not queue.
pub extern "C" fn poll_enter(life: &mut u64, _: usize, key: u32, stack: u32) {
    let poll = if *life == UNPOLLED { Poll::Whole } else { Poll::Other };
    let now = wants(key, plan::ENTRY).then(cpu::now);
    if let Some(now) = now {
        at_once(now, function(key, plan::ENTRY), &|machine, site| {
            machine.enter(site, now, poll, stack)
        });
    }
    if wants(key, plan::RECORDED) {
        recorder::poll_enter(life, 0, key, stack);
    }
    if let (Some(now), UNPOLLED) = (now, *life) {
        *life = now.0 | NOT_RECORDED;
    }
}

/// The end of a poll that the fast path did not queue.
pub extern "C" fn poll_exit(life: &mut u64, is_ready: usize, key: u32, stack: u32) {
    let now = wants(key, plan::EXIT).then(cpu::now);
    if wants(key, plan::RECORDED) {
        recorder::poll_exit(life, is_ready, key, stack);
    }
    let Some(now) = now else { return };
    let life = Cell::from_mut(life);
    at_once(now, function(key, plan::EXIT), &|machine, site| {
        // The fast path left the birth to a recording, which was just starting or stopping.
        if let (UNPOLLED, Some(start)) = (life.get(), machine.own.start_of_innermost(site)) {
            life.set(start.0 | NOT_RECORDED);
        }
        let born = Ticks(life.get() & !NOT_RECORDED);
        machine.exit(site, now, if is_ready != 0 { Poll::Ready(born) } else { Poll::Other }, stack);
    });
}

/// No query wants it.
pub use recorder::cancel;

pub fn message(ring: &Ring, time: Ticks, logged: &Logged) {
    at_once(time, Subject::Channel(ring), &|machine, site| machine.message(site, time, logged));
}
