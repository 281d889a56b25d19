//! The threads of a trace, as timelines know them.

use luge_format::Ticks;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::replay::messages::{self, LoggedMessage};
use crate::trace::{Process, Thread};
use crate::{Error, Health, Trace};

/// Above any id that Linux gives out.
const FIRST_SPARE_ID: u32 = 1 << 22;

/// A thread that has stored calls or messages.
pub struct Track<'a> {
    pub process: &'a Process,
    pub thread: &'a Thread,
    /// The real ids, unless another process or thread of the trace has them too.
    pub pid: u32,
    pub tid: u32,
    pub is_first_of_process: bool,
}

/// Gives out each id once.
#[derive(Default)]
struct UniqueIds {
    taken: FxHashSet<u32>,
    spares_taken: u32,
}

impl UniqueIds {
    fn claim(&mut self, mut id: u32) -> u32 {
        while id == 0 || id > i32::MAX as u32 || !self.taken.insert(id) {
            id = FIRST_SPARE_ID + self.spares_taken;
            self.spares_taken += 1;
        }
        id
    }
}

pub fn tracks(trace: &Trace) -> Vec<Track<'_>> {
    let (mut pids, mut tids) = (UniqueIds::default(), UniqueIds::default());
    let mut tracks: Vec<Track> = Vec::new();
    let threads = trace.all_threads();
    for (process, thread) in threads.filter(|(_, it)| !it.blocks.is_empty() || it.has_messages) {
        let known =
            tracks.last().filter(|last| std::ptr::eq(last.process, process)).map(|last| last.pid);
        let pid = known.unwrap_or_else(|| pids.claim(process.pid));
        let tid = tids.claim(thread.tid);
        tracks.push(Track { process, thread, pid, tid, is_first_of_process: known.is_none() });
    }
    tracks
}

/// Shows `visit` each message in the trace's window, with its track and its time since the trace began.
pub fn messages(
    trace: &Trace,
    tracks: &[Track],
    mut visit: impl FnMut(&Track, LoggedMessage, u64) -> Result<(), Error>,
) -> Result<(), Error> {
    let tracks: FxHashMap<_, _> =
        tracks.iter().map(|it| ((it.process.recording, it.thread.tid), it)).collect();
    messages::for_each(trace, &|_| true, &mut |process, found| {
        let ns = process.signed_time_ns(found.message.time).try_into().ok();
        let ns = ns.filter(|ns| trace.filter.window_ns.contains(ns));
        let track = tracks.get(&(process.recording, found.message.writer.tid));
        track.zip(ns).map_or(Ok(()), |(track, ns)| visit(track, found, ns))
    })
}

/// What a timeline's reader should know.
pub fn health(trace: &Trace) -> Health {
    let mut health = trace.health().of_stored_calls();
    let has_earlier = |process: &Process| {
        let first = process.black_box.as_ref().and_then(|it| it.first_message());
        first.is_some_and(|it| {
            process.message_window.contains(&it) && process.signed_time_ns(it) < 0
        })
    };
    if trace.processes().iter().any(|it| has_earlier(it.process)) {
        health.warnings.push(
            "messages from before the recording began are left out; `luge log` has them".into(),
        );
    }
    health
}

/// Times since the trace began that never go back, so that calls nest whatever the counter did.
pub struct Clock<'a> {
    process: &'a Process,
    last_ns: u64,
}

impl<'a> Clock<'a> {
    pub fn of(process: &'a Process) -> Self {
        Self { process, last_ns: 0 }
    }

    #[inline]
    pub fn ns(&mut self, time: Ticks) -> u64 {
        self.last_ns = self.last_ns.max(self.process.time_ns(time));
        self.last_ns
    }
}
