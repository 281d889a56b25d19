//! Takes the spans of the `tracing` crate for calls.
//!
//! A span is recorded as a future is, and each time that it is entered as a poll. It lasts from its first entry
//! to its last exit.

mod callsites;
mod clones;
mod fields;
mod open;

use std::cell::{Cell, RefCell};

use luge_format::Ticks;
use luge_format::record::ID_SHIFT;
use luge_recorder::value::{UNPOLLED, UNTRACED_FUTURE};
use luge_recorder::{plan, record, shared};
use luge_sys::clock;
use tracing_core::Metadata;
use tracing_core::field::Visit;

use self::callsites::{Callsite, mark_own_code};
use self::clones::CloneWatch;
use self::fields::Fields;
use self::open::OpenSpan;
pub use self::open::SpanId;
use super::queries::callbacks as queries;
use crate::recording::feature::{self, Child, Feature};
use crate::sites::spans::{SUPPORT, Support};

/// One span in about this many is timed for the budget.
const MEAN_SAMPLING_GAP: u64 = 32;
/// The cap on such a time, in ticks. A thread that takes longer was preempted.
const LONGEST_SAMPLE: u64 = 100_000;

/// A span that the calling thread is inside.
struct Entered {
    id: SpanId,
    /// `None` if the entry was not recorded.
    poll: Option<Poll>,
}

struct Poll {
    /// The stack pointer that the entry has given. The exit gives the same, from wherever it comes.
    stack: u32,
    clones: CloneWatch,
}

thread_local! {
    static ENTERED: RefCell<Vec<Entered>> = const { RefCell::new(Vec::new()) };
    /// The length of `ENTERED`. A thread that has never been traced need not register that one's destructor.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    /// How many spans the thread has made since its last sample, and after how many the next is due.
    static SAMPLING: Cell<(u64, u64)> = const { Cell::new((0, MEAN_SAMPLING_GAP)) };
}

struct Spans;

impl Feature for Spans {
    fn in_child(&self, child: Child) -> bool {
        if child.was_prepared {
            open::begin_in_child(child.only_thread);
        }
        false
    }
}

pub fn register() {
    let (adopt, warnings) = (callsites::adopt, callsites::warnings);
    let _ = SUPPORT.set(Support { adopt, warnings, clone_thunks: clones::thunks() });
    feature::register(&Spans);
}

fn is_anything_traced() -> bool {
    shared::is_active() || shared::has_plans()
}

fn wants(key: u32, bits: u8) -> bool {
    plan::of(key >> ID_SHIFT) & bits != 0
}

/// The key of the spans that have this `metadata`, if the recording or a query wants them.
fn wanted_key(metadata: &'static Metadata<'static>) -> Option<u32> {
    let key = Callsite::of(metadata)?.id()? << ID_SHIFT;
    wants(key, plan::RECORDED | plan::ENTRY).then_some(key)
}

/// Runs `work` on the spans that the calling thread is inside, unless it is ending or is at such work already.
fn with_entered(work: impl FnOnce(&mut Vec<Entered>)) {
    let _ = ENTERED.try_with(|entered| {
        if let Ok(mut entered) = entered.try_borrow_mut() {
            work(&mut entered);
            DEPTH.set(entered.len());
        }
    });
}

/// Notes a place that makes spans, so that it is known before any is traced.
pub fn on_callsite(metadata: &'static Metadata<'static>) {
    if metadata.is_span() {
        Callsite::of(metadata);
    }
}

/// Counts a new span. If it is to be timed, returns how many spans it stands for.
fn spans_if_sample_is_due() -> Option<u64> {
    let (earlier, due) = SAMPLING.get();
    let is_due = earlier >= due;
    SAMPLING.set(if is_due {
        (0, clock::noise() % (2 * MEAN_SAMPLING_GAP))
    } else {
        (earlier + 1, due)
    });
    is_due.then_some(earlier + 1)
}

/// A long value may take milliseconds to format, which samples would find too late.
fn charge_long_values(key: u32, fields: &Fields) {
    if fields.time_beyond_kept.0 > 0 && wants(key, plan::RECORDED) {
        record::charge_span(key, fields.time_beyond_kept);
    }
}

/// Takes a new span, whose fields `visit_fields` shows.
pub fn on_new(
    id: SpanId,
    metadata: &'static Metadata<'static>,
    visit_fields: impl FnOnce(&mut dyn Visit),
) {
    if !is_anything_traced() {
        return;
    }
    let _own = mark_own_code();
    let Some(key) = wanted_key(metadata) else { return };
    let sample = spans_if_sample_is_due().map(|spans| (spans, clock::now()));
    let mut fields = Fields::default();
    if wants(key, plan::RECORDED | plan::VALUES) {
        visit_fields(&mut fields);
    }
    charge_long_values(key, &fields);
    with_entered(|_| open::insert(id, OpenSpan { key, fields, ..OpenSpan::default() }));
    if let Some((spans, began)) = sample.filter(|_| wants(key, plan::RECORDED)) {
        // Finding the span again and freeing it take about as long as making it.
        let spent = 2 * clock::now().since(began).0.min(LONGEST_SAMPLE);
        record::charge_span(key, Ticks(spent * spans));
    }
}

