//! What `luge status` is told.

use std::time::Duration;

use luge_format::control::Status;
use luge_format::{Budget, TickRate};
use luge_recorder::{overheads, plan, shared};
use luge_sys::clock;

use crate::recording::catalog;
use crate::recording::collection::{self, COUNTED};
use crate::recording::current::Recording;

pub fn of(recording: &Recording) -> Status {
    // If a stream's writer has the collection, the writer notes the counts as it goes.
    collection::lock_within(Duration::ZERO).inspect(|collection| collection.note_counts());
    let (session, counted) = (recording.session(), COUNTED.lock().unwrap_or_default());
    let [first, start] = catalog::with(|catalog| catalog.process.calibration).unwrap_or_default();
    let now = clock::anchor();
    let history = now.ticks.since(session.ring.whole_since().max(start.ticks));
    let history_ns = TickRate::between(first, now).map_or(0, |rate| rate.ns(history));
    let shed = recording.functions().names(&plan::is_shed);
    let functions =
        if shared::is_active() { recording.functions().count() - shed.len() } else { 0 };
    let mut status = Status {
        recording: recording.id(),
        is_flight: !session.is_stream(),
        functions: functions as u64,
        elapsed_ns: counted.anchor.monotonic_ns.saturating_sub(start.monotonic_ns),
        calls: counted.calls,
        calls_with_values: counted.calls_with_values,
        counted_calls: counted.counted_calls,
        cost_of_1000_counted_ns: session
            .settings
            .rate
            .ns(overheads::cost_of_1000_counted_calls(session.settings.calibration)),
        measured_ns: counted.measured_ns,
        processor_ns: counted.processor_ns,
        lost_events: counted.lost_events,
        history_ns: if session.is_stream() { 0 } else { history_ns },
        cost_of_1000_ns: session.settings.rate.ns(overheads::cost_of_1000_calls()),
        budget_millionths: Budget::UNLIMITED.millionths(),
        shed,
        ..Status::default()
    };
    recording.add_to_status(&mut status);
    status
}
