//! What a query keeps between events, for each thread and for all of them.

use std::sync::atomic::AtomicBool;

use luge_format::record::{Record, Records};
use luge_format::stack::MAX_OPEN_CALLS;
use zerocopy::FromZeros;

use super::cells::{Cell, HashBucket};
use super::memory::{Buffer, Memory, Reserved};
use super::scratch::Scratch;
use super::suspended;
use crate::code::{MAX_NAMES, REGISTERS, Site};
use crate::value::{EventValue, Fault, Value};
use crate::verify::{Needs, Query};

const MAX_VALUE_BYTES: usize = 512 << 10;
/// The most that the keys of one aggregation or output may take.
const KEY_WORDS: usize = 1024;
pub const HASH_BUCKETS: usize = 4096;

/// The state that all threads of a query share.
#[derive(FromZeros)]
pub struct SharedState<M: Memory = Reserved> {
    /// Once a clause has called `exit()`, only `END` fires.
    pub has_exited: AtomicBool,
    pub(super) globals: [Cell; MAX_NAMES],
    pub(super) arrays: M::Buffer<HashBucket, 0, HASH_BUCKETS>,
    pub(super) suspended: M::Buffer<suspended::Bucket, 0, { suspended::BUCKETS }>,
}

impl<M: Memory> SharedState<M> {
    /// Makes room for the arrays of `query` and for the arguments of futures, if it needs any. Once probes fire,
    /// those cannot move.
    pub fn prepare(&mut self, query: &Query) -> Result<(), Fault> {
        let buckets = if query.needs().has(Needs::ARRAYS) { HASH_BUCKETS } else { 0 };
        self.arrays.grow(buckets, Fault::ArrayFull)?;
        // An async function may come later, with a library or as a span.
        let keeps_arguments = query.reads_values_at_exits();
        self.suspended.grow(if keeps_arguments { suspended::BUCKETS } else { 0 }, Fault::ArrayFull)
    }
}

/// The state that a query keeps for one thread.
#[derive(FromZeros)]
#[repr(C)]
pub struct ThreadState<M: Memory = Reserved> {
    pub pid: u32,
    pub tid: u32,
    /// The thread's name, padded with zeros.
    pub name: [u8; 16],
    /// The ticks that queries have taken of the thread, which durations leave out.
    pub(super) spent: u64,
    /// How many of the frames are open calls.
    pub(super) depth: usize,
    /// How many calls are open beyond the last frame.
    pub(super) too_deep: u64,
    pub(super) frames: M::Buffer<Frame, 32, MAX_OPEN_CALLS>,
    /// The value records of the open calls.
    pub(super) values: M::Buffer<u8, 512, MAX_VALUE_BYTES>,
    pub(super) registers: [Value; REGISTERS],
    pub(super) keys: [u64; KEY_WORDS],
    pub(super) scratch: Scratch,
    /// A bit for each site of which a call has been abandoned. Sites that are far apart share one.
    pub(super) abandoned_sites: [u64; 128],
    pub(super) thread_locals: [Cell; MAX_NAMES],
}

/// The bytes of [`ThreadState::values`] that hold one call's value records.
#[derive(Clone, Copy, Default, FromZeros)]
pub struct ValueRange {
    pub start: u32,
    pub end: u32,
}

impl ValueRange {
    #[inline(always)]
    pub fn within(self, values: &[u8]) -> &[u8] {
        values.get(self.start as usize..self.end as usize).unwrap_or_default()
    }
}

/// The value among `records` that has this `position`, as [`Site::value_positions`] has it.
#[inline(always)]
pub fn find_value(records: &[u8], position: u8) -> Result<EventValue<'_>, Fault> {
    for record in Records::new(records) {
        if let Record::Value { slot, of, bytes, cut } = record
            && slot.index | if slot.is_result { Site::RESULT } else { 0 } == position
        {
            return EventValue::of_record(of, bytes, cut);
        }
    }
    Err(Fault::MissingValue)
}

/// One open call.
#[derive(Clone, Copy, FromZeros)]
pub struct Frame {
    pub site: u32,
    pub stack: u32,
    /// Whether the entry is yet to fire, because a clause needs the arguments.
    pub awaits_arguments: bool,
    /// Whether any call has been abandoned since this one began.
    pub has_outlived_abandoned_call: bool,
    pub values: ValueRange,
    pub start: u64,
    /// [`ThreadState::spent`] when the call began.
    pub spent_before: u64,
}
