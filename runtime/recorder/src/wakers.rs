//! What a poll's exit learns from its waker: its task, and whether that task's wakes are recorded.
//!
//! A waker's *table* is its `RawWakerVTable`. The layers above redirect a table's functions to
//! [thunks](crate::arch::wake_thunk) when a poll first shows the table.
#![allow(unsafe_code)]

use core::cell::Cell;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use core::task::Waker;

/// How many tables are remembered. This is a power of two.
pub(crate) const KNOWN_SLOTS: usize = 1024;
/// Tables are at least this many bits of address apart.
pub(crate) const TABLE_SHIFT: u32 = 5;
/// The address of each table that has been seen, by its low bits, plus one if its wakes are recorded.
pub(crate) static KNOWN_TABLES: [AtomicUsize; KNOWN_SLOTS] =
    [const { AtomicUsize::new(0) }; KNOWN_SLOTS];

/// How a poll has ended, as its exit sled says. The word is 1 if the future is ready. Otherwise its low 48 bits
/// are the address of the poll's waker, or zero, and the others are the number of the `.await`, or zero.
#[derive(Clone, Copy)]
pub struct PollEnd<'a> {
    /// Whether the future has completed.
    pub is_ready: bool,
    pub(crate) waker: Option<&'a Waker>,
    pub(crate) await_number: u16,
}

impl PollEnd<'_> {
    /// # Safety
    /// `word` is from an exit sled, which waits meanwhile.
    #[inline(always)]
    pub(crate) unsafe fn from_sled(word: usize) -> Self {
        let (is_ready, address) = (word & 1 != 0, word << 16 >> 16);
        let waker = core::ptr::with_exposed_provenance::<Waker>(if is_ready { 0 } else { address });
        // SAFETY: the poll's context borrows that waker.
        Self { is_ready, waker: unsafe { waker.as_ref() }, await_number: (word >> 48) as u16 }
    }
}

/// Has the wakes of the table of `waker` recorded, if that can be. Returns whether they are. `redirect` is
/// `Callbacks::on_waker_table`.
pub(crate) fn follow(waker: &Waker, redirect: fn(usize, &dyn Fn(bool))) -> bool {
    /// The fast path looks only in the first of a table's slots.
    const SLOTS_PER_TABLE: usize = 8;
    let table = core::ptr::from_ref(waker.vtable()).expose_provenance();
    let first = table >> TABLE_SHIFT;
    let slots = (first..first + SLOTS_PER_TABLE).map(|index| &KNOWN_TABLES[index % KNOWN_SLOTS]);
    if let Some(known) = slots.clone().map(|slot| slot.load(Relaxed) ^ table).find(|&it| it <= 1) {
        return known == 1;
    }
    let answer = Cell::new(false);
    redirect(table, &|is_followed| {
        answer.set(is_followed);
        if let Some(slot) = slots.clone().find(|slot| slot.load(Relaxed) == 0) {
            slot.store(table | usize::from(is_followed), Relaxed);
        }
    });
    answer.get()
}

/// Forgets which tables have been seen.
#[inline(never)]
pub fn forget_tables() {
    // A page that is only read stays unallocated.
    KNOWN_TABLES.iter().filter(|it| it.load(Relaxed) != 0).for_each(|it| it.store(0, Relaxed));
}
