//! Follows a wait to its cause: from the wake to whoever made it, and on to what that party did or waited for.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use luge_format::Ticks;
use luge_format::record::Outcome;
use rustc_hash::FxHashMap;

use super::explanation::{Activity, Party, Wait, Waker, WakerKind};
use super::pauses::Pause;
use super::timeline::{CallIndex, KeptWake, Timeline};
use super::wake_sources::{Source, source};
use crate::binary::symbols::Callers;

/// A cause is shown if it has at least one part in this many of the wait that is asked about.
const SHOWN_SHARE: u64 = 10;
/// A thread that begins one thing this soon after another has had no time to be idle.
const BACK_TO_BACK_NS: u64 = 200_000;
/// A thread may have been preempted before a wake, for up to one part in this many of the wait.
const PREEMPTED_SHARE: u64 = 20;
/// The most parties that are followed, one behind the other. A queue counts as one.
const MOST_DEPTH: usize = 24;
/// The most frames of an [`Activity`].
const MOST_FRAMES: usize = 32;

/// How closely a wait is looked at.
#[derive(Clone, Copy)]
struct Detail {
    /// The least ticks of a cause that is shown.
    least: u64,
    depth: usize,
}

/// A part of a pause, of a party whose own waits are looked into.
#[derive(Clone)]
struct PartOfPause {
    pause: Pause,
    time: Range<Ticks>,
}

fn length(time: &Range<Ticks>) -> u64 {
    time.end.since(time.start).0
}

pub struct Explainer<'a, 'b> {
    timeline: &'a Timeline<'a>,
    callers: &'a mut Callers<'b>,
    /// The function of each address that a waker has returned to.
    caller_names: FxHashMap<u64, String>,
}

impl<'a, 'b> Explainer<'a, 'b> {
    pub fn new(timeline: &'a Timeline<'a>, callers: &'a mut Callers<'b>) -> Self {
        Self { timeline, callers, caller_names: FxHashMap::default() }
    }

    /// Explains a `pause` of a future that took the ticks of `whole`. Causes that are small against that are left out.
    pub fn explain(&mut self, pause: Pause, whole: u64) -> Wait {
        let time = pause.start..pause.end;
        let least = (length(&time).max(whole / SHOWN_SHARE) / SHOWN_SHARE).max(1);
        self.wait(pause, &(Ticks(0)..pause.end), Detail { least, depth: 0 })
    }

    /// Explains the part of `pause` that lies in `window`.
    fn wait(&mut self, pause: Pause, window: &Range<Ticks>, detail: Detail) -> Wait {
        let timeline = self.timeline;
        let (time, suspensions) = (pause.within(window), timeline.suspensions_of(pause));
        let since = match suspensions[..] {
            [only] => timeline.suspended_since(only).max(window.start).min(time.start),
            _ => time.start,
        };
        let mut suspended_at = Vec::from_iter(suspensions.iter().map(|&it| timeline.await_of(it)));
        suspended_at.dedup();
        let duration_ns = timeline.ns(length(&time));
        let mut wait = Wait {
            start_ns: timeline.process.time_ns(time.start),
            since_ns: timeline.process.time_ns(since),
            duration_ns,
            count: 1,
            total_ns: duration_ns,
            suspended_at,
            has_wakes: timeline.has_wakes(pause),
            is_suspended_again: pause.after.is_some_and(|it| !timeline.has_any_progressed(it)),
            is_given_up: timeline.is_given_up(pause),
            ..Wait::default()
        };
        let Some(woken) = timeline.ready_since(pause) else { return wait };
        let ready = woken.max(time.start).min(time.end)..time.end;
        let ready_ns = timeline.ns(length(&ready)).min(duration_ns);
        (wait.not_ready_ns, wait.ready_ns) = (Some(duration_ns - ready_ns), Some(ready_ns));
        wait.woken_by = self.waker(pause, &(since..ready.start), detail);
        if let Some(after) = pause.after {
            let own_job = timeline.job_of(after);
            let jobs = timeline.jobs_during(timeline[after].thread, &ready).iter().copied();
            let others =
                jobs.filter(|&job| Some(job) != own_job || timeline[after].start > ready.start);
            wait.worker_ran = self.activities(others.map(|job| (job, ready.clone())), detail);
        }
        wait
    }

