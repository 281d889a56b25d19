//! Memory straight from the kernel, so that the program's allocator is never entered.

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::NonNull;
use std::{io, ptr, slice};

use luge_format::Sink;
use luge_patcher::seccomp::UnusualCall;
use memmap2::{MmapOptions, MmapRaw};

use super::address_space;

pub const PAGE_BYTES: usize = 4096;
const LARGE_BYTES: usize = 128 << 10;
const HUGE_PAGE_BYTES: usize = 2 << 20;

/// For memory of which few pages will be touched. From Linux 6.7 on, a stack gets no huge pages.
pub const SPARSE_FLAGS: libc::c_int =
    libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_STACK;

/// Zeroed pages that cost nothing until they are touched.
pub fn reserve(bytes: usize) -> io::Result<MmapRaw> {
    Ok(MmapOptions::new().len(bytes).no_reserve_swap().map_anon()?.into())
}

/// Puts the process's own zeroed pages in place of those at `start`. Returns whether it could.
///
/// # Safety
/// They are whole pages of a mapping of ours, and their users expect this.
pub unsafe fn wipe(start: *const u8, len: usize) -> bool {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED;
    // SAFETY: the caller's promise.
    let mapped = unsafe {
        libc::mmap(start.cast_mut().cast(), len, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0)
    };
    mapped != libc::MAP_FAILED
}

/// Zeroed pages, which are handed out from the front.
pub struct Spare(Range<*mut u8>);

impl Spare {
    /// It is empty if there is no memory.
    pub fn new(bytes: usize) -> Self {
        let memory = reserve(bytes).map(std::mem::ManuallyDrop::new);
        Self(memory.map_or(ptr::null_mut()..ptr::null_mut(), |it| {
            it.as_mut_ptr()..it.as_mut_ptr().wrapping_add(bytes)
        }))
    }

    fn len(&self) -> usize {
        self.0.end.addr() - self.0.start.addr()
    }

    fn take(&mut self, len: usize) -> Self {
        let start = self.0.start;
        self.0.start = start.wrapping_add(len);
        Self(start..self.0.start)
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        if self.len() > 0 {
            // SAFETY: this owns those pages.
            unsafe { libc::munmap(self.0.start.cast(), self.len()) };
        }
    }
}

/// Where pages are to live from now on.
pub enum Home<'a> {
    /// In what is left of one mapping, so that the kernel can join the pieces again.
    Process(Spare),
    /// In what is left of this part of a mapped file.
    File(&'a MmapRaw, Range<usize>),
}

impl Home<'_> {
    /// Has `fill` prepare new pages, and puts them in place of those at `start`, in one step.
    /// Returns whether it could.
    ///
    /// # Safety
    /// Those are whole pages of a mapping of ours, and their users expect this.
    pub unsafe fn adopt(
        &mut self,
        start: *const u8,
        len: usize,
        fill: impl FnOnce(*mut u8),
    ) -> bool {
        let replace = |new: *mut u8, moved_len: usize| {
            fill(new);
            let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
            // SAFETY: the caller's promise, and `new` is as many pages that nothing else uses.
            unsafe { libc::mremap(new.cast(), moved_len, len, flags, start) != libc::MAP_FAILED }
        };
        match self {
            Self::Process(spare) if len <= spare.len() => {
                let new = spare.take(len);
                // Once it has moved, its old address may be another's.
                replace(new.0.start, len).then(|| std::mem::forget(new)).is_some()
            }
            // Moving none of a shared mapping makes a second one of the same pages.
            Self::File(file, part) if len <= part.len() && part.end <= file.len() => {
                part.start += len;
                replace(file.as_mut_ptr().wrapping_add(part.start - len), 0)
            }
            _ => false,
        }
    }
}

/// A type for which all zeros is a valid value, and which needs no drop then.
///
/// # Safety
/// That is so, and its alignment is at most a page.
pub unsafe trait Zeroed: Sync {}

/// A large `T`, of which few pages will be touched.
pub struct Sparse<T>(MmapRaw, PhantomData<T>);

impl<T: Zeroed> Sparse<T> {
    pub fn new() -> io::Result<Self> {
        let mut options = MmapOptions::new();
        let memory =
            MmapRaw::from(options.len(size_of::<T>()).no_reserve_swap().stack().map_anon()?);
        if !luge_patcher::seccomp::has_filter() {
            forbid_huge_pages(memory.as_mut_ptr(), memory.len());
        }
        Ok(Self(memory, PhantomData))
    }
}

impl<T: Zeroed> std::ops::Deref for Sparse<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the mapping is large enough, page-aligned, and began as zeros, which are a `T`.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

/// Only call it where `madvise` is safe.
fn forbid_huge_pages(start: *mut u8, len: usize) {
    // SAFETY: the advice changes no contents. It fails only on kernels that have no huge pages.
    unsafe { libc::madvise(start.cast(), len, libc::MADV_NOHUGEPAGE) };
}

