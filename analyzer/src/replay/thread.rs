//! Rebuilds one thread's calls from its records.

use luge_format::Ticks;
use luge_format::record::{FutureId, Outcome, Record, Records, Slot};

use super::{Call, Entry, Fate, Life, MAX_OPEN_CALLS, Visitor};
use crate::trace::{BlockReader, Names, Process, Symbol, Thread};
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
    now: Ticks,
    /// The latest moment at which a call began or ended.
    reached: Ticks,
    poll: Option<(FutureId, Outcome)>,
    is_counted: bool,
}

/// Shows `visitor` every call that `thread` has stored. Returns the last moment seen.
pub fn replay<V: Visitor>(
    trace: &Trace,
    process: &Process,
    thread: &Thread,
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
        now: Ticks(0),
        reached: Ticks(0),
        poll: None,
        is_counted: true,
    };
    let (mut reader, mut previous) = (BlockReader::new(trace), None);
    let checkpoint = thread.checkpoint.as_ref();
    for block in &thread.blocks {
        let mut records = Records::new(reader.read(block)?);
        // One snapshot may hold only the start of a block whose successor is in another.
        let follows = previous.is_some_and(|it: u64| it.checked_add(1) == Some(block.sequence))
            && replay.now == block.time;
        if !follows {
            replay.close_all(replay.reached, Fate::Interrupted);
            replay.reached = block.time;
        }
        replay.now = block.time;
        // A flight recorder counts threads that have ended under no thread of their own.
        replay.is_counted =
            process.described.flight || checkpoint.is_some_and(|it| block.sequence <= it.sequence);
        replay.run(&mut records, follows);
        previous = records.is_finished().then_some(block.sequence);
        replay.visitor.check()?;
        advance(block.len.into());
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
        // A copy, so that it stays in registers.
        let mut unread = records.clone();
        while let Some(record) = unread.next() {
            match record {
                Record::Enter { id, delta } => {
                    self.advance(delta);
                    let symbol = self.names.symbol(self.process, id);
                    match unread.next_if_exit(id) {
                        Some(delta) => self.leaf(symbol, delta),
                        None => self.push(id, symbol, self.now),
                    }
                }
                Record::Exit { id, delta } => {
                    self.advance(delta);
                    self.leave(id, self.now, Fate::Finished);
                }
                Record::Abandon { id } => self.leave(id, self.reached, Fate::Abandoned),
                Record::Time(time) => self.now = time,
                Record::Thread { unlisted_calls: 0, .. } => {}
                Record::Thread { unlisted_calls, .. } => {
                    self.unlisted = unlisted_calls;
                    self.push(0, self.names.outer(), self.now);
                }
                Record::Open { id, start } => {
                    self.push(id, self.names.symbol(self.process, id), start);
                }
                Record::Future { id, outcome: Outcome::Cancelled, future } => {
                    self.end_life(self.names.symbol(self.process, id), future, true);
                }
                Record::Future { outcome, future, .. } => self.poll = Some((future, outcome)),
                Record::Value { slot, of, bytes, cut } if V::WANTS_VALUES => {
                    let own =
                        self.stack.last().map(|frame| &self.values[frame.first_value as usize..]);
                    if own.is_some_and(|own| own.iter().all(|(known, _)| *known != slot)) {
                        self.values.push((slot, Value::new(of, bytes, cut)));
                    }
                }
                Record::Value { .. } => {}
            }
        }
        *records = unread;
    }

    #[inline]
    fn advance(&mut self, delta: u32) {
        self.now.0 = self.now.0.wrapping_add(delta.into());
        self.reached = self.now;
    }

    #[inline(always)]
    fn enter(&mut self, symbol: &'a Symbol, start: Ticks) -> (Entry<'a>, V::Mark) {
        let entry = Entry { symbol, number: self.entries, start, seen_from: self.now };
        self.entries += 1;
        (entry, self.visitor.enter(&entry, self.stack.last().map(|frame| frame.mark)))
    }

    #[inline(always)]
    fn push(&mut self, id: u32, symbol: &'a Symbol, start: Ticks) {
        if self.stack.len() > MAX_OPEN_CALLS {
            self.too_deep += 1;
            return;
        }
        let ((entry, mark), first_value) = (self.enter(symbol, start), self.values.len() as u32);
        self.stack.push(Frame { id, first_value, entry, in_callees: 0, mark });
    }

    /// Most calls end with the next record, and need no frame.
    #[inline(always)]
    fn leaf(&mut self, symbol: &'a Symbol, delta: u32) {
        let (entry, mark) = self.enter(symbol, self.now);
        self.advance(delta);
        let frame =
            Frame { id: 0, first_value: self.values.len() as u32, entry, in_callees: 0, mark };
        self.end(frame, self.now, Fate::Finished, None);
    }

    #[inline(always)]
    fn leave(&mut self, id: u32, end: Ticks, fate: Fate) {
        if self.too_deep > 0 {
            self.too_deep -= 1;
        } else if self.stack.len() == 1 && self.unlisted > 0 {
            (self.unlisted, self.poll) = (self.unlisted - 1, None);
            if self.unlisted == 0 {
                self.pop(end, Fate::Interrupted);
            }
        } else if self.stack.last().is_some_and(|frame| frame.id == id) {
            self.pop(end, fate);
        }
    }

    #[inline(always)]
    fn pop(&mut self, end: Ticks, fate: Fate) {
        if let (Some(frame), poll) = (self.stack.pop(), self.poll.take()) {
            self.end(frame, end, fate, poll);
        }
    }

    #[inline(always)]
    fn end(
        &mut self,
        frame: Frame<'a, V::Mark>,
        end: Ticks,
        fate: Fate,
        poll: Option<(FutureId, Outcome)>,
    ) {
        let Frame { entry, in_callees, first_value, mark, .. } = frame;
        let end = end.min(Ticks(entry.start.0.saturating_add(self.process.longest.0)));
        let seen = end.since(entry.seen_from).0.max(in_callees);
        let values = if V::WANTS_VALUES { &self.values[first_value as usize..] } else { &[] };
        let (own, is_counted) = (Ticks(seen - in_callees), self.is_counted);
        self.visitor.leave(&Call { entry, end, own, fate, is_counted, poll, values }, mark);
        if V::WANTS_VALUES {
            self.values.truncate(first_value as usize);
        }
        if let Some(caller) = self.stack.last_mut() {
            caller.in_callees = caller.in_callees.saturating_add(seen);
        }
        if let Some((future, Outcome::Ready)) = poll {
            self.end_life(entry.symbol, future, false);
        }
    }

    fn end_life(&mut self, symbol: &Symbol, id: FutureId, is_cancelled: bool) {
        if id.born != Ticks(0) {
            // As in the recorder, a life that a jump of the clock made absurd takes no time.
            let is_absurd = self.now.since(id.born) > self.process.longest;
            let (end, is_counted) = (if is_absurd { id.born } else { self.now }, self.is_counted);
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
        self.poll = None;
        while !self.stack.is_empty() {
            let is_unlisted = self.stack.len() == 1 && self.unlisted > 0;
            self.pop(end, if is_unlisted { Fate::Interrupted } else { fate });
        }
        (self.unlisted, self.too_deep) = (0, 0);
    }
}

/// Skips a block's opening, up to the values of the innermost call: more of those may follow.
fn skip_to_innermost(records: &mut Records) {
    let mut ahead = records.clone();
    loop {
        match ahead.next() {
            Some(Record::Thread { .. } | Record::Open { .. }) => *records = ahead.clone(),
            Some(Record::Value { .. }) => {}
            _ => return,
        }
    }
}
