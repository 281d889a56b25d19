//! The protection of pages, as the loader gives it.

use std::ffi::c_int;
use std::io;
use std::ops::Range;

use luge_format::sites::Image;
use luge_sys::memory;

use crate::arch::code_pages;
use crate::error::Error;
use crate::loader::Layout;

const PT_GNU_PROPERTY: u32 = 0x6474_e553;

/// The `PROT_` flags of a readable segment of `layout` that has these `PF_` `flags`.
pub(super) fn of_segment(layout: Layout, flags: u32) -> c_int {
    let mut protection = libc::PROT_READ;
    if flags & libc::PF_W != 0 {
        protection |= libc::PROT_WRITE;
    }
    if flags & libc::PF_X != 0 {
        let properties = layout.segments(PT_GNU_PROPERTY).find_map(|(range, _)| {
            layout.bytes_at(range.start)?.get(..(range.end - range.start) as usize)
        });
        protection |= libc::PROT_EXEC | code_pages::guard_flags(properties.unwrap_or_default());
    }
    protection
}

/// The addresses of the pages that `range` lies in.
pub(super) fn pages_of(range: &Range<u64>) -> Range<u64> {
    let page_bytes = memory::kernel_page_bytes() as u64;
    range.start / page_bytes * page_bytes..range.end.next_multiple_of(page_bytes)
}

/// Gives the pages of `range` that `protection`.
///
/// # Safety
/// Whatever uses the pages works with that protection.
pub(super) unsafe fn set(range: &Range<u64>, protection: c_int) -> Result<(), Error> {
    let Range { start, end } = pages_of(range);
    // SAFETY: the caller's promise.
    match unsafe { libc::mprotect(start as _, (end - start) as usize, protection) } {
        0 => Ok(()),
        _ => Err(Error::Protection(io::Error::last_os_error())),
    }
}
