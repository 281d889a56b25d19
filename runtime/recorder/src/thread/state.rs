//! The layout of a thread's state, in memory that starts as zeros.

use core::mem::offset_of;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};

use luge_format::block::{COMMIT_OFFSET, HEADER_BYTES, Source};
use luge_format::image::StackLabel;
use luge_sys::arch::cpu::{PageStart, SaveArea};
use luge_sys::buffer::{MappedBuffer, MappedList};
use luge_sys::lock::Lock;

use super::handshake::Handshake;
use super::tree::TreeHead;
use super::word::Word;
use crate::ring::BLOCK_BYTES;
use crate::session::Session;
use crate::switches::SwitchLog;

/// The deepest nesting that is traced.
pub(crate) const FRAMES: usize = 1 << 17;
pub(crate) const FRAME_BYTES: u64 = size_of::<Frame>() as u64;
/// The most words of values that a thread's open calls have.
pub(crate) const VALUE_WORDS: usize = 1 << 16;
/// The words of values that every thread has from the start. These words fill the [`Thread`]'s last page.
pub(crate) const FIRST_VALUE_WORDS: usize = 1000;
pub(crate) const PAYLOAD_WORDS: usize = (BLOCK_BYTES - HEADER_BYTES) / 8;

/// Set in the key of a frame that lies on a stale one. The fast path then takes its exit for another
/// function's, and gives up.
pub(crate) const ON_STALE: u32 = 1;
/// Set in the key of a frame whose call was counted at first, so that its start is late.
pub(crate) const LATE: u32 = 2;

/// One open call, on the thread's shadow stack. A counted call has only `stack`, `key` and `caller`.
#[repr(C)]
pub(crate) struct Frame {
    pub start: Word,
    /// The time in the call's finished callees.
    pub child: Word,
    /// The function's total when the call began. Ending the call sets the total to this plus its
    /// duration, which overwrites what recursive calls added.
    pub total_before: Word,
    /// Where the stack pointer was; see `luge_format::stack`.
    pub stack: AtomicU32,
    /// A checksum while the call is open, and zero after; see `luge_format::image::Frame`.
    pub seal: AtomicU32,
    pub key: AtomicU32,
    /// The call's values lie in [`Thread::values`] from its caller's end to this.
    pub values_end: AtomicU32,
    /// The thread's position in its tree before the call. A counted call has `stack` plus one in place of the
    /// owner. For the compiler's sleds that is the stack pointer at the function's edge, which the ABI keeps from
    /// being as aligned as an owner's offset. So one comparison tells an exit that it ends a counted call.
    pub caller: Word,
}

/// The event block that a thread is filling. The block is a whole, checksummed block after every commit, so
/// whatever copies it can read it.
#[repr(C, align(64))]
pub(crate) struct Block {
    pub header: [Word; COMMIT_OFFSET / 8],
    /// The payload's length and checksum. The length always leaves room for one more word.
    pub commit: Word,
    pub payload: [Word; PAYLOAD_WORDS],
    /// The time of the last record.
    pub last: Word,
}

const _: () = assert!(offset_of!(Block, payload) == HEADER_BYTES);

impl Block {
    #[inline(always)]
    pub fn payload_words(&self) -> usize {
        self.commit.get() as u32 as usize / 8
    }
}

/// How much of a thread's layout is mapped. Only the thread changes it, and it only grows.
#[repr(C)]
pub(crate) struct Extent {
    /// The greatest [`Thread::top`] that there is a frame for.
    pub deepest: Word,
    pub value_words: Word,
    /// Set by `attach` if it mapped the whole layout.
    pub is_whole: AtomicBool,
    pub totals_bytes: AtomicUsize,
    /// From the start of the [`Thread`] to the end of the values.
    pub body_bytes: AtomicUsize,
    pub frame_bytes: AtomicUsize,
    /// How many nodes of the tree there is room for, beyond the first ones.
    pub more_nodes: Word,
}

/// Where the fast paths find the index of the thread's tree; see [`super::tree_index`].
#[repr(C)]
pub(crate) struct TreeIndex {
    /// The address of the first slot.
    pub start: Word,
    /// The offset in bytes of the last slot.
    pub mask: AtomicU32,
    /// Whether the tree takes no more contexts, so that other calls are counted by function.
    pub is_full: AtomicBool,
}

