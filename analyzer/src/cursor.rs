//! Walks one thread's records, and keeps track of the time and of the calls that are open.

use luge_format::Ticks;
use luge_format::record::{
    ENTER, FutureId, Outcome, Record, Records, Slot, Suspension, Type, Wake,
};
use luge_format::stack::MAX_OPEN_CALLS;

/// How a call came onto the stack.
#[derive(Clone, Copy)]
pub enum Beginning {
    Entered,
    /// The call's entry is in a missing block, and the next block lists the call as open.
    Listed {
        start: Ticks,
    },
    /// One frame stands for all the outer calls that such a block has no room to list.
    Unlisted,
}

/// How a call left the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The call returned or unwound.
    Finished,
    /// The program jumped out of the call.
    Abandoned,
    /// The call was still open at the end of the trace, or of the window.
    Open,
    /// The call seems open, but its function was unpatched, so it may have returned unseen.
    Unknown,
    /// The next block is missing. A call that is still open after the gap begins again.
    Interrupted,
}

/// What the record before an exit says of that exit.
#[derive(Clone, Copy, PartialEq)]
pub enum ExitNote {
    Poll(FutureId, Outcome),
    /// The call passed no exit sled, so the exit's time is a guess.
    Guessed,
}

#[derive(Clone, Copy)]
pub struct Exit {
    pub time: Ticks,
    pub ending: Ending,
    pub note: Option<ExitNote>,
    /// Whether the call was counted at first, so that it began before its entry's time.
    pub is_late: bool,
}

/// A recorded argument or result.
pub struct ValueRecord<'a> {
    pub slot: Slot,
    pub of: Type,
    pub bytes: &'a [u8],
    pub is_cut: bool,
}

/// Is told of a thread's calls, properly nested. An exit that matches no open call is left out.
pub trait Handler {
    /// What the handler keeps for each open call.
    type Frame;

    fn enter(
        &mut self,
        id: u32,
        how: Beginning,
        now: Ticks,
        caller: Option<&Self::Frame>,
    ) -> Self::Frame;
    fn exit(&mut self, frame: Self::Frame, exit: Exit, caller: Option<&mut Self::Frame>);
    fn value(&mut self, _innermost: &Self::Frame, _: ValueRecord, _now: Ticks) {}
    /// The thread was off its processor for the time `waited`, at most up to `end`.
    fn wait(&mut self, _innermost: &Self::Frame, _end: Ticks, _waited: Ticks) {}
    fn suspend(&mut self, _innermost: &Self::Frame, _: Suspension) {}
    fn wake(&mut self, _innermost: Option<&Self::Frame>, _: Wake) {}
    fn future_cancelled(&mut self, _id: u32, _: FutureId, _now: Ticks) {}
    /// Whether the cursor should pause. A pause never comes between a call and its values.
    fn is_full(&self) -> bool {
        false
    }
}

/// The handler for a caller that needs only the time and the depth.
impl Handler for () {
    type Frame = ();

    fn enter(&mut self, _: u32, _: Beginning, _: Ticks, _: Option<&()>) {}
    fn exit(&mut self, (): (), _: Exit, _: Option<&mut ()>) {}
}

struct OpenFrame<F> {
    id: u32,
    is_late: bool,
    frame: F,
}

pub struct RecordCursor<H: Handler> {
    pub handler: H,
    stack: Vec<OpenFrame<H::Frame>>,
    /// How many calls the bottom frame stands for, if it is [`Beginning::Unlisted`].
    pub unlisted_calls: u32,
    /// How many calls are open beyond the last frame. Only a damaged trace has any.
    too_deep: usize,
    pub now: Ticks,
    /// The latest moment at which a call began or ended.
    pub last_event: Ticks,
    /// The sequence number of the current block; `None` once a record of it could not be decoded.
    pub sequence: Option<u64>,
    next_exit: Option<ExitNote>,
}

impl RecordCursor<()> {
    /// A cursor at the end of the `records` that begin at `time`.
    pub fn after(time: Ticks, records: &[u8]) -> Self {
        let mut cursor = Self { now: time, ..Self::new(()) };
        cursor.run(Records::new(records));
        cursor
    }
}

