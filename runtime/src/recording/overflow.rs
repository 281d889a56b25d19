//! What a stream writes once it has reached its size limit: counts, and why
//! there is nothing else.

use std::fmt::{self, Display};

use luge_format::Ticks;
use luge_format::block::{self, Header, Kind, Source};
use luge_format::checkpoint::{Checkpoint, Mishap, Mishaps};
use luge_recorder::session::Session;
use luge_recorder::thread::{Sums, Thread};
use luge_sys::buffer::MappedBuffer;

use super::trees::TreeSum;
use crate::output::Output;

/// More than a process writes from its last warnings to its end.
const ENDING_BYTES: u64 = 1024;

/// The recording that a stream has, and the highest number of its threads so far.
#[derive(Clone, Copy, Default)]
pub struct Recorded {
    pub source: Source,
    pub last_thread: u32,
}

impl Recorded {
    pub fn of(session: &Session) -> Self {
        Self { source: session.source(), last_thread: session.last_thread_number() }
    }

    pub fn note_thread(&mut self, number: u32) {
        self.last_thread = self.last_thread.max(number);
    }
}

#[derive(Default)]
pub struct Overflow {
    /// The limit, once the trace says that it has been reached.
    reached_limit: Option<u64>,
    /// The entries and exits that have been left out.
    pub events_left_out: u64,
    /// The file has nothing of any thread with a higher number.
    last_listed_thread: Option<u32>,
    /// The totals of the unlisted threads that have ended. The totals are written as thread 0's, so that
    /// threads which come and go take no room.
    unlisted: Option<Sums>,
    unlisted_trees: TreeSum,
    /// Whether the checkpoint of thread 0 is out of date.
    has_news: bool,
    buffer: MappedBuffer,
}

/// The warning that a stream has reached a limit of so many bytes.
struct LimitReached(u64);

impl Display for LimitReached {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "the trace reached its size limit of {} bytes, so later calls, messages and context \
             switches are left out. Counts and totals are still exact, but later threads have no \
             names and may be counted as one. To keep more, raise `--max-size` (`max_size`) or the \
             minimum duration, or trace less",
            self.0
        )
    }
}

impl Overflow {
    pub fn warning(&self) -> Option<String> {
        self.reached_limit.map(|limit| LimitReached(limit).to_string())
    }

    fn warn(&mut self, out: &mut Output, recorded: Recorded, text: fmt::Arguments) {
        let header = Header::new(Kind::Warning, recorded.source, 0, Ticks(0));
        out.write_block(&mut self.buffer, header, &|out| out.put_text(text));
    }

    /// Takes note of what `out` has left out, and says so in the trace the first time.
    pub fn notice(&mut self, out: &mut Output, recorded: Recorded) {
        let Some(limit) = out.reached_limit() else { return };
        let (events, max_size) = (std::mem::take(&mut limit.events_left_out), limit.max_size);
        self.events_left_out += events;
        self.has_news |= events > 0;
        if self.reached_limit.replace(max_size).is_none() {
            self.last_listed_thread = Some(recorded.last_thread);
            self.warn(out, recorded, format_args!("{}", LimitReached(max_size)));
        }
    }

    /// Writes the `capture` of a thread that has ended, or adds the thread to the unlisted ones.
    pub fn write_last_capture(
        &mut self,
        out: &mut Output,
        thread: &Thread,
        capture: &mut MappedBuffer,
        has_new_events: bool,
    ) {
        let blocks = match capture.bytes() {
            Ok(blocks) => blocks,
            failure => return out.write(failure),
        };
        for (header, block) in block::split(blocks) {
            let is_left_out = match header.kind() {
                Some(Kind::Events) => !has_new_events,
                Some(Kind::Contexts) => self.add_tree_if_unlisted(thread.source().thread, |sum| {
                    sum.add(thread.tree().summary(), &mut thread.tree().contexts());
                }),
                _ => self.add_if_unlisted(thread.source().thread, |sums| sums.add(thread.totals())),
            };
            if !is_left_out {
                out.write(Ok(block));
            }
        }
    }

    /// If the file has nothing of the ended `thread` with that number, calls `add` to add the thread's totals
    /// to those of the unlisted threads. Returns whether `add` was called.
    pub fn add_if_unlisted(&mut self, thread: u32, add: impl FnOnce(&Sums)) -> bool {
        let is_unlisted = self.is_unlisted(thread);
        if is_unlisted && self.unlisted.is_none() {
            self.unlisted = Sums::new().ok();
        }
        let is_added = self.unlisted.as_ref().filter(|_| is_unlisted).map(add).is_some();
        self.has_news |= is_added;
        is_added
    }

    /// The same for the thread's tree.
    pub fn add_tree_if_unlisted(&mut self, thread: u32, add: impl FnOnce(&mut TreeSum)) -> bool {
        let is_unlisted = self.is_unlisted(thread);
        if is_unlisted {
            add(&mut self.unlisted_trees);
            self.has_news = true;
        }
        is_unlisted
    }

    fn is_unlisted(&self, thread: u32) -> bool {
        self.last_listed_thread.is_some_and(|last| thread > last)
    }

    /// Notes that any of the threads so far may have a checkpoint in the file from now on.
    pub fn list_threads(&mut self, recorded: Recorded) {
        if let Some(last) = &mut self.last_listed_thread {
            *last = recorded.last_thread;
        }
    }

    /// Follows a round of checkpoints with that of thread 0. Returns whether there was one to write.
    pub fn write_checkpoint(&mut self, out: &mut Output, recorded: Recorded) -> bool {
        self.notice(out, recorded);
        self.list_threads(recorded);
        if !std::mem::take(&mut self.has_news) {
            return false;
        }
        let mut mishaps = self.unlisted.as_ref().map_or(Mishaps::default(), |it| it.mishaps());
        mishaps.0[Mishap::LeftOut as usize] = self.events_left_out;
        let header = Header::new(Kind::Checkpoint, recorded.source, 0, Ticks(0));
        out.write_block(&mut self.buffer, header, &|out| {
            let counts = self.unlisted.iter().flat_map(|totals| totals.counts());
            Checkpoint::encode_head(out, true, mishaps, counts);
        });
        self.unlisted_trees.write(out, &mut self.buffer, recorded.source);
        true
    }

    pub fn write_last_warnings(&mut self, out: &mut Output, recorded: Recorded, messages: u64) {
        self.notice(out, recorded);
        if messages > 0 {
            self.warn(
                out,
                recorded,
                format_args!("messages left out at the size limit: {messages}"),
            );
        }
        if out.limit().is_some_and(|limit| limit.is_past_ceiling_after(ENDING_BYTES)) {
            let text = format_args!(
                "the size limit left no room even for counts, so any process that started after \
                 that is missing, and is not counted. Raise `--max-size` (`max_size`)"
            );
            self.warn(out, recorded, text);
        }
    }
}
