//! Passes on only the calls that a trace's filter takes.
//!
//! A visitor must know at an entry whether the call is taken, which may depend on its end. So a
//! filter by time reads the thread twice, and notes a bit for each call in between.

use std::ops::Range;

use luge_format::Ticks;

use super::{Call, Entry, Fate, Life, Pass, Span, Visitor, thread};
use crate::Error;
use crate::trace::{CallFilter, Process};

struct Judge<'a> {
    filter: &'a CallFilter,
    process: &'a Process,
    window: Range<Ticks>,
    /// By each call's number, whether its times are taken; `None` if all are.
    verdicts: Option<Vec<u64>>,
}

impl Judge<'_> {
    fn takes_times(&self, start: Ticks, seen: Range<Ticks>) -> bool {
        let is_in_window = seen.start < self.window.end && seen.end >= self.window.start;
        is_in_window
            && self.filter.duration_ns.contains(&self.process.rate.ns(seen.end.since(start)))
    }

    #[inline]
    fn takes(&self, entry: &Entry) -> bool {
        let bit = |bits: &Vec<u64>| {
            bits.get(entry.number as usize / 64)
                .is_some_and(|it| it >> (entry.number % 64) & 1 != 0)
        };
        self.filter.takes_function(entry.symbol.function) && self.verdicts.as_ref().is_none_or(bit)
    }

    fn cut(&self, time: Ticks) -> Ticks {
        time.max(self.window.start).min(self.window.end)
    }
}

impl Visitor for Judge<'_> {
    type Mark = ();

    fn enter(&mut self, _: &Entry, _: Option<()>) {}

    #[inline]
    fn leave(&mut self, call: &Call, (): ()) {
        let is_finished = call.fate == Fate::Finished && call.end < self.window.end;
        if self.takes_times(call.start, call.seen_from..call.end)
            && (is_finished || !self.filter.is_finished_only)
        {
            let (bits, word) = (self.verdicts.get_or_insert_default(), call.number as usize / 64);
            bits.resize(bits.len().max(word + 1), 0);
            bits[word] |= 1 << (call.number % 64);
        }
    }
}

struct Sieve<'a, V> {
    judge: Judge<'a>,
    visitor: &'a mut V,
    /// For each open call that is taken, the time in its taken callees.
    in_callees: Vec<u64>,
}

impl<V: Visitor> Visitor for Sieve<'_, V> {
    /// Whether the call is taken, and the mark of the innermost that is.
    type Mark = (bool, Option<V::Mark>);
    const WANTS_VALUES: bool = V::WANTS_VALUES;

    #[inline]
    fn enter(&mut self, entry: &Entry, caller: Option<Self::Mark>) -> Self::Mark {
        let caller = caller.and_then(|(_, mark)| mark);
        if !self.judge.takes(entry) {
            return (false, caller);
        }
        self.in_callees.push(0);
        (
            true,
            Some(
                self.visitor
                    .enter(&Entry { seen_from: self.judge.cut(entry.seen_from), ..*entry }, caller),
            ),
        )
    }

    #[inline]
    fn leave(&mut self, call: &Call, mark: Self::Mark) {
        let (true, Some(mark)) = mark else { return };
        let (mut call, in_callees) = (*call, self.in_callees.pop().unwrap_or(0));
        if call.end >= self.judge.window.end && call.fate != Fate::Unknown {
            call.fate = Fate::Open;
        }
        (call.entry.seen_from, call.end) =
            (self.judge.cut(call.seen_from), self.judge.cut(call.end));
        let seen = call.end.since(call.seen_from).0.max(in_callees);
        call.own = Ticks(seen - in_callees);
        if let Some(of_caller) = self.in_callees.last_mut() {
            *of_caller = of_caller.saturating_add(seen);
        }
        self.visitor.leave(&call, mark);
    }

    fn future_ended(&mut self, life: &Life) {
        let judge = &self.judge;
        if judge.filter.takes_function(life.symbol.function)
            && judge.takes_times(life.id.born, life.id.born..life.end)
        {
            self.visitor.future_ended(&Life {
                seen_from: judge.cut(life.seen_from),
                end: judge.cut(life.end),
                ..*life
            });
        }
    }

    fn unlisted_at_end(&mut self, calls: u32) {
        self.visitor.unlisted_at_end(calls);
    }

    fn check(&mut self) -> Result<(), Error> {
        self.visitor.check()
    }
}

pub fn replay(
    pass: &Pass,
    process: &Process,
    span: Span,
    visitor: &mut impl Visitor,
) -> Result<Ticks, Error> {
    let (trace, filter) = (pass.trace, &pass.trace.filter);
    let earliest = if filter.cuts_snapshots { process.window_start } else { Ticks(0) };
    let needs_verdicts = filter.is_by_time() || filter.is_finished_only || earliest > Ticks(0);
    if !needs_verdicts && filter.functions.is_none() {
        return thread::replay(trace, process, span, visitor, &|bytes| pass.advance(bytes));
    }
    let window =
        process.moment(filter.window_ns.start).max(earliest)..process.moment(filter.window_ns.end);
    if window.start > window.end {
        return Ok(window.end);
    }
    let mut judge = Judge { filter, process, window, verdicts: needs_verdicts.then(Vec::new) };
    let advance = |bytes| pass.advance(if needs_verdicts { bytes / 2 } else { bytes });
    if needs_verdicts {
        thread::replay(trace, process, span.clone(), &mut judge, &advance)?;
    }
    let mut sieve = Sieve { judge, visitor, in_callees: Vec::new() };
    thread::replay(trace, process, span, &mut sieve, &advance).map(|end| sieve.judge.cut(end))
}
