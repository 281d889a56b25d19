//! The time of each calling context, from the trees that the threads have kept. Those have every call, where
//! the [replay](crate::replay) has only the stored ones.

mod gaps;
mod overhead;
mod samples;
mod span;
mod times;

use luge_format::contexts::{Context, ContextTree, ROOT, TreeSummary};
pub use overhead::{Caller, cost_of_calls, remove_overhead};
pub use span::Span;
pub use times::Times;

use crate::trace::{Process, Thread};
use crate::{Error, Trace};

/// One thread's calling contexts during some span, with their times in ticks.
pub struct Profile {
    pub summary: TreeSummary,
    /// The contexts in order, so that a caller comes before its callees.
    pub contexts: Vec<Context>,
    /// The self time of each context, without luge's own cost.
    pub times: Vec<Times>,
}

impl Profile {
    /// The profile of a `thread` that has a tree.
    pub fn of(
        trace: &Trace,
        process: &Process,
        thread: &Thread,
        span: Span,
    ) -> Result<Self, Error> {
        /// A time that is made up for missing samples has a standard error of about this fraction.
        const ERROR_OF_GAPS: f64 = 0.25;
        let mut tree = span.tree_of(trace, process, thread)?;
        let filled = gaps::fill(&mut tree);
        let mut times = samples::share_out(&tree);
        for (times, filled) in times.iter_mut().zip(filled) {
            times.variance += (filled * ERROR_OF_GAPS).powi(2);
        }
        let ContextTree { summary, contexts } = tree;
        spread_waits(&mut times, summary.unplaced_waits.0);
        let callers = contexts.iter().map(|context| Caller {
            number: context.caller as usize,
            timed: context.timed,
            counted: context.counted,
        });
        let calibration = overhead::beyond_samples(&contexts, summary.calibration);
        remove_overhead(&mut times, &Vec::from_iter(callers), calibration);
        // The time outside all traced calls is in no view.
        if let Some(outside) = times.get_mut(ROOT as usize) {
            *outside = Times::default();
        }
        Ok(Self { summary, contexts, times })
    }
}

/// Takes waits whose place is unknown off the contexts' processor time, in proportion to that.
fn spread_waits(times: &mut [Times], waits: u64) {
    let all_cpu: f64 = times.iter().map(|times| times.cpu as f64).sum();
    if waits > 0 && all_cpu > 0.0 {
        let kept = 1.0 - (waits as f64 / all_cpu).min(1.0);
        times.iter_mut().for_each(|times| times.cpu = (times.cpu as f64 * kept) as u64);
    }
}
