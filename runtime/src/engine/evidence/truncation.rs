//! Surviving the truncation of a ring file that is in use.
//!
//! The kernel then takes the file's pages away. A touch of one raises SIGBUS, or finds zeros or another
//! file's bytes if the file has grown again. So:
//!
//! 1. The handler of SIGBUS puts a page of the process's own in place of the one that faulted.
//! 2. A *sentinel* tells of a truncation that has caused no fault. It is a private copy of the file's
//!    last page, which the kernel discards too.
//! 3. Whoever next [checks](check) takes all other pages out of the file.
//! 4. Each thread starts a new block at its next event; see `thread/file_loss.rs`.
//!
//! The recording goes on in memory, and its counts were never in the file. Nothing here allocates.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use memmap2::MmapRaw;

use super::crash;
use crate::engine::arch::tls;
use crate::engine::os::lock::Lock;
use crate::engine::os::memory::{self, PAGE_BYTES};
use crate::engine::os::{self, OwnCode, signals};
use crate::engine::session::SHARED;
use crate::engine::thread::registry;
use crate::engine::{black_box, environment};

pub const WARNING: &str = "the ring file was truncated or overwritten while in use, so the calls and \
    messages that it held are lost, and calls that were open then are not counted. Recording went on \
    in memory, which does not outlive a kill. Keep log rotation away from the file";

/// What the sentinel holds, and the file never does.
const TOKEN: &[u8] = b"untouched";
/// The most threads that a ring file has room for.
pub const MAX_ROOMS: usize = 4096;

/// The low bits of [`STATE`]. The rest counts ring files, so that none is taken for an earlier one.
const PHASES: u64 = 4;
const ABSENT: u64 = 0;
const INTACT: u64 = 1;
const LOST: u64 = 2;
static STATE: AtomicU64 = AtomicU64::new(ABSENT);

/// Its address stays the same for every ring file, so any thread may read it at any time.
static SENTINEL: OnceLock<MmapRaw> = OnceLock::new();
/// The mapping of the whole file, the ring, and both copies of the catalog.
static PARTS: [Pages; 4] = [const { Pages::none() }; 4];
/// The two runs of pages of the thread in each room.
static ROOMS: [[Pages; 2]; MAX_ROOMS] = [const { [const { Pages::none() }; 2] }; MAX_ROOMS];
/// Whether the [`PARTS`] have been taken out of a lost file. Its holder keeps them mapped.
static ARE_PARTS_DETACHED: Lock<bool> = Lock::new(false);
/// Whether the pages of idle threads have been too, which is the last step.
static ARE_THREADS_DETACHED: AtomicBool = AtomicBool::new(false);
/// How long a thread waits for another to take the pages out, which is a few system calls.
const PATIENCE: Duration = Duration::from_secs(1);

/// Some memory that lies in the file.
struct Pages {
    start: AtomicUsize,
    len: AtomicUsize,
}

impl Pages {
    const fn none() -> Self {
        Self { start: AtomicUsize::new(0), len: AtomicUsize::new(0) }
    }

    fn set(&self, start: *const u8, len: usize) {
        self.start.store(start.expose_provenance(), SeqCst);
        self.len.store(len, SeqCst);
    }

    fn clear(&self) {
        // An entry that was never used is only read, so its page stays unallocated.
        if self.len.load(Relaxed) != 0 {
            self.len.store(0, SeqCst);
        }
    }

