//! The talk about one query. The process sends its [`Catalog`], the client a budget and bytecode, and
//! the process then [`Report`]s until the last. Each travels as a reply of the control protocol.

use luge_format::{Cursor, Sink};

/// What a process has to be asked about.
#[derive(Clone, Debug, Default)]
pub struct Catalog<'a> {
    /// The payload of a functions block.
    pub functions: &'a [u8],
    pub channels: Vec<&'a str>,
    pub statics: Vec<&'a str>,
    pub takes_snapshots: bool,
}

impl<'a> Catalog<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_bytes(self.functions);
        for names in [&self.channels, &self.statics] {
            out.put_number(names.len() as u64);
            names.iter().for_each(|name| out.put_bytes(name.as_bytes()));
        }
        out.put_number(self.takes_snapshots.into());
        out
    }

    pub fn decode(body: &'a [u8]) -> Option<Self> {
        let from = &mut Cursor(body);
        let (functions, channels, statics) =
            (from.bytes()?, from.list(Cursor::str)?, from.list(Cursor::str)?);
        Some(Self { functions, channels, statics, takes_snapshots: from.flag()? })
    }
}

numbered! {
    /// The first byte of a report, and what follows it.
    pub enum Report {
        /// The probes are on.
        Armed,
        /// UTF-8.
        Warning,
        /// One thread's [`Table`](crate::Table).
        Table,
        /// Every thread's table has been sent. The number of events that were lost meanwhile.
        Round,
        /// The number of a site that the budget has switched off.
        Shed,
        Last,
    }
}
