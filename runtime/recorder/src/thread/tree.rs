//! The layout of a thread's tree of calling contexts; see `luge_format::contexts`.
//!
//! The fast paths name a node by its *offset* in bytes from the root. Nodes are only ever added, and their
//! totals only grow, so another thread or process may read a tree at any time.

use core::mem::offset_of;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicU8, AtomicU16, AtomicU32};

use luge_format::Ticks;
use luge_format::contexts::{Calibration, Context, Samples};
use luge_format::record::ID_SHIFT;

use super::word::Word;

/// How many nodes every thread has from the start. They fill two pages, with the rest of the [`TreeHead`].
pub(crate) const FIRST_NODES: usize = 33;
/// The size of the index of those nodes.
pub(crate) const FIRST_SLOTS: usize = 128;

/// How many of its callees a node remembers. This is a power of two.
pub(crate) const RECENT_CALLEES: usize = 8;

/// A `bool` for which any bits are valid, as another process may write them.
#[repr(transparent)]
pub(crate) struct Flag(AtomicU8);

impl Flag {
    pub fn get(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    pub fn set(&self, value: bool) {
        self.0.store(value.into(), Relaxed);
    }
}

/// One calling context.
#[repr(C, align(32))]
pub(crate) struct Node {
    /// What the index finds the node by; see [`tag`].
    pub tag: Word,
    /// The [`Position`] of a timed call that has this tag. That is the node itself, unless the call is
    /// folded into an outer call's context.
    pub position: Word,
    pub counted: Word,
    /// Calls are counted while `counted` is less than this.
    pub counted_until: Word,
    /// The offsets of contexts that were called from this one lately, by the low bits of their functions' ids.
    /// They lie beside what the caller's own entry has just read, where the index would miss the cache.
    pub recent_callees: [AtomicU32; RECENT_CALLEES],

    pub timed: Word,
    /// Once `timed` has reached this, the next call that is not counted reviews the node's timing.
    pub review_at: Word,
    /// The time that the node's timed calls have owned.
    pub own: Word,
    /// The whole time of the timed calls since the last review.
    pub time_since_review: Word,

    pub waited: Word,
    pub reviewed_at: Word,
    /// How many calls the last review had timed, and how many counted.
    pub calls_to_time: AtomicU32,
    pub calls_to_count: AtomicU32,
    /// What `counted` was when the budget last looked.
    pub counted_at_last_look: Word,
    /// The low half of one more than `counted`, when a counted call last turned out to contain a timed one.
    pub counted_when_interrupted: AtomicU32,
    /// See `Context::least_mean`.
    pub least_mean: AtomicU32,
    /// A tree has too few nodes for a greater depth.
    pub depth: AtomicU16,
    /// The depth of the innermost node on this one's path whose function is in no outer node.
    pub depth_of_new_function: AtomicU16,
    /// Whether the node's calls so often contain timed calls that they are timed for good.
    pub stays_timed: Flag,
    pub is_folded: Flag,
    pub is_guessed: Flag,

    /// The fields of `luge_format::contexts::Samples`, which only a sampler writes.
    pub timed_samples: [Word; 3],
    pub owned_samples: [Word; 3],
    pub counted_samples: [Word; 3],
    pub counting_samples: Word,
}

pub(crate) const NODE_BYTES: u32 = size_of::<Node>() as u32;

/// The tag of the calls of `key` from the node at offset `caller`.
#[inline(always)]
pub(crate) fn tag(caller: u32, key: u32) -> u64 {
    u64::from(caller) << 32 | u64::from(key)
}

/// Where a thread is in its tree. It is one word, so that a sampler reads it at one instant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Position {
    /// The offset of the innermost call's node.
    pub innermost: u32,
    /// The offset of the innermost timed call's node.
    pub owner: u32,
}

impl Position {
    pub fn timed(offset: u32) -> Self {
        Self { innermost: offset, owner: offset }
    }

    pub fn of(word: &Word) -> Self {
        let bits = word.get();
        Self { innermost: bits as u32, owner: (bits >> 32) as u32 }
    }

    pub fn store(self, word: &Word) {
        word.set(u64::from(self.owner) << 32 | u64::from(self.innermost));
    }
}

/// A reading of a thread's CPU clock, in its state.
#[repr(C)]
pub(crate) struct StoredReading {
    pub at: Word,
    pub cpu_ns: Word,
}

/// What a sampler keeps between two samples of a thread.
#[repr(C)]
pub(crate) struct LastSample {
    pub at: Word,
    pub progress: Word,
    pub count: Word,
}

/// The part of a tree that lies in the thread's own struct.
#[repr(C, align(64))]
pub(crate) struct TreeHead {
    pub position: Word,
    /// How many counted calls have begun, less those that have become timed.
    pub counted_calls: Word,
    /// Set while the thread runs `counting.s`. It shares a cache line with `position`, so a sampler sees both
    /// as they were at one instant.
    pub is_counting: Flag,
    /// When the time that no node owns yet began.
    pub last_event: Word,
    /// How many nodes there are.
    pub count: Word,
    pub slow_paths: Word,
    pub unplaced_waits: Word,
    /// The thread's own last reading of its CPU clock.
    pub own_reading: StoredReading,
    /// The reading that was taken as the recording stopped.
    pub last_reading: StoredReading,
    pub calibration: [Word; 3],
    /// The recording's first estimate of its clock's rate.
    pub rate: Word,
    pub last_sample: LastSample,
    /// What a stream's last block of this tree was written from; see `Tree::take_news`.
    pub written_state: Word,
    pub first_slots: [AtomicU32; FIRST_SLOTS],
    pub first_nodes: [Node; FIRST_NODES],
}

