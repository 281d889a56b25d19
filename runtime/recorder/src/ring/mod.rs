//! The process's bounded store of full blocks: a queue for a stream, a ring for a flight recorder.
#![allow(unsafe_code)]

mod slots;

use core::ops::Range;
use core::slice;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64, compiler_fence};

use luge_format::image::VACANT;
use luge_format::{Sink, Ticks};
use luge_sys::arch::cpu;
use luge_sys::lock::Lock;
use luge_sys::memory::{self, Backing, Mapping, Sparse};
use luge_sys::wait::CpuYielder;
use luge_sys::{Errno, OnlyThread, PAGE_BYTES, clock};

use self::slots::{Cursors, Slots};

/// The atomics that [`slots`] uses. The model check replaces them with loom's.
mod sync {
    pub use core::sync::atomic::{AtomicU32, AtomicUsize};
}

/// The size of an event block, and of each slot.
pub const BLOCK_BYTES: usize = 32 << 10;

/// The ring's slots, and the state that says who may touch each.
pub struct Ring {
    /// The slots, and then a spare one.
    memory: Mapping,
    /// The [`Cursors`], and then the state of each slot.
    control: Mapping,
    count: usize,
    /// When a flight recorder last wrote each slot; zero if never.
    written_at: Sparse<AtomicU64>,
    spare_slot: Lock<()>,
}

/// What became of a block that a flight recorder stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stored {
    InNewSlot,
    OverOldest,
    /// The block was not stored, because every slot was being copied.
    Nowhere,
}

fn control_bytes(count: usize) -> usize {
    (size_of::<Cursors>() + count * size_of::<AtomicU32>()).next_multiple_of(PAGE_BYTES)
}

fn slot_bytes(count: usize) -> usize {
    (count + 1) * BLOCK_BYTES + PAGE_BYTES
}

unsafe fn copy_into_caches(bytes: &[u8], to: *mut u8) {
    // SAFETY: as for `replace`.
    unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
}

/// Writes `blocks` so that a kill at any point does not look like damage.
///
/// # Safety
/// `to` is the caller's alone for that length, and aligned to a word and as `copy` needs.
unsafe fn replace(to: *mut u8, blocks: &[u8], copy: unsafe fn(&[u8], *mut u8)) {
    let Some((line, rest)) = blocks.split_first_chunk::<64>() else { return };
    let [magic, header @ ..] = line.as_chunks::<8>().0 else { return };
    // SAFETY: the caller's promise.
    unsafe {
        to.cast::<u64>().write_volatile(u64::from_le_bytes(VACANT));
        compiler_fence(SeqCst);
        copy_into_caches(header.as_flattened(), to.add(8));
        copy(rest, to.add(64));
        compiler_fence(SeqCst);
        to.cast::<u64>().write_volatile(u64::from_le_bytes(*magic));
    }
}

impl Ring {
    /// Maps a ring for `bytes` bytes of blocks.
    pub fn new(bytes: u64) -> Result<Self, Errno> {
        // With the spare one, the slots fill whole pages.
        let with_spare = ((bytes as usize).div_ceil(BLOCK_BYTES) + 1) * BLOCK_BYTES;
        let count = with_spare.next_multiple_of(PAGE_BYTES) / BLOCK_BYTES - 1;
        Ok(Self {
            memory: Mapping::reserve(slot_bytes(count))?,
            control: Mapping::reserve(control_bytes(count))?,
            count,
            written_at: Sparse::new(count)?,
            spare_slot: Lock::new(()),
        })
    }

    /// The ring that another process has [moved](Self::move_to) to the same `pages`.
    pub fn over(mut pages: Mapping) -> Option<Self> {
        let is_it = |&count: &usize| control_bytes(count) + slot_bytes(count) == pages.bytes();
        let count = (1..pages.bytes() / BLOCK_BYTES).rev().find(is_it)?;
        let (control, written_at) =
            (pages.split_off_front(control_bytes(count))?, Sparse::new(count).ok()?);
        Some(Self { memory: pages, control, count, written_at, spare_slot: Lock::new(()) })
    }

    /// The size of the pages that [`Ring::move_to`] takes.
    pub fn shared_bytes(&self) -> usize {
        self.control.bytes() + self.memory.bytes()
    }

    /// Puts `pages`, which are zeros, in place of those of a ring that has not been used. Returns whether
    /// that succeeded.
    pub fn move_to(&self, pages: Mapping) -> bool {
        let mut backing = Backing::from(pages);
        // SAFETY: both are whole pages, and zeros are an empty ring.
        let replace = |part: &Mapping| unsafe { backing.replace(part.addresses(), |_| ()) };
        [&self.control, &self.memory].into_iter().all(replace)
    }

    /// Gives a forked child empty pages of its own, in place of those that it shares. Returns whether that
    /// succeeded. If it did not, the child must never use the ring.
    #[must_use]
    pub fn leave_to_parent(&self, _: OnlyThread) -> bool {
        // SAFETY: both mappings are whole pages, and zeros are an empty ring.
        [&self.control, &self.memory].iter().all(|part| unsafe { memory::wipe(part.addresses()) })
    }

