//! The events that the recorder and the channels leave to queries. Those that take a sled's place also
//! serve the recording.

use std::cell::Cell;
use std::fmt::Write;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

use luge_format::Ticks;
use luge_format::message::{Message, Text};
use luge_format::record::{FutureId, ID_SHIFT, Slot};
use luge_query::protocol::Loss;
use luge_query::{Logged, Poll};
use luge_recorder::callbacks::{QUERY_CALLBACKS, QueryCallbacks};
use luge_recorder::query_queue::NOT_RECORDED;
use luge_recorder::value::{ImportValues, MAX_VALUE_WORDS, SlowEvent, UNPOLLED, Value};
use luge_recorder::wakers::PollEnd;
use luge_recorder::{plan, record};
use luge_sys::{OwnCode, clock};
use zerocopy::IntoBytes;

use super::armed::Machine;
use super::batch::{Immediate, Subject};
use super::stopwatch::SHORT_SPAN;
use super::thread::QueryThread;
use super::{child, losses, plans};
use crate::features::messages::{self, ChannelRing, OBSERVER, Observer};

/// Has the recorder and the channels call this module. Call it before any plan has a query's bit.
pub fn install() {
    static CALLBACKS: QueryCallbacks = QueryCallbacks { event, values, poll_enter, poll_exit };
    let on_dropped = || losses::add(Loss::ChannelBusy, plans::messages_wanted_by(), 1);
    let _ = QUERY_CALLBACKS.set(&CALLBACKS);
    OBSERVER.get_or_init(|| Observer { on_message, on_dropped });
}

fn function(key: u32, wanted: u8) -> Subject<'static> {
    Subject::Function { id: key >> ID_SHIFT, wanted }
}

fn wants(key: u32, bits: u8) -> bool {
    plan::of(key >> ID_SHIFT) & bits != 0
}

/// Does `work` for an event about `subject`, or counts that event as lost.
#[inline(always)]
fn while_busy(subject: Subject, work: impl FnOnce(&QueryThread)) {
    let thread = match QueryThread::current(child::before_first_event) {
        Ok(Some(thread)) if thread.queue.busy.load(Relaxed) => {
            return subject.lose(Loss::Reentered);
        }
        Ok(Some(thread)) => thread,
        Ok(None) => return,
        Err(cause) => return subject.lose(cause),
    };
    thread.queue.busy.store(true, Relaxed);
    compiler_fence(SeqCst);
    work(thread);
    compiler_fence(SeqCst);
    thread.queue.busy.store(false, Relaxed);
}

/// Runs the queued events of a thread that is busy, and then `immediate`.
#[inline]
fn run(thread: &QueryThread, began: Ticks, immediate: Option<&Immediate>) {
    thread.last_run_entry.forget();
    match thread.own_turn() {
        Some(mut turn) => turn.run_own(began, immediate),
        None => return immediate.map_or((), |it| it.subject.lose(Loss::ServerStopped)),
    }
    child::after_events(thread, began);
}

/// Runs an event that cannot be queued.
fn at_once(began: Ticks, subject: Subject, fire: &dyn Fn(&mut Machine, u32)) {
    while_busy(subject, |thread| run(thread, began, Some(&Immediate { subject, fire })));
}

/// Gives the innermost call the values of an import.
fn run_import_values(
    thread: &QueryThread,
    began: Ticks,
    key: u32,
    import: &dyn ImportValues,
    is_result: bool,
) {
    import.with(is_result, &|values| run_values(thread, began, key, values, is_result));
}

/// Runs the queued events of a thread that is busy, and then gives `values` to the innermost call.
#[inline(never)]
fn run_values(thread: &QueryThread, began: Ticks, key: u32, values: &[Value], is_result: bool) {
    with_records(values, is_result, &|records| {
        let fire = &|machine: &mut Machine, site| machine.values(site, records);
        run(thread, began, Some(&Immediate { subject: function(key, plan::VALUES), fire }));
    });
}

/// An entry or exit that the fast path did not queue.
fn event(SlowEvent { key, is_entry, stack, time, import }: SlowEvent, is_busy: bool) {
    let import = import.filter(|_| wants(key, plan::VALUES));
    let _own = import.map(|_| OwnCode::enter());
    let subject = function(key, if is_entry { plan::ENTRY } else { plan::EXIT });
    let work = |thread: &QueryThread| {
        let mut time = time;
        // Values are for the call that is innermost, so they follow its entry and precede its exit.
        if let Some(import) = import.filter(|_| !is_entry) {
            run_import_values(thread, time, key, import, true);
            // The time of that is left out of the call's already.
            time = clock::now();
        }
        if !thread.queue.push(key, is_entry, stack, time) {
            subject.lose(Loss::ServerStopped);
        }
        if let Some(import) = import.filter(|_| is_entry) {
            run_import_values(thread, time, key, import, false);
        }
        if thread.has_waiting_events() {
            run(thread, time, None);
        }
        if is_entry && wants(key, plan::VALUES) {
            thread.note_entry_run(key);
        }
    };
    match QueryThread::existing().filter(|_| is_busy) {
        Some(thread) => work(thread),
        None => while_busy(subject, work),
    }
}

