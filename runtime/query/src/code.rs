//! Bytecode: what a client sends. Nothing in it is trusted until [`Query::new`](crate::Query::new).

use luge_format::{Cursor, Sink};

use crate::aggregate::Aggregator;
pub use crate::value::{Binary, Unary};
use crate::value::{Kind, Value};

pub const REGISTERS: usize = 32;
pub const MAX_INSTRUCTIONS: usize = 4096;
pub const MAX_KEYS: usize = 8;
/// The limit for each of these: variables, aggregates, names of values, statics, and the clauses of one probe.
pub const MAX_NAMES: usize = 64;
pub const MAX_TEXT_BYTES: usize = 1024;
pub const MAX_SITES: usize = 1 << 18;
/// More than fit in the source of a program.
const MAX_SELECTORS: usize = 1 << 16;
pub const LEAST_TICK_NS: u64 = 10_000_000;
/// The limit for a whole encoded program.
pub const MAX_BYTES: u32 = 8 << 20;

numbered! {
    /// What an [`Instruction`] does. *The list* is the `c` registers from `b` on.
    pub enum Op {
        /// `a = constants[x]`
        Constant,
        /// `a` = the [`Builtin`] `d`
        Builtin,
        /// `a` = the event's value whose name has the number `x`
        Argument,
        /// `a = statics[x]`
        Static,
        /// `a = b`
        Move,
        /// `a = d b`
        Unary,
        /// `a = b d c`
        Binary,
        /// Passes over the next `x` instructions.
        Skip,
        SkipIfFalse,
        SkipIfTrue,
        /// `a = variables[x][the list]`
        Load,
        /// `variables[x][the list] = a`
        Store,
        /// `variables[x][the list] d= a`, in one step
        Update,
        /// Adds `a` to `aggregates[x][the list]`. A count has no `a`.
        Aggregate,
        /// Has the client take its action `x`, with the list.
        Output,
        /// Fires the flight recorder, for the reason `a`.
        Snapshot,
        Exit,
    }
}

numbered! {
    pub enum Builtin { Func, Caller, Stack, Depth, Duration, Now, Pid, Tid, Thread, Channel, Level, Message }
}

/// An instruction is sent as one word: a byte for each field up to `d`, one that is reserved, and `x`. A field
/// that its `op` does not use is reserved too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(align(8))]
pub struct Instruction {
    pub op: Op,
    pub a: u8,
    pub b: u8,
    pub c: u8,
    pub d: u8,
    pub x: u16,
}

impl Instruction {
    pub fn word(self) -> u64 {
        let [low, high] = self.x.to_le_bytes();
        u64::from_le_bytes([self.op as u8, self.a, self.b, self.c, self.d, 0, low, high])
    }

    pub fn from_word(word: u64) -> Option<Self> {
        let [op, a, b, c, d, 0, low, high] = word.to_le_bytes() else { return None };
        Some(Self { op: Op::from_number(op)?, a, b, c, d, x: u16::from_le_bytes([low, high]) })
    }
}

/// The kinds of probe, as bits.
pub mod probe {
    pub const ENTRY: u8 = 1;
    pub const RETURN: u8 = 2;
    pub const LOG: u8 = 4;
    pub const TIMER: u8 = 8;
    pub const POLL: u8 = 16;
    pub const ALL: u8 = ENTRY | RETURN | LOG | TIMER | POLL;
}

/// A probe that names functions or channels by a glob.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector {
    /// One of [`probe`].
    pub kind: u8,
    pub glob: String,
    pub clause: u16,
}

/// A clause's instructions follow those of the clause before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clause {
    pub len: u16,
    /// The kinds of [`probe`] that may run the clause.
    pub probes: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timer {
    Begin,
    End,
    EveryNs(u64),
}

/// A function or a channel.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Site {
    pub is_channel: bool,
    pub is_async: bool,
    /// The place of the function or channel in the process's catalog.
    pub place: u32,
    /// The clauses of each probe, at [`Site::ON_ENTRY`], [`Site::ON_RETURN`] and [`Site::ON_POLL`].
    pub clauses: [Vec<u16>; 3],
    /// For each name of a value, its position among the arguments, or [`Site::RESULT`] plus that among the results.
    pub value_positions: Vec<u8>,
}

impl Site {
    pub const RESULT: u8 = 0x80;
    pub const NO_VALUE: u8 = 0xff;

    /// A channel has the clauses of its messages here.
    pub const ON_ENTRY: usize = 0;
    pub const ON_RETURN: usize = 1;
    pub const ON_POLL: usize = 2;

    /// Which of a site's lists has the clauses of that kind of [`probe`].
    pub(crate) fn list_for(kind: u8) -> usize {
        match kind {
            probe::RETURN => Self::ON_RETURN,
            probe::POLL => Self::ON_POLL,
            _ => Self::ON_ENTRY,
        }
    }

