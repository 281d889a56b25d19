//! One channel: a ring of [`MessageSlot`]s, and a few *lanes* that each point to a slot being filled.
//!
//! Threads keep to different lanes, so they share no cache line. A thread owns nothing, so it holds no memory
//! while it sleeps or after it ends. A signal handler that interrupts a message just changes lane.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;
use luge_format::block::{Header, Kind};
use luge_format::message::{Channel, Opening, Route, SLOT_BYTES};

use luge_recorder::shared;
use luge_sys::arch::cpu;
use luge_sys::clock;
use luge_sys::memory::{self, Backing, Sparse};

use super::identity::source;
use super::slot::{self, CLOSED, HELD, Held, MessageSlot};
use super::{author, journal};
use crate::output::arena::PartKind;
use crate::output::drainer::Drainer;
use crate::recording::drained;
use crate::recording::message_store::{FILLING, Follower};

const MAX_LANES: usize = 64;
const MIN_SLOTS: usize = 8;

static FIRST: AtomicPtr<ChannelRing> = AtomicPtr::new(ptr::null_mut());

pub struct ChannelRing {
    /// The level of each [`Route`], or zero.
    pub(super) levels: [AtomicU8; Route::ALL.len()],
    pub is_queried: AtomicBool,
    lane_mask: usize,
    lanes: [AtomicPtr<MessageSlot>; MAX_LANES],
    pub name: &'static str,
    count: usize,
    opened: OnceLock<Opened>,
    next: AtomicPtr<ChannelRing>,
    /// How many blocks have been begun or passed over.
    cursor: CachePadded<AtomicU64>,
    dropped: AtomicU64,
    /// Whether the slots lie in memory that the command shares.
    is_shared: AtomicBool,
}

pub(super) struct Opened {
    /// The channel's slots; empty if there was no memory.
    pub slots: &'static [MessageSlot],
    pub number: u32,
    /// The index of the channel's first slot among the slots of all channels.
    pub first_slot: usize,
    /// The id of the journal's tally, which counts the channel's slots that have a block.
    pub tally: u32,
}

/// The slots of another process's channel, which lie in `pages`.
#[cfg(feature = "drain")]
pub fn slots_over(pages: memory::Mapping) -> Option<Sparse<MessageSlot>> {
    // SAFETY: a slot is all atomic integers.
    (pages.bytes() >= size_of::<MessageSlot>()).then(|| unsafe { Sparse::over(pages) })
}

impl ChannelRing {
    pub const fn new(name: &'static str, bytes: u64) -> Self {
        let count = (bytes as usize).div_ceil(SLOT_BYTES);
        let count = if count < MIN_SLOTS { MIN_SLOTS } else { count };
        let count = count.next_multiple_of(slot::SLOTS_PER_GROUP);
        Self {
            levels: [const { AtomicU8::new(0) }; Route::ALL.len()],
            is_queried: AtomicBool::new(false),
            // With more lanes, each new block would close another lane's block before that was full.
            lane_mask: ((1 << (count / 4).ilog2()) - 1) & (MAX_LANES - 1),
            lanes: [const { AtomicPtr::new(ptr::null_mut()) }; MAX_LANES],
            name,
            count,
            opened: OnceLock::new(),
            next: AtomicPtr::new(ptr::null_mut()),
            cursor: CachePadded::new(AtomicU64::new(0)),
            dropped: AtomicU64::new(0),
            is_shared: AtomicBool::new(false),
        }
    }

