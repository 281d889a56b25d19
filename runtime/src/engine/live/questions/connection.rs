//! Connections to the `luge query` that launched this process. Nothing here waits or allocates, so a
//! forked child can use it.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::time::Duration;

use luge_query::protocol::socket_for_children;

use crate::engine::live::requests::{Client, open};
use crate::engine::live::socket::{Watched, wait_to_read};
use crate::engine::os::lock::Lock;
use crate::engine::query::Link;

/// Unlike `UnixStream::connect`, this fails at once if the listener has too many waiting.
pub fn connect(path: &Path) -> io::Result<Client> {
    let path = path.as_os_str().as_bytes();
    let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: zeros are a valid address, the descriptor is new, and the pointer and length are those
    // of a local.
    let stream = unsafe {
        let mut address: libc::sockaddr_un = std::mem::zeroed();
        if path.len() >= address.sun_path.len() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        address.sun_family = libc::AF_UNIX as _;
        address.sun_path.iter_mut().zip(path).for_each(|(to, &byte)| *to = byte as _);
        let stream = match libc::socket(libc::AF_UNIX, kind, 0) {
            ..0 => return Err(io::Error::last_os_error()),
            descriptor => UnixStream::from_raw_fd(descriptor),
        };
        let len = size_of_val(&address) as _;
        if libc::connect(stream.as_raw_fd(), (&raw const address).cast(), len) != 0 {
            return Err(io::Error::last_os_error());
        }
        stream
    };
    // Never descriptor 0, 1 or 2, which the program may yet use. A clone is above those.
    let stream = if stream.as_raw_fd() > 2 { stream } else { stream.try_clone()? };
    Ok(Watched::new(stream))
}

/// Sends what the socket has room for. A client that has gone raises no signal.
pub fn send_now(client: &Client, bytes: &[u8]) -> io::Result<usize> {
    let (descriptor, flags) = (open(client)?.as_raw_fd(), libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL);
    // SAFETY: the pointer and length are a slice's.
    let sent = unsafe { libc::send(descriptor, bytes.as_ptr().cast(), bytes.len(), flags) };
    sent.try_into().map_err(|_| io::Error::last_os_error())
}

/// A client ends its query by closing its side.
pub fn is_asked_to_end(client: &Client) -> bool {
    client.get().is_none_or(|stream| wait_to_read(stream, Duration::ZERO))
}

/// What the forked children of one launched process need to reach the client.
pub struct Family {
    number: u64,
    socket: PathBuf,
    /// The connection of the launched process, which its server owns.
    parent: Weak<Client>,
    /// In a child, its own connection.
    own: Lock<Option<Client>>,
    unreachable: &'static AtomicU64,
}

impl Family {
    /// `socket` is where `parent` is connected to.
    pub fn new(number: u64, socket: &Path, parent: &Arc<Client>) -> io::Result<Self> {
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        // SAFETY: the mapping is new, is zeros, and is never unmapped.
        let unreachable = unsafe {
            match libc::mmap(ptr::null_mut(), size_of::<AtomicU64>(), access, flags, -1, 0) {
                libc::MAP_FAILED => return Err(io::Error::last_os_error()),
                page => &*page.cast::<AtomicU64>(),
            }
        };
        let (socket, parent) = (socket_for_children(socket), Arc::downgrade(parent));
        Ok(Self { number, socket, parent, own: Lock::new(None), unreachable })
    }
}

impl Link for Family {
    fn family(&self) -> u64 {
        self.number
    }

    unsafe fn leave_parent(&self, connects: bool) {
        let new = if connects { connect(&self.socket).ok() } else { None };
        if let Some(parent) = self.parent.upgrade() {
            if let Some(stream) = parent.get() {
                // SAFETY: it is still that connection, whose server was left behind in the parent.
                unsafe { libc::close(stream.as_raw_fd()) };
            }
            std::mem::forget(parent);
        }
        // SAFETY: the caller's promise. A connection that was half changed does not have its own
        // identity, and so is not closed.
        *unsafe { self.own.seize() } = new;
    }

    fn connect(&self) -> bool {
        let mut own = self.own.lock();
        *own = connect(&self.socket).ok();
        own.is_some()
    }

    fn is_connected(&self) -> bool {
        self.own.lock().as_ref().is_some_and(|own| own.get().is_some())
    }

    fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        send_now(self.own.lock().as_ref().ok_or(io::ErrorKind::NotConnected)?, bytes)
    }

    fn is_asked_to_end(&self) -> bool {
        self.own.lock().as_ref().is_none_or(is_asked_to_end)
    }

    fn unreachable(&self) -> &AtomicU64 {
        self.unreachable
    }
}
