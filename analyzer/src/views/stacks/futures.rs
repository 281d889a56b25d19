//! The futures that were pending at one moment, as trees.

use std::collections::BTreeMap;
use std::fmt;

use luge_format::Ticks;
use luge_format::record::{FutureId, Outcome};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use crate::replay::{Call, Ending, Entry, Pass, Visitor};
use crate::table::{Table, write_line};
use crate::trace::Process;
use crate::waits::{CallIndex, Interest, Pause, Timeline};
use crate::{Await, Error, Report, Trace, Values, text};

/// A future that had been polled, and had not ended.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PendingFuture {
    /// The id of the future's process.
    pub pid: u32,
    /// The moment at which the future was pending, since the trace began.
    pub at_ns: u64,
    /// The same since the Unix epoch; `None` if the trace does not say.
    pub at_wall_ns: Option<u64>,
    /// How many of the futures before it in the list it is inside.
    pub depth: usize,
    /// The future's function, and the `.await` that it was suspended at.
    #[serde(flatten)]
    pub suspended_at: Await,
    /// The future's recorded arguments.
    pub args: Values,
    /// The time since its first poll; `None` if that was before the recording.
    pub age_ns: Option<u64>,
    /// How long it had been suspended at that `.await`.
    pub suspended_ns: u64,
    /// How long ago it had been woken, if it had.
    pub ready_ns: Option<u64>,
    /// Whether the trace may lack the future's end.
    #[serde(rename = "uncertain")]
    pub is_uncertain: bool,
}

/// Finds the futures that are suspended by a moment, and have not ended.
struct Finder {
    until: Ticks,
    /// Whether each future that was ever suspended has also ended.
    has_ended: FxHashMap<FutureId, bool>,
    /// The symbols of the polls that are under way, with their starts. The trace does not say whose those are.
    open_polls: Vec<(usize, Ticks)>,
}

impl Visitor for Finder {
    type CallState = ();
    const WANTS_SELF_TIME: bool = false;

    fn enter(&mut self, _: &Entry, _: Option<()>) {}

    fn leave(&mut self, call: &Call, (): ()) {
        match call.poll {
            _ if call.start >= self.until || !call.symbol.is_async => {}
            Some((future, Outcome::Pending)) if call.end < self.until => {
                _ = self.has_ended.entry(future).or_default()
            }
            // A future that is being polled is on its thread's stack.
            Some((future, _)) if future.born != call.start => {
                _ = self.has_ended.insert(future, true)
            }
            None if call.ending == Ending::Open => {
                self.open_polls.push((call.symbol.index, call.start))
            }
            _ => {}
        }
    }

    fn future_cancelled(&mut self, future: FutureId, time: Ticks) {
        if time < self.until {
            self.has_ended.insert(future, true);
        }
    }
}

/// The last pause of each future of `process` that is pending `until` then, and their timeline.
fn last_pauses<'a>(
    pass: &Pass<'a>,
    process: &'a Process,
    until: Ticks,
) -> Result<(Timeline<'a>, BTreeMap<FutureId, Pause>), Error> {
    let mut finder = Finder { until, has_ended: FxHashMap::default(), open_polls: Vec::new() };
    for thread in &process.threads {
        pass.every_call(process, thread, &mut finder)?;
    }
    let pending = finder.has_ended.iter().filter(|(_, has_ended)| !**has_ended).map(|it| *it.0);
    let pending = FxHashSet::from_iter(pending);
    let timeline = Timeline::read(pass, process, &Interest::polls_of(pending.clone(), until))?;
    let last_pause = |future| Some((future, timeline.pauses(future, until).last()?));
    let mut pauses = BTreeMap::from_iter(pending.into_iter().filter_map(last_pause));
    for (symbol, start) in finder.open_polls {
        let of_symbol = pauses.iter().filter(|(_, it)| timeline[it.before].symbol.index == symbol);
        let woken = of_symbol
            .filter_map(|(&future, &pause)| Some((timeline.wake_of(pause)?.wake.time, future)));
        if let Some((_, polled)) = woken.filter(|&(time, _)| time <= start).min() {
            pauses.remove(&polled);
        }
    }
    Ok((timeline, pauses))
}

