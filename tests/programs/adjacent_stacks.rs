//! Two coroutines on adjacent stacks, which overlap in one function. It prints bounds on each call's time.
//!
//! Its arguments are the stacks' size in KiB, which stack goes first, and the name of the function.

use std::hint::black_box;
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use luge as _;

static mut CONTEXTS: [MaybeUninit<libc::ucontext_t>; 3] = [const { MaybeUninit::zeroed() }; 3];
const SCHEDULER: usize = 2;
static mut IS_LARGE: bool = false;

fn context(number: usize) -> *mut libc::ucontext_t {
    unsafe { (&raw mut CONTEXTS[number]).cast() }
}

fn switch(from: usize, to: usize) {
    unsafe { libc::swapcontext(context(from), context(to)) };
}

#[cfg_attr(attribute, luge::instrument_sled)]
#[inline(never)]
fn small(number: usize) {
    switch(number, SCHEDULER);
    black_box(number);
}

/// An optimised build passes the attribute's entry sled before it makes room for the array.
#[cfg_attr(attribute, luge::instrument_sled)]
#[inline(never)]
fn large(number: usize) -> u8 {
    if number == SCHEDULER {
        return 0;
    }
    let bytes = [number as u8; 2000];
    switch(number, SCHEDULER);
    black_box(&bytes)[7]
}

extern "C" fn run<const NUMBER: usize>() {
    if unsafe { IS_LARGE } {
        black_box(large(black_box(NUMBER)));
    } else {
        small(black_box(NUMBER));
    }
    switch(NUMBER, SCHEDULER);
}

/// A thread's first traced call needs more stack than the coroutines have.
#[cfg_attr(attribute, luge::instrument_sled)]
#[inline(never)]
fn warm() {
    black_box(0);
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let bytes = arguments[0].parse::<usize>().unwrap() << 10;
    let first = usize::from(arguments[1] == "upper");
    unsafe { IS_LARGE = arguments[2] == "large" };
    warm();
    let stacks = vec![0u8; 2 * bytes].leak().chunks_mut(bytes);
    for (number, (stack, run)) in stacks.zip([run::<0> as extern "C" fn(), run::<1>]).enumerate() {
        unsafe {
            libc::getcontext(context(number));
            (*context(number)).uc_stack.ss_sp = stack.as_mut_ptr().cast();
            (*context(number)).uc_stack.ss_size = bytes;
            libc::makecontext(context(number), run, 0);
        }
    }
    // Each call takes 22 ms. With the other's entry it would take 2 or 42.
    let began = Instant::now();
    let resume = |number, then_sleep_ms| {
        let before_ns = began.elapsed().as_nanos();
        switch(SCHEDULER, number);
        let after_ns = began.elapsed().as_nanos();
        std::thread::sleep(Duration::from_millis(then_sleep_ms));
        before_ns..after_ns
    };
    let entries = [resume(first, 20), resume(1 - first, 2)];
    let exits = [resume(first, 20), resume(1 - first, 0)];
    let bounds = |at: usize| [exits[at].start - entries[at].end, exits[at].end - entries[at].start];
    println!("{:?}", [bounds(0), bounds(1)]);
}
