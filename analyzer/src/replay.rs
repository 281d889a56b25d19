//! Rebuilds one thread's calls from its records.

use luge_format::Ticks;
use luge_format::record::{FutureId, Outcome, Record, Records, Slot};

use crate::trace::{Process, Symbol, Thread};
use crate::{Error, Trace, Value, Values};

/// How a call left the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It returned or unwound.
    Finished,
    /// It was jumped out of, or was still open at the end.
    Unfinished,
    /// The next block is missing. If it is still open after the gap, it is visited again.
    Interrupted,
}

/// A stored call, or one poll of a future.
pub struct Call<'a> {
    pub symbol: &'a Symbol,
    pub start: Ticks,
    /// When the trace's view of it begins: later than `start` if blocks are missing.
    pub seen_from: Ticks,
    pub end: Ticks,
    /// The time since `seen_from` that it spent outside stored callees.
    pub own: Ticks,
    pub fate: Fate,
    /// Whether the thread's checkpoint has counted it.
    pub is_counted: bool,
    pub poll: Option<(FutureId, Outcome)>,
    values: &'a [(Slot, Value)],
}

/// A future that completed or was cancelled, and whose first poll was recorded.
pub struct Life<'a> {
    pub symbol: &'a Symbol,
    pub id: FutureId,
    pub end: Ticks,
    pub is_cancelled: bool,
    pub is_counted: bool,
}

impl Call<'_> {
    pub fn duration(&self) -> Ticks {
        self.end.since(self.start)
    }

    fn named(&self, is_result: bool, names: &[String]) -> Values {
        let wanted = self.values.iter().filter(|(slot, _)| slot.is_result == is_result);
        let named = wanted.filter_map(|(slot, value)| {
            Some((names.get(usize::from(slot.index))?.clone(), value.clone()))
        });
        Values(named.collect())
    }

    pub fn arguments(&self) -> Values {
        self.named(false, &self.symbol.arguments)
    }

    pub fn results(&self) -> Values {
        self.named(true, &self.symbol.results)
    }
}

/// Hears of a thread's calls in order. Every `enter` gets its `leave`.
pub trait Visitor {
    /// What it keeps with each open call.
    type Mark: Copy;
    const WANTS_VALUES: bool = false;

    fn enter(&mut self, symbol: &Symbol, start: Ticks, caller: Option<Self::Mark>) -> Self::Mark;
    fn leave(&mut self, call: &Call, mark: Self::Mark);
    fn future_ended(&mut self, _: &Life) {}
    /// So many more calls are open at the end, and the trace does not say of what.
    fn unlisted_at_end(&mut self, _: u32) {}
}

struct Frame<'a, M> {
    id: u32,
    symbol: &'a Symbol,
    start: Ticks,
    seen_from: Ticks,
    in_callees: u64,
    first_value: usize,
    mark: M,
}

struct Replay<'a, V: Visitor> {
    trace: &'a Trace,
    process: &'a Process,
    visitor: &'a mut V,
    stack: Vec<Frame<'a, V::Mark>>,
    values: Vec<(Slot, Value)>,
    /// How many calls the bottom frame stands for, if they are only known to exist.
    unlisted: u32,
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
) -> Result<Ticks, Error> {
    let mut replay = Replay {
        trace,
        process,
        visitor,
        stack: Vec::new(),
        values: Vec::new(),
        unlisted: 0,
        now: Ticks(0),
        reached: Ticks(0),
        poll: None,
        is_counted: true,
    };
    let (mut payload, mut previous) = (Vec::new(), None);
    let checkpoint = thread.checkpoint.as_ref();
    for block in &thread.blocks {
        trace.read(block, &mut payload)?;
        let mut records = Records::new(&payload);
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
        replay.pop(replay.reached, Fate::Interrupted);
    }
    replay.close_all(end, if is_last { Fate::Unfinished } else { Fate::Interrupted });
    Ok(end)
}

