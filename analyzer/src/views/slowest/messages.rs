//! Puts each message in the call that logged it.

use rustc_hash::FxHashMap;

use super::rank::RankedCall;
use super::{CallRow, SlowCall};
use crate::replay::messages;
use crate::{Error, Message, Trace};

/// The slow calls share so many messages equally.
const MESSAGES_IN_ALL: usize = 100_000;
const LEAST_MESSAGES_EACH: usize = 20;

/// A slow call, or one of its polls.
struct TopLevelCall {
    call: usize,
    first_row: usize,
    /// For each row of this call, the index of its caller among those rows.
    callers: Vec<usize>,
    start_ns: u64,
    end_ns: u64,
}

fn end_ns(row: &CallRow) -> u64 {
    row.start_ns.saturating_add(row.duration_ns)
}

impl TopLevelCall {
    fn new(call: usize, first_row: usize, rows: &[CallRow]) -> Self {
        let mut open = Vec::new();
        let caller = |(index, row): (usize, &CallRow)| {
            open.truncate(row.depth);
            let caller = open.last().copied().unwrap_or(0);
            open.push(index);
            caller
        };
        let callers = rows.iter().enumerate().map(caller).collect();
        Self { call, first_row, callers, start_ns: rows[0].start_ns, end_ns: end_ns(&rows[0]) }
    }

    /// The deepest row that was open at that time.
    fn innermost<'a>(&self, call: &'a mut SlowCall, ns: u64) -> &'a mut CallRow {
        let rows = &mut call.rows[self.first_row..][..self.callers.len()];
        let mut index = rows.partition_point(|row| row.start_ns <= ns).saturating_sub(1);
        while index > 0 && end_ns(&rows[index]) < ns {
            index = self.callers[index];
        }
        &mut rows[index]
    }
}

#[derive(Default)]
struct ThreadCalls {
    /// The latest first.
    coming: Vec<TopLevelCall>,
    open: Vec<TopLevelCall>,
}

pub fn attach(trace: &Trace, slowest: &[RankedCall], calls: &mut [SlowCall]) -> Result<(), Error> {
    let (processes, mut threads) = (trace.processes(), FxHashMap::<_, ThreadCalls>::default());
    for (index, (ranked, call)) in slowest.iter().zip(&*calls).enumerate() {
        let (recording, mut first_row) = (processes[ranked.process].process.recording, 0);
        for rows in call.rows.chunk_by(|_, next| next.depth > 0) {
            let thread = threads.entry((recording, rows[0].tid)).or_default();
            thread.coming.push(TopLevelCall::new(index, first_row, rows));
            first_row += rows.len();
        }
    }
    threads.values_mut().for_each(|it| it.coming.sort_by_key(|it| std::cmp::Reverse(it.start_ns)));
    let mut room =
        vec![(MESSAGES_IN_ALL / calls.len().max(1)).max(LEAST_MESSAGES_EACH); calls.len()];
    messages::for_each(&trace.with_all_threads(), &|_| true, &mut |process, found| {
        let thread = threads.get_mut(&(process.recording, found.message.writer.tid));
        let time_ns = process.signed_time_ns(found.message.time);
        let (Some(ThreadCalls { coming, open }), Ok(ns)) = (thread, u64::try_from(time_ns)) else {
            return Ok(());
        };
        open.extend(std::iter::from_fn(|| coming.pop_if(|it| it.start_ns <= ns)));
        open.retain(|outer| {
            let (call, room) = (&mut calls[outer.call], &mut room[outer.call]);
            if ns > outer.end_ns || *room == 0 {
                call.omits_messages |= ns <= outer.end_ns;
                return false;
            }
            *room -= 1;
            outer.innermost(call, ns).messages.push(Message::new(&found, time_ns));
            true
        });
        Ok(())
    })
}
