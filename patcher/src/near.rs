//! Executable memory within a 32-bit jump of given code.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;

use crate::Error;

/// Above code that lies higher than this is the room that the main stack grows into.
const LIBRARIES_AND_STACK: u64 = 0x7000_0000_0000;
const REACH: u64 = i32::MAX as u64 - 4096;

/// Maps `len` bytes within reach of all of `code`, lets `fill` write them knowing their address,
/// makes them executable and returns that address. They are never unmapped: a thread may be inside
/// at any later time.
pub(crate) fn emit(
    code: &Range<u64>,
    len: usize,
    fill: impl FnOnce(u64, &mut [u8]),
) -> Result<u64, Error> {
    let len = len.next_multiple_of(region::page::size());
    let start = map_near(code, len)?;
    // SAFETY: it only takes the page faults all at once, on kernels that can.
    unsafe { libc::madvise(start.cast(), len, libc::MADV_POPULATE_WRITE) };
    // SAFETY: the mapping is new, writable, `len` long, and known to nobody else.
    fill(start as u64, unsafe { std::slice::from_raw_parts_mut(start, len) });
    // SAFETY: nothing refers to the mapping yet, so it may change protection or go.
    unsafe {
        region::protect(start, len, region::Protection::READ_EXECUTE).map_err(|error| {
            libc::munmap(start.cast(), len);
            Error::from(error)
        })?;
    }
    Ok(start as u64)
}

fn map_near(code: &Range<u64>, len: usize) -> Result<*mut u8, Error> {
    let allowed = code.end.saturating_sub(REACH)..(code.start + REACH).saturating_sub(len as u64);
    // Below the code first, then from the far end above it, where the heap reaches last.
    let step = (len as u64).next_multiple_of(1 << 20);
    let below =
        (1..).map_while(|n| code.start.checked_sub(n * step).filter(|&at| at >= allowed.start));
    let above = (1..).map_while(|n| allowed.end.checked_sub(n * step).filter(|&at| at >= code.end));
    for hint in below.chain(above.filter(|&at| at < LIBRARIES_AND_STACK)) {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: without `MAP_FIXED` the address is only a hint, so nothing is replaced.
        let start = unsafe { libc::mmap(hint as *mut _, len, protection, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(Error::NoRoom(io::Error::last_os_error()));
        }
        if allowed.contains(&(start as u64)) {
            return Ok(start.cast());
        }
        // SAFETY: it was mapped just now, and is unused.
        unsafe { libc::munmap(start, len) };
    }
    Err(Error::NoRoom(io::ErrorKind::AddrInUse.into()))
}