impl<'a, V: Visitor> Replay<'a, V> {
    /// A block opens with the calls that are open. If it `follows` the last, those are known.
    fn run(&mut self, records: &mut Records, follows: bool) {
        if follows {
            skip_to_innermost(records);
        }
        for record in records {
            match record {
                Record::Enter { id, delta } => {
                    self.advance(delta);
                    self.push(id, self.trace.names.symbol(self.process, id), self.now);
                }
                Record::Exit { id, delta } => {
                    self.advance(delta);
                    self.leave(id, self.now, Fate::Finished);
                }
                Record::Abandon { id } => self.leave(id, self.reached, Fate::Unfinished),
                Record::Time(time) => self.now = time,
                Record::Thread { unlisted_calls: 0, .. } => {}
                Record::Thread { unlisted_calls, .. } => {
                    self.unlisted = unlisted_calls;
                    self.push(0, self.trace.names.outer(), self.now);
                }
                Record::Open { id, start } => {
                    self.push(id, self.trace.names.symbol(self.process, id), start);
                }
                Record::Future { id, outcome: Outcome::Cancelled, future } => {
                    self.end_life(self.trace.names.symbol(self.process, id), future, true);
                }
                Record::Future { outcome, future, .. } => self.poll = Some((future, outcome)),
                Record::Value { slot, of, bytes, cut } if V::WANTS_VALUES => {
                    let own = self.stack.last().map(|frame| &self.values[frame.first_value..]);
                    if own.is_some_and(|own| own.iter().all(|(known, _)| *known != slot)) {
                        self.values.push((slot, Value::new(of, bytes, cut)));
                    }
                }
                Record::Value { .. } => {}
            }
        }
    }

    #[inline]
    fn advance(&mut self, delta: u32) {
        self.now.0 = self.now.0.wrapping_add(delta.into());
        self.reached = self.now;
    }

    #[inline]
    fn push(&mut self, id: u32, symbol: &'a Symbol, start: Ticks) {
        let mark = self.visitor.enter(symbol, start, self.stack.last().map(|frame| frame.mark));
        let (seen_from, first_value) = (self.now, self.values.len());
        self.stack.push(Frame { id, symbol, start, seen_from, in_callees: 0, first_value, mark });
    }

    #[inline]
    fn leave(&mut self, id: u32, end: Ticks, fate: Fate) {
        if self.stack.len() == 1 && self.unlisted > 0 {
            (self.unlisted, self.poll) = (self.unlisted - 1, None);
            if self.unlisted == 0 {
                self.pop(end, Fate::Interrupted);
            }
        } else if self.stack.last().is_some_and(|frame| frame.id == id) {
            self.pop(end, fate);
        }
    }

    #[inline]
    fn pop(&mut self, end: Ticks, fate: Fate) {
        let Some(Frame { symbol, start, seen_from, in_callees, first_value, mark, .. }) =
            self.stack.pop()
        else {
            return;
        };
        let end = end.min(Ticks(start.0.saturating_add(self.process.longest.0)));
        let (seen, poll) = (end.since(seen_from).0.max(in_callees), self.poll.take());
        let (own, values) = (Ticks(seen - in_callees), &self.values[first_value..]);
        let call = Call {
            symbol,
            start,
            seen_from,
            end,
            own,
            fate,
            is_counted: self.is_counted,
            poll,
            values,
        };
        self.visitor.leave(&call, mark);
        self.values.truncate(first_value);
        if let Some(caller) = self.stack.last_mut() {
            caller.in_callees = caller.in_callees.saturating_add(seen);
        }
        if let Some((future, Outcome::Ready)) = poll {
            self.end_life(symbol, future, false);
        }
    }

    fn end_life(&mut self, symbol: &Symbol, id: FutureId, is_cancelled: bool) {
        if id.born != Ticks(0) {
            // As in the recorder, a life that a jump of the clock made absurd takes no time.
            let is_absurd = self.now.since(id.born) > self.process.longest;
            let (end, is_counted) = (if is_absurd { id.born } else { self.now }, self.is_counted);
            self.visitor.future_ended(&Life { symbol, id, end, is_cancelled, is_counted });
        }
    }

    fn close_all(&mut self, end: Ticks, fate: Fate) {
        self.poll = None;
        while !self.stack.is_empty() {
            let is_unlisted = self.stack.len() == 1 && self.unlisted > 0;
            self.pop(end, if is_unlisted { Fate::Interrupted } else { fate });
        }
        self.unlisted = 0;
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
