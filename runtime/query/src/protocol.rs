//! The messages about one query. The process sends its [`Catalog`], the client a budget and bytecode, and
//! the process then [`Report`]s until the last. Each travels as a reply of the control protocol.
//!
//! A forked child of a launched process has its parent's query already, and only reports.

use std::path::{Path, PathBuf};

use luge_format::{Cursor, Sink};

/// The last number of a catalog. The version changes when bytecode or reports do.
const VERSION: u64 = 2;

/// What a process has to be asked about.
#[derive(Clone, Debug, Default)]
pub struct Catalog<'a> {
    /// The payload of a functions block.
    pub functions: &'a [u8],
    pub channels: Vec<&'a str>,
    pub statics: Vec<&'a str>,
    pub takes_snapshots: bool,
    /// The number by which forked children will say whose query they have, or zero in a process
    /// that the client did not launch.
    pub family: u64,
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
        out.put_number(self.family);
        out.put_number(VERSION);
        out
    }

    pub fn decode(body: &'a [u8]) -> Option<Self> {
        let from = &mut Cursor(body);
        let (functions, channels, statics) =
            (from.bytes()?, from.list(Cursor::str)?, from.list(Cursor::str)?);
        let (takes_snapshots, family) = (from.flag()?, from.number()?);
        let catalog = Self { functions, channels, statics, takes_snapshots, family };
        (from.number()? == VERSION).then_some(catalog)
    }
}

/// Where the client that launched a command, and listens at `socket`, listens for forked children.
pub fn socket_for_children(socket: &Path) -> PathBuf {
    socket.with_extension("children")
}

/// The file that a launched process makes when the client at `socket` does not answer, so that the
/// command's other processes need not wait too. The client removes it when it runs again.
pub fn stall_marker(socket: &Path) -> PathBuf {
    socket.with_extension("stalled")
}

numbered! {
    /// The first byte of a report, and what follows it.
    pub enum Report {
        /// The probes are on. The least that the clock advances by follows, in nanoseconds, if the process knows it.
        Armed,
        /// A warning for the user, in UTF-8.
        Warning,
        /// One thread's [`Table`](crate::Table).
        Table,
        /// Every thread's table has been sent.
        Round,
        /// The numbers of the sites that the budget has switched off.
        Shed,
        Last,
        /// A [`Loss`], and how many of those there have been since the last such report.
        Lost,
        /// A [`Gap`], and UTF-8 that says what it is about.
        Gap,
        /// The name of the next site, which is in a library that has been loaded since the start.
        /// Before it, whether the function is async.
        Site,
        /// A forked child's first report, once a probe fires there: its [`Catalog::family`].
        Forked,
        /// A forked child has reported all so far, and will report its next event at once. So nothing
        /// is missing if this is the last that comes from it.
        Settled,
    }
}

numbered! {
    /// Why an event or its result was lost.
    pub enum Loss {
        /// A signal handler, or the C library on luge's behalf, made the call while a probe ran.
        Reentered,
        /// The thread could not get memory for its state, or was one too many.
        NoMemory,
        /// A server was stopped for long while it took the thread's results.
        ServerStopped,
        /// A message found no free slot in its channel.
        ChannelBusy,
        /// A call of an import found no record to keep its return address in.
        NoImportRecord,
        /// Outputs that were dropped because the client was far behind.
        UnreadOutput,
        /// Rows of aggregates that were dropped because the client was far behind.
        UnreadRow,
    }
}

numbered! {
    /// A kind of code or process that a query does not cover.
    pub enum Gap {
        /// An object whose sleds cannot be used.
        Object,
        /// A function whose sleds could not be patched.
        Function,
        /// A library that was loaded without telling luge.
        LateLibrary,
        /// A function whose sleds were off for an instant, as a handler came or went.
        Disturbed,
        /// A forked child that could not report.
        Child,
        /// A thread that was still inside a probe at the end.
        StuckThread,
        /// A process that ended without its last report.
        CutShort,
        /// A process that the query was never armed in.
        NotAsked,
        /// A process that ran on after the command had ended.
        Outlived,
    }
}
