//! Shows the stored calls of a trace to a [`Visitor`], thread by thread.

mod filter;
pub mod messages;
pub mod off_cpu;
mod thread;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use luge_format::Ticks;
use luge_format::import::CALLER;
use luge_format::record::{FutureId, Outcome, Slot, Suspension, Wake};
use rayon::prelude::*;

pub use crate::cursor::Ending;
use crate::trace::{BlockLocation, Process, SelectedProcess, Symbol, Thread};
use crate::{Error, Trace, Value, Values};

/// A thread is read in chunks of this many blocks, however many processors there are.
const CHUNK_BLOCKS: usize = 64;

/// The beginning of a stored call, or of one poll of a future.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub symbol: &'a Symbol,
    /// How many entries of the thread came before this one, selected or not.
    pub number: u64,
    pub start: Ticks,
    /// When the visible part begins: after `start` if blocks are missing, or the window opens later.
    pub seen_from: Ticks,
}

/// A whole stored call, or a whole poll.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub entry: Entry<'a>,
    pub end: Ticks,
    /// The time since `seen_from` that the call spent outside the callees that were visited.
    pub self_time: Ticks,
    pub ending: Ending,
    /// Whether the thread's checkpoint has counted the call.
    pub is_counted: bool,
    /// Whether the call was left without an exit, and `end` is when that was noticed.
    pub is_guessed: bool,
    /// Whether the call was counted at first, so that it began at some time before `start`.
    pub is_late: bool,
    pub poll: Option<(FutureId, Outcome)>,
    values: &'a [(Slot, Value)],
}

/// A future that completed or was cancelled, and whose first poll was recorded.
#[derive(Clone, Copy)]
pub struct EndedFuture<'a> {
    pub symbol: &'a Symbol,
    pub id: FutureId,
    /// The future's first poll, or the start of the window.
    pub seen_from: Ticks,
    pub end: Ticks,
    pub is_cancelled: bool,
    pub is_counted: bool,
}

impl<'a> std::ops::Deref for Call<'a> {
    type Target = Entry<'a>;

    #[inline]
    fn deref(&self) -> &Entry<'a> {
        &self.entry
    }
}

impl Call<'_> {
    #[inline]
    pub fn duration(&self) -> Ticks {
        self.end.since(self.start)
    }

    /// Whether only a part of the call is seen.
    pub fn is_partial(&self) -> bool {
        self.ending != Ending::Finished
            || self.seen_from != self.start
            || self.is_guessed
            || self.is_late
    }

    /// The call's arguments or results, with their names.
    pub fn values(&self, is_result: bool) -> impl Iterator<Item = (&str, &Value)> {
        let names = if is_result { &self.symbol.results } else { &self.symbol.arguments };
        let wanted = self.values.iter().filter(move |(slot, _)| slot.is_result == is_result);
        wanted
            .filter_map(|(slot, value)| Some((names.get(usize::from(slot.index))?.as_str(), value)))
    }

    /// For an import, the address that the call returned to.
    pub fn caller_address(&self) -> Option<u64> {
        let caller = self.values(false).find(|it| self.symbol.is_import && it.0 == CALLER);
        caller.map(|(_, address)| address.as_word().1)
    }

    pub fn arguments(&self) -> Values {
        Values(self.values(false).map(|(name, value)| (name.into(), value.clone())).collect())
    }

    pub fn results(&self) -> Values {
        Values(self.values(true).map(|(name, value)| (name.into(), value.clone())).collect())
    }

    /// Arguments and results in one list. A result with the name of an argument gets `ret.` before it.
    #[inline]
    pub fn all_values(&self) -> Values {
        if self.values.is_empty() {
            return Values::default();
        }
        let Values(mut values) = self.arguments();
        for (name, value) in self.results().0 {
            let is_taken = values.iter().any(|(known, _)| *known == name);
            values.push((if is_taken { format!("ret.{name}") } else { name }, value));
        }
        Values(values)
    }
}

/// Is shown a thread's calls in order. Every `enter` gets its `leave`.
pub trait Visitor {
    /// What the visitor keeps with each open call.
    type CallState: Copy;
    const WANTS_VALUES: bool = false;
    /// Whether to compute [`Call::self_time`], which otherwise means nothing.
    const WANTS_SELF_TIME: bool = true;

