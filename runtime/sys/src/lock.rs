//! A lock that is valid as zeroed memory, and that a forked child can take over from a thread that the fork
//! left behind.

use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::time::Duration;

use zerocopy::FromZeros;

use crate::process::OnlyThread;
use crate::wait::wait_for;

/// A mutex whose waiters poll, which suits short holds and callers that may give up.
#[derive(Default, FromZeros)]
pub struct Lock<T> {
    is_held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: only the holder of the one `Guard` reaches the value.
unsafe impl<T: Send> Sync for Lock<T> {}

/// Holds a [`Lock`] until it is dropped.
pub struct Guard<'a, T>(&'a Lock<T>, PhantomData<&'a mut T>);

impl<T> Lock<T> {
    /// A lock that is free.
    pub const fn new(value: T) -> Self {
        Self { is_held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    /// Takes the lock, unless it is held.
    #[inline]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        (!self.is_held.swap(true, Acquire)).then(|| Guard(self, PhantomData))
    }

    /// Takes the lock, however long that takes.
    pub fn lock(&self) -> Guard<'_, T> {
        loop {
            if let Some(guard) = self.lock_within(Duration::MAX) {
                return guard;
            }
        }
    }

    /// Takes the lock, unless `timeout` passes first. The timeout protects a caller that may have interrupted
    /// the holder.
    pub fn lock_within(&self, timeout: Duration) -> Option<Guard<'_, T>> {
        wait_for(timeout, || self.try_lock())
    }

    /// Takes the lock in a forked child, and puts `value` in it. The old value is leaked, because a thread
    /// of the parent may have left it half changed, and because the child must not call the allocator.
    pub fn reset(&self, only_thread: OnlyThread, value: T) -> Guard<'_, T> {
        // SAFETY: the old value is replaced without being read.
        unsafe {
            self.value.get().write(value);
            self.seize(only_thread)
        }
    }

    /// Takes the lock in a forked child. If it was held at the fork, it is [reset](Self::reset) to the default.
    pub fn lock_or_reset(&self, only_thread: OnlyThread) -> Guard<'_, T>
    where
        T: Default,
    {
        self.try_lock().unwrap_or_else(|| self.reset(only_thread, T::default()))
    }

    /// Takes the lock in a forked child, whether or not it is held, and keeps its value.
    ///
    /// # Safety
    /// The caller replaces, without dropping, whatever the holder in the parent may have left half changed.
    pub unsafe fn seize(&self, _: OnlyThread) -> Guard<'_, T> {
        self.is_held.store(true, Relaxed);
        Guard(self, PhantomData)
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this guard holds the lock.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard holds the lock.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.is_held.store(false, Release);
    }
}
