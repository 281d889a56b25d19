//! Changes one word of a loaded object's data, which may be read-only.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use luge_sys::memory;

use super::protection;
use crate::error::Error;
use crate::loader::Layout;

/// An aligned word of an object that is never unmapped.
#[derive(Clone, Copy)]
pub(super) struct Word {
    pub address: u64,
    protection: libc::c_int,
}

impl Word {
    pub fn at(layout: Layout<'static>, address: u64) -> Option<Self> {
        let (_, flags) = layout.segment_at(address).filter(|_| address.is_multiple_of(8))?;
        // The loader protects only whole pages, and rounds both ends down.
        let page = |address: u64| address / memory::kernel_page_bytes() as u64;
        let mut relro = layout.segments(libc::PT_GNU_RELRO);
        let is_relro = relro.any(|(it, _)| (page(it.start)..page(it.end)).contains(&page(address)));
        let flags = if is_relro { flags & !libc::PF_W } else { flags };
        let protection = protection::of_segment(layout, flags);
        Some(Self { address, protection })
    }

    pub fn is_writable(self) -> bool {
        self.protection & libc::PROT_WRITE != 0
    }

    pub fn get(self) -> u64 {
        // SAFETY: the word is aligned and readable, and others change it only by whole stores.
        unsafe { (self.address as *const u64).read_volatile() }
    }

    /// Stores `new` if the word holds `old`. Returns whether the store was made.
    ///
    /// # Safety
    /// Whatever reads the word works as well with `new` as with `old`.
    pub unsafe fn replace(self, old: u64, new: u64) -> Result<bool, Error> {
        let (range, is_writable) = (self.address..self.address + 8, self.is_writable());
        // SAFETY: the word is aligned, and is made writable for the store. Its page then gets back the
        // protection that the loader gave it.
        unsafe {
            if !is_writable {
                protection::set(&range, self.protection | libc::PROT_WRITE)?;
            }
            let word = AtomicU64::from_ptr(self.address as *mut u64);
            let is_replaced = word.compare_exchange(old, new, SeqCst, SeqCst).is_ok();
            if !is_writable {
                let _ = protection::set(&range, self.protection);
            }
            Ok(is_replaced)
        }
    }
}
