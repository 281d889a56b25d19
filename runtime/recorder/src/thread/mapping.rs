//! The memory of a thread's state, which is mapped only as far as it is used.
//!
//! The fast paths reach all of it at fixed offsets from one register, so it has a fixed layout in a
//! *plot* of addresses. Each part grows in place, into a gap that stays unmapped until then:
//!
//! ```text
//!   gap <- totals | Thread, with the first values last -> gap | frames -> gap <- index | nodes -> gap
//! ```
//!
//! The plots lie far below the addresses that the kernel hands out, so that nothing else takes the
//! gaps. Where no such plot can be had, as under Valgrind, the whole layout is mapped at once.
#![allow(unsafe_code)]

use core::mem::offset_of;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};

use luge_format::contexts::MAX_CONTEXTS;
use luge_sys::memory::{self, Mapping};
use luge_sys::{OnlyThread, OwnCode, PAGE_BYTES, address_space};

use super::state::{Extent, FRAME_BYTES, FRAMES, Frame, Thread, VALUE_WORDS};
use super::totals::{self, Totals};
use super::tree::{FIRST_NODES, Node, Tree};
use super::word::Word;
use crate::callbacks::CALLBACKS;
use crate::ids;

const MOST_TOTALS_BYTES: usize = totals::MOST_BYTES.next_multiple_of(PAGE_BYTES);
const MOST_FRAME_BYTES: usize = FRAMES * size_of::<Frame>();
/// Where the frames start, from the [`Thread`].
pub const FRAMES_OFFSET: usize =
    (offset_of!(Thread, values) + VALUE_WORDS * size_of::<Word>()).next_multiple_of(PAGE_BYTES);
/// Room for at least 511 open calls.
pub(crate) const FIRST_FRAME_BYTES: usize = (24usize << 10).next_multiple_of(PAGE_BYTES);

/// The room for nodes beyond a tree's first ones. It doubles from the least.
const LEAST_MORE_NODES: usize = 256;
pub(super) const MOST_MORE_NODES: usize = MAX_CONTEXTS;
const SLOTS_PER_NODE: usize = 4;
/// Where those nodes start, from the [`Thread`]. Their index ends there.
pub(super) const NODES_OFFSET: usize =
    FRAMES_OFFSET + MOST_FRAME_BYTES + index_bytes(MOST_MORE_NODES);
/// Once all trees together have room for this many nodes, which take 128 MiB, no large tree grows.
const MOST_NODES_IN_PROCESS: usize = (128 << 20) / size_of::<Node>();
const LARGE_TREE_NODES: usize = 4096;
static NODES_IN_PROCESS: AtomicUsize = AtomicUsize::new(0);

const fn index_bytes(more_nodes: usize) -> usize {
    more_nodes * SLOTS_PER_NODE * size_of::<AtomicU32>()
}

/// The offsets from the [`Thread`] of the pages that the index and the nodes take, with room for `more_nodes`.
pub(super) const fn tree_area(more_nodes: usize) -> Range<usize> {
    let start = NODES_OFFSET - index_bytes(more_nodes).next_multiple_of(PAGE_BYTES);
    start..NODES_OFFSET + (more_nodes * size_of::<Node>()).next_multiple_of(PAGE_BYTES)
}

const _: () = assert!(NODES_OFFSET.is_multiple_of(PAGE_BYTES));

/// What `attach` maps in a plot: one page of counters, and the [`Thread`].
pub const FIRST_BYTES: usize = PAGE_BYTES + size_of::<Thread>();
/// What `attach` maps without a plot, and where the [`Thread`] lies in that mapping.
pub const WHOLE_BYTES: usize = MOST_TOTALS_BYTES + tree_area(MOST_MORE_NODES).end;
pub const WHOLE_THREAD_OFFSET: usize = MOST_TOTALS_BYTES;

pub const PLOT_BYTES: usize = 32 << 20;
/// The number of plots, which is a power of two. Plots are tried round-robin.
pub const PLOTS: usize = 1 << 16;
/// How many plots a new thread tries before it does without one.
pub const PLOTS_TRIED: usize = 64;
const _: () = assert!(WHOLE_BYTES <= PLOT_BYTES && MOST_FRAME_BYTES.is_multiple_of(PAGE_BYTES));

/// How many states of ended threads are kept for reuse. Mapping a state costs more than starting a thread.
pub const SPARES: usize = 48;

/// Where `attach` finds memory for a new thread.
#[repr(C)]
pub struct Supply {
    /// Where the first plot's [`FIRST_BYTES`] go; zero if there are no plots.
    pub first_plot: AtomicUsize,
    pub plots_tried: AtomicUsize,
    /// Each entry is null, or a state that is ready for reuse. Whoever swaps it out owns it.
    pub spares: [AtomicPtr<Thread>; SPARES],
}

