//! Surviving the truncation of a ring file that is in use.
//!
//! The kernel then takes the file's pages away. Touching such a page raises SIGBUS, or finds zeros or another
//! file's bytes if the file has grown again. So:
//!
//! 1. The handler of SIGBUS puts a page of the process's own in place of the one that faulted.
//! 2. A *sentinel* tells of a truncation that has caused no fault. It is a private copy of the file's
//!    last page, which the kernel discards too.
//! 3. Whoever next [checks](check) takes all other pages out of the file.
//! 4. Each thread starts a new block at its next event.
//!
//! The recording goes on in memory, and its counts were never in the file. Nothing here allocates.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use luge_recorder::shared;
use luge_recorder::thread::registry;
use luge_sys::lock::Lock;
use luge_sys::memory::{self, Mapping, READ_WRITE};
use luge_sys::{OnlyThread, OwnCode, PAGE_BYTES, peek, signals};

use crate::host::notices;
use crate::recording::message_store;
use crate::recording::ring_file::LOSS_WARNING;

/// What the sentinel holds, and the file never does.
const TOKEN: &[u8] = b"untouched";
/// The most threads that a ring file has room for.
pub const MAX_ROOMS: usize = 4096;

/// How many phases fit in the low bits of [`STATE`]. The higher bits count ring files, so that a file is
/// never taken for an earlier one.
const PHASES: u64 = 4;
const ABSENT: u64 = 0;
const INTACT: u64 = 1;
const LOST: u64 = 2;
static STATE: AtomicU64 = AtomicU64::new(ABSENT);

/// The sentinel page. Its address stays the same for every ring file, so any thread may read it at any time.
static SENTINEL: OnceLock<Mapping> = OnceLock::new();
/// The mapping of the whole file, the ring, and both copies of the catalog.
static PARTS: [Pages; 4] = [const { Pages::none() }; 4];
/// The two runs of pages of the thread in each room.
static ROOMS: [[Pages; 2]; MAX_ROOMS] = [const { [const { Pages::none() }; 2] }; MAX_ROOMS];
/// Whether the [`PARTS`] have been taken out of a lost file. The lock's holder keeps them mapped.
static ARE_PARTS_DETACHED: Lock<bool> = Lock::new(false);
/// Whether the pages of idle threads have been taken out of a lost file, which is the last step.
static ARE_THREADS_DETACHED: AtomicBool = AtomicBool::new(false);
/// How long a thread waits for another to take the pages out, which is a few system calls.
const TIMEOUT: Duration = Duration::from_secs(1);

/// Some memory that lies in the file.
struct Pages {
    start: AtomicUsize,
    len: AtomicUsize,
}

impl Pages {
    const fn none() -> Self {
        Self { start: AtomicUsize::new(0), len: AtomicUsize::new(0) }
    }

    fn set(&self, addresses: Range<usize>) {
        self.start.store(addresses.start, SeqCst);
        self.len.store(addresses.len(), SeqCst);
    }

    fn addresses(&self) -> Range<usize> {
        let len = self.len.load(SeqCst);
        let start = self.start.load(SeqCst);
        start..start + len
    }

    fn clear(&self) {
        // An entry that was never used is only read, so its page stays unallocated.
        if self.len.load(Relaxed) != 0 {
            self.len.store(0, SeqCst);
        }
    }
}

fn phase() -> u64 {
    STATE.load(SeqCst) % PHASES
}

pub fn is_watching() -> bool {
    phase() != ABSENT
}

/// Whether the ring file is known to be lost.
pub fn is_lost() -> bool {
    phase() == LOST
}

/// Starts to watch `file`, whose last page is otherwise unused. The handler of SIGBUS must be installed
/// already.
///
/// # Safety
/// `parts` are as for [`PARTS`], and stay mapped until [`end`].
pub unsafe fn begin(file: &File, parts: [Range<usize>; 4]) -> io::Result<()> {
    let sentinel = match SENTINEL.get() {
        Some(sentinel) => sentinel,
        None => Mapping::reserve(PAGE_BYTES).map(|page| SENTINEL.get_or_init(|| page))?,
    };
    let last_page = (file.as_raw_fd(), parts[0].len() - PAGE_BYTES);
    let flags = libc::MAP_PRIVATE | libc::MAP_FIXED;
    // SAFETY: the page is this module's own, and the token is shorter.
    unsafe {
        let start = memory::mmap(sentinel.as_ptr(), PAGE_BYTES, READ_WRITE, flags, last_page)?;
        start.copy_from_nonoverlapping(TOKEN.as_ptr(), TOKEN.len());
    }
    let mut are_parts_detached = ARE_PARTS_DETACHED.lock();
    *are_parts_detached = false;
    ARE_THREADS_DETACHED.store(false, SeqCst);
    for (pages, part) in PARTS.iter().zip(parts) {
        pages.set(part);
    }
    STATE.store(STATE.load(SeqCst) / PHASES * PHASES + PHASES + INTACT, SeqCst);
    Ok(())
}

