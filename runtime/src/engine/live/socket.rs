//! The control socket.
//!
//! By default it has no name: it is bound in a temporary folder, held by a descriptor, and
//! unlinked. Clients reach it as `/proc/PID/fd/N`, from any namespace that can see the process.
//! So no stale file is left by a crash, and nobody can take its name first.
#![allow(unsafe_code)]

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use luge_format::control::SOCKET_NAME;

use crate::engine::os;

/// Its descriptors are never closed, as the program may have closed and reused them.
pub struct Socket {
    listener: ManuallyDrop<UnixListener>,
    inode: u64,
}

fn inode(of: &impl AsRawFd) -> Option<u64> {
    // SAFETY: zeros are a valid `stat`, and the pointer is to a local.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        let is_socket = libc::fstat(of.as_raw_fd(), &raw mut status) == 0
            && status.st_mode & libc::S_IFMT == libc::S_IFSOCK;
        is_socket.then_some(status.st_ino)
    }
}

fn bind_at(path: &Path) -> io::Result<UnixListener> {
    // A clone is never descriptor 0, 1 or 2, which the program may yet use.
    let listener = UnixListener::bind(path)?.try_clone()?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    listener.set_nonblocking(true).map(|()| listener)
}

fn bind_unnamed(under: &Path) -> io::Result<UnixListener> {
    let folder = under.join(format!("luge-{:x}", os::random() ^ u64::from(std::process::id())));
    DirBuilder::new().mode(0o700).create(&folder)?;
    let path = folder.join(SOCKET_NAME);
    let bound = bind_at(&path).and_then(|listener| {
        let handle: File = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(&path)?;
        std::mem::forget(OwnedFd::from(handle.try_clone()?));
        Ok(listener)
    });
    let _ = (fs::remove_file(path), fs::remove_dir(folder));
    bound
}

/// Removes the socket of an earlier run of ours, if that is what lies at `path`.
fn remove_if_stale(path: &Path) {
    // SAFETY: the call takes no arguments.
    let user = unsafe { libc::geteuid() };
    if path.symlink_metadata().is_ok_and(|it| it.file_type().is_socket() && it.uid() == user)
        && UnixStream::connect(path).is_err_and(|it| it.kind() == io::ErrorKind::ConnectionRefused)
    {
        let _ = fs::remove_file(path);
    }
}

impl Socket {
    pub fn bind(path: Option<&Path>) -> io::Result<Self> {
        let listener = match path.inspect(|path| remove_if_stale(path)) {
            Some(path) => bind_at(path)?,
            // A container's root is often read-only.
            None => bind_unnamed("/tmp".as_ref()).or_else(|_| bind_unnamed("/dev/shm".as_ref()))?,
        };
        Ok(Self { inode: inode(&listener).unwrap_or(0), listener: ManuallyDrop::new(listener) })
    }

    pub fn is_ours(&self) -> bool {
        inode(&*self.listener) == Some(self.inode)
    }

    /// The next client, if one comes within `timeout`.
    pub fn accept(&mut self, timeout: Duration) -> io::Result<Option<UnixStream>> {
        if !wait_to_read(&*self.listener, timeout) || !self.is_ours() {
            return Ok(None);
        }
        match self.listener.accept() {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Ok(None),
            accepted => accepted?.0.try_clone().map(Some),
        }
    }
}

/// Whether there is something to read, or the other end has gone, within `timeout`.
pub fn wait_to_read(from: &impl AsRawFd, timeout: Duration) -> bool {
    let mut ready = libc::pollfd { fd: from.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: the pointer is to one `pollfd`.
    unsafe { libc::poll(&raw mut ready, 1, timeout.as_millis() as i32) > 0 }
}

/// Whether the kernel says that the client is this process's user, or root.
pub fn is_trusted(client: &UnixStream) -> bool {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let (fd, mut len) = (client.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the pointers are to locals, and `len` is the size of the first.
    unsafe {
        libc::getsockopt(
            fd,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &raw mut len,
        ) == 0
            && (peer.uid == 0 || peer.uid == libc::geteuid())
    }
}
