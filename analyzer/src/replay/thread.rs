//! Rebuilds one thread's calls from its records.

use luge_format::Ticks;
use luge_format::record::{ENTER, FutureId, Outcome, Record, Records, Slot};
use luge_format::stack::MAX_OPEN_CALLS;

use super::{Call, Entry, Fate, Life, Span, Visitor};
use crate::trace::{Names, Process, Symbol};
use crate::{Error, Trace, Value};

struct Frame<'a, M> {
    id: u32,
    first_value: u32,
    entry: Entry<'a>,
    in_callees: u64,
    mark: M,
}

struct Replay<'a, V: Visitor> {
    names: &'a Names,
    process: &'a Process,
    visitor: &'a mut V,
    stack: Vec<Frame<'a, V::Mark>>,
    values: Vec<(Slot, Value)>,
    /// How many calls the bottom frame stands for, if they are only known to exist.
    unlisted: u32,
    /// How many are open beyond the last frame, which no recorder writes.
    too_deep: u64,
    entries: u64,
    /// The process's.
    longest: Ticks,
    now: Ticks,
    /// The latest moment at which a call began or ended.
    reached: Ticks,
    /// What is known of the next exit.
    next_exit: Option<Exit>,
    is_counted: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Exit {
    OfPoll(FutureId, Outcome),
    Guessed,
}

/// Shows `visitor` every call that a span has stored. Returns the last moment seen.
pub fn replay<V: Visitor>(
    trace: &Trace,
    process: &Process,
    Span { thread, blocks }: Span,
    visitor: &mut V,
    advance: &dyn Fn(u64),
) -> Result<Ticks, Error> {
    let mut replay = Replay {
        names: trace.names(),
        process,
        visitor,
        stack: Vec::new(),
        values: Vec::new(),
        unlisted: 0,
        too_deep: 0,
        entries: 0,
        longest: process.longest,
        now: Ticks(0),
        reached: Ticks(0),
        next_exit: None,
        is_counted: true,
    };
    let (mut reader, mut previous) = (trace.block_reader(), None);
    let checkpoint = thread.checkpoint.as_ref();
    for block in &thread.blocks[blocks.clone()] {
        let mut records = Records::new(reader.read(block)?);
        // One snapshot may hold only the start of a block whose successor is in another.
        let follows = previous.is_some_and(|it: u64| it.checked_add(1) == Some(block.sequence))
            && replay.now == block.time;
        if !follows {
            replay.close_all(replay.reached, Fate::Interrupted);
            replay.reached = block.time;
        }
        replay.now = block.time;
        replay.is_counted = process.has_counted(thread, block);
        replay.run(&mut records, follows);
        previous = records.is_finished().then_some(block.sequence);
        replay.visitor.check()?;
        advance(block.len.into());
    }

    if blocks.end < thread.blocks.len() {
        replay.close_all(replay.reached, Fate::Interrupted);
        return Ok(replay.reached);
    }
    if let Some(checkpoint) = checkpoint.filter(|it| Some(it.sequence) == previous) {
        replay.now = checkpoint.time;
        replay.run(&mut Records::new(&checkpoint.state.tail), true);
    }
    // Only a checkpoint shows that what was open stayed open.
    let is_still_open =
        checkpoint.is_some_and(|it| Some(it.sequence) == previous && !it.state.exited);
    let end = if is_still_open { process.end.max(replay.reached) } else { replay.reached };
    let is_last = checkpoint
        .map_or(!process.described.flight, |it| previous.is_none_or(|last| last >= it.sequence));
    if is_last {
        replay.visitor.unlisted_at_end(replay.unlisted);
    }
    // A function that was unpatched may have returned unseen, so its calls end where the trace of
    // the thread does.
    while replay.stack.last().is_some_and(|frame| process.partial.contains_key(&frame.id)) {
        replay.pop(replay.reached, if is_last { Fate::Unknown } else { Fate::Interrupted });
    }
    replay.close_all(end, if is_last { Fate::Open } else { Fate::Interrupted });
    replay.visitor.check().map(|()| end)
}

impl<'a, V: Visitor> Replay<'a, V> {
    /// A block opens with the calls that are open. If it `follows` the last, those are known.
    fn run(&mut self, records: &mut Records, follows: bool) {
        if follows {
            skip_to_innermost(records);
        }
        loop {
            *records = self.run_events(records.clone());
            match records.next() {
                None => return,
                Some(record) => self.apply(record),
            }
        }
    }

