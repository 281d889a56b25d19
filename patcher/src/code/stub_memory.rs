//! Executable memory for stubs, within a jump's reach of their sites.

use std::io;
use std::ops::Range;

use luge_sys::memory;

use super::memory_file::MemoryFile;
use super::protection;
use crate::arch::{JUMP_REACH, code_pages};
use crate::error::Error;

/// Code is not divided into parts that are smaller than this.
const LEAST_PART_BYTES: u64 = JUMP_REACH / 64;

/// Has `make` [`emit`] the stubs of the sites in `code`. Where no free addresses are within reach of them all, each
/// half of the code gets an *island* of stubs of its own, and so on. Sites that nothing can reach get no stubs.
pub(super) fn for_each_island(
    code: &Range<u64>,
    make: &mut dyn FnMut(&Range<u64>) -> Result<(), Error>,
) -> Result<(), Error> {
    match make(code) {
        Err(Error::NoRoom(cause)) if cause.kind() == io::ErrorKind::AddrInUse => {}
        made => return made,
    }
    if code.end - code.start > LEAST_PART_BYTES {
        let middle = code.start.midpoint(code.end);
        for_each_island(&(code.start..middle), make)?;
        for_each_island(&(middle..code.end), make)?;
    }
    Ok(())
}

/// Maps `len` bytes within reach of all of `code`, lets `fill` write them knowing their address,
/// makes them executable and returns that address. The memory is never unmapped, because a thread may be
/// running in it at any later time. If `code` is empty, any address will do where none is near.
pub(super) fn emit(
    code: &Range<u64>,
    len: usize,
    file: Option<&MemoryFile>,
    fill: &mut dyn FnMut(u64, &mut [u8]),
) -> Result<u64, Error> {
    let len = len.next_multiple_of(memory::kernel_page_bytes());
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
            None => {
                let range = start as u64..start as u64 + len as u64;
                code_pages::publish(range.clone());
                protection::set(&range, libc::PROT_READ | libc::PROT_EXEC)
            }
        };
        sealed.inspect_err(|_| _ = libc::munmap(start.cast(), len))?;
    }
    Ok(start as u64)
}

fn map_near(code: &Range<u64>, len: usize, protection: libc::c_int) -> Result<*mut u8, Error> {
    let allowed =
        code.end.saturating_sub(JUMP_REACH)..(code.start + JUMP_REACH).saturating_sub(len as u64);
    // Try below the code first. Then try above it, starting at the far end, which the heap reaches last.
    let top = allowed.end.min(code_pages::stub_limit());
    let hints = |least_step: usize| {
        let step = len.next_multiple_of(least_step) as u64;
        let down_from = move |start: u64, lowest: u64| {
            (1..).map_while(move |n| start.checked_sub(n * step).filter(|&at| at >= lowest))
        };
        down_from(code.start.min(allowed.end), allowed.start)
            .chain(down_from(top, code.end.max(allowed.start)))
    };
    // Among libraries and threads' stacks, the only gaps may be small ones.
    let small_gaps = hints(64 << 10).filter(|_| code.end - code.start <= 16 * LEAST_PART_BYTES);
    for hint in hints(1 << 20).chain(small_gaps).chain(code.is_empty().then_some(0)) {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: without `MAP_FIXED` the address is only a hint, so nothing is replaced.
        let start = unsafe { libc::mmap(hint as *mut _, len, protection, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(Error::NoRoom(io::Error::last_os_error()));
        }
        if allowed.contains(&(start as u64)) || (code.is_empty() && hint == 0) {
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