    /// Who has ended `pause`, and what they did in `window`.
    fn waker(&mut self, pause: Pause, window: &Range<Ticks>, detail: Detail) -> Option<Waker> {
        let timeline = self.timeline;
        let label = |thread: usize| timeline.process.threads[thread].label();
        let itself = Waker {
            kind: WakerKind::Itself,
            thread: label(timeline[pause.before].thread),
            ..Waker::default()
        };
        if timeline.innermost_suspensions(pause.before).iter().any(|&it| timeline.is_yield(it)) {
            return Some(itself);
        }
        let wake = timeline.wake_of(pause)?;
        let mut waker = Waker { thread: label(wake.thread), ..Waker::default() };
        let job = match wake.call.and_then(|call| timeline.job_of(call)) {
            Some(job) if Some(job) == timeline.job_of(pause.before) => return Some(itself),
            Some(job) => {
                waker.kind = WakerKind::Call;
                job
            }
            None => match self.look_outside_jobs(wake, pause, window, &mut waker, detail) {
                Some(job) => job,
                None => return Some(waker),
            },
        };
        waker.party = Some(self.party(job));
        self.follow(job, window, &mut waker, detail);
        Some(waker)
    }

    /// What the evidence says of a `wake` from no job, which has ended `pause`.
    fn source(&mut self, wake: KeptWake, pause: Pause) -> Option<Source> {
        let timeline = self.timeline;
        let (mut address, mut awaited) = (wake.wake.return_address, "");
        let mut suspensions = timeline.ended_suspensions(pause);
        // What a future awaits says nothing of a wake that has made it give up.
        if suspensions.is_empty() && !pause.after.is_some_and(|it| timeline.has_any_progressed(it))
        {
            suspensions = timeline.innermost_suspensions(pause.before);
        }
        if let [only] = suspensions[..] {
            awaited = timeline.awaited_text(only);
            // A combinator's own waker has been called first, and has then called the task's.
            let task = timeline[only].suspension.map(|it| it.task);
            let inner =
                task.and_then(|it| timeline.first_wake(it, timeline[only].start..wake.wake.time));
            address = inner
                .filter(|it| it.thread == wake.thread)
                .map_or(address, |it| it.wake.return_address);
        }
        let objects = &timeline.process.described.objects;
        let caller =
            self.caller_names.entry(address).or_insert_with(|| self.callers.name(objects, address));
        source(caller, awaited)
    }

    /// Fills in `waker` for a `wake` from no job. Returns the job that the wake seems to be the outcome of.
    fn look_outside_jobs(
        &mut self,
        wake: KeptWake,
        pause: Pause,
        window: &Range<Ticks>,
        waker: &mut Waker,
        detail: Detail,
    ) -> Option<CallIndex> {
        let timeline = self.timeline;
        let found = self.source(wake, pause);
        (waker.kind, waker.is_guessed) =
            found.map_or((WakerKind::Untraced, false), |it| (it.kind, it.is_guess));
        let before = window.start..wake.wake.time;
        let slack =
            timeline.process.rate.ticks(BACK_TO_BACK_NS).0.max(length(window) / PREEMPTED_SHARE);
        let last = timeline.jobs_during(wake.thread, &before).last().copied();
        let last = last.filter(|&job| before.end.since(timeline[job].end).0 <= slack);
        let is_worker = timeline.threads[wake.thread].is_worker;
        let has_ended =
            |job: &CallIndex| !matches!(timeline[*job].poll, Some((_, Outcome::Pending)));
        let job = match waker.kind {
            WakerKind::End => last.filter(has_ended),
            // What a worker ran last may belong to any task.
            WakerKind::Call | WakerKind::Untraced if !is_worker => last,
            WakerKind::Call | WakerKind::Itself => None,
            _ => {
                // When a timer was due is unknown, so only what fills most of the wait is suspected.
                let most = Detail { least: detail.least.max(length(&before) / 2), ..detail };
                waker.held_up_by = self.hold_ups(wake.thread, &before, most);
                None
            }
        };
        waker.is_guessed |= job.is_some();
        waker.kind = match (waker.kind, job) {
            (WakerKind::Untraced, Some(_)) => WakerKind::Call,
            (WakerKind::Call, None) => WakerKind::Untraced,
            (kind, _) => kind,
        };
        waker.is_guessed &= waker.kind != WakerKind::Untraced;
        job
    }

