//! One thread's stored records, as the events that a query's machine takes.

use std::collections::VecDeque;

use luge_format::Ticks;
use luge_format::record::{self, FutureId, Outcome, Records};
use luge_query::{Machine, Poll};

use crate::Error;
use crate::cursor::{Beginning, Ending, Exit, ExitNote, Handler, RecordCursor, ValueRecord};
use crate::replay::{Call, Entry, Pass, Visitor};
use crate::trace::{BlockReader, Process, Thread};

enum Event {
    Enter {
        site: u32,
        start: Ticks,
        poll: Poll,
    },
    Values {
        site: u32,
        records: Vec<u8>,
    },
    Exit {
        site: u32,
        poll: Poll,
    },
    SpanClosed {
        site: u32,
        span: FutureId,
    },
    /// Blocks are missing.
    Gap,
}

/// What a query needs to know of a symbol.
#[derive(Clone, Copy)]
pub struct SymbolSite {
    /// `None` if the query has no probe for the symbol.
    pub site: Option<u32>,
    pub is_async: bool,
    pub is_span: bool,
}

/// Decodes a thread's events a batch at a time, so that many threads can be merged in little memory.
pub struct ThreadEvents<'a> {
    pub process: &'a Process,
    pub thread: &'a Thread,
    /// How many blocks have been begun. The checkpoint's tail counts as one more after the last.
    begun_blocks: usize,
    /// How many bytes of the current block are left, if decoding has paused in it.
    remaining_bytes: Option<usize>,
    cursor: RecordCursor<Decoder<'a>>,
}

struct Decoder<'a> {
    process: &'a Process,
    sites: &'a [SymbolSite],
    batch: usize,
    /// When each future's first poll began, which only the poll's exit tells.
    first_polls: VecDeque<Ticks>,
    waiting: VecDeque<(Ticks, Event)>,
}

#[derive(Default)]
struct FirstPolls(Vec<Ticks>);

impl Visitor for FirstPolls {
    type CallState = ();

    fn enter(&mut self, _: &Entry, _: Option<()>) {}

    fn leave(&mut self, call: &Call, (): ()) {
        if call.poll.is_some_and(|(future, _)| future.born == call.start) {
            self.0.push(call.start);
        }
    }
}

impl<'a> ThreadEvents<'a> {
    /// `sites` has an entry for each symbol of the trace.
    pub fn new(
        pass: &Pass,
        process: &'a Process,
        thread: &'a Thread,
        sites: &'a [SymbolSite],
    ) -> Result<Self, Error> {
        let mut found = FirstPolls::default();
        if sites.iter().any(|symbol| symbol.site.is_some() && symbol.is_async) {
            pass.every_call(process, thread, &mut found)?;
            found.0.sort();
            found.0.shrink_to_fit();
        }
        let (first_polls, waiting) = (found.0.into(), VecDeque::new());
        let cursor = RecordCursor::new(Decoder { process, sites, batch: 0, first_polls, waiting });
        Ok(Self { process, thread, begun_blocks: 0, remaining_bytes: None, cursor })
    }

    /// A time that no remaining event comes before; `None` if no event remains.
    pub fn next_time(&self) -> Option<Ticks> {
        let Thread { blocks, checkpoint, .. } = self.thread;
        let waiting = self.cursor.handler.waiting.front().map(|&(time, _)| time);
        let paused = self.remaining_bytes.map(|_| self.cursor.now);
        let block = blocks.get(self.begun_blocks).map(|block| block.time);
        let tail = checkpoint.as_ref().filter(|_| self.begun_blocks == blocks.len());
        waiting.or(paused).or(block).or(tail.map(|checkpoint| checkpoint.time))
    }

    pub fn has_begun(&self) -> bool {
        self.begun_blocks > 0
    }

    /// Frees the buffers, once no event remains.
    pub fn free(&mut self) {
        let (first_polls, waiting) = Default::default();
        self.cursor = RecordCursor::new(Decoder { first_polls, waiting, ..self.cursor.handler });
    }

    /// Whether a decoded event is waiting.
    pub fn is_waiting(&self) -> bool {
        !self.cursor.handler.waiting.is_empty()
    }

