//! The thread that writes a stream.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::time::{Duration, Instant};

use luge_format::options::OnFull;
use luge_recorder::switches::SwitchLog;
use luge_recorder::thread::registry::{EXITING, MAX_EXITING};
use luge_sys::clock;
use luge_sys::thread::{self, OwnThread};
use luge_sys::wait::{self, Wakeup};

use super::collection::{self, Collection, SWEEP_AT};
use super::collector::Round;
use super::message_store::{FILLING, Follower};
use super::stream::Stream;
use crate::host::notices;
use crate::sites::arming;
use crate::sites::skipped::{self, SearchTimer};

/// Checkpoints bound what a kill can lose. They are frequent at first, for short programs, and then slow
/// down.
const FIRST_INTERVAL: Duration = Duration::from_millis(10);
const LAST_INTERVAL: Duration = Duration::from_millis(200);
/// How often logs of switches are looked at, so that a thread may wait some 200,000 times a second.
const SWITCHES_INTERVAL: Duration = Duration::from_millis(8);

const ABSENT: u8 = 0;
const DROPPING: u8 = 1;
const WAITING: u8 = 2;
/// Whether there is a writer, and what the program does when the writer falls behind.
static STATE: AtomicU8 = AtomicU8::new(ABSENT);
static WAKEUP: Wakeup = Wakeup::new();
/// Whether a client may ask for the recording's counts, which only the writer can add up.
pub static ARE_COUNTS_WANTED: AtomicBool = AtomicBool::new(false);

pub struct Writer(OwnThread);

impl Writer {
    /// Starts writing the stream that the collection has.
    pub fn spawn(on_full: OnFull) -> io::Result<Self> {
        STATE.store(if on_full == OnFull::Wait { WAITING } else { DROPPING }, Release);
        OwnThread::spawn(c"luge-writer", Box::new(run)).map(Self).inspect_err(|_| forget())
    }

    /// Makes the thread release the collection and end, and waits for that. What is still queued stays
    /// queued.
    pub fn join(self) {
        forget();
        wake();
        self.0.join();
    }
}

/// From now on there is no writer.
pub fn forget() {
    STATE.store(ABSENT, Release);
}

pub fn is_present() -> bool {
    STATE.load(Acquire) != ABSENT
}

pub fn wake() {
    WAKEUP.wake();
}

/// Asks the writer to free the threads that have ended. Returns whether there is a writer.
pub fn hand_over_sweep() -> bool {
    wake();
    // This slows the churn before new threads go without a buffer. The threads ahead in the queue may be
    // waiting here too, and so not yet be free to go, hence the limit.
    wait::wait_until(LAST_INTERVAL, &mut || {
        STATE.load(Acquire) != WAITING || EXITING.load(Relaxed) <= MAX_EXITING / 2
    });
    is_present()
}

fn run() {
    let mut collection = collection::lock();
    let Some(stream) = collection.stream() else { return };
    stream.out.set_in_background(true);
    write_until_stopped(&mut collection);
    let Some(stream) = collection.stream() else { return };
    stream.out.set_in_background(false);
    if let Err(error) = stream.out.result() {
        // With nowhere to write, the program should not pay for tracing or wait for room.
        forget();
        stream.collector.session.abandon();
        arming::orphan();
        notices::report_failure(&error);
    }
}

fn write_until_stopped(collection: &mut Collection) {
    let (mut interval, mut last_round) = (FIRST_INTERVAL, Instant::now());
    let (_follower, mut quarters_seen) = (Follower::start(), 0);
    let mut uprobe_search = SearchTimer::new();
    loop {
        let wakes = WAKEUP.count();
        if !is_present() {
            return;
        }
        collection.write_waiting();
        let is_due = last_round.elapsed() >= interval;
        if is_due || EXITING.load(Relaxed) >= SWEEP_AT {
            collection.sweep();
        }
        if is_due && ARE_COUNTS_WANTED.load(Relaxed) {
            collection.note_counts();
        }
        let Some(stream) = collection.stream() else { return };
        let has_switches = stream.collector.session.settings.logs_switches;
        if has_switches {
            let wanted = if is_due { SwitchLog::has_news } else { SwitchLog::is_filling };
            stream.collector.write_switches(&mut stream.out, wanted);
        }
        let quarters = FILLING.count();
        if is_due || std::mem::replace(&mut quarters_seen, quarters) != quarters {
            stream.write_messages();
        }
        stream.collector.session.ledger.writer_ns.store(clock::thread_cpu_ns(), Relaxed);
        if is_due {
            if !write_checkpoint(stream) {
                return;
            }
            (last_round, interval) = (Instant::now(), LAST_INTERVAL.min(interval * 2));
        }
        if stream.out.has_failed() {
            return;
        }
        uprobe_search.run_if_due(skipped::search_recorded);
        let ring = &stream.collector.session.ring;
        if ring.backlog() < ring.wake_at() {
            let most = if has_switches { SWITCHES_INTERVAL } else { interval };
            WAKEUP.wait(wakes, interval.saturating_sub(last_round.elapsed()).min(most));
        }
    }
}

/// Brings the stream's counts and its clock up to date. Returns `false` if only luge's threads are left,
/// so that the writer is to end. The C library then calls `exit`, as it would have without luge.
fn write_checkpoint(stream: &mut Stream) -> bool {
    let anchor = clock::anchor();
    let has_room = stream.out.limit().is_none_or(|limit| limit.take_checkpoint_turn());
    let round = if has_room { stream.checkpoint(FIRST_INTERVAL) } else { Round::Quiet };
    if round == Round::Quiet && thread::has_program_ended() {
        return false;
    }
    if has_room && stream.tree_rounds.is_due() {
        stream.write_trees(clock::now(), false);
    }
    // Even with no event, the status says how long the open calls have lasted if the process is killed.
    if has_room || stream.out.needs_heartbeat() {
        stream.write_status(anchor, false);
    }
    true
}
