//! Where a ring file or a crash dump goes. Neither ever replaces a file.
//!
//! The newest file has the name that the user gave, and earlier ones have `.1`, `.2` and so on after it. If
//! the name is that of a running process's file, or of no file of ours, the new one gets the number. Only
//! [`Place::new`] allocates.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use luge_format::block::Kind;

use luge_sys::signals;

use super::access::is_in_use;
use super::directory::{Directory, Name};
use super::folder::Folder;
use super::paths;
use super::reserve::Reserve;
use super::series::{FileStart, Series};
use crate::error::{Error, ErrorKind};

/// How many numbers are tried, which other processes may be taking too.
const TRIES: u64 = 1000;

pub struct Place {
    folder: Folder,
    /// The file's name, with a NUL where the process id goes, which a forked child changes.
    name: String,
    /// The kind of the first block of each such file.
    kind: Kind,
    series: Series,
    keep: usize,
    reserve: Option<Reserve>,
}

/// A place's name, with this process's id filled in.
struct OwnName<'a>(&'a str);

impl Display for OwnName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (index, part) in self.0.split('\0').enumerate() {
            if index > 0 {
                write!(f, "{}", std::process::id())?;
            }
            f.write_str(part)?;
        }
        Ok(())
    }
}

/// Shows the path that the user asked for.
impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let folder = self.folder.shown();
        let separator = if folder.is_empty() || folder.ends_with('/') { "" } else { "/" };
        write!(f, "{folder}{separator}{}", OwnName(&self.name))
    }
}

fn is_taken(cause: &io::Error) -> bool {
    cause.kind() == io::ErrorKind::AlreadyExists
}

impl Place {
    /// Removes all but the newest `keep` files that earlier processes left. If a client passed a
    /// `folder`, only the last part of `path` is used.
    pub fn new(
        path: &Path,
        folder: Option<Folder>,
        kind: Kind,
        keep: usize,
    ) -> Result<Self, Error> {
        let pattern = path
            .file_name()
            .and_then(|name| name.to_str())
            .filter(|_| !path.as_os_str().as_bytes().ends_with(b"/"));
        let pattern = pattern.ok_or_else(|| {
            Error::new(
                ErrorKind::InvalidOption,
                format!("`{}` is not a file's name; give one, such as `app.ring`", path.display()),
            )
        })?;
        let own_folder = || Folder::create(&Path::new(".").join(path.parent().unwrap_or(path)));
        let folder = folder.map_or_else(own_folder, Ok)?;
        let pieces = Vec::from_iter(pattern.split("%%").map(|piece| piece.replace("%p", "\0")));
        let name = paths::expand(pieces.join("%%").as_ref()).to_string_lossy().into_owned();
        let series = Series::new(kind, pattern);
        let mut place = Self { folder, name, kind, series, keep, reserve: None };
        if let Ok(directory) = place.folder.open() {
            place.series.prune(&directory, keep);
            if kind == Kind::Incident && place.folder.may_lose_access {
                let created = place.create_under_free_name(&directory);
                place.reserve = created.and_then(|(file, name)| Reserve::new(&file, name)).ok();
            }
        }
        Ok(place)
    }

    fn plain_name(&self) -> io::Result<Name> {
        Name::new(format_args!("{}", OwnName(&self.name)))
    }

    /// Calls `take` with numbered names, from one above the highest in use, until it finds one free.
    fn with_free_number<T>(
        &self,
        directory: &Directory,
        mut take: impl FnMut(&Name) -> io::Result<T>,
    ) -> io::Result<(T, Name)> {
        let (plain, mut highest) = (self.plain_name()?, 0);
        directory.for_each_file(&mut |name| {
            if let Some((stem, number)) = name.as_str().rsplit_once('.')
                && stem == plain.as_str()
            {
                highest = number.parse::<u32>().unwrap_or(0).max(highest);
            }
        });
        for step in 1..=TRIES {
            let name = Name::new(format_args!("{plain}.{}", u64::from(highest) + step))?;
            match take(&name) {
                Err(cause) if is_taken(&cause) => {}
                result => return Ok((result?, name)),
            }
        }
        Err(io::Error::from_raw_os_error(libc::EEXIST))
    }

    fn create_under_free_name(&self, directory: &Directory) -> io::Result<(File, Name)> {
        let plain = self.plain_name()?;
        match directory.create(&plain) {
            Err(cause) if is_taken(&cause) => {
                self.with_free_number(directory, |name| directory.create(name))
            }
            created => Ok((created?, plain)),
        }
    }

    /// Gives a number to the file that has the plain name, if an earlier process left it there.
    fn move_earlier_file_aside(&self, directory: &Directory) -> io::Result<()> {
        let plain = self.plain_name()?;
        let Some(file) = directory.open_if_private(&plain) else { return Ok(()) };
        let start = FileStart::read(&file);
        if start.kind != Some(self.kind) || (self.kind == Kind::RingFile && is_in_use(&file)) {
            return Ok(());
        }
        let ((), name) = self.with_free_number(directory, |name| directory.rename(&plain, name))?;
        start.note_rename(&directory.open_entry(&name, libc::O_RDWR)?, &plain, &name)
    }

    /// Makes a new file, and lets `fill` write it, given the block of its signature. The file is removed
    /// again if that fails.
    pub fn create<T>(&self, fill: impl FnOnce(File, &[u8]) -> io::Result<T>) -> io::Result<T> {
        let directory = self.folder.open()?;
        self.series.prune(&directory, self.keep);
        // If the earlier file keeps the name, the new one gets a number.
        let _ = self.move_earlier_file_aside(&directory);
        let (file, name) = self.create_under_free_name(&directory)?;
        let signature = self.series.signature(&file, &name);
        let filled = signature.and_then(|signature| fill(file, &signature));
        filled.inspect_err(|_| _ = directory.remove(&name))
    }

    /// Opens the file for a crash dump, and signs it. The file is the reserve if the process can no longer
    /// create files in the folder, and the reserve's name is then returned too.
    pub fn open_dump(&mut self) -> io::Result<(File, Option<Name>)> {
        let plain = self.plain_name()?;
        let has_plain_name = |it: &&Reserve| it.name.0 == plain.0 && it.is_unused();
        if let Some(reserve) = self.reserve.as_ref().filter(has_plain_name) {
            return Ok((self.open_reserve(reserve)?, None));
        }
        if self.folder.is_writable() {
            // The reserve's number is then free for the earlier dump.
            self.release_reserve();
        }
        let created = self.create(|mut file, signature| {
            signals::without_raising(|| file.write_all(signature))?;
            Ok(file)
        });
        match (created, &self.reserve) {
            (Err(_), Some(reserve)) if reserve.file().is_some() => {
                Ok((self.open_reserve(reserve)?, Some(reserve.name)))
            }
            (created, _) => Ok((created?, None)),
        }
    }

    fn open_reserve(&self, reserve: &Reserve) -> io::Result<File> {
        let file = reserve.file().ok_or(io::ErrorKind::NotFound)?.try_clone()?;
        self.series.sign(&file, &reserve.name)?;
        Ok(file)
    }

    fn release_reserve(&mut self) {
        if let (Some(reserve), Ok(directory)) = (self.reserve.take(), self.folder.open()) {
            reserve.release(&directory);
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.release_reserve();
    }
}
