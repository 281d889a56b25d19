//! Creates files and folders that only their owner can read.
//!
//! A trace holds arguments, messages and command lines, and so does whatever is made from it.

use std::fs::{self, File, OpenOptions};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

const OWNER_READS: u32 = 0o400;
const OWNER_WRITES: u32 = 0o200;
/// The mode of a folder.
#[cfg(unix)]
pub const FOLDER_MODE: u32 = 0o700;
/// As many symbolic links as Linux follows in one path.
const MAX_LINKS: usize = 40;

/// The permission bits of a file.
#[derive(Clone, Copy)]
pub struct Mode(u32);

/// The permission bits of the regular file at `path`, on a system that has such bits.
fn mode_of(path: &Path) -> Option<u32> {
    let metadata = path.metadata().ok().filter(fs::Metadata::is_file)?;
    #[cfg(unix)]
    return Some(metadata.permissions().mode());
    #[cfg(not(unix))]
    return Some(if metadata.permissions().readonly() { OWNER_READS } else { u32::MAX });
}

impl Mode {
    /// The owner may read and write, and nobody else may do anything.
    pub const OWNER_ONLY: Self = Self(OWNER_READS | OWNER_WRITES);
    /// Whatever the umask allows, for a file that holds no secret.
    #[cfg(target_os = "linux")]
    pub const PUBLIC: Self = Self(0o666);

    /// The mode of a file that is written to `path` and made from `sources`. It allows nothing that
    /// the file it replaces forbids, and it is read-only if a source is.
    pub fn for_output(path: &Path, sources: &[PathBuf]) -> Self {
        let mut bits = Self::OWNER_ONLY.0 & mode_of(path).unwrap_or(u32::MAX);
        for source_bits in sources.iter().filter_map(|source| mode_of(source)) {
            bits &= source_bits | OWNER_READS;
        }
        Self(bits)
    }

    /// This mode, with the right to write for the owner and for the classes in `others`.
    #[cfg(target_os = "linux")]
    pub fn writable_by(self, others: u32) -> Self {
        Self(self.0 | OWNER_WRITES | others)
    }

    /// Options that give a file this mode if they create it.
    #[cfg_attr(not(unix), expect(unused_mut))]
    pub fn options(self) -> OpenOptions {
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        options.mode(self.0);
        options
    }

    /// Takes from `file` every permission that this mode lacks. A file system that has no modes, such
    /// as FAT, may refuse, and then there is nothing to take.
    #[cfg(target_os = "linux")]
    pub fn restrict(self, file: &File) {
        if let Ok(metadata) = file.metadata() {
            let bits = metadata.permissions().mode() & self.0;
            let _ = file.set_permissions(fs::Permissions::from_mode(bits));
        }
    }
}

/// Creates the folder `path` for its owner alone, unless it exists. The folders above it hold no
/// secrets of their own, and get the usual mode.
#[cfg_attr(not(unix), expect(unused_mut))]
pub fn create_folder(path: &Path) -> io::Result<()> {
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    builder.mode(FOLDER_MODE);
    builder.recursive(true).create(path)
}

/// Fails for another user's link, by which that user could have any file of ours replaced.
#[cfg(target_os = "linux")]
fn check_owner(link: &fs::Metadata) -> io::Result<()> {
    use std::os::unix::fs::MetadataExt;
    if link.uid() != 0 && link.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::other("it is another user's symbolic link"));
    }
    Ok(())
}

/// What an output's path leads to.
pub enum OutputKind {
    /// A regular file at this path without links. The file need not exist yet.
    File(PathBuf),
    /// A device, a pipe, or a descriptor that the caller opened, such as `/dev/stdout`. It is
    /// written in place, and its mode is not luge's to change.
    Stream,
}

impl OutputKind {
    /// Follows the symbolic links in `path`, even to a file that does not exist yet. It refuses
    /// to follow another user's link to the file.
    pub fn of(path: &Path) -> io::Result<Self> {
        if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::ErrorKind::IsADirectory.into());
        } else if path == Path::new("-") {
            return Ok(Self::Stream);
        }
        let mut path = path::absolute(path)?;
        for _ in 0..MAX_LINKS {
            let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
                return Err(io::ErrorKind::NotFound.into());
            };
            let folder = folder.canonicalize()?;
            if folder.ends_with("fd") && (folder.starts_with("/proc") || folder.starts_with("/dev"))
            {
                return Ok(Self::Stream);
            }
            let place = folder.join(name);
            match place.symlink_metadata() {
                Ok(link) if link.is_symlink() => {
                    #[cfg(target_os = "linux")]
                    check_owner(&link)?;
                    path = folder.join(place.read_link()?);
                }
                Ok(found) if !found.is_file() => return Ok(Self::Stream),
                _ => return Ok(Self::File(place)),
            }
        }
        Err(io::Error::other("too many levels of symbolic links"))
    }
}

/// Opens a [`OutputKind::Stream`]. A file that the shell opened with `>>` keeps what it holds.
pub fn open_stream(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).open(path)
}
