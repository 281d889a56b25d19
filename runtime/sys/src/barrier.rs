//! Makes every other thread of the process pass a barrier, without its help. Nothing here allocates.

use core::time::Duration;

use crate::errno::Errno;
use crate::seccomp::{self, UnusualCall};
use crate::{proc_status, wait};

/// Why there can be no barrier.
#[derive(Clone, Copy, Debug)]
pub enum Error {
    /// `membarrier` failed.
    Failed(Errno),
    /// A seccomp filter would kill the process for `membarrier`, or keeps luge from finding out.
    Forbidden,
}

/// How long a thread that has been told to end may take to go.
const LEAVING_THREAD_TIMEOUT: Duration = Duration::from_millis(100);

fn membarrier(command: libc::c_int) -> Result<(), Error> {
    // SAFETY: the call takes no pointers.
    match unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) } {
        0 => Ok(()),
        _ => Err(Error::Failed(Errno::last())),
    }
}

/// Whether the caller is the process's only thread.
pub fn is_only_thread() -> bool {
    proc_status::number("Threads:") == Some(1)
}

/// A way to run barriers, which has just been found to work on the calling thread.
#[derive(Clone, Copy)]
pub enum Barrier {
    /// The `membarrier` system call.
    Membarrier,
    /// There is no other thread, so nothing needs doing.
    OnlyThread,
}

impl Barrier {
    /// Chooses a barrier that works. The first call with other threads running blocks for some milliseconds.
    pub fn find() -> Result<Self, Error> {
        if seccomp::has_filter() && is_only_thread() {
            return Ok(Self::OnlyThread);
        }
        if !UnusualCall::Membarrier.is_safe() {
            return Err(Error::Forbidden);
        }
        match membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE) {
            Ok(()) => Ok(Self::Membarrier),
            Err(_) if is_only_thread() => Ok(Self::OnlyThread),
            Err(error) => Err(error),
        }
    }

    /// Like [`Barrier::find`], but gives the threads of a recording that has just ended time to exit.
    pub fn find_patiently() -> Result<Self, Error> {
        wait::wait_for(LEAVING_THREAD_TIMEOUT, || Self::find().ok()).map_or_else(Self::find, Ok)
    }

    /// Returns once every thread has passed a barrier.
    pub fn pass(self) -> Result<(), Error> {
        match self {
            Self::Membarrier => membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE),
            Self::OnlyThread => Ok(()),
        }
    }
}

/// Returns once every thread has ordered its memory accesses and dropped prefetched instructions.
pub fn sync() -> Result<(), Error> {
    Barrier::find()?.pass()
}
