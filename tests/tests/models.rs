//! The hand-offs between threads, checked by loom in every interleaving and with stale reads. These are
//! the runtime's own source files, built on loom's atomics.

#[allow(dead_code)]
#[path = "../../runtime/recorder/src/thread/handshake.rs"]
mod handshake;
#[allow(dead_code)]
#[path = "../../runtime/src/features/messages/slot/protocol.rs"]
mod message_slot;
#[allow(dead_code)]
#[path = "../../runtime/recorder/src/ring/slots.rs"]
mod slots;
#[allow(dead_code, unsafe_code)]
#[path = "../../runtime/recorder/src/thread_list/links.rs"]
mod thread_list;

mod sync {
    /// The default of each of loom's atomics is zero.
    pub use std::default::Default as FromZeros;
    use std::marker::PhantomData;
    use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
    use std::time::Duration;

    /// With `membarrier` on the other side, the owner's compiler fence acts as a full one.
    pub use loom::sync::atomic::fence as owner_fence;
    pub use loom::sync::atomic::{
        AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, fence,
    };

    pub type MappedBuffer = Vec<u8>;

    /// A block's magic and its sequence number.
    pub const HEADER_WORDS: usize = 2;
    pub const PAYLOAD_WORDS: usize = 2;

    pub fn checksum(sum: u64, word: u64) -> u64 {
        sum.wrapping_mul(31).wrapping_add(word) & u64::from(u32::MAX)
    }

    /// A lock whose every timeout expires at once.
    #[derive(Default)]
    pub struct Lock<T>(AtomicBool, PhantomData<T>);
    pub struct Guard<'a, T>(&'a Lock<T>);

    impl<T> Lock<T> {
        pub fn try_lock(&self) -> Option<Guard<'_, T>> {
            self.0.compare_exchange(false, true, Acquire, Relaxed).ok().map(|_| Guard(self))
        }

        pub fn lock_within(&self, _: Duration) -> Option<Guard<'_, T>> {
            self.try_lock()
        }

        pub fn lock(&self) -> Guard<'_, T> {
            self.try_lock().expect("a model has only one thread that waits for a lock")
        }
    }

    impl<T> Drop for Guard<'_, T> {
        fn drop(&mut self) {
            self.0.0.store(false, Release);
        }
    }
}

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::time::Duration;

use handshake::{Handshake, Progress};
use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize, fence};
use loom::thread;
use luge_format::block::MAGIC;
use message_slot::{CLOSED, HELD, Held, MessageSlot};
use slots::{Cursors, Slots};
use thread_list::{Linked, ThreadList};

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

/// Runs `first` and `second` side by side on what `set_up` makes, and then `check`.
fn race<T: 'static>(set_up: fn() -> T, first: fn(&T), second: fn(&T), check: fn(&T)) {
    // Loom starts with the spawning thread, and misses some stale reads unless each side gets that role.
    for (spawned, spawning) in [(first, second), (second, first)] {
        model(move || {
            let shared = std::rc::Rc::new(set_up());
            let for_spawned = shared.clone();
            let thread = thread::spawn(move || spawned(&for_spawned));
            spawning(&shared);
            thread.join().unwrap();
            check(&shared);
        });
    }
}

/// A member of a thread list.
struct Member {
    next: AtomicPtr<Member>,
    /// Set just before the member is added, and zeroed in place of freeing it.
    id: Unguarded<usize>,
    /// Set by a thread that walks the list, or by the member's own thread once it has been added.
    is_stopped: AtomicBool,
}

// SAFETY: loom panics before a racing access to `id` takes place.
#[allow(unsafe_code)]
unsafe impl Sync for Member {}

// SAFETY: only the list uses `next`.
#[allow(unsafe_code)]
unsafe impl Linked for Member {
    fn next(&self) -> &AtomicPtr<Self> {
        &self.next
    }
}

/// A thread list, and the members that may be added to it. Their ids start at 1.
struct Registry {
    list: ThreadList<Member>,
    members: Box<[Member; 3]>,
    is_stopping: AtomicBool,
}

impl Registry {
    fn with(ids: &[usize]) -> Self {
        let null = || AtomicPtr::new(std::ptr::null_mut());
        let member =
            |_| Member { next: null(), id: Unguarded::default(), is_stopped: false.into() };
        let registry = Self {
            list: ThreadList {
                first: null(),
                owner: Default::default(),
                visitor: Default::default(),
            },
            members: Box::new(std::array::from_fn(member)),
            is_stopping: false.into(),
        };
        ids.iter().for_each(|&id| _ = registry.add(id));
        registry
    }

    #[allow(unsafe_code)]
    fn add(&self, id: usize) -> &Member {
        let member = &self.members[id - 1];
        member.id.set(id);
        // SAFETY: each model adds a member once, and the box lasts as long as the list.
        unsafe { self.list.add(NonNull::from(member)) };
        member
    }

    fn remove(&self, id: usize) {
        let mut free = |address: NonNull<Member>| {
            let member = &self.members[id - 1];
            assert_eq!((address, member.id.get()), (NonNull::from(member), id));
            member.id.set(0);
        };
        self.list.own().remove_if(&mut |member| member.id.get() == id, &mut free);
    }

    fn ids(&self) -> Vec<usize> {
        self.list.own().iter().map(|member| member.id.get()).collect()
    }
}

