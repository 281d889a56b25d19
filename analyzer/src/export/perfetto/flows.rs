//! The arrows from each wake to the poll that follows it.

use std::collections::BTreeMap;

use luge_format::Ticks;
use rustc_hash::FxHashMap;

use crate::replay::Pass;
use crate::trace::Process;
use crate::waits::{Interest, Timeline};
use crate::{Error, Trace};

/// The ends of the arrows on one thread. Each arrow has an id.
#[derive(Default)]
pub struct ThreadFlows {
    /// The time of each wake, since the trace began. The latest is first.
    pub starts: Vec<(u64, u64)>,
    /// By the number of the poll's entry.
    pub ends: FxHashMap<u64, u64>,
}

/// The arrows of `process` in the window of `trace`, by the number of each thread. `last_id` is the last id that
/// an arrow has been given.
pub fn of(
    trace: &Trace,
    process: &Process,
    last_id: &mut u64,
) -> Result<FxHashMap<u32, ThreadFlows>, Error> {
    let mut by_thread = FxHashMap::<u32, ThreadFlows>::default();
    if !trace.names().symbols().iter().any(|symbol| symbol.is_async) {
        return Ok(by_thread);
    }
    let timeline = Timeline::read(&Pass::silent(trace), process, &Interest::all_polls())?;
    // A wake leads to the outermost poll of those that it has made ready.
    let mut polls = BTreeMap::new();
    for (future, _) in timeline.futures() {
        for pause in timeline.pauses(future, Ticks(0)) {
            if let Some((after, wake)) = pause.after.zip(timeline.wake_of(pause))
                && trace.filter.takes_function(timeline[after].symbol.function)
                && [wake.wake.time, pause.end]
                    .iter()
                    .all(|&it| trace.filter.window_ns.contains(&process.time_ns(it)))
            {
                let poll = polls.entry((wake.thread, wake.wake.time)).or_insert(after);
                *poll = after.min(*poll);
            }
        }
    }
    for ((thread, time), poll) in polls.into_iter().rev() {
        *last_id += 1;
        let [waking, polling] =
            [thread, timeline[poll].thread].map(|it| process.threads[it].number);
        by_thread.entry(waking).or_default().starts.push((process.time_ns(time), *last_id));
        by_thread.entry(polling).or_default().ends.insert(timeline[poll].number, *last_id);
    }
    Ok(by_thread)
}
