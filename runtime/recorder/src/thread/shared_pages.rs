//! The pages of a thread's state that another process *drains*: its totals, its tree, its block and its open
//! calls.
//!
//! These pages lie in a *shared room*, which has the whole layout of a thread with a hole for the rest. So
//! the other process can capture the thread while it is idle, and once it has died.
#![allow(unsafe_code)]

use core::mem::offset_of;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use luge_format::checkpoint::Mishap;
use luge_sys::memory::{self, Backing, Mapping};
use luge_sys::shared_file;
use luge_sys::signals::Blocked;

use super::mapping::{
    FRAMES_OFFSET, MOST_MORE_NODES, NODES_OFFSET, WHOLE_BYTES, WHOLE_THREAD_OFFSET, tree_area,
};
use super::state::{Extent, Thread};
use super::totals::{Counter, Totals};
use super::tree::Tree;
use crate::callbacks::{CALLBACKS, SharedRoom};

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
    /// The byte offset of the innermost timed call's frame.
    pub const TOP: usize = WHOLE_THREAD_OFFSET + offset_of!(Thread, top);
    /// The size of the frames of the counted calls, which lie above that frame.
    pub const COUNTED: usize = WHOLE_THREAD_OFFSET + offset_of!(Thread, counted);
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

/// The tree in a mapping of a whole `room`, for the process that drains it.
pub fn tree_in(room: &Mapping) -> Option<Tree<'_>> {
    let thread = room.as_ptr().wrapping_add(WHOLE_THREAD_OFFSET);
    // SAFETY: the mapping is long enough, and starts a page. A tree is all atomic integers.
    (room.bytes() >= layout::BYTES).then(|| unsafe {
        Tree {
            head: &*thread.add(offset_of!(Thread, tree_head)).cast(),
            more: core::slice::from_raw_parts(thread.add(NODES_OFFSET).cast(), MOST_MORE_NODES),
        }
    })
}

impl Thread {
    /// The addresses in this thread's layout of that `part` of a room.
    fn addresses_of(&self, part: &Range<usize>) -> Range<usize> {
        let start = self.address(-(WHOLE_THREAD_OFFSET as isize)).addr();
        start + part.start..start + part.end
    }

    /// The parts of a room that the thread uses now: its totals, its block, values and frames, and its tree.
    fn shared_parts(&self) -> impl Iterator<Item = Range<usize>> {
        let Extent { totals_bytes, body_bytes, frame_bytes, .. } = &self.extent;
        let totals = WHOLE_THREAD_OFFSET - totals_bytes.load(Relaxed)..WHOLE_THREAD_OFFSET;
        let mut body = layout::REQUEST..WHOLE_THREAD_OFFSET + body_bytes.load(Relaxed);
        let mut frames = layout::FRAMES..layout::FRAMES + frame_bytes.load(Relaxed);
        if body.end == frames.start {
            (body.end, frames.start) = (frames.end, frames.end);
        }
        let tree = tree_area(self.extent.more_nodes.get() as usize);
        let tree = WHOLE_THREAD_OFFSET + tree.start..WHOLE_THREAD_OFFSET + tree.end;
        [totals, body, frames, tree].into_iter().filter(|part| !part.is_empty())
    }

    /// The number of the thread's shared room, if it has one.
    pub fn shared_room(&self) -> Option<usize> {
        (self.shared_room.get() as usize).checked_sub(1)
    }

    /// Puts that `part` of the `room` in place of the thread's own pages, and returns whether that succeeded.
    fn share_part(&self, room: &Mapping, part: &Range<usize>) -> bool {
        let start = room.addresses().start;
        // SAFETY: the thread has mapped these pages. They hold atomics, for which zeros are a thread with no
        // counters and no calls. The room is mapped, and is that long.
        let is_shared = room.bytes() >= part.end
            && unsafe {
                let mut pages = Backing::of_file(start + part.start..start + part.end);
                pages.replace(self.addresses_of(part), |_| ())
            };
        shared_file::include_in_core_dumps(self.addresses_of(part));
        is_shared
    }

    /// Moves into `room`, and returns whether that succeeded. Either way the thread may have lost its totals,
    /// its block and its open calls. Only the thread itself calls this, as it joins a session.
    pub(crate) fn enter_shared_room(&self, room: &SharedRoom) -> bool {
        // Signal handlers that have interrupted the joining are counted in the pages that are about to be replaced.
        let _blocked = Blocked::all();
        let reentered = self.totals().mishaps[Mishap::Reentered as usize].get();
        self.shared_room.set(room.number as u64 + 1);
        let has_entered = self.shared_parts().all(|part| self.share_part(&room.pages, &part));
        self.set_totals_bytes(self.extent.totals_bytes.load(Relaxed));
        // Pages that cannot be given back keep the room taken.
        let is_shared = has_entered || !self.leave_shared_room();
        self.totals().mishaps[Mishap::Reentered as usize].set(reentered);
        is_shared
    }

    /// Shares the `bytes` at `offset` from the [`Thread`], which have just been mapped, if the rest is shared.
    /// Returns `false` if that fails.
    pub(super) fn share_new_pages(&self, offset: isize, bytes: usize) -> bool {
        let (Some(number), Some(callbacks)) = (self.shared_room(), CALLBACKS.get()) else {
            return true;
        };
        let (start, _own) =
            (WHOLE_THREAD_OFFSET.wrapping_add_signed(offset), luge_sys::OwnCode::enter());
        let room = (callbacks.map_shared_room)(number);
        room.is_some_and(|room| self.share_part(&room, &(start..start + bytes)))
    }

    /// Lets go of any shared room, and leaves it as it is. The thread is then part of no recording, and has
    /// no counts. The caller is the thread, or knows that it is idle.
    ///
    /// Returns `false` if a limit on memory has left some pages shared.
    pub(crate) fn leave_shared_room(&self) -> bool {
        if self.shared_room().is_none() {
            return true;
        }
        self.recording.set(0);
        // SAFETY: the thread has mapped these pages, and zeros are valid there.
        if !self.shared_parts().all(|part| unsafe { memory::wipe(self.addresses_of(&part)) }) {
            return false;
        }
        self.shared_room.set(0);
        self.set_totals_bytes(self.extent.totals_bytes.load(Relaxed));
        true
    }
}
