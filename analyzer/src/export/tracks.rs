//! The threads of a trace, as timelines know them.

use luge_format::Ticks;
use rustc_hash::FxHashSet;

use crate::Trace;
use crate::trace::{Process, Thread};

/// Above any id that Linux gives out.
const FIRST_SPARE_ID: u32 = 1 << 22;

/// A thread that has stored calls.
pub struct Track<'a> {
    pub process: &'a Process,
    pub thread: &'a Thread,
    /// The real ids, unless another process or thread of the trace has them too.
    pub pid: u32,
    pub tid: u32,
    pub is_first_of_process: bool,
}

/// Gives out each id once.
struct Ids(FxHashSet<u32>, u32);

impl Ids {
    fn claim(&mut self, mut id: u32) -> u32 {
        while id == 0 || id > i32::MAX as u32 || !self.0.insert(id) {
            (id, self.1) = (self.1, self.1 + 1);
        }
        id
    }
}

pub fn tracks(trace: &Trace) -> Vec<Track<'_>> {
    let [mut pids, mut tids] = [(); 2].map(|()| Ids(FxHashSet::default(), FIRST_SPARE_ID));
    let mut tracks: Vec<Track> = Vec::new();
    for (process, thread) in trace.threads() {
        let known =
            tracks.last().filter(|last| std::ptr::eq(last.process, process)).map(|last| last.pid);
        let pid = known.unwrap_or_else(|| pids.claim(process.pid));
        tracks.push(Track {
            process,
            thread,
            pid,
            tid: tids.claim(thread.tid),
            is_first_of_process: known.is_none(),
        });
    }
    tracks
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
