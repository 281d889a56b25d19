//! The part of a message that is the same each time it is logged. That part is stored once, with the first
//! message.

use core::sync::atomic::AtomicU32;

use super::level::Level;

/// The numbers of `luge_format::message::Form`.
#[doc(hidden)]
pub mod form {
    pub const MESSAGE: u8 = 0;
    pub const COUNTER: u8 = 1;
    pub const STRUCT: u8 = 2;
    pub const TUPLE: u8 = 3;
    pub const DURATION: u8 = 4;
    pub const ADDRESS: u8 = 5;
}

/// A `luge_format::message::Statement`, and its id.
#[doc(hidden)]
pub struct Statement {
    /// The statement's id; zero until the statement has been stored.
    pub id: AtomicU32,
    pub form: u8,
    pub level: Level,
    pub line: u32,
    pub file: &'static str,
    pub text: &'static [u8],
    pub detail: &'static str,
}

impl Statement {
    pub const fn new(form: u8, text: &'static [u8], detail: &'static str) -> Self {
        Self { id: AtomicU32::new(0), form, level: Level::Info, line: 0, file: "", text, detail }
    }

    pub const fn message(
        level: Level,
        file: &'static str,
        line: u32,
        template: &'static [u8],
    ) -> Self {
        Self { level, file, line, ..Self::new(form::MESSAGE, template, "") }
    }
}