/// Shows `use_records` the records of `values`.
fn with_records(values: &[Value], is_result: bool, use_records: &dyn Fn(&[u8])) {
    // Most calls have one value, and need not pay to clear room for all.
    let words: &mut [u64] = match values.len() {
        1 => &mut [0; MAX_VALUE_WORDS],
        _ => &mut [0; 11 * MAX_VALUE_WORDS],
    };
    let mut len = 0;
    for (value, index) in values.iter().zip(0..=u8::MAX) {
        let room = words.get_mut(len..).unwrap_or_default();
        len += value.write_record(Slot { is_result, index }, |at, word| {
            room.get_mut(at).map_or((), |to| *to = word)
        });
    }
    use_records(words.get(..len).unwrap_or_default().as_bytes());
}

/// The arguments or the results of the innermost call.
pub fn values(key: u32, values: &[Value], is_result: bool) {
    while_busy(function(key, plan::VALUES), |thread| {
        // The program has been evaluating the arguments since the entry, and the query pays for that.
        let began = if is_result { None } else { thread.start_of_arguments(key) };
        let evaluation = began.map_or(Ticks(0), |began| clock::now().since(began));
        // The thread may have been preempted in a long evaluation, which only its stopwatch can tell.
        let can_wait = evaluation <= SHORT_SPAN && !wants(key, plan::ENTRY_NOW);
        if !(can_wait && thread.queue.push_values(key, values, is_result, evaluation)) {
            run_values(thread, began.unwrap_or_else(clock::now), key, values, is_result);
        }
    });
    if wants(key, plan::RECORDED) {
        record::values(key, values, is_result);
    }
}

/// The start of a poll that the fast path did not queue.
pub fn poll_enter(key: u32, life: &mut u64, stack: u32) {
    let poll = if *life == UNPOLLED { Poll::FirstOrNone } else { Poll::Other };
    let now = wants(key, plan::ENTRY).then(clock::now);
    if let Some(now) = now {
        let subject = function(key, plan::ENTRY);
        let fire = &|machine: &mut Machine, site| machine.enter(site, now, poll, stack);
        while_busy(subject, |thread| {
            run(thread, now, Some(&Immediate { subject, fire }));
            if wants(key, plan::VALUES) {
                thread.note_entry_run(key);
            }
        });
    }
    if wants(key, plan::RECORDED) {
        record::poll_enter(key, life, stack);
    }
    if let (Some(now), UNPOLLED) = (now, *life) {
        *life = now.0 | NOT_RECORDED;
    }
}

/// The end of a poll that the fast path did not queue.
fn poll_exit(key: u32, life: &mut u64, stack: u32, end: PollEnd) {
    let now = wants(key, plan::EXIT).then(clock::now);
    if wants(key, plan::RECORDED) {
        record::poll_exit(key, life, stack, end);
    }
    if let Some(now) = now {
        end_poll(key, life, stack, end.is_ready, now);
    }
}

/// Gives the queries alone the end of a poll.
pub fn end_poll(key: u32, life: &mut u64, stack: u32, is_ready: bool, now: Ticks) {
    let life = Cell::from_mut(life);
    at_once(now, function(key, plan::EXIT), &|machine, site| {
        // The fast path left the birth to a recording, which was just starting or stopping.
        if let (UNPOLLED, Some(start)) = (life.get(), machine.thread.start_of_innermost(site)) {
            life.set(start.0 | NOT_RECORDED);
        }
        let born = Ticks(life.get() & !NOT_RECORDED);
        let future = FutureId { address: life.as_ptr().addr() as u64, born };
        machine.exit(
            site,
            now,
            if is_ready { Poll::Ready(future) } else { Poll::Pending(future) },
            stack,
        );
    });
}

/// Gives the queries the `end` of a span that has closed.
#[cfg(feature = "tracing")]
pub fn end_span(key: u32, life: &u64, end: Ticks) {
    let address = (&raw const *life).addr() as u64;
    let future = FutureId { address, born: Ticks(life & !NOT_RECORDED) };
    let fire = &|machine: &mut Machine, site| machine.end_future(site, end, future);
    at_once(clock::now(), function(key, plan::EXIT), fire);
}

fn on_message(ring: &ChannelRing, message: &Message) {
    let level = messages::statement(message.statement).map_or("?", |it| it.level.word());
    let write_text =
        &|out: &mut dyn Write| _ = write!(out, "{}", Text(message, &messages::statement));
    let (logged, time) = (&Logged { level, values: message.values, write_text }, message.time);
    at_once(time, Subject::Channel(ring), &|machine, site| machine.message(site, time, logged));
}
