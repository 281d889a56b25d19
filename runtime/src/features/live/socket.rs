//! The control socket.
//!
//! By default it has no name: it is bound in a temporary folder, held by a descriptor, and
//! unlinked. Clients reach it as `/proc/PID/fd/N`, from any namespace that can see the process.
//! So no stale file is left by a crash, and nobody can take its name first.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use luge_format::control::SOCKET_NAME;
use luge_sys::descriptor::{Watched, wait_to_read};
use luge_sys::{process, socket};

pub type Socket = Watched<UnixListener>;

fn bind_at(path: &Path) -> io::Result<UnixListener> {
    // A clone is never descriptor 0, 1 or 2, which the program may yet use.
    let listener = UnixListener::bind(path)?.try_clone()?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    listener.set_nonblocking(true).map(|()| listener)
}

fn bind_unnamed(under: &Path) -> io::Result<UnixListener> {
    let folder = under.join(format!("luge-{:x}", process::unique_id(0)));
    DirBuilder::new().mode(0o700).create(&folder)?;
    let path = folder.join(SOCKET_NAME);
    let bound = bind_at(&path).and_then(|listener| {
        // The handle is held for good.
        std::mem::forget(socket::open_handle(&path)?);
        Ok(listener)
    });
    let _ = (fs::remove_file(path), fs::remove_dir(folder));
    bound
}

/// Removes the socket of an earlier run of the program, if that is what lies at `path`.
fn remove_if_stale(path: &Path) {
    let user = process::effective_user();
    if path.symlink_metadata().is_ok_and(|it| it.file_type().is_socket() && it.uid() == user)
        && UnixStream::connect(path).is_err_and(|it| it.kind() == io::ErrorKind::ConnectionRefused)
    {
        let _ = fs::remove_file(path);
    }
}

pub fn bind(path: Option<&Path>) -> io::Result<Socket> {
    let listener = match path.inspect(|path| remove_if_stale(path)) {
        Some(path) => bind_at(path)?,
        // A container's root is often read-only.
        None => bind_unnamed("/tmp".as_ref()).or_else(|_| bind_unnamed("/dev/shm".as_ref()))?,
    };
    Ok(Watched::new(listener))
}

/// The next client, if one comes within `timeout`.
pub fn accept(socket: &Socket, timeout: Duration) -> io::Result<Option<UnixStream>> {
    let is_ready = socket.get().is_some_and(|listener| wait_to_read(listener, timeout));
    let Some(listener) = socket.get().filter(|_| is_ready) else { return Ok(None) };
    match listener.accept() {
        Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Ok(None),
        accepted => accepted?.0.try_clone().map(Some),
    }
}

/// The client's user, if the kernel says that it is this process's or root.
pub fn trusted_user(client: &UnixStream) -> Option<u32> {
    socket::peer_user(client).filter(|&user| user == 0 || user == process::effective_user())
}
