//! Everything that one traced thread keeps, in memory that starts as zeros; see [`mapping`].
//!
//! Only the thread writes to it, and only while it is busy. The collector reads it under the
//! [`handshake`], which is why every field is atomic. Pages that are never touched cost nothing.

mod block;
mod calls;
mod capture;
mod cost;
mod file_loss;
mod filed;
pub mod handshake;
pub mod hooks;
pub mod mapping;
mod open_calls;
mod pace;
mod polls;
mod recorder;
pub mod registry;
mod stale;
mod totals;
mod unwound;
mod values;

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, compiler_fence};

pub use block::{BLOCK_BYTES, PAYLOAD_WORDS};
pub use calls::EXIT_DISTANCES;
pub use filed::FILED_BYTES;
use luge_format::block::Source;
use luge_format::checkpoint::Mishap;
use luge_format::image::StackLabel;
pub use pace::Pace;
pub use recorder::{FORCE_RUST_PATHS, store_open_calls};
pub use stale::{begin_change, end_any_change, end_change, forget_changes};
pub use totals::{Counter, IDS_IN_USE, Sums};
pub use unwound::end_unwound_calls;
pub use values::{MAX_CALL_WORDS, MAX_VALUE_WORDS, value_words, word_value_head};

use super::arch::cpu;
use super::os::lock::Lock;
use super::os::memory::Scratch;
use super::os::switches::SwitchLog;
use super::session::Session;
use totals::Totals;

/// What [`handshake`] is built from. Its model check swaps in loom's.
mod sync {
    pub use std::sync::atomic::{AtomicBool, AtomicU8, compiler_fence as owner_fence};
}

const FRAMES: usize = 1 << 17;
const FRAME_BYTES: u64 = size_of::<Frame>() as u64;
const VALUE_WORDS: usize = 1 << 16;
/// The words of values that every thread has from the start. They fill the [`Thread`]'s last page.
pub const FIRST_VALUE_WORDS: usize = 1000;

/// A word with one writer, which therefore needs no locked instruction.
#[repr(transparent)]
pub struct Word(AtomicU64);

impl Word {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline(always)]
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }
}

/// One open call.
#[repr(C)]
pub struct Frame {
    pub start: Word,
    /// The time in its finished callees.
    pub child: Word,
    /// Its function's total when it began. Ending it sets the total to this plus its duration,
    /// which overwrites what recursive calls added.
    pub total_before: Word,
    /// Where the stack pointer was; see `luge_format::stack`.
    pub stack: AtomicU32,
    /// A checksum while it is open, and zero after; see `luge_format::image::Frame`.
    pub seal: AtomicU32,
    pub key: AtomicU32,
    /// Its values lie in [`Thread::values`] from its caller's end to this.
    pub values_end: AtomicU32,
}

#[repr(C, align(64))]
pub struct SaveArea(UnsafeCell<[u8; cpu::SAVE_AREA_BYTES]>);

// SAFETY: only its own thread's slow path touches it, while the thread is busy.
#[allow(unsafe_code)]
unsafe impl Sync for SaveArea {}

#[repr(align(4096))]
struct Page;

