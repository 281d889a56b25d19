//! Who may use a thread's state for each query, and how the thread's results get to the query's server.
//!
//! Probes run under the thread's *turn*, which is a lock. The thread itself holds the turn, or for an
//! instant a server does, to run the events of a thread that is idle.
//!
//! A server never depends on the turn of a busy thread. Each query has two buffers of results there:
//!
//! ```text
//! server                        holder of the turn
//! sets `requested`         ->   swaps the buffers, sets `handed_over`, clears `requested`
//! empties the idle buffer  <-
//! clears `handed_over`
//! ```
//!
//! `tests/tests/query_models.rs` checks this file with loom.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use super::sync::{
    AtomicPtr, AtomicU8, AtomicUsize, FromZeros, Guard, Lock, MAX_QUERIES, MappedBox,
};

/// Tells a query from all others.
#[derive(Clone, Copy)]
pub struct QueryId {
    /// The query's index, which another query may get afterwards.
    pub place: usize,
    /// Tells the query from others that have had that place.
    pub serial: u64,
}

impl QueryId {
    /// The set that holds only this query.
    #[inline(always)]
    pub fn bit(self) -> u8 {
        1 << self.place
    }
}

/// What one thread keeps for one query: a state `S`, and two buffers of results `R`.
#[derive(FromZeros)]
#[repr(C)]
struct PerQuery<S, R> {
    /// The serial number of the query.
    serial: u64,
    /// How often the buffers have been swapped. The lowest bit selects the buffer that probes use.
    swaps: AtomicUsize,
    results: [UnsafeCell<R>; 2],
    state: UnsafeCell<S>,
}

/// What one thread keeps for all queries. Dropping this leaks whatever has not been removed.
#[derive(FromZeros)]
pub struct PerThread<S, R> {
    /// The set of queries whose current buffer has results.
    has_results: AtomicU8,
    /// The set of queries whose servers have asked for their results.
    requested: AtomicU8,
    /// The set of queries whose idle buffer has results.
    handed_over: AtomicU8,
    turn: Lock<()>,
    /// Held to use an idle buffer, to ask for a swap, and to free a [`PerQuery`].
    collecting: Lock<()>,
    by_place: [AtomicPtr<PerQuery<S, R>>; MAX_QUERIES],
}

impl<S: Send, R: Send> PerThread<S, R> {
    /// Takes the turn, unless it is held.
    #[inline]
    pub fn try_turn(&self) -> Option<Turn<'_, S, R>> {
        self.turn.try_lock().map(|held| Turn { thread: self, _held: held })
    }

    /// Takes the turn, unless `timeout` passes first.
    pub fn turn_within(&self, timeout: Duration) -> Option<Turn<'_, S, R>> {
        self.turn.lock_within(timeout).map(|held| Turn { thread: self, _held: held })
    }

    /// Whether the server of `query` has asked for results, and they have not been handed over yet.
    #[inline(always)]
    pub fn is_requested(&self, query: QueryId) -> bool {
        self.requested.load(Acquire) & query.bit() != 0
    }

    /// Whether `query` has results here that its server has not taken.
    pub fn has_unread_results(&self, query: QueryId) -> bool {
        let sets = [&self.has_results, &self.requested, &self.handed_over];
        sets.iter().any(|set| set.load(Acquire) & query.bit() != 0)
    }

    /// Asks for the results of `query`, if there are any or if more `are_expected`. First, `take` gets any
    /// that were handed over earlier, as their buffer is the one that probes will use next.
    pub fn request(&self, query: QueryId, are_expected: bool, take: impl FnOnce(&mut R)) {
        let mut collecting = self.collecting.lock();
        if self.is_requested(query) {
            return;
        }
        self.empty_idle_buffer(&mut collecting, query, take);
        if are_expected || self.has_results.load(Relaxed) & query.bit() != 0 {
            self.requested.fetch_or(query.bit(), Release);
        }
    }

    /// Gives `take` the results that have been handed over for `query`, if there are any.
    pub fn take_handed_over(&self, query: QueryId, take: impl FnOnce(&mut R)) {
        self.empty_idle_buffer(&mut self.collecting.lock(), query, take);
    }

    fn empty_idle_buffer(
        &self,
        _collecting: &mut Guard<()>,
        query: QueryId,
        take: impl FnOnce(&mut R),
    ) {
        if self.handed_over.load(Acquire) & query.bit() == 0 {
            return;
        }
        // SAFETY: nothing is freed while `collecting` is held.
        let kept = unsafe { self.by_place[query.place].load(Acquire).as_ref() };
        if let Some(kept) = kept.filter(|it| it.serial == query.serial) {
            let idle = &kept.results[(kept.swaps.load(Relaxed) + 1) % 2];
            // SAFETY: `handed_over` shows that the swap is done, and the next needs a request, which
            // needs `collecting`.
            take(unsafe { &mut *idle.get() });
        }
        self.handed_over.fetch_and(!query.bit(), Relaxed);
    }
}