/// Says which events a thread times, to learn what they cost. When zeroed, it times the next event of each
/// kind.
#[repr(C)]
pub(crate) struct Sampling {
    /// How many more times arguments are passed before they are timed. The fast path counts it down.
    pub arguments_left: Word,
    /// When the fast path found that the count had run out; zero once that has been dealt with.
    pub arguments_passed_at: Word,
    pub slow_events_left: Word,
    /// How many events of each kind are passed over before the next sample.
    pub arguments_skipped: Word,
    pub slow_events_skipped: Word,
    pub slow_path_sampled_at: Word,
    /// How long the latest reading of the CPU clock took.
    pub latest_reading_ticks: Word,
    /// How long the thread has been preempted in such readings, since the slow path's sample began.
    pub preempted_ticks: Word,
}

/// A thread's place in the registry.
pub(crate) struct Membership {
    pub next: AtomicPtr<Thread>,
    /// The kernel's id for the thread; zero until it is in the registry.
    pub tid: AtomicU32,
    /// The process that had that id, which may have been a `vfork` child.
    pub pid: AtomicU32,
    pub is_exiting: AtomicBool,
}

/// A thread's state when the budget last looked. Zeroed memory means that the budget has never looked.
#[repr(C, align(64))]
pub(crate) struct LastLook {
    /// A value that changes with any entry or exit, so that the budget can skip an idle thread.
    pub mark: Word,
    pub wakes: Word,
    /// The low bits of each id's count. The list stays empty in a thread that ends within its first window.
    pub calls: Lock<MappedList<u32>>,
}

/// Everything that one traced thread keeps. Its totals lie below the struct, and its frames above.
#[repr(C)]
pub struct Thread {
    /// Says whether the thread is busy, and lets another thread get a copy of the rest.
    pub handshake: Handshake,
    pub(crate) min_duration: Word,
    /// The least duration of an import's call that is stored.
    pub(crate) least_stored_import: Word,
    /// The fast path leaves calls that take this long to Rust, which checks for a trigger, and
    /// for a clock that has jumped.
    pub(crate) least_checked: Word,
    /// When the thread's recording began.
    pub(crate) started: Word,
    /// A timed entry at or after this time goes to Rust, for the timer or for a reading of the CPU clock.
    pub(crate) deadline: Word,
    /// A timed event that comes this long after the last one goes to Rust, which looks for a wait.
    pub(crate) long_gap: Word,
    pub(crate) index: TreeIndex,
    pub(crate) extent: Extent,
    /// When `Callbacks::on_deadline` is to be called.
    pub(crate) timer_due: Word,
    /// The time up to which the thread has spent its allowance of timed calls.
    pub(crate) paid_until: Word,
    /// The time before which only the budget has calls counted.
    pub(crate) counts_from: Word,
    /// The time up to which the thread has spent its allowance of rare calls that interrupt counted ones.
    pub(crate) rare_paid_until: Word,
    /// Whether the state only serves to time the fast paths.
    pub(crate) is_scratch: AtomicBool,
    /// Whether a capture includes the thread's tree, as a snapshot needs.
    pub(crate) captures_tree: AtomicBool,
    /// Whether each poll that leaves its future pending is stored, with its task.
    pub(crate) stores_waits: AtomicBool,
    /// The `.await` at which the body of a wrapped future is being suspended; otherwise zero.
    pub(crate) await_number: Word,
    /// How many wakes the thread has recorded.
    pub(crate) wakes: Word,
    pub(crate) sampling: Sampling,
    /// How many calls are open beyond the last frame.
    pub(crate) too_deep: Word,
    /// When the thread last abandoned a call.
    pub(crate) abandoned_at: Word,
    /// The count of sled changes when the thread last looked for stale calls.
    pub(crate) changes: Word,
    pub(crate) session: AtomicPtr<Session>,
    /// The recording's id. With the next two fields, it makes up the thread's [`Source`].
    pub(crate) recording: Word,
    pub(crate) pid: Word,
    pub(crate) number: Word,
    pub(crate) name: [Word; 2],
    pub(crate) membership: Membership,
    /// The thread's own capture, if it got to one before the collector did.
    pub captured: Lock<MappedBuffer>,
    pub(crate) registers: SaveArea,
    /// The thread's context switches, if they are logged.
    pub switches: Lock<SwitchLog>,
    /// Set while the thread waits for a dump. Its state is then as good as if it were not busy.
    pub(crate) is_frozen: Word,
    /// One more than the number of the thread's room in a ring file; zero if it has none.
    pub(crate) room: Word,
    /// One more than the number of the thread's shared room; zero if it has none.
    pub(crate) shared_room: Word,
    /// The sequence number of the thread's block.
    pub(crate) sequence: Word,
    /// Pairs of an id and its total time, from the moment that the ring file was lost. The lock's holder
    /// may replace the thread's pages.
    pub(crate) saved_totals: Lock<MappedList<(u32, u64)>>,
    pub(crate) last_look: LastLook,
    /// A bit for each id of which the thread has abandoned a call. Ids that are far apart share one.
    pub(crate) abandoned: [Word; 256],
    _shared_start: [PageStart; 0],
    /// What the process that drains the thread wants of it. That process shares the fields from here on.
    pub(crate) request: Word,
    /// A copy of `sequence` for that process, made once the block is whole.
    pub(crate) begun_sequence: Word,
    pub(crate) tree_head: TreeHead,
    _page_start: [PageStart; 0],
    /// The fields from here on, and the frames, are what a reader needs after a kill.
    pub(crate) label: [Word; StackLabel::BYTES / 8],
    /// The byte offset of the innermost timed call's frame. Frame 0 is no call, and has key 0.
    pub(crate) top: Word,
    /// The offset of the innermost frame whose entry has been stored.
    pub(crate) written: Word,
    /// The epoch that the thread has caught up with. The field lies here so that it is lost whenever `top`
    /// is.
    pub(crate) epoch: Word,
    /// The size of the frames of the open counted calls, which lie above `top`.
    pub(crate) counted: Word,
    pub(crate) block: Block,
    /// The first words of the open calls' values. More words may follow the struct; see [`Thread::values`].
    pub(crate) values: [Word; FIRST_VALUE_WORDS],
}