impl<H: Handler> RecordCursor<H> {
    pub fn new(handler: H) -> Self {
        Self {
            handler,
            stack: Vec::new(),
            unlisted_calls: 0,
            too_deep: 0,
            now: Ticks(0),
            last_event: Ticks(0),
            sequence: None,
            next_exit: None,
        }
    }

    pub fn depth(&self) -> usize {
        self.stack.len() + self.too_deep + self.unlisted_calls.saturating_sub(1) as usize
    }

    pub fn is_innermost_late(&self) -> bool {
        self.stack.last().is_some_and(|open| open.is_late)
    }

    pub fn innermost_id(&self) -> Option<u32> {
        self.stack.last().map(|open| open.id)
    }

    /// Moves to the thread's next block, and returns the records to [run](Self::run). After a gap, the
    /// open calls are [interrupted](Ending::Interrupted).
    pub fn begin_block<'a>(
        &mut self,
        sequence: u64,
        time: Ticks,
        payload: &'a [u8],
    ) -> Records<'a> {
        let expected = self.sequence.replace(sequence).and_then(|last| last.checked_add(1));
        // One snapshot may hold only the start of a block whose successor is in another snapshot.
        if expected == Some(sequence) && self.now == time {
            return self.continue_with(time, payload);
        }
        self.close_all(self.last_event, Ending::Interrupted);
        (self.now, self.last_event) = (time, time);
        Records::new(payload)
    }

    /// Moves to records that follow without a gap, such as a checkpoint's tail. Their list of open calls
    /// is known, and is skipped up to the innermost call's values, of which more may follow.
    pub fn continue_with<'a>(&mut self, time: Ticks, payload: &'a [u8]) -> Records<'a> {
        self.now = time;
        let (mut records, mut ahead) = (Records::new(payload), Records::new(payload));
        loop {
            match ahead.next() {
                Some(Record::Thread { .. } | Record::Open { .. } | Record::Late) => {
                    records = ahead.clone()
                }
                Some(Record::Value { .. }) => {}
                _ => return records,
            }
        }
    }

    /// Passes `records` to the handler. If that becomes full, returns how many bytes are left.
    pub fn run(&mut self, mut records: Records) -> Option<usize> {
        loop {
            records = self.run_events(records);
            let remaining_bytes = records.remaining_bytes();
            let Some(record) = records.next() else {
                self.sequence.take_if(|_| remaining_bytes > 0);
                return None;
            };
            if self.handler.is_full() && !matches!(record, Record::Value { .. }) {
                return Some(remaining_bytes);
            }
            self.apply(record);
        }
    }

    /// Takes the entries and exits that come next, which are nearly all records, and returns the rest.
    #[inline(never)]
    fn run_events<'a>(&mut self, mut records: Records<'a>) -> Records<'a> {
        let (mut now, bytes_before) = (self.now, records.remaining_bytes());
        while !self.handler.is_full()
            && let Some((tag, id, delta)) = records.next_event()
        {
            now.0 = now.0.wrapping_add(delta.into());
            if tag != ENTER {
                self.leave(id, now, Ending::Finished);
            } else if let Some(delta) = records.next_if_exit(id) {
                // Most calls end with the next record, and need not be pushed.
                let frame = self.begin(id, Beginning::Entered, now);
                now.0 = now.0.wrapping_add(delta.into());
                self.end(
                    frame,
                    Exit { time: now, ending: Ending::Finished, note: None, is_late: false },
                );
            } else {
                self.push(id, Beginning::Entered, now);
            }
        }
        if records.remaining_bytes() < bytes_before {
            (self.now, self.last_event) = (now, now);
        }
        records
    }

    fn apply(&mut self, record: Record) {
        match record {
            Record::Enter { .. }
            | Record::Exit { .. }
            | Record::Thread { unlisted_calls: 0, .. } => {}
            Record::Abandon { id } => self.leave(id, self.last_event, Ending::Abandoned),
            Record::Time(time) => self.now = time,
            Record::Thread { unlisted_calls, .. } => {
                self.unlisted_calls = unlisted_calls;
                self.push(0, Beginning::Unlisted, self.now);
            }
            Record::Open { id, start } => self.push(id, Beginning::Listed { start }, self.now),
            Record::Future { id, outcome: Outcome::Cancelled, future } => {
                self.handler.future_cancelled(id, future, self.now);
            }
            Record::Future { outcome, future, .. } => {
                self.next_exit = Some(ExitNote::Poll(future, outcome))
            }
            Record::Late => self.stack.last_mut().into_iter().for_each(|open| open.is_late = true),
            Record::Wait { end, waited } => self.wait(end, waited),
            Record::Suspension(suspension) => {
                if let Some(open) = self.stack.last() {
                    self.handler.suspend(&open.frame, suspension);
                }
            }
            Record::Wake(wake) => self.handler.wake(self.stack.last().map(|it| &it.frame), wake),
            Record::Guess => self.next_exit = Some(ExitNote::Guessed),
            Record::Value { slot, of, bytes, cut: is_cut } => {
                if let Some(open) = self.stack.last() {
                    let value = ValueRecord { slot, of, bytes, is_cut };
                    self.handler.value(&open.frame, value, self.now);
                }
            }
        }
    }

    /// Tells the handler of a wait in the innermost call.
    pub fn wait(&mut self, end: Ticks, waited: Ticks) {
        if let Some(open) = self.stack.last() {
            self.handler.wait(&open.frame, end, waited);
        }
    }

    #[inline(always)]
    fn begin(&mut self, id: u32, how: Beginning, now: Ticks) -> H::Frame {
        self.handler.enter(id, how, now, self.stack.last().map(|open| &open.frame))
    }

    #[inline(always)]
    fn end(&mut self, frame: H::Frame, exit: Exit) {
        self.handler.exit(frame, exit, self.stack.last_mut().map(|open| &mut open.frame));
    }

    #[inline(always)]
    fn push(&mut self, id: u32, how: Beginning, now: Ticks) {
        if self.stack.len() > MAX_OPEN_CALLS {
            self.too_deep += 1;
        } else {
            let frame = self.begin(id, how, now);
            self.stack.push(OpenFrame { id, is_late: false, frame });
        }
    }

    #[inline(always)]
    fn leave(&mut self, id: u32, time: Ticks, ending: Ending) {
        if self.too_deep > 0 {
            self.too_deep -= 1;
        } else if self.unlisted_calls > 0 && self.stack.len() == 1 {
            (self.unlisted_calls, self.next_exit) = (self.unlisted_calls - 1, None);
            if self.unlisted_calls == 0 {
                self.pop(time, Ending::Interrupted);
            }
        } else if self.innermost_id() == Some(id) {
            self.pop(time, ending);
        }
    }

    /// Ends the innermost call.
    #[inline(always)]
    pub fn pop(&mut self, time: Ticks, ending: Ending) {
        let Some(OpenFrame { frame, is_late, .. }) = self.stack.pop() else { return };
        match self.next_exit {
            None if !is_late => self.end(frame, Exit { time, ending, note: None, is_late: false }),
            _ => self.end_with_note(frame, time, ending, is_late),
        }
    }

    /// Stays out of line, so that the usual exit is compiled for having no note.
    #[inline(never)]
    fn end_with_note(&mut self, frame: H::Frame, time: Ticks, ending: Ending, is_late: bool) {
        let note = self.next_exit.take();
        self.end(frame, Exit { time, ending, note, is_late });
    }

    pub fn close_all(&mut self, time: Ticks, ending: Ending) {
        self.next_exit = None;
        while !self.stack.is_empty() {
            let is_unlisted = self.stack.len() == 1 && self.unlisted_calls > 0;
            self.pop(time, if is_unlisted { Ending::Interrupted } else { ending });
        }
        (self.unlisted_calls, self.too_deep) = (0, 0);
    }
}
