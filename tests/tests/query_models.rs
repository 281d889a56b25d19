//! The variables that a query's threads share, and the handing over of a thread's results, checked by loom
//! in every interleaving and with stale reads. These are the runtime's own source files, built on loom's atomics.

#[allow(dead_code)]
#[path = "../../runtime/query/src/machine/cells.rs"]
mod cells;
#[path = "../../runtime/recorder/src/query_queue/cursors.rs"]
mod cursors;
#[allow(dead_code)]
#[path = "../../runtime/src/features/queries/turn.rs"]
mod turn;

#[allow(unsafe_code)]
mod sync {
    /// The default of each of loom's atomics is zero.
    pub use std::default::Default as FromZeros;
    use std::ops::{Deref, DerefMut};
    use std::ptr::NonNull;
    use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
    use std::time::Duration;

    pub use loom::hint::spin_loop;
    pub use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU64, AtomicUsize, fence};

    pub const ELEMENTS_PER_BUCKET: usize = 2;
    pub const MAX_QUERIES: usize = 1;

    /// The runtime's lock, with the same orderings. No wait times out.
    #[derive(Default)]
    pub struct Lock<T>(AtomicBool, T);
    pub struct Guard<'a, T>(&'a Lock<T>);

    impl<T> Lock<T> {
        pub fn try_lock(&self) -> Option<Guard<'_, T>> {
            self.0.compare_exchange(false, true, Acquire, Relaxed).ok().map(|_| Guard(self))
        }

        pub fn lock(&self) -> Guard<'_, T> {
            loop {
                match self.try_lock() {
                    Some(guard) => return guard,
                    None => spin_loop(),
                }
            }
        }

        pub fn lock_within(&self, _: Duration) -> Option<Guard<'_, T>> {
            Some(self.lock())
        }
    }

    impl<T> Drop for Guard<'_, T> {
        fn drop(&mut self) {
            self.0.0.swap(false, Release);
        }
    }

    pub struct MappedBox<T>(Box<T>);

    impl<T> MappedBox<T> {
        pub fn zeroed() -> Option<Self>
        where
            T: Default,
        {
            Some(Self(Box::default()))
        }

        pub fn into_raw(self) -> NonNull<T> {
            Box::leak(self.0).into()
        }

        /// # Safety
        /// `raw` is null or from `into_raw`.
        pub unsafe fn from_raw(raw: *mut T) -> Option<Self> {
            // SAFETY: the caller's promise.
            (!raw.is_null()).then(|| Self(unsafe { Box::from_raw(raw) }))
        }
    }

    impl<T> Deref for MappedBox<T> {
        type Target = T;

        fn deref(&self) -> &T {
            &self.0
        }
    }

    impl<T> DerefMut for MappedBox<T> {
        fn deref_mut(&mut self) -> &mut T {
            &mut self.0
        }
    }
}

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cells::{Cell, HashBucket, KeyHash};
use loom::sync::Arc;
use loom::thread;
use luge_query::{Fault, Kind, Value};
use turn::{PerThread, QueryId, Turn};

/// Runs `first` and `second` side by side on a new `T`, and then `after`.
fn race<T: Default + Send + Sync + 'static>(first: fn(&T), second: fn(&T), after: fn(&T)) {
    // Loom starts with the spawning thread, and misses some stale reads unless each side gets that role.
    race_once(first, second, after);
    race_once(second, first, after);
}

fn race_once<T: Default + Send + Sync + 'static>(other: fn(&T), own: fn(&T), after: fn(&T)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(move || {
        let shared = Arc::new(T::default());
        let for_other = shared.clone();
        let other = thread::spawn(move || other(&for_other));
        own(&shared);
        other.join().unwrap();
        after(&shared);
    });
}

/// The text's one word is its length, so that a reader can check that the two belong together.
fn set_text(cell: &Cell, len: u64) {
    cell.change(&[len], &|_| Ok(Value { kind: Kind::Text, bits: len })).unwrap();
}

fn check_text(cell: &Cell) {
    let mut text = [0];
    let Value { kind, bits } = cell.read(&mut text).unwrap();
    assert!(text == [bits] && kind == if bits == 0 { Kind::Unsigned } else { Kind::Text });
}

/// Adds as the machine does: by the shortcut if it can.
fn add(cell: &Cell, amount: i64) {
    if !cell.try_add(amount.into()) {
        let sum = |old: Value| Value::of_integer(old.integer().unwrap() + i128::from(amount));
        cell.change(&[], &sum).unwrap();
    }
}

fn integer(cell: &Cell) -> i128 {
    cell.read(&mut []).unwrap().integer().unwrap()
}

#[test]
fn a_reader_never_sees_parts_of_two_values() {
    race::<Cell>(|cell| [1, 2].into_iter().for_each(|len| set_text(cell, len)), check_text, |_| ());
}

#[test]
fn two_writers_leave_one_whole_value() {
    race::<Cell>(|cell| set_text(cell, 1), |cell| set_text(cell, 2), check_text);
}

#[test]
fn no_addition_is_lost_as_an_integer_outgrows_the_state() {
    const LARGE: i64 = (1 << 62) - 1;
    race::<Cell>(
        |cell| [LARGE, 2].into_iter().for_each(|amount| add(cell, amount)),
        |cell| add(cell, 1),
        |cell| assert_eq!(integer(cell), i128::from(LARGE) + 3),
    );
}

