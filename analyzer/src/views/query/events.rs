//! One thread's stored records, as the events that a query's machine takes.

use std::collections::VecDeque;

use luge_format::Ticks;
use luge_format::record::{self, Outcome, Record, Records};
use luge_query::{Machine, Poll};

use crate::Error;
use crate::replay::{Call, Entry, Pass, Visitor};
use crate::trace::{BlockReader, Process, Thread};
use luge_format::stack::MAX_OPEN_CALLS;

enum Event {
    Enter(u32, Ticks, Poll),
    Values(u32, Vec<u8>),
    Exit(u32, Ticks, Poll),
    /// Blocks are missing.
    Gap,
}

/// A symbol's site, if it has one, and whether it is async.
pub type Sites = [(Option<u32>, bool)];

/// A place in a block's records.
#[derive(Clone, Copy)]
enum Bookmark {
    /// If the block `follows` the one before, its list of open calls is skipped.
    Start { follows: bool },
    /// So many bytes before its end.
    Remaining(usize),
}

pub struct Events<'a> {
    pub process: &'a Process,
    pub thread: &'a Thread,
    sites: &'a Sites,
    /// How many blocks have been read. The checkpoint's tail comes after the last.
    read: usize,
    /// Where to go on in the last of those blocks, if only a part of it has been decoded.
    bookmark: Option<Bookmark>,
    now: Ticks,
    /// The site of each open call.
    open: Vec<Option<u32>>,
    poll: Poll,
    /// When each future's first poll began, which only its exit tells.
    births: VecDeque<Ticks>,
    waiting: VecDeque<(Ticks, Event)>,
}

struct Births(Vec<Ticks>);

impl Visitor for Births {
    type Mark = ();

    fn enter(&mut self, _: &Entry, _: Option<()>) {}

    fn leave(&mut self, call: &Call, (): ()) {
        self.0.extend(call.poll.map(|it| it.0.born).filter(|&it| it == call.start));
    }
}

impl<'a> Events<'a> {
    pub fn new(
        pass: &Pass,
        process: &'a Process,
        thread: &'a Thread,
        sites: &'a Sites,
    ) -> Result<Self, Error> {
        let mut births = Births(Vec::new());
        if sites.iter().any(|it| it.0.is_some() && it.1) {
            pass.every_call(process, thread, &mut births)?;
            births.0.sort();
            births.0.shrink_to_fit();
        }
        let (open, waiting) = Default::default();
        Ok(Self {
            process,
            thread,
            sites,
            read: 0,
            bookmark: None,
            now: Ticks(0),
            open,
            poll: Poll::Whole,
            births: births.0.into(),
            waiting,
        })
    }

    /// No event that is left is earlier.
    pub fn next_time(&self) -> Option<Ticks> {
        let tail =
            self.thread.checkpoint.as_ref().filter(|_| self.read == self.thread.blocks.len());
        let unread = self.thread.blocks.get(self.read).map(|it| it.time).or(tail.map(|it| it.time));
        self.waiting.front().map(|it| it.0).or(self.bookmark.map(|_| self.now)).or(unread)
    }

    pub fn has_begun(&self) -> bool {
        self.read > 0
    }

    /// Frees its buffers, once no event is left.
    pub fn free(&mut self) {
        (self.open, self.births, self.waiting) = Default::default();
    }

    /// Whether a decoded event is waiting.
    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Gives `machine` the event that is waiting.
    pub fn feed(&mut self, machine: &mut Machine) {
        match self.waiting.pop_front().map(|it| it.1) {
            Some(Event::Enter(site, time, poll)) => machine.enter(site, time, poll, 0),
            Some(Event::Values(site, records)) => machine.values(site, &records),
            Some(Event::Exit(site, time, poll)) => machine.exit(site, time, poll, 0),
            Some(Event::Gap) => machine.own.forget(&|_| true),
            None => {}
        }
    }

