//! What a tree covers, and what its reader must know of that.

use crate::trace::{Process, Thread};
use crate::{Health, Trace, text};

/// A stretch of time that grows to cover others.
#[derive(Clone, Copy)]
pub struct Period {
    pub start: u64,
    pub end: u64,
}

impl Default for Period {
    fn default() -> Self {
        Self { start: u64::MAX, end: 0 }
    }
}

impl Period {
    pub fn is_empty(self) -> bool {
        self.start > self.end
    }

    #[inline]
    pub fn cover(&mut self, other: Self) {
        self.start = self.start.min(other.start);
        self.end = self.end.max(other.end);
    }
}

#[derive(Clone, Copy, Default)]
pub struct Coverage {
    /// Whether some thread's part is made of its stored calls alone.
    pub is_of_stored_calls: bool,
    /// Whether some thread had more calling contexts than it could keep.
    pub was_full: bool,
    /// Whether some recursion has been folded.
    pub has_folds: bool,
    /// Where a window has been cut, if that was at rounds of trees, and the longest time between two rounds.
    pub window: Period,
    pub longest_round_ns: u64,
    /// The time in luge's slow paths, which is in no node.
    pub slow_paths: u64,
}

const WAS_FULL: &str = "a thread had too many calling contexts. The calls of its later ones are under `[outer \
    calls]`, so counts and self times are right, but their callers' totals lack them. Trace fewer functions";

impl Coverage {
    pub fn merge(&mut self, other: Self) {
        self.is_of_stored_calls |= other.is_of_stored_calls;
        self.was_full |= other.was_full;
        self.has_folds |= other.has_folds;
        self.window.cover(other.window);
        self.longest_round_ns = self.longest_round_ns.max(other.longest_round_ns);
        self.slow_paths = self.slow_paths.saturating_add(other.slow_paths);
    }

    /// The length of the window of `trace`, as it has been cut, if there is one.
    pub fn window_ns(&self, trace: &Trace) -> Option<u64> {
        let asked = &trace.filter.window_ns;
        let Period { start, end } = match self.window.is_empty() {
            true => Period { start: asked.start, end: asked.end.min(trace.health().duration_ns) },
            false => self.window,
        };
        trace.filter.is_by_time().then_some(end.saturating_sub(start))
    }

    /// What any sum of these calls must warn of.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.was_full.then(|| WAS_FULL.into()));
        if !self.window.is_empty() {
            let [start, end, apart] =
                [self.window.start, self.window.end, self.longest_round_ns].map(text::duration);
            warnings.push(format!(
                "the window is from {start} to {end}, as it is cut at checkpoints that are up to {apart} apart"
            ));
        }
        warnings
    }

    /// Whether a tree of this coverage lacks short or counted calls that the filter of `trace` would take.
    pub fn lacks_short_calls(&self, trace: &Trace) -> bool {
        let may_have_any = |(process, thread): (&Process, &Thread)| {
            let is_unknown = process.status.is_recovered && thread.has_calls();
            is_unknown || thread.short_calls() > 0 || thread.counted_calls() > 0
        };
        self.is_of_stored_calls
            && *trace.filter.duration_ns.start() < trace.min_duration_ns()
            && trace.all_threads().any(may_have_any)
    }

    /// The health of `trace`, with all that a tree of this coverage must warn of.
    pub fn health(&self, trace: &Trace) -> Health {
        let whole = trace.health();
        let mut health =
            if self.is_of_stored_calls { whole.of_stored_calls() } else { whole.clone() };
        if self.lacks_short_calls(trace) {
            let why = match trace.processes().iter().all(|selected| selected.process.has_trees()) {
                true => "A tree of the whole recording has every call",
                false => {
                    "A trace of format version 1, or a recovered one, has no tree of all calls"
                }
            };
            let short = text::setting(trace.min_duration_ns());
            health.warnings.push(format!(
                "this tree lacks short calls, under {short}, whose time is part of their callers' own. {why}"
            ));
        }
        health.warnings.extend(self.warnings());
        health
    }
}
