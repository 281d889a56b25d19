//! The polls, wakes and calls of one process that a question about waits needs, in memory.

use std::ops::{Index, Range};

use luge_format::Ticks;
use luge_format::record::{FutureId, Outcome, Suspension, Wake};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::replay::{Call, Ending, Entry, Pass, Visitor};
use crate::trace::{Process, Symbol};
use crate::{Error, Trace, Values};

/// The crates that run tasks. Under `luge build` their functions are traced too, and are nobody's own work.
const EXECUTORS: [&str; 9] = [
    "tokio",
    "std",
    "core",
    "alloc",
    "mio",
    "async_executor",
    "async_task",
    "async_io",
    "futures_lite",
];

/// A call's place in its [`Timeline`]. The calls inside it come right after it.
pub type CallIndex = usize;

/// What a [`Timeline`] keeps.
#[derive(Default)]
pub struct Interest {
    /// Every call in these stretches of time is kept. They are in order, and apart.
    windows: Vec<Range<Ticks>>,
    /// The futures whose polls are kept outside those too; `None` for all.
    futures: Option<FxHashSet<FutureId>>,
    /// Nothing that begins later is kept.
    until: Option<Ticks>,
}

/// Collects the futures that have a poll in the windows.
struct PolledFutures<'a> {
    interest: &'a Interest,
    found: FxHashSet<FutureId>,
}

impl Visitor for PolledFutures<'_> {
    type CallState = ();
    const WANTS_SELF_TIME: bool = false;

    fn enter(&mut self, _: &Entry, _: Option<()>) {}

    fn leave(&mut self, call: &Call, (): ()) {
        if let Some((future, _)) = call.poll
            && self.interest.overlaps(call.start..call.end)
        {
            self.found.insert(future);
        }
    }
}

impl Interest {
    /// The polls of all futures.
    pub fn all_polls() -> Self {
        Self::default()
    }

    /// The polls of some `futures`, up to a moment.
    pub fn polls_of(futures: FxHashSet<FutureId>, until: Ticks) -> Self {
        Self { windows: Vec::new(), futures: Some(futures), until: Some(until) }
    }

    /// All that happened in the `windows`, and the earlier polls of the futures that took part.
    pub fn during(
        pass: &Pass,
        process: &Process,
        mut windows: Vec<Range<Ticks>>,
    ) -> Result<Self, Error> {
        windows.sort_by_key(|window| window.start);
        windows.dedup_by(|next, window| {
            let touches = next.start <= window.end;
            if touches {
                window.end = window.end.max(next.end);
            }
            touches
        });
        let interest = Self { until: windows.last().map(|last| last.end), windows, futures: None };
        let mut polled = PolledFutures { interest: &interest, found: FxHashSet::default() };
        for thread in &process.threads {
            pass.every_call(process, thread, &mut polled)?;
        }
        Ok(Self { futures: Some(polled.found), ..interest })
    }

    fn overlaps(&self, time: Range<Ticks>) -> bool {
        let next = self.windows.partition_point(|window| window.end < time.start);
        self.windows.get(next).is_some_and(|window| window.start <= time.end)
    }

    fn is_in_time(&self, time: Ticks) -> bool {
        self.until.is_none_or(|until| time <= until)
    }

    fn takes(&self, call: &Call) -> bool {
        let is_wanted = |future| self.futures.as_ref().is_none_or(|all| all.contains(&future));
        self.overlaps(call.start..call.end)
            || (self.is_in_time(call.start)
                && call.poll.is_some_and(|(future, _)| is_wanted(future)))
    }
}

pub struct KeptCall<'a> {
    pub symbol: &'a Symbol,
    /// The place of the call's thread among those of its process.
    pub thread: usize,
    /// See [`Entry::number`].
    pub number: u64,
    pub caller: Option<CallIndex>,
    /// The index after that of the last call inside this one.
    pub callees_end: CallIndex,
    pub start: Ticks,
    pub end: Ticks,
    pub poll: Option<(FutureId, Outcome)>,
    pub suspension: Option<Suspension>,
    pub args: Values,
    /// Whether the call is a poll, or has one inside.
    has_poll: bool,
}

impl KeptCall<'_> {
    /// How much of the call lies in `window`.
    pub fn time_in(&self, window: &Range<Ticks>) -> u64 {
        self.end.min(window.end).since(self.start.max(window.start)).0
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.poll, Some((_, Outcome::Pending)))
    }

    fn is_poll(&self) -> bool {
        match self.symbol.is_span() {
            true => self.poll.is_some(),
            false => self.symbol.is_async || self.symbol.counts_polls,
        }
    }
}

#[derive(Clone, Copy)]
pub struct KeptWake {
    pub wake: Wake,
    pub thread: usize,
    /// The innermost call that made the wake, if that lies in a window.
    pub call: Option<CallIndex>,
}

/// What one thread did.
#[derive(Default)]
pub struct ThreadWork {
    /// The thread's *jobs*, in order: its outermost calls, but for those of an executor.
    pub jobs: Vec<CallIndex>,
    /// When it made a wake outside any job, in order.
    pub wakes_between_jobs: Vec<Ticks>,
    /// Whether it has polled any future.
    pub is_worker: bool,
}

