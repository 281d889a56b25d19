//! A folder that the process writes to unattended, and that its snapshots never fill.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::engine::output;
use crate::{Error, ErrorKind};

const SUFFIX: &str = ".snapshot.luge";

pub struct Folder {
    path: PathBuf,
    /// The device and inode, if the path is that of a descriptor, which the program could close.
    identity: Option<(u64, u64)>,
    descriptor: Option<File>,
}

/// Those that a client passed.
#[derive(Default)]
pub struct Folders {
    pub snapshots: Option<Folder>,
    pub ring_file: Option<Folder>,
    pub crash_dump: Option<Folder>,
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|it| (it.dev(), it.ino()))
}

fn unusable(name: &str, cause: &io::Error) -> Error {
    let remedy = "Choose a folder that the traced process's user may write";
    Error::new(ErrorKind::Io, format!("cannot write to {name}: {cause}. {remedy}"))
}

impl Folder {
    /// One that the program itself named. It is made if need be.
    pub fn create(path: &Path) -> Result<Self, Error> {
        let create = || {
            let path = std::path::absolute(output::expand(path))?;
            fs::create_dir_all(&path)?;
            Self { path, identity: None, descriptor: None }.checked()
        };
        create().map_err(|cause| unusable(&format!("`{}`", path.display()), &cause))
    }

    /// One that a client of `user` passed. That user must be able to write there too.
    pub fn of_client(descriptor: File, user: u32) -> Result<Self, Error> {
        let adopt = || {
            let found = descriptor.metadata()?;
            if !found.is_dir()
                || (user != 0 && (found.uid() != user || found.mode() & 0o300 != 0o300))
            {
                return Err(io::Error::other("it is not a writable folder of the client's own"));
            }
            let path = PathBuf::from(format!("/proc/self/fd/{}", descriptor.as_raw_fd()));
            Self { identity: Some((found.dev(), found.ino())), path, descriptor: Some(descriptor) }
                .checked()
        };
        adopt().map_err(|cause| unusable("that folder", &cause))
    }

    /// So that the user hears now, and not after the one slow call of the night.
    fn checked(self) -> io::Result<Self> {
        let probe = self.path.join(format!(".luge-{:x}", crate::engine::os::unique(0)));
        File::create_new(&probe).and_then(|_| fs::remove_file(&probe)).map(|()| self)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_ours(&self) -> bool {
        self.identity.is_none_or(|it| identity(&self.path) == Some(it))
    }

    /// Has `write` make snapshot number `number`, which gets its name only once it is whole. Then
    /// removes all but the newest `keep`.
    pub fn add(
        &self,
        number: u64,
        keep: usize,
        write: impl FnOnce(&Path) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let failed = |cause| unusable("the folder of snapshots", &cause);
        self.is_ours()
            .then_some(())
            .ok_or_else(|| failed(io::Error::from_raw_os_error(libc::EBADF)))?;
        let path = self.path.join(output::expand(format!("%t-%p-{number:04}{SUFFIX}").as_ref()));
        let unfinished = path.with_extension("part");
        let written =
            write(&unfinished).and_then(|()| fs::rename(&unfinished, &path).map_err(failed));
        written.inspect_err(|_| _ = fs::remove_file(&unfinished))?;

        let names =
            fs::read_dir(&self.path).map_err(failed)?.flatten().map(|entry| entry.file_name());
        let is_snapshot =
            |name: &str| name.ends_with(SUFFIX) && name.as_bytes().get(15) == Some(&b'Z');
        let mut names: Vec<_> =
            names.filter(|name| name.to_str().is_some_and(is_snapshot)).collect();
        names.retain(|name| Some(name.as_os_str()) != path.file_name());
        // Names start with the time. Nearly always just one is too many.
        while names.len() >= keep
            && let Some(oldest) = (0..names.len()).min_by_key(|&at| &names[at])
        {
            let _ = fs::remove_file(self.path.join(names.swap_remove(oldest)));
        }
        Ok(())
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if !self.is_ours() {
            std::mem::forget(self.descriptor.take());
        }
    }
}