    /// The jobs that have kept a `thread` busy up to the end of `window`, since it last got to its timers and I/O.
    fn hold_ups(&self, thread: usize, window: &Range<Ticks>, detail: Detail) -> Vec<Activity> {
        let timeline = self.timeline;
        let slack = timeline.process.rate.ticks(BACK_TO_BACK_NS).0;
        let wakes = &timeline.threads[thread].wakes_between_jobs;
        let (mut jobs, mut next_start) = (Vec::new(), window.end);
        for &job in timeline.jobs_during(thread, window).iter().rev() {
            let end = timeline[job].end;
            let next_wake = wakes.get(wakes.partition_point(|&time| time < end));
            let is_apart = match jobs.is_empty() {
                true => next_start.since(end).0 > slack.max(length(window) / PREEMPTED_SHARE),
                false => {
                    next_start.since(end).0 > slack || next_wake.is_some_and(|&it| it < next_start)
                }
            };
            if is_apart {
                break;
            }
            jobs.push((job, window.clone()));
            next_start = timeline[job].start;
        }
        self.activities(jobs.into_iter(), detail)
    }

    /// Adds to `waker` what the party of `job` did in `window`.
    fn follow(
        &mut self,
        mut job: CallIndex,
        window: &Range<Ticks>,
        waker: &mut Waker,
        detail: Detail,
    ) {
        let (timeline, mut window) = (self.timeline, window.clone());
        let (mut ran, mut pauses) = (Vec::new(), Vec::new());
        while let Some((future, _)) = timeline[job].poll {
            let polls =
                timeline.polls_of(future).iter().filter(|&&it| timeline[it].time_in(&window) > 0);
            ran.extend(polls.map(|&poll| (poll, window.clone())));
            let parts = timeline
                .pauses(future, window.end)
                .map(|pause| PartOfPause { pause, time: pause.within(&window) });
            let mut parts = Vec::from_iter(parts.filter(|part| !part.time.is_empty()));
            let ahead = parts.first().and_then(|first| self.ahead_in_queue(first, job));
            let Some((earlier, woken)) = ahead else {
                pauses.append(&mut parts);
                if let Some(&first) =
                    timeline.polls_of(future).first().filter(|_| future.born > window.start)
                {
                    waker.held_up_by =
                        self.hold_ups(timeline[first].thread, &(window.start..future.born), detail);
                }
                break;
            };
            parts[0].time.start = woken;
            pauses.append(&mut parts);
            (job, window.end) = (earlier, woken);
            waker.queued += 1;
        }
        if timeline[job].poll.is_none() {
            ran.extend(
                self.jobs_of_plain_party(job, &window, waker.kind)
                    .iter()
                    .map(|&it| (it, window.clone())),
            );
        }
        waker.ran = self.activities(ran.into_iter(), detail);
        if detail.depth < MOST_DEPTH {
            waker.waited = self.longest_waits(pauses, Detail { depth: detail.depth + 1, ..detail });
        }
    }

    /// The poll of the same function as `job` that has ended this `part` of a pause, and when it did.
    fn ahead_in_queue(&self, part: &PartOfPause, job: CallIndex) -> Option<(CallIndex, Ticks)> {
        let timeline = self.timeline;
        let wake = timeline.wake_of(part.pause).filter(|it| part.time.contains(&it.wake.time))?;
        let earlier = timeline.job_of(wake.call?)?;
        let is_alike = timeline[earlier].symbol.function == timeline[job].symbol.function;
        (is_alike && timeline[earlier].poll.is_some()).then_some((earlier, wake.wake.time))
    }

    /// The jobs in `window` that belong together with a `job` which is no poll, and has made a wake of that `kind`.
    fn jobs_of_plain_party(
        &self,
        job: CallIndex,
        window: &Range<Ticks>,
        kind: WakerKind,
    ) -> Vec<CallIndex> {
        let (timeline, thread) = (self.timeline, self.timeline[job].thread);
        let work = &timeline.threads[thread];
        if work.is_worker {
            return vec![job];
        }
        // A pool's thread wakes whoever waits for each job.
        let wakes = &work.wakes_between_jobs;
        let earlier_end = wakes[..wakes.partition_point(|&it| it < timeline[job].start)].last();
        let start = earlier_end
            .filter(|_| kind == WakerKind::End)
            .map_or(window.start, |&it| it.max(window.start));
        timeline.jobs_during(thread, &(start..window.end)).to_vec()
    }

