//! The file or pipe that a trace goes to. Several processes may share it, a whole block at a time.
#![allow(unsafe_code)]

use std::cell::OnceCell;
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind::*};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use luge_format::block::Header;

use super::os::memory::Scratch;
use super::os::{self, Pause, signals};
use super::session::SHARED;
use crate::{Error, ErrorKind};

/// How long a reader may take nothing, when a thread of the program is waiting on it.
const PATIENCE: Duration = Duration::from_secs(5);

/// How long to wait for a reader that has stalled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// For [`PATIENCE`], once a thread of the program is waiting.
    Limited,
    /// The same, but in all: a client that reads slowly must not hold up an exit.
    LimitedInAll,
    Endless,
}

/// Where a trace is to go.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    File(&'a Path),
    /// One that does not exist, not even as a link. Its path has no `%` codes.
    NewFile(&'a Path),
    /// A client's socket, or a file in memory on its way to one.
    Client(BorrowedFd<'a>),
}

pub struct Output {
    /// `None` once it has failed.
    file: Option<File>,
    /// The device and inode, to notice if the program closes the descriptor and reuses it.
    identity: (u64, u64),
    is_regular: bool,
    path: PathBuf,
    patience: Patience,
    /// Whether the writer thread has it, so that nobody waits until the recording stops.
    is_in_background: bool,
    /// When a thread of the program began to wait for it.
    awaited_since: OnceCell<Instant>,
    failure: Option<io::Error>,
}

/// `path`, with its `%` codes replaced.
pub fn expand(path: &Path) -> PathBuf {
    let (pid, host) = (std::process::id(), os::host_name());
    let expand = |text| luge_format::path::expand(text, pid, &host, SystemTime::now()).into();
    path.to_str().map_or_else(|| path.into(), expand)
}

fn identity(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|it| (it.dev(), it.ino()))
}

fn explain(path: &Path, cause: &io::Error) -> Error {
    let remedy = match cause.kind() {
        StorageFull | QuotaExceeded | FileTooLarge => {
            "Make room, or store less with a longer minimum duration or a filter"
        }
        NotFound => "Create its folder first",
        OutOfMemory => "Raise the process's limit on memory",
        BrokenPipe | TimedOut => "Keep its reader running until the recording ends",
        _ if cause.raw_os_error() == Some(libc::ENXIO) => "Start the pipe's reader first",
        _ if cause.raw_os_error() == Some(libc::EBADF) => {
            "The program closed luge's descriptor; start the recording after it has done so"
        }
        _ => "Choose a file that this user may write",
    };
    let path = path.display();
    Error::new(ErrorKind::Io, format!("cannot write to `{path}`: {cause}. {remedy}"))
}

/// A file is emptied, unless `append` is set or another process is recording to it. Returns
/// whether it is a regular file.
fn open_file(path: &Path, is_new: bool, append: bool) -> io::Result<(File, bool)> {
    let mut options = OpenOptions::new();
    options.append(true).create(true).create_new(is_new);
    // Never block, and never adopt a terminal.
    options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
    // A clone is never descriptor 0, 1 or 2, which the program may yet write to.
    let file = options.open(path)?.try_clone()?;
    let is_regular = file.metadata()?.is_file();
    if is_regular {
        if !append && !matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
            file.set_len(0)?;
        }
        let _ = file.try_lock_shared();
    }
    Ok((file, is_regular))
}

impl Output {
    pub fn open(target: Target, append: bool, patience: Patience) -> Result<Self, Error> {
        let (opened, path) = match target {
            Target::File(path) => {
                let path = expand(path);
                (open_file(&path, false, append), path)
            }
            Target::NewFile(path) => (open_file(path, true, false), path.into()),
            Target::Client(client) => {
                (client.try_clone_to_owned().map(|it| (it.into(), false)), "the client".into())
            }
        };
        let (file, is_regular) = opened.map_err(|cause| explain(&path, &cause))?;
        let mut this = Self::of_file(file).map_err(|cause| explain(&path, &cause))?;
        (this.is_regular, this.path, this.patience) = (is_regular, path, patience);
        Ok(this)
    }

    /// For a regular file. It does not allocate.
    pub fn of_file(file: File) -> io::Result<Self> {
        Ok(Self {
            identity: identity(&file)?,
            file: Some(file),
            is_regular: true,
            path: PathBuf::new(),
            patience: Patience::Limited,
            is_in_background: false,
            awaited_since: OnceCell::new(),
            failure: None,
        })
    }

