//! The records of an event block: 64-bit words, with the record's tag in the low five bits.
//!
//! ```text
//!  63                 32 31              5 4   0
//! | ticks since previous | function id    | tag |
//! ```

use crate::Ticks;
use crate::wire::word;

/// The position of the function id. An id shifted by this is a *key*.
pub const ID_SHIFT: u32 = 5;
/// A call began.
pub const ENTER: u64 = 1;
/// The innermost call ended.
pub const EXIT: u64 = 2;
const ABANDON: u64 = 3;
const TIME: u64 = 4;
const OPEN: u64 = 5;
const VALUE: u64 = 6;
/// See [`future`].
pub const FUTURE: u64 = 7;
const THREAD: u64 = 8;
/// The next exit was not seen, so its time is a guess.
pub const GUESS: u64 = 9;

const SMALL_VALUE: u64 = 10;
/// The innermost call was counted at first, so it began at some unknown time before its entry's.
pub const LATE: u64 = 11;
const WAIT: u64 = 12;
/// See [`Suspension`].
pub const SUSPENSION: u64 = 13;
/// See [`Wake`].
pub const WAKE: u64 = 14;

/// Strings and byte slices are cut to this length.
pub const MAX_VALUE_BYTES: usize = 128;

/// How a poll, or a future, ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It will be polled again.
    Pending = 0,
    /// It completed, or panicked.
    Ready = 1,
    /// It was dropped before it completed.
    Cancelled = 2,
}

/// Tells one future from all others in a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FutureId {
    /// Where it was pinned.
    pub address: u64,
    /// Its first poll; zero if that was before the recording.
    pub born: Ticks,
}

/// How the innermost call, which is a poll, has left its future pending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Suspension {
    /// The data of the poll's waker, which tells its task from all others that exist.
    pub task: u64,
    /// The number of the `.await` in its function, from 1; zero if that is unknown.
    pub await_number: u16,
    /// Whether the wakes of that task are being recorded.
    pub has_wakes: bool,
}

impl Suspension {
    /// The words of the record.
    #[inline]
    pub fn words(self) -> [u64; 2] {
        let high = u32::from(self.await_number) << 1 | u32::from(self.has_wakes);
        [event(SUSPENSION, 0, high), self.task]
    }
}

/// The thread has woken a task, inside its innermost timed call if it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wake {
    /// When the waker was called. Other records do not count from this time.
    pub time: Ticks,
    /// See [`Suspension::task`].
    pub task: u64,
    /// The address that the waker returned to.
    pub return_address: u64,
}

impl Wake {
    /// The words of the record.
    #[inline]
    pub fn words(self) -> [u64; 4] {
        [WAKE, self.time.0, self.task, self.return_address]
    }
}

/// How to read a value's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "they are named for Rust's own types")]
pub enum Type {
    Unsigned = 0,
    Signed = 1,
    F32 = 2,
    F64 = 3,
    Bool = 4,
    Char = 5,
    Pointer = 6,
    Unit = 7,
    None = 8,
    Err = 9,
    Str = 10,
    Bytes = 11,
    U128 = 12,
    I128 = 13,
}

impl Type {
    fn from_code(code: u8) -> Option<Self> {
        use Type::*;
        [Unsigned, Signed, F32, F64, Bool, Char, Pointer, Unit, None, Err, Str, Bytes, U128, I128]
            .get(usize::from(code))
            .copied()
    }
}

/// Which of its function's values this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    /// From `ret` rather than `args`.
    pub is_result: bool,
    /// Its place in that list.
    pub index: u8,
}

/// An entry or exit, by its `tag`, `delta` ticks after the record before.
#[inline]
pub fn event(tag: u64, key: u32, delta: u32) -> u64 {
    u64::from(delta) << 32 | u64::from(key) | tag
}

/// The innermost call was left without passing its exit.
pub fn abandon(key: u32) -> u64 {
    event(ABANDON, key, 0)
}

/// Sets the time, where a delta cannot.
#[inline]
pub fn time(time: Ticks) -> [u64; 2] {
    [TIME, time.0]
}

/// Opens a block: the thread's name, and how many open calls lie outside the [`open`] ones.
pub fn thread(name: [u64; 2], unlisted_calls: u32) -> [u64; 3] {
    [event(THREAD, 0, unlisted_calls), name[0], name[1]]
}

/// A call whose entry is in an earlier block.
pub fn open(key: u32, start: Ticks) -> [u64; 2] {
    [event(OPEN, key, 0), start.0]
}

/// Which future the next exit polled, or which was cancelled now.
#[inline]
pub fn future(key: u32, outcome: Outcome, id: FutureId) -> [u64; 3] {
    [event(FUTURE, key, outcome as u32), id.address, id.born.0]
}

/// The innermost call was off its processor for that long, since the event before and up to `end`.
pub fn wait(end: Ticks, waited: Ticks) -> [u64; 3] {
    [WAIT, end.0, waited.0]
}

/// The entry of a counted call that is open at `now`.
pub fn late_entry(key: u32, now: Ticks) -> [u64; 4] {
    [TIME, now.0, event(ENTER, key, 0), LATE]
}

/// Heads a value of the innermost call. Its `len` bytes follow, padded to whole words.
#[inline]
pub const fn value(slot: Slot, type_code: u8, len: u8, cut: bool) -> u64 {
    let flags = slot.is_result as u8 | (cut as u8) << 1;
    u64::from_le_bytes([VALUE as u8, type_code, slot.index, flags, len, 0, 0, 0])
}

