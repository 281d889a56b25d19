//! The file or pipe that a trace goes to. Several processes may share the output, a whole block at a time.
#![cfg(all(
    feature = "record",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_endian = "little",
    target_os = "linux",
    not(miri),
    not(luge_off)
))]

pub mod arena;
pub mod byte_queue;
pub mod drainer;
pub mod files;
pub mod memory_copy;
mod size_limit;

use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, ErrorKind::*};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use luge_format::block::{self, Header};
use luge_format::options::Options;

use luge_recorder::shared;
use luge_sys::buffer::MappedBuffer;
use luge_sys::descriptor::{self, RecordLock, Watched};
use luge_sys::{Errno, signals, wait};

use self::drainer::Drainer;
use self::files::{HeldFile, Purpose, expand, explain};
use self::memory_copy::MemoryCopy;
use self::size_limit::SizeLimit;
use crate::error::Error;
use crate::host::notices;

/// How long a reader may take nothing, when a thread of the program is waiting on it.
const TIMEOUT: Duration = Duration::from_secs(5);

/// How long to wait for a reader that has stalled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StallPolicy {
    /// Wait for [`TIMEOUT`] at each stall, once a thread of the program is waiting.
    Limited,
    /// Wait until [`TIMEOUT`] after the first stall: a client that reads slowly must not hold up an exit.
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
    /// Memory, from which the trace is sent to a client.
    Memory(&'a MemoryCopy),
    /// The queue of the command that drains this process.
    Drainer(&'static Drainer),
}

pub struct Output {
    /// The file; `None` once the output has failed.
    file: Option<Watched<File>>,
    /// The memory that takes the place of a file, if any.
    memory: Option<MemoryCopy>,
    /// The drainer's queue that takes the place of a file, if any.
    drainer: Option<&'static Drainer>,
    is_regular: bool,
    path: PathBuf,
    stall_policy: StallPolicy,
    /// Whether the writer thread has the output, so that nobody waits until the recording stops.
    is_in_background: bool,
    /// When a thread of the program began to wait for the output.
    awaited_since: OnceCell<Instant>,
    failure: Option<io::Error>,
    /// The size limit, which only a stream has.
    limit: Option<SizeLimit>,
    /// A sparse file whose length is what all the processes of `luge record` have written to its pipe.
    pipe_meter: Option<HeldFile>,
}

impl Output {
    pub fn open(target: Target, append: bool, stall_policy: StallPolicy) -> Result<Self, Error> {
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
            Target::Drainer(drainer) => {
                let (drainer, path) = (Some(drainer), "luge record".into());
                return Ok(Self { drainer, path, stall_policy, ..Self::without_file() });
            }
        };
        let mut this = opened.and_then(Self::of_file).map_err(|cause| explain(&path, &cause))?;
        (this.path, this.stall_policy) = (path, stall_policy);
        Ok(this)
    }

    fn without_file() -> Self {
        Self {
            file: None,
            memory: None,
            drainer: None,
            is_regular: true,
            path: PathBuf::new(),
            stall_policy: StallPolicy::Limited,
            is_in_background: false,
            awaited_since: OnceCell::new(),
            failure: None,
            limit: None,
            pipe_meter: None,
        }
    }

    /// Makes an output of an open `file`, without allocating.
    pub fn of_file(file: File) -> io::Result<Self> {
        let mut this = Self::without_file();
        this.is_regular = file.metadata()?.is_file();
        this.file = Some(Watched::new(file));
        Ok(this)
    }

    /// The file, unless it has failed or the program has closed it.
    fn file(&self) -> Option<&File> {
        self.file.as_ref()?.get()
    }

    /// Makes the output a stream with the size limit of `options`.
    pub fn limit_size(&mut self, options: &Options) {
        self.limit = self.file().map(|file| SizeLimit::new(file, options.max_size));
        if !self.is_regular
            && self.stall_policy != StallPolicy::LimitedInAll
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
        let measured =
            if self.is_regular { self.file.as_ref().and_then(Watched::get) } else { meter };
        if let Some(Ok(metadata)) = measured.map(File::metadata) {
            limit.size = metadata.len();
        }
        Some(limit)
    }

    /// Whether the output is a stream that has reached its size limit, and so leaves out single calls.
    pub fn is_full(&self) -> bool {
        self.limit.as_ref().is_some_and(SizeLimit::is_full)
    }

    /// The size limit of a stream that is full.
    pub fn reached_limit(&mut self) -> Option<&mut SizeLimit> {
        self.limit.as_mut().filter(|limit| limit.is_full())
    }

    /// Whether the stream has room for another process.
    pub fn has_room_for_process(&mut self) -> bool {
        self.limit().is_none_or(|limit| !limit.is_past_ceiling_after(0))
    }

    /// Fails if the stream has no room for this process.
    pub fn check_room_for_process(&mut self) {
        let Some(limit) = &mut self.limit else { return };
        // A forked child has its parent's count.
        limit.events_left_out = 0;
        let is_left_out = !self.has_room_for_process();
        notices::set_left_out(is_left_out);
        if is_left_out {
            self.close();
            self.failure = Some(FileTooLarge.into());
        }
    }

    /// The default size limit of the file, if the file has grown to that.
    pub fn reached_default_limit(&self) -> Option<u64> {
        let file = self.file().filter(|_| self.is_regular)?;
        let max_size = SizeLimit::new(file, None).max_size;
        (file.metadata().ok()?.len() >= max_size).then_some(max_size)
    }

    /// Writes whole blocks, but for those that a full stream leaves out. Does nothing after a failure.
    pub fn write(&mut self, blocks: Result<&[u8], Errno>) {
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
    pub fn write_all(&mut self, bytes: Result<&[u8], Errno>) {
        let len = bytes.as_ref().map_or(0, |bytes| bytes.len() as u64);
        let written = match (bytes, &self.file, &self.memory, self.drainer) {
            (Ok([]), ..) | (_, None, None, None) => return,
            (Err(errno), ..) => Err(errno.into()),
            (Ok(bytes), Some(file), ..) => signals::without_raising(|| self.write_to(file, bytes)),
            (Ok(bytes), _, Some(copy), _) => copy.append(bytes),
            (Ok(bytes), .., Some(drainer)) => {
                let wait = &|| wait::sleep(Duration::from_micros(200));
                self.write_in_parts(bytes, &|bytes| drainer.write(bytes), wait)
            }
        };
        if let Some(limit) = &mut self.limit {
            limit.size += len;
        }
        if let Err(cause) = written {
            self.drainer.inspect(|drainer| drainer.note_gap(arena::Gap::GaveUp));
            self.close();
            self.failure = Some(cause);
        }
    }

    /// Writes one block, by way of `buffer`.
    pub fn write_block(
        &mut self,
        buffer: &mut MappedBuffer,
        header: Header,
        fill: &dyn Fn(&mut MappedBuffer),
    ) {
        buffer.clear();
        header.write(buffer, fill);
        self.write(buffer.bytes());
    }

    fn write_to(&self, file: &Watched<File>, blocks: &[u8]) -> io::Result<()> {
        let file = file.get().ok_or(Errno(libc::EBADF))?;
        // The kernel keeps an append to a file in one piece, but not a long write to a pipe.
        let _locked = if self.is_regular { None } else { self.lock_pipe(file)? };
        if let Some(meter) = self.pipe_meter.as_ref().and_then(HeldFile::get) {
            let grow = || meter.set_len(meter.metadata()?.len() + blocks.len() as u64);
            let _ = signals::without_raising(grow);
        }
        let wait = &|| descriptor::wait_to_write(file, Duration::from_millis(100));
        self.write_in_parts(blocks, &|bytes| descriptor::write(file.as_raw_fd(), bytes), wait)
    }

    /// Calls `write` until it has taken all of `blocks`, and `wait` whenever it takes none.
    fn write_in_parts(
        &self,
        mut blocks: &[u8],
        write: &dyn Fn(&[u8]) -> io::Result<usize>,
        wait: &dyn Fn(),
    ) -> io::Result<()> {
        let mut progressed = Instant::now();
        while !blocks.is_empty() {
            match write(blocks) {
                Ok(0) => return Err(WriteZero.into()),
                Ok(written) => {
                    blocks = blocks.get(written..).unwrap_or_default();
                    progressed = Instant::now();
                }
                Err(cause) if matches!(cause.kind(), WouldBlock | Interrupted) => {
                    self.check_stall(progressed)?;
                    wait();
                }
                Err(cause) => return Err(cause),
            }
        }
        Ok(())
    }

    fn check_stall(&self, progressed: Instant) -> io::Result<()> {
        let is_patient = self.stall_policy == StallPolicy::Endless
            || (self.is_in_background && shared::is_active());
        let since = || match self.stall_policy {
            StallPolicy::LimitedInAll => *self.awaited_since.get_or_init(Instant::now),
            _ => progressed,
        };
        if is_patient || since().elapsed() < TIMEOUT { Ok(()) } else { Err(TimedOut.into()) }
    }

    /// Locks the pipe, once no other process is writing to it. Returns `None` if the file does not support
    /// locks.
    fn lock_pipe<'a>(&self, file: &'a File) -> io::Result<Option<RecordLock<'a>>> {
        let began = Instant::now();
        let locked = wait::wait_for(Duration::MAX, || match RecordLock::try_take(file) {
            Err(cause) if cause.kind() == WouldBlock => self.check_stall(began).err().map(Err),
            locked => Some(Ok(locked.ok())),
        });
        locked.unwrap_or(Ok(None))
    }

    /// Whether a traced thread may write to the output: the user chose to wait, or the output is a regular
    /// file, which has no reader to stall.
    pub fn may_block_program(&self) -> bool {
        self.is_regular || self.stall_policy == StallPolicy::Endless
    }

    pub fn is_to_drainer(&self) -> bool {
        self.drainer.is_some()
    }

    /// Whether a traced thread should leave its chores for later, as the command that drains it is behind,
    /// and the user chose not to wait.
    pub fn is_backed_up(&self) -> bool {
        let is_filling = self.drainer.is_some_and(|drainer| drainer.queue.is_filling());
        is_filling && self.stall_policy != StallPolicy::Endless
    }

    /// Whether the output's reader takes silence for the end of the process.
    pub fn needs_heartbeat(&self) -> bool {
        self.stall_policy == StallPolicy::LimitedInAll
    }

    /// Says whether the writer thread has the output.
    pub fn set_in_background(&mut self, is_in_background: bool) {
        self.is_in_background = is_in_background;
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

    /// Closes the descriptor, unless it has become the program's. Does not allocate.
    pub fn close(&mut self) {
        (self.file, self.memory, self.drainer, self.pipe_meter) = (None, None, None, None);
    }
}
