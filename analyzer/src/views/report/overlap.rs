//! Counts the time in a merged function once, where its instances call each other.
//!
//! A thread counts a total for each instance. When `drop_in_place<Vec<Val>>` calls `drop_in_place<Val>`,
//! the inner call is in both totals, so their sum is too much. Stored calls show exactly how much they
//! overlap. Short calls are only counted, so of them there are just bounds:
//!
//! - The merged total is at least the time in its stored calls, at least the total of any one instance, and
//!   at least the self time of all instances.
//! - It is at most the sum of the instances' totals, less the overlap of the stored calls.
//!
//! A report shows the lower bound, which never counts any time twice.

use luge_format::Ticks;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::Error;
use crate::replay::{Call, Ending, Entry, Pass, Visitor};
use crate::trace::{Names, Process, SelectedProcess, Thread};

/// How much the sum of the totals of a function's instances exceeds the time in any of them.
#[derive(Clone, Copy, Default)]
pub struct Overlap {
    pub least: Ticks,
    pub most: Ticks,
}

/// The time in the finished calls that are stored, each moment counted once.
#[derive(Default)]
struct StoredTotals {
    /// The time in each instance, by the index of its symbol.
    of_instances: FxHashMap<usize, u64>,
    of_functions: FxHashMap<usize, u64>,
}

/// The stored totals of a call's instance and of its function, when the call began.
#[derive(Clone, Copy)]
struct TotalsBefore {
    instance: u64,
    function: u64,
}

struct StoredTimeCounter<'a> {
    names: &'a Names,
    totals: &'a mut StoredTotals,
}

impl Visitor for StoredTimeCounter<'_> {
    /// `None` for a function that is not merged.
    type CallState = Option<TotalsBefore>;
    const WANTS_SELF_TIME: bool = false;

    fn enter(&mut self, entry: &Entry, _: Option<Self::CallState>) -> Self::CallState {
        self.names.is_merged(entry.symbol.function).then(|| TotalsBefore {
            instance: *self.totals.of_instances.entry(entry.symbol.index).or_default(),
            function: *self.totals.of_functions.entry(entry.symbol.function).or_default(),
        })
    }

    fn leave(&mut self, call: &Call, before: Self::CallState) {
        let Some(before) = before.filter(|_| call.ending == Ending::Finished && call.is_counted)
        else {
            return;
        };
        // As in the recorder, a call's time replaces that of the calls inside it.
        let seen = call.end.since(call.seen_from).0;
        self.totals.of_instances.insert(call.symbol.index, before.instance.saturating_add(seen));
        self.totals.of_functions.insert(call.symbol.function, before.function.saturating_add(seen));
    }
}

/// What the counters and the stored calls say of the instances of one function, in ticks.
#[derive(Default)]
struct Instances {
    sum_of_totals: u64,
    greatest_total: u64,
    sum_of_self_times: u64,
    sum_of_stored_totals: u64,
}

impl Instances {
    fn overlap(&self, stored_total: u64) -> Overlap {
        let least_total = stored_total.max(self.greatest_total).max(self.sum_of_self_times);
        let most = self.sum_of_totals.saturating_sub(least_total);
        let least = self.sum_of_stored_totals.saturating_sub(stored_total).min(most);
        Overlap { least: Ticks(least), most: Ticks(most) }
    }
}

/// The overlap of each merged function on `threads`, whose counters together cover their stored calls.
fn on_threads(
    pass: &Pass,
    process: &Process,
    threads: &[&Thread],
) -> Result<Vec<(usize, Overlap)>, Error> {
    let (names, mut stored) = (pass.trace.names(), StoredTotals::default());
    let mut functions = FxHashMap::<usize, Instances>::default();
    for &thread in threads {
        pass.every_call(process, thread, &mut StoredTimeCounter { names, totals: &mut stored })?;
        let counts = thread.checkpoint.iter().flat_map(|it| &it.state.counts);
        for (id, counts) in counts.filter(|(id, _)| process.ids.contains(*id)) {
            let function = names.symbol(process, *id).function;
            if names.is_merged(function) {
                let all = functions.entry(function).or_default();
                all.sum_of_totals = all.sum_of_totals.saturating_add(counts.total.0);
                all.greatest_total = all.greatest_total.max(counts.total.0);
                all.sum_of_self_times = all.sum_of_self_times.saturating_add(counts.own.0);
            }
        }
    }
    for (index, total) in stored.of_instances {
        let all = functions.entry(names.symbols()[index].function).or_default();
        all.sum_of_stored_totals = all.sum_of_stored_totals.saturating_add(total);
    }
    let mut overlaps = Vec::new();
    for (function, instances) in functions {
        let stored_total = stored.of_functions.get(&function).copied().unwrap_or(0);
        overlaps.push((function, instances.overlap(stored_total)));
    }
    Ok(overlaps)
}

/// The overlaps in the counters of the threads of `selected`. A function has one for each thread that called it.
pub fn overlaps(pass: &Pass, selected: &SelectedProcess) -> Result<Vec<(usize, Overlap)>, Error> {
    // A flight recorder sums the counters of all the threads that have ended.
    let (mut groups, mut ended) = (Vec::new(), Vec::new());
    for &thread in selected.threads.iter().filter(|thread| selected.has_counters(thread)) {
        if thread.number != 0 && thread.checkpoint.is_some() {
            groups.push(vec![thread]);
        } else {
            ended.push(thread);
        }
    }
    groups.push(ended);
    let each = groups.par_iter().map(|threads| on_threads(pass, selected.process, threads));
    Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
}