/// The two keys have one tag, so only their second hashes tell them apart.
const KEY: KeyHash = KeyHash { first: 0, second: 1 };
const OTHER_KEY: KeyHash = KeyHash { first: 0, second: 2 };

fn add_to_element(bucket: &HashBucket, key: KeyHash, amount: i64) {
    add(bucket.find_or_add(key).unwrap().cell(), amount);
}

fn element(bucket: &HashBucket, key: KeyHash) -> Option<i128> {
    bucket.find(key).map(|element| integer(element.cell()))
}

#[test]
fn a_key_that_two_threads_add_gets_one_element() {
    let add_one = |bucket: &HashBucket| add_to_element(bucket, KEY, 1);
    race(add_one, add_one, |bucket| assert_eq!(element(bucket, KEY), Some(2)));
}

#[test]
fn an_element_is_not_freed_after_another_thread_has_set_it() {
    race(
        |bucket| add_to_element(bucket, KEY, 0),
        |bucket| add_to_element(bucket, KEY, 1),
        |bucket| assert_eq!(element(bucket, KEY), Some(1)),
    );
}

#[test]
fn a_freed_element_is_never_taken_for_its_earlier_key() {
    race(
        |bucket| {
            add_to_element(bucket, KEY, 0);
            add_to_element(bucket, OTHER_KEY, 1);
        },
        |bucket| assert!(matches!(element(bucket, KEY), None | Some(0))),
        |bucket| assert_eq!([KEY, OTHER_KEY].map(|key| element(bucket, key)), [None, Some(1)]),
    );
}

const QUERY: QueryId = QueryId { place: 0, serial: 1 };

/// A count of events. Loom fails if two uses of one are not ordered.
#[derive(Default)]
struct Count(loom::cell::Cell<u64>);

impl Drop for Count {
    /// Freeing counts as a use.
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.0.set(0);
        }
    }
}

/// A thread, and the number of its events that have reached the server.
#[derive(Default)]
struct Traced {
    thread: PerThread<Count, Count>,
    queue: cursors::Cursors,
    /// Loom does not see this atomic, so it orders nothing.
    reported: std::sync::atomic::AtomicU64,
}

impl Traced {
    fn turn(&self) -> Turn<'_, Count, Count> {
        self.thread.turn_within(Duration::MAX).unwrap()
    }

    /// Runs a batch of one event, as the thread does.
    fn fire(&self) {
        let mut turn = self.turn();
        if turn.get(QUERY).is_none() {
            turn.insert(QUERY);
        }
        let (state, results) = turn.get(QUERY).unwrap();
        for Count(count) in [state, results] {
            count.set(count.get() + 1);
        }
        turn.set_has_results(QUERY, true);
        turn.hand_over_if_requested(QUERY);
    }

    fn report(&self, results: &mut Count) {
        self.reported.fetch_add(results.0.take(), Relaxed);
    }

    fn request(&self) {
        self.thread.request(QUERY, true, |results| self.report(results));
    }

    fn take(&self) {
        self.thread.take_handed_over(QUERY, |results| self.report(results));
    }

    /// Does a server's round, which takes the turn of a thread that is idle.
    fn collect(&self) {
        self.thread.request(QUERY, false, |results| self.report(results));
        if let Some(mut turn) = self.thread.try_turn() {
            turn.hand_over_if_requested(QUERY);
        }
        self.take();
    }

    fn check_all_reported(&self, events: u64) {
        self.collect();
        assert!(!self.thread.has_unread_results(QUERY));
        assert_eq!(self.reported.load(Relaxed), events);
        let mut turn = self.turn();
        assert_eq!(turn.get(QUERY).unwrap().0.0.get(), events);
        turn.remove(QUERY);
    }
}

#[test]
fn a_busy_thread_hands_over_each_event_once() {
    // The server never takes the turn, so only the handing over orders the uses of a buffer.
    race::<Traced>(
        |traced| (0..3).for_each(|_| traced.fire()),
        |traced| {
            traced.request();
            traced.take();
            traced.request();
        },
        |traced| traced.check_all_reported(3),
    );
}

#[test]
fn a_server_that_takes_the_turn_gets_each_event_once() {
    race::<Traced>(
        |traced| (0..2).for_each(|_| traced.fire()),
        |traced| (0..2).for_each(|_| traced.collect()),
        |traced| traced.check_all_reported(2),
    );
}

#[test]
fn a_server_finds_each_earlier_event_in_the_queue_or_in_the_results() {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(|| {
        let traced = Arc::new(Traced::default());
        traced.queue.publish(traced.queue.held().end + 1);
        let for_server = traced.clone();
        let server = thread::spawn(move || {
            let Traced { thread, queue, .. } = &*for_server;
            let has_waiting_events = !queue.waiting().is_empty();
            thread.request(QUERY, has_waiting_events, |_| ());
            assert!(thread.is_requested(QUERY) || thread.has_unread_results(QUERY));
        });
        traced.fire();
        traced.queue.mark_taken(1);
        server.join().unwrap();
        traced.check_all_reported(1);
    });
}

#[test]
fn a_state_is_not_freed_while_its_results_are_taken() {
    race::<Traced>(
        |traced| {
            traced.request();
            traced.fire();
            traced.take();
        },
        |traced| traced.turn().remove(QUERY),
        |traced| traced.turn().remove(QUERY),
    );
}
