//! The wall time of an async function's futures, split into running, ready and waiting.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use luge_format::Ticks;
use luge_format::record::{FutureId, Outcome};
use serde::Serialize;

use crate::replay::Pass;
use crate::table::{Table, write_line};
use crate::text::{self, duration};
use crate::waits::{CallIndex, Interest, Timeline};
use crate::{Await, Error, Health, SCHEMA, Trace};

/// Where the futures of some async functions spent their time. It displays as a table for each function.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct WaitReport {
    schema: u32,
    /// How long the trace is, and how whole.
    #[serde(flatten)]
    pub health: Health,
    /// The function with the most wall time first.
    pub functions: Vec<FutureTimes>,
}

/// The stored futures of one function that ended in the trace's window.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct FutureTimes {
    /// The function's name.
    pub name: String,
    /// How many futures there are.
    pub futures: u64,
    /// The sum of their times from first poll to end, which the rows add up to.
    pub wall_ns: u64,
    /// The row with the most time first.
    pub rows: Vec<WaitRow>,
}

/// What a future is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FutureState {
    /// The future is being polled.
    #[default]
    Running,
    /// The future has been woken, and has yet to be polled.
    Ready,
    /// The future has yet to be woken.
    Waiting,
    /// The future is ready or waiting. No wake was seen that would tell which.
    Suspended,
}

/// The time in one state, at one `.await`.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct WaitRow {
    /// The state.
    pub state: FutureState,
    /// The `.await` of the function, and then those of the futures inside. It is empty for running.
    pub awaits: Vec<Await>,
    /// How often a future was in that state there.
    pub count: u64,
    /// For how long in all.
    pub total_ns: u64,
    /// The longest time.
    pub max_ns: u64,
}

impl FutureState {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Ready => "ready",
            Self::Waiting => "waiting",
            Self::Suspended => "suspended",
        }
    }
}

/// A state, and the symbol and the number of each `.await`.
type RowKey = (FutureState, Vec<(usize, u16)>);

#[derive(Default)]
struct Sums {
    futures: u64,
    rows: BTreeMap<RowKey, WaitRow>,
}

impl Sums {
    /// Adds some `ticks` in a `state`, at the `.await`s of these pending `polls`.
    fn add(&mut self, timeline: &Timeline, state: FutureState, polls: &[CallIndex], ticks: Ticks) {
        let place = |&poll: &CallIndex| {
            (timeline[poll].symbol.index, timeline[poll].suspension.map_or(0, |it| it.await_number))
        };
        let row =
            self.rows.entry((state, polls.iter().map(place).collect())).or_insert_with(|| {
                let awaits = polls.iter().map(|&poll| timeline.await_of(poll)).collect();
                WaitRow { state, awaits, ..WaitRow::default() }
            });
        let ns = timeline.ns(ticks.0);
        (row.count, row.total_ns, row.max_ns) =
            (row.count + 1, row.total_ns.saturating_add(ns), row.max_ns.max(ns));
    }

    /// Adds a `future` that has these `polls` and that `end`.
    fn add_future(
        &mut self,
        timeline: &Timeline,
        future: FutureId,
        polls: &[CallIndex],
        end: Ticks,
    ) {
        self.futures += 1;
        for &poll in polls {
            self.add(
                timeline,
                FutureState::Running,
                &[],
                timeline[poll].end.since(timeline[poll].start),
            );
        }
        for pause in timeline.pauses(future, end) {
            let innermost = timeline.suspensions_of(pause).first().copied().unwrap_or(pause.before);
            let mut path = Vec::new();
            for poll in timeline.stack(innermost).filter(|&it| timeline[it].is_pending()) {
                path.insert(0, poll);
                if timeline[poll].poll.is_some_and(|(id, _)| id == future) {
                    break;
                }
            }
            let parts = match timeline.ready_since(pause) {
                Some(woken) => [
                    (FutureState::Waiting, pause.start..woken),
                    (FutureState::Ready, woken..pause.end),
                ],
                None => [(FutureState::Suspended, pause.start..pause.end), Default::default()],
            };
            for (state, time) in parts.into_iter().filter(|(_, time)| !time.is_empty()) {
                self.add(timeline, state, &path, time.end.since(time.start));
            }
        }
    }
}