/// Maps zeroed pages, within luge's share of the process's limits. It is at `wanted` unless that is null.
fn map_sparse(wanted: *mut u8, len: usize) -> Option<NonNull<u8>> {
    if !address_space::charge(len) {
        return None;
    }
    // Under `mlockall` the kernel would fault in a mapping that is accessible from the start, and huge
    // pages would make megabytes of a few touches. Only a huge mapping is worth a trial of a filter.
    let is_huge = len >= HUGE_PAGE_BYTES;
    let is_large = is_huge || (len >= LARGE_BYTES && !luge_patcher::seccomp::has_filter());
    let accessible = libc::PROT_READ | libc::PROT_WRITE;
    let protection = if is_large { libc::PROT_NONE } else { accessible };
    // Linux 6.7 to 6.11 pass over the mere hint for a huge mapping that ends where another starts.
    let flags = SPARSE_FLAGS | if wanted.is_null() { 0 } else { libc::MAP_FIXED_NOREPLACE };
    // SAFETY: nothing is replaced, so the mapping is new, and all that follows is about it alone.
    unsafe {
        let start = libc::mmap(wanted.cast(), len, protection, flags, -1, 0);
        if start == libc::MAP_FAILED {
            address_space::refund(len);
            return None;
        }
        let mut is_usable = wanted.is_null() || wanted == start.cast();
        if is_usable && is_large {
            if UnusualCall::Munlock.is_safe() {
                libc::munlock(start, len);
            }
            if is_huge && UnusualCall::NoHugePage.is_safe() {
                forbid_huge_pages(start.cast(), len);
            }
            is_usable = libc::mprotect(start, len, accessible) == 0;
        }
        if !is_usable {
            unmap(start.cast(), len);
            return None;
        }
        NonNull::new(start.cast())
    }
}

/// Maps zeroed pages at `start`, if those addresses are free and within luge's share.
pub fn map_at(start: *mut u8, len: usize) -> bool {
    let _own = super::OwnCode::new();
    map_sparse(start, len).is_some()
}

/// # Safety
/// The pages were charged to luge's share, and are used no more.
pub unsafe fn unmap(start: *mut u8, len: usize) {
    if len > 0 {
        // SAFETY: the caller's promise.
        unsafe { libc::munmap(start.cast(), len) };
        address_space::refund(len);
    }
}

/// Like [`Sparse`], for a `T` that others reach by its address. It counts towards luge's share.
pub fn leak<T: Zeroed>() -> Option<NonNull<T>> {
    leak_bytes(size_of::<T>()).map(NonNull::cast)
}

/// Like [`leak`], for a length that is known only now.
pub fn leak_bytes(len: usize) -> Option<NonNull<u8>> {
    address_space::share();
    map_sparse(ptr::null_mut(), len)
}

/// # Safety
/// It is from [`leak`], and is used no more.
pub unsafe fn free<T>(leaked: NonNull<T>) {
    // SAFETY: the caller's promise.
    unsafe { free_bytes(leaked.cast(), size_of::<T>()) };
}

/// # Safety
/// It is from [`leak_bytes`] with this `len`, and is used no more.
pub unsafe fn free_bytes(leaked: NonNull<u8>, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { unmap(leaked.as_ptr(), len) };
}

/// A growing buffer of bytes. All zeros is an empty one.
pub struct Scratch {
    start: *mut u8,
    capacity: usize,
    len: usize,
    is_short: bool,
}

// SAFETY: it owns its mapping.
unsafe impl Send for Scratch {}

impl Scratch {
    pub const fn new() -> Self {
        Self { start: ptr::null_mut(), capacity: 0, len: 0, is_short: false }
    }

    pub fn clear(&mut self) {
        (self.len, self.is_short) = (0, false);
    }

    /// What was put since the last `clear`, unless memory ran out.
    pub fn bytes(&mut self) -> io::Result<&[u8]> {
        if self.is_short { Err(io::ErrorKind::OutOfMemory.into()) } else { Ok(self.written()) }
    }

    /// Where its bytes start, and how many there are.
    pub(super) fn span(&self) -> (*mut u8, usize) {
        (self.start, self.len)
    }

    /// Makes it `bytes` longer, and returns where those start, unless memory ran out.
    #[inline]
    pub(super) fn extend_by(&mut self, bytes: usize) -> Option<*mut u8> {
        let (old_len, end) = (self.len, self.len + bytes);
        (end < self.capacity || self.grow(end + 1)).then(|| {
            self.len = end;
            self.start.wrapping_add(old_len)
        })
    }

    #[cold]
    fn grow(&mut self, needed: usize) -> bool {
        let capacity = needed.next_power_of_two().max(64 << 10);
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new mapping, or the one that this owns, to which `&mut` shows no borrow.
        let start = unsafe {
            match self.capacity {
                0 => libc::mmap(ptr::null_mut(), capacity, protection, flags, -1, 0),
                old => libc::mremap(self.start.cast(), old, capacity, libc::MREMAP_MAYMOVE),
            }
        };
        if start == libc::MAP_FAILED {
            self.is_short = true;
            return false;
        }
        (self.start, self.capacity) = (start.cast(), capacity);
        true
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

impl Sink for Scratch {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        if let Some(room) = self.extend_by(bytes.len()) {
            // SAFETY: the room is that long, and `bytes` cannot be borrowed from it.
            unsafe { room.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
    }

    fn written(&mut self) -> &mut [u8] {
        match self.capacity {
            0 => &mut [],
            // SAFETY: the first `len` bytes of the mapping, borrowed as long as `self`.
            _ => unsafe { slice::from_raw_parts_mut(self.start, self.len) },
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.capacity != 0 {
            // SAFETY: this owns the mapping.
            unsafe { libc::munmap(self.start.cast(), self.capacity) };
        }
    }
}
