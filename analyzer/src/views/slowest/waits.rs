//! Why the slowest futures waited.

use std::ops::Range;

use luge_format::Ticks;
use rustc_hash::{FxHashMap, FxHashSet};

use super::rank::{Identity, RankedCall};
use super::{CallRow, SlowCall};
use crate::binary::symbols::Callers;
use crate::replay::Pass;
use crate::text::{duration, signature};
use crate::trace::Process;
use crate::waits::{Explainer, Interest, Timeline};
use crate::{Error, Trace, Values, Wait, Waker};

/// The slow calls share so many waits equally.
const WAITS_IN_ALL: usize = 100_000;
const LEAST_WAITS_EACH: usize = 20;

/// Gives each future among the `calls` its waits and its critical path, as far as the blocks of their times fit
/// in `spare_bytes`.
pub fn attach(
    trace: &Trace,
    slowest: &[RankedCall],
    calls: &mut [SlowCall],
    mut spare_bytes: u64,
) -> Result<(), Error> {
    let (pass, mut callers) = (Pass::silent(trace), Callers::new(&trace.names().files));
    let most_waits = (WAITS_IN_ALL / calls.len().max(1)).max(LEAST_WAITS_EACH);
    for (process_index, selected) in trace.processes().iter().enumerate() {
        let (mut futures, mut held) = (Vec::new(), FxHashSet::default());
        for (ranked, call) in slowest.iter().zip(&mut *calls) {
            if let Identity::Future(future) = ranked.identity
                && ranked.process == process_index
                && hold_blocks(
                    selected.process,
                    future.born..ranked.end,
                    &mut held,
                    &mut spare_bytes,
                )
            {
                futures.push((future, ranked.end, call));
            }
        }
        if futures.is_empty() {
            continue;
        }
        let windows = futures.iter().map(|(future, end, _)| future.born..*end).collect();
        let interest = Interest::during(&pass, selected.process, windows)?;
        let timeline = Timeline::read(&pass, selected.process, &interest)?;
        let (whole_since, mut explainer) =
            (selected.process.whole_since(), Explainer::new(&timeline, &mut callers));
        for (future, end, call) in futures {
            // Where some thread's blocks are missing, so may be a poll or the true wake.
            let pauses = timeline.pauses(future, end).filter(|it| it.start >= whole_since);
            call.waits = pauses.map(|it| explainer.explain(it, end.since(future.born).0)).collect();
            let polls = timeline
                .polls_of(future)
                .iter()
                .map(|&it| timeline[it].time_in(&(future.born..end)));
            call.critical_path =
                critical_path(call, timeline.ns(polls.fold(0, u64::saturating_add)));
            call.waits.truncate(most_waits);
        }
    }
    Ok(())
}

/// Adds the blocks of `time` to those that are `held`, if the new ones fit in `spare_bytes`. Returns whether they do.
fn hold_blocks(
    process: &Process,
    time: Range<Ticks>,
    held: &mut FxHashSet<(u32, u64)>,
    spare_bytes: &mut u64,
) -> bool {
    if *spare_bytes == u64::MAX {
        return true;
    }
    let blocks = process.threads.iter().flat_map(|it| &it.blocks[it.blocks_during(time.clone())]);
    let new = Vec::from_iter(blocks.filter(|block| !held.contains(&(block.file, block.offset))));
    let bytes = new.iter().map(|block| u64::from(block.len)).sum();
    let Some(left) = spare_bytes.checked_sub(bytes) else { return false };
    held.extend(new.iter().map(|block| (block.file, block.offset)));
    *spare_bytes = left;
    true
}

/// The longest wait at the `.await` that has held `call` up the most, standing for all that were there.
fn greatest_wait(call: &SlowCall) -> Option<Wait> {
    let (mut by_await, mut covered_from) =
        (FxHashMap::<_, (u64, u64, u64, &Wait)>::default(), u64::MAX);
    // Of the futures in a `join!`, the one that ends last has made the others' waits irrelevant.
    for wait in call.waits.iter().rev() {
        if wait.start_ns < covered_from {
            covered_from = wait.since_ns;
            let ns = wait.start_ns.saturating_add(wait.duration_ns).saturating_sub(wait.since_ns);
            // The waits of a span or a task may be at any `.await`, so they go by who has ended them.
            let is_vague = wait.suspended_at.iter().any(|it| it.may_be_any);
            let waker = wait.woken_by.as_ref().filter(|_| is_vague).map(Waker::identity);
            let (total_ns, count, longest_ns, longest) =
                by_await.entry((&wait.suspended_at, waker)).or_insert((0, 0, 0, wait));
            (*total_ns, *count) = (total_ns.saturating_add(ns), *count + 1);
            if ns > *longest_ns {
                (*longest_ns, *longest) = (ns, wait);
            }
        }
    }
    let (total_ns, count, _, longest) =
        by_await.into_values().max_by_key(|it| (it.0, it.3.start_ns))?;
    let mut greatest = Wait { total_ns, count, ..longest.clone() };
    greatest
        .compare_with_last(call.waits.iter().rfind(|it| it.suspended_at == longest.suspended_at)?);
    Some(greatest)
}

/// What most of the time of a future comes down to, which ran for `running_ns`. `None` if that is unknown.
fn critical_path(call: &SlowCall, running_ns: u64) -> Option<String> {
    let waiting_ns = call.waits.iter().map(|it| it.duration_ns).fold(0, u64::saturating_add);
    if running_ns.saturating_add(waiting_ns) < call.duration_ns / 2 {
        return None;
    }
    if let Some(wait) = greatest_wait(call).filter(|wait| wait.total_ns > running_ns) {
        return Some(format!("{} {}", call.name, wait.main_cause()));
    }
    let mut self_times = FxHashMap::<&str, (u64, &CallRow)>::default();
    for row in &call.rows {
        let (self_ns, longest) = self_times.entry(&row.name).or_insert((0, row));
        *self_ns = self_ns.saturating_add(row.self_ns);
        if row.self_ns > longest.self_ns {
            *longest = row;
        }
    }
    let ran = format!("{} ran for {}", call.name, duration(running_ns));
    match self_times.into_values().max_by_key(|&(self_ns, row)| (self_ns, &row.name)) {
        Some((self_ns, row)) if call.omitted_calls == 0 && row.name != call.name => {
            let callee = signature(&row.name, &row.args, &Values::default());
            Some(format!("{ran}, of which {} was in {callee}", duration(self_ns)))
        }
        _ => Some(ran),
    }
}
