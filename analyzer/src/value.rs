//! Recorded arguments and results.

use std::cmp::Ordering;
use std::fmt;

use luge_format::printable;
use luge_format::record::Type;
use serde::{Serialize, Serializer};

/// One recorded value. It displays as Rust would write it, and serialises to the nearest JSON.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value {
    of: Type,
    bytes: Box<[u8]>,
    is_cut: bool,
}

/// Values with their names, in the order that the attribute lists them. A JSON object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Values(pub(crate) Vec<(String, Value)>);

impl Value {
    pub(crate) fn new(of: Type, bytes: &[u8], is_cut: bool) -> Self {
        // A small number is stored without its last zeros.
        let zeros =
            if of as u8 <= Type::Pointer as u8 { 8usize.saturating_sub(bytes.len()) } else { 0 };
        Self { of, bytes: [bytes, &[0; 8][..zeros]].concat().into(), is_cut }
    }

    fn bits(&self) -> u128 {
        self.bytes.iter().take(16).rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte))
    }

    fn character(&self) -> char {
        char::from_u32(self.bits() as u32).unwrap_or(char::REPLACEMENT_CHARACTER)
    }

    /// The text, less any character that the cut went through.
    fn text(&self) -> String {
        let broken = self.bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let len = self.bytes.len() - if self.is_cut { broken } else { 0 };
        String::from_utf8_lossy(&self.bytes[..len]).into()
    }

    /// Without the quotes around text.
    pub(crate) fn plain_text(&self) -> String {
        match self.of {
            Type::Str => self.text() + self.cut_mark(),
            Type::Char => self.character().into(),
            _ => self.to_string(),
        }
    }

    pub(crate) fn is_number(&self) -> bool {
        use Type::*;
        matches!(self.of, Unsigned | Signed | U128 | I128 | F32 | F64 | Pointer)
    }

    /// How this number compares with the one in `text`; `None` if that is none.
    pub(crate) fn compare(&self, text: &str) -> Option<Ordering> {
        let (bits, text) = (self.bits(), text.replace('_', ""));
        let exactly = match self.of {
            Type::F32 => return f32::from_bits(bits as u32).partial_cmp(&text.parse().ok()?),
            Type::F64 => None,
            Type::Signed => text.parse().ok().map(|it| i128::from(bits as i64).cmp(&it)),
            Type::I128 => text.parse().ok().map(|it| (bits as i128).cmp(&it)),
            _ => text
                .strip_prefix("0x")
                .map_or(text.parse(), |hex| u128::from_str_radix(hex, 16))
                .ok()
                .map(|it| bits.cmp(&it)),
        };
        exactly.or_else(|| self.to_string().parse::<f64>().ok()?.partial_cmp(&text.parse().ok()?))
    }

    /// The value's type, and its bits if it is no longer than a word.
    pub(crate) fn as_word(&self) -> (Type, u64) {
        (self.of, self.bits() as u64)
    }

    fn cut_mark(&self) -> &'static str {
        if self.is_cut { "…" } else { "" }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let bits = self.bits();
        match self.of {
            Type::Unsigned | Type::U128 => write!(f, "{bits}"),
            Type::Signed => write!(f, "{}", bits as i64),
            Type::I128 => write!(f, "{}", bits as i128),
            Type::F32 => write!(f, "{:?}", f32::from_bits(bits as u32)),
            Type::F64 => write!(f, "{:?}", f64::from_bits(bits as u64)),
            Type::Bool => write!(f, "{}", bits != 0),
            Type::Char => write!(f, "{:?}", self.character()),
            Type::Pointer => write!(f, "{bits:#x}"),
            Type::Unit => f.write_str("()"),
            Type::None => f.write_str("None"),
            Type::Err => f.write_str("Err"),
            Type::Str => write!(f, "{:?}{}", self.text(), self.cut_mark()),
            Type::Bytes => write!(f, "b\"{}\"{}", self.bytes.escape_ascii(), self.cut_mark()),
        }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let bits = self.bits();
        let (single, double) = (f32::from_bits(bits as u32), f64::from_bits(bits as u64));
        match self.of {
            Type::Unsigned => to.serialize_u64(bits as u64),
            Type::Signed => to.serialize_i64(bits as i64),
            Type::F32 if single.is_finite() => to.serialize_f32(single),
            Type::F64 if double.is_finite() => to.serialize_f64(double),
            Type::Bool => to.serialize_bool(bits != 0),
            Type::Char => to.serialize_char(self.character()),
            Type::Unit | Type::None => to.serialize_none(),
            Type::Str => to.serialize_str(&(self.text() + self.cut_mark())),
            _ => to.collect_str(self),
        }
    }
}

impl Values {
    /// Each name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Values {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let pairs: Vec<_> = self.iter().map(|(name, value)| format!("{name}={value}")).collect();
        f.write_str(&printable(&pairs.join(", ")))
    }
}

impl Serialize for Values {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.iter())
    }
}
