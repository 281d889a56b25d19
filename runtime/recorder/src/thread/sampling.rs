//! Samples of where a thread is, which give counted calls their time.
//!
//! A sample is one load from the thread's state. The thread gets no signal and does nothing.

use core::time::Duration;

use luge_format::contexts::Activity;
use luge_format::record::ID_SHIFT;
use luge_format::{TickRate, Ticks};
use luge_sys::clock;

use super::tree::{Position, Tree};

/// The mean time between samples, where nothing asks for a longer one.
pub const SHORTEST_INTERVAL: Duration = Duration::from_micros(250);
/// While no thread passes a sled, the interval grows up to this.
const IDLE_INTERVAL: Duration = Duration::from_millis(20);
/// The interval is never longer than this, however many threads there are.
const LONGEST_INTERVAL: Duration = Duration::from_millis(100);
/// A thread that passes no sled for this long may be off its processor.
const PAUSE_NS: u64 = 2000;
/// Reading the threads takes at most one part in this many of the time.
const OWN_SHARE: u32 = 50;

/// Says how long a sampler waits between rounds.
#[derive(Default)]
pub struct Pace {
    /// How many rounds in a row have found no thread doing anything.
    idle_rounds: u32,
    earlier_round: Duration,
}

impl Pace {
    /// The wait after a round that `took` that long, for a mean interval of at least `shortest`. The wait
    /// varies, so that samples do not fall into step with the program.
    pub fn next_wait(&mut self, shortest: Duration, took: Duration, was_busy: bool) -> Duration {
        self.idle_rounds = if was_busy { 0 } else { self.idle_rounds.saturating_add(1) };
        let slowed = shortest.saturating_mul(1 + self.idle_rounds / 32).min(IDLE_INTERVAL);
        // A single long round was probably preempted.
        let took = core::mem::replace(&mut self.earlier_round, took).min(took);
        let mean = shortest.max(slowed).max(took.saturating_mul(OWN_SHARE).min(LONGEST_INTERVAL));
        mean / 2 + mean * (clock::noise() % 1024) as u32 / 1024
    }
}

impl Tree<'_> {
    /// Watches the thread for a moment, which had made that `progress` at `since`.
    fn activity_after(self, progress: u64, since: Ticks) -> Activity {
        // The bound is for a clock that is faked, and stands still.
        const MOST_LOOKS: usize = 1000;
        let pause = TickRate::from_bits(self.head.rate.get()).map(|rate| rate.ticks(PAUSE_NS));
        for _ in 0..MOST_LOOKS {
            if self.progress() != progress {
                return Activity::Moving;
            } else if Some(clock::now().since(since)) >= pause {
                break;
            }
        }
        Activity::Paused
    }

    /// Samples the thread, if it has asked for that. Returns whether it has passed a sled since the last
    /// sample. `is_traced` says whether a function's sleds are still on. A tree has only one sampler.
    pub fn sample(self, is_traced: &dyn Fn(u32) -> bool) -> bool {
        let (Position { innermost, owner }, is_counting) =
            (self.position(), self.head.is_counting.get());
        if self.head.last_sample.at.get() == 0 {
            return false;
        }
        let (progress, now, last) = (self.progress(), clock::now(), &self.head.last_sample);
        let has_moved = last.progress.get() != progress;
        let activity =
            if has_moved { self.activity_after(progress, now) } else { Activity::Stalled };
        // A sample stands for the time since the one before, or since the thread asked.
        let ticks = now.since(Ticks(last.at.get())).0;
        last.at.set(now.0);
        last.progress.set(progress);
        last.count.add(1);
        // The call of a function that has been unpatched has probably returned unseen.
        let is_in_owner = innermost == owner || !is_traced(self.node(innermost).key() >> ID_SHIFT);
        if is_counting && has_moved {
            self.node(owner).counting_samples.add(ticks);
        } else if is_in_owner {
            self.node(owner).timed_samples[activity as usize].add(ticks);
        } else {
            self.node(owner).owned_samples[activity as usize].add(ticks);
            self.node(innermost).counted_samples[activity as usize].add(ticks);
        }
        has_moved
    }
}
