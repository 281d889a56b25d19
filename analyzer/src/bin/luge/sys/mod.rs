//! All of the command's `unsafe` code.
#![allow(unsafe_code)]

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub mod loader;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub mod ptrace;
pub mod signals;

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

/// The demo links the runtime in. With `LUGE_OPTIONS` exported, `luge report` would otherwise
/// start by overwriting the very trace that it is to read.
#[used]
#[unsafe(link_section = ".init_array.00200")]
static IGNORE_ENVIRONMENT: extern "C" fn() = luge::__private::ignore_environment;

/// The process and user that listen at the other end of `stream`. The process id is 0 for a process in
/// another namespace, which rustix's type cannot hold.
pub fn peer_credentials(stream: &UnixStream) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (fd, value, mut len) =
        (stream.as_raw_fd(), (&raw mut peer).cast(), size_of_val(&peer) as _);
    // SAFETY: both pointers are to locals, and `len` is the size of `peer`.
    match unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, value, &raw mut len) }
    {
        0 => Ok(peer),
        _ => Err(io::Error::last_os_error()),
    }
}