/// When `future` ended, if the trace has all its `polls` with their suspensions.
fn end_of_whole(timeline: &Timeline, future: FutureId, polls: &[CallIndex]) -> Option<Ticks> {
    let (first, last) = (&timeline[*polls.first()?], &timeline[*polls.last()?]);
    let has_suspensions =
        polls.iter().all(|&it| !timeline[it].is_pending() || timeline[it].suspension.is_some());
    let end = match last.poll? {
        (_, Outcome::Ready) => last.end,
        _ => *timeline.cancellations.get(&future)?,
    };
    // The trace may lack the suspension of a first poll, which is then not stored at all.
    (future.born != Ticks(0) && first.start <= future.born && has_suspensions).then_some(end)
}

impl WaitReport {
    /// Splits the wall time of the async functions that match `glob`.
    ///
    /// # Errors
    /// If it matches no async function with the attribute, or the trace's files can no longer be read.
    pub fn of(trace: &Trace, glob: &str) -> Result<Self, Error> {
        let is_wanted = trace.names().matching(glob)?;
        if !trace.names().symbols().iter().any(|it| it.is_async && is_wanted[it.function]) {
            return Err(Error::NoMatch(format!(
                "`{glob}` matches no async function that has `#[luge::instrument_sled]`, and only those have waits"
            )));
        }
        let (pass, mut sums, mut left_out) = (Pass::over(trace), BTreeMap::<usize, Sums>::new(), 0);
        for selected in trace.processes() {
            let process = selected.process;
            let (timeline, whole_since) =
                (Timeline::read(&pass, process, &Interest::all_polls())?, process.whole_since());
            for (future, polls) in timeline.futures() {
                let function = timeline[polls[0]].symbol.function;
                if !is_wanted[function] || !trace.filter.takes_function(function) {
                    continue;
                }
                match end_of_whole(&timeline, future, polls).filter(|_| future.born >= whole_since)
                {
                    Some(end)
                        if trace.filter.takes_whole(
                            process.time_ns(end),
                            timeline.ns(end.since(future.born).0),
                        ) =>
                    {
                        sums.entry(function).or_default().add_future(&timeline, future, polls, end);
                    }
                    Some(_) => {}
                    None => left_out += 1,
                }
            }
        }
        let mut functions = Vec::new();
        for (function, Sums { futures, rows }) in sums {
            let mut rows = Vec::from_iter(rows.into_values());
            rows.sort_by_key(|row| Reverse(row.total_ns));
            let wall_ns = rows.iter().map(|row| row.total_ns).fold(0, u64::saturating_add);
            functions.push(FutureTimes {
                name: trace.names().functions[function].clone(),
                futures,
                wall_ns,
                rows,
            });
        }
        functions.sort_by_key(|function| Reverse(function.wall_ns));
        let mut health = trace.health().of_stored_calls();
        if left_out > 0 {
            health.warnings.push(format!(
                "futures that are left out, as they have not ended or the trace lacks some of their waits: {}",
                text::count(left_out)
            ));
        }
        Ok(Self { schema: SCHEMA, health, functions })
    }
}

impl fmt::Display for FutureTimes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let share_of = |state| {
            let rows = self.rows.iter().filter(|row| row.state == state);
            let ns = rows.map(|row| row.total_ns).fold(0, u64::saturating_add);
            (ns > 0).then(|| format!("{} {}", text::share(ns, self.wall_ns), state.word()))
        };
        let states = [
            FutureState::Running,
            FutureState::Ready,
            FutureState::Waiting,
            FutureState::Suspended,
        ];
        let shares = Vec::from_iter(states.into_iter().filter_map(share_of)).join(", ");
        let (futures, wall) = (text::count(self.futures), duration(self.wall_ns));
        write_line(f, &format!("{}: {wall} in {futures} stored futures; {shares}", self.name))?;
        let mut table = Table::new(
            &["total", "share", "times", "mean", "max", "state", "where"],
            &["mean", "max", "times"],
        );
        for row in &self.rows {
            table.push([
                duration(row.total_ns),
                text::share(row.total_ns, self.wall_ns),
                text::count(row.count),
                duration(row.total_ns / row.count.max(1)),
                duration(row.max_ns),
                row.state.word().into(),
                row.awaits.last().map_or("its polls".into(), Await::to_string),
            ]);
        }
        table.write(f)
    }
}

impl fmt::Display for WaitReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (index, function) in self.functions.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "\n" })?;
            function.fmt(f)?;
        }
        Ok(())
    }
}
