//! All messages in one order. Only the blocks that overlap in time are in memory together.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fmt::{self, Write};

use luge_format::Ticks;
use luge_format::message::{Form, Message, Messages, Statement, Text, Value, Writer};
use rustc_hash::FxHashSet;

use crate::trace::{BlackBox, BlockReader, Channel, MessageBlock, Process, SelectedProcess};
use crate::{Error, Trace};

/// Widths can make far more text of a message than it has bytes.
const MAX_TEXT_BYTES: usize = 1 << 20;

/// A message, with what it takes to show it.
#[derive(Clone, Copy)]
pub struct LoggedMessage<'a> {
    pub black_box: &'a BlackBox,
    pub channel: &'a str,
    pub message: Message<'a>,
}

/// The value that a message gives a counter.
pub struct Sample<'a> {
    /// The channel's name and the counter's.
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

struct LimitedText(String);

impl Write for LimitedText {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_TEXT_BYTES { Err(fmt::Error) } else { Ok(()) }
    }
}

impl<'a> LoggedMessage<'a> {
    pub fn statement(&self) -> Option<Statement<'a>> {
        self.black_box.statement(self.message.statement)
    }

    pub fn level_name(&self) -> &'static str {
        self.statement().map_or("?", |it| it.level.word())
    }

    pub fn text(&self) -> String {
        let mut text = LimitedText(String::new());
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
        let name = format!("{}.{}", self.channel, statement.name());
        Some(Sample { name, unit: statement.detail, value })
    }
}

/// A block that has been read, from its next message on.
struct OpenBlock<'a> {
    channel: &'a str,
    bytes: Box<[u8]>,
    writer: Writer,
    remaining: usize,
}

impl OpenBlock<'_> {
    fn messages(&self) -> Messages<'_> {
        Messages::resume(self.writer, &self.bytes[self.bytes.len() - self.remaining..])
    }
}

/// One process's messages, by its processors' clock, which no change of the date disturbs.
struct ProcessMessages<'a> {
    process: &'a Process,
    black_box: &'a BlackBox,
    threads: FxHashSet<u32>,
    /// The latest first.
    unread: Vec<(&'a str, &'a MessageBlock)>,
    open_blocks: Vec<OpenBlock<'a>>,
    free: Vec<usize>,
    /// The time of each open block's next message, and the block's index.
    heads: BinaryHeap<Reverse<(Ticks, usize)>>,
}

impl<'a> ProcessMessages<'a> {
    fn new(
        trace: &Trace,
        selected: &SelectedProcess<'a>,
        takes: &dyn Fn(&Channel) -> bool,
    ) -> Option<Self> {
        let (process, mut window) = (selected.process, selected.process.message_window.clone());
        if let Some(near) = trace.read_ns.as_ref().map(|time_ns| process.moments(time_ns)) {
            window = window.start.max(near.start)..window.end.min(near.end);
        }
        let black_box = process.black_box.as_deref()?;
        let channels = black_box.channels.values().filter(|it| takes(it));
        let blocks = channels.flat_map(|it| it.blocks.iter().map(|block| (it.name(), block)));
        let mut unread: Vec<_> =
            blocks.filter(|(_, it)| it.first < window.end && it.last >= window.start).collect();
        unread.sort_by_key(|(_, block)| Reverse(block.first));
        let threads = selected.threads.iter().map(|it| it.tid).collect();
        let (open_blocks, free, heads) = Default::default();
        Some(Self { process, black_box, threads, unread, open_blocks, free, heads })
    }

    fn queue(&mut self, index: usize) {
        match self.open_blocks[index].messages().next() {
            Some(next) => self.heads.push(Reverse((next.time, index))),
            None => self.free.push(index),
        }
    }

    fn peek(&self) -> Option<LoggedMessage<'_>> {
        let open = &self.open_blocks[self.heads.peek()?.0.1];
        let message = open.messages().next()?;
        Some(LoggedMessage { black_box: self.black_box, channel: open.channel, message })
    }

    /// Reads each block that may have the next message, and returns that one's time of day.
    fn prepare(&mut self, reader: &mut BlockReader) -> Result<Option<u64>, Error> {
        while let Some((channel, block)) =
            self.unread.pop_if(|it| self.heads.peek().is_none_or(|head| it.1.first <= head.0.0))
        {
            let bytes = Box::from(reader.read(&block.index)?);
            let remaining = Messages::of_block(&bytes).map_or(0, |it| it.1.remaining());
            let open = OpenBlock { channel, bytes, writer: Writer::default(), remaining };
            let index = self.free.pop().unwrap_or(self.open_blocks.len());
            self.open_blocks.splice(index..self.open_blocks.len().min(index + 1), [open]);
            self.queue(index);
        }
        Ok(self.peek().map(|found| found.message.wall_ns()))
    }

    fn advance(&mut self) {
        let Some(Reverse((_, index))) = self.heads.pop() else { return };
        let open = &mut self.open_blocks[index];
        let mut messages = open.messages();
        let writer = messages.next().map(|it| it.writer).unwrap_or_default();
        (open.remaining, open.writer) = (messages.remaining(), writer);
        self.queue(index);
    }
}

pub type Visit<'a, 'b> = &'b mut dyn FnMut(&'a Process, LoggedMessage) -> Result<(), Error>;

/// Shows `visit` each message of the trace's threads, in the channels that it `takes`.
pub fn for_each<'a>(
    trace: &'a Trace,
    takes: &dyn Fn(&Channel) -> bool,
    visit: Visit<'a, '_>,
) -> Result<(), Error> {
    let mut processes: Vec<_> =
        trace.processes().iter().filter_map(|it| ProcessMessages::new(trace, it, takes)).collect();
    let (mut reader, mut heads) = (trace.block_reader(), BinaryHeap::new());
    for (index, messages) in processes.iter_mut().enumerate() {
        heads.extend(messages.prepare(&mut reader)?.map(|wall_ns| Reverse((wall_ns, index))));
    }
    while let Some(mut head) = heads.peek_mut() {
        let messages = &mut processes[head.0.1];
        let is_selected = |LoggedMessage { message, .. }: &LoggedMessage| {
            messages.threads.contains(&message.writer.tid)
                && messages.process.message_window.contains(&message.time)
        };
        if let Some(found) = messages.peek().filter(is_selected) {
            visit(messages.process, found)?;
        }
        messages.advance();
        match messages.prepare(&mut reader)? {
            Some(wall_ns) => head.0.0 = wall_ns,
            None => _ = PeekMut::pop(head),
        }
    }
    Ok(())
}