pub static SUPPLY: Supply = Supply {
    first_plot: AtomicUsize::new(0),
    plots_tried: AtomicUsize::new(0),
    spares: [const { AtomicPtr::new(ptr::null_mut()) }; SPARES],
};

static HAVE_SPARES_RUN_OVER: AtomicBool = AtomicBool::new(false);

/// Whether this recording has had to unmap the state of a thread that ended.
pub(crate) fn have_spares_run_over() -> bool {
    HAVE_SPARES_RUN_OVER.load(Relaxed)
}

/// Chooses where the plots lie. Call it before patching.
pub fn prepare() {
    address_space::share();
    HAVE_SPARES_RUN_OVER.store(false, Relaxed);
    if SUPPLY.first_plot.load(Relaxed) == 0
        && let Ok(latest) = Mapping::reserve(PAGE_BYTES)
    {
        // The kernel fills addresses downwards from there, and has two terabytes to go before the plots.
        let below = 2 * PLOTS * PLOT_BYTES;
        let first = latest.as_ptr().addr().saturating_sub(below);
        let first = first.next_multiple_of(PLOT_BYTES) + MOST_TOTALS_BYTES + 16 * PAGE_BYTES;
        SUPPLY.first_plot.store(if first > below { first } else { 0 }, Relaxed);
    }
}

/// Unmaps the spare states, for a recording that has ended.
pub fn free_spares() {
    for spare in &SUPPLY.spares {
        if let Some(thread) = NonNull::new(spare.swap(ptr::null_mut(), Acquire)) {
            // SAFETY: the swap gave this caller sole ownership of the state.
            unsafe { unmap(thread) };
        }
    }
}

/// Leaves to the parent those spare states that have a shared room, which are the parent's.
pub fn forget_shared_spares(_: OnlyThread) {
    for spare in &SUPPLY.spares {
        // SAFETY: a spare is mapped, and no other thread can take it.
        if unsafe { spare.load(Relaxed).as_ref() }.is_some_and(|it| it.shared_room().is_some()) {
            spare.store(ptr::null_mut(), Relaxed);
        }
    }
}

impl Thread {
    /// The address at `offset` from the [`Thread`], which may lie outside the struct.
    #[inline(always)]
    pub(crate) fn address(&self, offset: isize) -> *mut u8 {
        // The assembly that mapped the layout exposed all of it.
        ptr::with_exposed_provenance_mut(ptr::from_ref(self).addr().wrapping_add_signed(offset))
    }

    /// The thread's counts and mishaps.
    #[inline(always)]
    pub fn totals(&self) -> &Totals {
        // SAFETY: `attach` maps the page below the thread, and zeros are valid totals.
        unsafe { &*self.address(-(size_of::<Totals>() as isize)).cast() }
    }

    /// The frame at `offset`. Another thread may read any offset, so the offset is clamped to the frames that
    /// are mapped.
    ///
    /// Only call it for a thread that has joined a recording.
    #[inline(always)]
    pub(crate) fn frame(&self, offset: u64) -> &Frame {
        let offset =
            offset.min(self.extent.deepest.0.load(Acquire)) & !(align_of::<Frame>() as u64 - 1);
        // SAFETY: joining maps the first frames, and `deepest` is raised only after more are.
        unsafe { &*self.address(FRAMES_OFFSET as isize + offset as isize).cast() }
    }

    /// The words of values that are mapped.
    #[inline(always)]
    pub(crate) fn values(&self) -> &[Word] {
        let start = self.address(offset_of!(Thread, values) as isize);
        let words = self.extent.value_words.0.load(Acquire) as usize;
        // SAFETY: `value_words` is raised only after that many are mapped.
        unsafe { core::slice::from_raw_parts(start.cast(), words) }
    }

