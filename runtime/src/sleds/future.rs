//! The sleds around each poll of a future, and the wrapper that passes them.
//!
//! The attribute uses the wrapper only where it cannot use [`awaiting`](super::awaiting). `luge build`
//! compiles this file into tokio too, so it needs only `core`, in any edition.
#![allow(unsafe_code)]

use core::future::Future;
use core::marker::PhantomData;
use core::panic::UnwindSafe;
use core::pin::Pin;
use core::task::{Context, Poll};

/// A future's `life` before its first poll, and after its last.
pub(crate) const UNPOLLED: u64 = 0;
/// A future's `life` if nothing recorded the first poll. Any greater value is the time of that poll.
pub(crate) const UNTRACED: u64 = 1;

/// How a poll has ended, in the word that its exit sled passes; see the recorder's `PollEnd`.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct PollEnd(u64);

impl PollEnd {
    const READY: Self = Self(1);

    /// The poll that has this `context` leaves its future at the `.await` with that number, or zero.
    #[inline(always)]
    pub(crate) fn pending(context: &Context<'_>, await_number: u16) -> Self {
        let waker = core::ptr::from_ref(context.waker()).expose_provenance();
        Self(waker as u64 | u64::from(await_number) << 48)
    }
}

/// The sleds of one async function.
#[doc(hidden)]
pub trait PollSleds {
    fn enter(life: &mut u64);
    fn exit(life: &mut u64, end: u64);
    fn cancel(life: &mut u64);
    fn note_await(number: u64);
}

/// The future `F` with sleds around each poll, which makes it eight bytes longer.
#[doc(hidden)]
#[must_use = "futures do nothing unless you `.await` or poll them"]
pub struct Traced<S: PollSleds, F, R> {
    future: F,
    /// Declared after `future`, so that cancelling ends once the future's own drop has.
    life: Life<S>,
    record_results: R,
}

/// The word that ties a future's polls together. If the word is dropped before the last poll, it passes the
/// cancel sled.
#[doc(hidden)]
pub struct Life<S: PollSleds>(u64, PhantomData<S>);

impl<S: PollSleds> Life<S> {
    #[inline(always)]
    pub fn new(_: S) -> Self {
        Self(UNPOLLED, PhantomData)
    }

    /// Passes the entry sled.
    #[inline(always)]
    pub fn begin_poll(&mut self) -> Polling<'_, S> {
        S::enter(&mut self.0);
        self.continue_poll()
    }

    /// Replaces a guard that was given up by [`Polling::forget`].
    #[inline(always)]
    pub fn continue_poll(&mut self) -> Polling<'_, S> {
        Polling { life: self, end: PollEnd::READY, is_ready: true }
    }
}

impl<S: PollSleds> Drop for Life<S> {
    #[inline]
    fn drop(&mut self) {
        if self.0 > UNTRACED {
            S::cancel(&mut self.0);
        }
    }
}

/// Passes the exit sled when dropped. A poll that panics is the future's last.
#[doc(hidden)]
pub struct Polling<'a, S: PollSleds> {
    life: &'a mut Life<S>,
    end: PollEnd,
    is_ready: bool,
}

// A future that has a guard among its variables keeps its auto traits.
impl<S: PollSleds> UnwindSafe for Polling<'_, S> {}

impl<S: PollSleds> Polling<'_, S> {
    /// Passes the exit sled of a poll that is not the last.
    #[inline(always)]
    pub fn end_as_pending(mut self, end: PollEnd) {
        (self.end, self.is_ready) = (end, false);
    }

    /// Gives up the guard, and passes no sled.
    #[inline(always)]
    pub fn forget(self) {
        core::mem::forget(self);
    }
}

impl<S: PollSleds> Drop for Polling<'_, S> {
    #[inline(always)]
    fn drop(&mut self) {
        S::exit(&mut self.life.0, self.end.0);
        self.life.0 = if self.is_ready { UNPOLLED } else { self.life.0.max(UNTRACED) };
    }
}

#[doc(hidden)]
#[inline(always)]
pub fn traced<S: PollSleds, F: Future>(sleds: S, future: F) -> Traced<S, F, Nothing> {
    Traced { future, life: Life::new(sleds), record_results: Nothing }
}

#[doc(hidden)]
#[inline(always)]
pub fn traced_with_results<S: PollSleds, F: Future, R: Fn(&F::Output)>(
    sleds: S,
    future: F,
    record_results: R,
) -> Traced<S, F, R> {
    Traced { future, life: Life::new(sleds), record_results }
}

/// Records no results.
#[doc(hidden)]
pub struct Nothing;

#[doc(hidden)]
pub trait RecordResults<T> {
    fn record(&self, _: &T) {}
}

impl<T> RecordResults<T> for Nothing {}

impl<T, R: Fn(&T)> RecordResults<T> for R {
    #[inline(always)]
    fn record(&self, output: &T) {
        self(output);
    }
}

impl<S: PollSleds, F: Future, R: RecordResults<F::Output>> Future for Traced<S, F, R> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: `future` is pinned structurally. It is never moved out, `Traced` has no `Drop`
        // of its own, and it is `Unpin` only if `F` is.
        let (future, life, record_results) = unsafe {
            let Self { future, life, record_results } = self.get_unchecked_mut();
            (Pin::new_unchecked(future), life, record_results)
        };
        let polling = life.begin_poll();
        let poll = future.poll(context);
        match &poll {
            Poll::Ready(output) => record_results.record(output),
            Poll::Pending => polling.end_as_pending(PollEnd::pending(context, 0)),
        }
        poll
    }
}
