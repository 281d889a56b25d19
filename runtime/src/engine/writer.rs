//! The thread that writes a stream.

use std::io;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use luge_format::options::OnFull;

use super::arch::cpu;
use super::black_box::{self, Follower};
use super::collector::Round;
use super::desk::{DESK, Desk, SWEEP_AT};
use super::os::switches::SwitchLog;
use super::os::{self, Bell, OwnThread, Pause};
use super::output::Output;
use super::skipped::{self, SearchTimer};
use super::thread::registry::{EXITING, MAX_EXITING};
use super::{arming, environment, live};

/// Checkpoints bound what a kill can lose. They start often, for short programs, and slow down.
const FIRST_INTERVAL: Duration = Duration::from_millis(10);
const LAST_INTERVAL: Duration = Duration::from_millis(200);
/// How often a stream in which nothing happens says that it is alive.
const QUIET_INTERVAL: Duration = Duration::from_secs(5);

/// How often logs of switches are looked at, so that a thread may wait some 200,000 times a second.
const SWITCHES_INTERVAL: Duration = Duration::from_millis(8);

const ABSENT: u8 = 0;
const DROPPING: u8 = 1;
const WAITING: u8 = 2;
/// Whether there is a writer, and what the program does when it falls behind.
static STATE: AtomicU8 = AtomicU8::new(ABSENT);
static BELL: Bell = Bell::new();

pub struct Writer(OwnThread);

impl Writer {
    /// Starts writing the stream that is on the desk.
    pub fn spawn(on_full: OnFull) -> io::Result<Self> {
        STATE.store(if on_full == OnFull::Wait { WAITING } else { DROPPING }, Release);
        OwnThread::spawn(c"luge-writer", Box::new(run)).map(Self).inspect_err(|_| forget())
    }

    /// Has it leave the desk. What is still queued stays queued.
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
    BELL.ring();
}

/// Asks the writer to free the threads that have ended. Returns whether there is one.
pub fn hand_over_sweep() -> bool {
    wake();
    let mut pause = Pause::new();
    let began = Instant::now();
    // Slow the churn before new threads go without a buffer. The threads ahead in the queue may
    // be waiting here too, and so not yet be free to go, hence the limit.
    while STATE.load(Acquire) == WAITING
        && EXITING.load(Relaxed) > MAX_EXITING / 2
        && began.elapsed() < LAST_INTERVAL
    {
        pause.wait();
    }
    is_present()
}

fn run() {
    let mut desk = DESK.lock();
    desk.stream.iter_mut().for_each(Output::enter_background);
    write_until_stopped(&mut desk);
    desk.stream.iter_mut().for_each(Output::leave_background);

    if desk.stream.as_ref().is_some_and(Output::has_failed) {
        // With nowhere to write, the program should not pay for tracing or wait for room.
        forget();
        desk.collector.iter().for_each(|collector| collector.session.abandon());
        arming::orphan();
        if let Some(Err(error)) = desk.stream.as_ref().map(Output::result) {
            environment::report_failure(&error);
        }
    }
}

fn write_until_stopped(desk: &mut Desk) {
    let (mut interval, _follower, mut filled) = (FIRST_INTERVAL, Follower::new(), 0);
    let (mut last_round, mut last_status) = (Instant::now(), Instant::now());
    let mut uprobe_search = SearchTimer::new();
    loop {
        let rings = BELL.rings();
        if STATE.load(Acquire) == ABSENT {
            return;
        }
        desk.pump();
        let is_due = last_round.elapsed() >= interval;
        if is_due || EXITING.load(Relaxed) >= SWEEP_AT {
            desk.sweep();
        }
        let has_switches = desk.collector.as_ref().is_some_and(|it| it.session.switches.is_some());
        if has_switches {
            desk.write_switches(if is_due { SwitchLog::has_news } else { SwitchLog::is_filling });
        }
        let quarters = black_box::BELL.rings();
        if is_due || std::mem::replace(&mut filled, quarters) != quarters {
            desk.write_messages();
        }
        if let Some(collector) = &desk.collector {
            let own_ns = os::clock_ns(libc::CLOCK_THREAD_CPUTIME_ID);
            collector.session.ledger.writer_ns.store(own_ns, Relaxed);
        }
        if is_due {
            let anchor = cpu::anchor();
            let has_turn = desk.take_checkpoint_turn();
            let round = if has_turn { desk.checkpoint(FIRST_INTERVAL) } else { Round::Quiet };
            if round == Round::Quiet && os::has_program_ended() {
                // The C library then calls `exit`, as it would have without us.
                return;
            }
            let may_beat = has_turn || desk.stream.as_ref().is_some_and(Output::needs_heartbeat);
            if round != Round::Quiet || (may_beat && last_status.elapsed() >= QUIET_INTERVAL) {
                desk.write_status(anchor, false);
                last_status = Instant::now();
            }
            if live::is_listening() {
                desk.note_progress();
            }
            (last_round, interval) = (Instant::now(), LAST_INTERVAL.min(interval * 2));
        }
        let (Some(collector), Some(out)) = (&desk.collector, &desk.stream) else { return };
        if out.has_failed() {
            return;
        }
        uprobe_search.run_if_due(skipped::search_recorded);
        let ring = &collector.session.ring;
        if ring.backlog() < ring.wake_at() {
            let most = if has_switches { SWITCHES_INTERVAL } else { interval };
            BELL.wait(rings, interval.saturating_sub(last_round.elapsed()).min(most));
        }
    }
}