    fn enter(&mut self, entry: &Entry, caller: Option<Self::CallState>) -> Self::CallState;
    fn leave(&mut self, call: &Call, state: Self::CallState);
    fn future_ended(&mut self, _: &EndedFuture) {}
    /// Is told that the innermost call, which has that state, was off its processor for about that stretch.
    fn wait(&mut self, _: Self::CallState, _: Range<Ticks>) {}
    /// Is told how the innermost call, which has that state, leaves its future pending. This and the next two
    /// are only for [`Pass::every_call`].
    fn suspend(&mut self, _: Self::CallState, _: Suspension) {}
    /// Is told of a wake, with the state of the innermost call if there is one.
    fn wake(&mut self, _: Option<Self::CallState>, _: Wake) {}
    /// Is told of any future that is dropped unfinished, even if its first poll was not recorded, and of any
    /// span that has closed.
    fn future_cancelled(&mut self, _: FutureId, _: Ticks) {}
    /// Is told how many more calls are open at the end, of functions that the trace does not name.
    fn unlisted_at_end(&mut self, _: u32) {}
    /// Asked after each block. An error ends the replay.
    fn check(&mut self) -> Result<(), Error> {
        Ok(())
    }
}

/// Consecutive blocks of one thread. Unless they are its last, calls that are open at their end are
/// [interrupted](Ending::Interrupted).
#[derive(Clone)]
pub struct Chunk<'a> {
    pub thread: &'a Thread,
    blocks: Range<usize>,
}

impl<'a> From<&'a Thread> for Chunk<'a> {
    fn from(thread: &'a Thread) -> Self {
        Self { thread, blocks: 0..thread.blocks.len() }
    }
}

impl<'a> Chunk<'a> {
    pub fn new(thread: &'a Thread, blocks: Range<usize>) -> Self {
        Self { thread, blocks }
    }

    /// Whether a checkpoint counts all the calls that end in this chunk.
    pub fn is_counted(&self, process: &Process) -> bool {
        self.thread.blocks[self.blocks.clone()]
            .last()
            .is_none_or(|last| process.has_counted(self.thread, last))
    }

    pub fn is_last(&self) -> bool {
        self.blocks.end == self.thread.blocks.len()
    }
}

/// One reading of a trace's events, which reports its progress.
pub struct Pass<'a> {
    pub trace: &'a Trace,
    done_bytes: AtomicU64,
    all_bytes: u64,
}

impl<'a> Pass<'a> {
    pub fn over(trace: &'a Trace) -> Self {
        let blocks = trace.threads().flat_map(|(_, thread)| &thread.blocks);
        let all_bytes = 1 + blocks.map(|block| u64::from(block.len)).sum::<u64>();
        Self { trace, done_bytes: AtomicU64::new(0), all_bytes }
    }

    /// A reading that is part of another, and reports nothing itself.
    pub fn silent(trace: &'a Trace) -> Self {
        Self { trace, done_bytes: AtomicU64::new(0), all_bytes: 0 }
    }

    fn advance(&self, bytes: u64) {
        let done = self.done_bytes.fetch_add(bytes, Relaxed) + bytes;
        if self.all_bytes > 0 {
            self.trace.tell_progress(done.min(self.all_bytes - 1), self.all_bytes);
        }
    }

    /// Shows `visitor` every call that a thread has stored. Returns the last moment seen.
    pub fn every_call<'b>(
        &self,
        process: &Process,
        chunk: impl Into<Chunk<'b>>,
        visitor: &mut impl Visitor,
    ) -> Result<Ticks, Error> {
        thread::replay(self.trace, process, chunk.into(), visitor, &|bytes| self.advance(bytes))
    }

    /// Shows `visitor` the calls that the trace's filter takes, cut to its window. The time of those that
    /// are left out stays with their callers.
    pub fn selected_calls<'b>(
        &self,
        process: &Process,
        chunk: impl Into<Chunk<'b>>,
        visitor: &mut impl Visitor,
    ) -> Result<Ticks, Error> {
        filter::replay(self, process, chunk.into(), visitor)
    }

    /// Has `visit` add each chunk of a process to a sum, on all processors. A chunk starts only with a
    /// block that `may_start` one. The result must not depend on how sums are split and `merge`d.
    pub fn sum_chunks<T: Send>(
        selected: &SelectedProcess,
        may_start: impl Fn(&Thread, &BlockLocation) -> bool,
        empty: impl Fn() -> T + Sync,
        visit: impl Fn(&mut T, Chunk) -> Result<(), Error> + Sync,
        merge: impl Fn(T, T) -> T + Sync,
    ) -> Result<T, Error> {
        let mut chunks = Vec::new();
        for &thread in &selected.threads {
            let mut start = 0;
            for (end, block) in thread.blocks.iter().enumerate() {
                if end - start >= CHUNK_BLOCKS && block.lists_all && may_start(thread, block) {
                    chunks.push(Chunk { thread, blocks: std::mem::replace(&mut start, end)..end });
                }
            }
            chunks.push(Chunk { thread, blocks: start..thread.blocks.len() });
        }
        let sums = chunks
            .into_par_iter()
            .try_fold(&empty, |mut sum, chunk| visit(&mut sum, chunk).map(|()| sum));
        sums.try_reduce_with(|a, b| Ok(merge(a, b))).unwrap_or_else(|| Ok(empty()))
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        if self.all_bytes > 0 {
            self.trace.tell_progress(self.all_bytes, self.all_bytes);
        }
    }
}