    pub fn all() -> impl Iterator<Item = &'static Self> {
        // SAFETY: the list holds only statics, of objects that are never unloaded.
        let follow = |link: &AtomicPtr<Self>| unsafe { link.load(Acquire).as_ref() };
        std::iter::successors(follow(&FIRST), move |ring| follow(&ring.next))
    }

    pub(super) fn open(&'static self) {
        static NUMBERS: AtomicU32 = AtomicU32::new(1);
        static SLOTS: AtomicUsize = AtomicUsize::new(0);
        self.opened.get_or_init(|| {
            // Messages need the CRC instruction for their checksums.
            let memory = Sparse::new(self.count).ok().filter(|_| cpu::has_checksum());
            let slots = memory.map_or(&[][..], Sparse::leak);
            let number = NUMBERS.fetch_add(1, Relaxed);
            journal::add(Kind::Channel, number, &|out| self.described().encode(out));
            let tally = journal::add(Kind::Tally, number, &|_| ()).unwrap_or(0);
            let _ = FIRST.fetch_update(AcqRel, Acquire, |first| {
                self.next.store(first, Relaxed);
                Some(ptr::from_ref(self).cast_mut())
            });
            Opened { slots, number, first_slot: SLOTS.fetch_add(self.count, Relaxed), tally }
        });
    }

    pub(super) fn opened(&self) -> &Opened {
        self.opened.get().unwrap_or(&Opened { slots: &[], number: 0, first_slot: 0, tally: 0 })
    }

    pub(super) fn described(&self) -> Channel<'static> {
        Channel { name: self.name, dropped: self.dropped.load(Relaxed) }
    }

    pub(super) fn bytes(&self) -> usize {
        self.count * SLOT_BYTES
    }

    /// The slots that may have a block.
    pub(super) fn used(&self) -> &'static [MessageSlot] {
        let slots = self.opened().slots;
        slots.get(..self.cursor.load(Relaxed) as usize).unwrap_or(slots)
    }

    #[inline(always)]
    fn lane(&self, lane: usize) -> &AtomicPtr<MessageSlot> {
        &self.lanes[lane & self.lane_mask & (MAX_LANES - 1)]
    }

    #[inline(always)]
    pub(super) fn slot_of(&self, lane: usize) -> Option<&'static MessageSlot> {
        // SAFETY: a lane is null or leads to one of the slots.
        unsafe { self.lane(lane).load(Acquire).as_ref() }
    }

    /// Holds a slot that has room for `words`, and gives the token of whoever wrote there last.
    pub(super) fn hold(&self, words: usize) -> Option<(Held<'static>, u64)> {
        // Each try that fails is a sign of another thread's progress, or of a thread that was preempted.
        for _ in 0..4 * MAX_LANES {
            let Some(slot) = self.slot_of(author::lane()) else { break };
            match slot.state() {
                CLOSED => break,
                HELD => author::change_lane(),
                token => match slot.hold(token) {
                    Some(held) if held.has_room(words) => return Some((held, token)),
                    Some(held) => held.release(CLOSED),
                    None => author::change_lane(),
                },
            }
        }
        let held = self.begin_block();
        self.dropped.fetch_add(held.is_none().into(), Relaxed);
        held.map(|held| (held, CLOSED))
    }

    /// Overwrites the oldest block that nobody holds.
    fn begin_block(&self) -> Option<Held<'static>> {
        shared::wait_while_frozen();
        let (&Opened { slots, number, tally, .. }, count) = (self.opened(), self.count as u64);
        (0..2 * slots.len()).find_map(|_| {
            let position = self.cursor.fetch_add(1, Relaxed);
            // No message goes into the older half, where it would soon be overwritten.
            slots[((position + count / 2) % count) as usize].close();
            let (index, slot) = ((position % count) as u32, &slots[(position % count) as usize]);
            let (held, state) = slot.hold_any()?;
            // The ring may have come round while this thread was preempted.
            if self.cursor.load(Relaxed).wrapping_sub(position) > count {
                held.release(state);
                return None;
            }
            let header = Header::new(Kind::Messages, source(number), position + 1, clock::now());
            let opening = Opening {
                slot: index,
                before: slot.messages(),
                dropped: self.dropped.load(Relaxed),
            };
            if held.begin_block(header.fixed_words(), &opening.words()) {
                journal::count(tally);
            }
            self.lane(author::lane()).store(ptr::from_ref(slot).cast_mut(), Release);
            if (Follower::exists() || self.is_shared()) && (position + 1).is_multiple_of(count / 4)
            {
                FILLING.wake();
                drained::on_channel_filling();
            }
            Some(held)
        })
    }

    /// Moves each slot to `backing`. Returns whether all were moved.
    pub(super) fn move_to(&self, backing: &mut Backing) -> bool {
        let (groups, _) = self.opened().slots.as_chunks();
        groups.iter().filter(|group| !slot::move_group(group, backing)).count() == 0
    }

    pub(super) fn is_shared(&self) -> bool {
        self.is_shared.load(Relaxed)
    }

    /// Moves the slots to memory that the `drainer` shares, unless they are there already.
    pub(super) fn share(&self, drainer: &Drainer) {
        let slots = self.opened().slots;
        if self.is_shared() || slots.is_empty() {
            return;
        }
        let Some((_, pages)) = drainer.take_part(PartKind::Channel, self.bytes()) else { return };
        let is_moved = if self.used().is_empty() {
            // SAFETY: the slots are whole pages of atomics, and are zeros, as the new ones are. A thread
            // that is about to log waits until its process is shared.
            unsafe { pages.move_to(memory::addresses_of(slots)) }
        } else {
            self.move_to(&mut pages.into())
        };
        self.is_shared.store(is_moved, Relaxed);
    }

    /// Replaces the channel's slots with empty ones in private memory. Returns whether that succeeded.
    pub(super) fn wipe(&self) -> bool {
        let slots = self.opened().slots;
        // SAFETY: the slots are whole pages of atomics, and zeros are a slot.
        slots.is_empty() || unsafe { memory::wipe(memory::addresses_of(slots)) }
    }

    /// Forgets what the parent has logged, in a forked child's only thread.
    pub(super) fn begin_in_child(&self) {
        self.is_shared.store(false, Relaxed);
        self.cursor.store(0, Relaxed);
        self.dropped.store(0, Relaxed);
        // The thread that served these routes stayed in the parent.
        [Route::Copy, Route::Forward]
            .into_iter()
            .for_each(|it| self.levels[it as usize].store(0, Relaxed));
    }
}
