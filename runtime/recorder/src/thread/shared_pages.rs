//! The pages of a thread's state that another process *drains*: its totals, its block and its open calls.
//!
//! These pages lie in a *shared room*, which has the whole layout of a thread with a hole for the rest. So
//! the other process can capture the thread while it is idle, and once it has died.
#![allow(unsafe_code)]

use core::mem::{forget, offset_of};
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use luge_sys::memory::{self, Backing};
use luge_sys::{address_space, shared_file};

use super::mapping::{FRAMES_OFFSET, WHOLE_BYTES, WHOLE_THREAD_OFFSET};
use super::state::Thread;
use super::totals::{Counter, Totals};
use crate::callbacks::SharedRoom;

/// Where each part of a thread's state lies in its shared room.
pub mod layout {
    use super::*;

    /// The size of a room.
    pub const BYTES: usize = WHOLE_BYTES;
    /// A word for each kind of mishap, and then one for the number of counters. The counters lie below
    /// the mishaps, with id 0 the highest.
    pub const MISHAPS: usize = WHOLE_THREAD_OFFSET - size_of::<Totals>();
    /// The size of a counter: its short calls, its other calls, its total ticks and its own.
    pub const COUNTER_BYTES: usize = size_of::<Counter>();
    /// The stack label's block, which names the thread while it is part of the recording.
    pub const LABEL: usize = WHOLE_THREAD_OFFSET + offset_of!(Thread, label);
    /// The byte offset of the innermost frame.
    pub const TOP: usize = WHOLE_THREAD_OFFSET + offset_of!(Thread, top);
    /// The byte offset of the innermost frame whose entry has been stored.
    pub const WRITTEN: usize = WHOLE_THREAD_OFFSET + offset_of!(Thread, written);
    /// The time of the last record.
    pub const LAST_TIME: usize = WHOLE_THREAD_OFFSET + offset_of!(Thread, block.last);
    /// The thread's epoch. Setting it to zero makes the thread look at its [`REQUEST`] at its next event.
    pub const EPOCH: usize = WHOLE_THREAD_OFFSET + offset_of!(Thread, epoch);
    /// The other process's request. The thread sets it back to zero before it changes anything.
    pub const REQUEST: usize = WHOLE_THREAD_OFFSET + offset_of!(Thread, request);
    /// The sequence number of the last block that was begun in full.
    pub const SEQUENCE: usize = WHOLE_THREAD_OFFSET + offset_of!(Thread, begun_sequence);
    /// The event block.
    pub const BLOCK: usize = WHOLE_THREAD_OFFSET + offset_of!(Thread, block);
    /// The words of the open calls' values.
    pub const VALUES: usize = WHOLE_THREAD_OFFSET + offset_of!(Thread, values);
    /// The frames, of which the first is no call.
    pub const FRAMES: usize = WHOLE_THREAD_OFFSET + FRAMES_OFFSET;

    /// A request for the thread to send a checkpoint, and to hand its block over.
    pub const CHECKPOINT_WANTED: u64 = 1;
    /// A request for the thread to hand its block over, as a checkpoint has been made from outside.
    pub const CHECKPOINT_MADE: u64 = 2;
}

/// The two parts of a room that are used.
const SHARED_PARTS: [Range<usize>; 2] = [0..WHOLE_THREAD_OFFSET, layout::LABEL..layout::BYTES];

impl Thread {
    /// The addresses in this thread's layout of that `part` of a room.
    fn addresses_of(&self, part: &Range<usize>) -> Range<usize> {
        let start = self.address(-(WHOLE_THREAD_OFFSET as isize)).addr();
        start + part.start..start + part.end
    }

    /// The number of the thread's shared room, if it has one.
    pub fn shared_room(&self) -> Option<usize> {
        (self.shared_room.get() as usize).checked_sub(1)
    }

    /// Moves into `room`, and returns whether that succeeded. Either way the thread may have lost its totals,
    /// its block and its open calls. Only the thread itself calls this, as it joins a session.
    pub(crate) fn enter_shared_room(&self, room: &SharedRoom) -> bool {
        let extent = &self.extent;
        let [totals_bytes, body_bytes, frame_bytes] =
            [&extent.totals_bytes, &extent.body_bytes, &extent.frame_bytes]
                .map(|it| it.load(Relaxed));
        if room.pages.bytes() != layout::BYTES {
            return false;
        }
        if !extent.is_whole.load(Relaxed) {
            // The gaps may hold mappings of the program's, which must not be replaced.
            let gaps = [
                0..WHOLE_THREAD_OFFSET - totals_bytes,
                WHOLE_THREAD_OFFSET + body_bytes..layout::FRAMES,
                layout::FRAMES + frame_bytes..layout::BYTES,
            ];
            let claims = gaps.each_ref().map(|gap| shared_file::claim(self.addresses_of(gap)));
            if claims.iter().any(Option::is_none) {
                return false;
            }
            forget(claims);
            address_space::charge_regardless(gaps.iter().map(Range::len).sum());
            extent.is_whole.store(true, Relaxed);
        }
        self.shared_room.set(room.number as u64 + 1);
        let room_start = room.pages.addresses().start;
        let has_entered = SHARED_PARTS.iter().all(|part| {
            // SAFETY: the whole layout is this thread's. These are pages of atomics, for which zeros are
            // a thread with no counters and no calls. The room is mapped, and is that long.
            unsafe {
                let mut pages = Backing::of_file(room_start + part.start..room_start + part.end);
                pages.replace(self.addresses_of(part), |_| ())
            }
        });
        if has_entered {
            self.set_totals_bytes(totals_bytes);
        } else {
            self.leave_shared_room();
        }
        has_entered
    }

    /// Lets go of any shared room, and leaves it as it is. The thread is then part of no recording, and has
    /// no counts. The caller is the thread, or knows that it is idle.
    pub(crate) fn leave_shared_room(&self) {
        if self.shared_room.0.swap(0, Relaxed) == 0 {
            return;
        }
        self.recording.set(0);
        for part in &SHARED_PARTS {
            // SAFETY: the whole layout is this thread's, and zeros are valid there.
            unsafe { memory::wipe_sparse(self.addresses_of(part)) };
        }
        self.set_totals_bytes(self.extent.totals_bytes.load(Relaxed));
    }
}
