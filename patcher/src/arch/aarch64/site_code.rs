//! Reads and writes of the live code at one sled, whatever its [`Form`].
#![allow(unsafe_code)]

use std::ops::Range;

use luge_format::aarch64::{INSTRUCTION_BYTES, Instruction};
use luge_format::xray;

use super::form::{Form, XRAY_BYTES};
use super::sled::{self, Sled, Step};
use super::{code_pages, edge};

/// The address and form of a sled that lies wholly in readable code, which is never unmapped.
#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed(2))]
pub(crate) struct SiteCode {
    address: u64,
    form: Form,
}

fn contains(code: &Range<u64>, address: u64, len: usize) -> bool {
    let is_aligned = address.is_multiple_of(INSTRUCTION_BYTES as u64);
    is_aligned && address >= code.start && address.saturating_add(len as u64) <= code.end
}

/// # Safety
/// `address` is aligned and readable.
unsafe fn read(address: u64) -> Instruction {
    // SAFETY: the caller's promise.
    Instruction(unsafe { (address as *const u32).read_volatile() })
}

impl SiteCode {
    /// The attribute's sled at `address`, if it lies in `code`.
    ///
    /// # Safety
    /// `code` is readable, and is never unmapped.
    pub unsafe fn of_attribute(code: &Range<u64>, address: u64) -> Option<Self> {
        // SAFETY: the instruction lies in `code`, which the caller promises is readable.
        let read = |at| contains(code, at, INSTRUCTION_BYTES).then(|| unsafe { read(at) });
        read(address)?;
        let form = if edge::is_at_edge(address, read) { Form::NopAtEdge } else { Form::Nop };
        Some(Self { address, form })
    }

    /// An XRay `sled`, if it lies in `code`.
    ///
    /// # Safety
    /// `code` is readable, and is never unmapped.
    pub unsafe fn of_xray(code: &Range<u64>, sled: &xray::Sled) -> Option<Self> {
        let address = sled.address;
        contains(code, address, XRAY_BYTES).then_some(Self { address, form: Form::Skip })
    }

    pub fn address(self) -> u64 {
        self.address
    }

    pub fn form(self) -> Form {
        self.form
    }

    fn instruction(self) -> Instruction {
        // SAFETY: a `SiteCode` lies in readable code that is never unmapped.
        unsafe { read(self.address) }
    }

    #[inline]
    pub fn has_breakpoint(self) -> bool {
        self.instruction().is_breakpoint()
    }

    #[inline]
    pub fn holds(self, expected: &Sled) -> bool {
        self.read() == Some(*expected)
    }

    /// The site's instruction, or for an XRay site the [`Sled`] that would do the same, if there is one.
    #[inline]
    pub fn read(self) -> Option<Sled> {
        self.form.as_sled(self.instruction().bytes())
    }

    fn result(self, step: Step, new: &Sled) -> Sled {
        self.form.instruction_for(if step == Step::Disarm { sled::NOP } else { *new })
    }

    /// Takes the site one `step` towards doing what `new` would, by storing to it.
    ///
    /// # Safety
    /// The site is writable and holds a sled. `new` is a nop, or jumps to code that was made for this site
    /// and that every thread can fetch.
    #[inline]
    pub unsafe fn store_step(self, step: Step, new: &Sled) {
        // SAFETY: the caller's promise.
        unsafe { code_pages::store(self.address, self.result(step, new)) };
    }

    /// Calls `write` with the address and bytes of the store that [`Self::store_step`] would make. The kernel copies
    /// four aligned bytes by whole stores, and maintains the caches.
    pub fn list_step<E>(
        self,
        step: Step,
        new: &Sled,
        write: impl Fn(u64, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        write(self.address, &self.result(step, new))
    }
}