    /// Writes whole blocks. After a failure it does nothing.
    pub fn write(&mut self, blocks: io::Result<&[u8]>) {
        let Some(file) = self.file.as_ref().filter(|_| !matches!(blocks, Ok([]))) else { return };
        if let Err(cause) = signals::without_raising(|| self.write_to(file, blocks?)) {
            self.close();
            self.failure = Some(cause);
        }
    }

    /// Writes one block, by way of `scratch`.
    pub fn write_block(
        &mut self,
        scratch: &mut Scratch,
        header: Header,
        fill: &dyn Fn(&mut Scratch),
    ) {
        scratch.clear();
        header.write(scratch, fill);
        self.write(scratch.bytes());
    }

    fn is_ours(&self, file: &File) -> bool {
        identity(file).is_ok_and(|found| found == self.identity)
    }

    fn write_to(&self, file: &File, mut blocks: &[u8]) -> io::Result<()> {
        if !self.is_ours(file) {
            return Err(io::Error::from_raw_os_error(libc::EBADF));
        }
        // The kernel keeps an append to a file in one piece, but not a long write to a pipe.
        let _turn = (!self.is_regular).then(|| self.take_turn(file)).transpose()?;
        let mut progressed = Instant::now();
        while !blocks.is_empty() {
            match os::write(file.as_raw_fd(), blocks) {
                Ok(0) => return Err(WriteZero.into()),
                Ok(written) => {
                    blocks = blocks.get(written..).unwrap_or_default();
                    progressed = Instant::now();
                }
                Err(cause) if matches!(cause.kind(), WouldBlock | Interrupted) => {
                    self.check_patience(progressed)?;
                    let mut ready =
                        libc::pollfd { fd: file.as_raw_fd(), events: libc::POLLOUT, revents: 0 };
                    // SAFETY: the pointer is to one `pollfd`.
                    unsafe { libc::syscall(libc::SYS_poll, &raw mut ready, 1, 100) };
                }
                Err(cause) => return Err(cause),
            }
        }
        Ok(())
    }

    fn check_patience(&self, progressed: Instant) -> io::Result<()> {
        let is_patient =
            self.patience == Patience::Endless || (self.is_in_background && SHARED.is_active());
        let since = || match self.patience {
            Patience::LimitedInAll => *self.awaited_since.get_or_init(Instant::now),
            _ => progressed,
        };
        if is_patient || since().elapsed() < PATIENCE { Ok(()) } else { Err(TimedOut.into()) }
    }

    fn take_turn<'a>(&self, file: &'a File) -> io::Result<Turn<'a>> {
        let (began, mut pause) = (Instant::now(), Pause::new());
        // Any other failure means that it cannot be locked, by us or anyone.
        while lock(file, libc::F_WRLCK).is_err_and(|cause| cause.kind() == WouldBlock) {
            self.check_patience(began)?;
            pause.wait();
        }
        Ok(Turn(file))
    }

    /// Whether a traced thread may write to it: the user chose to wait, or it has no reader.
    pub fn may_block_program(&self) -> bool {
        self.is_regular || self.patience == Patience::Endless
    }

    pub fn enter_background(&mut self) {
        self.is_in_background = true;
    }

    pub fn leave_background(&mut self) {
        self.is_in_background = false;
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn into_failure(mut self) -> Option<io::Error> {
        self.failure.take()
    }

    pub fn result(&self) -> Result<(), Error> {
        self.failure.as_ref().map_or(Ok(()), |cause| Err(explain(&self.path, cause)))
    }

    /// Closes the descriptor, unless it has become the program's. It does not allocate.
    pub fn close(&mut self) {
        if let Some(file) = self.file.take()
            && !self.is_ours(&file)
        {
            std::mem::forget(file);
        }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.close();
    }
}

/// A record lock, which unlike `flock` keeps a forked child and its parent apart.
fn lock(file: &File, kind: libc::c_int) -> io::Result<()> {
    let whole = libc::flock { l_type: kind as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    // SAFETY: the pointer is to a local.
    match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLK, &raw const whole) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

struct Turn<'a>(&'a File);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let _ = lock(self.0, libc::F_UNLCK);
    }
}
