//! The part of a selection that goes call by call.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use super::Clock;

#[derive(Clone)]
pub(crate) struct CallFilter {
    /// Whether each function is taken; `None` if all are.
    pub functions: Option<Arc<[bool]>>,
    /// Since the trace began.
    pub window_ns: Range<u64>,
    pub duration_ns: RangeInclusive<u64>,
    /// Whether to take only calls that finished.
    pub is_finished_only: bool,
    /// Whether views that cut calls at the window also begin where a snapshot was asked to.
    pub cuts_snapshots: bool,
    /// The clock that has been selected, if any has.
    pub clock: Option<Clock>,
}

impl Default for CallFilter {
    fn default() -> Self {
        Self {
            functions: None,
            window_ns: 0..u64::MAX,
            duration_ns: 0..=u64::MAX,
            is_finished_only: false,
            cuts_snapshots: true,
            clock: None,
        }
    }
}

impl CallFilter {
    #[inline]
    pub fn takes_function(&self, function: usize) -> bool {
        self.functions.as_ref().is_none_or(|taken| taken[function])
    }

    /// Whether the filter takes a call that ended at `end_ns`, in views that count calls whole.
    #[inline]
    pub fn takes_whole(&self, end_ns: u64, duration_ns: u64) -> bool {
        self.window_ns.contains(&end_ns) && self.duration_ns.contains(&duration_ns)
    }

    /// The filter that takes all calls in the same window, which are the whole that shares are of.
    /// `None` if that is this filter.
    pub fn whole(&self) -> Option<Self> {
        let whole =
            Self { window_ns: self.window_ns.clone(), clock: self.clock, ..Self::default() };
        (self.functions.is_some() || self.duration_ns != whole.duration_ns).then_some(whole)
    }

    /// Whether the filter goes by durations, which only stored calls have.
    pub fn is_by_duration(&self) -> bool {
        self.duration_ns != (0..=u64::MAX)
    }

    /// Whether the filter goes by a window or by durations.
    pub fn is_by_time(&self) -> bool {
        self.window_ns != (0..u64::MAX) || self.is_by_duration()
    }
}
