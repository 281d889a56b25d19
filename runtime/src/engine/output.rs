//! The file or pipe that a trace goes to. Several processes may share it, a whole block at a time.
#![allow(unsafe_code)]

use std::cell::OnceCell;
use std::fmt;
use std::fs::File;
use std::io::{self, ErrorKind::*};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use luge_format::Sink;
use luge_format::block::{self, Header};
use luge_format::options::Options;

use super::files::{self, HeldFile, Purpose};
use super::memory_copy::MemoryCopy;
use super::os::memory::Scratch;
use super::os::{self, Pause, signals};
use super::session::SHARED;
use super::size_limit::SizeLimit;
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
    /// A file to which lines of text are added.
    TextFile(&'a Path),
    /// A client's socket, or a file that a client passed.
    Client(BorrowedFd<'a>),
    /// Memory, from which it is sent to a client.
    Memory(&'a MemoryCopy),
}

pub struct Output {
    /// `None` once it has failed.
    file: Option<File>,
    /// Takes the place of a file.
    memory: Option<MemoryCopy>,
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
    /// Only a stream has one.
    limit: Option<SizeLimit>,
    /// A sparse file whose length is what all the processes of `luge record` have written to its pipe.
    pipe_meter: Option<HeldFile>,
}

static IS_LEFT_OUT: AtomicBool = AtomicBool::new(false);

/// `path`, with its `%` codes replaced.
pub fn expand(path: &Path) -> PathBuf {
    let (pid, host) = (std::process::id(), os::host_name());
    let expand = |text| luge_format::path::expand(text, pid, &host, SystemTime::now()).into();
    path.to_str().map_or_else(|| path.into(), expand)
}

pub fn explain(path: &Path, cause: &io::Error) -> Error {
    let remedy = match cause.kind() {
        FileTooLarge if cause.raw_os_error().is_none() => {
            "Raise `max_size`, or choose another file"
        }
        Other => "Choose another file",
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

/// Appends formatted text, without allocating.
pub fn put_text(out: &mut Scratch, text: fmt::Arguments) {
    struct Text<'a>(&'a mut Scratch);
    impl fmt::Write for Text<'_> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.put(text.as_bytes());
            Ok(())
        }
    }
    let _ = fmt::write(&mut Text(out), text);
}

/// Whether this process found a stream's file so far past its size limit that it wrote nothing.
pub fn is_left_out() -> bool {
    IS_LEFT_OUT.load(Relaxed)
}

impl Output {
    pub fn open(target: Target, append: bool, patience: Patience) -> Result<Self, Error> {
        let named = |path, purpose| {
            let path = expand(path);
            (files::open_named(&path, purpose), path)
        };
        let (opened, path) = match target {
            Target::File(path) if append => named(path, Purpose::AppendedTrace),
            Target::File(path) => named(path, Purpose::NewTrace),
            Target::TextFile(path) => named(path, Purpose::Text),
            Target::Client(client) => {
                (client.try_clone_to_owned().map(File::from), "the client".into())
            }
            Target::Memory(copy) => {
                let mut this = Self::without_file();
                (this.memory, this.path) = (Some(copy.clone()), "memory".into());
                return Ok(this);
            }
        };
        let mut this = opened.and_then(Self::of_file).map_err(|cause| explain(&path, &cause))?;
        (this.path, this.patience) = (path, patience);
        Ok(this)
    }

    fn without_file() -> Self {
        Self {
            file: None,
            memory: None,
            identity: (0, 0),
            is_regular: true,
            path: PathBuf::new(),
            patience: Patience::Limited,
            is_in_background: false,
            awaited_since: OnceCell::new(),
            failure: None,
            limit: None,
            pipe_meter: None,
        }
    }

    /// It does not allocate.
    pub fn of_file(file: File) -> io::Result<Self> {
        let (metadata, mut this) = (file.metadata()?, Self::without_file());
        (this.identity, this.is_regular) = (files::identity(&metadata), metadata.is_file());
        this.file = Some(file);
        Ok(this)
    }

    /// Makes this a stream with the size limit of `options`.
    pub fn limit_size(&mut self, options: &Options) {
        self.limit = self.file.as_ref().map(|file| SizeLimit::new(file, options.max_size));
        if !self.is_regular
            && self.patience != Patience::LimitedInAll
            && let Some(socket) = &options.notify
        {
            let meter = files::open_named(format!("{socket}.size").as_ref(), Purpose::Text);
            self.pipe_meter = meter.and_then(|file| HeldFile::new(&file)).ok();
        }
    }

    /// A stream's size limit, which knows the file's size as it is now.
    pub fn limit(&mut self) -> Option<&mut SizeLimit> {
        let limit = self.limit.as_mut()?;
        let meter = self.pipe_meter.as_ref().and_then(HeldFile::get);
        let measured = if self.is_regular { self.file.as_ref() } else { meter };
        if let Some(Ok(metadata)) = measured.map(File::metadata) {
            limit.size = metadata.len();
        }
        Some(limit)
    }

    /// Whether it is a stream that leaves out single calls.
    pub fn is_full(&self) -> bool {
        self.limit.as_ref().is_some_and(SizeLimit::is_full)
    }

    /// The size limit of a stream that is full.
    pub fn reached_limit(&mut self) -> Option<&mut SizeLimit> {
        self.limit.as_mut().filter(|limit| limit.is_full())
    }

    /// Fails if the stream has no room for another process.
    pub fn check_room_for_process(&mut self) {
        let Some(limit) = self.limit() else { return };
        // A forked child has its parent's count.
        limit.events_left_out = 0;
        let is_left_out = limit.is_past_ceiling_after(0);
        IS_LEFT_OUT.store(is_left_out, Relaxed);
        if is_left_out {
            self.close();
            self.failure = Some(FileTooLarge.into());
        }
    }

    /// The default size limit of the file, if the file has grown to that.
    pub fn reached_default_limit(&self) -> Option<u64> {
        let file = self.file.as_ref().filter(|_| self.is_regular)?;
        let max_size = SizeLimit::new(file, None).max_size;
        (file.metadata().ok()?.len() >= max_size).then_some(max_size)
    }

    /// Writes whole blocks, but for those that a full stream leaves out. After a failure it does nothing.
    pub fn write(&mut self, blocks: io::Result<&[u8]>) {
        if let Ok(blocks @ [_, ..]) = blocks
            && !self.is_full()
            && let Some(limit) = self.limit()
        {
            limit.check_room(blocks.len() as u64);
        }
        match blocks {
            Ok(blocks) if self.is_full() => {
                for (header, block) in block::split(blocks) {
                    if self.limit.as_mut().is_some_and(|limit| limit.admit(&header, block)) {
                        self.write_all(Ok(block));
                    }
                }
            }
            blocks => self.write_all(blocks),
        }
    }

    /// Writes `bytes`, however full the stream is.
    pub fn write_all(&mut self, bytes: io::Result<&[u8]>) {
        let len = bytes.as_ref().map_or(0, |bytes| bytes.len() as u64);
        let written = match (&self.file, &self.memory) {
            _ if matches!(bytes, Ok([])) => return,
            (Some(file), _) => signals::without_raising(|| self.write_to(file, bytes?)),
            (None, Some(copy)) => bytes.and_then(|bytes| copy.append(bytes)),
            (None, None) => return,
        };
        if let Some(limit) = &mut self.limit {
            limit.size += len;
        }
        if let Err(cause) = written {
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
        file.metadata().is_ok_and(|found| files::identity(&found) == self.identity)
    }

    fn write_to(&self, file: &File, mut blocks: &[u8]) -> io::Result<()> {
        if !self.is_ours(file) {
            return Err(io::Error::from_raw_os_error(libc::EBADF));
        }
        // The kernel keeps an append to a file in one piece, but not a long write to a pipe.
        let _turn = (!self.is_regular).then(|| self.take_turn(file)).transpose()?;
        if let Some(meter) = self.pipe_meter.as_ref().and_then(HeldFile::get) {
            let grow = || meter.set_len(meter.metadata()?.len() + blocks.len() as u64);
            let _ = signals::without_raising(grow);
        }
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

    /// Whether its reader takes silence for the end of the process.
    pub fn needs_heartbeat(&self) -> bool {
        self.patience == Patience::LimitedInAll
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
        (self.memory, self.pipe_meter) = (None, None);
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
