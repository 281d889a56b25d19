//! Executable memory for stubs, within a jump's reach of their sites.

use std::io;
use std::ops::Range;

use region::Protection;

use super::memory_file::MemoryFile;
use crate::arch::{JUMP_REACH, LIBRARIES_AND_STACK};
use crate::error::Error;

/// Maps `len` bytes within reach of all of `code`, lets `fill` write them knowing their address,
/// makes them executable and returns that address. The memory is never unmapped, because a thread may be
/// running in it at any later time.
pub(super) fn emit(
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
    // else. So it may be written, change protection, or be unmapped.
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
    let allowed =
        code.end.saturating_sub(JUMP_REACH)..(code.start + JUMP_REACH).saturating_sub(len as u64);
    // Try below the code first. Then try above it, starting at the far end, which the heap reaches last.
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
            // Mapping the range again takes the page faults all at once.
            let flags = flags | libc::MAP_FIXED | libc::MAP_POPULATE;
            // SAFETY: this replaces only the mapping that was made just now.
            return match unsafe { libc::mmap(start, len, protection, flags, -1, 0) } {
                libc::MAP_FAILED => Err(Error::NoRoom(io::Error::last_os_error())),
                _ => Ok(start.cast()),
            };
        }
        // SAFETY: the range was mapped just now, and is unused.
        unsafe { libc::munmap(start, len) };
    }
    Err(Error::NoRoom(io::ErrorKind::AddrInUse.into()))
}
