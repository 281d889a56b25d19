//! Reading memory that may not be mapped, without a fault.

use crate::errno::Errno;
use crate::memory::LEAST_PAGE_BYTES;

/// Whether the aligned word around `address` can be read. The check changes `errno`.
pub fn is_readable(address: usize) -> bool {
    // SAFETY: the kernel reads the eight bytes of the set, and only then refuses the action.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, -1, address & !7, 0, 8) };
    address >= LEAST_PAGE_BYTES && Errno::last() == Errno(libc::EINVAL)
}

/// The C string at `address`, or its first `most` bytes; `None` if they cannot be read.
///
/// # Safety
/// Nothing unmaps or changes those bytes during `'a`.
pub unsafe fn text_at<'a>(address: usize, most: usize) -> Option<&'a [u8]> {
    let mut len = 0;
    while len < most {
        let at = address.checked_add(len)?;
        if (len == 0 || at.is_multiple_of(LEAST_PAGE_BYTES)) && !is_readable(at) {
            return None;
        }
        // SAFETY: the byte's page is readable.
        if unsafe { (at as *const u8).read_volatile() } == 0 {
            break;
        }
        len += 1;
    }
    // SAFETY: the pages of all the bytes are readable, and the caller promises the rest.
    Some(unsafe { core::slice::from_raw_parts(address as *const u8, len) })
}
