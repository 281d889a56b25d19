//! The two hand-offs between threads, checked by loom in every interleaving. These are the
//! runtime's own source files, built on loom's atomics.

#[allow(dead_code)]
#[path = "../../runtime/recorder/src/thread/handshake.rs"]
mod handshake;
#[allow(dead_code)]
#[path = "../../runtime/recorder/src/ring/slots.rs"]
mod slots;

mod sync {
    /// With `membarrier` on the other side, the owner's compiler fence acts as a full one.
    pub use loom::sync::atomic::fence as owner_fence;
    pub use loom::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicUsize};
}

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use handshake::{Handshake, Progress};
use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::sync::atomic::{AtomicU32, AtomicUsize, fence};
use loom::thread;
use slots::{Cursors, Slots};

/// Loom fails the test if two threads use one of these without ordering between them.
#[derive(Default)]
struct Unguarded<T>(UnsafeCell<T>);

#[allow(unsafe_code)]
impl<T: Copy> Unguarded<T> {
    fn get(&self) -> T {
        // SAFETY: loom panics before a racing access takes place.
        self.0.with(|value| unsafe { *value })
    }

    fn set(&self, new: T) {
        // SAFETY: as above.
        self.0.with_mut(|value| unsafe { *value = new });
    }
}

struct Ring {
    states: Vec<AtomicU32>,
    cursors: Cursors,
    blocks: [Unguarded<u32>; 2],
}

impl Ring {
    fn new(count: usize) -> Arc<Self> {
        let states = (0..count).map(|_| AtomicU32::new(0)).collect();
        Arc::new(Self { states, cursors: Cursors::default(), blocks: Default::default() })
    }

    fn slots(&self) -> Slots<'_> {
        Slots { states: &self.states, cursors: &self.cursors }
    }

    /// A block is as long as its number, so that a reader can check the two agree.
    fn fill(&self, block: u32) -> impl FnOnce(usize) -> u32 {
        move |index| (self.blocks[index].set(block), block).1
    }
}

fn model(body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(body);
}

#[test]
fn a_stream_takes_each_queued_block_exactly_once() {
    for count in [1, 2] {
        model(move || {
            let ring = Ring::new(count);
            let producers = [1, 2].map(|block| {
                let ring = ring.clone();
                thread::spawn(move || ring.slots().fill_free(ring.fill(block)).map(|_| block))
            });
            let mut taken = Vec::new();
            let mut drain = || {
                ring.slots().drain(|index, len| {
                    assert_eq!(ring.blocks[index].get(), len);
                    taken.push(len);
                });
            };
            drain();
            let queued: Vec<_> =
                producers.into_iter().filter_map(|it| it.join().unwrap()).collect();
            drain();
            taken.sort();
            assert!(taken == queued && queued.len() >= count && ring.slots().backlog() == 0);
        });
    }
}

#[test]
fn a_snapshot_never_sees_a_block_that_is_being_overwritten() {
    model(|| {
        let ring = Ring::new(2);
        let writer = ring.clone();
        let writer = thread::spawn(move || {
            (1..=3).all(|block| writer.slots().fill_oldest(writer.fill(block)))
        });
        if let Some(index) = ring.slots().newest_first().next() {
            ring.slots().peek(index, |len| assert_eq!(ring.blocks[index].get(), len));
        }
        assert!(writer.join().unwrap());
    });
}

/// A thread whose every event adds one to each of two counters.
#[derive(Default)]
struct Traced {
    handshake: Handshake,
    epoch: AtomicUsize,
    counters: [AtomicUsize; 2],
    captured: Unguarded<[usize; 2]>,
}

impl Traced {
    fn copy(&self) -> [usize; 2] {
        self.counters.each_ref().map(|counter| counter.load(Relaxed))
    }
}

#[test]
fn a_capture_is_whole_and_the_thread_knows_exactly_what_it_took() {
    model(|| {
        let traced = Arc::new(Traced::default());
        let own = traced.clone();
        let thread = thread::spawn(move || {
            let (mut seen_epoch, mut taken) = (0, None);
            for events in 0..2 {
                assert!(own.handshake.enter());
                let epoch = own.epoch.load(Acquire);
                if epoch != std::mem::replace(&mut seen_epoch, epoch)
                    && own.handshake.answer(|| own.captured.set(own.copy()))
                {
                    taken = Some(events);
                }
                own.counters.iter().for_each(|counter| counter.store(events + 1, Relaxed));
                own.handshake.leave();
            }
            taken.unwrap_or(2)
        });

        assert!(traced.handshake.request(false));
        traced.epoch.fetch_add(1, SeqCst);
        fence(SeqCst);
        let collect = || {
            let mut copy = None;
            match traced.handshake.collect(|| copy = Some(traced.copy())) {
                Progress::Copied => copy,
                Progress::Captured => Some(traced.captured.get()),
                Progress::Pending => None,
                Progress::Nothing => panic!("the request was lost"),
            }
        };
        let early = collect();
        let taken = thread.join().unwrap();
        assert_eq!(early.or_else(collect), Some([taken; 2]));
    });
}