#[repr(C)]
pub struct Thread {
    pub handshake: handshake::Handshake,
    pub min_duration: Word,
    /// The same for imports; zero if all of their calls are stored.
    pub least_stored_import: Word,
    /// The fast path leaves calls that take this long to Rust, which checks for a trigger, and
    /// for a clock that has jumped.
    pub least_checked: Word,
    /// When its recording began.
    pub started: Word,
    /// An entry at or after this time goes to Rust, which keeps the budget of a forked child.
    pub deadline: Word,
    pub extent: mapping::Extent,
    pub sampling: cost::Sampling,
    /// How many calls are open beyond the last frame.
    too_deep: Word,
    /// When it last abandoned a call.
    abandoned_at: Word,
    /// How many changes of sleds it has looked for [`stale`] calls after.
    changes: Word,
    session: AtomicPtr<Session>,
    /// The rest of its [`Source`], and its name.
    recording: Word,
    pid: Word,
    number: Word,
    name: [Word; 2],
    link: registry::Link,
    /// Its own capture, when it got to one before the collector did.
    pub captured: Lock<Scratch>,
    pub registers: SaveArea,
    pub switches: SwitchLog,
    /// Where it waits for a dump, its state is as good as if it were not busy.
    is_frozen: Word,
    /// One more than the number of its room in a ring file; zero if it has none.
    room: Word,
    /// The sequence number of its block.
    sequence: Word,
    saved_totals: file_loss::SavedTotals,
    pub totals: Totals,
    weighed: pace::Weighed,
    /// A bit for each id of which it has abandoned a call. Ids that are far apart share one.
    abandoned: [Word; 256],
    _page: [Page; 0],
    /// The rest, and the frames, are what a reader needs after a kill; see [`filed`].
    label: [Word; StackLabel::BYTES / 8],
    /// The byte offset of the innermost frame. Frame 0 is no call, and has key 0.
    pub top: Word,
    /// The offset of the innermost frame whose entry has been stored.
    pub written: Word,
    /// The [`Shared::epoch`](super::session::Shared) that it has caught up with. It lies here so that it
    /// goes whenever `top` does; see [`file_loss`].
    pub epoch: Word,
    pub block: block::Block,
    /// More may follow the struct; see [`Thread::values`].
    pub values: [Word; FIRST_VALUE_WORDS],
}

impl Thread {
    /// The offsets of the frames above `below`, up to `last`.
    #[inline(always)]
    fn frames_above(below: u64, last: u64) -> impl DoubleEndedIterator<Item = u64> {
        (below / FRAME_BYTES..last / FRAME_BYTES).map(|index| (index + 1) * FRAME_BYTES)
    }

    #[inline(always)]
    fn key(&self, offset: u64) -> u32 {
        self.frame(offset).key.load(Relaxed) & !stale::ON_STALE
    }

    /// The value records of the frames above `below`, up to `last`.
    #[inline(always)]
    fn values_above(&self, below: u64, last: u64) -> &[Word] {
        let end = |offset| self.frame(offset).values_end.load(Relaxed) as usize;
        self.values().get(end(below)..end(last)).unwrap_or_default()
    }

    #[inline(always)]
    fn values_of(&self, offset: u64) -> &[Word] {
        self.values_above(offset.wrapping_sub(FRAME_BYTES), offset)
    }

    /// Makes the innermost call the one at `below`, from the one above it.
    #[inline(always)]
    fn pop_to(&self, below: u64) {
        self.top.set(below);
        compiler_fence(Release);
        self.frame(below + FRAME_BYTES).seal.store(0, Relaxed);
    }

    /// The offset of the innermost frame, even if another thread reads it in the middle of a change.
    fn innermost(&self) -> u64 {
        self.top.get().min(self.extent.deepest.get())
    }

    /// Forgets the counts of the recording that it was last part of.
    fn forget_counts(&self) {
        if self.totals.mishaps().of(Mishap::Abandoned) > 0 {
            self.abandoned.iter().for_each(|word| word.set(0));
        }
        self.totals.clear();
        self.weighed.forget();
    }

    /// Makes the state of a thread that has ended as good as new, for another thread.
    ///
    /// # Safety
    /// Nothing else uses it.
    #[allow(unsafe_code)]
    unsafe fn renew(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.leave_file() };
        self.forget_open_calls();
        self.forget_counts();
        self.block.invalidate();
        self.handshake.reset();
        self.handshake.leave();
        self.link.reset();
        for word in [&self.epoch, &self.recording, &self.label[0], &self.is_frozen] {
            word.set(0);
        }
    }

    /// Whether it changes nothing for as long as a dump has the recorder frozen.
    pub fn is_still(&self) -> bool {
        !self.handshake.is_busy() || self.is_frozen.0.load(Acquire) != 0
    }

    fn count(&self, mishap: Mishap, amount: u64) {
        // A signal handler may count at the same time.
        self.totals.mishaps[mishap as usize].0.fetch_add(amount, Relaxed);
    }

    pub fn source(&self) -> Source {
        Source {
            recording: self.recording.get(),
            pid: self.pid.get() as u32,
            thread: self.number.get() as u32,
            tid: self.link.tid.load(Relaxed),
        }
    }
}