    fn slots(&self) -> Slots<'_> {
        let cursors = self.control.as_ptr().cast::<Cursors>();
        // SAFETY: the mapping starts a page and has room for both, which are made of atomic integers.
        unsafe {
            Slots {
                cursors: &*cursors,
                states: slice::from_raw_parts(cursors.add(1).cast(), self.count),
            }
        }
    }

    /// The addresses of the slots, which a ring file may take over.
    pub fn addresses(&self) -> Range<usize> {
        self.memory.addresses()
    }

    fn address(&self, index: usize) -> *mut u8 {
        self.memory.as_ptr().wrapping_add(index * BLOCK_BYTES)
    }

    /// Queues whole blocks if there is room, and returns how many slots are now queued.
    pub(crate) fn enqueue(&self, blocks: &[u8]) -> Option<usize> {
        let blocks = blocks.get(..BLOCK_BYTES).unwrap_or(blocks);
        self.slots().fill_free(|index| {
            // SAFETY: `Slots` holds the slot during the call, and it is `BLOCK_BYTES` long.
            unsafe { replace(self.address(index), blocks, copy_into_caches) };
            blocks.len() as u32
        })
    }

    /// Passes each queued slot to `take`, and frees the slot.
    pub fn drain(&self, take: &mut dyn FnMut(&[u8])) {
        self.slots().drain(|index, len| {
            // Another process may have written the length.
            let len = BLOCK_BYTES.min(len as usize);
            // SAFETY: `Slots` holds the slot during the call, and it is that long.
            take(unsafe { slice::from_raw_parts(self.address(index), len) });
        });
    }

    /// Stores whole blocks over the oldest.
    pub(crate) fn overwrite(&self, blocks: &[u8]) -> Stored {
        let (blocks, mut stored) = (blocks.get(..BLOCK_BYTES).unwrap_or(blocks), Stored::Nowhere);
        self.slots().fill_oldest(|index| {
            // SAFETY: `Slots` holds the slot during the call. It is `BLOCK_BYTES` long, and starts a page.
            unsafe { replace(self.address(index), blocks, cpu::copy_past_caches) };
            let is_new = self.written_at(index) == Ticks(0);
            stored = if is_new { Stored::InNewSlot } else { Stored::OverOldest };
            if let Some(time) = self.written_at.get(index) {
                time.store(clock::now().0, Relaxed);
            }
            blocks.len() as u32
        });
        stored
    }

    /// Puts `block` at that `offset` in the spare slot, where only the reader of a dead process finds it.
    pub fn put_spare(&self, offset: usize, block: &[u8]) {
        let fits = offset.saturating_add(block.len()) <= BLOCK_BYTES && offset.is_multiple_of(8);
        if let Some(_held) = self.spare_slot.try_lock().filter(|_| fits) {
            // The block is kept off the start of a page, since a reader recognises the other slots by that
            // alignment.
            let to = self.address(self.count).wrapping_add(8 + offset);
            // SAFETY: the range is aligned and in the spare slot, which is held and has a page more.
            unsafe { replace(to, block, copy_into_caches) };
        }
    }

    /// The index of every slot.
    pub fn all(&self) -> Range<usize> {
        0..self.count
    }

    /// The slots to [`copy`](Self::copy). In this order only the oldest can be overwritten first.
    pub fn newest_first(&self) -> impl Iterator<Item = usize> + use<> {
        self.slots().newest_first()
    }

    /// When the slot was last written. No event in the slot is later.
    pub fn written_at(&self, index: usize) -> Ticks {
        Ticks(self.written_at.get(index).map_or(0, |time| time.load(Relaxed)))
    }

    /// The time since which the ring is complete: no later event has been overwritten.
    pub fn whole_since(&self) -> Ticks {
        self.all().map(|index| self.written_at(index)).min().unwrap_or_default()
    }

    /// Appends the blocks of a slot to `out`, and leaves them in the slot.
    pub fn copy(&self, index: usize, out: &mut impl Sink) {
        self.slots().peek(index, |len| {
            let len = BLOCK_BYTES.min(len as usize);
            // SAFETY: `Slots` holds the slot during the call, and it is that long.
            out.put(unsafe { slice::from_raw_parts(self.address(index), len) });
        });
    }

    /// The backlog at which to wake the writer: late enough that waking it is cheap per block.
    pub fn wake_at(&self) -> usize {
        (self.count / 4).clamp(1, 16)
    }

    /// How many slots are queued.
    pub fn backlog(&self) -> usize {
        self.slots().backlog()
    }

    /// Empties the ring.
    pub(crate) fn reset(&self, only_thread: OnlyThread) {
        self.slots().reset();
        self.spare_slot.reset(only_thread, ());
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        let mut yielder = CpuYielder::start();
        self.memory.free_in_steps(&mut || yielder.yield_if_due());
    }
}
