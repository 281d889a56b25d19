//! What a trace is missing, as numbers and in words.

use std::time::Duration;

use luge_format::Ticks;
use luge_format::checkpoint::{Mishap, Mishaps};
use serde::Serialize;

use super::Process;
use crate::text;

/// How long a trace is, and how whole.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Health {
    /// From the start of its first recording to the end of its last.
    pub duration_ns: u64,
    /// Entries and exits that should be in it and are not.
    pub lost_events: u64,
    /// Stretches of its files that could not be read.
    pub damaged_blocks: u64,
    /// Whether every process in it finished its recording.
    pub complete: bool,
    /// How long threads waited for room in the buffer, in all.
    pub waited_ns: u64,
    /// All of that which a reader should know, in words.
    pub warnings: Vec<String>,
}

fn mishaps(process: &Process) -> Mishaps {
    let mut sum = Mishaps::default();
    process
        .threads
        .iter()
        .filter_map(|it| it.checkpoint.as_ref())
        .for_each(|it| sum += it.state.mishaps);
    sum
}

impl Health {
    pub(super) fn of(
        processes: &[Process],
        damaged_blocks: u64,
        headless: usize,
        mut warnings: Vec<String>,
    ) -> Self {
        let (mut all, mut unbuffered, mut waited_ns) = (Mishaps::default(), 0u64, 0u64);
        for process in processes {
            let mishaps = mishaps(process);
            all += mishaps;
            unbuffered = unbuffered.saturating_add(process.status.unbuffered_events);
            waited_ns =
                waited_ns.saturating_add(process.rate.ns(Ticks(mishaps.of(Mishap::WaitedTicks))));
        }
        let cut_off = processes.iter().filter(|process| !process.status.complete).count() as u64;

        warnings.sort();
        warnings.dedup();
        for (count, warning) in [
            (damaged_blocks, "blocks damaged or cut short: #. What they held is left out"),
            (
                processes.iter().filter(|it| !it.partial.is_empty()).count() as u64,
                "processes whose filter was changed: #. The report marks the functions that were traced for only a part of the time",
            ),
            (headless as u64, "processes left out, as their first block is missing: #"),
            (
                cut_off,
                "processes whose trace is cut off: #. They were killed, called `exec` or `_exit`, \
                 or still run. Their last calls are missing, and so are their last short calls' counts",
            ),
            (
                all.of(Mishap::Dropped),
                "events lost to a full buffer: #. Counts and totals are still exact. To keep them, \
                 raise the buffer or the minimum duration, or wait when it is full",
            ),
            (
                all.of(Mishap::Reentered),
                "events lost in signal handlers that interrupted the recorder: #",
            ),
            (all.of(Mishap::TooDeep), "events lost in calls nested over 131,071 deep: #"),
            (unbuffered, "events lost on threads that could get no memory: #"),
            (
                all.of(Mishap::Abandoned),
                "calls left by a `longjmp` or a switch of stacks: #. They count as unfinished, and \
                 other calls of their functions may have the wrong times",
            ),
            (all.of(Mishap::LostValue), "values lost in very deep calls: #"),
            (
                all.of(Mishap::ClockStep),
                "times that the clock stepped back: #. Those calls look shorter than they were",
            ),
        ] {
            if count > 0 {
                warnings.push(warning.replace('#', &text::count(count)));
            }
        }
        if Duration::from_nanos(waited_ns) >= Duration::from_millis(1) {
            let waited = text::duration(waited_ns);
            warnings.push(format!(
                "threads waited {waited} in all for the trace to be written, which is in their \
                 calls' times. Raise the buffer or the minimum duration"
            ));
        }
        Self {
            duration_ns: processes.iter().map(|it| it.time_ns(it.end)).max().unwrap_or(0),
            lost_events: all.lost_events().saturating_add(unbuffered),
            damaged_blocks,
            complete: cut_off == 0 && headless == 0,
            waited_ns,
            warnings,
        }
    }
}
