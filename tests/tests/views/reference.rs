//! What each view should show, worked out from a script in the plainest way.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use luge_tests::Step;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Exit,
    Abandon,
    StillOpen,
    /// In a block that is lost.
    Unseen,
}

/// A call, as far as one unbroken run of kept blocks shows it.
#[derive(Clone, Debug)]
pub struct Call {
    pub function: usize,
    pub key: u64,
    pub start: u64,
    pub seen: Range<u64>,
    pub end: End,
    /// The places of its callers in the same list, outermost first.
    pub callers: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Filter {
    pub skipped: Option<usize>,
    pub window: Range<u64>,
    pub durations: RangeInclusive<u64>,
}

/// For each stack, its calls and its own time.
pub type Tree = BTreeMap<Vec<usize>, (u64, u64)>;

impl Call {
    pub fn duration(&self) -> u64 {
        self.seen.end - self.start
    }
}

/// The calls of all `threads`. With `loses_nothing`, lost blocks count as kept.
pub fn calls(threads: &[(String, Vec<Step>)], duration: u64, loses_nothing: bool) -> Vec<Call> {
    let mut calls: Vec<Call> = Vec::new();
    for (_, steps) in threads {
        // The calls that are really open, and the places of those that are seen.
        let (mut open, mut seen) = (Vec::new(), Vec::<usize>::new());
        let (mut now, mut last_event) = (0, 0);
        let steps = [&steps[..], &[Step::Cut { is_lost: false }]].concat();
        for block in steps.split_inclusive(|step| matches!(step, Step::Cut { .. })) {
            let is_kept = loses_nothing || block.last() == Some(&Step::Cut { is_lost: false });
            if !is_kept {
                seen.drain(..).for_each(|place| calls[place].seen.end = last_event);
            }
            let show = |calls: &mut Vec<_>, seen: &mut Vec<_>, (function, key, start), from| {
                calls.push(Call {
                    function,
                    key,
                    start,
                    seen: from..from,
                    end: End::Unseen,
                    callers: seen.clone(),
                });
                seen.push(calls.len() - 1);
            };
            if is_kept && seen.is_empty() {
                open.iter().for_each(|&call| show(&mut calls, &mut seen, call, last_event));
            }
            for &step in block {
                match step {
                    Step::Wait(ns) => now += ns,
                    Step::Stray => last_event = now,
                    Step::Enter(function, key) => {
                        open.push((function, key, now));
                        last_event = now;
                        is_kept.then(|| show(&mut calls, &mut seen, (function, key, now), now));
                    }
                    Step::Exit | Step::Abandon if open.pop().is_some() => {
                        last_event = if step == Step::Exit { now } else { last_event };
                        if let Some(place) = seen.pop() {
                            calls[place].seen.end = last_event;
                            calls[place].end =
                                if step == Step::Exit { End::Exit } else { End::Abandon };
                        }
                    }
                    _ => {}
                }
            }
        }
        seen.into_iter().for_each(|place| {
            (calls[place].seen.end, calls[place].end) = (duration, End::StillOpen)
        });
    }
    calls
}

/// The time that lies in any of `spans`.
pub fn union(mut spans: Vec<Range<u64>>) -> u64 {
    spans.sort_by_key(|span| span.start);
    spans
        .iter()
        .fold((0, 0), |(sum, end), span| {
            (sum + span.end.saturating_sub(span.start.max(end)), span.end.max(end))
        })
        .0
}

impl Filter {
    /// Whether a view that counts calls whole takes it.
    pub fn counts(&self, call: &Call) -> bool {
        Some(call.function) != self.skipped
            && self.window.contains(&call.seen.end)
            && self.durations.contains(&call.duration())
    }

    /// What a view that cuts calls to the window shows.
    pub fn cut(&self, calls: &[Call]) -> Vec<Call> {
        let is_taken = |call: &Call| {
            let overlaps = call.seen.start < self.window.end && call.seen.end >= self.window.start;
            overlaps
                && Some(call.function) != self.skipped
                && self.durations.contains(&call.duration())
        };
        let taken: Vec<_> = (0..calls.len()).filter(|&place| is_taken(&calls[place])).collect();
        let cut = |call: &Call| Call {
            seen: call.seen.start.max(self.window.start)..call.seen.end.min(self.window.end),
            end: if call.seen.end >= self.window.end { End::StillOpen } else { call.end },
            callers: call
                .callers
                .iter()
                .filter_map(|caller| taken.binary_search(caller).ok())
                .collect(),
            ..call.clone()
        };
        taken.iter().map(|&place| cut(&calls[place])).collect()
    }
}

/// The time that the call at `place` spent outside its callees.
pub fn own(calls: &[Call], place: usize) -> u64 {
    let length = |call: &Call| call.seen.end - call.seen.start;
    length(&calls[place])
        - calls.iter().filter(|it| it.callers.last() == Some(&place)).map(length).sum::<u64>()
}

/// Adds each call under the stack that `stack` makes of its own, with the time that it gives.
pub fn tree(
    calls: &[Call],
    stack: impl Fn(usize, Vec<usize>) -> Option<(Vec<usize>, u64)>,
) -> Tree {
    let mut tree = Tree::new();
    for (place, call) in calls.iter().enumerate() {
        let functions =
            call.callers.iter().map(|&it| calls[it].function).chain([call.function]).collect();
        if let Some((stack, ns)) = stack(place, functions) {
            let sums = tree.entry(stack).or_default();
            *sums = (sums.0 + u64::from(call.end != End::Unseen), sums.1 + ns);
        }
    }
    tree
}

/// A tree of reversed stacks, in which a row also counts the calls of those that continue it.
pub fn with_callers(tree: &Tree) -> Tree {
    let mut whole = Tree::new();
    for (stack, &(calls, ns)) in tree {
        (1..=stack.len()).for_each(|len| whole.entry(stack[..len].into()).or_default().0 += calls);
        whole.get_mut(stack).unwrap().1 += ns;
    }
    whole
}