    /// The addresses of these pages, if `address` is one of them.
    fn range_holding(&self, address: usize) -> Option<Range<usize>> {
        let len = self.len.load(SeqCst);
        let start = self.start.load(SeqCst);
        (address.wrapping_sub(start) < len).then(|| start..start + len)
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

/// Starts to watch `file`, whose `parts` are mapped until [`end`]. Its last page is otherwise unused.
pub fn begin(file: &File, parts: [&MmapRaw; 4]) -> io::Result<()> {
    let sentinel = match SENTINEL.get() {
        Some(sentinel) => sentinel,
        None => memory::reserve(PAGE_BYTES).map(|page| SENTINEL.get_or_init(|| page))?,
    };
    let (start, offset) = (sentinel.as_mut_ptr(), parts[0].len() - PAGE_BYTES);
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_FIXED);
    crash::take_bus_errors();
    // SAFETY: the page is this module's own, and the token is shorter.
    unsafe {
        let mapped =
            libc::mmap(start.cast(), PAGE_BYTES, access, flags, file.as_raw_fd(), offset as _);
        if mapped == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        start.copy_from_nonoverlapping(TOKEN.as_ptr(), TOKEN.len());
    }
    let mut are_parts_detached = ARE_PARTS_DETACHED.lock();
    *are_parts_detached = false;
    ARE_THREADS_DETACHED.store(false, SeqCst);
    for (pages, part) in PARTS.iter().zip(parts) {
        pages.set(part.as_ptr(), part.len());
    }
    STATE.store(STATE.load(SeqCst) / PHASES * PHASES + PHASES + INTACT, SeqCst);
    Ok(())
}

/// Nothing touches the file's pages any more.
pub fn end() {
    let _turn = ARE_PARTS_DETACHED.lock();
    STATE.store(STATE.load(SeqCst) / PHASES * PHASES + ABSENT, SeqCst);
    PARTS.iter().chain(ROOMS.as_flattened()).for_each(Pages::clear);
    if let Some(sentinel) = SENTINEL.get() {
        // SAFETY: the page is this module's own.
        unsafe { memory::wipe(sentinel.as_ptr(), PAGE_BYTES) };
    }
    crash::release_bus_errors();
}

/// The file stays the parent's.
///
/// # Safety
/// This is a forked child's only thread.
pub unsafe fn end_in_child() {
    // SAFETY: the caller's promise. The next file starts with a new value.
    drop(unsafe { ARE_PARTS_DETACHED.seize() });
    end();
}

/// The thread in that `room` is about to put those `runs` of pages in the file.
pub fn enter_room(room: usize, runs: [(*const u8, usize); 2]) {
    for (pages, (start, len)) in ROOMS[room % MAX_ROOMS].iter().zip(runs) {
        pages.set(start, len);
    }
}

pub fn leave_room(room: usize) {
    ROOMS[room % MAX_ROOMS].iter().for_each(Pages::clear);
}

/// Marks the file as lost, unless it has been closed since its `state` was read.
fn mark_lost(state: u64) {
    if state % PHASES == INTACT {
        let _ = STATE.compare_exchange(state, state - INTACT + LOST, SeqCst, SeqCst);
        SHARED.bump_epoch();
    }
}

/// The caller has found its own part of the file overwritten.
pub fn report_damage() {
    mark_lost(STATE.load(SeqCst));
}

/// For the handler of SIGBUS. Returns whether `address` is in the file, and can now be touched again.
pub fn absorb_fault(address: usize) -> bool {
    let page = address / PAGE_BYTES * PAGE_BYTES;
    let page = page..page + PAGE_BYTES;
    let is_sentinel = SENTINEL.get().is_some_and(|it| it.as_ptr().addr() == page.start);
    let mapping = is_sentinel
        .then(|| page.clone())
        .or_else(|| {
            PARTS.iter().chain(ROOMS.as_flattened()).find_map(|it| it.range_holding(address))
        })
        .or_else(|| black_box::service()?.range_holding(address));
    let Some(mapping) = mapping else { return false };
    let _own = OwnCode::new();
    report_damage();
    // SAFETY: the pages are luge's own, and all their users expect zeros once the file is lost.
    let wipe = |pages: Range<usize>| unsafe {
        memory::wipe(std::ptr::with_exposed_provenance(pages.start), pages.len())
    };
    // Replacing one page splits its mapping, which fails at `vm.max_map_count`.
    let is_replaced = wipe(page) || wipe(mapping);
    // This maps memory too, so it must not take the last mapping before that.
    tls::current().inspect(|thread| thread.save_totals());
    is_replaced
}

/// Looks for a truncation, and returns whether the ring file is lost.
pub fn check() -> bool {
    let state = STATE.load(SeqCst);
    let Some(sentinel) = SENTINEL.get().filter(|_| state % PHASES != ABSENT) else { return false };
    let _own = OwnCode::new();
    // SAFETY: the page is never unmapped. This asks the kernel first, and so raises no signal.
    let read_token = || unsafe { os::checked_text(sentinel.as_ptr().addr(), TOKEN.len()) };
    if !is_lost() && read_token() != Some(TOKEN) {
        mark_lost(state);
    }
    if is_lost() && !ARE_THREADS_DETACHED.load(SeqCst) {
        detach();
    }
    is_lost()
}

/// The same as [`check`], for a thread of the program that is about to touch the file's pages. A fault
/// would kill the process if the thread had SIGBUS blocked.
pub fn guard_thread() {
    if is_watching() {
        signals::unblock_bus_errors();
        check();
    }
}

/// For a thread of luge's, now and then. Any other may have blocked SIGBUS since it was last guarded.
pub fn patrol() {
    if is_watching() && !check() {
        SHARED.bump_epoch();
    }
}

/// Takes all pages out of the lost file. A caller waits for another thread that is doing so, since
/// whatever it recorded meanwhile would be wiped.
fn detach() {
    let blocked = signals::Blocked::all();
    let Some(mut are_parts_detached) = ARE_PARTS_DETACHED.lock_within(PATIENCE) else { return };
    if !is_lost() {
        return;
    }
    let is_first = !std::mem::replace(&mut *are_parts_detached, true);
    if is_first {
        for pages in &PARTS {
            let start = std::ptr::with_exposed_provenance(pages.start.load(SeqCst));
            // SAFETY: the part is mapped while the lock is held. Only checksummed blocks lie in it.
            unsafe { memory::wipe(start, pages.len.load(SeqCst)) };
        }
        black_box::service().inspect(|service| service.leave_lost_file());
    }
    if registry::visit_within(Duration::ZERO, &mut |thread| thread.detach_if_idle()) {
        ARE_THREADS_DETACHED.store(true, SeqCst);
    }
    drop((are_parts_detached, blocked));
    if is_first && environment::has_started_recording() {
        environment::print_from_anywhere(format_args!("{WARNING}"));
    }
}
