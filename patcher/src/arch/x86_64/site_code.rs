//! Reads and writes of the live code at one sled, whatever its [`Form`].
#![allow(unsafe_code)]

use std::ops::Range;

use luge_format::xray;

use super::form::{Form, Store, XRAY_BYTES};
use super::sled::{self, Sled, Step};

/// The address and form of a sled that lies wholly in readable code, which is never unmapped.
#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed(2))]
pub(crate) struct SiteCode {
    address: u64,
    form: Form,
}

fn contains(code: &Range<u64>, address: u64, len: usize) -> bool {
    address >= code.start && address.saturating_add(len as u64) <= code.end
}

impl SiteCode {
    /// The attribute's sled at `address`, if it lies in `code`.
    ///
    /// # Safety
    /// `code` is readable, and is never unmapped.
    pub unsafe fn of_attribute(code: &Range<u64>, address: u64) -> Option<Self> {
        contains(code, address, sled::BYTES).then_some(Self { address, form: Form::Nop })
    }

    /// An XRay `sled`, if it lies in `code`.
    ///
    /// # Safety
    /// `code` is readable, and is never unmapped.
    pub unsafe fn of_xray(code: &Range<u64>, sled: &xray::Sled) -> Option<Self> {
        let address = sled.address;
        let next = contains(code, address, XRAY_BYTES + 2).then(|| {
            // SAFETY: the two bytes lie in `code`, which the caller promises is readable.
            unsafe { ((address + XRAY_BYTES as u64) as *const [u8; 2]).read_volatile() }
        });
        let form = Form::of(sled.kind, next);
        contains(code, address, XRAY_BYTES).then_some(Self { address, form })
    }

    pub fn address(self) -> u64 {
        self.address
    }

    pub fn form(self) -> Form {
        self.form
    }

    #[inline]
    pub fn has_breakpoint(self) -> bool {
        // SAFETY: a `SiteCode` lies in readable code that is never unmapped.
        unsafe { (self.address as *const u8).read_volatile() == sled::BREAKPOINT }
    }

    #[inline]
    pub fn holds(self, expected: &Sled) -> bool {
        self.read().is_some_and(|found| sled::matches(&found, expected))
    }

    /// The site's bytes, or for an XRay site the [`Sled`] that would do the same, if there is one.
    #[inline]
    pub fn read(self) -> Option<Sled> {
        let Self { address, form } = self;
        // SAFETY: a `SiteCode` lies, for the length of its form, in readable code that is never unmapped.
        unsafe {
            match form {
                Form::Nop => Some((address as *const Sled).read_unaligned()),
                _ => form.as_sled(address, (address as *const [u8; XRAY_BYTES]).read_unaligned()),
            }
        }
    }

    /// Takes the site one `step` towards doing what `new` would, by storing to it.
    ///
    /// # Safety
    /// The site is writable and holds a sled, and every thread has seen the step before. `new` is a
    /// nop, or jumps to code that was made for this site.
    #[inline]
    pub unsafe fn store_step(self, step: Step, new: &Sled) {
        let Self { address, form } = self;
        if form == Form::Nop {
            // SAFETY: the caller's promise.
            return unsafe { step.take(address as *mut u8, new) };
        }
        let at = |offset: usize| address + offset as u64;
        for store in form.stores(step, address, new).into_iter().flatten() {
            // SAFETY: the caller's promise. Each store falls within the site.
            unsafe {
                match store {
                    Store::Byte(offset, byte) => (at(offset) as *mut u8).write_volatile(byte),
                    Store::Operand(offset, bytes) if at(offset).is_multiple_of(4) => {
                        (at(offset) as *mut u32).write_volatile(u32::from_le_bytes(bytes))
                    }
                    Store::Operand(offset, bytes) => (at(offset) as *mut [u8; 4]).write(bytes),
                }
            }
        }
    }

    /// Calls `write` with the address and bytes of each store that [`Self::store_step`] would make.
    pub fn list_step<E>(
        self,
        step: Step,
        new: &Sled,
        write: impl Fn(u64, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let Self { address, form } = self;
        let at = |offset: usize| address + offset as u64;
        if form == Form::Nop {
            return write(at(step.bytes().start), &step.result(new)[step.bytes()]);
        }
        form.stores(step, address, new).into_iter().flatten().try_for_each(|store| match store {
            Store::Byte(offset, byte) => write(at(offset), &[byte]),
            Store::Operand(offset, bytes) => write(at(offset), &bytes),
        })
    }
}
