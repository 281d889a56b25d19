//! Opening the file that `output=`, `copy=` or a call of the API names.

use std::ffi::OsStr;
use std::fs::{File, Metadata, OpenOptions, Permissions, TryLockError};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use luge_format::block::Kind;

use luge_sys::process::effective_user;
use luge_sys::wait;

use super::access::{FILE_MODE, identity, is_in_use, is_trusted};
use super::directory::Name;
use super::entry::Entry;
use super::reserve;
use super::series::FileStart;
use crate::host::arguments::arguments;

/// How long to wait for another process that is emptying or replacing the same file.
const TIMEOUT: Duration = Duration::from_secs(1);

/// What is to be written to a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A trace, in place of what the file holds, unless another process is recording to it.
    NewTrace,
    /// A trace, after what the file holds.
    AppendedTrace,
    /// Lines of text, after what the file holds.
    Text,
}

/// What the file at `path` is, if writing to it would destroy something that is no earlier output.
fn precious(path: &Path, purpose: Purpose, is_descriptor: bool) -> Option<&'static str> {
    let metadata = path.metadata().ok().filter(Metadata::is_file)?;
    let file = File::open(path).ok()?;
    let (start, mut magic) = (FileStart::read(&file), [0; 4]);
    let has_contents = file.read_exact_at(&mut magic, 0).is_ok();
    if magic == *b"\x7fELF" {
        Some("it is a program, a library or a core dump")
    } else if start.kind == Some(Kind::RingFile) {
        Some("it is a ring file")
    } else if start.is_signed() || start.kind == Some(Kind::Incident) {
        Some("it is a crash dump or a trigger's snapshot")
    } else if reserve::is_unused(&metadata) && is_in_use(&file) {
        Some("it is held for a crash dump")
    } else if purpose == Purpose::Text && start.kind.is_some() {
        Some("it is a trace")
    } else if purpose == Purpose::NewTrace && has_contents && start.kind.is_none() {
        if is_in_use(&file) {
            return Some("it is no trace, and a process is writing to it");
        }
        (!is_descriptor && is_given_to_program(&metadata))
            .then_some("it is no trace, and the program itself uses it")
    } else {
        None
    }
}

/// Whether a file is one of the program's standard streams, or is named among its arguments.
fn is_given_to_program(file: &Metadata) -> bool {
    let is_file = |path: &[u8]| {
        let found = Path::new(OsStr::from_bytes(path)).metadata();
        found.is_ok_and(|found| identity(&found) == identity(file))
    };
    // The path is the whole word, or the value in `--input=FILE`.
    let names_file = |word: &[u8]| word.splitn(2, |&byte| byte == b'=').last().is_some_and(is_file);
    let streams = ["/proc/self/fd/0", "/proc/self/fd/1", "/proc/self/fd/2"];
    streams.iter().any(|stream| is_file(stream.as_bytes()))
        || arguments().iter().any(|word| is_file(word) || names_file(word))
}

/// Puts a new, empty file in place of the one at `entry`.
fn replace(entry: &Entry, mode: u32) -> io::Result<File> {
    let (directory, temporary) = (&entry.directory, Name::temporary()?);
    let file = directory.create(&temporary)?;
    if mode != FILE_MODE {
        let _ = file.set_permissions(Permissions::from_mode(mode));
    }
    let _ = file.try_lock_shared();
    let renamed = directory.rename_over(&temporary, &entry.name);
    renamed.inspect_err(|_| _ = directory.remove(&temporary))?;
    Ok(file)
}

/// Returns an empty file that no other user can read, in place of `file`. Without an `entry`, the
/// user means the very file that the program was given, whoever owns it.
fn empty_privately(file: File, entry: Option<&Entry>) -> io::Result<File> {
    let old = file.metadata()?;
    let is_own = old.uid() == effective_user();
    if !is_own || old.mode() & 0o077 != 0 {
        let mode = old.mode() & FILE_MODE;
        if let Some(entry) = entry {
            // Another user may have the old file open, which a change of mode does not undo.
            if let Ok(new) = replace(entry, mode) {
                return Ok(new);
            } else if !is_trusted(old.uid()) {
                return Err(io::Error::other("it is another user's, and cannot be replaced"));
            }
        }
        let narrowed = file.set_permissions(Permissions::from_mode(mode));
        if narrowed.is_err() && !is_own && entry.is_some() && old.mode() & 0o004 != 0 {
            return Err(io::Error::other("it is another user's, and every user may read it"));
        }
    }
    file.set_len(0)?;
    Ok(file)
}

/// Fails unless a file that another process has locked is private. Anyone who can open a file can
/// lock it, so the lock does not show that the other process is recording.
fn check_before_joining(file: &File) -> io::Result<()> {
    let found = file.metadata()?;
    if !is_trusted(found.uid()) {
        Err(io::Error::other("it is another user's, and a process has locked it"))
    } else if found.mode() & 0o077 != 0 {
        Err(io::Error::other("other users have access to it, and a process has locked it"))
    } else {
        Ok(())
    }
}

/// Opens the file for appending. Never blocks, and never makes a terminal the controlling one.
fn open(path: &Path, entry: Option<&Entry>) -> io::Result<File> {
    match entry {
        Some(Entry { directory, name }) => {
            directory.open_entry(name, libc::O_WRONLY | libc::O_APPEND | libc::O_CREAT)
        }
        None => {
            let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
            OpenOptions::new().append(true).custom_flags(flags).open(path)
        }
    }
}

/// Opens `path` for appending. A regular file stays locked, so that other processes add to it.
pub fn open_named(path: &Path, purpose: Purpose) -> io::Result<File> {
    let entry = Entry::find(path)?;
    let entry = entry.as_ref();
    if let Some(what) = precious(path, purpose, entry.is_none()) {
        return Err(io::Error::other(what));
    }
    let is_at_path = |file: &File| entry.is_none_or(|entry| entry.holds(file));
    let began = Instant::now();
    loop {
        let mut file = open(path, entry)?;
        if !file.metadata()?.is_file() {
            return file.try_clone();
        }
        let starts_anew = purpose == Purpose::NewTrace && !is_in_use(&file) && is_at_path(&file);
        if starts_anew {
            file = empty_privately(file, entry)?;
        }
        let is_being_emptied = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        if (!is_being_emptied && is_at_path(&file)) || began.elapsed() > TIMEOUT {
            if purpose == Purpose::NewTrace && !starts_anew && entry.is_some() {
                check_before_joining(&file)?;
            }
            // A clone is never descriptor 0, 1 or 2, which the program may yet write to.
            return file.try_clone();
        }
        wait::sleep(Duration::from_micros(200));
    }
}
