//! What a trace is missing, as numbers and in words.

use std::collections::BTreeMap;
use std::time::Duration;

use luge_format::Ticks;
use luge_format::checkpoint::{Mishap, Mishaps};
use serde::{Deserialize, Serialize};

use super::skipped::{self, SkippedFunction};
use super::{Names, Process, SelectedProcess, Store};
use crate::text;
use crate::warnings::Abridged;

/// How long a trace is, and how whole.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Health {
    /// From the start of the first recording to the end of the last.
    pub duration_ns: u64,
    /// Entries and exits that should be in the trace and are not.
    pub lost_events: u64,
    /// Stretches of the files that could not be read.
    pub damaged_blocks: u64,
    /// Blocks of events that were overwritten, dropped or damaged. Counts may still be exact.
    pub missing_blocks: u64,
    /// Whether every process finished its recording.
    pub complete: bool,
    /// How long threads waited for room in the buffer, in all.
    pub waited_ns: u64,
    /// The least that the clock advances by, if it is so coarse that a short call's time is rough.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clock_step_ns: Option<u64>,
    /// The functions that were too hot for the budget, in the order that they were unpatched.
    pub shed: Vec<Shed>,
    /// The functions that were to be traced and could not be, in order of name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<SkippedFunction>,
    /// What a reader should know of all this, in words.
    pub warnings: Vec<String>,
    /// [`warnings`](Self::warnings) has a count and a few of many warnings of one kind. This field has the
    /// others, and the whole text of any that was cut short.
    #[serde(default)]
    pub omitted_warnings: Vec<String>,
    /// How many calls were counted without the clock, and so are not stored.
    #[serde(skip)]
    counted_calls: u64,
    /// Whether the end of any call is a guess.
    #[serde(skip)]
    pub(crate) has_guesses: bool,
    /// Whether calls were stored that may last only a few steps of a coarse clock.
    #[serde(skip)]
    has_coarse_calls: bool,
}

/// A clock with finer steps than this is off by less than a traced call costs.
const COARSE_STEP_NS: u64 = 15;
/// A time is rough if the clock's steps may have changed it by over one part in this many.
const PARTS_OF_AN_EXACT_TIME: u64 = 20;

/// What to say of a clock that advances by `step_ns` at a time, if that is coarse.
pub(crate) fn coarse_clock_note(step_ns: u64) -> Option<String> {
    let step = text::duration(step_ns);
    (step_ns >= COARSE_STEP_NS).then(|| {
        format!(
            "the clock advances in steps of {step}, so the time of one call may be off by that much"
        )
    })
}

/// A function that the budget unpatched. Its later calls are not counted, and their time is part
/// of their callers' own.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Shed {
    /// The function's name.
    pub name: String,
    /// When that first happened, since the trace began.
    pub at_ns: u64,
}

fn shed(processes: &[&Process], names: &Names) -> Vec<Shed> {
    let mut first = BTreeMap::new();
    for process in processes {
        for (&id, time) in process.partial.iter().filter_map(|(id, time)| Some((id, (*time)?))) {
            let name = &names.functions[names.symbol(process, id).function];
            let at_ns = first.entry(name).or_insert(u64::MAX);
            *at_ns = process.time_ns(time).min(*at_ns);
        }
    }
    let mut shed: Vec<_> =
        first.into_iter().map(|(name, at_ns)| Shed { name: name.clone(), at_ns }).collect();
    shed.sort_by_key(|it| it.at_ns);
    shed
}

impl Health {
    /// Whether no event was lost, no block damaged and no process cut off.
    pub fn is_whole(&self) -> bool {
        self.complete && self.lost_events == 0 && self.damaged_blocks == 0
    }

    /// This health, with the warning that a view of stored calls needs if some are not there.
    pub fn of_stored_calls(&self) -> Self {
        let mut health = self.clone();
        if self.missing_blocks > 0 {
            health.warnings.push(format!(
                "blocks of events that were overwritten or lost: {}. Only the calls in the rest are shown",
                text::count(self.missing_blocks)
            ));
        }
        if self.counted_calls > 0 {
            health.warnings.push(format!(
                "hot calls that were counted without the clock, and are not shown here: {}. To store \
                 them, record with `--timing all`",
                text::count(self.counted_calls)
            ));
        }
        health.warnings.extend(self.coarse_clock_note().filter(|_| self.has_coarse_calls));
        health
    }

    /// What a view says of a coarse clock.
    pub(crate) fn coarse_clock_note(&self) -> Option<String> {
        coarse_clock_note(self.clock_step_ns?)
    }

    /// Whether `ns`, which is the time of so many timed `calls` together, is rough because the clock is coarse.
    /// Each call is off by up to a step, in either direction, so the error grows with the root of their number.
    pub(crate) fn is_blurred(&self, ns: u64, calls: u64) -> bool {
        let error_ns = self.clock_step_ns.unwrap_or(0).saturating_mul(calls.isqrt());
        error_ns.saturating_mul(PARTS_OF_AN_EXACT_TIME) > ns
    }

