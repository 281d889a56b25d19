//! Where a ring file or a crash dump goes. Neither ever replaces a file.
//!
//! The newest has the name that the user gave, and earlier ones have `.1`, `.2` and so on after it.
//! If the name is that of a running process's ring file, or of no file of ours, the new one gets the
//! number. Only [`Place::new`] allocates.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use luge_format::block::{HEADER_BYTES, Header, Kind};
use luge_format::filter::Glob;

use crate::engine::output;
use crate::engine::trigger::Folder;
use crate::{Error, ErrorKind};

const PATH_BYTES: usize = libc::PATH_MAX as usize;
/// How many numbers are tried, which other processes may be taking too.
const TRIES: u64 = 1000;

pub struct Place {
    folder: Folder,
    /// The file's name, with a NUL where the process id goes, which a forked child changes.
    name: Vec<u8>,
    /// That of the first block of each such file.
    kind: Kind,
    first_number: u64,
}

fn open(path: &CStr, flags: libc::c_int) -> io::Result<File> {
    let flags = flags | libc::O_CLOEXEC | libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
    // SAFETY: the path is a C string.
    match unsafe { libc::open(path.as_ptr(), flags, 0o666) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new.
        descriptor => Ok(unsafe { File::from_raw_fd(descriptor) }),
    }
}

/// The file, locked, if it starts with a block of that kind and no process is using it.
fn left_behind(path: &CStr, kind: Kind) -> Option<File> {
    let (mut file, mut start) = (open(path, libc::O_RDONLY).ok()?, [0; HEADER_BYTES]);
    file.metadata().ok().filter(fs::Metadata::is_file)?;
    file.read_exact(&mut start).ok()?;
    (Header::parse(&start)?.kind() == Some(kind) && file.try_lock().is_ok()).then_some(file)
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
        let name = path
            .file_name()
            .and_then(|name| name.to_str())
            .filter(|_| !path.as_os_str().as_bytes().ends_with(b"/"));
        let name = name.ok_or_else(|| {
            Error::new(
                ErrorKind::InvalidOption,
                format!("`{}` is not a file's name; give one, such as `app.ring`", path.display()),
            )
        })?;
        let own_folder = || Folder::create(&Path::new(".").join(path.parent().unwrap_or(path)));
        let folder = folder.map_or_else(own_folder, Ok)?;
        let replaced = |codes: &[&str], by: &str| {
            let piece =
                |piece: &str| codes.iter().fold(piece.to_owned(), |it, code| it.replace(code, by));
            output::expand(Vec::from_iter(name.split("%%").map(piece)).join("%%").as_ref())
        };
        let glob = Glob::new(&replaced(&["%p", "%t"], "*").to_string_lossy());

        let (mut old, mut last_number) = (Vec::new(), 0u32);
        for entry in fs::read_dir(folder.path()).into_iter().flatten().flatten() {
            let found = entry.file_name().into_string().unwrap_or_default();
            let numbered = found.rsplit_once('.').filter(|(stem, _)| glob.matches(stem));
            let number = numbered.and_then(|(_, number)| number.parse().ok());
            last_number = last_number.max(number.unwrap_or(0));
            let path =
                std::ffi::CString::new(entry.path().as_os_str().as_bytes()).unwrap_or_default();
            if (number.is_some() || glob.matches(&found)) && left_behind(&path, kind).is_some() {
                old.push((
                    entry.metadata().and_then(|it| it.modified()).ok(),
                    number.unwrap_or(u32::MAX),
                    entry.path(),
                ));
            }
        }
        while old.len() > keep
            && let Some(oldest) = (0..old.len()).min_by_key(|&at| (old[at].0, old[at].1))
        {
            let _ = fs::remove_file(old.swap_remove(oldest).2);
        }
        let name = replaced(&["%p"], "\0").as_os_str().as_bytes().into();
        Ok(Self { folder, name, kind, first_number: u64::from(last_number) + 1 })
    }

    fn path<'a>(
        &self,
        number: Option<u64>,
        room: &'a mut [u8; PATH_BYTES],
    ) -> io::Result<&'a CStr> {
        let mut out = &mut room[..];
        out.write_all(self.folder.path().as_os_str().as_bytes())?;
        for (place, part) in self.name.split(|&byte| byte == 0).enumerate() {
            if place == 0 { out.write_all(b"/") } else { write!(out, "{}", std::process::id()) }?;
            out.write_all(part)?;
        }
        number.map_or(Ok(()), |number| write!(out, ".{number}"))?;
        out.write_all(&[0])?;
        CStr::from_bytes_until_nul(room).map_err(|_| io::ErrorKind::InvalidFilename.into())
    }

    /// Makes a new file, and has `fill` write it. It is removed again if that fails.
    pub fn create<T>(&self, fill: impl FnOnce(File) -> io::Result<T>) -> io::Result<T> {
        if !self.folder.is_ours() {
            return Err(io::Error::from_raw_os_error(libc::EBADF));
        }
        let ([room, other], numbers) =
            (&mut [[0; PATH_BYTES]; 2], self.first_number..self.first_number + TRIES);
        let is_taken = |cause: &io::Error| cause.kind() == io::ErrorKind::AlreadyExists;
        let plain = self.path(None, room)?;
        if let Some(_locked) = left_behind(plain, self.kind) {
            for number in numbers.clone() {
                let (here, numbered) = (libc::AT_FDCWD, self.path(Some(number), other)?.as_ptr());
                // SAFETY: both paths are C strings.
                let failed = unsafe {
                    libc::syscall(
                        libc::SYS_renameat2,
                        here,
                        plain.as_ptr(),
                        here,
                        numbered,
                        libc::RENAME_NOREPLACE,
                    )
                };
                if failed == 0 || !is_taken(&io::Error::last_os_error()) {
                    break;
                }
            }
        }
        for number in [None].into_iter().chain(numbers.map(Some)) {
            let path = self.path(number, room)?;
            match open(path, libc::O_RDWR | libc::O_CREAT | libc::O_EXCL) {
                Err(cause) if is_taken(&cause) => {}
                created => {
                    // SAFETY: the path is a C string.
                    let remove = |_: &io::Error| _ = unsafe { libc::unlink(path.as_ptr()) };
                    return fill(created?).inspect_err(remove);
                }
            }
        }
        Err(io::ErrorKind::AlreadyExists.into())
    }
}