    /// The thread's tree of calling contexts.
    #[inline(always)]
    pub fn tree(&self) -> Tree<'_> {
        let more_nodes = self.extent.more_nodes.0.load(Acquire) as usize;
        let start = self.address(NODES_OFFSET as isize).cast();
        // SAFETY: `more_nodes` is raised only after that many are mapped, and nodes are all atomics.
        let more = unsafe {
            core::slice::from_raw_parts(start, more_nodes.min(MAX_CONTEXTS - FIRST_NODES))
        };
        Tree { head: &self.tree_head, more }
    }

    /// The slots of the tree's index. Their number is a power of two.
    pub(crate) fn index_slots(&self) -> &[AtomicU32] {
        match self.extent.more_nodes.0.load(Acquire) as usize {
            0 => &self.tree_head.first_slots,
            // SAFETY: the index is mapped with the nodes.
            more_nodes => unsafe {
                let start = self.address((NODES_OFFSET - index_bytes(more_nodes)) as isize);
                core::slice::from_raw_parts(start.cast(), more_nodes * SLOTS_PER_NODE)
            },
        }
    }

    /// Where the frames lie in a core dump, which leaves out the gap before them.
    pub(crate) fn frames_offset_in_core(&self) -> usize {
        match self.extent.is_whole.load(Relaxed) {
            true => FRAMES_OFFSET,
            false => self.extent.body_bytes.load(Relaxed),
        }
    }

    /// Whether the state has only the pages that `attach` mapped.
    pub(crate) fn is_new(&self) -> bool {
        self.extent.body_bytes.load(Relaxed) == 0
    }

    fn map_privately(&self, offset: isize, bytes: usize) -> bool {
        self.extent.is_whole.load(Relaxed) || memory::map_charged_at(self.address(offset), bytes)
    }

    fn map(&self, offset: isize, bytes: usize) -> bool {
        let is_mapped = self.map_privately(offset, bytes);
        if is_mapped && !self.share_new_pages(offset, bytes) {
            CALLBACKS.get().inspect(|callbacks| (callbacks.on_unshared_thread)());
        }
        is_mapped
    }

    /// Maps more of the tree. A drain reads the tree nowhere else, so pages that it cannot see are no use.
    fn map_for_tree(&self, area: &Range<usize>) -> bool {
        if area.is_empty() {
            return true;
        }
        if !self.map_privately(area.start as isize, area.len()) {
            return false;
        }
        let is_shared = self.share_new_pages(area.start as isize, area.len());
        if !is_shared {
            // SAFETY: these pages were mapped just now, and nothing uses them.
            unsafe { self.give_back(area) };
        }
        is_shared
    }

    /// Undoes [`Thread::map_for_tree`].
    ///
    /// # Safety
    /// The `area` has been mapped, and nothing uses it.
    unsafe fn give_back(&self, area: &Range<usize>) {
        let start = self.address(area.start as isize);
        // SAFETY: the caller's promise.
        unsafe {
            if self.extent.is_whole.load(Relaxed) {
                memory::wipe(start.addr()..start.addr() + area.len());
            } else {
                memory::unmap_charged(start, area.len());
            }
        }
    }

    /// Maps what a recording needs: the first frames, and a counter for each id. Returns whether that
    /// succeeded.
    pub(crate) fn map_for_recording(&self) -> bool {
        let extent = &self.extent;
        if self.is_new() {
            let is_whole = extent.is_whole.load(Relaxed);
            address_space::charge_regardless(if is_whole { WHOLE_BYTES } else { FIRST_BYTES });
            self.set_totals_bytes(PAGE_BYTES);
            self.set_body_bytes(size_of::<Thread>());
            // A process may have only so many mappings. So unless addresses are scarce, the gap after
            // the values is closed, which makes one mapping of it all.
            if address_space::share().is_none() {
                self.grow_body_to(FRAMES_OFFSET);
            }
        }
        let mapped = extent.totals_bytes.load(Relaxed);
        let needed = totals::bytes_for(ids::in_use()).next_multiple_of(PAGE_BYTES);
        if needed > mapped {
            if !self.map(-(needed as isize), needed - mapped) {
                return false;
            }
            self.set_totals_bytes(needed);
        }
        extent.frame_bytes.load(Relaxed) > 0 || self.grow_frames()
    }

    pub(super) fn set_totals_bytes(&self, bytes: usize) {
        self.extent.totals_bytes.store(bytes, Relaxed);
        // SAFETY: that many bytes below the thread are mapped for as long as it is.
        unsafe { self.totals().set_mapped_bytes(bytes) };
    }

    fn set_body_bytes(&self, bytes: usize) {
        self.extent.body_bytes.store(bytes, Relaxed);
        let words = (bytes - offset_of!(Thread, values)) / size_of::<Word>();
        self.extent.value_words.0.store(words.min(VALUE_WORDS) as u64, Release);
    }

    fn grow_body_to(&self, bytes: usize) -> bool {
        let mapped = self.extent.body_bytes.load(Relaxed);
        let has_grown = bytes > mapped && self.map(mapped as isize, bytes - mapped);
        if has_grown {
            self.set_body_bytes(bytes);
        }
        has_grown
    }

    /// Makes the state of a thread that has ended as good as new, for another thread.
    fn renew(&self) {
        self.leave_file();
        self.forget_open_calls();
        self.forget_counts();
        self.tree_head.counted_calls.set(0);
        self.tree_head.last_sample.at.set(0);
        self.handshake.reset();
        self.handshake.leave();
        self.membership.tid.store(0, Relaxed);
        self.membership.is_exiting.store(false, Relaxed);
        // Without their magic, the reader of a dead process finds neither the block nor the label.
        let magics = [&self.block.header[0], &self.label[0]];
        for word in magics.into_iter().chain([&self.epoch, &self.recording, &self.is_frozen]) {
            word.set(0);
        }
    }

    /// Maps more room for values, and returns whether that succeeded.
    #[cold]
    pub(crate) fn grow_values(&self) -> bool {
        self.grow_body_to(FRAMES_OFFSET.min(2 * self.extent.body_bytes.load(Relaxed)))
    }

    /// Whether the limits on the size of trees let this thread's grow.
    fn may_grow_tree(&self) -> bool {
        let more_nodes = self.extent.more_nodes.get() as usize;
        let has_room = NODES_IN_PROCESS.load(Relaxed) + more_nodes <= MOST_NODES_IN_PROCESS;
        more_nodes < LARGE_TREE_NODES || (more_nodes < MOST_MORE_NODES && has_room)
    }

    /// Maps room for more nodes and a larger index, and returns whether that succeeded.
    #[cold]
    pub(crate) fn grow_tree(&self) -> bool {
        let (before, _own) = (self.extent.more_nodes.get() as usize, OwnCode::enter());
        let after = (2 * before).max(LEAST_MORE_NODES);
        let (old, new) = (tree_area(before), tree_area(after));
        let (for_index, for_nodes) = (new.start..old.start, old.end..new.end);
        if !self.may_grow_tree() || !self.map_for_tree(&for_index) {
            return false;
        } else if !self.map_for_tree(&for_nodes) {
            // SAFETY: these pages were mapped just now, and nothing uses them.
            unsafe { self.give_back(&for_index) };
            return false;
        }
        NODES_IN_PROCESS.fetch_add(after - before, Relaxed);
        self.extent.more_nodes.0.store(after as u64, Release);
        true
    }

    /// Maps room for more open calls, and returns whether that succeeded.
    #[cold]
    pub(crate) fn grow_frames(&self) -> bool {
        let mapped = self.extent.frame_bytes.load(Relaxed);
        let bytes = (2 * mapped).clamp(FIRST_FRAME_BYTES, MOST_FRAME_BYTES);
        let has_grown =
            bytes > mapped && self.map((FRAMES_OFFSET + mapped) as isize, bytes - mapped);
        if has_grown {
            self.extent.frame_bytes.store(bytes, Relaxed);
            self.extent.deepest.0.store((bytes as u64 / FRAME_BYTES - 1) * FRAME_BYTES, Release);
        }
        has_grown
    }
}

