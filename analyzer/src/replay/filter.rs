//! Passes on only the calls that a trace's filter takes.
//!
//! A visitor must know at an entry whether the call is taken, which may depend on its end. So a
//! filter by time reads the thread twice, and notes a bit for each call in between.

use std::ops::Range;

use luge_format::Ticks;

use super::{Call, Chunk, EndedFuture, Ending, Entry, Pass, Visitor, thread};
use crate::Error;
use crate::trace::{CallFilter, Process};

struct Selector<'a> {
    filter: &'a CallFilter,
    process: &'a Process,
    window: Range<Ticks>,
    /// A bit for each call, by its number, says whether its times pass the filter; `None` if all pass.
    taken_by_time: Option<Vec<u64>>,
}

impl Selector<'_> {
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
        self.filter.takes_function(entry.symbol.function)
            && self.taken_by_time.as_ref().is_none_or(bit)
    }

    fn clamp(&self, time: Ticks) -> Ticks {
        time.max(self.window.start).min(self.window.end)
    }
}

impl Visitor for Selector<'_> {
    type CallState = ();
    const WANTS_SELF_TIME: bool = false;

    fn enter(&mut self, _: &Entry, _: Option<()>) {}

    #[inline]
    fn leave(&mut self, call: &Call, (): ()) {
        let is_finished = call.ending == Ending::Finished && call.end < self.window.end;
        if self.takes_times(call.start, call.seen_from..call.end)
            && (is_finished || !self.filter.is_finished_only)
        {
            let (bits, word) =
                (self.taken_by_time.get_or_insert_default(), call.number as usize / 64);
            bits.resize(bits.len().max(word + 1), 0);
            bits[word] |= 1 << (call.number % 64);
        }
    }
}

struct Filtering<'a, V> {
    selector: Selector<'a>,
    visitor: &'a mut V,
    /// For each open call that is taken, the time in its taken callees.
    in_callees: Vec<u64>,
}

#[derive(Clone, Copy)]
struct FilteredCall<S> {
    is_taken: bool,
    /// The visitor's state for this call if it is taken, and otherwise for its nearest caller that is.
    innermost: Option<S>,
}

impl<V: Visitor> Visitor for Filtering<'_, V> {
    type CallState = FilteredCall<V::CallState>;
    const WANTS_VALUES: bool = V::WANTS_VALUES;
    const WANTS_SELF_TIME: bool = false;

    #[inline]
    fn enter(&mut self, entry: &Entry, caller: Option<Self::CallState>) -> Self::CallState {
        let caller = caller.and_then(|caller| caller.innermost);
        if !self.selector.takes(entry) {
            return FilteredCall { is_taken: false, innermost: caller };
        }
        self.in_callees.push(0);
        let entry = Entry { seen_from: self.selector.clamp(entry.seen_from), ..*entry };
        FilteredCall { is_taken: true, innermost: Some(self.visitor.enter(&entry, caller)) }
    }

    #[inline]
    fn leave(&mut self, call: &Call, state: Self::CallState) {
        let FilteredCall { is_taken: true, innermost: Some(state) } = state else { return };
        let (mut call, in_callees) = (*call, self.in_callees.pop().unwrap_or(0));
        if call.end >= self.selector.window.end && call.ending != Ending::Unknown {
            call.ending = Ending::Open;
        }
        call.entry.seen_from = self.selector.clamp(call.seen_from);
        call.end = self.selector.clamp(call.end);
        let seen = call.end.since(call.seen_from).0.max(in_callees);
        call.self_time = Ticks(seen - in_callees);
        if let Some(of_caller) = self.in_callees.last_mut() {
            *of_caller = of_caller.saturating_add(seen);
        }
        self.visitor.leave(&call, state);
    }

    fn future_ended(&mut self, future: &EndedFuture) {
        let selector = &self.selector;
        if selector.filter.takes_function(future.symbol.function)
            && selector.takes_times(future.id.born, future.id.born..future.end)
        {
            let (seen_from, end) = (selector.clamp(future.seen_from), selector.clamp(future.end));
            self.visitor.future_ended(&EndedFuture { seen_from, end, ..*future });
        }
    }

    fn wait(&mut self, state: Self::CallState, stretch: Range<Ticks>) {
        if let Some(state) = state.innermost {
            self.visitor
                .wait(state, self.selector.clamp(stretch.start)..self.selector.clamp(stretch.end));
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
    chunk: Chunk,
    visitor: &mut impl Visitor,
) -> Result<Ticks, Error> {
    let (trace, filter) = (pass.trace, &pass.trace.filter);
    let earliest = if filter.cuts_snapshots { process.window_start } else { Ticks(0) };
    let needs_first_pass = filter.is_by_time() || filter.is_finished_only || earliest > Ticks(0);
    if !needs_first_pass && filter.functions.is_none() {
        return thread::replay(trace, process, chunk, visitor, &|bytes| pass.advance(bytes));
    }
    let window =
        process.moment(filter.window_ns.start).max(earliest)..process.moment(filter.window_ns.end);
    if window.start > window.end {
        return Ok(window.end);
    }
    let mut selector =
        Selector { filter, process, window, taken_by_time: needs_first_pass.then(Vec::new) };
    let advance = |bytes| pass.advance(if needs_first_pass { bytes / 2 } else { bytes });
    if needs_first_pass {
        thread::replay(trace, process, chunk.clone(), &mut selector, &advance)?;
    }
    let mut filtering = Filtering { selector, visitor, in_callees: Vec::new() };
    thread::replay(trace, process, chunk, &mut filtering, &advance)
        .map(|end| filtering.selector.clamp(end))
}
