//! The control socket.
//!
//! By default it has no name: it is bound in a temporary folder, held by a descriptor, and
//! unlinked. Clients reach it as `/proc/PID/fd/N`, from any namespace that can see the process.
//! So no stale file is left by a crash, and nobody can take its name first.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use luge_format::control::SOCKET_NAME;

use crate::engine::os;

/// The most descriptors that a request has.
const MAX_PASSED: usize = 3;

/// A file or socket that is closed only if it is still ours: the program may close and reuse any descriptor.
pub struct Watched<T: AsRawFd> {
    open: Option<T>,
    identity: Option<(u64, u64)>,
}

impl<T: AsRawFd> Watched<T> {
    pub fn new(open: T) -> Self {
        Self { identity: identity(open.as_raw_fd()), open: Some(open) }
    }

    pub fn get(&self) -> Option<&T> {
        self.open.as_ref().filter(|open| identity(open.as_raw_fd()) == self.identity)
    }
}

impl<T: AsRawFd> Drop for Watched<T> {
    fn drop(&mut self) {
        if self.get().is_none() {
            std::mem::forget(self.open.take());
        }
    }
}

pub struct Socket(Watched<UnixListener>);

/// The listener's descriptor, device and inode, for a forked child.
static LISTENER: (AtomicI32, AtomicU64, AtomicU64) =
    (AtomicI32::new(-1), AtomicU64::new(0), AtomicU64::new(0));

/// Keeps a forked child from holding its parent's socket open, with nobody to answer.
pub fn close_in_child() {
    let descriptor = LISTENER.0.swap(-1, Relaxed);
    if identity(descriptor) == Some((LISTENER.1.load(Relaxed), LISTENER.2.load(Relaxed))) {
        // SAFETY: it is still the listener, whose owner was left behind in the parent.
        unsafe { libc::close(descriptor) };
    }
}

#[inline(never)]
fn identity(of: RawFd) -> Option<(u64, u64)> {
    // SAFETY: zeros are a valid `stat`, and the pointer is to a local.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        let is_open = libc::fstat(of, &raw mut status) == 0;
        is_open.then_some((status.st_dev, status.st_ino))
    }
}

fn bind_at(path: &Path) -> io::Result<UnixListener> {
    // A clone is never descriptor 0, 1 or 2, which the program may yet use.
    let listener = UnixListener::bind(path)?.try_clone()?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    listener.set_nonblocking(true).map(|()| listener)
}

/// Opens `path` with `O_PATH`. `OpenOptions` drops that flag with musl, where it counts as an access mode.
fn open_handle(path: &Path) -> io::Result<OwnedFd> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path is a C string.
    match unsafe { libc::open(path.as_ptr(), libc::O_PATH | libc::O_CLOEXEC) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new. Its clone is never 0, 1 or 2, which the program may yet use.
        descriptor => unsafe { OwnedFd::from_raw_fd(descriptor) }.try_clone(),
    }
}

fn bind_unnamed(under: &Path) -> io::Result<UnixListener> {
    let folder = under.join(format!("luge-{:x}", os::random() ^ u64::from(std::process::id())));
    DirBuilder::new().mode(0o700).create(&folder)?;
    let path = folder.join(SOCKET_NAME);
    let bound = bind_at(&path).and_then(|listener| {
        // It is held for good.
        std::mem::forget(open_handle(&path)?);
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
        let (device, inode) = identity(listener.as_raw_fd()).unwrap_or_default();
        LISTENER.1.store(device, Relaxed);
        LISTENER.2.store(inode, Relaxed);
        LISTENER.0.store(listener.as_raw_fd(), Relaxed);
        Ok(Self(Watched::new(listener)))
    }

    pub fn is_ours(&self) -> bool {
        self.0.get().is_some()
    }

    /// The next client, if one comes within `timeout`.
    pub fn accept(&mut self, timeout: Duration) -> io::Result<Option<UnixStream>> {
        let is_ready = self.0.get().is_some_and(|listener| wait_to_read(listener, timeout));
        let Some(listener) = self.0.get().filter(|_| is_ready) else { return Ok(None) };
        match listener.accept() {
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

/// Reads from `client`, and adds to `passed` the descriptors that came with those bytes.
pub fn receive(
    client: &UnixStream,
    buffer: &mut [u8],
    passed: &mut Vec<File>,
) -> io::Result<usize> {
    #[repr(C)]
    struct Rights(libc::cmsghdr, [libc::c_int; MAX_PASSED]);
    // SAFETY: zeros are valid for both structures, and the pointers are to locals and `buffer`.
    // The kernel closes the descriptors that there is no room for. The others are new and ours.
    unsafe {
        let (mut message, mut rights): (libc::msghdr, Rights) = std::mem::zeroed();
        let mut part = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        (message.msg_iov, message.msg_iovlen) = (&raw mut part, 1);
        message.msg_control = (&raw mut rights).cast();
        message.msg_controllen = libc::CMSG_LEN(size_of_val(&rights.1) as u32) as _;
        let len = libc::recvmsg(client.as_raw_fd(), &raw mut message, libc::MSG_CMSG_CLOEXEC);
        let len = usize::try_from(len).map_err(|_| io::Error::last_os_error())?;
        if rights.0.cmsg_level == libc::SOL_SOCKET && rights.0.cmsg_type == libc::SCM_RIGHTS {
            #[allow(clippy::unnecessary_cast, reason = "musl has another type")]
            let count = (rights.0.cmsg_len as usize - libc::CMSG_LEN(0) as usize)
                / size_of::<libc::c_int>();
            // A clone is never descriptor 0, 1 or 2, which the program may yet use.
            passed.extend(
                rights.1.iter().take(count).flat_map(|&it| File::from_raw_fd(it).try_clone()),
            );
            passed.truncate(MAX_PASSED);
        }
        Ok(len)
    }
}

/// The client's user, if the kernel says that it is this process's or root.
pub fn trusted_user(client: &UnixStream) -> Option<u32> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let (fd, mut len) = (client.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the pointers are to locals, and `len` is the size of the first.
    let is_trusted = unsafe {
        libc::getsockopt(
            fd,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &raw mut len,
        ) == 0
            && (peer.uid == 0 || peer.uid == libc::geteuid())
    };
    is_trusted.then_some(peer.uid)
}