/// Where the root lies in a [`TreeHead`].
pub(crate) const ROOT_OFFSET: usize = offset_of!(TreeHead, first_nodes);

/// A thread's tree of calling contexts, in this process or in one that it drains.
#[derive(Clone, Copy)]
pub struct Tree<'a> {
    pub(crate) head: &'a TreeHead,
    /// The room for the nodes after the first ones.
    pub(crate) more: &'a [Node],
}

impl Node {
    /// The offset of the caller's node.
    pub fn caller(&self) -> u32 {
        (self.tag.get() >> 32) as u32
    }

    pub fn key(&self) -> u32 {
        self.tag.get() as u32
    }

    /// Makes this a node that no call has reached yet, and that lies at `offset`.
    pub fn reset(&self, tag: u64, offset: u32) {
        self.tag.set(tag);
        Position::timed(offset).store(&self.position);
        let totals = [&self.counted, &self.timed, &self.own, &self.time_since_review, &self.waited];
        let marks = [&self.counting_samples, &self.counted_at_last_look, &self.reviewed_at];
        let samples = [&self.timed_samples, &self.owned_samples, &self.counted_samples];
        let words = totals.into_iter().chain(marks).chain([&self.counted_until, &self.review_at]);
        words.chain(samples.into_iter().flatten()).for_each(|word| word.set(0));
        let calls = [&self.calls_to_time, &self.calls_to_count, &self.counted_when_interrupted];
        calls.into_iter().chain([&self.least_mean]).for_each(|half| half.store(0, Relaxed));
        self.recent_callees.iter().for_each(|callee| callee.store(0, Relaxed));
        self.depth.store(0, Relaxed);
        self.depth_of_new_function.store(0, Relaxed);
        for flag in [&self.stays_timed, &self.is_folded, &self.is_guessed] {
            flag.set(false);
        }
    }
}

impl<'a> Tree<'a> {
    /// How many nodes there are.
    pub(crate) fn len(self) -> usize {
        (self.head.count.0.load(Acquire) as usize).min(self.capacity())
    }

    pub(crate) fn capacity(self) -> usize {
        FIRST_NODES + self.more.len()
    }

    fn offset_of_more(self) -> u32 {
        (self.more.as_ptr().addr() - self.head.first_nodes.as_ptr().addr()) as u32
    }

    pub(crate) fn offset_of(self, number: usize) -> u32 {
        match number.checked_sub(FIRST_NODES) {
            None => number as u32 * NODE_BYTES,
            Some(index) => self.offset_of_more() + index as u32 * NODE_BYTES,
        }
    }

    /// The number of the node at `offset`, or the root's if there is no such node.
    pub(crate) fn number_of(self, offset: u32) -> usize {
        let number = match offset.checked_sub(self.offset_of_more()) {
            None => (offset / NODE_BYTES) as usize,
            Some(bytes) => FIRST_NODES + (bytes / NODE_BYTES) as usize,
        };
        if number < self.len() { number } else { 0 }
    }

    /// The node with that `number`, or the root if there is no room for such a node.
    pub(crate) fn numbered(self, number: usize) -> &'a Node {
        let first = &self.head.first_nodes;
        first.get(number).or_else(|| self.more.get(number - FIRST_NODES)).unwrap_or(&first[0])
    }

    pub(crate) fn node(self, offset: u32) -> &'a Node {
        self.numbered(self.number_of(offset))
    }

    pub(crate) fn nodes(self) -> impl Iterator<Item = &'a Node> {
        self.head.first_nodes.iter().chain(self.more).take(self.len())
    }

    pub(crate) fn position(self) -> Position {
        Position::of(&self.head.position)
    }

    /// How many calls have been counted without the clock.
    pub fn counted_calls(self) -> u64 {
        self.head.counted_calls.get()
    }

    /// When the thread last had a timed event.
    pub fn last_event(self) -> Ticks {
        Ticks(self.head.last_event.get())
    }

    /// A value that changes with any entry or exit.
    pub(crate) fn progress(self) -> u64 {
        let TreeHead { position, counted_calls, last_event, .. } = self.head;
        // Odd factors keep a change of one word from cancelling that of another.
        let counted = counted_calls.get().wrapping_mul(0x9e37_79b9_7f4a_7c15);
        counted ^ last_event.get() ^ position.get().wrapping_mul(0xbf58_476d_1ce4_e5b9)
    }

    pub(crate) fn calibration(self) -> Calibration {
        let [timed_inside, timed_outside, counted] =
            self.head.calibration.each_ref().map(|word| Ticks(word.get()));
        Calibration { timed_inside, timed_outside, counted }
    }

    pub(crate) fn context_of(self, node: &Node) -> Context {
        let ticks = |samples: &[Word; 3]| samples.each_ref().map(Word::get);
        Context {
            id: node.key() >> ID_SHIFT,
            caller: self.number_of(node.caller()) as u32,
            is_folded: node.is_folded.get(),
            is_guessed: node.is_guessed.get(),
            timed: node.timed.get(),
            counted: node.counted.get(),
            own: Ticks(node.own.get()),
            waited: Ticks(node.waited.get()),
            least_mean: Ticks(node.least_mean.load(Relaxed).into()),
            samples: Samples {
                timed: ticks(&node.timed_samples),
                owned: ticks(&node.owned_samples),
                counted: ticks(&node.counted_samples),
                counting: node.counting_samples.get(),
            },
        }
    }

    /// The contexts, in order. The time since the thread's last event is in none of them.
    pub fn contexts(self) -> impl Iterator<Item = Context> + 'a {
        self.nodes().map(move |node| self.context_of(node))
    }
}
