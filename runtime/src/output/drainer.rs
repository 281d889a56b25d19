//! A launched process's side of its [arena](super::arena). Only [`Drainer::connect`] allocates or opens a
//! descriptor, so the rest works whatever the program later does to its descriptors, its user or its root.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use luge_sys::descriptor::wait_to_read;
use luge_sys::memory::{ForkFlag, Mapping, Sparse};
use luge_sys::shared_file::{self, FileHandle};
use luge_sys::{OnlyThread, address_space, process, socket};

use super::arena::{Gap, PartKind, SOCKET_SUFFIX, TABLE_BYTES, Table};
use super::byte_queue::{ByteQueue, QUEUE_BYTES};

/// How long a process waits for its arena. It then writes the trace itself.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Stands for the part of a process that has none.
const NO_PART: usize = usize::MAX;

static DRAINER: OnceLock<Drainer> = OnceLock::new();
/// Whether the parts that are mapped are this process's own. That is not so in a child of `_Fork` or a raw
/// `clone`. A child of `vfork` has its parent's memory, and acts for its parent.
static OWNS_PARTS: ForkFlag = ForkFlag::cleared();

/// The command that drains this process's recording.
pub struct Drainer {
    file: FileHandle,
    pub table: &'static Table,
    /// The process's queue. Its pages are the process's own until it has [attached](Self::attach).
    pub queue: &'static ByteQueue,
    // A forked child changes the rest.
    own_part: AtomicUsize,
    is_attached: AtomicBool,
    /// Whether the command knows this process by the id that the process sees.
    has_same_pid: AtomicBool,
}

