//! The layout of an *arena*: the memory that a launched process and its forked children share with the
//! `luge` command, which *drains* it.
//!
//! It is a sparse file. A [`Table`] at its start says which *parts* are in use, and each part lies at a
//! multiple of one stride. Each side takes the other's numbers as untrusted.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use luge_sys::PAGE_BYTES;
use luge_sys::liveness::Liveness;
use luge_sys::memory::{Mapping, Sparse};
use luge_sys::wait::Wakeup;
use zerocopy::FromZeros;

/// The command listens at the path of its notices with this added. Any change of an arena's layout, or of
/// what lies in its parts, takes a new number, so that a process of another release writes the trace itself. So
/// does a process that runs in an emulator of another processor, whose pages and clock are not the command's.
pub const SOCKET_SUFFIX: &str = if cfg!(target_arch = "x86_64") { ".drain-3" } else { ".arm64-3" };
/// The size of an arena, nearly all of which is holes.
pub const ARENA_BYTES: u64 = 1 << 46;
/// The most parts at a time.
pub const MAX_PARTS: usize = 1 << 14;
pub const TABLE_BYTES: usize = size_of::<Table>().next_multiple_of(PAGE_BYTES);

/// What a part holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PartKind {
    /// A process's byte queue, and then its ring.
    Process = 2,
    /// A thread's shared room.
    Thread,
    /// A copy of a black box's journal.
    Journal,
    /// The slots of a channel.
    Channel,
}

/// Why the command may not have all of a process's recording.
#[derive(Clone, Copy)]
pub enum Gap {
    /// Some thread or channel is not in the arena, so only an `exit` brings its latest data.
    Unshared = 1,
    /// The process has stopped recording, as the command did not take its blocks in time.
    GaveUp = 2,
}

/// The states of an entry, besides the [`PartKind`] of one that is in use.
const FREE: u64 = 0;
const BEING_FILLED: u64 = 1;
const RELEASED: u64 = u64::MAX;

/// Describes one part.
#[derive(FromZeros)]
#[repr(C, align(128))]
pub struct Entry {
    state: AtomicU64,
    /// The number of the part of the process that this one belongs to.
    pub owner: AtomicU64,
    /// The size of a channel, or of a process's ring. For a process it is zero until the process has an event.
    pub bytes: AtomicU64,
    /// A bit for each [`Gap`] that a process's recording has.
    pub gaps: AtomicU64,
    /// A process's id; zero if the process is in another pid namespace than the command.
    pub pid: AtomicU64,
    /// Watches a process's first thread.
    pub liveness: Liveness,
}

/// The start of an arena.
#[derive(FromZeros)]
#[repr(C)]
pub struct Table {
    /// The bytes from one part to the next, which the launched process chooses.
    pub stride: AtomicU64,
    /// The launched process's id, as the command sees it.
    pub launched_pid: AtomicU64,
    /// No entry from this one on has been used.
    used: AtomicU64,
    /// Changes whenever an entry does.
    pub changes: AtomicU64,
    /// Changes each time that a quarter of some channel has been filled.
    pub filled_channels: AtomicU64,
    /// How many forked children had traced calls, and could get no part.
    pub lost_processes: AtomicU64,
    /// Not zero once the command drains no more, as the trace cannot be written.
    pub is_closed: AtomicU64,
    /// Watches the thread that drains.
    pub drainer: Liveness,
    /// Wakes that thread.
    pub wakeup: Wakeup<true>,
    /// Wakes the thread that samples, each time that a thread is about to count its first call.
    pub samples_wanted: Wakeup<true>,
    pub entries: [Entry; MAX_PARTS],
}

impl Entry {
    /// `None` unless the part is in use.
    pub fn kind(&self) -> Option<PartKind> {
        let kinds = [PartKind::Process, PartKind::Thread, PartKind::Journal, PartKind::Channel];
        let state = self.state.load(Acquire);
        kinds.into_iter().find(|&kind| kind as u64 == state)
    }

    pub fn has_gap(&self, gap: Gap) -> bool {
        self.gaps.load(Relaxed) & gap as u64 != 0
    }

    pub fn is_released(&self) -> bool {
        self.state.load(Acquire) == RELEASED
    }
}

impl Table {
    /// The table in `pages`, which are [`TABLE_BYTES`] long.
    #[allow(unsafe_code)]
    pub fn over(pages: Mapping) -> Sparse<Self> {
        // SAFETY: a table is all atomic integers.
        unsafe { Sparse::over(pages) }
    }

    /// The entries that may be in use, with their numbers.
    pub fn used_entries(&self) -> impl Iterator<Item = (usize, &Entry)> {
        self.entries.iter().take(self.used.load(Acquire) as usize).enumerate()
    }

    /// Where the part of that `number` starts, if so many `bytes` fit in it.
    pub fn offset_of(&self, number: usize, bytes: usize) -> Option<usize> {
        let stride = self.stride.load(Relaxed);
        let end = stride.checked_mul(number as u64 + 2)?;
        let fits = bytes.max(TABLE_BYTES) as u64 <= stride && end <= ARENA_BYTES;
        (fits && stride.is_multiple_of(PAGE_BYTES as u64)).then(|| (end - stride) as usize)
    }

    /// Takes the lowest free part, all zeros, and returns its number. The caller then [publishes](Self::publish)
    /// or [releases](Self::release) it.
    pub fn take(&self) -> Option<usize> {
        let take = |entry: &Entry| {
            entry.state.load(Relaxed) == FREE
                && entry.state.compare_exchange(FREE, BEING_FILLED, Acquire, Relaxed).is_ok()
        };
        let number = self.entries.iter().position(take)?;
        self.used.fetch_max(number as u64 + 1, AcqRel);
        Some(number)
    }

    /// Shows the command a part that has been taken.
    pub fn publish(&self, number: usize, kind: PartKind, owner: usize, bytes: usize) {
        let entry = &self.entries[number];
        entry.owner.store(owner as u64, Relaxed);
        entry.bytes.store(bytes as u64, Release);
        self.set_state(number, kind as u64);
    }

    /// Lets the command free a part, whose contents are of no more use.
    pub fn release(&self, number: usize) {
        self.set_state(number, RELEASED);
    }

    /// Makes a part free again, for the command, which has made it all zeros.
    pub fn free(&self, number: usize) {
        let entry = &self.entries[number];
        entry.gaps.store(0, Relaxed);
        entry.liveness.reset();
        self.set_state(number, FREE);
    }

    fn set_state(&self, number: usize, state: u64) {
        self.entries[number].state.store(state, Release);
        self.changes.fetch_add(1, Release);
    }
}
