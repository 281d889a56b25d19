//! Writing threads' trees of calling contexts, and adding up those of the threads that have ended.

use std::time::Duration;

use luge_format::Ticks;
use luge_format::block::{Header, Kind, Source};
use luge_format::contexts::{
    BY_FUNCTION, Context, MAX_CONTEXTS, OF_ENDED_THREAD, ROOT, TreeSummary,
};
use luge_sys::buffer::{MappedBuffer, MappedList};
use luge_sys::clock;

use crate::output::Output;

/// A stream gets at most this many bytes of one process's trees a second, besides their last state.
const BYTES_PER_SECOND: u64 = 500_000;

/// Spaces out the *rounds* in which a stream gets the trees that have changed. A block has a whole tree, so
/// large trees are written less often.
#[derive(Default)]
pub struct Rounds {
    due_ns: u64,
}

impl Rounds {
    pub fn is_due(&self) -> bool {
        clock::monotonic_ns() >= self.due_ns
    }

    /// Ends a round of the recording `source`, which wrote so many `bytes` of trees as they were at `time`.
    /// The next round is due after `least_wait`, or later.
    pub fn end(
        &mut self,
        out: &mut Output,
        source: Source,
        time: Ticks,
        bytes: usize,
        least_wait: Duration,
    ) {
        let mut marker = [0; size_of::<Header>()];
        Header::new(Kind::Contexts, source, 0, time).seal(&mut marker);
        out.write(Ok(&marker));
        let wait_ns = bytes as u64 * (1_000_000_000 / BYTES_PER_SECOND);
        self.due_ns = clock::monotonic_ns() + wait_ns.max(luge_format::saturating_ns(least_wait));
    }
}

/// The sum of several threads' trees. It does not use the program's allocator.
#[derive(Default)]
pub struct TreeSum {
    summary: TreeSummary,
    contexts: MappedList<Context>,
    /// A hash table of the contexts' numbers, by their callers and functions. Zero marks a free slot.
    slots: MappedList<u32>,
    /// For each context of the tree that is being added, its number in the sum.
    numbers: MappedList<u32>,
}

impl TreeSum {
    /// The slot that has the context of `id` under `caller`, or else the free one where that belongs.
    fn slot_of(&self, caller: u32, id: u32) -> Option<usize> {
        let hash =
            (u64::from(caller) << 32 | u64::from(id)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        let mut probed =
            (0..self.slots.len()).map(|step| (hash as usize + step) % self.slots.len());
        probed.find(|&slot| {
            let context = &self.contexts[self.slots[slot] as usize];
            self.slots[slot] == 0 || (context.caller, context.id) == (caller, id)
        })
    }

    /// Keeps the hash table at most half full.
    fn grow_slots(&mut self) {
        if 2 * self.contexts.len() < self.slots.len() {
            return;
        }
        self.slots.grow_to(4 * self.contexts.len(), 0);
        self.slots.fill(0);
        for number in BY_FUNCTION as usize + 1..self.contexts.len() {
            let Context { caller, id, .. } = self.contexts[number];
            if let Some(slot) = self.slot_of(caller, id) {
                self.slots[slot] = number as u32;
            }
        }
    }

    /// The number of the context of `id` under `caller`. It is added if the sum has fewer contexts than `limit`.
    fn callee(&mut self, caller: u32, id: u32, limit: usize) -> Option<u32> {
        self.contexts.get(caller as usize)?;
        self.grow_slots();
        let (slot, next) = (self.slot_of(caller, id)?, self.contexts.len());
        if self.slots[slot] == 0 && next < limit {
            self.contexts.push(Context { id, caller, ..Context::default() });
            self.contexts.get(next)?;
            self.slots[slot] = next as u32;
        }
        Some(self.slots[slot]).filter(|&number| number != 0)
    }

    /// Adds a tree, whose `contexts` come in order.
    pub fn add(&mut self, summary: TreeSummary, contexts: &mut dyn Iterator<Item = Context>) {
        self.summary.calibration = summary.calibration;
        self.summary.combine(summary, u64::saturating_add);
        self.contexts.grow_to(BY_FUNCTION as usize + 1, Context::default());
        self.numbers.clear();
        for (own_number, context) in (0..).zip(contexts) {
            let caller = self.numbers.get(context.caller as usize).copied().unwrap_or(BY_FUNCTION);
            let number = match own_number {
                ROOT | BY_FUNCTION => own_number,
                _ => (self.callee(caller, context.id, MAX_CONTEXTS / 4 * 3))
                    .or_else(|| self.callee(BY_FUNCTION, context.id, MAX_CONTEXTS))
                    .unwrap_or(BY_FUNCTION),
            };
            self.numbers.push(number);
            if let Some(sum) = self.contexts.get_mut(number as usize) {
                sum.combine(context, u64::saturating_add);
            }
        }
    }

    /// Writes the sum as the tree of the recording `source` itself, unless nothing has been added.
    pub fn write(&self, out: &mut Output, buffer: &mut MappedBuffer, source: Source) {
        if self.contexts.is_empty() {
            return;
        }
        let header = Header::new(Kind::Contexts, source, OF_ENDED_THREAD, clock::now());
        out.write_block(buffer, header, &|out| {
            self.summary.encode(out);
            self.contexts.iter().for_each(|context| context.encode(out));
        });
    }
}
