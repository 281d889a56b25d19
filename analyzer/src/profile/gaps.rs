//! Makes up for samples that are missing.
//!
//! A sampler misses a thread that keeps it from their processor during each burst of work. The
//! owner would then get the time of its counted calls. But some calls of each counted context were timed, so it is
//! known how long the others took at least.

use luge_format::contexts::{Activity, Context, ContextTree};

use super::overhead::cost_of_calls;
use super::samples::{Sampling, sum};

const MOVING: usize = Activity::Moving as usize;
/// An owner works in bursts if it waits for at least one part in this many of its time.
const WAITING_SHARE: u64 = 4;

/// For each context, the self time of its counted calls that its samples lack.
fn lacking_times(tree: &ContextTree) -> Vec<f64> {
    let (contexts, calibration) = (&tree.contexts, tree.summary.calibration);
    let mut lacking = vec![0.0; contexts.len()];
    // The time that is accounted for below each context, and the calls there.
    let (mut time_below, mut calls_below) = (lacking.clone(), vec![0u64; contexts.len()]);
    for (number, context) in contexts.iter().enumerate().skip(1).rev() {
        let (calls, caller) =
            (context.timed.saturating_add(context.counted), context.caller as usize);
        let mut time = time_below[number] + sum(context.samples.counted);
        // The duration of a folded context's call includes that of the calls which are folded into it.
        if !context.is_folded {
            let cost_inside = cost_of_calls(calls, calibration.timed_inside)
                .saturating_add(cost_of_calls(calls_below[number], calibration.counted));
            let least_mean = context.least_mean.0 as f64 - cost_inside as f64 / calls.max(1) as f64;
            lacking[number] = (least_mean * context.counted as f64 - time).max(0.0);
            time += lacking[number];
        }
        time_below[caller] += time;
        calls_below[caller] =
            calls_below[caller].saturating_add(calls_below[number]).saturating_add(calls);
    }
    lacking
}

/// Gives counted calls up to `wanted` of the time of `owner` that no sample reliably shows to be its own.
/// Returns how much that is.
fn give(owner: &mut Context, wanted: f64, sampling: Sampling) -> f64 {
    let mut given =
        wanted.min(sampling.unsampled_time(owner)).min(owner.own.since(owner.waited).0 as f64);
    if owner.waited.0 > owner.own.0 / WAITING_SHARE {
        // A sample that was held up until a burst had ended has found the owner waiting.
        let [stalled, paused, _] = &mut owner.samples.timed;
        let beyond_waits = stalled.saturating_add(*paused).saturating_sub(owner.waited.0);
        let taken = beyond_waits.min((wanted - given) as u64);
        *stalled -= taken.saturating_sub(*paused);
        *paused = paused.saturating_sub(taken);
        given += taken as f64;
    }
    owner.samples.owned[MOVING] = owner.samples.owned[MOVING].saturating_add(given as u64);
    given
}

/// Adds the missing samples to `tree`. Returns how much time each context has gained or given for that.
pub fn fill(tree: &mut ContextTree) -> Vec<f64> {
    let (lacking, sampling) = (lacking_times(tree), Sampling::of(tree));
    let contexts = &mut tree.contexts;
    // What the contexts below each one lack, and the fraction of it which that one gives.
    let mut wanted = vec![0.0; contexts.len()];
    let (mut fractions, mut changes) = (wanted.clone(), wanted.clone());
    for (number, context) in contexts.iter_mut().enumerate().rev() {
        if wanted[number] > 0.0 {
            changes[number] = give(context, wanted[number], sampling);
            fractions[number] = changes[number] / wanted[number];
        }
        if number > 0 {
            wanted[context.caller as usize] += wanted[number] - changes[number] + lacking[number];
        }
    }
    for (number, context) in contexts.iter_mut().enumerate().skip(1) {
        let from_above = fractions[context.caller as usize];
        let (gained, counted) =
            (lacking[number] * from_above, &mut context.samples.counted[MOVING]);
        *counted = counted.saturating_add(gained as u64);
        changes[number] += gained;
        fractions[number] += (1.0 - fractions[number]) * from_above;
    }
    changes
}

#[cfg(test)]
mod tests {
    use luge_format::Ticks;

    use super::*;
    use crate::profile::samples::share_out;

    /// The processor time of an `owner` and of its callee, whose 100 counted calls take at least 8 ticks each.
    fn cpu_times(owner: Context, samples_of_callee: u64) -> [u64; 2] {
        let mut callee =
            Context { caller: 1, counted: 100, least_mean: Ticks(8), ..Context::default() };
        let mut owner = Context { timed: 1, ..owner };
        (owner.samples.owned[MOVING], callee.samples.counted[MOVING]) =
            (samples_of_callee, samples_of_callee);
        let mut tree =
            ContextTree { contexts: vec![Context::default(), owner, callee], ..Default::default() };
        tree.summary.sample_count = 1000;
        fill(&mut tree);
        let times = share_out(&tree);
        [times[1].cpu, times[2].cpu]
    }

    #[test]
    fn counted_calls_without_samples_get_their_least_time_out_of_the_owners() {
        let owning = |ticks| Context { own: Ticks(ticks), ..Context::default() };
        assert_eq!(cpu_times(owning(1000), 0), [200, 800]);
        assert_eq!(cpu_times(owning(1000), 100), [200, 800]);
        assert_eq!(cpu_times(owning(500), 0), [0, 500]);
    }

    #[test]
    fn samples_of_an_owner_count_unless_they_were_held_up_until_it_waited() {
        let mut owner = Context { own: Ticks(1000), ..Context::default() };
        owner.samples.timed = [900, 0, 0];
        assert_eq!(cpu_times(owner, 100), [900, 100]);
        (owner.own, owner.waited, owner.samples.timed) =
            (Ticks(5000), Ticks(4000), [3000, 1900, 0]);
        assert_eq!(cpu_times(owner, 100), [200, 800]);
    }
}
