//! A value as the client has it.

use std::fmt;

use luge_format::printable;

/// One of the values that a row is keyed by, or that is printed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Integer(i128),
    /// The bits of a float.
    Real(u64),
    Bool(bool),
    Char(char),
    Pointer(u64),
    Text(String),
    /// The names of the open calls, outermost first.
    Stack(Vec<String>),
}

impl Key {
    pub fn integer(&self) -> Option<i128> {
        match *self {
            Self::Integer(number) => Some(number),
            Self::Bool(flag) => Some(flag.into()),
            Self::Char(character) => Some(u32::from(character).into()),
            Self::Pointer(address) => Some(address.into()),
            _ => None,
        }
    }

    pub fn real(&self) -> Option<f64> {
        if let Self::Real(bits) = self {
            Some(f64::from_bits(*bits))
        } else {
            self.integer().map(|it| it as f64)
        }
    }
}

/// The text is safe for a terminal.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Integer(number) => write!(f, "{number}"),
            Self::Real(bits) => write!(f, "{:?}", f64::from_bits(*bits)),
            Self::Bool(flag) => write!(f, "{flag}"),
            Self::Char(character) => f.write_str(&printable(&character.to_string())),
            Self::Pointer(address) => write!(f, "{address:#x}"),
            Self::Text(text) => f.write_str(&printable(text)),
            Self::Stack(frames) => f.write_str(&printable(&frames.join(" > "))),
        }
    }
}