/// Keeps the state of a thread that has ended for a later thread, or unmaps it.
///
/// # Safety
/// Nothing else uses the state, or points to it.
pub(crate) unsafe fn release(address: NonNull<Thread>) {
    // SAFETY: the caller's promise.
    let thread = unsafe { address.as_ref() };
    // A state that has grown is not kept, as it would hold its extra pages for nothing.
    let is_small = thread.extent.frame_bytes.load(Relaxed) == FIRST_FRAME_BYTES
        && thread.extent.more_nodes.get() as usize <= LARGE_TREE_NODES / 4;
    if is_small && SUPPLY.spares.iter().any(|spare| spare.load(Relaxed).is_null()) {
        thread.renew();
        for spare in &SUPPLY.spares {
            if spare.compare_exchange(ptr::null_mut(), address.as_ptr(), AcqRel, Relaxed).is_ok() {
                return;
            }
        }
    }
    HAVE_SPARES_RUN_OVER.store(true, Relaxed);
    // SAFETY: the caller's promise.
    unsafe { unmap(address) };
}

/// # Safety
/// As for [`release`].
unsafe fn unmap(address: NonNull<Thread>) {
    // SAFETY: the caller's promise.
    let room = unsafe { address.as_ref() }.shared_room();
    if let (Some(room), Some(callbacks)) = (room, CALLBACKS.get()) {
        (callbacks.release_shared_room)(room);
    }
    // SAFETY: the caller's promise. The gaps may hold mappings of the program's, and are left alone.
    unsafe {
        let thread = address.as_ref();
        let Extent { totals_bytes, body_bytes, frame_bytes, is_whole, .. } = &thread.extent;
        let [totals_bytes, body_bytes, frame_bytes] =
            [totals_bytes, body_bytes, frame_bytes].map(|bytes| bytes.load(Relaxed));
        let more_nodes = thread.extent.more_nodes.get() as usize;
        NODES_IN_PROCESS.fetch_sub(more_nodes, Relaxed);
        if is_whole.load(Relaxed) {
            return memory::unmap_charged(
                thread.address(-(WHOLE_THREAD_OFFSET as isize)),
                WHOLE_BYTES,
            );
        }
        // The rest goes first, because a plot counts as free once its `Thread` has gone.
        let tree = tree_area(more_nodes);
        memory::unmap_charged(thread.address(tree.start as isize), tree.len());
        memory::unmap_charged(thread.address(FRAMES_OFFSET as isize), frame_bytes);
        memory::unmap_charged(thread.address(-(totals_bytes as isize)), totals_bytes + body_bytes);
    }
}
