//! Finds the functions that are too hot for a recording's budget.
//!
//! The cost of tracing is taken to be calls times the cost of one. It must fit twice: each thread's
//! into the time that passed, and the whole process's into the processor time that it used.

use std::collections::BinaryHeap;
use std::ops::RangeInclusive;
use std::time::Duration;

use luge_format::record::ID_SHIFT;
use luge_format::{Budget, TickRate, Ticks};

use super::os::{self, Courtesy};
use super::session::Session;
use super::thread::{self, Pace, registry};
use super::trigger::alarm;

/// Calls are weighed over this long. With the least, a second round for what sped up after the
/// first still ends within a fifth of a second.
pub const WINDOW_NS: RangeInclusive<u64> = 80_000_000..=5_000_000_000;
/// Weighing may take one part in this many of the budget.
const OWN_SHARE: u64 = 5;
/// A process counts as busy for at least this part of the time, so a short burst sheds nothing.
pub const LEAST_BUSY: u64 = 4;
/// A call that records values costs about this many that do not.
const WEIGHT_OF_VALUES: u64 = 2;
/// And one of a function that takes [`COLD_NS`], as the recorder has left the caches meanwhile.
const WEIGHT_OF_COLD: u64 = 5;
const COLD_NS: u64 = 1000;

/// What these calls cost, in calls of a hot function that has no values.
pub fn weight(pace: Pace, has_values: bool, rate: TickRate) -> u64 {
    let is_cold = rate.ns(Ticks(pace.ticks)) >= pace.calls.saturating_mul(COLD_NS);
    let each =
        if has_values { WEIGHT_OF_VALUES } else { 1 } * if is_cold { WEIGHT_OF_COLD } else { 1 };
    pace.calls.saturating_mul(each)
}

/// The calls of one function, in one thread or in all.
#[derive(Clone, Copy)]
pub struct Load {
    pub id: u32,
    pub pace: Pace,
    pub cost_ns: u64,
    /// Whether it is to go last.
    pub is_precious: bool,
}

/// Adds to `shed` the ids to unpatch, so that `loads` fit the `budget` of `time_ns`.
pub fn fit(loads: &[Load], budget: Budget, time_ns: u64, shed: &mut Vec<u32>) {
    let mut cost_ns = loads.iter().fold(0, |sum: u64, it| sum.saturating_add(it.cost_ns));
    let untraced_ns = time_ns.saturating_sub(cost_ns);
    // The most calls for the least time go first.
    let rank = |Load { pace, is_precious, .. }: &Load| {
        let heat = (u128::from(pace.calls).pow(2) << 24) / u128::from(pace.ticks.max(1));
        u128::from(!is_precious) << 127 | heat
    };
    let mut hottest = BinaryHeap::new();
    for (place, load) in loads.iter().enumerate() {
        match shed.binary_search(&load.id) {
            Ok(_) => cost_ns = cost_ns.saturating_sub(load.cost_ns),
            Err(_) => hottest.push((rank(load), place)),
        }
    }
    // Shedding speeds the rest up. The estimate may leave it no time at all, hence the least.
    let allowed_ns =
        |cost_ns| budget.of(untraced_ns.saturating_add(cost_ns).max(time_ns / LEAST_BUSY));
    if cost_ns <= allowed_ns(cost_ns) {
        return;
    }
    // With half to spare: a service's calls cost more than a tight loop's, and its load may rise.
    while cost_ns > allowed_ns(cost_ns) / 2
        && let Some((_, place)) = hottest.pop()
    {
        let Load { id, cost_ns: saved_ns, .. } = loads[place];
        shed.insert(shed.partition_point(|&it| it < id), id);
        cost_ns = cost_ns.saturating_sub(saved_ns);
    }
}

/// One recording's window of time.
pub struct Scales<'a> {
    session: &'a Session,
    cost_of_1000_ns: u64,
    began_ns: u64,
    processor_ns: u64,
    window_ns: u64,
}

