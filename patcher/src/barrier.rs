//! Makes every other thread of the process pass a barrier, without its help.
#![allow(unsafe_code)]

use std::io;

use crate::Error;

fn membarrier(command: libc::c_int) -> Result<(), Error> {
    // SAFETY: the call takes no pointers.
    match unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) } {
        0 => Ok(()),
        _ => Err(Error::Barrier(io::Error::last_os_error())),
    }
}

/// Asks for the use of [`sync`]. The first time, with other threads running, the kernel makes the
/// caller wait some milliseconds.
pub fn register() -> Result<(), Error> {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE)
}

/// Returns once every thread has ordered its memory accesses and dropped prefetched instructions.
pub fn sync() -> Result<(), Error> {
    membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE)
}
