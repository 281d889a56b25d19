//! The system calls on an open folder. Only [`link_target`] allocates, so a signal handler may use the rest.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsString, c_int};
use std::fmt::{self, Arguments};
use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;

use luge_sys::process::{self, effective_user};

use super::access::{FILE_MODE, FOLDER_MODE, identity, is_trusted};

/// The longest name that Linux allows, and its closing NUL.
pub const NAME_BYTES: usize = 256;

/// The name of a file within its folder, padded with NULs.
#[derive(Clone, Copy)]
pub struct Name(pub [u8; NAME_BYTES]);

impl Name {
    pub fn new(text: Arguments) -> io::Result<Self> {
        let mut bytes = [0; NAME_BYTES];
        let mut room = &mut bytes[..NAME_BYTES - 1];
        room.write_fmt(text).map_err(|_| io::Error::from_raw_os_error(libc::ENAMETOOLONG))?;
        Ok(Self(bytes))
    }

    pub fn from_bytes(name: &[u8]) -> io::Result<Self> {
        if name.contains(&0) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let mut bytes = [0; NAME_BYTES];
        let mut room = &mut bytes[..NAME_BYTES - 1];
        room.write_all(name).map_err(|_| io::Error::from_raw_os_error(libc::ENAMETOOLONG))?;
        Ok(Self(bytes))
    }

    /// A name for a file that is soon renamed or removed.
    pub fn temporary() -> io::Result<Self> {
        Self::new(format_args!(".luge-{:x}", process::unique_id(0)))
    }

    fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }

    pub fn as_str(&self) -> &str {
        self.as_c_str().to_str().unwrap_or_default()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A file or folder that stays open for long. The program may close its descriptor meanwhile, and
/// get the same number for a file of its own.
pub struct HeldFile {
    file: Option<File>,
    identity: (u64, u64),
}

impl HeldFile {
    pub fn new(file: &File) -> io::Result<Self> {
        // A clone is never descriptor 0, 1 or 2, which the program may yet use.
        Ok(Self { identity: identity(&file.metadata()?), file: Some(file.try_clone()?) })
    }

    /// The file, or `None` once the program has closed the descriptor.
    pub fn get(&self) -> Option<&File> {
        self.file.as_ref().filter(|file| self.is_same_as(file))
    }

    pub fn is_same_as(&self, other: &File) -> bool {
        other.metadata().is_ok_and(|found| identity(&found) == self.identity)
    }

    pub fn close(&mut self) {
        let is_ours = self.get().is_some();
        let file = self.file.take();
        if !is_ours {
            std::mem::forget(file);
        }
    }
}

impl Drop for HeldFile {
    fn drop(&mut self) {
        self.close();
    }
}

fn check(result: libc::c_long) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

fn open_at(folder: c_int, path: &CStr, flags: c_int) -> io::Result<File> {
    let flags = flags | libc::O_CLOEXEC | libc::O_NONBLOCK | libc::O_NOCTTY;
    // SAFETY: the path is a C string.
    let descriptor = unsafe { libc::openat(folder, path.as_ptr(), flags, FILE_MODE) };
    check(descriptor.into())?;
    // SAFETY: the descriptor is new.
    Ok(unsafe { File::from_raw_fd(descriptor) })
}

/// An open folder.
pub struct Directory(pub File);

impl Directory {
    pub fn open(path: &CStr) -> io::Result<Self> {
        open_at(libc::AT_FDCWD, path, libc::O_PATH | libc::O_DIRECTORY).map(Self)
    }

    /// Opens an entry with those `flags`, unless it is a symbolic link.
    pub fn open_entry(&self, name: &Name, flags: c_int) -> io::Result<File> {
        open_at(self.0.as_raw_fd(), name.as_c_str(), flags | libc::O_NOFOLLOW)
    }

    /// Describes an entry, without following a link. Unlike any other descriptor, one with `O_PATH`
    /// releases no record locks as it is closed.
    pub fn metadata(&self, name: &Name) -> io::Result<Metadata> {
        self.open_entry(name, libc::O_PATH)?.metadata()
    }

    /// Creates and removes a file, and returns what it was like.
    pub fn probe(&self) -> io::Result<Metadata> {
        let name = Name::temporary()?;
        let metadata = self.create(&name)?.metadata();
        self.remove(&name)?;
        metadata
    }

    /// Opens an entry for reading, if it has the type, mode and owner of a file that luge made. Any other
    /// file may be the program's, and closing it would release the program's record locks on it.
    pub fn open_if_private(&self, name: &Name) -> Option<File> {
        let found = self.metadata(name).ok().filter(Metadata::is_file)?;
        let is_private = found.mode() & 0o7777 & !FILE_MODE == 0
            && (is_trusted(found.uid()) || effective_user() == 0);
        // Some file systems, such as FAT, give every file the same mode and owner.
        let is_like_a_new_file =
            || self.probe().is_ok_and(|new| (new.mode(), new.uid()) == (found.mode(), found.uid()));
        if !is_private && !is_like_a_new_file() {
            return None;
        }
        self.open_entry(name, libc::O_RDONLY).ok()
    }

    /// Creates a file for reading and appending. Fails if the name is taken.
    pub fn create(&self, name: &Name) -> io::Result<File> {
        self.open_entry(name, libc::O_RDWR | libc::O_APPEND | libc::O_CREAT | libc::O_EXCL)
    }

    /// Opens the folder of that name, which is made if need be.
    pub fn make_folder(&self, name: &Name) -> io::Result<Self> {
        // SAFETY: the name is a C string.
        unsafe { libc::mkdirat(self.0.as_raw_fd(), name.as_c_str().as_ptr(), FOLDER_MODE) };
        self.open_entry(name, libc::O_RDONLY | libc::O_DIRECTORY).map(Self)
    }

    pub fn remove(&self, name: &Name) -> io::Result<()> {
        self.unlink(name, 0)
    }

    pub fn remove_empty_folder(&self, name: &Name) -> io::Result<()> {
        self.unlink(name, libc::AT_REMOVEDIR)
    }

    fn unlink(&self, name: &Name, flags: c_int) -> io::Result<()> {
        // SAFETY: the name is a C string.
        let result = unsafe { libc::unlinkat(self.0.as_raw_fd(), name.as_c_str().as_ptr(), flags) };
        check(result.into()).map(drop)
    }

    /// Renames a file. Fails if the new name is taken.
    pub fn rename(&self, from: &Name, to: &Name) -> io::Result<()> {
        let (here, old, new) =
            (self.0.as_raw_fd(), from.as_c_str().as_ptr(), to.as_c_str().as_ptr());
        // SAFETY: both names are C strings.
        let renamed = check(unsafe {
            libc::syscall(libc::SYS_renameat2, here, old, here, new, libc::RENAME_NOREPLACE)
        });
        match renamed {
            // Some file systems, such as NFS, lack the flag.
            Err(cause) if matches!(cause.raw_os_error(), Some(libc::EINVAL | libc::ENOSYS)) => {
                if self.open_entry(to, libc::O_PATH).is_ok() {
                    return Err(io::ErrorKind::AlreadyExists.into());
                }
                self.rename_over(from, to)
            }
            renamed => renamed.map(drop),
        }
    }

    /// Renames a file, in place of whatever has the new name.
    pub fn rename_over(&self, from: &Name, to: &Name) -> io::Result<()> {
        let (here, old, new) =
            (self.0.as_raw_fd(), from.as_c_str().as_ptr(), to.as_c_str().as_ptr());
        // SAFETY: both names are C strings.
        check(unsafe { libc::renameat(here, old, here, new) }.into()).map(drop)
    }

    /// Calls `visit` with the name of each regular file.
    pub fn for_each_file(&self, visit: &mut dyn FnMut(&Name)) {
        // The layout of `linux_dirent64`.
        const LENGTH_AT: usize = 16;
        const TYPE_AT: usize = 18;
        const NAME_AT: usize = 19;
        let Ok(listing) = open_at(self.0.as_raw_fd(), c".", libc::O_RDONLY) else { return };
        let mut buffer = [0u8; 2048];
        loop {
            let (start, room) = (buffer.as_mut_ptr(), buffer.len());
            // SAFETY: the pointer and length are those of the buffer.
            let filled =
                unsafe { libc::syscall(libc::SYS_getdents64, listing.as_raw_fd(), start, room) };
            let Ok(filled @ 1..) = check(filled) else { return };
            let mut entries = &buffer[..filled];
            while entries.len() > NAME_AT {
                let length = u16::from_ne_bytes([entries[LENGTH_AT], entries[LENGTH_AT + 1]]);
                let Some(entry) = entries.split_off(..usize::from(length)) else { return };
                let name = CStr::from_bytes_until_nul(&entry[NAME_AT..]).unwrap_or_default();
                if matches!(entry[TYPE_AT], libc::DT_REG | libc::DT_UNKNOWN)
                    && let Ok(name) = name.to_str()
                    && let Ok(name) = Name::new(format_args!("{name}"))
                {
                    visit(&name);
                }
            }
        }
    }
}

/// What a symbolic link that was opened with `O_PATH` points to.
pub fn link_target(link: &File) -> io::Result<OsString> {
    let mut target = vec![0u8; libc::PATH_MAX as usize];
    // SAFETY: the path is a C string, and the pointer and length are those of the buffer.
    let length = unsafe {
        libc::readlinkat(link.as_raw_fd(), c"".as_ptr(), target.as_mut_ptr().cast(), target.len())
    };
    target.truncate(check(length as libc::c_long)?);
    Ok(OsString::from_vec(target))
}