    pub(super) fn of(selected_processes: &[SelectedProcess], store: &Store, names: &Names) -> Self {
        let Store { damaged_blocks, recordings_without_start, .. } = *store;
        let processes: Vec<_> =
            selected_processes.iter().map(|selected| selected.process).collect();
        let mut warnings: Vec<_> = processes.iter().flat_map(|it| it.warnings.clone()).collect();
        let (mut all, mut unbuffered, mut waited_ns) = (Mishaps::default(), 0u64, 0u64);
        let (mut missing_blocks, mut lost_switches, mut counted_calls) = (0u64, 0u64, 0u64);
        for SelectedProcess { process, threads } in selected_processes {
            let mut mishaps = Mishaps::default();
            for thread in threads {
                mishaps += thread.mishaps();
                counted_calls = counted_calls.saturating_add(thread.counted_calls());
                missing_blocks = missing_blocks.saturating_add(thread.missing_blocks());
                if !process.described.flight {
                    lost_switches = lost_switches.saturating_add(thread.lost_switches);
                }
            }
            all += mishaps;
            unbuffered = unbuffered.saturating_add(process.status.unbuffered_events);
            waited_ns =
                waited_ns.saturating_add(process.rate.ns(Ticks(mishaps.of(Mishap::WaitedTicks))));
        }
        let count =
            |test: fn(&Process) -> bool| processes.iter().filter(|it| test(it)).count() as u64;
        let cut_off = count(|it| !it.status.complete && !it.status.is_recovered);
        let died = count(|it| !it.status.complete && it.status.is_recovered);

        warnings.sort();
        warnings.dedup();
        for process in &processes {
            warnings.extend(process.incidents.iter().map(|it| {
                let (at, text) =
                    (text::duration(process.time_ns(it.time)), it.text.replace('\n', " "));
                format!("at {at}, thread {} of process {}: {text}", it.tid, process.pid)
            }));
        }
        let Abridged { shown: mut warnings, omitted: omitted_warnings, .. } =
            Abridged::of(&warnings, "luge report --json");
        // `Mishap::LeftOut` has no line here, as the trace holds its own warning of the size limit.
        for (count, warning) in [
            (damaged_blocks, "blocks damaged or cut short: #. What they held is left out"),
            (
                count(|it| it.partial.values().any(Option::is_none)),
                "processes whose filter or handlers changed: #. The report marks the functions \
                 that were traced for only a part of the time",
            ),
            (
                count(|it| it.has_drifted),
                "processes whose time-stamp counter and system clock differ by over 1%: #. The \
                 counter jumped or changed speed, or the machine slept, so times may be wrong",
            ),
            (recordings_without_start, "processes left out, as their first block is missing: #"),
            (
                cut_off,
                "processes whose trace is cut off: #. They were killed, called `exec` or `_exit`, \
                 or still run. Their last calls are missing, and so are their last short calls' counts",
            ),
            (
                died,
                "processes recovered from their memory: #. Each ends with its last event or message, \
                 which may be long before it died",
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
            (
                unbuffered,
                "events lost on threads that could get no memory, or among too many open imports: #",
            ),
            (
                all.of(Mishap::Abandoned),
                "calls left without an exit, as by a `longjmp` or a switch of stacks: #. They count as unfinished, and \
                 calls on a switched stack may have the wrong callers",
            ),
            (
                all.of(Mishap::Guessed),
                "calls left by a panic, an exception, a `longjmp` or a switch of stacks: #. They passed no \
                 exit sled, so each is taken to end at its thread's next event",
            ),
            (
                all.of(Mishap::NoSwitches),
                "threads whose context switches the kernel would not record: #. Each locks 68 KiB; raise `ulimit -l`",
            ),
            (
                lost_switches,
                "context switches lost, as they came too fast: #. Calls at those times have no waiting time",
            ),
            (
                names.stripped.values().filter(|&&lacks_names| lacks_names).count() as u64,
                "stripped programs or libraries, whose functions go by their addresses: #. Give each \
                 one's unstripped build or debug file with `--symbols`",
            ),
            (
                count(|it| it.wakes_shed_at.is_some()),
                "processes whose wakes were too many for the budget: #. Their later waits have no cause; `--budget 100` keeps all",
            ),
            (all.of(Mishap::LostValue), "values lost in very deep calls: #"),
            (
                all.of(Mishap::ClockStep),
                "times that the clock stepped back or jumped: #. Those calls are given only the time of \
                 their callees",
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
        warnings.extend(skipped::warnings(&processes, names));
        let shed = shed(&processes, names);
        if !shed.is_empty() {
            let each =
                shed.iter().map(|it| format!("`{}` at {}", it.name, text::duration(it.at_ns)));
            warnings.push(format!(
                "functions too hot for the budget were unpatched, so their counts are partial: {}. \
                 `luge report --json` lists each, and `--budget 100` sheds nothing",
                luge_format::first_few(each)
            ));
        }
        let steps_ns = processes.iter().map(|it| it.rate.ns(it.described.clock_step));
        let clock_step_ns = steps_ns.max().filter(|&step| step >= COARSE_STEP_NS);
        let rough_below_ns = clock_step_ns.unwrap_or(0).saturating_mul(PARTS_OF_AN_EXACT_TIME);
        Self {
            clock_step_ns,
            has_coarse_calls: processes
                .iter()
                .any(|it| it.described.min_duration_ns < rough_below_ns),
            shed,
            skipped: skipped::functions(&processes, names),
            duration_ns: processes.iter().map(|it| it.time_ns(it.end)).max().unwrap_or(0),
            lost_events: all.lost_events().saturating_add(unbuffered),
            damaged_blocks,
            missing_blocks,
            complete: cut_off + died + recordings_without_start == 0,
            waited_ns,
            warnings,
            omitted_warnings,
            counted_calls,
            has_guesses: all.of(Mishap::Guessed) > 0,
        }
    }
}
