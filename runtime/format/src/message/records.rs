//! The payload of a block of messages: an [`Opening`], then writers and their messages.

use super::SLOT_BYTES;
use super::value::Values;
use crate::wire::word;
use crate::{TickRate, Ticks};

const ID_SHIFT: u32 = 40;

/// The first word of a message: its statement, and four bits for each value's type. Its time
/// follows, and then the values.
#[inline]
pub const fn head(statement: u32, codes: u64) -> u64 {
    (statement as u64) << ID_SHIFT | codes
}

/// A block's place in its ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opening {
    /// The slot that the block lies in.
    pub slot: u32,
    /// How many messages the earlier blocks of that slot held.
    pub before: u64,
    /// How many of the channel's messages have found no slot.
    pub dropped: u64,
}

impl Opening {
    /// The length of the record.
    pub const WORDS: usize = 3;

    /// The record as it is stored.
    pub fn words(&self) -> [u64; Self::WORDS] {
        [self.slot.into(), self.before, self.dropped]
    }
}

/// The thread that logged the messages that follow, and how to tell their time of day.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Writer {
    /// The kernel's id for the thread.
    pub tid: u32,
    /// The thread's name, padded with zeros.
    pub name: [u8; 16],
    /// A moment not long before the messages.
    pub ticks: Ticks,
    /// That moment, in nanoseconds since the Unix epoch.
    pub wall_ns: u64,
    /// The rate of the clock, if it was known by then.
    pub rate: Option<TickRate>,
}

impl Writer {
    /// The length of the record.
    pub const WORDS: usize = 6;

    /// The record as it is stored. Its first word is a [`head`] of no statement.
    pub fn words(&self) -> [u64; Self::WORDS] {
        let (name, rate) = (u128::from_le_bytes(self.name), self.rate.map_or(0, TickRate::to_bits));
        [self.tid.into(), name as u64, (name >> 64) as u64, self.ticks.0, self.wall_ns, rate]
    }

    /// Less the padding.
    pub fn name(&self) -> &[u8] {
        self.name.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

/// One message.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    /// Who logged it.
    pub writer: Writer,
    /// The id of the message's statement.
    pub statement: u32,
    /// When.
    pub time: Ticks,
    /// The values that were logged.
    pub values: Values<'a>,
}

impl Message<'_> {
    /// When, since the Unix epoch. It follows from the block alone, so every reader agrees.
    pub fn wall_ns(&self) -> u64 {
        let Writer { ticks, wall_ns, rate, .. } = self.writer;
        let ns = |ticks| rate.map_or(0, |rate| rate.ns(ticks));
        wall_ns
            .saturating_add(ns(self.time.since(ticks)))
            .saturating_sub(ns(ticks.since(self.time)))
    }
}

/// Decodes messages, up to the last whole one.
#[derive(Clone, Debug)]
pub struct Messages<'a> {
    rest: &'a [u8],
    writer: Writer,
}

impl<'a> Messages<'a> {
    /// The opening and the messages of a block.
    pub fn of_block(mut payload: &'a [u8]) -> Option<(Opening, Self)> {
        let from = (payload.len() <= SLOT_BYTES).then_some(&mut payload)?;
        let opening =
            Opening { slot: word(from)? as u32, before: word(from)?, dropped: word(from)? };
        Some((opening, Self::resume(Writer::default(), payload)))
    }

    /// The messages in `rest`, which came after a record of `writer`.
    pub fn resume(writer: Writer, rest: &'a [u8]) -> Self {
        Self { rest, writer }
    }

    /// How many bytes have yet to be decoded.
    pub fn remaining(&self) -> usize {
        self.rest.len()
    }
}

impl<'a> Iterator for Messages<'a> {
    type Item = Message<'a>;

    fn next(&mut self) -> Option<Message<'a>> {
        let mut rest = self.rest;
        let mut head = word(&mut rest)?;
        while head >> ID_SHIFT == 0 {
            self.writer = Writer {
                tid: head as u32,
                name: rest.split_off(..16)?.try_into().ok()?,
                ticks: Ticks(word(&mut rest)?),
                wall_ns: word(&mut rest)?,
                rate: TickRate::from_bits(word(&mut rest)?),
            };
            head = word(&mut rest)?;
        }
        let codes = &self.rest[self.rest.len() - rest.len() - 8..][..ID_SHIFT as usize / 8];
        let time = Ticks(word(&mut rest)?);
        let values = Values::take(codes, &mut rest)?;
        self.rest = rest;
        Some(Message { writer: self.writer, statement: (head >> ID_SHIFT) as u32, time, values })
    }
}
