//! Calls on open files that the standard library lacks. None of them allocates.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

/// The device and inode, which tell one file from all others.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Identity {
    /// `st_dev`.
    pub device: u64,
    /// `st_ino`.
    pub inode: u64,
}

impl Identity {
    /// The identity of the file that `descriptor` has open, if it is open.
    #[inline(never)]
    pub fn of(descriptor: RawFd) -> Option<Self> {
        // SAFETY: zeros are a valid `stat`, and the pointer is to a local.
        unsafe {
            let mut status: libc::stat = std::mem::zeroed();
            let is_open = libc::fstat(descriptor, &raw mut status) == 0;
            is_open.then_some(Self { device: status.st_dev, inode: status.st_ino })
        }
    }
}

/// A file or socket that is used and closed only while it is still luge's. The program may close and
/// reuse any descriptor.
pub struct Watched<T: AsRawFd> {
    open: Option<T>,
    identity: Option<Identity>,
}

impl<T: AsRawFd> Watched<T> {
    /// Notes which file `open` is.
    pub fn new(open: T) -> Self {
        Self { identity: Identity::of(open.as_raw_fd()), open: Some(open) }
    }

    /// The file, unless the program has closed it.
    pub fn get(&self) -> Option<&T> {
        self.open.as_ref().filter(|open| Identity::of(open.as_raw_fd()) == self.identity)
    }

    /// Closes a forked child's copy of a descriptor whose owner was left behind in the parent.
    pub fn close_in_child(&self, _: crate::process::OnlyThread) {
        if let Some(open) = self.get() {
            // SAFETY: the descriptor is still luge's, and `get` never gives it out once it is closed.
            unsafe { libc::close(open.as_raw_fd()) };
        }
    }
}

impl<T: AsRawFd> Drop for Watched<T> {
    fn drop(&mut self) {
        if self.get().is_none() {
            std::mem::forget(self.open.take());
        }
    }
}

/// Calls `write` directly. The C library's wrapper is a cancellation point, which a traced call must not
/// gain.
pub fn write(descriptor: RawFd, bytes: &[u8]) -> io::Result<usize> {
    // SAFETY: the pointer and length are a slice's.
    let written =
        unsafe { libc::syscall(libc::SYS_write, descriptor, bytes.as_ptr(), bytes.len()) };
    written.try_into().map_err(|_| io::Error::last_os_error())
}

fn poll(descriptor: RawFd, events: libc::c_short, timeout: Duration) -> bool {
    let mut ready = libc::pollfd { fd: descriptor, events, revents: 0 };
    crate::arch::poll::wait(&mut ready, timeout) > 0
}

/// Whether there is something to read, or the other end has gone, within `timeout`.
pub fn wait_to_read(from: &impl AsRawFd, timeout: Duration) -> bool {
    poll(from.as_raw_fd(), libc::POLLIN, timeout)
}

/// Waits for up to `timeout` until there is room to write.
pub fn wait_to_write(to: &impl AsRawFd, timeout: Duration) {
    poll(to.as_raw_fd(), libc::POLLOUT, timeout);
}

/// A record lock on a whole file, which unlike `flock` keeps a forked child and its parent apart.
pub struct RecordLock<'a>(&'a File);

impl<'a> RecordLock<'a> {
    /// Takes the lock, or fails with `WouldBlock` if another process has it.
    pub fn try_take(file: &'a File) -> io::Result<Self> {
        Self::set(file, libc::F_WRLCK).map(|()| Self(file))
    }

    fn set(file: &File, kind: libc::c_int) -> io::Result<()> {
        let whole = libc::flock { l_type: kind as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
        // SAFETY: the pointer is to a local.
        match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLK, &raw const whole) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Drop for RecordLock<'_> {
    fn drop(&mut self) {
        let _ = Self::set(self.0, libc::F_UNLCK);
    }
}

/// A file system's type and free space.
pub struct FileSystem {
    /// The file system's type, as `statfs` numbers it.
    pub magic: u32,
    /// The room that is left for a user who is not root, if the file system has a size.
    pub free_bytes: Option<u64>,
}

impl FileSystem {
    /// The file system that holds `file`.
    pub fn of(file: &File) -> Self {
        // SAFETY: zeros are a valid `statfs`, the pointer is to a local, and the descriptor is open.
        let status = unsafe {
            let mut status: libc::statfs = std::mem::zeroed();
            libc::fstatfs(file.as_raw_fd(), &raw mut status);
            status
        };
        let free_bytes = status.f_bavail.saturating_mul(status.f_bsize as u64);
        Self {
            magic: status.f_type as u32,
            free_bytes: (status.f_blocks != 0).then_some(free_bytes),
        }
    }
}

/// Extends `file` to `bytes` bytes, and allocates disk space for all of them. The file no longer appends afterwards.
pub fn allocate(file: &File, bytes: usize) -> io::Result<()> {
    // Where the file system cannot allocate, glibc writes to each block, which it refuses to do while appending.
    // SAFETY: the descriptor is open.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, 0) };
    // SAFETY: the descriptor is open.
    match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, bytes as _) } {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}