    /// Takes the entries and exits that come next, and returns the rest.
    #[inline(never)]
    fn run_events<'b>(&mut self, mut records: Records<'b>) -> Records<'b> {
        let (names, process, mut now) = (self.names, self.process, self.now);
        while let Some((tag, id, delta)) = records.next_event() {
            now.0 = now.0.wrapping_add(delta.into());
            if tag != ENTER {
                self.leave(id, now, Fate::Finished);
            } else if let Some(delta) = records.next_if_exit(id) {
                // Most calls end with the next record, and need no frame.
                let frame = self.frame(id, names.symbol(process, id), now, now);
                now.0 = now.0.wrapping_add(delta.into());
                self.end(frame, now, Fate::Finished, None);
            } else {
                self.push(id, names.symbol(process, id), now, now);
            }
            self.reached = now;
        }
        self.now = now;
        records
    }

    fn apply(&mut self, record: Record) {
        match record {
            Record::Enter { .. } | Record::Exit { .. } => {}
            Record::Abandon { id } => self.leave(id, self.reached, Fate::Abandoned),
            Record::Time(time) => self.now = time,
            Record::Thread { unlisted_calls: 0, .. } => {}
            Record::Thread { unlisted_calls, .. } => {
                self.unlisted = unlisted_calls;
                self.push(0, self.names.outer(), self.now, self.now);
            }
            Record::Open { id, start } => {
                self.push(id, self.names.symbol(self.process, id), start, self.now);
            }
            Record::Future { id, outcome: Outcome::Cancelled, future } => {
                self.end_life(self.names.symbol(self.process, id), future, self.now, true);
            }
            Record::Future { outcome, future, .. } => {
                self.next_exit = Some(Exit::OfPoll(future, outcome))
            }
            Record::Guess => self.next_exit = Some(Exit::Guessed),
            Record::Value { slot, of, bytes, cut } if V::WANTS_VALUES => {
                let own = self.stack.last().map(|frame| &self.values[frame.first_value as usize..]);
                if own.is_some_and(|own| own.iter().all(|(known, _)| *known != slot)) {
                    self.values.push((slot, Value::new(of, bytes, cut)));
                }
            }
            Record::Value { .. } => {}
        }
    }

    #[inline(always)]
    fn frame(
        &mut self,
        id: u32,
        symbol: &'a Symbol,
        start: Ticks,
        seen_from: Ticks,
    ) -> Frame<'a, V::Mark> {
        let entry = Entry { symbol, number: self.entries, start, seen_from };
        self.entries += 1;
        let mark = self.visitor.enter(&entry, self.stack.last().map(|frame| frame.mark));
        Frame { id, first_value: self.values.len() as u32, entry, in_callees: 0, mark }
    }

    #[inline(always)]
    fn push(&mut self, id: u32, symbol: &'a Symbol, start: Ticks, seen_from: Ticks) {
        if self.stack.len() > MAX_OPEN_CALLS {
            self.too_deep += 1;
        } else {
            let frame = self.frame(id, symbol, start, seen_from);
            self.stack.push(frame);
        }
    }

    #[inline(always)]
    fn leave(&mut self, id: u32, end: Ticks, fate: Fate) {
        if self.too_deep > 0 {
            self.too_deep -= 1;
        } else if self.unlisted > 0 && self.stack.len() == 1 {
            (self.unlisted, self.next_exit) = (self.unlisted - 1, None);
            if self.unlisted == 0 {
                self.pop(end, Fate::Interrupted);
            }
        } else if self.stack.last().is_some_and(|frame| frame.id == id) {
            self.pop(end, fate);
        }
    }

    #[inline(always)]
    fn pop(&mut self, end: Ticks, fate: Fate) {
        match (self.stack.pop(), self.next_exit.is_some()) {
            (Some(frame), false) => self.end(frame, end, fate, None),
            (Some(frame), true) => self.end_unusually(frame, end, fate),
            (None, _) => {}
        }
    }

    #[inline(never)]
    fn end_unusually(&mut self, frame: Frame<'a, V::Mark>, end: Ticks, fate: Fate) {
        let exit = self.next_exit.take();
        self.end(frame, end, fate, exit);
    }

    #[inline(always)]
    fn end(&mut self, frame: Frame<'a, V::Mark>, end: Ticks, fate: Fate, exit: Option<Exit>) {
        let poll = if let Some(Exit::OfPoll(future, outcome)) = exit {
            Some((future, outcome))
        } else {
            None
        };
        let is_guessed = exit == Some(Exit::Guessed);
        let Frame { entry, in_callees, first_value, mark, .. } = frame;
        let end =
            if end.since(entry.start) > self.longest { self.at_longest(entry.start) } else { end };
        let seen = end.since(entry.seen_from).0.max(in_callees);
        let values = if V::WANTS_VALUES { &self.values[first_value as usize..] } else { &[] };
        let (own, is_counted) = (Ticks(seen - in_callees), self.is_counted);
        self.visitor
            .leave(&Call { entry, end, own, fate, is_counted, is_guessed, poll, values }, mark);
        if V::WANTS_VALUES {
            self.values.truncate(first_value as usize);
        }
        if let Some(caller) = self.stack.last_mut().filter(|_| V::WANTS_OWN_TIME) {
            caller.in_callees = caller.in_callees.saturating_add(seen);
        }
        if let Some((future, Outcome::Ready)) = poll {
            self.end_life(entry.symbol, future, end, false);
        }
    }

    #[cold]
    fn at_longest(&self, start: Ticks) -> Ticks {
        Ticks(start.0 + self.longest.0)
    }

    #[inline(never)]
    fn end_life(&mut self, symbol: &Symbol, id: FutureId, end: Ticks, is_cancelled: bool) {
        if id.born != Ticks(0) {
            // As in the recorder, a life that a jump of the clock made absurd takes no time.
            let is_absurd = end.since(id.born) > self.longest;
            let (end, is_counted) = (if is_absurd { id.born } else { end }, self.is_counted);
            self.visitor.future_ended(&Life {
                symbol,
                id,
                seen_from: id.born,
                end,
                is_cancelled,
                is_counted,
            });
        }
    }

    fn close_all(&mut self, end: Ticks, fate: Fate) {
        self.next_exit = None;
        while !self.stack.is_empty() {
            let is_unlisted = self.stack.len() == 1 && self.unlisted > 0;
            self.pop(end, if is_unlisted { Fate::Interrupted } else { fate });
        }
        (self.unlisted, self.too_deep) = (0, 0);
    }
}

/// Skips a block's opening, up to the values of the innermost call: more of those may follow.
pub fn skip_to_innermost(records: &mut Records) {
    let mut ahead = records.clone();
    loop {
        match ahead.next() {
            Some(Record::Thread { .. } | Record::Open { .. }) => *records = ahead.clone(),
            Some(Record::Value { .. }) => {}
            _ => return,
        }
    }
}
