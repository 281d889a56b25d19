//! Tells other processes that a thread has gone, however that happened: by an exit, a kill or an `exec`.
//!
//! The thread holds a robust mutex in shared memory, which the kernel marks when the thread goes. That
//! needs no descriptor, no process id and no permission.

use core::sync::atomic::Ordering::{Acquire, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use zerocopy::FromZeros;

use crate::process;

/// From `linux/futex.h`.
const FUTEX_OWNER_DIED: u32 = 0x4000_0000;
const MUTEX_HALF_WORDS: usize = 12;
/// The `futex_place` of a mutex that a thread is about to hold, or has failed to.
const BEING_TAKEN: u64 = u64::MAX;

const _: () = assert!(size_of::<libc::pthread_mutex_t>() <= 4 * MUTEX_HALF_WORDS);

/// A robust mutex that shows whether a watched thread has died. In zeroed memory, no thread is watched.
#[derive(FromZeros)]
#[repr(C)]
pub struct Liveness {
    /// One more than the index of the futex word in the mutex, which the holder's C library decides. It is
    /// zero while no thread holds the mutex.
    futex_place: AtomicU64,
    mutex: [AtomicU32; MUTEX_HALF_WORDS],
}

impl Liveness {
    fn as_mutex(&self) -> *mut libc::pthread_mutex_t {
        self.mutex.as_ptr().cast_mut().cast()
    }

    /// Makes the calling thread the watched thread, unless some thread is watched already. The C library keeps
    /// the mutex's address, hence the lifetime.
    ///
    /// With musl this does nothing. There a forked child's thread would mark its parent's mutex as it exits.
    pub fn hold(&'static self) {
        if cfg!(target_env = "gnu") {
            // SAFETY: `self` stays mapped for good.
            unsafe { self.hold_unchecked() };
        }
    }

    /// Makes the calling thread the watched thread while it does `work`.
    pub fn hold_during(&self, work: impl FnOnce()) {
        struct Held<'a>(&'a Liveness);
        impl Drop for Held<'_> {
            fn drop(&mut self) {
                self.0.let_go();
            }
        }
        let _held = Held(self);
        // SAFETY: the guard lets go before the borrow ends.
        unsafe { self.hold_unchecked() };
        work();
    }

    /// # Safety
    /// `self` stays mapped until the thread has released the mutex, or has ended.
    unsafe fn hold_unchecked(&self) {
        if self.futex_place.compare_exchange(0, BEING_TAKEN, Acquire, Acquire).is_err() {
            return;
        }
        // SAFETY: the attributes are a local. The mutex is aligned, has room, stays mapped, and is new.
        let is_held = unsafe {
            let mut attributes = core::mem::zeroed();
            libc::pthread_mutexattr_init(&raw mut attributes);
            libc::pthread_mutexattr_setpshared(&raw mut attributes, libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(&raw mut attributes, libc::PTHREAD_MUTEX_ROBUST) == 0
                && libc::pthread_mutex_init(self.as_mutex(), &raw const attributes) == 0
                && libc::pthread_mutex_trylock(self.as_mutex()) == 0
        };
        // glibc has the futex word first, and musl second.
        let place = usize::from(!cfg!(target_env = "gnu"));
        if is_held {
            self.futex_place.store(place as u64 + 1, Release);
        }
    }

    /// Stops watching the calling thread. Does nothing if the caller is not the watched thread.
    fn let_go(&self) {
        if self.futex() == Some(process::thread_id()) {
            self.futex_place.store(0, Release);
            // SAFETY: the calling thread holds the mutex.
            unsafe { libc::pthread_mutex_unlock(self.as_mutex()) };
        }
    }

    fn futex(&self) -> Option<u32> {
        let place = (self.futex_place.load(Acquire) as usize).checked_sub(1)?;
        Some(self.mutex.get(place)?.load(Acquire))
    }

    /// Whether a thread is watched, and has not gone.
    pub fn is_alive(&self) -> bool {
        self.futex().is_some_and(|word| word & FUTEX_OWNER_DIED == 0)
    }

    /// Whether the thread that was watched has gone.
    pub fn has_died(&self) -> bool {
        self.futex().is_some_and(|word| word & FUTEX_OWNER_DIED != 0)
    }

    /// Forgets a watched thread that has gone, so that another can be watched.
    pub fn reset(&self) {
        if !self.is_alive() {
            self.futex_place.store(0, Release);
        }
    }
}