/// The futures of `process` that are pending at the end of the window of the trace, each before those inside it.
pub fn of_process(pass: &Pass, process: &Process) -> Result<Vec<PendingFuture>, Error> {
    let trace = pass.trace;
    let at_ns = process.time_ns(process.end).min(trace.filter.window_ns.end);
    let until =
        process.moment(trace.filter.window_ns.end).min(Ticks(process.end.0.saturating_add(1)));
    let (timeline, pauses) = last_pauses(pass, process, until)?;
    let pending_caller = |poll: CallIndex| {
        let outer = timeline.stack(poll).skip(1).filter_map(|it| Some(timeline[it].poll?.0));
        outer.into_iter().find(|future| pauses.contains_key(future))
    };
    let mut inside = BTreeMap::<Option<FutureId>, Vec<FutureId>>::new();
    for (&future, pause) in &pauses {
        inside.entry(pending_caller(pause.before)).or_default().push(future);
    }
    inside
        .values_mut()
        .for_each(|futures| futures.sort_by_key(|it| std::cmp::Reverse((it.born, it.address))));
    let partial =
        FxHashSet::from_iter(process.partial.keys().map(|&id| process.ids.symbol_index(id)));
    let (whole_since, since) =
        (process.whole_since(), |time| at_ns.saturating_sub(process.time_ns(time)));
    let mut next = Vec::from_iter(inside.remove(&None).into_iter().flatten().map(|it| (it, 0)));
    let mut listed = Vec::new();
    while let Some((future, depth)) = next.pop() {
        let pause = pauses[&future];
        let (symbol, suspended_ns) =
            (timeline[pause.before].symbol, since(timeline.suspended_since(pause.before)));
        let is_taken = trace.filter.takes_function(symbol.function)
            && trace.filter.duration_ns.contains(&suspended_ns);
        if is_taken {
            listed.push(PendingFuture {
                pid: process.pid,
                at_ns,
                at_wall_ns: trace.wall_ns(at_ns),
                depth,
                suspended_at: timeline.await_of(pause.before),
                args: timeline.arguments(pause.before),
                age_ns: (future.born != Ticks(0)).then(|| since(future.born)),
                suspended_ns,
                ready_ns: timeline.wake_of(pause).map(|it| since(it.wake.time.max(pause.start))),
                is_uncertain: pause.start < whole_since || partial.contains(&symbol.index),
            });
        }
        let callees = inside.remove(&Some(future)).into_iter().flatten();
        next.extend(callees.map(|callee| (callee, depth + usize::from(is_taken))));
    }
    Ok(listed)
}

/// A warning, if the counters of `trace` have more unfinished futures than the `listed` ones.
pub fn warning_of_unlisted(
    trace: &Trace,
    listed: &[PendingFuture],
) -> Result<Option<String>, Error> {
    let mut unlisted = Vec::new();
    for function in Report::of(trace)?.functions.iter().filter(|it| it.futures.is_some()) {
        let shown =
            listed.iter().filter(|it| it.suspended_at.name == function.name && it.age_ns.is_some());
        if let count @ 1.. = function.unfinished.saturating_sub(shown.count() as u64) {
            unlisted.push(format!("{} of `{}`", text::count(count), function.name));
        }
    }
    Ok((!unlisted.is_empty()).then(|| {
        format!(
            "more futures are unfinished, and are running or were last polled before the trace's history begins: \
             {}. A larger `--buffer` keeps more",
            unlisted.join(", ")
        )
    }))
}

/// Writes the pending `futures` of one process.
pub fn write(f: &mut fmt::Formatter, futures: &[PendingFuture]) -> fmt::Result {
    let Some(first) = futures.first() else { return Ok(()) };
    let at = text::moment(first.at_ns, first.at_wall_ns);
    write_line(f, &format!("Pending futures of process {}, at {at}", first.pid))?;
    let mut table = Table::new(&["age", "waiting for", "future"], &["age"]);
    for future in futures {
        let Await { name, .. } = &future.suspended_at;
        let mut line =
            text::indent(future.depth) + &text::signature(name, &future.args, &Values::default());
        line += &format!(" on {}", future.suspended_at.place());
        if let Some(ready_ns) = future.ready_ns {
            line += &format!(", ready for {}", text::duration(ready_ns));
        }
        line += if future.is_uncertain { " [may have ended]" } else { "" };
        table.push([
            future.age_ns.map_or("?".into(), text::duration),
            text::duration(future.suspended_ns),
            line,
        ]);
    }
    table.write(f)
}
