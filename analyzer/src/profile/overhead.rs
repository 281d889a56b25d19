//! Takes luge's own cost out of the times of a tree, by the calibration that the trace has.

use luge_format::Ticks;
use luge_format::contexts::{Calibration, Context};

use super::Times;

/// A sample that falls in a counted call's trampolines is of the callee in this many percent of the cases.
/// The thread's position changes near the end of both, so the exit's cost lies in the callee.
const COUNTED_INSIDE_PERCENT: u64 = 40;

/// A sample cannot see a counted call's stubs, or the ends of its trampolines. Those add about this fraction
/// to the cost that it sees.
const UNSEEN_COST: f64 = 0.4;
/// The compiler's counted calls cost at least this fraction of the calibration, which is of a longer path.
const LEAST_COST: f64 = 0.4;

/// Even an empty function takes about three cycles, so an error in the cost may not leave a call less.
const LEAST_TICKS_OF_CALL: u64 = 3;

/// Who makes the calls of one context, and how many.
#[derive(Clone, Copy)]
pub struct Caller {
    /// The caller's place among the contexts, which is before the context's own.
    pub number: usize,
    pub timed: u64,
    pub counted: u64,
}

/// The cost of so many `calls`, given that of a thousand.
pub fn cost_of_calls(calls: u64, of_1000: Ticks) -> u64 {
    (u128::from(calls) * u128::from(of_1000.0) / 1000).try_into().unwrap_or(u64::MAX)
}

/// The `calibration` of the cost that is still in the times of a thread with these `contexts`.
///
/// Samples show the cost of the compiler's counted calls, as it really was. They do not show that of other counted
/// calls, or of calls that were missed.
pub fn beyond_samples(contexts: &[Context], calibration: Calibration) -> Calibration {
    let total = |of: fn(&Context) -> u64| contexts.iter().map(of).fold(0, u64::saturating_add);
    let (calls, sampled) = (total(|it| it.counted), total(|it| it.samples.counting));
    if sampled == 0 {
        return calibration;
    }
    let seen = sampled as f64 * 1000.0 / calls.max(1) as f64;
    let least = calibration.counted.0 as f64 * LEAST_COST;
    Calibration { counted: Ticks((seen * UNSEEN_COST).max(least - seen) as u64), ..calibration }
}

/// Takes the cost of each context's calls off its own time and its caller's. The first context is the root.
pub fn remove_overhead(times: &mut [Times], callers: &[Caller], calibration: Calibration) {
    let mut owed = vec![0u64; times.len()];
    for (number, &Caller { number: caller, timed, counted }) in
        callers.iter().enumerate().skip(1).rev()
    {
        let of_counted = cost_of_calls(counted, calibration.counted);
        let counted_inside = of_counted / 100 * COUNTED_INSIDE_PERCENT;
        let inside = cost_of_calls(timed, calibration.timed_inside).saturating_add(counted_inside);
        let outside = cost_of_calls(timed, calibration.timed_outside)
            .saturating_add(of_counted - counted_inside);
        let cost = owed[number].saturating_add(inside);
        let least_time = timed.saturating_add(counted).saturating_mul(LEAST_TICKS_OF_CALL);
        let payable = cost.min(times[number].cpu.saturating_sub(least_time));
        let unpaid = cost - payable + times[number].remove_cost(payable);
        // Samples that happened to miss a counted call have gone to the calls around it.
        let passed_on = if counted > 0 { unpaid } else { 0 };
        owed[caller] = owed[caller].saturating_add(outside).saturating_add(passed_on);
    }
}
