//! Waiting for another thread, and letting one run.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::time::Duration;

use zerocopy::FromZeros;

use crate::arch::tls;
use crate::clock;

/// A futex that threads sleep on until they are woken. With `IS_SHARED` it lies in shared memory, and wakes
/// threads of other processes too.
#[derive(Default, FromZeros)]
#[repr(transparent)]
pub struct Wakeup<const IS_SHARED: bool = false>(AtomicU32);

impl<const IS_SHARED: bool> Wakeup<IS_SHARED> {
    const FLAGS: libc::c_int = if IS_SHARED { 0 } else { libc::FUTEX_PRIVATE_FLAG };

    /// A futex that has woken nobody yet.
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// How often [`Wakeup::wake`] has been called. Read this before looking for work.
    pub fn count(&self) -> u32 {
        self.0.load(Acquire)
    }

    /// Wakes all sleepers.
    pub fn wake(&self) {
        self.0.fetch_add(1, Release);
        let wake = libc::FUTEX_WAKE | Self::FLAGS;
        // SAFETY: the pointer is to a live atomic.
        unsafe { libc::syscall(libc::SYS_futex, self.0.as_ptr(), wake, i32::MAX) };
    }

    /// Sleeps for up to `timeout`, unless there has been a wake since the count was `count`.
    pub fn wait(&self, count: u32, timeout: Duration) {
        let timeout = libc::timespec {
            tv_sec: timeout.as_secs() as _,
            tv_nsec: timeout.subsec_nanos().into(),
        };
        let (word, wait) = (self.0.as_ptr(), libc::FUTEX_WAIT | Self::FLAGS);
        // SAFETY: the pointers are to a live atomic and a local.
        unsafe { libc::syscall(libc::SYS_futex, word, wait, count, &raw const timeout) };
    }
}

/// Sleeps for `duration`, or until a signal comes.
pub fn sleep(duration: Duration) {
    Wakeup::<false>::new().wait(0, duration);
}

/// Lets another thread have the processor.
pub fn yield_now() {
    // SAFETY: the call takes no arguments.
    unsafe { libc::sched_yield() };
}

/// Tries `attempt` until it gives a value. Between tries the thread spins, then yields, then sleeps ever
/// longer.
///
/// Gives up after waiting for `timeout` in all. The time that the tries take does not count.
pub fn wait_for<T>(timeout: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let mut value = None;
    wait_until(timeout, &mut || {
        value = attempt();
        value.is_some()
    });
    value
}

/// Like [`wait_for`], for a condition. Returns whether the condition came to hold.
pub fn wait_until(timeout: Duration, condition: &mut dyn FnMut() -> bool) -> bool {
    const SPINS: u32 = 7;
    const YIELDS: u32 = 4;
    const LONGEST_SLEEP: Duration = Duration::from_millis(2);
    let (mut tries, mut waited, mut next_sleep) = (0, Duration::ZERO, Duration::from_micros(20));
    while !condition() {
        if waited >= timeout {
            return false;
        }
        if tries < SPINS {
            (0..1 << tries).for_each(|_| core::hint::spin_loop());
        } else {
            let began_ns = clock::monotonic_ns();
            if tries < SPINS + YIELDS {
                yield_now();
            } else {
                sleep(next_sleep);
                next_sleep = LONGEST_SLEEP.min(next_sleep * 2);
            }
            waited += clock::since(began_ns);
        }
        tries = tries.saturating_add(1);
    }
    true
}

/// Breaks up long work on one of luge's own threads, so that a thread of the program which waits for
/// the same processor need not wait for a whole time slice.
pub struct CpuYielder {
    began_ns: u64,
    last_yield_ns: u64,
}

impl CpuYielder {
    const INTERVAL: Duration = Duration::from_micros(300);
    /// After this time the work hurries, because the history that a snapshot copies is being overwritten.
    const YIELDS_FOR: Duration = Duration::from_millis(300);

    /// Creates a yielder for work that starts now.
    pub fn start() -> Self {
        let now_ns = clock::monotonic_ns();
        Self { began_ns: now_ns, last_yield_ns: now_ns }
    }

    /// Yields the CPU if that is due. Call this between steps of the work.
    pub fn yield_if_due(&mut self) {
        if clock::since(self.last_yield_ns) > Self::INTERVAL
            && clock::since(self.began_ns) < Self::YIELDS_FOR
            && tls::is_untraced()
        {
            yield_now();
            self.last_yield_ns = clock::monotonic_ns();
        }
    }
}
