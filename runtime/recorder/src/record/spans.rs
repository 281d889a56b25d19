//! Spans of the `tracing` crate. Each is a future, of which it is known only when it closes that a poll was its
//! last; see `luge_format::function::FunctionKind::Span`.

use core::sync::atomic::Ordering::Relaxed;

use luge_format::Ticks;
use luge_format::record::{self, ID_SHIFT, Outcome, Suspension};
use luge_sys::clock;

use super::events::as_c_call;
use super::recorder::Recorder;

/// What the recorder keeps with one span.
#[derive(Default)]
pub struct SpanLife {
    /// The same as a future's word. Its address names the span, so it must not move.
    pub life: u64,
    /// When the span was last left.
    pub last_exit: Ticks,
    /// Whether any poll of the span has been stored.
    pub is_stored: bool,
}

impl Recorder<'_> {
    fn exit_span(self, key: u32, stack: u32, span: &mut SpanLife, task: Option<u64>) {
        let Some(poll) = self.ending(key, stack, clock::now()) else { return };
        let (future, stores_waits) = (self.identify(&span.life), self.stores_waits.load(Relaxed));
        // Most spans are of plain code, and are not worth storing unless they are long.
        span.is_stored |= (task.is_some() && stores_waits)
            || poll.time.since(future.born).0 >= self.min_duration.get()
            || poll.offset <= self.written.get();
        span.last_exit = poll.time;
        let suspension =
            Suspension { task: task.unwrap_or(0), await_number: 0, has_wakes: task.is_some() };
        let [first, second] = suspension.words();
        let [third, fourth, fifth] = record::future(key, Outcome::Pending, future);
        let words = [first, second, third, fourth, fifth];
        self.end(key, poll, span.is_stored, &words[if stores_waits { 0 } else { 2 }..]);
        self.report_if_slow(key, poll.duration, true);
        self.skip_own_time();
    }
}

/// Records that a `span` has been left. `task` is the data of the waker that it has, if that is known.
#[inline(never)]
pub fn span_exit(key: u32, span: &mut SpanLife, stack: u32, task: Option<u64>) {
    as_c_call(key, |recorder| recorder.exit_span(key, stack, span, task));
}

/// Records that a `span` has closed, and so ended when it was last left.
#[inline(never)]
pub fn span_close(key: u32, span: &SpanLife) {
    as_c_call(key, |recorder| {
        let future = recorder.identify(&span.life);
        if span.last_exit.0 >= recorder.started.get()
            && (recorder.count_end(key, future, span.last_exit) || span.is_stored)
        {
            recorder.store_cancellation(key, future, span.last_exit);
        }
    });
}

/// Charges the budget for the time that has been `spent` on spans of `key` outside the recorder.
#[inline(never)]
pub fn charge_span(key: u32, spent: Ticks) {
    Recorder::with(|recorder| recorder.session().ledger.add_slow_path(key >> ID_SHIFT, spent));
}