/// Stops watching the file. Nothing may touch its pages any more.
pub fn end() {
    let _held = ARE_PARTS_DETACHED.lock();
    STATE.store(STATE.load(SeqCst) / PHASES * PHASES + ABSENT, SeqCst);
    PARTS.iter().chain(ROOMS.as_flattened()).for_each(Pages::clear);
    if let Some(sentinel) = SENTINEL.get() {
        // SAFETY: the page is this module's own.
        unsafe { memory::wipe(sentinel.addresses()) };
    }
}

/// Leaves any file to the parent, and returns whether there was one. The child has no use for what the ring
/// and the catalog held.
pub fn leave_to_parent(only_thread: OnlyThread) -> bool {
    ARE_PARTS_DETACHED.lock_or_reset(only_thread);
    let has_file = is_watching();
    if has_file {
        wipe_parts();
        end();
    }
    has_file
}

/// Replaces the [`PARTS`] with zeroed pages. Nothing may unmap them meanwhile.
fn wipe_parts() {
    for pages in &PARTS {
        // SAFETY: the part is mapped, and only checksummed blocks lie in it.
        unsafe { memory::wipe(pages.addresses()) };
    }
}

/// Notes that the thread in `room` is about to put these `runs` of pages in the file.
pub fn enter_room(room: usize, runs: [Range<usize>; 2]) {
    for (pages, addresses) in ROOMS[room % MAX_ROOMS].iter().zip(runs) {
        pages.set(addresses);
    }
}

pub fn leave_room(room: usize) {
    ROOMS[room % MAX_ROOMS].iter().for_each(Pages::clear);
}

/// Marks the file as lost, unless it has been closed since its `state` was read.
fn mark_lost(state: u64) {
    if state % PHASES == INTACT {
        let _ = STATE.compare_exchange(state, state - INTACT + LOST, SeqCst, SeqCst);
        shared::bump_epoch();
    }
}

/// Marks the file as lost, because the caller has found its own part overwritten.
pub fn report_damage() {
    mark_lost(STATE.load(SeqCst));
}

/// Recovers from a SIGBUS, in its handler. Returns whether `address` was in the file, and can now be touched
/// again.
pub fn absorb_fault(address: usize) -> bool {
    let page_bytes = memory::kernel_page_bytes();
    let page = address / page_bytes * page_bytes;
    let page = page..page + page_bytes;
    let in_file = PARTS.iter().chain(ROOMS.as_flattened()).map(Pages::addresses);
    let mut mappings = SENTINEL.get().map(Mapping::addresses).into_iter().chain(in_file);
    let mapping = mappings.find(|addresses| addresses.contains(&address));
    let mapping = mapping.or_else(|| message_store::get()?.range_holding(address));
    let Some(mapping) = mapping else { return false };
    let _own = OwnCode::enter();
    report_damage();
    // SAFETY: the pages are luge's own, and all their users expect zeros once the file is lost.
    let wipe = |pages| unsafe { memory::wipe(pages) };
    // Replacing one page splits its mapping, which fails at `vm.max_map_count`.
    let is_replaced = wipe(page) || wipe(mapping);
    // Saving the totals maps memory too, so it comes second, lest it use up the last mapping that the process
    // is allowed.
    registry::current().inspect(|thread| thread.save_totals());
    is_replaced
}

/// Looks for a truncation, and returns whether the ring file is lost.
pub fn check() -> bool {
    let state = STATE.load(SeqCst);
    let Some(sentinel) = SENTINEL.get().filter(|_| state % PHASES != ABSENT) else { return false };
    let _own = OwnCode::enter();
    // SAFETY: the page is never unmapped. `text_at` asks the kernel first, and so raises no signal.
    let read_token = || unsafe { peek::text_at(sentinel.as_ptr().addr(), TOKEN.len()) };
    if !is_lost() && read_token() != Some(TOKEN) {
        mark_lost(state);
    }
    if is_lost() && !ARE_THREADS_DETACHED.load(SeqCst) {
        detach();
    }
    is_lost()
}

/// Takes all pages out of the lost file. A caller waits for another thread that is doing so, since
/// whatever it recorded meanwhile would be wiped.
fn detach() {
    let blocked = signals::Blocked::all();
    let Some(mut are_parts_detached) = ARE_PARTS_DETACHED.lock_within(TIMEOUT) else { return };
    if !is_lost() {
        return;
    }
    let is_first = !std::mem::replace(&mut *are_parts_detached, true);
    if is_first {
        wipe_parts();
        message_store::get().inspect(|store| store.leave_lost_file());
    }
    // After this, a thread that is not seen to be busy will see the new epoch.
    let _ = luge_sys::barrier::sync();
    if registry::visit_within(Duration::ZERO, &mut |thread| thread.detach_if_idle()) {
        ARE_THREADS_DETACHED.store(true, SeqCst);
    }
    drop((are_parts_detached, blocked));
    if is_first && notices::are_wanted() {
        notices::print_from_anywhere(format_args!("{LOSS_WARNING}"));
    }
}
