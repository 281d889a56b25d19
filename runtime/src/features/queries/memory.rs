//! The memory of a query's machines in a traced process, which never comes from the allocator.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use luge_query::{Buffer, Fault, Memory};
use zerocopy::FromZeros;

use luge_sys::memory::MappedBox;
use luge_sys::{OwnCode, memory};

/// The memory whose buffers move to pages of their own when they outgrow their first items.
pub struct Growing;

impl Memory for Growing {
    type Buffer<T: FromZeros, const FIRST: usize, const MOST: usize> =
        GrowingBuffer<T, FIRST, MOST>;
}

/// A buffer that starts inline and moves to a mapping as it grows. The items are never dropped.
#[derive(FromZeros)]
#[repr(C)]
pub struct GrowingBuffer<T, const FIRST: usize, const MOST: usize> {
    /// Null while the items are `first`, and then a mapping of `mapped_len` items.
    mapped: *mut T,
    mapped_len: usize,
    first: [T; FIRST],
}

// SAFETY: it owns its items, as a `Vec` does.
unsafe impl<T: Send, const FIRST: usize, const MOST: usize> Send for GrowingBuffer<T, FIRST, MOST> {}
// SAFETY: as above.
unsafe impl<T: Sync, const FIRST: usize, const MOST: usize> Sync for GrowingBuffer<T, FIRST, MOST> {}

impl<T, const FIRST: usize, const MOST: usize> GrowingBuffer<T, FIRST, MOST> {
    fn unmap(&mut self) {
        if let Some(mapped) = NonNull::new(std::mem::replace(&mut self.mapped, ptr::null_mut())) {
            // SAFETY: `grow` mapped that many bytes, and `&mut self` shows that nothing borrows them.
            unsafe {
                memory::unmap_charged(mapped.as_ptr().cast(), self.mapped_len * size_of::<T>())
            };
        }
    }
}

impl<T: FromZeros, const FIRST: usize, const MOST: usize> Buffer<T>
    for GrowingBuffer<T, FIRST, MOST>
{
    #[cold]
    fn grow(&mut self, len: usize, when_full: Fault) -> Result<(), Fault> {
        if len > MOST {
            return Err(when_full);
        } else if len <= self.len() {
            return Ok(());
        }
        let _own = OwnCode::enter();
        let new_len =
            len.max(memory::LEAST_PAGE_BYTES / size_of::<T>()).next_power_of_two().min(MOST);
        let new = memory::map_charged_anywhere(new_len * size_of::<T>())
            .ok_or(Fault::NoMemory)?
            .cast::<T>();
        // SAFETY: the new mapping is aligned to a page, and longer than the items that move to it.
        unsafe { new.as_ptr().copy_from_nonoverlapping(self.as_ptr(), self.len()) };
        self.unmap();
        self.mapped = new.as_ptr();
        self.mapped_len = new_len;
        Ok(())
    }
}

impl<T, const FIRST: usize, const MOST: usize> Deref for GrowingBuffer<T, FIRST, MOST> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        if self.mapped.is_null() {
            return &self.first;
        }
        // SAFETY: `grow` mapped that many items, each moved there or zeros, which are valid.
        unsafe { slice::from_raw_parts(self.mapped, self.mapped_len) }
    }
}

impl<T, const FIRST: usize, const MOST: usize> DerefMut for GrowingBuffer<T, FIRST, MOST> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        if self.mapped.is_null() {
            return &mut self.first;
        }
        // SAFETY: as in `deref`.
        unsafe { slice::from_raw_parts_mut(self.mapped, self.mapped_len) }
    }
}

impl<T, const FIRST: usize, const MOST: usize> Drop for GrowingBuffer<T, FIRST, MOST> {
    fn drop(&mut self) {
        self.unmap();
    }
}

/// A box whose value can be replaced while other threads use it. Each old value is leaked.
pub struct ReplaceableBox<T>(AtomicPtr<T>, PhantomData<MappedBox<T>>);

impl<T> ReplaceableBox<T> {
    pub fn new(value: MappedBox<T>) -> Self {
        Self(AtomicPtr::new(value.into_raw().as_ptr()), PhantomData)
    }

    pub fn replace(&self, value: MappedBox<T>)
    where
        T: Send,
    {
        self.0.store(value.into_raw().as_ptr(), Release);
    }
}

impl<T> Deref for ReplaceableBox<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the pointer is from a `MappedBox`, which only `drop` frees.
        unsafe { &*self.0.load(Acquire) }
    }
}

impl<T> Drop for ReplaceableBox<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer is from a `MappedBox`, and `&mut self` shows that nothing borrows the value.
        drop(unsafe { MappedBox::from_raw(*self.0.get_mut()) });
    }
}
