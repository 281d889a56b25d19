//! Rebuilds one thread's calls, with their symbols, values and self times.

use luge_format::Ticks;
use luge_format::record::{FutureId, Outcome, Slot, Suspension, Wake};

use super::{Call, Chunk, EndedFuture, Entry, Visitor};
use crate::cursor::{Beginning, Ending, Exit, ExitNote, Handler, RecordCursor, ValueRecord};
use crate::trace::{Names, Process, Symbol};
use crate::{Error, Trace, Value};

struct Frame<'a, S> {
    entry: Entry<'a>,
    /// Where the call's values start in [`Replay::values`].
    first_value: usize,
    in_callees: u64,
    state: S,
}

struct Replay<'a, V> {
    symbols: &'a [Symbol],
    process: &'a Process,
    visitor: &'a mut V,
    /// The values of all open calls, outermost first.
    values: Vec<(Slot, Value)>,
    entries: u64,
    /// A copy of [`Process::longest`], which every exit reads.
    longest: Ticks,
    /// Whether a checkpoint counts the calls that end in the current block.
    is_counted: bool,
}

/// Shows `visitor` every call that a chunk has stored. Returns the last moment seen.
pub fn replay<V: Visitor>(
    trace: &Trace,
    process: &Process,
    Chunk { thread, mut blocks }: Chunk,
    visitor: &mut V,
    advance: &dyn Fn(u64),
) -> Result<Ticks, Error> {
    if let Some(time_ns) = &trace.read_ns {
        let near = thread.blocks_during(process.moments(time_ns));
        blocks.end = blocks.end.min(near.end);
        blocks.start = blocks.start.max(near.start).min(blocks.end);
    }
    let (symbols, values, longest) = (trace.names().symbols(), Vec::new(), process.longest);
    let replay =
        Replay { symbols, process, visitor, values, entries: 0, longest, is_counted: true };
    let (mut cursor, mut reader) = (RecordCursor::new(replay), trace.block_reader());
    for block in &thread.blocks[blocks.clone()] {
        let records = cursor.begin_block(block.sequence, block.time, reader.read(block)?);
        cursor.handler.is_counted = process.has_counted(thread, block);
        cursor.run(records);
        cursor.handler.visitor.check()?;
        advance(block.len.into());
    }
    if blocks.end < thread.blocks.len() {
        cursor.close_all(cursor.last_event, Ending::Interrupted);
        return Ok(cursor.last_event);
    }

    let has_last_block = match &thread.checkpoint {
        Some(checkpoint) => cursor.sequence.is_none_or(|last| last >= checkpoint.sequence),
        None => !process.described.flight,
    };
    let mut is_still_running = false;
    if let Some(checkpoint) = thread.checkpoint_after(cursor.sequence) {
        let records = cursor.continue_with(checkpoint.time, &checkpoint.state.tail);
        cursor.run(records);
        is_still_running = !checkpoint.state.exited;
    }
    // Only a checkpoint shows that what was open stayed open.
    let end = if is_still_running { process.end.max(cursor.last_event) } else { cursor.last_event };
    if has_last_block {
        cursor.handler.visitor.unlisted_at_end(cursor.unlisted_calls);
    }
    let unless_cut_off = |ending| if has_last_block { ending } else { Ending::Interrupted };
    // A function that was unpatched may have returned unseen, so its calls end at the last event.
    while cursor.innermost_id().is_some_and(|id| process.partial.contains_key(&id)) {
        cursor.pop(cursor.last_event, unless_cut_off(Ending::Unknown));
    }
    if let Some(tree) = thread.last_tree.filter(|_| is_still_running) {
        // The time of a counted call that is open lies in its caller's.
        while cursor.is_innermost_late() && cursor.last_event > tree.time.since(tree.summary.open) {
            cursor.pop(end, unless_cut_off(Ending::Open));
        }
        cursor.wait(end, Ticks(tree.summary.open_waited.0.saturating_add(end.since(tree.time).0)));
    }
    cursor.close_all(end, unless_cut_off(Ending::Open));
    cursor.handler.visitor.check().map(|()| end)
}

impl<'a, V: Visitor> Handler for Replay<'a, V> {
    type Frame = Frame<'a, V::CallState>;

