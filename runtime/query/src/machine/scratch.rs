//! Where a firing keeps its texts, since it may not allocate.

use std::fmt;

use zerocopy::FromZeros;

use crate::value::{EventValue, Fault, Kind, Value};
use crate::verify::Query;

/// Ends a text that has been cut.
const CUT: &str = "…";
const SCRATCH_BYTES: usize = 8 << 10;
const MAX_MESSAGE_BYTES: usize = 1024;

/// The texts that the running clause has copied, to which values of [`Kind::Text`] point.
#[derive(FromZeros)]
#[repr(C)]
pub struct Scratch {
    pub len: usize,
    bytes: [u8; SCRATCH_BYTES],
}

impl Scratch {
    fn append(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        let room = self.bytes.get_mut(self.len..self.len + bytes.len()).ok_or(Fault::TooLong)?;
        room.copy_from_slice(bytes);
        self.len += bytes.len();
        Ok(())
    }

    /// Makes one text of all that has been appended from `start` on.
    fn finish(&mut self, start: usize, is_cut: bool) -> Result<Value, Fault> {
        self.append(if is_cut { CUT } else { "" }.as_bytes())?;
        Ok(Value { kind: Kind::Text, bits: ((self.len - start) << 32 | start) as u64 })
    }

    pub fn copy(&mut self, bytes: &[u8], is_cut: bool) -> Result<Value, Fault> {
        self.append(bytes)?;
        self.finish(self.len - bytes.len(), is_cut)
    }

    #[inline(always)]
    pub fn keep(&mut self, value: EventValue) -> Result<Value, Fault> {
        match value {
            EventValue::Number(number) => Ok(number),
            EventValue::Text { bytes, is_cut } => self.copy(bytes, is_cut),
        }
    }

    /// Keeps the start of the text that `write` writes.
    pub fn keep_message(&mut self, write: &dyn Fn(&mut dyn fmt::Write)) -> Result<Value, Fault> {
        let start = self.len;
        let mut writer = MessageWriter { scratch: self, room: MAX_MESSAGE_BYTES, is_cut: false };
        write(&mut writer);
        let is_cut = writer.is_cut;
        self.finish(start, is_cut)
    }

    /// The bytes of a text, wherever they lie.
    pub fn bytes_of<'a>(&'a self, query: &'a Query, text: Value) -> Result<&'a [u8], Fault> {
        let (low, high) = (text.bits as u32 as usize, (text.bits >> 32) as usize);
        let bytes = match text.kind {
            Kind::Name => query.name(low as u32).map(str::as_bytes),
            Kind::Constant => query.bytecode.texts.get(low).map(String::as_bytes),
            Kind::Text => self.bytes.get(low..low + high),
            _ => None,
        };
        bytes.ok_or(Fault::WrongType)
    }
}

struct MessageWriter<'a> {
    scratch: &'a mut Scratch,
    room: usize,
    is_cut: bool,
}

impl fmt::Write for MessageWriter<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let kept = text.as_bytes().get(..self.room).unwrap_or(text.as_bytes());
        self.room -= kept.len();
        self.is_cut |= self.scratch.append(kept).is_err() || kept.len() < text.len();
        if self.is_cut { Err(fmt::Error) } else { Ok(()) }
    }
}
