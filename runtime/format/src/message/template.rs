//! A format string, as `log!` has compiled it: UTF-8, with a [`Placeholder`] after each byte `FF`.

use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, KnownLayout};

const MARK: u8 = 0xff;

#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Placeholder {
    /// The place of its value.
    pub value: u8,
    /// What ends it in a format string, such as `x` or `?`; a space for nothing.
    pub style: u8,
    flags: u8,
    /// `<`, `^`, `>` or a space.
    pub align: u8,
    pub fill: U32,
    pub width: Count,
    pub precision: Count,
}

#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Count {
    /// 0 if there is none, 1 for a number, 2 for the place of a value.
    pub source: u8,
    pub number: U16,
}

impl Placeholder {
    /// `+`, `#`, `0`, and a `?` after the style.
    pub fn flags(&self) -> [bool; 4] {
        [1, 2, 4, 8].map(|bit| self.flags & bit != 0)
    }
}

/// Each run of text, and the placeholder that follows it.
pub fn pieces(mut template: &[u8]) -> impl Iterator<Item = (&str, Option<Placeholder>)> {
    std::iter::from_fn(move || {
        let len = template.iter().position(|&byte| byte == MARK).unwrap_or(template.len());
        let (text, rest) = Some(template).filter(|it| !it.is_empty())?.split_at(len);
        let next = rest.get(1..).and_then(|rest| Placeholder::read_from_prefix(rest).ok());
        template = next.map_or(&[], |(_, rest)| rest);
        Some((str::from_utf8(text).unwrap_or("\u{fffd}"), next.map(|(it, _)| it)))
    })
}
