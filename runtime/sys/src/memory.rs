//! Pages straight from the kernel, so that the program's allocator is never entered.

use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::{Deref, DerefMut, Range};
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicBool, AtomicU64};

use zerocopy::FromZeros;

use crate::address_space;
use crate::arch::cpu::{HUGE_PAGE_BYTES, PAGE_BYTES, PageStart};
use crate::errno::Errno;
use crate::own_code::OwnCode;
use crate::seccomp::{self, UnusualCall};

/// The size of the smallest page, to which every mapping is aligned.
pub const LEAST_PAGE_BYTES: usize = 4 << 10;

const _: () = assert!(align_of::<PageStart>() == PAGE_BYTES);

/// The size of this kernel's pages, which divides [`PAGE_BYTES`].
pub fn kernel_page_bytes() -> usize {
    if PAGE_BYTES == LEAST_PAGE_BYTES {
        return PAGE_BYTES;
    }
    // SAFETY: the call only reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

/// A mapping of this size or more is kept from being faulted in whole by `mlockall`.
const LARGE_BYTES: usize = 128 << 10;

/// The protection of every mapping here.
pub const READ_WRITE: libc::c_int = libc::PROT_READ | libc::PROT_WRITE;
const ANONYMOUS: libc::c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
/// The flags of memory of which few pages will be touched. From Linux 6.7 on, a stack gets no huge pages.
pub const SPARSE_FLAGS: libc::c_int = ANONYMOUS | libc::MAP_STACK;

/// Calls `mmap`.
///
/// # Safety
/// If `flags` has `MAP_FIXED`, the users of the pages at `wanted` expect them to be replaced.
pub unsafe fn mmap(
    wanted: *const u8,
    len: usize,
    protection: libc::c_int,
    flags: libc::c_int,
    (descriptor, offset): (libc::c_int, usize),
) -> Result<*mut u8, Errno> {
    // SAFETY: the caller's promise.
    match unsafe { libc::mmap(wanted as _, len, protection, flags, descriptor, offset as _) } {
        libc::MAP_FAILED => Err(Errno::last()),
        start => Ok(start.cast()),
    }
}

/// The descriptor and offset of a mapping that has no file.
pub const NO_FILE: (libc::c_int, usize) = (-1, 0);

/// Owns a range of pages, and unmaps it when dropped.
#[derive(FromZeros)]
pub struct Mapping {
    start: *mut u8,
    len: usize,
}

// SAFETY: a `Mapping` owns its pages, and gives out only atomics and raw pointers.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// A mapping of no pages.
    pub const EMPTY: Self = Self { start: ptr::null_mut(), len: 0 };

    fn new(len: usize, flags: libc::c_int, descriptor: libc::c_int) -> Result<Self, Errno> {
        // SAFETY: no caller passes `MAP_FIXED`.
        let start = unsafe { mmap(ptr::null(), len, READ_WRITE, flags, (descriptor, 0)) }?;
        Ok(Self { start, len })
    }

    /// Zeroed pages that cost nothing until they are touched.
    pub fn reserve(len: usize) -> Result<Self, Errno> {
        Self::new(len, ANONYMOUS, -1)
    }

    /// Zeroed pages of which few will be touched, and which are therefore never huge pages.
    pub fn sparse(len: usize) -> Result<Self, Errno> {
        let memory = Self::new(len, SPARSE_FLAGS, -1)?;
        if len >= HUGE_PAGE_BYTES && !seccomp::has_filter() {
            forbid_huge_pages(memory.start, len);
        }
        Ok(memory)
    }

    /// Zeroed pages that forked children share with this process.
    pub fn shared_with_children(len: usize) -> Result<Self, Errno> {
        Self::new(len, libc::MAP_SHARED | libc::MAP_ANONYMOUS, -1)
    }

    /// The first `len` bytes of the file that `descriptor` has open.
    pub fn of_file(descriptor: libc::c_int, len: usize) -> Result<Self, Errno> {
        Self::new(len, libc::MAP_SHARED, descriptor)
    }

    /// # Safety
    /// The pages are a mapping that nothing else owns or uses.
    pub(crate) unsafe fn from_raw(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    /// Puts these pages in place of as many at `addresses`, in one step. Returns whether that succeeded.
    ///
    /// # Safety
    /// The addresses are whole pages of a mapping of luge's, and their users expect this.
    pub unsafe fn move_to(self, addresses: Range<usize>) -> bool {
        // SAFETY: the caller's promise.
        unsafe { Backing::from(self).replace(addresses, |_| ()) }
    }

    /// Where the pages start.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    /// The size in bytes.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.len
    }

    /// The addresses of the pages.
    pub fn addresses(&self) -> Range<usize> {
        self.start.expose_provenance()..self.start.addr() + self.len
    }

    /// The pages as words.
    pub fn words(&self) -> &[AtomicU64] {
        match self.len {
            0 => &[],
            // SAFETY: the pages are aligned and mapped, and any bits are a word.
            len => unsafe { core::slice::from_raw_parts(self.start.cast(), len / 8) },
        }
    }

    /// Makes the mapping `len` bytes long. Its address may change.
    pub(crate) fn resize(&mut self, len: usize) -> Result<(), Errno> {
        if self.len == 0 {
            *self = Self::new(len, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1)?;
            return Ok(());
        }
        // SAFETY: `self` owns the pages, and `&mut` shows that nothing borrows them.
        match unsafe { libc::mremap(self.start.cast(), self.len, len, libc::MREMAP_MAYMOVE) } {
            libc::MAP_FAILED => return Err(Errno::last()),
            start => (self.start, self.len) = (start.cast(), len),
        }
        Ok(())
    }

    /// Takes the first `len` bytes, which are whole pages, off this mapping.
    pub fn split_off_front(&mut self, len: usize) -> Option<Self> {
        let front = self.start;
        self.len = self.len.checked_sub(len).filter(|_| len.is_multiple_of(PAGE_BYTES))?;
        self.start = front.wrapping_add(len);
        Some(Self { start: front, len })
    }

    /// Frees the pages a part at a time, and calls `between` after each. One `munmap` of a large mapping
    /// would hold up any thread of the program that maps memory.
    pub fn free_in_steps(&mut self, between: &mut dyn FnMut()) {
        const STEP_BYTES: usize = 1 << 20;
        while self.split_off_front(STEP_BYTES).is_some() {
            between();
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.len > 0 {
            // SAFETY: `self` owns the pages.
            unsafe { libc::munmap(self.start.cast(), self.len) };
        }
    }
}

/// Replaces the pages at `addresses` with private, zeroed pages. Returns whether that succeeded.
///
/// # Safety
/// The addresses are whole pages of a mapping of luge's, and their users expect this.
pub unsafe fn wipe(addresses: Range<usize>) -> bool {
    let start = ptr::with_exposed_provenance(addresses.start);
    // SAFETY: the caller's promise.
    unsafe { mmap(start, addresses.len(), READ_WRITE, ANONYMOUS | libc::MAP_FIXED, NO_FILE) }
        .is_ok()
}

/// The addresses of `value`.
pub fn addresses_of<T: ?Sized>(value: &T) -> Range<usize> {
    let start = ptr::from_ref(value).expose_provenance();
    start..start + size_of_val(value)
}

/// Asks the kernel to zero `value` in a forked child, even if no fork handler runs. Returns whether the
/// kernel agreed.
///
/// # Safety
/// `value` is whole pages, and its users expect this.
pub unsafe fn wipe_on_fork<T: FromZeros>(value: &'static T) -> bool {
    let start = ptr::from_ref(value).cast_mut().cast();
    // SAFETY: the caller's promise.
    let advise = || unsafe { libc::madvise(start, size_of::<T>(), libc::MADV_WIPEONFORK) };
    UnusualCall::WipeOnFork.is_safe() && advise() == 0
}

/// A flag in a page of its own, which can be made to read as false in a forked child until that sets it.
#[derive(FromZeros)]
#[repr(C)]
pub struct ForkFlag(pub AtomicBool, PageStart);

impl ForkFlag {
    /// A flag that is false.
    pub const fn cleared() -> Self {
        Self(AtomicBool::new(false), PageStart)
    }

    /// Has the kernel clear the flag in every child with memory of its own, even if no fork handler runs.
    /// Returns whether the kernel agreed, which it does only for a static that starts as false.
    pub fn clear_on_fork(&'static self) -> bool {
        // SAFETY: the page holds nothing else, and zeros are a flag.
        unsafe { wipe_on_fork(self) }
    }
}

/// A supply of replacement pages, which are handed out from the front.
pub struct Backing(Supply);

enum Supply {
    /// The pages come from one mapping, so that the kernel can join the pieces again.
    Owned(Mapping),
    /// The addresses of a part of a file's shared mapping.
    File(Range<usize>),
}

impl From<Mapping> for Backing {
    fn from(pages: Mapping) -> Self {
        Self(Supply::Owned(pages))
    }
}

impl Backing {
    /// A supply of `bytes` bytes of private memory. The supply is empty if they cannot be mapped.
    pub fn private(bytes: usize) -> Self {
        Self(Supply::Owned(Mapping::reserve(bytes).unwrap_or(Mapping::EMPTY)))
    }

    /// The pages of a file's shared mapping at these `addresses`.
    ///
    /// # Safety
    /// The pages stay mapped while the result is used, and nothing else uses them.
    pub unsafe fn of_file(addresses: Range<usize>) -> Self {
        Self(Supply::File(addresses))
    }

    /// Lets `fill` prepare new pages, and then swaps them in at `addresses` in one step. Returns whether that
    /// succeeded.
    ///
    /// # Safety
    /// The addresses are whole pages of a mapping of luge's, and their users expect this.
    pub unsafe fn replace(
        &mut self,
        addresses: Range<usize>,
        fill: impl FnOnce(&[AtomicU64]),
    ) -> bool {
        let len = addresses.len();
        let move_here = |new: *mut u8, moved_len: usize| {
            let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
            // SAFETY: the caller's promise, and `new` is `len` bytes that nothing else uses.
            unsafe {
                fill(core::slice::from_raw_parts(new.cast(), len / 8));
                libc::mremap(new.cast(), moved_len, len, flags, addresses.start) != libc::MAP_FAILED
            }
        };
        match &mut self.0 {
            Supply::Owned(supply) => {
                let Some(new) = supply.split_off_front(len) else { return false };
                let has_moved = move_here(new.start, len);
                if has_moved {
                    // Do not unmap the pages' old address, which may belong to another mapping by now.
                    core::mem::forget(new);
                }
                has_moved
            }
            Supply::File(part) if len <= part.len() => {
                part.start += len;
                // With an old size of zero, `mremap` makes a second mapping of the same shared pages.
                move_here(ptr::with_exposed_provenance_mut(part.start - len), 0)
            }
            Supply::File(_) => false,
        }
    }
}

/// An array of `T`s that began as zeros, for uses that touch few of its pages. The items are never dropped.
pub struct Sparse<T>(Mapping, usize, PhantomData<T>);

impl<T: FromZeros> Sparse<T> {
    /// Maps `len` items. `len` must be at least one.
    pub fn new(len: usize) -> Result<Self, Errno> {
        const { assert!(align_of::<T>() <= LEAST_PAGE_BYTES) };
        // Users replace whole pages of the layout, which may be larger than the kernel's.
        let bytes =
            size_of::<T>().checked_mul(len).and_then(|it| it.checked_next_multiple_of(PAGE_BYTES));
        let bytes = bytes.ok_or(Errno(libc::ENOMEM))?;
        Ok(Self(Mapping::sparse(bytes)?, len, PhantomData))
    }

    /// Views `pages` as an array of as many items as fit. The pages began as zeros, and have been changed
    /// only through such items, by any process.
    ///
    /// # Safety
    /// `T` consists of atomic integers, since another process may write any bits there.
    pub unsafe fn over(pages: Mapping) -> Self {
        const { assert!(align_of::<T>() <= LEAST_PAGE_BYTES) };
        let len = pages.len / size_of::<T>();
        assert!(len > 0, "the pages hold no item");
        Self(pages, len, PhantomData)
    }

    /// Keeps the items for as long as the process runs.
    pub fn leak(self) -> &'static [T] {
        let this = ManuallyDrop::new(self);
        // SAFETY: as in `deref`, and the mapping is never unmapped.
        unsafe { core::slice::from_raw_parts(this.0.start.cast(), this.1) }
    }
}

