//! Memory straight from the kernel, so that the program's allocator is never entered.

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::NonNull;
use std::{io, ptr, slice};

use luge_format::Sink;
use memmap2::{Advice, MmapOptions, MmapRaw};

pub const PAGE_BYTES: usize = 4096;

/// Zeroed pages that cost nothing until they are touched.
pub fn reserve(bytes: usize) -> io::Result<MmapRaw> {
    Ok(MmapOptions::new().len(bytes).no_reserve_swap().map_anon()?.into())
}

/// Puts the process's own zeroed pages in place of those at `start`.
///
/// # Safety
/// They are whole pages of a mapping of ours, and their users expect this.
pub unsafe fn wipe(start: *const u8, len: usize) {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED;
    // SAFETY: the caller's promise.
    unsafe {
        libc::mmap(start.cast_mut().cast(), len, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0)
    };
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
        let memory = reserve(size_of::<T>())?;
        // It fails only on kernels that have no huge pages.
        let _ = memory.advise(Advice::NoHugePage);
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

/// Like [`Sparse`], for a `T` that others reach by its address. Even under `mlockall`, its pages cost
/// nothing until they are touched.
pub fn leak<T: Zeroed>() -> Option<NonNull<T>> {
    let (len, flags) =
        (size_of::<T>(), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE);
    // SAFETY: the mapping is new.
    unsafe {
        let start = NonNull::new(libc::mmap(ptr::null_mut(), len, libc::PROT_NONE, flags, -1, 0));
        let start = start.filter(|it| it.as_ptr() != libc::MAP_FAILED)?;
        libc::munlock(start.as_ptr(), len);
        libc::madvise(start.as_ptr(), len, libc::MADV_NOHUGEPAGE);
        if libc::mprotect(start.as_ptr(), len, libc::PROT_READ | libc::PROT_WRITE) != 0 {
            free(start.cast::<T>());
            return None;
        }
        Some(start.cast())
    }
}

/// # Safety
/// It is from [`leak`], and is used no more.
pub unsafe fn free<T>(leaked: NonNull<T>) {
    // SAFETY: the caller's promise.
    unsafe { libc::munmap(leaked.as_ptr().cast(), size_of::<T>()) };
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
        let end = self.len + bytes.len();
        if end < self.capacity || self.grow(end + 1) {
            // SAFETY: the mapping reaches past `end`, and `bytes` cannot be borrowed from it.
            unsafe {
                self.start.add(self.len).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
            };
            self.len = end;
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