    /// Decodes about `batch` more events.
    pub fn read_on(&mut self, reader: &mut BlockReader, batch: usize) -> Result<(), Error> {
        self.waiting.shrink_to_fit();
        let Some(bookmark) = self.bookmark.take().or_else(|| self.begin_block()) else {
            return Ok(());
        };
        let thread = self.thread;
        let payload = match (thread.blocks.get(self.read - 1), &thread.checkpoint) {
            (Some(block), _) => reader.read(block)?,
            (None, Some(checkpoint)) => &checkpoint.state.tail,
            (None, None) => &[],
        };
        let mut records = Records::new(payload);
        match bookmark {
            Bookmark::Start { follows: true } => crate::replay::skip_to_innermost(&mut records),
            Bookmark::Start { follows: false } => {}
            Bookmark::Remaining(bytes) => records = Records::new(&payload[payload.len() - bytes..]),
        }
        self.decode(records, batch);
        Ok(())
    }

    /// Moves on to the next block, or to the checkpoint's tail if that continues the last block.
    fn begin_block(&mut self) -> Option<Bookmark> {
        let thread = self.thread;
        let before = self.read.checked_sub(1).map(|it| thread.blocks[it].sequence);
        self.read += 1;
        let Some(block) = thread.blocks.get(self.read - 1) else {
            self.now = thread.checkpoint.as_ref().filter(|it| Some(it.sequence) == before)?.time;
            return Some(Bookmark::Start { follows: true });
        };
        let follows = before.is_some_and(|it| it.checked_add(1) == Some(block.sequence))
            && self.now == block.time;
        self.now = block.time;
        if !follows && before.is_some() {
            self.open.clear();
            self.waiting.push_back((self.now, Event::Gap));
        }
        Some(Bookmark::Start { follows })
    }

    /// Decodes `records` until about `batch` events are waiting.
    fn decode(&mut self, mut records: Records, batch: usize) {
        loop {
            let remaining = records.remaining_bytes();
            let Some(record) = records.next() else { return };
            // A call's values must stay together.
            if self.waiting.len() >= batch && !matches!(record, Record::Value { .. }) {
                self.bookmark = Some(Bookmark::Remaining(remaining));
                return;
            }
            let event = match record {
                Record::Enter { id, delta } => {
                    self.now.0 = self.now.0.wrapping_add(delta.into());
                    while self.births.front().is_some_and(|&it| it < self.now) {
                        self.births.pop_front();
                    }
                    let is_later_poll = self.site(id).1 && self.births.front() != Some(&self.now);
                    self.enter(id, self.now, if is_later_poll { Poll::Other } else { Poll::Whole })
                }
                Record::Open { id, start } => self.enter(id, start, Poll::Other),
                Record::Exit { id, delta } => {
                    self.now.0 = self.now.0.wrapping_add(delta.into());
                    let poll = std::mem::replace(&mut self.poll, Poll::Whole);
                    self.leave(id, poll)
                }
                Record::Abandon { id } => self.leave(id, Poll::Other),
                Record::Value { slot, of, bytes, cut } => {
                    let head = record::value(slot, of as u8, bytes.len() as u8, cut).to_le_bytes();
                    self.value(
                        [&head, bytes, &[0; 8][..bytes.len().next_multiple_of(8) - bytes.len()]]
                            .concat(),
                    )
                }
                other => {
                    match other {
                        Record::Time(time) => self.now = time,
                        Record::Future { outcome: Outcome::Ready, future, .. } => {
                            self.poll = Poll::Ready(future.born)
                        }
                        // As in a live process, a call that has no exit fires no `return:`.
                        Record::Future { outcome: Outcome::Pending, .. } | Record::Guess => {
                            self.poll = Poll::Other
                        }
                        _ => {}
                    }
                    None
                }
            };
            self.waiting.extend(event.map(|it| (self.now, it)));
        }
    }

    fn site(&self, id: u32) -> (Option<u32>, bool) {
        self.sites[self.process.ids.symbol_index(id)]
    }

    fn enter(&mut self, id: u32, start: Ticks, poll: Poll) -> Option<Event> {
        let site = self.site(id).0;
        self.open.extend((self.open.len() <= MAX_OPEN_CALLS).then_some(site));
        Some(Event::Enter(site?, start, poll))
    }

    fn leave(&mut self, id: u32, poll: Poll) -> Option<Event> {
        self.open.pop();
        Some(Event::Exit(self.site(id).0?, self.now, poll))
    }

    /// A call's arguments must come together.
    fn value(&mut self, record: Vec<u8>) -> Option<Event> {
        let site = (*self.open.last()?)?;
        let Some((_, Event::Values(_, records))) = self.waiting.back_mut() else {
            return Some(Event::Values(site, record));
        };
        records.extend(record);
        None
    }
}
