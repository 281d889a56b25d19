//! The variables that a query's threads share, checked by loom in every interleaving and with stale
//! reads. This is the machine's own source file, built on loom's atomics.

#[allow(dead_code)]
#[path = "../../runtime/query/src/machine/cells.rs"]
mod cells;

mod sync {
    /// The default of each of loom's atomics is zero.
    pub use std::default::Default as FromZeros;

    pub use loom::hint::spin_loop;
    pub use loom::sync::atomic::{AtomicBool, AtomicU64, fence};

    pub const ELEMENTS_PER_BUCKET: usize = 2;
}

use cells::{Cell, HashBucket, KeyHash};
use loom::sync::Arc;
use loom::thread;
use luge_query::{Fault, Kind, Value};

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