    pub fn has_clauses(&self) -> bool {
        self.clauses.iter().any(|list| !list.is_empty())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bytecode {
    pub code: Vec<u64>,
    pub clauses: Vec<Clause>,
    pub constants: Vec<Value>,
    pub texts: Vec<String>,
    pub aggregates: Vec<Aggregator>,
    /// A bit for each variable of which every thread has its own.
    pub thread_locals: u64,
    /// The place of each static in the process's catalog.
    pub statics: Vec<u32>,
    /// Each timer, with the number of its clause.
    pub timers: Vec<(Timer, u16)>,
    pub sites: Vec<Site>,
    /// The probes and the names of values, such as `args.key`, by which a [`Binder`](crate::Binder)
    /// makes more sites.
    pub selectors: Vec<Selector>,
    pub value_names: Vec<String>,
}

fn put_list<T>(out: &mut Vec<u8>, items: &[T], put: impl Fn(&mut Vec<u8>, &T)) {
    out.put_number(items.len() as u64);
    items.iter().for_each(|item| put(out, item));
}

fn put_all(out: &mut Vec<u8>, numbers: &[u64]) {
    numbers.iter().for_each(|&number| out.put_number(number));
}

impl Bytecode {
    pub fn encode(&self, out: &mut Vec<u8>) {
        put_list(out, &self.code, |out, &word| out.put_number(word));
        put_list(out, &self.clauses, |out, it| put_all(out, &[it.len.into(), it.probes.into()]));
        put_list(out, &self.constants, |out, it| put_all(out, &[it.kind as u64, it.bits]));
        put_list(out, &self.texts, |out, text| out.put_bytes(text.as_bytes()));
        put_list(out, &self.aggregates, |out, it| put_all(out, &it.numbers()));
        out.put_number(self.thread_locals);
        put_list(out, &self.statics, |out, &place| out.put_number(place.into()));
        put_list(out, &self.timers, |out, &(timer, clause)| {
            let number = match timer {
                Timer::Begin => 0,
                Timer::End => 1,
                Timer::EveryNs(ns) => ns,
            };
            put_all(out, &[number, clause.into()]);
        });
        put_list(out, &self.sites, |out, site| {
            put_all(out, &[site.is_channel.into(), site.is_async.into(), site.place.into()]);
            for clauses in &site.clauses {
                put_list(out, clauses, |out, &number| out.put_number(number.into()));
            }
            out.put_bytes(&site.value_positions);
        });
        put_list(out, &self.selectors, |out, selector| {
            put_all(out, &[selector.kind.into(), selector.clause.into()]);
            out.put_bytes(selector.glob.as_bytes());
        });
        put_list(out, &self.value_names, |out, name| out.put_bytes(name.as_bytes()));
    }

    pub fn decode(from: &mut Cursor) -> Option<Self> {
        let timer = |number| match number {
            0 => Timer::Begin,
            1 => Timer::End,
            ns => Timer::EveryNs(ns),
        };
        let site = |from: &mut Cursor| {
            let (is_channel, is_async, place) = (from.flag()?, from.flag()?, from.small()?);
            let mut clause_list = || list(from, MAX_NAMES, Cursor::small);
            let clauses = [clause_list()?, clause_list()?, clause_list()?];
            Some(Site {
                is_channel,
                is_async,
                place,
                clauses,
                value_positions: from.bytes()?.into(),
            })
        };
        let many = MAX_INSTRUCTIONS;
        let decoded = Self {
            code: list(from, many, Cursor::number)?,
            clauses: list(from, many, |from| {
                Some(Clause { len: from.small()?, probes: from.small()? })
            })?,
            constants: list(from, many, |from| {
                Some(Value { kind: Kind::from_number(from.small()?)?, bits: from.number()? })
            })?,
            texts: list(from, many, |from| from.str().map(String::from))?,
            aggregates: list(from, MAX_NAMES, Aggregator::decode)?,
            thread_locals: from.number()?,
            statics: list(from, MAX_NAMES, Cursor::small)?,
            timers: list(from, MAX_NAMES, |from| Some((timer(from.number()?), from.small()?)))?,
            sites: list(from, MAX_SITES, site)?,
            selectors: list(from, MAX_SELECTORS, |from| {
                Some(Selector { kind: from.small()?, clause: from.small()?, glob: from.text()? })
            })?,
            value_names: list(from, MAX_NAMES, Cursor::text)?,
        };
        from.0.is_empty().then_some(decoded)
    }
}

fn list<'a, T>(
    from: &mut Cursor<'a>,
    most: usize,
    item: impl Fn(&mut Cursor<'a>) -> Option<T>,
) -> Option<Vec<T>> {
    let mut items = Vec::new();
    for _ in 0..from.small().filter(|&len| len <= most)? {
        items.push(item(from)?);
    }
    Some(items)
}