    #[inline(always)]
    fn enter(
        &mut self,
        id: u32,
        how: Beginning,
        now: Ticks,
        caller: Option<&Self::Frame>,
    ) -> Self::Frame {
        let (symbol, start) = match how {
            Beginning::Entered => (self.symbol(id), now),
            Beginning::Listed { start } => (self.symbol(id), start),
            Beginning::Unlisted => (&self.symbols[Names::OUTER], now),
        };
        let entry = Entry { symbol, number: self.entries, start, seen_from: now };
        self.entries += 1;
        let state = self.visitor.enter(&entry, caller.map(|frame| frame.state));
        let first_value = if V::WANTS_VALUES { self.values.len() } else { 0 };
        Frame { entry, first_value, in_callees: 0, state }
    }

    #[inline(always)]
    fn exit(&mut self, frame: Self::Frame, exit: Exit, caller: Option<&mut Self::Frame>) {
        let Frame { entry, first_value, in_callees, state } = frame;
        let is_too_long = exit.time.since(entry.start) > self.longest;
        let end = if is_too_long { self.latest_end(entry.start) } else { exit.time };
        let seen = end.since(entry.seen_from).0.max(in_callees);
        let poll = match exit.note {
            Some(ExitNote::Poll(future, outcome)) => Some((future, outcome)),
            _ => None,
        };
        let call = Call {
            entry,
            end,
            self_time: Ticks(seen - in_callees),
            ending: exit.ending,
            is_counted: self.is_counted,
            is_guessed: exit.note == Some(ExitNote::Guessed),
            is_late: exit.is_late,
            poll,
            values: if V::WANTS_VALUES { &self.values[first_value..] } else { &[] },
        };
        self.visitor.leave(&call, state);
        if V::WANTS_VALUES {
            self.values.truncate(first_value);
        }
        if let Some(caller) = caller.filter(|_| V::WANTS_SELF_TIME) {
            caller.in_callees = caller.in_callees.saturating_add(seen);
        }
        if let Some((future, Outcome::Ready)) = poll {
            self.end_future(entry.symbol, future, end, false);
        }
    }

    fn value(&mut self, frame: &Self::Frame, value: ValueRecord, _: Ticks) {
        // The next block repeats the innermost call's values.
        if V::WANTS_VALUES
            && self.values[frame.first_value..].iter().all(|(slot, _)| *slot != value.slot)
        {
            self.values.push((value.slot, Value::new(value.of, value.bytes, value.is_cut)));
        }
    }

    fn wait(&mut self, frame: &Self::Frame, end: Ticks, waited: Ticks) {
        self.visitor.wait(frame.state, end.since(waited).max(frame.entry.seen_from).min(end)..end);
    }

    fn suspend(&mut self, frame: &Self::Frame, suspension: Suspension) {
        self.visitor.suspend(frame.state, suspension);
    }

    fn wake(&mut self, frame: Option<&Self::Frame>, wake: Wake) {
        self.visitor.wake(frame.map(|frame| frame.state), wake);
    }

    fn future_cancelled(&mut self, id: u32, future: FutureId, now: Ticks) {
        self.visitor.future_cancelled(future, now);
        let symbol = self.symbol(id);
        self.end_future(symbol, future, now, !symbol.is_span());
    }
}

impl<'a, V: Visitor> Replay<'a, V> {
    #[inline(always)]
    fn symbol(&self, id: u32) -> &'a Symbol {
        &self.symbols[self.process.ids.symbol_index(id)]
    }

    #[cold]
    fn latest_end(&self, start: Ticks) -> Ticks {
        Ticks(start.0 + self.longest.0)
    }

    #[inline(never)]
    fn end_future(&mut self, symbol: &Symbol, id: FutureId, end: Ticks, is_cancelled: bool) {
        if id.born != Ticks(0) {
            // As in the recorder, a future whose time a jump of the clock made absurd takes no time.
            let end = if end.since(id.born) > self.longest { id.born } else { end };
            let (seen_from, is_counted) = (id.born, self.is_counted);
            self.visitor.future_ended(&EndedFuture {
                symbol,
                id,
                seen_from,
                end,
                is_cancelled,
                is_counted,
            });
        }
    }
}