    /// Gives `machine` the event that is waiting.
    pub fn feed(&mut self, machine: &mut Machine) {
        let Some((time, event)) = self.cursor.handler.waiting.pop_front() else { return };
        match event {
            Event::Enter { site, start, poll } => machine.enter(site, start, poll, 0),
            Event::Values { site, records } => machine.values(site, &records),
            Event::Exit { site, poll } => machine.exit(site, time, poll, 0),
            Event::SpanClosed { site, span } => machine.end_future(site, time, span),
            Event::Gap => machine.thread.forget(&|_| true),
        }
    }

    /// Decodes about `batch` more events.
    pub fn read_on(&mut self, reader: &mut BlockReader, batch: usize) -> Result<(), Error> {
        let cursor = &mut self.cursor;
        cursor.handler.waiting.shrink_to_fit();
        cursor.handler.batch = batch;
        self.begun_blocks += usize::from(self.remaining_bytes.is_none());
        let block = self.thread.blocks.get(self.begun_blocks - 1);
        let (time, payload) = match (block, self.thread.checkpoint_after(cursor.sequence)) {
            (Some(block), _) => (block.time, reader.read(block)?),
            (None, Some(checkpoint)) => (checkpoint.time, &checkpoint.state.tail[..]),
            (None, None) => return Ok(()),
        };
        let records = match (self.remaining_bytes, block) {
            (Some(bytes), _) => Records::new(&payload[payload.len() - bytes..]),
            (None, Some(block)) => cursor.begin_block(block.sequence, time, payload),
            (None, None) => cursor.continue_with(time, payload),
        };
        self.remaining_bytes = cursor.run(records);
        Ok(())
    }
}

impl Handler for Decoder<'_> {
    /// The call's site, if the query probes it.
    type Frame = Option<u32>;

    fn enter(
        &mut self,
        id: u32,
        how: Beginning,
        now: Ticks,
        _: Option<&Option<u32>>,
    ) -> Option<u32> {
        let SymbolSite { site, is_async, .. } = self.sites[self.process.ids.symbol_index(id)];
        let (start, poll) = match how {
            Beginning::Entered => {
                while self.first_polls.front().is_some_and(|&first| first < now) {
                    self.first_polls.pop_front();
                }
                let is_later_poll = is_async && self.first_polls.front() != Some(&now);
                (now, if is_later_poll { Poll::Other } else { Poll::FirstOrNone })
            }
            Beginning::Listed { start } => (start, Poll::Other),
            Beginning::Unlisted => return None,
        };
        self.waiting.push_back((now, Event::Enter { site: site?, start, poll }));
        site
    }

    fn exit(&mut self, site: Option<u32>, exit: Exit, _: Option<&mut Option<u32>>) {
        let Some(site) = site else { return };
        let event = match (exit.ending, exit.note) {
            (Ending::Interrupted, _) => Event::Gap,
            (Ending::Finished, None) => Event::Exit { site, poll: Poll::FirstOrNone },
            (Ending::Finished, Some(ExitNote::Poll(future, Outcome::Ready))) => {
                Event::Exit { site, poll: Poll::Ready(future) }
            }
            (Ending::Finished, Some(ExitNote::Poll(future, _))) => {
                Event::Exit { site, poll: Poll::Pending(future) }
            }
            // As in a live process, a call that has no exit fires no `return:`.
            _ => Event::Exit { site, poll: Poll::Other },
        };
        self.waiting.push_back((exit.time, event));
    }

    fn value(&mut self, site: &Option<u32>, value: ValueRecord, now: Ticks) {
        let (&Some(site), ValueRecord { slot, of, bytes, is_cut }) = (site, value) else { return };
        let mut record =
            record::value(slot, of as u8, bytes.len() as u8, is_cut).to_le_bytes().to_vec();
        record.extend(bytes);
        record.resize(record.len().next_multiple_of(8), 0);
        // The machine takes all of a call's arguments at once.
        match self.waiting.back_mut() {
            Some((_, Event::Values { records, .. })) => records.extend(record),
            _ => self.waiting.push_back((now, Event::Values { site, records: record })),
        }
    }

    fn future_cancelled(&mut self, id: u32, span: FutureId, now: Ticks) {
        let symbol = self.sites[self.process.ids.symbol_index(id)];
        if let Some(site) = symbol.site.filter(|_| symbol.is_span) {
            self.waiting.push_back((now, Event::SpanClosed { site, span }));
        }
    }

    fn is_full(&self) -> bool {
        self.waiting.len() >= self.batch
    }
}
