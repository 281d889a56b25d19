//! Samples the threads of a family, on a thread of its own, since writing the trace may block.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use luge_recorder::thread::sampling::{Pace, SHORTEST_INTERVAL};
use luge_recorder::thread::shared_pages::tree_in;
use luge_sys::memory::Mapping;

use crate::output::arena::Table;

/// The mappings of the threads' rooms.
#[derive(Default)]
pub struct Sampler {
    /// A room is sampled until its mapping is dropped.
    rooms: Mutex<Vec<Weak<Mapping>>>,
    is_over: AtomicBool,
}

impl Sampler {
    pub fn add(&self, room: &Arc<Mapping>) {
        let mut rooms = self.rooms.lock().unwrap_or_else(PoisonError::into_inner);
        rooms.retain(|room| room.strong_count() > 0);
        rooms.push(Arc::downgrade(room));
    }

    /// Waits until no sample of a room that has been dropped is under way, so that its pages can be freed.
    pub fn wait_for_round(&self) {
        drop(self.rooms.lock());
    }

    /// Makes [`Sampler::run`] return.
    pub fn stop(&self, table: &Table) {
        self.is_over.store(true, Release);
        table.samples_wanted.wake();
    }

    /// Samples the rooms, from when some thread of the `table`'s family first asks for samples.
    pub fn run(&self, table: &Table) {
        while table.samples_wanted.count() == 0 && !self.is_over.load(Acquire) {
            table.samples_wanted.wait(0, Duration::from_secs(1));
        }
        // On a processor that it shares with the program, a sample would otherwise wait for the end of a burst.
        luge_sys::thread::ask_for_short_slices();
        let mut pace = Pace::default();
        loop {
            let (wakes, began) = (table.samples_wanted.count(), Instant::now());
            if self.is_over.load(Acquire) || table.is_closed.load(Relaxed) != 0 {
                return;
            }
            let mut was_busy = false;
            for room in self.rooms.lock().unwrap_or_else(PoisonError::into_inner).iter() {
                if let Some(tree) = room.upgrade().as_deref().and_then(tree_in) {
                    was_busy |= tree.sample(&|_| true);
                }
            }
            let wait = pace.next_wait(SHORTEST_INTERVAL, began.elapsed(), was_busy);
            table.samples_wanted.wait(wakes, wait);
        }
    }
}
