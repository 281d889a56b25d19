//! Finding the folder and name that an output's path leads to.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::access::{identity, is_trusted};
use super::directory::{Directory, Name, link_target};

/// As many symbolic links as Linux follows in one path.
const MAX_LINKS: usize = 40;

/// A name in an open folder. No link is followed from here, so nobody can redirect it later.
pub struct Entry {
    pub directory: Directory,
    pub name: Name,
}

/// Whether `path` means a file that the program was given, as `/dev/stdout` does.
fn is_descriptor(path: &Path) -> bool {
    let is_in_list = path.parent().is_some_and(|folder| {
        folder == Path::new("/dev/fd") || (folder.starts_with("/proc") && folder.ends_with("fd"))
    });
    is_in_list || path == Path::new("/dev/stdout") || path == Path::new("/dev/stderr")
}

impl Entry {
    /// Follows the symbolic links at the end of `path`, even to a file that does not exist yet.
    /// Returns `None` if they lead to a descriptor.
    pub fn find(path: &Path) -> io::Result<Option<Self>> {
        let mut path = PathBuf::from(path);
        for _ in 0..MAX_LINKS {
            if is_descriptor(&path) {
                return Ok(None);
            }
            let name = path.file_name().filter(|_| !path.as_os_str().as_bytes().ends_with(b"/"));
            let (Some(folder), Some(name)) = (path.parent(), name) else {
                return Err(io::Error::from_raw_os_error(libc::EISDIR));
            };
            let folder = Path::new(".").join(folder);
            let directory = Directory::open(&CString::new(folder.as_os_str().as_bytes())?)?;
            let name = Name::from_bytes(name.as_bytes())?;
            // The owner and the target are read from one descriptor, so they are of the same link.
            let link = directory.open_entry(&name, libc::O_PATH).ok();
            let Some(link) = link.filter(|it| it.metadata().is_ok_and(|it| it.is_symlink())) else {
                return Ok(Some(Self { directory, name }));
            };
            if !is_trusted(link.metadata()?.uid()) {
                return Err(io::Error::other("it is another user's symbolic link"));
            }
            path = folder.join(link_target(&link)?);
        }
        Err(io::Error::from_raw_os_error(libc::ELOOP))
    }

    /// Whether `file` is what has this name now.
    pub fn holds(&self, file: &File) -> bool {
        match (file.metadata(), self.directory.metadata(&self.name)) {
            (Ok(opened), Ok(named)) => identity(&opened) == identity(&named),
            _ => false,
        }
    }
}