impl<T> Deref for Sparse<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the mapping is large enough, is aligned to a page, and began as zeros, which are a `T`.
        unsafe { core::slice::from_raw_parts(self.0.start.cast(), self.1) }
    }
}

/// Keeps huge pages out of a range. Call this only where no seccomp filter kills for `madvise`.
fn forbid_huge_pages(start: *mut u8, len: usize) {
    // SAFETY: the advice changes no contents. It fails only on kernels that have no huge pages.
    unsafe { libc::madvise(start.cast(), len, libc::MADV_NOHUGEPAGE) };
}

/// Maps zeroed pages, within luge's share of the process's limits. They are at `wanted` unless that is null.
fn map_charged(wanted: *mut u8, len: usize) -> Option<NonNull<u8>> {
    if !address_space::charge(len) {
        return None;
    }
    // Under `mlockall` the kernel would fault in a mapping that is accessible from the start, and huge pages
    // would make megabytes of a few touches. Only a huge mapping is worth testing a seccomp filter in a child
    // process.
    let is_huge = len >= HUGE_PAGE_BYTES;
    let is_large = is_huge || (len >= LARGE_BYTES && !seccomp::has_filter());
    let protection = if is_large { libc::PROT_NONE } else { READ_WRITE };
    // Linux 6.7 to 6.11 ignore a mere address hint for a huge mapping that ends where another mapping starts.
    let flags = SPARSE_FLAGS | if wanted.is_null() { 0 } else { libc::MAP_FIXED_NOREPLACE };
    // SAFETY: nothing is replaced, so the mapping is new, and all that follows is about it alone.
    unsafe {
        let Ok(start) = mmap(wanted, len, protection, flags, NO_FILE) else {
            address_space::refund(len);
            return None;
        };
        let mut is_usable = wanted.is_null() || wanted == start;
        if is_usable && is_large {
            if UnusualCall::Munlock.is_safe() {
                libc::munlock(start.cast(), len);
            }
            if is_huge && UnusualCall::NoHugePage.is_safe() {
                forbid_huge_pages(start, len);
            }
            is_usable = libc::mprotect(start.cast(), len, READ_WRITE) == 0;
        }
        if !is_usable {
            unmap_charged(start, len);
            return None;
        }
        NonNull::new(start)
    }
}

