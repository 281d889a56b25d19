//! The part of a thread's state for queries that the trampolines use.
//!
//! A sled only adds its event to the thread's queue, in a few registers. Rust, which needs all registers
//! saved, runs the probes of a batch at a time.

mod cursors;

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use luge_format::Ticks;
use luge_format::record::{self, ENTER, EXIT, ID_SHIFT, Slot};
use luge_sys::arch::cpu::SaveArea;
use zerocopy::FromZeros;

use self::cursors::Cursors;
use crate::by_id;
use crate::ids::ById;
use crate::value::Value;

/// What [`cursors`] is built from. The model check replaces it with loom's.
mod sync {
    pub use core::sync::atomic::AtomicU64;

    pub use zerocopy::FromZeros;
}

/// The most queries that a process has at a time. A *set* of queries has a bit for each.
pub const MAX_QUERIES: usize = 6;
/// How many events are run together, which is about a microsecond's work.
pub const BATCH: u64 = 64;
/// How many items a queue holds.
pub const CAPACITY: usize = 256;
/// Set in a queued event that begins or ends a poll.
pub(crate) const OF_POLL: u32 = 8;
/// Set as well if the poll is its future's first, at an entry, or its last, at an exit. Such an exit is
/// followed by one more item of the queue, whose payload is the future's birth.
pub(crate) const OF_FIRST_OR_LAST_POLL: u32 = 16;
/// Set, in place of a record's tag, in an item that holds an argument or a result.
///
/// ```text
///  63              40 39   36 35  32 31          5    4        3       2    1 0
/// | evaluation ticks | index | type | function id | last | is result | 1 |  0  |
/// ```
const OF_VALUE: u64 = 4;
const IS_RESULT: u64 = 8;
const IS_LAST_VALUE: u64 = 16;
const TYPE_SHIFT: u32 = 32;
const INDEX_SHIFT: u32 = 36;
const EVALUATION_SHIFT: u32 = 40;
const MAX_VALUES: usize = 1 << (EVALUATION_SHIFT - INDEX_SHIFT);
/// Marks a future's birth, so that a recording does not take it for one that it counted.
pub const NOT_RECORDED: u64 = 1 << 63;

/// For each set of queries, how many events that they wanted were lost.
pub type LossCounts = [AtomicU64; 1 << MAX_QUERIES];

/// The events that the trampolines could not give to queries.
#[repr(C)]
pub struct Losses {
    /// The events of a signal handler that interrupted a probe.
    pub by_reentry: LossCounts,
    /// The events of threads that have no queue.
    pub without_memory: LossCounts,
    /// The events of the imports that `import.s` had no record for, whichever queries wanted them.
    pub of_imports: AtomicU64,
}

pub(crate) static LOSSES: Losses = Losses {
    by_reentry: [const { AtomicU64::new(0) }; _],
    without_memory: [const { AtomicU64::new(0) }; _],
    of_imports: AtomicU64::new(0),
};

pub(crate) static WANTED_BY: ById<[AtomicU8; 2]> = by_id!([const { AtomicU8::new(0) }; 2]);

/// The counts of lost events.
#[inline(never)]
pub fn losses() -> &'static Losses {
    &LOSSES
}

/// The set of queries that want the entries of a function, or its exits. It says whose loss a lost event is.
#[inline(never)]
pub fn wanted_by(id: u32, is_exit: bool) -> &'static AtomicU8 {
    &WANTED_BY.of(id)[usize::from(is_exit)]
}

/// One item of a queue.
#[derive(FromZeros)]
#[repr(C)]
struct Item {
    /// A key with its record's tag and the flags of a poll, and above that the stack pointer. For a value,
    /// see [`OF_VALUE`].
    head: AtomicU64,
    /// An event's time, which is zero unless the function's plan has a clock, or a value's bits.
    payload: AtomicU64,
}

/// One thread's queue. The thread-local word for queries leads to it.
#[derive(FromZeros)]
#[repr(C)]
pub struct Queue {
    /// Whether the thread is inside a probe, so that a signal handler's events are lost.
    pub busy: AtomicBool,
    pub(crate) cursors: Cursors,
    /// The trampolines add this to the number of waiting items. [`CAPACITY`] has each event run at once.
    pub hurry: AtomicU64,
    items: [Item; CAPACITY],
    pub(crate) registers: SaveArea,
}

const _: () = assert!(2 * BATCH as usize + MAX_VALUES < CAPACITY);

pub(crate) const ITEMS_OFFSET: usize = core::mem::offset_of!(Queue, items);

/// Which poll of its future an event belongs to.
#[derive(Clone, Copy)]
pub enum QueuedPoll {
    /// The event is of a plain call, or it begins a future's first poll.
    FirstOrNone,
    /// The event ends the last poll of a future that was born at this time.
    Last(Ticks),
    /// The event is of any other poll.
    Other,
}

/// What waits in a queue.
pub enum Queued {
    /// The entry or exit of a call or a poll.
    Event(QueuedEvent),
    /// An argument or a result of the innermost call.
    Value(QueuedValue),
}

/// A value of one word that waits in a queue.
pub struct QueuedValue {
    /// The function's id.
    pub id: u32,
    /// The value as a record.
    pub record: [u64; 2],
    /// Whether this is the last of the values that one sled passed.
    pub is_last: bool,
    /// In the last value, the time that the program took to evaluate them all. Otherwise zero.
    pub evaluation: Ticks,
}

