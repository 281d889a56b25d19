//! Calls on Unix sockets that the standard library lacks.
//!
//! No descriptor that these functions return is 0, 1 or 2, which the program may yet use as standard streams.
//! `try_clone` gives a descriptor above those.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

/// The most descriptors that [`receive`] takes.
const MAX_PASSED: usize = 3;

/// A control message that passes descriptors.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    descriptors: [libc::c_int; MAX_PASSED],
}

/// Unlike `UnixStream::connect`, this fails at once if the listener has a full backlog. The stream does not
/// block. Nothing is allocated.
pub fn connect_now(path: &Path) -> io::Result<UnixStream> {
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
    if stream.as_raw_fd() > 2 { Ok(stream) } else { stream.try_clone() }
}

/// Sends what the socket has room for. A peer that has gone raises no signal.
pub fn send_now(stream: &UnixStream, bytes: &[u8]) -> io::Result<usize> {
    let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
    // SAFETY: the pointer and length are a slice's.
    let sent = unsafe { libc::send(stream.as_raw_fd(), bytes.as_ptr().cast(), bytes.len(), flags) };
    sent.try_into().map_err(|_| io::Error::last_os_error())
}

/// Reads from `stream`, and adds to `passed` the descriptors that came with those bytes.
pub fn receive(
    stream: &UnixStream,
    buffer: &mut [u8],
    passed: &mut Vec<File>,
) -> io::Result<usize> {
    // SAFETY: zeros are valid for both structures, and the pointers are to locals and `buffer`.
    // The kernel closes the descriptors that there is no room for. The others are new and ours.
    unsafe {
        let (mut message, mut rights): (libc::msghdr, Rights) = std::mem::zeroed();
        let mut part = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        (message.msg_iov, message.msg_iovlen) = (&raw mut part, 1);
        message.msg_control = (&raw mut rights).cast();
        message.msg_controllen = libc::CMSG_LEN(size_of_val(&rights.descriptors) as u32) as _;
        let len = libc::recvmsg(stream.as_raw_fd(), &raw mut message, libc::MSG_CMSG_CLOEXEC);
        let len = usize::try_from(len).map_err(|_| io::Error::last_os_error())?;
        let Rights { header, descriptors } = rights;
        if header.cmsg_level == libc::SOL_SOCKET && header.cmsg_type == libc::SCM_RIGHTS {
            #[allow(clippy::unnecessary_cast, reason = "musl has another type")]
            let bytes = header.cmsg_len as usize - libc::CMSG_LEN(0) as usize;
            for &descriptor in descriptors.iter().take(bytes / size_of::<libc::c_int>()) {
                passed.extend(File::from_raw_fd(descriptor).try_clone());
            }
            passed.truncate(MAX_PASSED);
        }
        Ok(len)
    }
}

/// Sends one byte, with a descriptor of `file`.
pub fn send_descriptor(stream: &UnixStream, file: &File) -> io::Result<()> {
    const DESCRIPTOR_BYTES: u32 = size_of::<libc::c_int>() as u32;
    let mut byte = 0u8;
    // SAFETY: zeros are valid for both structures, and the pointers are to locals.
    let sent = unsafe {
        let (mut message, mut rights): (libc::msghdr, Rights) = std::mem::zeroed();
        let mut part = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
        (rights.header.cmsg_level, rights.header.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
        rights.header.cmsg_len = libc::CMSG_LEN(DESCRIPTOR_BYTES) as _;
        rights.descriptors[0] = file.as_raw_fd();
        (message.msg_iov, message.msg_iovlen) = (&raw mut part, 1);
        message.msg_control = (&raw mut rights).cast();
        message.msg_controllen = libc::CMSG_SPACE(DESCRIPTOR_BYTES) as _;
        libc::sendmsg(stream.as_raw_fd(), &raw const message, libc::MSG_NOSIGNAL)
    };
    if sent == 1 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// The user of the process at the other end, as the kernel knows it.
pub fn peer_user(stream: &UnixStream) -> Option<u32> {
    peer(stream).map(|peer| peer.uid)
}

/// The id of the process at the other end, in the caller's pid namespace.
pub fn peer_process(stream: &UnixStream) -> Option<u32> {
    peer(stream).map(|peer| peer.pid.cast_unsigned())
}

fn peer(stream: &UnixStream) -> Option<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let (level, name) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
    // SAFETY: the pointers are to locals, and `len` is the size of the first.
    let status = unsafe {
        libc::getsockopt(stream.as_raw_fd(), level, name, (&raw mut peer).cast(), &raw mut len)
    };
    (status == 0).then_some(peer)
}

/// Opens `path` with `O_PATH`. `OpenOptions` drops that flag with musl, where it counts as an access mode.
pub fn open_handle(path: &Path) -> io::Result<OwnedFd> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path is a C string.
    match unsafe { libc::open(path.as_ptr(), libc::O_PATH | libc::O_CLOEXEC) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new.
        descriptor => unsafe { OwnedFd::from_raw_fd(descriptor) }.try_clone(),
    }
}
