//! When a thread was off its processor.

use std::ops::Range;

use luge_format::Ticks;
use luge_format::switches::{State, Switches};

use crate::trace::{Process, Thread};
use crate::{Error, Trace};

/// Shows `visit`, in order, each stretch for which the state of `thread` is known.
pub fn stretches(
    trace: &Trace,
    process: &Process,
    thread: &Thread,
    mut visit: impl FnMut(Range<Ticks>, State) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut reader = trace.block_reader();
    // The stretch that is under way, its last switch, and until when it is known to go on.
    let (mut open, mut last_ns, mut known_ns) = (None::<(Range<Ticks>, State)>, 0, 0);
    for block in &thread.switches {
        let Some(Switches { anchor, since_ns, all, .. }) = Switches::decode(reader.read(block)?)
        else {
            continue;
        };
        let ticks = |ns: u64| {
            let [before, after] =
                [anchor.monotonic_ns.saturating_sub(ns), ns.saturating_sub(anchor.monotonic_ns)];
            Ticks(anchor.ticks.0.saturating_add(process.rate.ticks(after).0))
                .since(process.rate.ticks(before))
        };
        if open.is_none() || since_ns > known_ns {
            // Either the thread has just opened its log, or the first switch is at this very time.
            let earlier = open.replace((ticks(since_ns)..ticks(since_ns), State::Running));
            earlier.map_or(Ok(()), |(range, state)| visit(range, state))?;
        }
        let Some((range, state)) = &mut open else { continue };
        // Snapshots overlap.
        let seen_ns = last_ns;
        for (ns, new) in all.into_iter().filter(|it| it.0 > seen_ns) {
            let time = ticks(ns).max(range.start);
            if time > range.start {
                visit(range.start..time, *state)?;
            }
            (*range, *state, last_ns) = (time..time, new, ns);
        }
        (range.end, known_ns) = (range.end.max(anchor.ticks), anchor.monotonic_ns.max(last_ns));
    }
    open.map_or(Ok(()), |(range, state)| visit(range, state))
}

/// The stretches of one thread within some time, to be looked up.
pub struct OffCpu(Vec<Stretch>);

struct Stretch {
    range: Range<Ticks>,
    state: State,
    /// The ticks that the thread spent in each state before this stretch.
    before: [u64; 3],
}

impl Stretch {
    fn until(&self, time: Ticks) -> [u64; 3] {
        let mut sums = self.before;
        sums[self.state as usize] = sums[self.state as usize]
            .saturating_add(time.min(self.range.end).since(self.range.start).0);
        sums
    }
}

impl OffCpu {
    /// Keeps the stretches of `thread` for which `is_wanted` holds.
    pub fn of(
        trace: &Trace,
        process: &Process,
        thread: &Thread,
        is_wanted: impl Fn(&Range<Ticks>) -> bool,
    ) -> Result<Self, Error> {
        let mut all: Vec<Stretch> = Vec::new();
        stretches(trace, process, thread, |range, state| {
            if is_wanted(&range) {
                let (before, end) =
                    all.last().map(|it| (it.until(it.range.end), it.range.end)).unwrap_or_default();
                let range = range.start.max(end)..range.end.max(end);
                all.push(Stretch { range, state, before });
            }
            Ok(())
        })?;
        Ok(Self(all))
    }

    /// How long the thread waited and was preempted during `range`, if all of that is known.
    pub fn during(&self, range: Range<Ticks>) -> Option<[Ticks; 2]> {
        let until = |time| {
            let earlier = &self.0[..self.0.partition_point(|it| it.range.start <= time)];
            earlier.last().map(|it| it.until(time))
        };
        let (start, end) = (until(range.start)?, until(range.end.max(range.start))?);
        let [running, waiting, preempted] = [0, 1, 2].map(|state| end[state] - start[state]);
        let known = running.saturating_add(waiting).saturating_add(preempted);
        (known == range.end.since(range.start).0).then_some([Ticks(waiting), Ticks(preempted)])
    }
}