/// The offsets of the frames above `below`, up to `last`.
#[inline(always)]
pub(crate) fn frames_above(below: u64, last: u64) -> impl DoubleEndedIterator<Item = u64> {
    (below / FRAME_BYTES..last / FRAME_BYTES).map(|index| (index + 1) * FRAME_BYTES)
}

impl Thread {
    /// The key of the frame at `offset`.
    #[inline(always)]
    pub(crate) fn key(&self, offset: u64) -> u32 {
        self.frame(offset).key.load(Relaxed) & !(ON_STALE | LATE)
    }

    /// The stack pointer of the frame at `offset`.
    #[inline(always)]
    pub(crate) fn stack(&self, offset: u64) -> u32 {
        self.frame(offset).stack.load(Relaxed)
    }

    /// The value records of the frames above `below`, up to `last`.
    #[inline(always)]
    pub(crate) fn values_above(&self, below: u64, last: u64) -> &[Word] {
        let end = |offset| self.frame(offset).values_end.load(Relaxed) as usize;
        self.values().get(end(below)..end(last)).unwrap_or_default()
    }

    #[inline(always)]
    pub(crate) fn values_of(&self, offset: u64) -> &[Word] {
        self.values_above(offset.wrapping_sub(FRAME_BYTES), offset)
    }

    /// Whether the call at `offset` was counted at first, so that its start is late.
    #[inline(always)]
    pub(crate) fn is_late(&self, offset: u64) -> bool {
        self.frame(offset).key.load(Relaxed) & LATE != 0
    }

    /// The offset of the innermost timed call's frame, even if another thread reads it during a change.
    pub(crate) fn innermost(&self) -> u64 {
        self.top.get().min(self.extent.deepest.get())
    }

    /// The same for the innermost call of all, which may be a counted one.
    #[inline(always)]
    pub(crate) fn innermost_frame(&self) -> u64 {
        self.top.get().saturating_add(self.counted.get()).min(self.extent.deepest.get())
    }

    pub(crate) fn open_counted_calls(&self) -> u64 {
        (self.innermost_frame().saturating_sub(self.innermost())) / FRAME_BYTES
    }

    pub(crate) fn forget_open_calls(&self) {
        for offset in frames_above(0, self.innermost()) {
            self.frame(offset).seal.store(0, Relaxed);
        }
        self.top.set(0);
        self.counted.set(0);
    }

    /// Forgets the counts of the recording that the thread was last part of.
    pub(crate) fn forget_counts(&self) {
        if self.abandoned_at.get() != 0 {
            self.abandoned.iter().for_each(|word| word.set(0));
        }
        self.totals().clear();
        self.forget_last_look();
    }

    /// Whether the thread changes nothing for as long as a dump has the recorder frozen.
    pub fn is_still(&self) -> bool {
        !self.handshake.is_busy() || self.is_frozen.0.load(Acquire) != 0
    }

    /// Whether the thread's counters are those of `session`.
    pub fn is_in(&self, session: &Session) -> bool {
        self.recording.0.load(Acquire) == session.source().recording
    }

    /// The source of the thread's blocks.
    pub fn source(&self) -> Source {
        Source {
            recording: self.recording.get(),
            pid: self.pid.get() as u32,
            thread: self.number.get() as u32,
            tid: self.membership.tid.load(Relaxed),
        }
    }
}
