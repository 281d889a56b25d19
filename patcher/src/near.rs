//! Executable memory within a 32-bit jump of given code.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;

use region::Protection;

use crate::Error;
use crate::memory_file::MemoryFile;

/// Above code that lies higher than this is the room that the main stack grows into.
const LIBRARIES_AND_STACK: u64 = 0x7000_0000_0000;
const REACH: u64 = i32::MAX as u64 - 4096;

/// Maps `len` bytes within reach of all of `code`, lets `fill` write them knowing their address,
/// makes them executable and returns that address. They are never unmapped: a thread may be inside
/// at any later time.
pub(crate) fn emit(
    code: &Range<u64>,
    len: usize,
    file: Option<&MemoryFile>,
    fill: &mut dyn FnMut(u64, &mut [u8]),
) -> Result<u64, Error> {
    let len = len.next_multiple_of(region::page::size());
    let access = if file.is_some() { libc::PROT_EXEC } else { libc::PROT_WRITE };
    let start = map_near(code, len, libc::PROT_READ | access)?;
    let mut copy = vec![0; if file.is_some() { len } else { 0 }];
    // SAFETY: the mapping is new, `len` long, writable unless there is a file, and known to nobody
    // else. So it may be written, change protection, or go.
    unsafe {
        let bytes =
            if file.is_some() { &mut copy } else { std::slice::from_raw_parts_mut(start, len) };
        fill(start as u64, bytes);
        let sealed = match file {
            Some(file) => file.write(start as u64, &copy),
            None => region::protect(start, len, Protection::READ_EXECUTE).map_err(Error::from),
        };
        sealed.inspect_err(|_| _ = libc::munmap(start.cast(), len))?;
    }
    Ok(start as u64)
}

fn map_near(code: &Range<u64>, len: usize, protection: libc::c_int) -> Result<*mut u8, Error> {
    let allowed = code.end.saturating_sub(REACH)..(code.start + REACH).saturating_sub(len as u64);
    // Below the code first, then from the far end above it, where the heap reaches last.
    let step = (len as u64).next_multiple_of(1 << 20);
    let below =
        (1..).map_while(|n| code.start.checked_sub(n * step).filter(|&at| at >= allowed.start));
    let above = (1..).map_while(|n| allowed.end.checked_sub(n * step).filter(|&at| at >= code.end));
    for hint in below.chain(above.filter(|&at| at < LIBRARIES_AND_STACK)) {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: without `MAP_FIXED` the address is only a hint, so nothing is replaced.
        let start = unsafe { libc::mmap(hint as *mut _, len, protection, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(Error::NoRoom(io::Error::last_os_error()));
        }
        if allowed.contains(&(start as u64)) {
            // Mapping it again takes the page faults all at once.
            let flags = flags | libc::MAP_FIXED | libc::MAP_POPULATE;
            // SAFETY: this replaces only the mapping that was made just now.
            return match unsafe { libc::mmap(start, len, protection, flags, -1, 0) } {
                libc::MAP_FAILED => Err(Error::NoRoom(io::Error::last_os_error())),
                _ => Ok(start.cast()),
            };
        }
        // SAFETY: it was mapped just now, and is unused.
        unsafe { libc::munmap(start, len) };
    }
    Err(Error::NoRoom(io::ErrorKind::AddrInUse.into()))
}
