//! The time between two polls of a future: the wake that ended it, and the `.await` that it was spent at.

use std::ops::Range;

use luge_format::Ticks;
use luge_format::record::FutureId;

use super::explanation::Await;
use super::timeline::{CallIndex, KeptWake, Timeline};

/// From a poll that left its future pending until the next poll, or else until the future's end or the moment
/// that is asked about.
#[derive(Clone, Copy)]
pub struct Pause {
    pub before: CallIndex,
    pub after: Option<CallIndex>,
    pub start: Ticks,
    pub end: Ticks,
}

impl Pause {
    /// The part of the pause that lies in `window`.
    pub fn within(self, window: &Range<Ticks>) -> Range<Ticks> {
        let start = self.start.max(window.start);
        start..self.end.min(window.end).max(start)
    }
}

impl Timeline<'_> {
    /// The pauses of `future` whose suspensions are recorded, in order. The last may go on `until` then.
    pub fn pauses(&self, future: FutureId, until: Ticks) -> impl Iterator<Item = Pause> {
        let polls = self.polls_of(future);
        let last_end = self.cancellations.get(&future).map_or(until, |&time| time.min(until));
        polls.iter().enumerate().filter_map(move |(place, &before)| {
            let (start, after) = (self[before].end, polls.get(place + 1).copied());
            let end = after.map_or(last_end, |after| self[after].start).max(start);
            // A pause that outlasts the recording spans a jump of the clock.
            let is_possible = end.since(start) <= self.process.longest;
            self[before].suspension.filter(|_| is_possible).map(|_| Pause {
                before,
                after,
                start,
                end,
            })
        })
    }

    /// The outermost poll of the same task around `poll`, which is about what the executor has run.
    fn poll_of_task(&self, poll: CallIndex, task: u64) -> CallIndex {
        let is_of_task = |&it: &CallIndex| self[it].suspension.is_some_and(|it| it.task == task);
        self.stack(poll).filter(is_of_task).last().unwrap_or(poll)
    }

    /// The wake that has made the future of `pause` ready. It may have come before the poll had returned.
    pub fn wake_of(&self, pause: Pause) -> Option<KeptWake> {
        let task = self[pause.before].suspension?.task;
        let since = self[self.poll_of_task(pause.before, task)].start;
        self.first_wake(task, since..pause.end)
    }

    /// Whether any wake during `pause` would have been recorded.
    pub fn has_wakes(&self, pause: Pause) -> bool {
        let began = self[pause.before].start;
        let is_cut = self.process.wakes_shed_at.is_some_and(|it| (began..pause.end).contains(&it));
        !is_cut && self[pause.before].suspension.is_some_and(|it| it.has_wakes)
    }

    /// When the future of `pause` became ready, if that is known.
    pub fn ready_since(&self, pause: Pause) -> Option<Ticks> {
        // An executor may hold back the wake of a task that has yielded.
        if self.innermost_suspensions(pause.before).iter().any(|&it| self.is_yield(it)) {
            return Some(pause.start);
        }
        let was_dropped = pause.after.is_none() && self.has_wakes(pause);
        let woken = self.wake_of(pause).map(|it| it.wake.time.max(pause.start));
        woken.or(was_dropped.then_some(pause.end))
    }

    pub fn is_yield(&self, poll: CallIndex) -> bool {
        ["yield_now", "consume_budget"].iter().any(|word| self.awaited_text(poll).contains(word))
    }

    /// The pending polls inside `poll` that have none inside them, or else `poll` itself.
    pub fn innermost_suspensions(&self, poll: CallIndex) -> Vec<CallIndex> {
        let mut innermost: Vec<CallIndex> = Vec::new();
        for index in (poll..self[poll].callees_end).filter(|&it| self[it].is_pending()) {
            innermost.pop_if(|outer| index < self[*outer].callees_end);
            innermost.push(index);
        }
        innermost
    }

    fn await_number(&self, poll: CallIndex) -> Option<u16> {
        self[poll].suspension.map(|it| it.await_number)
    }

    /// Whether `poll` has taken its future further than the poll before.
    fn has_progressed(&self, poll: CallIndex) -> bool {
        let Some(previous) = self.previous_poll(poll) else { return true };
        // A wake can have been meant for no other future, if its task was suspended in only this one.
        let is_alone = || {
            self.job_of(previous).is_some_and(|job| self.innermost_suspensions(job) == [previous])
        };
        self.await_number(previous) != self.await_number(poll)
            || (self[poll].symbol.hides_awaits() && is_alone())
    }

    /// Whether any future has got further in `poll`.
    pub fn has_any_progressed(&self, poll: CallIndex) -> bool {
        (poll..self[poll].callees_end).any(|it| self[it].poll.is_none() || self.has_progressed(it))
    }

    /// The innermost suspensions that the end of `pause` has put an end to. If it has ended none, as a timeout
    /// does, those that the pause began with.
    pub fn suspensions_of(&self, pause: Pause) -> Vec<CallIndex> {
        let ended = self.ended_suspensions(pause);
        if ended.is_empty() { self.innermost_suspensions(pause.before) } else { ended }
    }

    /// The innermost suspensions that the end of `pause` has put an end to.
    pub fn ended_suspensions(&self, pause: Pause) -> Vec<CallIndex> {
        let mut ended = Vec::new();
        for poll in pause.after.into_iter().flat_map(|after| after..self[after].callees_end) {
            if let Some(previous) = self.previous_poll(poll)
                && self.has_progressed(poll)
                && self.innermost_suspensions(previous) == [previous]
            {
                // A combinator polls only the futures that are woken, so an outer one may have seemed innermost.
                ended.pop_if(|&mut (outer, _)| poll < self[outer].callees_end);
                ended.push((poll, previous));
            }
        }
        ended.into_iter().map(|(_, previous)| previous).collect()
    }

    /// Whether the future went on after `pause` without what it had awaited, as after a timeout.
    pub fn is_given_up(&self, pause: Pause) -> bool {
        // The next poll of a function that has been shed meanwhile is not in the trace.
        let may_be_unseen = |&poll: &CallIndex| {
            let mut partial = self.process.partial.keys();
            let function = self[poll].symbol.function;
            partial.any(|&id| self.trace.names().symbol(self.process, id).function == function)
        };
        pause.after.is_some_and(|it| self.has_any_progressed(it))
            && self.ended_suspensions(pause).is_empty()
            && !self.innermost_suspensions(pause.before).iter().any(may_be_unseen)
    }

    /// When the `.await` that `poll` is suspended at began to wait. In a `join!` it is polled again whenever
    /// another future of its task is woken.
    pub fn suspended_since(&self, mut poll: CallIndex) -> Ticks {
        while let Some(previous) = self.previous_poll(poll)
            && !self.has_any_progressed(poll)
            && self.job_of(poll).is_some_and(|job| self.has_any_progressed(job))
        {
            poll = previous;
        }
        self[poll].end
    }

    fn listed_await(&self, poll: CallIndex) -> Option<&(u32, String)> {
        self[poll].symbol.awaits.get(usize::from(self.await_number(poll)?).checked_sub(1)?)
    }

    /// What the pending `poll` awaits, as its source has it; empty if that is unknown.
    pub fn awaited_text(&self, poll: CallIndex) -> &str {
        self.listed_await(poll).map_or("", |(_, text)| text)
    }

    /// Where the pending `poll` has left its future.
    pub fn await_of(&self, poll: CallIndex) -> Await {
        let (listed, source) =
            (self.listed_await(poll), self[poll].symbol.declared.source(&Default::default()));
        Await {
            name: self.name(poll).into(),
            file: source.map(|source| source.file.to_string()),
            line: listed.map(|(line, _)| *line),
            awaited: listed.map(|(_, text)| text.clone()),
            may_be_any: self[poll].symbol.hides_awaits(),
        }
    }
}
