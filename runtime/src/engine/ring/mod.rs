//! The process's bounded store of full blocks: a queue for a stream, a ring for a flight recorder.
#![allow(unsafe_code)]

mod slots;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence};
use std::{io, slice};

use luge_format::block::Kind;
use luge_format::image::VACANT;
use luge_format::{Sink, Ticks};
use memmap2::MmapRaw;
use slots::Slots;

use super::arch::cpu;
use super::evidence::Keeping;
use super::os::{Courtesy, memory};
use super::thread::BLOCK_BYTES;

/// What [`slots`] is built from. Its model check swaps in loom's.
mod sync {
    pub use std::sync::atomic::{AtomicU32, AtomicUsize};

    pub use crossbeam_utils::CachePadded;
}

pub struct Ring {
    slots: Slots,
    /// The slots, and then a spare one.
    pub memory: MmapRaw,
    /// When a flight recorder last wrote each slot; zero if never.
    written_at: Box<[AtomicU64]>,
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
    pub fn new(bytes: u64) -> io::Result<Self> {
        let count = (bytes as usize).div_ceil(BLOCK_BYTES);
        Ok(Self {
            memory: memory::reserve((count + 1) * BLOCK_BYTES + memory::PAGE_BYTES)?,
            slots: Slots::new(count),
            written_at: (0..count).map(|_| AtomicU64::new(0)).collect(),
        })
    }

    fn address(&self, index: usize) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(index * BLOCK_BYTES)
    }

    /// Queues whole blocks if there is room, and returns how many slots are now queued.
    pub fn enqueue(&self, blocks: &[u8]) -> Option<usize> {
        let blocks = blocks.get(..BLOCK_BYTES).unwrap_or(blocks);
        self.slots.fill_free(|index| {
            // SAFETY: `Slots` holds the slot during the call, and it is `BLOCK_BYTES` long.
            unsafe { replace(self.address(index), blocks, copy_into_caches) };
            blocks.len() as u32
        })
    }

    /// Takes out what is queued.
    pub fn drain(&self, mut take: impl FnMut(&[u8])) {
        self.slots.drain(|index, len| {
            // SAFETY: `Slots` holds the slot during the call, and this much was written.
            take(unsafe { slice::from_raw_parts(self.address(index), len as usize) });
        });
    }

    /// Stores whole blocks over the oldest.
    pub fn overwrite(&self, blocks: &[u8], keeping: &Keeping) -> bool {
        let blocks = blocks.get(..BLOCK_BYTES).unwrap_or(blocks);
        self.slots.fill_oldest(|index| {
            // SAFETY: `Slots` holds the slot during the call. It is `BLOCK_BYTES` long, and starts
            // a page.
            unsafe { replace(self.address(index), blocks, cpu::copy_past_caches) };
            if self.written_at(index) == Ticks(0) {
                keeping.count(Kind::Events);
            }
            self.written_at.get(index).inspect(|it| it.store(cpu::now().0, Relaxed));
            blocks.len() as u32
        })
    }

    /// Puts `block` in the spare slot, where only the reader of a dead process finds it.
    ///
    /// # Safety
    /// No other thread does this meanwhile.
    pub unsafe fn put_spare(&self, offset: usize, block: &[u8]) {
        if offset + block.len() <= BLOCK_BYTES {
            // Off the start of a page, which is how a reader tells the other slots.
            let to = self.address(self.slots.count()).wrapping_add(8 + offset);
            // SAFETY: the range is in the spare slot, which has a page more.
            unsafe { replace(to, block, copy_into_caches) };
        }
    }

    pub fn all(&self) -> std::ops::Range<usize> {
        0..self.slots.count()
    }

    /// The slots to [`copy`](Self::copy). In this order only the oldest can be overwritten first.
    pub fn newest_first(&self) -> impl Iterator<Item = usize> + use<> {
        self.slots.newest_first()
    }

    /// No event in the slot is later than this.
    pub fn written_at(&self, index: usize) -> Ticks {
        Ticks(self.written_at.get(index).map_or(0, |it| it.load(Relaxed)))
    }

    /// No event later than this has been overwritten.
    pub fn whole_since(&self) -> Ticks {
        (0..self.slots.count()).map(|index| self.written_at(index)).min().unwrap_or_default()
    }

    pub fn copy(&self, index: usize, out: &mut impl Sink) {
        self.slots.peek(index, |len| {
            // SAFETY: `Slots` holds the slot during the call, and this much was written.
            out.put(unsafe { slice::from_raw_parts(self.address(index), len as usize) });
        });
    }

    /// The backlog at which to wake the writer: late enough that waking it is cheap per block.
    pub fn wake_at(&self) -> usize {
        (self.slots.count() / 4).clamp(1, 16)
    }

    pub fn backlog(&self) -> usize {
        self.slots.backlog()
    }

    /// Empties it.
    ///
    /// # Safety
    /// No other thread exists.
    pub unsafe fn reset(&self) {
        self.slots.reset();
    }
}

impl Drop for Ring {
    /// Unmapping would free all of it in one go.
    fn drop(&mut self) {
        const STEP: usize = 1 << 20;
        let mut courtesy = Courtesy::new();
        for part in 0..self.memory.len() / STEP {
            // SAFETY: these are whole pages of the mapping, which nothing reads any more.
            unsafe { memory::wipe(self.memory.as_ptr().add(part * STEP), STEP) };
            courtesy.give_way();
        }
    }
}
