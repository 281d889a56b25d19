//! The folder for the snapshots that triggers take. Old snapshots are removed, so that the folder never fills
//! up.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::SystemTime;

use luge_format::block::Kind;
use luge_format::path::Stamp;

use super::access::is_in_use;
use super::directory::{Directory, HeldFile, Name};
use super::folder::Folder;
use super::series::Series;

const SUFFIX: &str = ".snapshot.luge";

pub struct SnapshotFolder {
    folder: Folder,
    series: Series,
    keep: usize,
    spool: Option<Spool>,
}

/// Where the snapshots of a process go once it has dropped root, if it may not write the folder itself.
///
/// Which user the process will become is unknown, so any user may write the inner folder. But only root may
/// pass the outer one, so nobody else reaches the inner folder without this descriptor.
struct Spool(HeldFile);

impl Spool {
    fn names() -> io::Result<[Name; 2]> {
        Ok([Name::new(format_args!("luge-unprivileged"))?, Name::new(format_args!("snapshots"))?])
    }

    fn create(parent: &Directory) -> io::Result<Self> {
        let [outer, inner] = Self::names()?;
        let outer = parent.make_folder(&outer)?;
        let found = outer.0.metadata()?;
        if found.uid() != 0 || found.mode() & 0o077 != 0 {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let inner = outer.make_folder(&inner)?.0;
        inner.set_permissions(Permissions::from_mode(0o1777))?;
        inner.try_lock_shared()?;
        HeldFile::new(&inner).map(Self)
    }

    /// Removes both folders, unless they hold snapshots or another process may yet need them.
    fn remove(self, parent: &Directory) -> io::Result<()> {
        drop(self);
        let [outer_name, inner_name] = Self::names()?;
        let outer = Directory(parent.open_entry(&outer_name, libc::O_DIRECTORY)?);
        if !is_in_use(&outer.open_entry(&inner_name, libc::O_DIRECTORY)?) {
            outer.remove_empty_folder(&inner_name)?;
            parent.remove_empty_folder(&outer_name)?;
        }
        Ok(())
    }
}

/// The name of snapshot `number`, or of a later one if a recording that has just ended took that.
fn free_name(directory: &Directory, mut number: u64) -> io::Result<Name> {
    let (time, pid) = (Stamp(SystemTime::now()), std::process::id());
    loop {
        let name = Name::new(format_args!("{time}-{pid}-{number:04}{SUFFIX}"))?;
        if directory.open_entry(&name, libc::O_PATH).is_err() {
            return Ok(name);
        }
        number += 1;
    }
}

impl SnapshotFolder {
    pub fn new(folder: Folder, keep: usize) -> Self {
        let mut spool = None;
        if folder.may_lose_access
            && let Ok(directory) = folder.open()
            // A folder that has been given to a user is meant for the user that the process becomes.
            && directory.0.metadata().is_ok_and(|it| it.uid() == 0 && it.mode() & 0o002 == 0)
        {
            spool = Spool::create(&directory).ok();
        }
        // The second `%p` stands for the snapshot's number, which is digits too.
        let series = Series::new(Kind::Process, &format!("%t-%p-%p{SUFFIX}"));
        Self { folder, series, keep: keep.max(1), spool }
    }

    fn open(&self) -> io::Result<Directory> {
        match self.spool.as_ref().and_then(|spool| spool.0.get()) {
            Some(spool) if !self.folder.is_writable() => spool.try_clone().map(Directory),
            _ => self.folder.open(),
        }
    }

    /// Lets `write` make snapshot number `number`, which gets its name only once it is whole. Removes the
    /// oldest, so that `keep` stay. Does not allocate.
    pub fn add(&self, number: u64, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        let directory = self.open()?;
        let name = free_name(&directory, number)?;
        let unfinished = Name::new(format_args!("{name}.part"))?;
        let file = directory.create(&unfinished)?;
        let complete = || {
            self.series.sign(&file, &name)?;
            write(&file)?;
            self.series.prune(&directory, self.keep - 1);
            directory.rename(&unfinished, &name)
        };
        complete().inspect_err(|_| _ = directory.remove(&unfinished))
    }
}

impl Drop for SnapshotFolder {
    fn drop(&mut self) {
        if let (Some(spool), Ok(directory)) = (self.spool.take(), self.folder.open()) {
            let _ = spool.remove(&directory);
        }
    }
}