#[test]
fn threads_that_register_at_once_are_all_listed_and_seen_whole() {
    fn add_and_walk(registry: &Registry, id: usize) {
        registry.add(id);
        let mut ids = Vec::new();
        if registry.list.visit_within(Duration::ZERO, &mut |member| ids.push(member.id.get())) {
            assert!(ids.contains(&id) && ids.last() == Some(&1) && !ids.contains(&0), "{ids:?}");
        }
    }
    race(
        || Registry::with(&[1]),
        |registry| add_and_walk(registry, 2),
        |registry| add_and_walk(registry, 3),
        |registry| assert!(matches!(registry.ids()[..], [2, 3, 1] | [3, 2, 1])),
    );
}

#[test]
fn removing_the_first_thread_loses_none_that_registers_meanwhile() {
    race(
        || Registry::with(&[1, 2]),
        |registry| _ = registry.add(3),
        |registry| registry.remove(2),
        |registry| assert_eq!(registry.ids(), [3, 1]),
    );
}

#[test]
fn a_visit_never_meets_a_thread_that_is_freed() {
    race(
        || Registry::with(&[1, 2, 3]),
        |registry| {
            let mut ids = Vec::new();
            if registry.list.visit_within(Duration::ZERO, &mut |member| ids.push(member.id.get())) {
                assert!(matches!(ids[..], [3, 2, 1] | [3, 1]), "{ids:?}");
            }
        },
        |registry| registry.remove(2),
        |registry| {
            // A removal that met the visit has left the member for the next time.
            registry.remove(2);
            assert_eq!(registry.ids(), [3, 1]);
        },
    );
}

#[test]
fn a_thread_that_registers_during_a_stop_either_sees_it_or_is_seen() {
    race(
        || Registry::with(&[]),
        |registry| {
            let member = registry.add(1);
            if registry.is_stopping.load(Relaxed) {
                member.is_stopped.store(true, Relaxed);
            }
        },
        |registry| {
            registry.is_stopping.store(true, Relaxed);
            registry.list.own().iter().for_each(|member| member.is_stopped.store(true, Relaxed));
        },
        |registry| assert!(registry.members[0].is_stopped.load(Relaxed)),
    );
}

/// The state in which a writer leaves a message slot.
const TOKEN: u64 = HELD + 1;

/// Starts block number `sequence`. Each message is one word, and the block has those in `messages`.
fn begin_block(held: Held, sequence: u64, messages: &[u64]) {
    held.begin_block([u64::from_le_bytes(MAGIC), sequence], messages);
}

fn add_message(held: Held, message: u64) {
    held.append(1, |out| out.put(message)).unwrap();
    held.count_message();
}

/// A slot whose block is number 1, and has `messages`.
fn slot_with(messages: &[u64]) -> MessageSlot {
    let slot = MessageSlot::default();
    let held = slot.hold(CLOSED).unwrap();
    begin_block(held, 1, &[]);
    messages.iter().for_each(|&message| add_message(held, message));
    held.release(TOKEN);
    slot
}

/// The sequence number and messages of a copy that the slot calls whole. Checks its length and checksum.
fn copy_block(slot: &MessageSlot) -> Option<(u64, Vec<u64>)> {
    let mut bytes = Vec::new();
    if !slot.copy(&mut bytes) {
        return None;
    }
    let words = Vec::from_iter(bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)));
    let [magic, sequence, commit, ref messages @ ..] = words[..] else { panic!("{words:x?}") };
    let sum =
        [&[magic, sequence], messages].concat().into_iter().fold(u32::MAX.into(), sync::checksum);
    let expected = (MAGIC, sum << 32 | size_of_val(messages) as u64);
    assert_eq!((magic.to_le_bytes(), commit), expected, "a torn copy: {words:x?}");
    Some((sequence, messages.into()))
}

#[test]
fn writers_that_share_a_message_slot_lose_no_message() {
    /// A slot, and the sum of the messages that were added to it.
    type Shared = (MessageSlot, Unguarded<u64>);
    fn write((_, sum): &Shared, held: Option<Held>, message: u64) {
        let Some(held) = held else { return };
        add_message(held, message);
        sum.set(sum.get() + message);
        held.release(TOKEN);
    }
    race::<Shared>(
        || (slot_with(&[]), Unguarded::default()),
        |shared| write(shared, shared.0.hold(TOKEN), 10),
        |shared| {
            shared.0.close();
            write(shared, shared.0.hold_any().map(|(held, _)| held), 20);
        },
        |(slot, sum)| {
            let (_, messages) = copy_block(slot).unwrap();
            assert!(!messages.is_empty() && messages.iter().sum::<u64>() == sum.get());
            assert_eq!(slot.messages(), messages.len() as u64);
        },
    );
}

#[test]
fn a_copy_has_every_counted_message_and_none_that_is_unfinished() {
    race(
        || slot_with(&[]),
        |slot| {
            let held = slot.hold(TOKEN).unwrap();
            [10, 20].into_iter().for_each(|message| add_message(held, message));
        },
        |slot| {
            let counted = slot.messages();
            let (_, messages) = copy_block(slot).unwrap();
            assert!([10, 20].starts_with(&messages) && messages.len() as u64 >= counted);
        },
        |_| (),
    );
}

#[test]
fn a_copy_never_mixes_a_block_with_the_one_that_replaces_it() {
    race(
        || slot_with(&[10]),
        |slot| begin_block(slot.hold(TOKEN).unwrap(), 2, &[20, 21]),
        |slot| {
            if let Some((sequence, messages)) = copy_block(slot) {
                assert!(matches!((sequence, &messages[..]), (1, [10]) | (2, [20, 21])));
            }
        },
        |slot| assert_eq!(copy_block(slot), Some((2, vec![20, 21]))),
    );
}