impl<'a> Scales<'a> {
    pub fn new(session: &'a Session) -> Self {
        let cost_of_1000_ns = session.cost_of_1000_ns();
        let mut scales =
            Self { session, cost_of_1000_ns, began_ns: 0, processor_ns: 0, window_ns: 0 };
        // Earlier calls belong to no window.
        scales.weigh(Budget::UNLIMITED);
        scales
    }

    /// How long until the window ends.
    pub fn remaining(&self) -> Duration {
        let passed_ns = os::clock_ns(libc::CLOCK_MONOTONIC).saturating_sub(self.began_ns);
        Duration::from_nanos(self.window_ns.saturating_sub(passed_ns))
    }

    /// Ends the window and begins the next. Returns the ids to shed, in order.
    pub fn weigh(&mut self, budget: Budget) -> Vec<u32> {
        let advance = |last: &mut u64, clock| {
            let now = os::clock_ns(clock);
            now.saturating_sub(std::mem::replace(last, now))
        };
        let passed_ns = advance(&mut self.began_ns, libc::CLOCK_MONOTONIC);
        let used_ns = advance(&mut self.processor_ns, libc::CLOCK_PROCESS_CPUTIME_ID);
        let (session, mut own_ns) = (self.session, os::clock_ns(libc::CLOCK_THREAD_CPUTIME_ID));
        let functions = session.catalog.lock().functions.clone();
        let (mut loads, mut shed, mut courtesy) = (Vec::new(), Vec::new(), Courtesy::new());
        let patched: Vec<_> =
            functions.traced().filter(|(id, _)| !thread::is_off(id << ID_SHIFT)).collect();
        let mut check = |take: &dyn Fn(u32) -> Pace, time_ns| {
            loads.clear();
            for &(id, function) in &patched {
                if let pace @ Pace { calls: 1.., .. } = take(id) {
                    let weight = weight(pace, function.has_values(), session.rate);
                    let is_precious = session.has_triggers && alarm::threshold(id) != Ticks(0);
                    loads.push(Load {
                        id,
                        pace,
                        cost_ns: weight.saturating_mul(self.cost_of_1000_ns) / 1000,
                        is_precious,
                    });
                }
            }
            fit(&loads, budget, time_ns, &mut shed);
        };

        registry::visit(&mut |thread| {
            if thread.is_of(session.source().recording) && thread.has_run() {
                let take = |id| {
                    let pace = thread.take_pace(id);
                    session.unweighed.add(id, pace);
                    pace
                };
                check(&take, passed_ns);
                courtesy.give_way();
            }
        });
        check(&|id| session.unweighed.take(id), used_ns.max(passed_ns / LEAST_BUSY));
        // With very many threads and functions, weighing must itself be kept within the budget.
        let own_ns = advance(&mut own_ns, libc::CLOCK_THREAD_CPUTIME_ID);
        let cheap_ns =
            own_ns.saturating_mul(OWN_SHARE * Budget::UNLIMITED.millionths()) / budget.millionths();
        self.window_ns = cheap_ns.clamp(*WINDOW_NS.start(), *WINDOW_NS.end());
        shed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a budget of 5% sheds of these calls and mean nanoseconds, in a second, at 25 ns a call.
    fn shed_of(functions: &[(u64, u64)], with_trigger: Option<u32>) -> Vec<u32> {
        let load = |(id, &(calls, mean))| Load {
            id,
            pace: Pace { calls, ticks: calls * mean },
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
        // The first alone would fit, but not in half of the budget.
        assert_eq!(shed_of(&[(1_400_000, 500), (900_000, 30), (10, 5)], None), [0, 1]);
        assert_eq!(shed_of(&[(1_400_000, 500), (900_000, 30)], Some(1)), [0]);
        assert_eq!(shed_of(&[(3_000_000, 300), (900_000, 30)], Some(0)), [0, 1]);
    }

    #[test]
    fn what_fits_only_until_the_thread_speeds_up_goes_too() {
        assert_eq!(shed_of(&[(1_400_000, 600), (24_000_000, 30), (1000, 900_000)], None), [0, 1]);
    }
}
