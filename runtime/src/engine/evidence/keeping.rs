//! A recording's catalog as blocks in memory, for whoever finds the process dead, with counts of what
//! else they should find. There are two copies, so that one hole does not cost every name.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU64, compiler_fence};

use luge_format::block::{HEADER_BYTES, Header, Kind, Source};
use luge_format::image::tally;
use luge_format::{Sink, Ticks};
use memmap2::MmapRaw;

use crate::engine::catalog::{Announced, Catalog};
use crate::engine::os::memory::{self, Scratch};

/// What is counted: the ring's slots that have been used, and threads.
const TALLIED: [Kind; 2] = [Kind::Events, Kind::Stack];
const TALLY_BYTES: usize = HEADER_BYTES + 8;
/// For warnings, and the functions of libraries that are loaded later.
const SPARE_BYTES: usize = 256 << 10;

pub struct Keeping {
    pub copies: [MmapRaw; 2],
}

impl Keeping {
    pub fn new(catalog: &Catalog) -> io::Result<Self> {
        let functions =
            catalog.functions.all.iter().map(|it| it.symbol.len() + it.detail.len() + 32);
        let words = catalog.process.command.iter().map(|word| word.len() + 2);
        let bytes = (SPARE_BYTES + functions.chain(words).sum::<usize>())
            .next_multiple_of(memory::PAGE_BYTES);
        Ok(Self { copies: [memory::reserve(bytes)?, memory::reserve(bytes)?] })
    }

    fn tallies(&self, kind: Kind) -> impl Iterator<Item = &AtomicU64> {
        let offset = usize::from(kind == TALLIED[1]) * TALLY_BYTES + HEADER_BYTES;
        // SAFETY: an aligned word of each mapping, which is only ever used as an atomic.
        self.copies.iter().map(move |copy| unsafe { &*copy.as_ptr().add(offset).cast() })
    }

    /// Counts one more block of that kind, once it is whole.
    pub fn count(&self, kind: Kind) {
        self.tallies(kind).for_each(|word| _ = word.fetch_add(tally::ONE, Release));
    }

    /// Counts one fewer, before it goes.
    pub fn uncount(&self, kind: Kind) {
        self.tallies(kind).for_each(|word| _ = word.fetch_sub(tally::ONE, Relaxed));
        compiler_fence(Release);
    }

    /// # Safety
    /// Nobody else uses these bytes meanwhile.
    unsafe fn write(copy: &MmapRaw, offset: usize, bytes: &[u8]) {
        if offset + bytes.len() <= copy.len() {
            // SAFETY: the range is in the mapping.
            unsafe {
                copy.as_mut_ptr().add(offset).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
            };
        }
    }

    /// Starts counting for the recording of `source`.
    ///
    /// # Safety
    /// No other thread uses this meanwhile.
    pub unsafe fn begin(&self, source: Source) {
        for (place, kind) in TALLIED.into_iter().enumerate() {
            let mut block = [0; HEADER_BYTES];
            Header::new(Kind::Tally, source, kind as u64, Ticks(0)).seal(&mut block);
            // SAFETY: the caller's promise.
            self.copies
                .iter()
                .for_each(|copy| unsafe { Self::write(copy, place * TALLY_BYTES, &block) });
            self.tallies(kind).for_each(|word| word.store(tally::ZERO, Relaxed));
        }
    }

    /// Rewrites one copy and then the other, so that one is always whole. `last` follows the catalog.
    /// The `&mut` shows that the caller has the catalog's lock.
    pub fn publish(&self, catalog: &mut Catalog, source: Source, last: &[u8]) {
        let (mut announced, mut blocks) = (Announced::default(), Scratch::new());
        while catalog.announce(&mut announced, source, &mut blocks) {}
        blocks.put(last);
        let (blocks, start) = (blocks.written(), TALLIED.len() * TALLY_BYTES);
        for copy in &self.copies {
            // SAFETY: only this function touches what follows the tallies, under the catalog's lock.
            unsafe { Self::write(copy, start, blocks.get(..copy.len() - start).unwrap_or(blocks)) };
            compiler_fence(Release);
        }
    }
}