/// Takes the fields that a span gets after its start.
pub fn on_record(id: SpanId, visit_fields: impl FnOnce(&mut dyn Visit)) {
    if !is_anything_traced() {
        return;
    }
    let Some(key) = open::with(id, |span| span.key) else { return };
    let (_own, mut fields) = (mark_own_code(), Fields::default());
    visit_fields(&mut fields);
    charge_long_values(key, &fields);
    with_entered(|_| _ = open::with(id, |span| span.has_new_fields |= span.fields.merge(fields)));
}

/// Begins a poll of `span`, if anyone still wants it.
fn begin_poll(span: &mut OpenSpan) -> Option<Poll> {
    let key = Some(span.key).filter(|&key| wants(key, plan::RECORDED | plan::ENTRY))?;
    let is_first = span.recorded.life == UNPOLLED;
    // An odd stack pointer would be taken for an exact one; see `luge_format::stack`.
    let stack = (&raw const key).addr() as u32 & !15;
    queries::poll_enter(key, &mut span.recorded.life, stack);
    if is_first {
        span.has_new_fields = false;
        record_fields(span);
    } else if !span.recorded.is_stored && wants(key, plan::RECORDED) {
        span.fields.with_values(|values| record::values(key, values, false));
    }
    span.recorded.life = span.recorded.life.max(UNTRACED_FUTURE);
    Some(Poll { stack, clones: CloneWatch::start() })
}

/// Gives the fields of `span` to its poll, which is the innermost call.
fn record_fields(span: &OpenSpan) {
    span.fields.with_values(|values| match wants(span.key, plan::VALUES) {
        true => queries::values(span.key, values, false),
        false if wants(span.key, plan::RECORDED) => record::values(span.key, values, false),
        false => {}
    });
}

/// Takes an entry into a span. `metadata` is asked for only if the span is older than whoever wants it.
pub fn on_enter(id: SpanId, metadata: impl FnOnce() -> Option<&'static Metadata<'static>>) {
    if !is_anything_traced() {
        return;
    }
    let _own = mark_own_code();
    with_entered(|entered| {
        // Entering the current span again, or through a second layer, is no new poll.
        if entered.last().is_some_and(|innermost| innermost.id.span == id.span) {
            return entered.push(Entered { id, poll: None });
        }
        let poll = open::with(id, begin_poll).or_else(|| {
            let mut span = OpenSpan { key: wanted_key(metadata()?)?, ..OpenSpan::default() };
            span.recorded.life = UNTRACED_FUTURE;
            open::insert(id, span);
            open::with(id, begin_poll)
        });
        entered.extend(poll.flatten().map(|poll| Entered { id, poll: Some(poll) }));
    });
}

fn end_poll(span: &mut OpenSpan, stack: u32, task: Option<u64>) {
    let key = span.key;
    span.task = task.or(span.task);
    if std::mem::take(&mut span.has_new_fields) {
        record_fields(span);
    }
    let now = wants(key, plan::EXIT).then(clock::now);
    if wants(key, plan::RECORDED) {
        let task = span.task.filter(|_| plan::is_recorded(luge_format::sled::WAKES_ID));
        record::span_exit(key, &mut span.recorded, stack, task);
    }
    if let Some(now) = now {
        span.recorded.last_exit = span.recorded.last_exit.max(now);
        queries::end_poll(key, &mut span.recorded.life, stack, false, now);
    }
}

pub fn on_exit(id: SpanId) {
    if DEPTH.get() == 0 {
        return;
    }
    let _own = mark_own_code();
    with_entered(|entered| {
        let Some(place) = entered.iter().rposition(|it| it.id == id) else { return };
        if entered[place].poll.is_none() {
            entered.remove(place);
            return;
        }
        // Calls must nest. So spans that were entered later are left too, and then entered again.
        let mut interrupted = Vec::new();
        for (index, Entered { id, poll }) in entered.iter_mut().enumerate().skip(place).rev() {
            let Some(Poll { stack, clones }) = poll.take() else { continue };
            let task = clones.finish();
            open::with(*id, |span| end_poll(span, stack, task));
            interrupted.extend((index != place).then_some(index));
        }
        for index in interrupted.into_iter().rev() {
            entered[index].poll = open::with(entered[index].id, begin_poll).flatten();
        }
        entered.remove(place);
    });
}

pub fn on_close(id: SpanId) {
    let Some(span) = open::remove(id) else { return };
    let (_own, OpenSpan { key, recorded, .. }) = (mark_own_code(), &*span);
    if recorded.life != UNPOLLED && wants(*key, plan::RECORDED) {
        record::span_close(*key, recorded);
    }
    if recorded.life != UNPOLLED && wants(*key, plan::EXIT) {
        queries::end_span(*key, &recorded.life, recorded.last_exit);
    }
    // Freeing the span is luge's own work too.
    drop(span);
}
