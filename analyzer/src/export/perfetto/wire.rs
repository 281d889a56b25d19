//! Packets are encoded field by field, which is several times faster than building each as a value.

use luge_format::record::Type;
use prost::encoding::{WireType, encode_key, encode_varint};

use crate::Value;

/// Field numbers, by message, from Perfetto's `protos/perfetto/trace`.
pub mod field {
    pub const PACKET: u32 = 1;
    pub mod packet {
        pub const TIMESTAMP: u32 = 8;
        pub const SEQUENCE: u32 = 10;
        pub const EVENT: u32 = 11;
        pub const INTERNED: u32 = 12;
        pub const FLAGS: u32 = 13;
        pub const DEFAULTS: u32 = 59;
        pub const TRACK: u32 = 60;
    }
    pub mod event {
        pub const ANNOTATION: u32 = 4;
        pub const TYPE: u32 = 9;
        pub const NAME_ID: u32 = 10;
        pub const TRACK: u32 = 11;
        pub const CATEGORY: u32 = 22;
        pub const NAME: u32 = 23;
        pub const WHOLE_COUNT: u32 = 30;
        pub const SOURCE_LOCATION_ID: u32 = 34;
        pub const REAL_COUNT: u32 = 44;
        pub const FLOW_ID: u32 = 47;
        pub const TERMINATING_FLOW_ID: u32 = 48;
    }
    pub mod track {
        pub const UUID: u32 = 1;
        pub const NAME: u32 = 2;
        pub const PROCESS: u32 = 3;
        pub const THREAD: u32 = 4;
        pub const PARENT: u32 = 5;
        pub const COUNTER: u32 = 8;
    }
    /// The fields of both `ProcessDescriptor` and `ThreadDescriptor`.
    pub mod owner {
        pub const PID: u32 = 1;
        pub const TID: u32 = 2;
        pub const THREAD_NAME: u32 = 5;
        pub const PROCESS_NAME: u32 = 6;
        pub const LABEL: u32 = 8;
    }
    pub mod annotation {
        pub const BOOL: u32 = 2;
        pub const UNSIGNED: u32 = 3;
        pub const SIGNED: u32 = 4;
        pub const DOUBLE: u32 = 5;
        pub const TEXT: u32 = 6;
        pub const POINTER: u32 = 7;
        pub const NAME: u32 = 10;
    }
    pub mod interned {
        pub const EVENT_NAME: u32 = 2;
        pub const SOURCE_LOCATION: u32 = 4;
        pub const ID: u32 = 1;
        pub const NAME: u32 = 2;
    }
    pub mod source_location {
        pub const FILE: u32 = 2;
        pub const LINE: u32 = 4;
    }
    pub const EVENT_DEFAULTS: u32 = 11;
    pub const COUNTER_UNIT: u32 = 6;
}

use field::{annotation, event};

pub const BEGIN: u64 = 1;
pub const END: u64 = 2;
pub const INSTANT: u64 = 3;
pub const COUNTER: u64 = 4;
pub const STATE_CLEARED: u64 = 1;
pub const NEEDS_STATE: u64 = 2;

#[derive(Default)]
pub struct Fields(pub Vec<u8>);

impl Fields {
    #[inline(always)]
    pub fn number(&mut self, field: u32, value: u64) -> &mut Self {
        encode_key(field, WireType::Varint, &mut self.0);
        encode_varint(value, &mut self.0);
        self
    }

    pub fn fixed(&mut self, field: u32, value: u64) -> &mut Self {
        prost::encoding::fixed64::encode(field, &value, &mut self.0);
        self
    }

    pub fn real(&mut self, field: u32, value: f64) -> &mut Self {
        prost::encoding::double::encode(field, &value, &mut self.0);
        self
    }

    pub fn text(&mut self, field: u32, text: &str) -> &mut Self {
        self.message(field, |it| it.0.extend(text.as_bytes()))
    }

    #[inline(always)]
    pub fn message(&mut self, field: u32, fill: impl FnOnce(&mut Self)) -> &mut Self {
        encode_key(field, WireType::LengthDelimited, &mut self.0);
        // Nearly every length fits one byte.
        self.0.push(0);
        let start = self.0.len();
        fill(self);
        match self.0.len() - start {
            len @ ..0x80 => self.0[start - 1] = len as u8,
            len => self.widen_length(start - 1, len),
        }
        self
    }

    #[cold]
    fn widen_length(&mut self, at: usize, len: usize) {
        let mut length = Vec::new();
        encode_varint(len as u64, &mut length);
        self.0.splice(at..=at, length);
    }

    pub fn annotation(&mut self, name: &str, value: &Value) {
        self.message(event::ANNOTATION, |it| {
            it.text(annotation::NAME, name);
            match value.as_word() {
                (Type::Unsigned, word) => _ = it.number(annotation::UNSIGNED, word),
                (Type::Signed, word) => _ = it.number(annotation::SIGNED, word),
                (Type::Bool, word) => _ = it.number(annotation::BOOL, (word != 0).into()),
                (Type::Pointer, word) => _ = it.number(annotation::POINTER, word),
                (Type::F64, word) => _ = it.real(annotation::DOUBLE, f64::from_bits(word)),
                (Type::F32, word) => {
                    _ = it.real(annotation::DOUBLE, f32::from_bits(word as u32).into())
                }
                _ => _ = it.text(annotation::TEXT, &value.plain_text()),
            }
        });
    }

    pub fn flag(&mut self, name: &str) {
        self.message(event::ANNOTATION, |it| {
            _ = it.text(annotation::NAME, name).number(annotation::BOOL, 1)
        });
    }
}
