//! Runs on a faulty time-stamp counter: the kernel traps each read of it, and a handler answers.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use luge::instrument_sled;

/// An hour or so.
const FAR: i64 = 10_000_000_000_000;

static OFFSET: AtomicI64 = AtomicI64::new(0);
/// From when it runs at half speed.
static SLOW_FROM: AtomicU64 = AtomicU64::new(u64::MAX);

unsafe extern "C" {
    static __executable_start: u8;
    static etext: u8;
}

fn trap_reads(is_on: bool) {
    let mode = if is_on { libc::PR_TSC_SIGSEGV } else { libc::PR_TSC_ENABLE };
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_TSC, mode as usize) }, 0);
}

fn true_ticks() -> u64 {
    trap_reads(false);
    let ticks = unsafe { std::arch::x86_64::_rdtsc() };
    trap_reads(true);
    ticks
}

unsafe extern "C" fn answer(_: i32, _: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    let registers = unsafe { &mut (*context).uc_mcontext.gregs };
    let (at, mut ticks) = (registers[libc::REG_RIP as usize] as *const u8, true_ticks());
    // The system's clock reads the counter too, and stays right.
    if (&raw const __executable_start..&raw const etext).contains(&at) {
        ticks -= ticks.saturating_sub(SLOW_FROM.load(Relaxed)) / 2;
        ticks = ticks.wrapping_add_signed(OFFSET.load(Relaxed));
    }
    registers[libc::REG_RAX as usize] = ticks as u32 as i64;
    registers[libc::REG_RDX as usize] = (ticks >> 32) as i64;
    registers[libc::REG_RIP as usize] += match unsafe { *at.cast::<[u8; 3]>() } {
        [0x0f, 0x31, _] => 2,
        [0x0f, 0x01, 0xf9] => 3,
        _ => std::process::abort(),
    };
}

#[instrument_sled]
fn call(inside: &dyn Fn()) {
    std::thread::sleep(Duration::from_millis(2));
    inside();
}

#[instrument_sled]
async fn future() {
    let mut polls = [Poll::Pending, Poll::Ready(())].into_iter();
    std::future::poll_fn(|_| polls.next().unwrap()).await;
}

#[instrument_sled]
fn still_open(inside: &dyn Fn()) {
    inside();
}

fn main() {
    let recording = luge::Recording::builder().min_duration(Duration::ZERO).budget(100).flight().unwrap();
    let case = std::env::args().nth(1).unwrap();
    if case == "true" {
        call(&|| ());
        return recording.snapshot("trace.luge").unwrap();
    }
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (answer as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGSEGV, &action, std::ptr::null_mut());
    }
    trap_reads(true);
    let fault = || match case.as_str() {
        "back" => _ = OFFSET.fetch_sub(1_000_000_000, Relaxed),
        "ahead" => _ = OFFSET.fetch_add(FAR, Relaxed),
        "cores" => OFFSET.store(FAR - OFFSET.load(Relaxed), Relaxed),
        "slow" => _ = SLOW_FROM.fetch_min(true_ticks(), Relaxed),
        other => panic!("no case {other}"),
    };
    still_open(&|| {
        for _ in 0..2 {
            call(&|| (call(&fault), call(&|| ())).0);
            let mut future = std::pin::pin!(future());
            let mut poll = || future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            assert!(poll().is_pending());
            fault();
            assert!(poll().is_ready());
        }
        recording.snapshot("trace.luge").unwrap();
    });
}
