//! A lock that is valid as zeroed memory, and that a forked child can take from a lost thread.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering};

use std::time::{Duration, Instant};

use super::Pause;

pub struct Lock<T> {
    is_held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: only the holder of the one `Guard` reaches the value.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Guard<'a, T>(&'a Lock<T>, PhantomData<&'a mut T>);

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { is_held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        (!self.is_held.swap(true, Ordering::Acquire)).then(|| Guard(self, PhantomData))
    }

    pub fn lock(&self) -> Guard<'_, T> {
        let mut pause = Pause::new();
        loop {
            match self.try_lock() {
                Some(guard) => return guard,
                None => pause.wait(),
            }
        }
    }

    /// For a caller that may have interrupted the holder.
    pub fn lock_within(&self, patience: Duration) -> Option<Guard<'_, T>> {
        let (began, mut pause) = (Instant::now(), Pause::new());
        loop {
            match self.try_lock() {
                None if began.elapsed() < patience => pause.wait(),
                guard => return guard,
            }
        }
    }

    /// Takes the lock whether or not it is held.
    ///
    /// # Safety
    /// Its holder, if any, was lost in a `fork`. The caller replaces, without dropping, whatever
    /// that holder may have left half changed.
    pub unsafe fn seize(&self) -> Guard<'_, T> {
        self.is_held.store(true, Ordering::Relaxed);
        Guard(self, PhantomData)
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this guard holds the lock.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard holds the lock.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        self.0.is_held.store(false, Ordering::Release);
    }
}
