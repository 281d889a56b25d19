//! The black box: channels, the statements that log to them, and their messages.
//!
//! A black box's blocks have its id in place of a recording's, and a channel's number in place of a
//! thread's.

mod records;
mod rule;
mod template;
mod text;
mod value;

pub use records::{Message, Messages, Opening, Writer, head};
pub use rule::{Route, Rule};
pub use text::{Line, Statements, Text};
pub use value::{Code, Value, Values, codes_words, compound_head, text_head};

use crate::Anchor;
use crate::wire::{Cursor, Sink};

/// A channel's ring is made of slots of this size, each with one block.
pub const SLOT_BYTES: usize = 8 << 10;
/// The id of a statement that there was no room to describe. All others are below it.
pub const UNDESCRIBED: u32 = (1 << 24) - 1;

/// How much a message matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "they are those of the `log` crate")]
pub enum Level {
    Error = 1,
    Warn,
    Info,
    Debug,
    Trace,
}

impl Level {
    const ALL: [Self; 5] = [Self::Error, Self::Warn, Self::Info, Self::Debug, Self::Trace];

    /// The level with that number.
    pub fn from_number(number: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|&level| level as u8 == number)
    }

    /// In capitals.
    pub fn name(self) -> &'static str {
        ["ERROR", "WARN", "INFO", "DEBUG", "TRACE"][self as usize - 1]
    }

    /// The level's name in options and exports.
    pub fn word(self) -> &'static str {
        ["error", "warn", "info", "debug", "trace"][self as usize - 1]
    }

    /// Reads a name, in any case.
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(text)).ok_or_else(|| {
            format!("`{text}` is not a level; give `error`, `warn`, `info`, `debug` or `trace`")
        })
    }
}

/// The process that a black box belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlackBox<'a> {
    /// When the black box was made.
    pub origin: Anchor,
    /// The host's name.
    pub host: &'a [u8],
    /// The program's path.
    pub program: &'a [u8],
}

impl<'a> BlackBox<'a> {
    /// Appends the payload.
    pub fn encode(&self, out: &mut impl Sink) {
        self.origin.encode(out);
        out.put_bytes(self.host);
        out.put_bytes(self.program);
    }

    /// Reads a payload.
    pub fn decode(payload: &'a [u8]) -> Option<Self> {
        let from = &mut Cursor(payload);
        Some(Self { origin: Anchor::decode(from)?, host: from.bytes()?, program: from.bytes()? })
    }
}

/// One channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Channel<'a> {
    /// The channel's name.
    pub name: &'a str,
    /// How many messages have found no slot.
    pub dropped: u64,
}

impl<'a> Channel<'a> {
    /// Appends the payload.
    pub fn encode(&self, out: &mut impl Sink) {
        out.put_bytes(self.name.as_bytes());
        out.put_number(self.dropped);
    }

    /// Reads a payload.
    pub fn decode(payload: &'a [u8]) -> Option<Self> {
        let from = &mut Cursor(payload);
        Some(Self { name: from.str()?, dropped: from.number()? })
    }
}

/// What a [`Statement`] describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A `log!`. Its text is a template.
    Message,
    /// A channel's numeric value. Its text is the name, and its detail the unit.
    Counter,
    /// A struct or variant. Its text is the name, and its detail the fields' names, split by commas.
    Struct,
    /// A struct or variant whose fields have no names. A tuple has no name at all.
    Tuple,
    /// Seconds and nanoseconds.
    Duration,
    /// An IP address, then any port and scope.
    Address,
}

/// What many messages, or many values, have in common. Its id is its block's sequence number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Statement<'a> {
    /// What the statement describes.
    pub form: Form,
    /// The level of the statement's messages.
    pub level: Level,
    /// The statement's source file, if it has one.
    pub file: &'a str,
    /// The statement's line in that file.
    pub line: u32,
    /// See [`Form`].
    pub text: &'a [u8],
    /// See [`Form`].
    pub detail: &'a str,
}

impl Form {
    /// The form with that number.
    pub fn from_number(number: u8) -> Option<Self> {
        use Form::*;
        [Message, Counter, Struct, Tuple, Duration, Address].get(usize::from(number)).copied()
    }
}

impl<'a> Statement<'a> {
    /// Appends the payload.
    pub fn encode(&self, out: &mut impl Sink) {
        for number in [self.form as u64, self.level as u64, self.line.into()] {
            out.put_number(number);
        }
        for bytes in [self.file.as_bytes(), self.text, self.detail.as_bytes()] {
            out.put_bytes(bytes);
        }
    }

    /// Reads a payload.
    pub fn decode(payload: &'a [u8]) -> Option<Self> {
        let from = &mut Cursor(payload);
        Some(Self {
            form: Form::from_number(from.small()?)?,
            level: Level::from_number(from.small()?)?,
            line: from.small()?,
            file: from.str()?,
            text: from.bytes()?,
            detail: from.str()?,
        })
    }

    /// The text of any form but [`Form::Message`].
    pub fn name(&self) -> &'a str {
        str::from_utf8(self.text).unwrap_or_default()
    }
}
