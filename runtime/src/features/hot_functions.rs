//! Finds the functions that are too hot for a budget.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use luge_format::Budget;

use luge_recorder::ledger::CallTime;

/// The range of a window's length. With the shortest windows, a second round of shedding, for what sped up
/// after the first, still ends within a fifth of a second.
pub const WINDOW_NS: RangeInclusive<u64> = 80_000_000..=5_000_000_000;
/// A process counts as busy for at least one part in this many of the time, so a short burst sheds nothing.
pub const LEAST_BUSY: u64 = 4;

/// The calls of one function, in one thread or in all.
#[derive(Clone, Copy)]
pub struct Load {
    pub id: u32,
    pub usage: CallTime,
    pub cost_ns: u64,
    /// Whether the function is to be shed last.
    pub is_precious: bool,
}

impl Load {
    /// The rank for shedding, highest first. The most cost for the least time ranks highest, and precious
    /// loads rank below all others.
    fn heat(&self) -> u128 {
        let cost = u128::from(self.cost_ns.min(1 << 48));
        let heat = (cost.pow(2) << 24) / u128::from(self.usage.ticks.max(1));
        if self.is_precious { heat } else { heat | (1 << 127) }
    }
}

/// The `loads` to unpatch, so that the rest fit the `budget` of `time_ns`. Does not allocate.
pub fn too_hot<'a>(
    loads: &'a mut [Load],
    budget: Budget,
    time_ns: u64,
    is_shed_already: &dyn Fn(u32) -> bool,
) -> &'a [Load] {
    let (mut all_ns, mut cost_ns, mut precious_ns) = (0u64, 0u64, 0u64);
    for load in loads.iter() {
        all_ns = all_ns.saturating_add(load.cost_ns);
        if !is_shed_already(load.id) {
            cost_ns = cost_ns.saturating_add(load.cost_ns);
            if load.is_precious {
                precious_ns = precious_ns.saturating_add(load.cost_ns);
            }
        }
    }
    // Shedding speeds the rest up. The estimate may leave the program no time at all, hence the lower bound.
    let untraced_ns = time_ns.saturating_sub(all_ns);
    let allowed_ns =
        |cost_ns| budget.of(untraced_ns.saturating_add(cost_ns).max(time_ns / LEAST_BUSY));
    if cost_ns <= allowed_ns(cost_ns) {
        return &[];
    }
    loads.sort_unstable_by_key(|load| (is_shed_already(load.id), Reverse(load.heat())));
    // Precious loads that fit by themselves all stay. Half of the rest is to spare, since the load may rise.
    let kept_ns = if precious_ns <= allowed_ns(precious_ns) { precious_ns } else { 0 };
    let mut count = 0;
    while cost_ns > allowed_ns(cost_ns).midpoint(kept_ns) && count < loads.len() {
        cost_ns = cost_ns.saturating_sub(loads[count].cost_ns);
        count += 1;
    }
    &loads[..count]
}

/// Adds to `shed`, which is in order, the ids that are [`too_hot`].
pub fn fit(loads: &[Load], budget: Budget, time_ns: u64, shed: &mut Vec<u32>) {
    let mut loads = loads.to_vec();
    let more = too_hot(&mut loads, budget, time_ns, &|id| shed.binary_search(&id).is_ok());
    shed.extend(more.iter().map(|load| load.id));
    shed.sort_unstable();
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a budget of 5% sheds of these calls and mean nanoseconds, in a second, at 25 ns a call.
    fn shed_of(functions: &[(u64, u64)], with_trigger: Option<u32>) -> Vec<u32> {
        let load = |(id, &(calls, mean))| Load {
            id,
            usage: CallTime { calls, counted_calls: 0, ticks: calls * mean },
            cost_ns: calls * 25,
            is_precious: with_trigger == Some(id),
        };
        let (loads, mut shed) = ((0..).zip(functions).map(load).collect::<Vec<_>>(), Vec::new());
        fit(&loads, Budget::DEFAULT, 1_000_000_000, &mut shed);
        shed
    }

    #[test]
    fn the_most_calls_for_the_least_time_go_until_the_rest_fits() {
        assert_eq!(shed_of(&[(1_000_000, 500), (900_000, 30)], None), []);
        assert_eq!(shed_of(&[(900_000, 800), (1_400_000, 30), (10, 5)], None), [1]);
        // The first function alone would fit, but not in half of the budget.
        assert_eq!(shed_of(&[(1_400_000, 500), (900_000, 30), (10, 5)], None), [0, 1]);
        assert_eq!(shed_of(&[(1_400_000, 500), (900_000, 30)], Some(1)), [0]);
        assert_eq!(shed_of(&[(3_000_000, 300), (900_000, 30)], Some(0)), [0, 1]);
    }

    #[test]
    fn a_trigger_that_fits_the_budget_is_not_shed_to_leave_room() {
        // The first function takes 3% by itself, and the last next to nothing.
        assert_eq!(shed_of(&[(1_200_000, 700), (1_400_000, 30), (1000, 900)], Some(0)), [1]);
    }

    #[test]
    fn what_fits_only_until_the_thread_speeds_up_goes_too() {
        assert_eq!(shed_of(&[(1_400_000, 600), (24_000_000, 30), (1000, 900_000)], None), [0, 1]);
    }
}