pub struct Timeline<'a> {
    pub trace: &'a Trace,
    pub process: &'a Process,
    calls: Vec<KeptCall<'a>>,
    /// In order of task, and then of time.
    wakes: Vec<KeptWake>,
    /// The polls of each future, in order.
    polls: FxHashMap<FutureId, Vec<CallIndex>>,
    pub cancellations: FxHashMap<FutureId, Ticks>,
    pub threads: Vec<ThreadWork>,
}

struct Reader<'a, 'b> {
    timeline: &'b mut Timeline<'a>,
    interest: &'b Interest,
    thread: usize,
}

impl Visitor for Reader<'_, '_> {
    type CallState = CallIndex;
    const WANTS_VALUES: bool = true;
    const WANTS_SELF_TIME: bool = false;

    fn enter(&mut self, entry: &Entry, caller: Option<CallIndex>) -> CallIndex {
        let Timeline { trace, calls, .. } = self.timeline;
        calls.push(KeptCall {
            symbol: &trace.names().symbols()[entry.symbol.index],
            thread: self.thread,
            number: entry.number,
            caller,
            callees_end: 0,
            start: entry.start,
            end: entry.start,
            poll: None,
            suspension: None,
            args: Values::default(),
            has_poll: false,
        });
        calls.len() - 1
    }

    fn leave(&mut self, call: &Call, index: CallIndex) {
        let Timeline { calls, polls, threads, .. } = self.timeline;
        let (callees_end, kept) = (calls.len(), &mut calls[index]);
        // A span is of plain code, unless it has had a waker or has been entered before.
        let is_async_span = kept.suspension.is_some_and(|it| it.has_wakes)
            || call.poll.is_some_and(|(future, _)| future.born != call.start);
        kept.has_poll |= if kept.symbol.is_span() { is_async_span } else { kept.is_poll() };
        let (caller, has_poll) = (kept.caller, kept.has_poll);
        if callees_end > index + 1 || self.interest.takes(call) {
            (kept.callees_end, kept.end, kept.args) = (callees_end, call.end, call.arguments());
            kept.poll = call.poll.filter(|_| call.ending == Ending::Finished);
            if let Some((future, _)) = kept.poll {
                polls.entry(future).or_default().push(index);
            }
        } else {
            calls.pop();
        }
        threads[self.thread].is_worker |= has_poll;
        if let Some(caller) = caller {
            calls[caller].has_poll |= has_poll;
        }
    }

    fn suspend(&mut self, index: CallIndex, suspension: Suspension) {
        self.timeline.calls[index].suspension = Some(suspension);
    }

    fn wake(&mut self, innermost: Option<CallIndex>, wake: Wake) {
        if self.interest.is_in_time(wake.time) {
            let call = innermost.filter(|_| self.interest.overlaps(wake.time..wake.time));
            self.timeline.wakes.push(KeptWake { wake, thread: self.thread, call });
        }
    }

    fn future_cancelled(&mut self, future: FutureId, time: Ticks) {
        if self.timeline.polls.contains_key(&future)
            || self.interest.futures.as_ref().is_none_or(|all| all.contains(&future))
        {
            self.timeline.cancellations.insert(future, time);
        }
    }
}

impl<'a> Index<CallIndex> for Timeline<'a> {
    type Output = KeptCall<'a>;

    fn index(&self, index: CallIndex) -> &KeptCall<'a> {
        &self.calls[index]
    }
}

impl<'a> Timeline<'a> {
    /// Reads all threads of `process`, whatever the filter of the trace: any may hold a cause.
    pub fn read(pass: &Pass<'a>, process: &'a Process, interest: &Interest) -> Result<Self, Error> {
        let (calls, wakes, polls, cancellations) = Default::default();
        let threads = process.threads.iter().map(|_| ThreadWork::default()).collect();
        let mut timeline =
            Self { trace: pass.trace, process, calls, wakes, polls, cancellations, threads };
        for (thread, described) in process.threads.iter().enumerate() {
            let mut reader = Reader { timeline: &mut timeline, interest, thread };
            pass.every_call(process, described, &mut reader)?;
        }
        let Self { calls, wakes, polls, .. } = &mut timeline;
        wakes.sort_by_key(|it| (it.wake.task, it.wake.time));
        polls.values_mut().for_each(|polls| polls.sort_by_key(|&it| calls[it].start));
        timeline.end_closed_spans();
        timeline.find_jobs(interest);
        timeline.threads.iter_mut().for_each(|it| it.wakes_between_jobs.sort());
        Ok(timeline)
    }

    /// Makes each span that has closed look like a future that has completed, or else like a plain call.
    fn end_closed_spans(&mut self) {
        for (future, end) in self.cancellations.clone() {
            let polls = self.polls_of(future);
            let Some(&last) = polls.last() else { continue };
            if !self[last].symbol.is_span() || self[last].end < end {
                continue;
            }
            let is_plain = polls.len() == 1 && self[last].start == future.born;
            let completed = self.previous_poll(last).filter(|&it| self.is_drop_after(last, it));
            for poll in completed.into_iter().chain([last]) {
                self.calls[poll].poll = (!is_plain).then_some((future, Outcome::Ready));
                self.calls[poll].suspension = None;
            }
            self.cancellations.remove(&future);
        }
    }