/// Maps zeroed pages at `start`, if those addresses are free and within luge's share.
pub fn map_charged_at(start: *mut u8, len: usize) -> bool {
    let _own = OwnCode::enter();
    map_charged(start, len).is_some()
}

/// Maps zeroed pages anywhere, if they are within luge's share.
pub fn map_charged_anywhere(len: usize) -> Option<NonNull<u8>> {
    address_space::share();
    map_charged(ptr::null_mut(), len)
}

/// Unmaps pages, and gives them back to luge's share.
///
/// # Safety
/// The pages were charged to luge's share, and are used no more.
pub unsafe fn unmap_charged(start: *mut u8, len: usize) {
    if len > 0 {
        // SAFETY: the caller's promise.
        unsafe { libc::munmap(start.cast(), len) };
        address_space::refund(len);
    }
}

/// Like a `Box`, in pages of its own that count towards luge's share.
pub struct MappedBox<T>(NonNull<T>);

// SAFETY: a `MappedBox` owns its value, as a `Box` does.
unsafe impl<T: Send> Send for MappedBox<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for MappedBox<T> {}

impl<T: FromZeros> MappedBox<T> {
    /// A value of all zeros, if there is memory.
    pub fn zeroed() -> Option<Self> {
        const { assert!(align_of::<T>() <= LEAST_PAGE_BYTES) };
        map_charged_anywhere(size_of::<T>()).map(|start| Self(start.cast()))
    }
}

impl<T> MappedBox<T> {
    /// Gives up the value without freeing it.
    pub fn into_raw(self) -> NonNull<T> {
        ManuallyDrop::new(self).0
    }

    /// Owns the value again, unless `raw` is null.
    ///
    /// # Safety
    /// `raw` is null or from [`MappedBox::into_raw`], and nothing else uses the value any more.
    pub unsafe fn from_raw(raw: *mut T) -> Option<Self> {
        NonNull::new(raw).map(Self)
    }
}

impl<T> Deref for MappedBox<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the box owns the value, which began as zeros, and those are valid.
        unsafe { self.0.as_ref() }
    }
}

impl<T> DerefMut for MappedBox<T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`.
        unsafe { self.0.as_mut() }
    }
}

impl<T> Drop for MappedBox<T> {
    fn drop(&mut self) {
        // SAFETY: the box owns the value and its pages.
        unsafe {
            self.0.drop_in_place();
            unmap_charged(self.0.as_ptr().cast(), size_of::<T>());
        }
    }
}
