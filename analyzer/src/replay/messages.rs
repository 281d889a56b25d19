//! All messages in one order. Only the blocks that overlap in time are in memory together.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fmt::{self, Write};

use luge_format::Ticks;
use luge_format::message::{Form, Message, Messages, Statement, Text, Value, Writer};
use rustc_hash::FxHashSet;

use crate::trace::{BlackBox, BlockReader, Channel, MessageBlock, Part, Process};
use crate::{Error, Trace};

/// Widths can make far more text of a message than it has bytes.
const MAX_TEXT_BYTES: usize = 1 << 20;

/// A message, with what it takes to show it.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    pub black_box: &'a BlackBox,
    pub channel: &'a str,
    pub message: Message<'a>,
}

/// The value that a message gives a counter.
pub struct Sample<'a> {
    /// With its channel's.
    pub name: String,
    pub unit: &'a str,
    pub value: Number,
}

#[derive(Clone, Copy)]
pub enum Number {
    Whole(i128),
    Real(f64),
}

impl Number {
    pub fn whole(self) -> Option<i64> {
        match self {
            Self::Whole(number) => number.try_into().ok(),
            Self::Real(_) => None,
        }
    }

    pub fn real(self) -> f64 {
        match self {
            Self::Whole(number) => number as f64,
            Self::Real(number) => number,
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Whole(number) => number.fmt(f),
            Self::Real(number) => write!(f, "{number:?}"),
        }
    }
}

struct Limited(String);

impl Write for Limited {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_TEXT_BYTES { Err(fmt::Error) } else { Ok(()) }
    }
}

impl<'a> Found<'a> {
    pub fn statement(&self) -> Option<Statement<'a>> {
        self.black_box.statement(self.message.statement)
    }

    pub fn level_name(&self) -> &'static str {
        self.statement().map_or("?", |it| it.level.word())
    }

    pub fn text(&self) -> String {
        let mut text = Limited(String::new());
        let whole = write!(text, "{}", Text(&self.message, &|id| self.black_box.statement(id)));
        text.0 + if whole.is_ok() { "" } else { "…" }
    }

    pub fn sample(&self) -> Option<Sample<'a>> {
        let statement = self.statement().filter(|it| it.form == Form::Counter)?;
        let value = match self.message.values.into_iter().next()? {
            Value::Unsigned(number) => Number::Whole(number.try_into().ok()?),
            Value::Signed(number, _) => Number::Whole(number),
            // By way of text, so that 0.1 stays 0.1.
            Value::F32(number) => Number::Real(number.to_string().parse().ok()?),
            Value::F64(number) => Number::Real(number),
            _ => return None,
        };
        Some(Sample {
            name: format!("{}.{}", self.channel, statement.name()),
            unit: statement.detail,
            value,
        })
    }
}

/// A block that has been read, from its next message on.
struct Cursor<'a> {
    channel: &'a str,
    bytes: Box<[u8]>,
    writer: Writer,
    remaining: usize,
}

impl Cursor<'_> {
    fn messages(&self) -> Messages<'_> {
        Messages::resume(self.writer, &self.bytes[self.bytes.len() - self.remaining..])
    }
}

/// One process's messages, by its processors' clock, which no change of the date disturbs.
struct Run<'a> {
    process: &'a Process,
    black_box: &'a BlackBox,
    threads: FxHashSet<u32>,
    /// The latest first.
    unread: Vec<(&'a str, &'a MessageBlock)>,
    cursors: Vec<Cursor<'a>>,
    free: Vec<usize>,
    /// The time of each cursor's next message, and its place.
    heads: BinaryHeap<Reverse<(Ticks, usize)>>,
}

impl<'a> Run<'a> {
    fn new(part: &Part<'a>, takes: &dyn Fn(&Channel) -> bool) -> Option<Self> {
        let (process, window) = (part.process, &part.process.message_window);
        let black_box = process.black_box.as_deref()?;
        let channels = black_box.channels.values().filter(|it| takes(it));
        let blocks = channels.flat_map(|it| it.blocks.iter().map(|block| (it.name(), block)));
        let mut unread: Vec<_> =
            blocks.filter(|(_, it)| it.first < window.end && it.last >= window.start).collect();
        unread.sort_by_key(|(_, block)| Reverse(block.first));
        let threads = part.threads.iter().map(|it| it.tid).collect();
        let (cursors, free, heads) = Default::default();
        Some(Self { process, black_box, threads, unread, cursors, free, heads })
    }

    fn queue(&mut self, place: usize) {
        match self.cursors[place].messages().next() {
            Some(next) => self.heads.push(Reverse((next.time, place))),
            None => self.free.push(place),
        }
    }

    fn peek(&self) -> Option<Found<'_>> {
        let cursor = &self.cursors[self.heads.peek()?.0.1];
        let message = cursor.messages().next()?;
        Some(Found { black_box: self.black_box, channel: cursor.channel, message })
    }

    /// Reads each block that may have the next message, and returns that one's time of day.
    fn prepare(&mut self, reader: &mut BlockReader) -> Result<Option<u64>, Error> {
        while let Some((channel, block)) =
            self.unread.pop_if(|it| self.heads.peek().is_none_or(|head| it.1.first <= head.0.0))
        {
            let bytes = Box::from(reader.read(&block.place)?);
            let remaining = Messages::of_block(&bytes).map_or(0, |it| it.1.remaining());
            let cursor = Cursor { channel, bytes, writer: Writer::default(), remaining };
            let place = self.free.pop().unwrap_or(self.cursors.len());
            self.cursors.splice(place..self.cursors.len().min(place + 1), [cursor]);
            self.queue(place);
        }
        Ok(self.peek().map(|found| found.message.wall_ns()))
    }

    fn advance(&mut self) {
        let Some(Reverse((_, place))) = self.heads.pop() else { return };
        let cursor = &mut self.cursors[place];
        let mut messages = cursor.messages();
        let writer = messages.next().map(|it| it.writer).unwrap_or_default();
        (cursor.remaining, cursor.writer) = (messages.remaining(), writer);
        self.queue(place);
    }
}

pub type Visit<'a, 'b> = &'b mut dyn FnMut(&'a Process, Found) -> Result<(), Error>;

/// Shows `visit` each message of the trace's threads, in the channels that it `takes`.
pub fn for_each<'a>(
    trace: &'a Trace,
    takes: &dyn Fn(&Channel) -> bool,
    visit: Visit<'a, '_>,
) -> Result<(), Error> {
    let mut runs: Vec<_> = trace.parts().iter().filter_map(|it| Run::new(it, takes)).collect();
    let (mut reader, mut heads) = (trace.block_reader(), BinaryHeap::new());
    for (place, run) in runs.iter_mut().enumerate() {
        heads.extend(run.prepare(&mut reader)?.map(|wall_ns| Reverse((wall_ns, place))));
    }
    while let Some(mut head) = heads.peek_mut() {
        let run = &mut runs[head.0.1];
        let is_selected = |Found { message, .. }: &Found| {
            run.threads.contains(&message.writer.tid)
                && run.process.message_window.contains(&message.time)
        };
        run.peek().filter(is_selected).map(|found| visit(run.process, found)).transpose()?;
        run.advance();
        match run.prepare(&mut reader)? {
            Some(wall_ns) => head.0.0 = wall_ns,
            None => _ = PeekMut::pop(head),
        }
    }
    Ok(())
}