/// An entry or exit that waits in a queue.
pub struct QueuedEvent {
    /// The function's id.
    pub id: u32,
    /// Whether the call begins here. Otherwise it ends.
    pub is_entry: bool,
    /// The stack pointer that the call's frame keeps.
    pub stack: u32,
    /// Zero unless the function's plan has a clock.
    pub time: Ticks,
    /// The event's place in the life of a future.
    pub poll: QueuedPoll,
}

impl Queue {
    #[inline(always)]
    fn item(&self, number: u64) -> &Item {
        &self.items[number as usize % CAPACITY]
    }

    /// The numbers of the items that wait, for whoever is to take them.
    #[inline(always)]
    pub fn waiting(&self) -> Range<u64> {
        self.cursors.waiting()
    }

    /// Frees the room of the items before the one of that `number`.
    #[inline(always)]
    pub fn mark_taken(&self, number: u64) {
        self.cursors.mark_taken(number);
    }

    /// Reads the first event or value of those that are `waiting`, and moves that range on.
    #[inline(always)]
    pub fn next(&self, waiting: &mut Range<u64>) -> Option<Queued> {
        let item = self.item(waiting.next()?);
        let (head, payload) = (item.head.load(Relaxed), item.payload.load(Relaxed));
        let id = head as u32 >> ID_SHIFT;
        if head & OF_VALUE != 0 {
            let (code, index) = ((head >> TYPE_SHIFT) as u8 & 15, (head >> INDEX_SHIFT) as u8 & 15);
            let slot = Slot { is_result: head & IS_RESULT != 0, index };
            return Some(Queued::Value(QueuedValue {
                id,
                record: [record::value(slot, code, size_of::<u64>() as u8, false), payload],
                is_last: head & IS_LAST_VALUE != 0,
                evaluation: Ticks(head >> EVALUATION_SHIFT),
            }));
        }
        let (bits, is_entry) = (head as u32, head & ENTER != 0);
        let poll = if bits & OF_POLL == 0 {
            QueuedPoll::FirstOrNone
        } else if bits & OF_FIRST_OR_LAST_POLL == 0 {
            QueuedPoll::Other
        } else if is_entry {
            QueuedPoll::FirstOrNone
        } else {
            QueuedPoll::Last(Ticks(
                self.item(waiting.next()?).payload.load(Relaxed) & !NOT_RECORDED,
            ))
        };
        let (stack, time) = ((head >> 32) as u32, Ticks(payload));
        Some(Queued::Event(QueuedEvent { id, is_entry, stack, time, poll }))
    }

    /// Adds a plain call's event, for the thread itself while it is busy. Returns `false` if the queue is full.
    #[inline]
    pub fn push(&self, key: u32, is_entry: bool, stack: u32, time: Ticks) -> bool {
        let Range { start: taken, end: queued } = self.cursors.held();
        if queued - taken >= CAPACITY as u64 {
            return false;
        }
        let (item, tag) = (self.item(queued), if is_entry { ENTER } else { EXIT });
        item.head.store(u64::from(stack) << 32 | u64::from(key) | tag, Relaxed);
        item.payload.store(time.0, Relaxed);
        self.cursors.publish(queued + 1);
        true
    }

    /// Adds all the `values` of one sled, for the thread itself while it is busy. The program took `evaluation`
    /// to work them out. Returns `false`, and adds none, if one takes more than a word or they cannot wait.
    #[inline]
    pub fn push_values(
        &self,
        key: u32,
        values: &[Value],
        is_result: bool,
        evaluation: Ticks,
    ) -> bool {
        let Range { start: taken, end: queued } = self.cursors.held();
        // As at an exit, more than a batch may wait, since the next entry will run them.
        let is_due = queued - taken + self.hurry.load(Relaxed) >= 2 * BATCH;
        let is_encodable = (1..=MAX_VALUES).contains(&values.len())
            && evaluation.0 >> (u64::BITS - EVALUATION_SHIFT) == 0;
        if is_due || !is_encodable {
            return false;
        }
        for (value, index) in values.iter().zip(0..) {
            let Some((code, bits)) = value.as_word() else { return false };
            let mut head = u64::from(key) | OF_VALUE | if is_result { IS_RESULT } else { 0 };
            head |= u64::from(code) << TYPE_SHIFT | index << INDEX_SHIFT;
            if index + 1 == values.len() as u64 {
                head |= IS_LAST_VALUE | evaluation.0 << EVALUATION_SHIFT;
            }
            let item = self.item(queued + index);
            item.head.store(head, Relaxed);
            item.payload.store(bits, Relaxed);
        }
        self.cursors.publish(queued + values.len() as u64);
        true
    }

    /// When the function with this `key` was entered, if that is the last event that waits.
    #[inline]
    pub fn time_of_last_entry(&self, key: u32) -> Option<Ticks> {
        let item = self.item(self.waiting().next_back()?);
        let (head, time) = (item.head.load(Relaxed), item.payload.load(Relaxed));
        let is_entry = head & ENTER != 0 && head as u32 >> ID_SHIFT == key >> ID_SHIFT;
        (is_entry && time != 0).then_some(Ticks(time))
    }
}