    /// Whether the `last` poll of a span only drops its future, which has completed in the `previous` one.
    fn is_drop_after(&self, last: CallIndex, previous: CallIndex) -> bool {
        const AT_ONCE_NS: u64 = 200_000;
        let (last_start, earlier) = (self[last].start, &self[previous]);
        let wake =
            earlier.suspension.and_then(|it| self.first_wake(it.task, earlier.end..last_start));
        earlier.callees_end == last
            && earlier.thread == self[last].thread
            && wake.is_none()
            && self.ns(last_start.since(earlier.end).0) < AT_ONCE_NS
    }

    fn find_jobs(&mut self, interest: &Interest) {
        let mut index = 0;
        while let Some(call) = self.calls.get(index) {
            if self.is_executor(index) {
                index += 1;
            } else {
                self.threads[call.thread].jobs.push(index);
                index = call.callees_end;
            }
        }
        for index in 0..self.wakes.len() {
            let KeptWake { wake, thread, call } = self.wakes[index];
            // Only a damaged trace has a wake outside the time of its call, which may then not have been kept.
            let call = call.filter(|&it| self.calls.get(it).is_some_and(|it| it.thread == thread));
            self.wakes[index].call = call;
            if interest.overlaps(wake.time..wake.time)
                && call.and_then(|it| self.job_of(it)).is_none()
            {
                self.threads[thread].wakes_between_jobs.push(wake.time);
            }
        }
    }

    /// Whether a call that is in no job only runs others, as a `main` that calls `block_on` does.
    fn is_executor(&self, index: CallIndex) -> bool {
        let (call, name) = (&self[index], self.name(index).trim_start_matches('<'));
        let is_of_executor =
            name.split_once("::").is_some_and(|(first, _)| EXECUTORS.contains(&first));
        (call.symbol.is_compiled && is_of_executor) || (call.has_poll && !call.is_poll())
    }

    pub fn name(&self, index: CallIndex) -> &'a str {
        &self.trace.names().functions[self[index].symbol.function]
    }

    /// `index` and its callers, innermost first.
    pub fn stack(&self, index: CallIndex) -> impl Iterator<Item = CallIndex> {
        std::iter::successors(Some(index), |&it| self[it].caller)
    }

    /// The calls that `index` has made itself, in order.
    pub fn callees(&self, index: CallIndex) -> impl Iterator<Item = CallIndex> {
        let inside = move |next| Some(next).filter(|&it| it < self[index].callees_end);
        std::iter::successors(inside(index + 1), move |&it| inside(self[it].callees_end))
    }

    /// The job that `index` is, or is inside.
    pub fn job_of(&self, index: CallIndex) -> Option<CallIndex> {
        let jobs = &self.threads[self[index].thread].jobs;
        let last = jobs[..jobs.partition_point(|&job| job <= index)].last();
        last.copied().filter(|&job| index < self[job].callees_end)
    }

    /// The jobs of a `thread` that overlap `window`.
    pub fn jobs_during(&self, thread: usize, window: &Range<Ticks>) -> &[CallIndex] {
        let jobs = &self.threads[thread].jobs;
        let later = &jobs[jobs.partition_point(|&job| self[job].end <= window.start)..];
        &later[..later.partition_point(|&job| self[job].start < window.end)]
    }

    pub fn futures(&self) -> impl Iterator<Item = (FutureId, &[CallIndex])> {
        self.polls.iter().map(|(&future, polls)| (future, &polls[..]))
    }

    pub fn polls_of(&self, future: FutureId) -> &[CallIndex] {
        self.polls.get(&future).map_or(&[], Vec::as_slice)
    }

    /// The poll of the same future before `poll`.
    pub fn previous_poll(&self, poll: CallIndex) -> Option<CallIndex> {
        let polls = self.polls_of(self[poll].poll?.0);
        polls[..polls.partition_point(|&it| self[it].start < self[poll].start)].last().copied()
    }

    /// The arguments of a call. A future has them in its first poll.
    pub fn arguments(&self, index: CallIndex) -> Values {
        let first = self[index].poll.and_then(|(future, _)| self.polls_of(future).first());
        self[*first.unwrap_or(&index)].args.clone()
    }

    /// The first wake of `task` in `window`.
    pub fn first_wake(&self, task: u64, window: Range<Ticks>) -> Option<KeptWake> {
        let first =
            self.wakes.partition_point(|it| (it.wake.task, it.wake.time) < (task, window.start));
        self.wakes
            .get(first)
            .copied()
            .filter(|it| it.wake.task == task && it.wake.time < window.end)
    }

    pub fn ns(&self, ticks: u64) -> u64 {
        self.process.rate.ns(Ticks(ticks))
    }
}