/// The low 16 bits of a value in one word, whose other 48 are the value's. Its type has eight bytes,
/// of which the last two are zero.
pub const fn small_value(slot: Slot, type_code: u8) -> u16 {
    let index = (slot.index as u16 & 15) << 12 | (slot.is_result as u16) << 5;
    SMALL_VALUE as u16 | index | (type_code as u16 & 15) << 8
}

/// A decoded record. The functions of the same names say what each means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "described at the encoders")]
pub enum Record<'a> {
    Enter { id: u32, delta: u32 },
    Exit { id: u32, delta: u32 },
    Abandon { id: u32 },
    Guess,
    Late,
    Wait { end: Ticks, waited: Ticks },
    Suspension(Suspension),
    Wake(Wake),
    Time(Ticks),
    Thread { name: &'a [u8], unlisted_calls: u32 },
    Open { id: u32, start: Ticks },
    Future { id: u32, outcome: Outcome, future: FutureId },
    Value { slot: Slot, of: Type, bytes: &'a [u8], cut: bool },
}

/// Decodes a payload up to its last whole, valid record.
#[derive(Clone, Debug)]
pub struct Records<'a>(&'a [u8]);

impl<'a> Records<'a> {
    /// The records of `payload`.
    pub fn new(payload: &'a [u8]) -> Self {
        Self(payload)
    }

    /// Takes the next record if it is an entry or exit, which nearly all are. Returns its tag, id
    /// and delta.
    #[inline]
    pub fn next_event(&mut self) -> Option<(u64, u32, u32)> {
        let mut rest = self.0;
        let head = word(&mut rest)?;
        let tag = Some(head & ((1 << ID_SHIFT) - 1)).filter(|tag| (ENTER..=EXIT).contains(tag))?;
        self.0 = rest;
        Some((tag, head as u32 >> ID_SHIFT, (head >> 32) as u32))
    }

    /// Takes the next record if it is an exit of `id`, and returns its delta.
    #[inline]
    pub fn next_if_exit(&mut self, id: u32) -> Option<u32> {
        let mut rest = self.0;
        let head = word(&mut rest).filter(|&head| head as u32 == id << ID_SHIFT | EXIT as u32)?;
        self.0 = rest;
        Some((head >> 32) as u32)
    }

    /// How many bytes are yet to be decoded.
    pub fn remaining_bytes(&self) -> usize {
        self.0.len()
    }

    /// Whether every byte has been decoded.
    pub fn is_finished(&self) -> bool {
        self.0.is_empty()
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    #[inline]
    fn next(&mut self) -> Option<Record<'a>> {
        let mut rest = self.0;
        let head = word(&mut rest)?;
        let (id, high) = (head as u32 >> ID_SHIFT, (head >> 32) as u32);
        let record = match head & ((1 << ID_SHIFT) - 1) {
            ENTER => Record::Enter { id, delta: high },
            EXIT => Record::Exit { id, delta: high },
            ABANDON => Record::Abandon { id },
            GUESS => Record::Guess,
            LATE => Record::Late,
            WAIT => Record::Wait { end: Ticks(word(&mut rest)?), waited: Ticks(word(&mut rest)?) },
            SUSPENSION => Record::Suspension(Suspension {
                task: word(&mut rest)?,
                await_number: (high >> 1) as u16,
                has_wakes: high & 1 != 0,
            }),
            WAKE => Record::Wake(Wake {
                time: Ticks(word(&mut rest)?),
                task: word(&mut rest)?,
                return_address: word(&mut rest)?,
            }),
            TIME => Record::Time(Ticks(word(&mut rest)?)),
            OPEN => Record::Open { id, start: Ticks(word(&mut rest)?) },
            THREAD => {
                let name = rest.split_off(..16)?.split(|&byte| byte == 0).next()?;
                Record::Thread { name, unlisted_calls: high }
            }
            FUTURE => {
                let outcomes = [Outcome::Pending, Outcome::Ready, Outcome::Cancelled];
                let future = FutureId { address: word(&mut rest)?, born: Ticks(word(&mut rest)?) };
                Record::Future { id, outcome: *outcomes.get(high as usize)?, future }
            }
            VALUE => {
                let [_, code, index, flags, len, ..] = head.to_le_bytes();
                let len = usize::from(len);
                let bytes = &rest.split_off(..len.next_multiple_of(8))?[..len];
                let slot = Slot { is_result: flags & 1 != 0, index };
                Record::Value { slot, of: Type::from_code(code)?, bytes, cut: flags & 2 != 0 }
            }
            SMALL_VALUE => {
                let [flags, code, ..] = head.to_le_bytes();
                let slot = Slot { is_result: flags & 1 << 5 != 0, index: code >> 4 };
                Record::Value {
                    slot,
                    of: Type::from_code(code & 15)?,
                    bytes: self.0.get(2..8)?,
                    cut: false,
                }
            }
            _ => return None,
        };
        self.0 = rest;
        Some(record)
    }
}

/// How many entries and exits the `payload` of an event block has.
pub fn count_events(payload: &[u8]) -> u64 {
    let is_event = |record: &Record| matches!(record, Record::Enter { .. } | Record::Exit { .. });
    Records::new(payload).filter(is_event).count() as u64
}