/// Holds a thread's turn until it is dropped.
pub struct Turn<'a, S, R> {
    thread: &'a PerThread<S, R>,
    _held: Guard<'a, ()>,
}

impl<S: Send, R: Send> Turn<'_, S, R> {
    #[inline(always)]
    fn at(&self, place: usize) -> Option<&PerQuery<S, R>> {
        // SAFETY: nothing is freed but by `remove`, which needs this turn exclusively.
        unsafe { self.thread.by_place[place].load(Relaxed).as_ref() }
    }

    #[inline(always)]
    fn of(&self, query: QueryId) -> Option<&PerQuery<S, R>> {
        self.at(query.place).filter(|it| it.serial == query.serial)
    }

    /// The thread's state for `query`, and the results that probes add to.
    #[inline(always)]
    pub fn get(&mut self, query: QueryId) -> Option<(&mut S, &mut R)> {
        let kept = self.of(query)?;
        let current = &kept.results[kept.swaps.load(Relaxed) % 2];
        // SAFETY: the state and the current buffer are for the holder of the turn alone.
        Some(unsafe { (&mut *kept.state.get(), &mut *current.get()) })
    }

    /// Shows `visit` the thread's state for each query.
    #[inline]
    pub fn for_each_state(&mut self, mut visit: impl FnMut(&mut S)) {
        for kept in (0..MAX_QUERIES).filter_map(|place| self.at(place)) {
            // SAFETY: a state is for the holder of the turn alone.
            visit(unsafe { &mut *kept.state.get() });
        }
    }

    /// Whether any query has a state on this thread.
    pub fn has_states(&self) -> bool {
        (0..MAX_QUERIES).any(|place| self.at(place).is_some())
    }

    /// Gives the thread a zeroed state for `query`. Returns `None` if there is no memory.
    pub fn insert(&mut self, query: QueryId) -> Option<&mut S>
    where
        S: FromZeros,
        R: FromZeros,
    {
        let mut new = MappedBox::<PerQuery<S, R>>::zeroed()?;
        new.serial = query.serial;
        // Any state that is still there is of a query whose server gave up waiting for this turn. That
        // state is leaked, because the new server may be looking at it.
        self.thread.by_place[query.place].store(new.into_raw().as_ptr(), Release);
        self.get(query).map(|(state, _)| state)
    }

    /// Frees the state and the results in the place of `query`.
    pub fn remove(&mut self, query: QueryId) {
        let thread = self.thread;
        let _collecting = thread.collecting.lock();
        for set in [&thread.has_results, &thread.requested, &thread.handed_over] {
            set.fetch_and(!query.bit(), Relaxed);
        }
        let removed = thread.by_place[query.place].swap(ptr::null_mut(), Relaxed);
        // SAFETY: the pointer is from `insert`, and whoever uses it holds the turn or `collecting`.
        drop(unsafe { MappedBox::from_raw(removed) });
    }

    /// Notes whether the current buffer of `query` has results.
    #[inline(always)]
    pub fn set_has_results(&mut self, query: QueryId, has_results: bool) {
        // Only the holder of the turn writes this set.
        let others = self.thread.has_results.load(Relaxed) & !query.bit();
        self.thread.has_results.store(others | u8::from(has_results) << query.place, Relaxed);
    }

    /// If the server of `query` has asked, leaves the current buffer to that server, and goes on in the other.
    #[inline(always)]
    pub fn hand_over_if_requested(&mut self, query: QueryId) {
        if !self.thread.is_requested(query) {
            return;
        }
        if let Some(kept) = self.of(query) {
            kept.swaps.fetch_add(1, Relaxed);
            self.set_has_results(query, false);
            self.thread.handed_over.fetch_or(query.bit(), Release);
        }
        self.thread.requested.fetch_and(!query.bit(), Release);
    }
}
