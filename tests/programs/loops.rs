//! Functions that start with a loop, and so have the compiler's entry sled inside it.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

struct Node {
    next: Option<Box<Node>>,
    value: u64,
}

#[inline(never)]
fn find(mut node: &Node, value: u64) -> bool {
    loop {
        if node.value == value {
            return true;
        }
        match &node.next {
            Some(next) => node = next,
            None => return false,
        }
    }
}

/// It sets up a frame only after its loop.
#[inline(never)]
fn last_then_recurses(mut node: &Node) -> u64 {
    while let Some(next) = &node.next {
        node = next;
    }
    if node.value == 0 {
        return 0;
    }
    black_box(last_then_recurses(black_box(&Node { next: None, value: node.value - 1 }))) + 1
}

#[inline(never)]
fn spins(is_done: &AtomicBool, rounds: &AtomicU64) {
    while !is_done.load(Relaxed) {
        rounds.fetch_add(1, Relaxed);
    }
}

fn calls() {
    let mut list = Node { next: None, value: 2 };
    for value in 3..100 {
        list = Node { next: Some(Box::new(list)), value };
    }
    for _ in 0..1000 {
        assert!(find(black_box(&list), black_box(2)));
        assert_eq!(last_then_recurses(black_box(&list)), 2);
    }
}

/// A handler is installed while another thread is in the loop.
fn handled() {
    static ENTRIES: AtomicU64 = AtomicU64::new(0);
    let (is_done, rounds) = (AtomicBool::new(false), AtomicU64::new(0));
    let wait_for_rounds = || {
        let before = rounds.load(Relaxed);
        while rounds.load(Relaxed) < before + 1000 {
            std::thread::yield_now();
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| spins(black_box(&is_done), black_box(&rounds)));
        wait_for_rounds();
        let count = |event: &luge::Event| _ = ENTRIES.fetch_add(u64::from(!event.is_exit()), Relaxed);
        let _handlers = ["*::spins", "*::find"].map(|it| unsafe { luge::Handler::install(it, count) }.unwrap());
        wait_for_rounds();
        calls();
        is_done.store(true, Relaxed);
    });
    println!("{}", ENTRIES.load(Relaxed));
}

fn main() {
    if std::env::args().any(|it| it == "handled") { handled() } else { calls() }
}