impl Drainer {
    /// Gets an arena from the command that takes its `notices` at that path. No part will be larger than
    /// `stride`. It fails if that command is of another release, or if the system is in the way.
    pub fn connect(notices: &str, stride: usize) -> io::Result<&'static Self> {
        if address_space::share().is_some() || !OWNS_PARTS.clear_on_fork() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let stream = socket::connect_now(format!("{notices}{SOCKET_SUFFIX}").as_ref())?;
        let mut passed = Vec::new();
        wait_to_read(&stream, CONNECT_TIMEOUT);
        socket::receive(&stream, &mut [0], &mut passed)?;
        let file = FileHandle::new(passed.first().ok_or(io::ErrorKind::NotFound)?.as_raw_fd())?;
        let table = Table::over(file.map(0, TABLE_BYTES)?).leak().first();
        let (table, queue) =
            table.zip(Sparse::new(1)?.leak().first()).ok_or(io::ErrorKind::NotFound)?;
        table.stride.store(stride.max(TABLE_BYTES).next_power_of_two() as u64, Relaxed);
        let has_same_pid = table.launched_pid.load(Relaxed) == u64::from(process::id());
        let (own_part, is_attached) = (NO_PART.into(), false.into());
        let drainer =
            Self { file, table, queue, own_part, is_attached, has_same_pid: has_same_pid.into() };
        let drainer = DRAINER.get_or_init(|| drainer);
        drainer.enter_table();
        Ok(drainer)
    }

    /// `None` unless a command drains this process, or has drained it or its parent.
    pub fn get() -> Option<&'static Self> {
        DRAINER.get()
    }

    /// Takes a part for this process, by which the command will know when its first thread has gone.
    fn enter_table(&self) {
        let Some(number) = self.table.take() else { return };
        let entry = &self.table.entries[number];
        let pid = if self.has_same_pid.load(Relaxed) { process::id() } else { 0 };
        entry.pid.store(pid.into(), Relaxed);
        // Any other thread may end while the process goes on, which would look like an `exec`.
        if process::thread_id() == process::id() {
            entry.liveness.hold();
        }
        self.own_part.store(number, Release);
        OWNS_PARTS.0.store(true, Release);
        self.table.publish(number, PartKind::Process, number, 0);
    }

    /// Gives a forked child an empty queue of its own, and returns whether that succeeded.
    #[allow(unsafe_code)]
    pub fn leave_queue_to_parent(&self, _: OnlyThread) -> bool {
        // SAFETY: the queue is whole pages of atomics, and zeros are an empty one.
        unsafe { luge_sys::memory::wipe(self.queue_addresses()) }
    }

    /// Leaves the parent's parts to the parent. If the child `goes_on` recording, it takes one of its own.
    pub fn begin_in_child(&self, _: OnlyThread, goes_on: bool) {
        self.own_part.store(NO_PART, Relaxed);
        self.is_attached.store(false, Relaxed);
        if goes_on {
            self.has_same_pid.fetch_and(!process::is_parent_outside_namespace(), Relaxed);
            self.enter_table();
        }
    }

    fn queue_addresses(&self) -> std::ops::Range<usize> {
        let start = std::ptr::from_ref(self.queue).expose_provenance();
        start..start + QUEUE_BYTES
    }

    /// The number of this process's part, if it has one.
    fn own_part(&self) -> Option<usize> {
        let number = self.own_part.load(Acquire);
        (number != NO_PART && OWNS_PARTS.0.load(Acquire)).then_some(number)
    }

    /// Tells the command that this process's recording has a `gap`.
    pub fn note_gap(&self, gap: Gap) {
        let entry = self.own_part().and_then(|number| self.table.entries.get(number));
        entry.map(|entry| entry.gaps.fetch_or(gap as u64, Relaxed));
    }

    /// Whether what this process queues will be read.
    pub fn is_draining(&self) -> bool {
        let table = self.table;
        table.is_closed.load(Relaxed) == 0 && !table.drainer.has_died() && self.own_part().is_some()
    }

    pub fn wake(&self) {
        self.table.wakeup.wake();
    }

    /// Maps the first `bytes` of the part with that `number`.
    pub fn map(&self, number: usize, bytes: usize) -> Option<Mapping> {
        // Mapping a part takes much address space for an instant, which the program might need.
        let fits =
            |offset: &usize| address_space::share().is_none_or(|share| offset + bytes <= share);
        let offset = self.own_part().and(self.table.offset_of(number, bytes)).filter(fits)?;
        self.file.map(offset, bytes).ok()
    }

    /// Moves the queue to this process's part. `move_ring` is given the `ring_bytes` that follow it there, and
    /// says whether it could use them. Nothing has been queued yet.
    #[allow(unsafe_code)]
    pub fn attach(&self, ring_bytes: usize, move_ring: &dyn Fn(Mapping) -> bool) -> bool {
        let Some(number) = self.own_part() else { return false };
        let Some(mut ring) = self.map(number, QUEUE_BYTES + ring_bytes) else { return false };
        let Some(queue) = ring.split_off_front(QUEUE_BYTES) else { return false };
        // SAFETY: the queue is whole pages of atomics, which are zeros, as its new ones are.
        let is_attached = unsafe { queue.move_to(self.queue_addresses()) } && move_ring(ring);
        if is_attached {
            self.is_attached.store(true, Release);
            self.table.publish(number, PartKind::Process, number, ring_bytes);
        }
        is_attached
    }

    /// Takes and maps a part of so many `bytes` for this process, and returns its number too.
    pub fn take_part(&self, kind: PartKind, bytes: usize) -> Option<(usize, Mapping)> {
        let (owner, number) = (self.own_part()?, self.table.take()?);
        let Some(pages) = self.map(number, bytes) else {
            self.table.release(number);
            return None;
        };
        // A thread includes only those pages of its room that it uses.
        if kind != PartKind::Thread {
            shared_file::include_in_core_dumps(pages.addresses());
        }
        self.table.publish(number, kind, owner, bytes);
        Some((number, pages))
    }

    /// Lets the command free a part of this process's.
    pub fn release_part(&self, number: usize) {
        if self.own_part().is_some() {
            self.table.release(number);
        }
    }

    /// Adds as many of `bytes` to the queue as fit.
    pub fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        if !self.is_attached.load(Acquire) {
            // This forked child has had no event, or has been counted as lost.
            return Ok(bytes.len());
        } else if !self.is_draining() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let written = self.queue.write(bytes);
        if self.queue.is_filling() {
            self.wake();
        }
        if written == 0 { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(written) }
    }
}
