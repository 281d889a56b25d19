//! A folder that the process writes to unattended.

use std::ffi::CString;
use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use luge_sys::process::effective_user;

use super::access::FOLDER_MODE;
use super::directory::{Directory, HeldFile};
use super::paths;
use crate::error::{Error, ErrorKind};

/// The functions by which a process gives up root's rights, or its view of the file system.
const CONFINING_FUNCTIONS: [&str; 7] =
    ["setuid", "seteuid", "setreuid", "setresuid", "setfsuid", "capset", "chroot"];

pub struct Folder {
    /// The absolute path, if the program itself named the folder.
    path: Option<CString>,
    /// The folder itself, if its path is unknown or may come to be out of reach.
    held: Option<HeldFile>,
    /// Whether the process is root, and has the code to give that up.
    pub(super) may_lose_access: bool,
}

/// The folders that a client passed.
#[derive(Default)]
pub struct Folders {
    pub snapshots: Option<Folder>,
    pub ring_file: Option<Folder>,
    pub crash_dump: Option<Folder>,
}

pub(super) fn unusable(name: &str, cause: &io::Error) -> Error {
    let remedy = "Choose a folder that the traced process's user may write";
    Error::new(ErrorKind::Io, format!("cannot write to {name}: {cause}. {remedy}"))
}

fn may_drop_root() -> bool {
    effective_user() == 0 && luge_patcher::may_call_any(&CONFINING_FUNCTIONS)
}

impl Folder {
    /// Opens a folder that the program itself named, and creates it if need be.
    pub fn create(path: &Path) -> Result<Self, Error> {
        let create = || {
            let path = std::path::absolute(paths::expand(path))?;
            DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(&path)?;
            let path = CString::new(path.into_os_string().into_vec())?;
            let may_lose_access = may_drop_root();
            let held = if may_lose_access {
                Some(HeldFile::new(&Directory::open(&path)?.0)?)
            } else {
                None
            };
            Self { path: Some(path), held, may_lose_access }.checked()
        };
        create().map_err(|cause| unusable(&format!("`{}`", path.display()), &cause))
    }

    /// Adopts a folder that a client of `user` passed. That user must be able to write there too.
    pub fn of_client(descriptor: File, user: u32) -> Result<Self, Error> {
        let adopt = || {
            let found = descriptor.metadata()?;
            if !found.is_dir()
                || (user != 0 && (found.uid() != user || found.mode() & 0o300 != 0o300))
            {
                return Err(io::Error::other("it is not a writable folder of the client's own"));
            }
            let held = Some(HeldFile::new(&descriptor)?);
            Self { path: None, held, may_lose_access: may_drop_root() }.checked()
        };
        adopt().map_err(|cause| unusable("that folder", &cause))
    }

    /// Tries to write now, so that a failure shows at the start and not when a rare snapshot is lost.
    fn checked(self) -> io::Result<Self> {
        self.try_to_write().map(|()| self)
    }

    pub(super) fn is_writable(&self) -> bool {
        self.try_to_write().is_ok()
    }

    fn try_to_write(&self) -> io::Result<()> {
        self.open()?.probe().map(drop)
    }

    /// The path to show in a message, which is empty for a client's folder.
    pub(super) fn shown(&self) -> &str {
        self.path.as_ref().and_then(|path| path.to_str().ok()).unwrap_or_default()
    }

    /// Opens the folder for one piece of work, without allocating.
    pub(super) fn open(&self) -> io::Result<Directory> {
        let held = self.held.as_ref().and_then(HeldFile::get);
        let is_removed = |folder: &&File| folder.metadata().is_ok_and(|it| it.nlink() == 0);
        match (held.filter(|folder| !is_removed(folder)), &self.path) {
            (Some(folder), _) => folder.try_clone().map(Directory),
            (None, Some(path)) => Directory::open(path),
            (None, None) if held.is_some() => Err(io::Error::from_raw_os_error(libc::ENOENT)),
            (None, None) => Err(io::Error::from_raw_os_error(libc::EBADF)),
        }
    }
}