    /// Explains the longest of the `parts` at each `.await` that matters, the one with the most time first.
    fn longest_waits(&mut self, parts: Vec<PartOfPause>, detail: Detail) -> Vec<Wait> {
        let (timeline, mut by_await) = (self.timeline, BTreeMap::<_, Vec<PartOfPause>>::new());
        for part in parts {
            let place = |&poll: &CallIndex| {
                // The waits of a span or a task may be at any `.await`, so they go by the code that woke it.
                let symbol = timeline[poll].symbol;
                let wake = timeline.wake_of(part.pause).filter(|_| symbol.hides_awaits());
                let number = timeline[poll].suspension.map(|it| it.await_number);
                (symbol.index, number, wake.map(|it| it.wake.return_address))
            };
            by_await
                .entry(timeline.suspensions_of(part.pause).first().map(place))
                .or_default()
                .push(part);
        }
        let mut waits = Vec::new();
        for parts in by_await.values() {
            let total = parts.iter().map(|it| length(&it.time)).fold(0, u64::saturating_add);
            if let Some(longest) =
                parts.iter().max_by_key(|it| length(&it.time)).filter(|_| total >= detail.least)
            {
                let mut wait = self.wait(longest.pause, &longest.time, detail);
                if let Some(last) = parts.iter().max_by_key(|it| it.time.end) {
                    let shallow = Detail { depth: MOST_DEPTH, ..detail };
                    wait.compare_with_last(&self.wait(last.pause, &last.time, shallow));
                }
                waits.push(Wait {
                    count: parts
                        .iter()
                        .filter(|it| length(&it.time) >= length(&longest.time) / 100)
                        .count() as u64,
                    total_ns: timeline.ns(total),
                    ..wait
                });
            }
        }
        waits.sort_by_key(|wait| Reverse(wait.total_ns));
        waits
    }

    fn party(&self, call: CallIndex) -> Party {
        Party { name: self.timeline.name(call).into(), args: self.timeline.arguments(call) }
    }

    /// Sums up the `calls`, each within its window. Functions with little time are left out.
    fn activities(
        &self,
        calls: impl Iterator<Item = (CallIndex, Range<Ticks>)>,
        detail: Detail,
    ) -> Vec<Activity> {
        let timeline = self.timeline;
        let mut activities = Vec::new();
        for mut group in
            self.by_function(calls).into_iter().take_while(|it| it.ticks >= detail.least)
        {
            let thread = timeline.process.threads[timeline[group.longest].thread].label();
            let (calls, duration_ns) = (group.calls.len() as u64, timeline.ns(group.ticks));
            let (whole, mut stack) = (group.ticks, Vec::new());
            while group.ticks > whole / 2 && stack.len() < MOST_FRAMES {
                let party = self.party(group.longest);
                let is_one_call = group.longest_ticks > group.ticks / 2;
                stack.push(if is_one_call {
                    party
                } else {
                    Party { name: party.name, ..Party::default() }
                });
                let callees = group.calls.iter().flat_map(|(call, window)| {
                    timeline.callees(*call).map(|callee| (callee, window.clone()))
                });
                let Some(greatest) = self.by_function(callees).into_iter().next() else { break };
                group = greatest;
            }
            activities.push(Activity { stack, calls, duration_ns, thread });
        }
        activities
    }

    /// The `calls` of each function, that with the most time first.
    fn by_function(&self, calls: impl Iterator<Item = (CallIndex, Range<Ticks>)>) -> Vec<Group> {
        let mut groups = BTreeMap::<usize, Group>::new();
        for (call, window) in calls {
            let kept = &self.timeline[call];
            if let ticks @ 1.. = kept.time_in(&window) {
                let group = groups.entry(kept.symbol.function).or_default();
                if ticks > group.longest_ticks {
                    (group.longest, group.longest_ticks) = (call, ticks);
                }
                group.ticks = group.ticks.saturating_add(ticks);
                group.calls.push((call, window));
            }
        }
        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_by_key(|group| Reverse(group.ticks));
        groups
    }
}

/// Calls of one function, each with the window that it counts in.
#[derive(Default)]
struct Group {
    calls: Vec<(CallIndex, Range<Ticks>)>,
    ticks: u64,
    longest: CallIndex,
    longest_ticks: u64,
}
