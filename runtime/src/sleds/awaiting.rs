//! Sleds inside a future's own code: at its start, at its end, and wherever an `.await` suspends it.
//!
//! A wrapper would nest the future's type one level deeper. The compiler limits that depth, so a
//! chain of wrapped futures can fail to build where the plain chain does not.
#![allow(unsafe_code)]

use core::convert::Infallible;
use core::ops::ControlFlow;
use core::pin::Pin;
use core::task::{Context, Poll};

use super::future::PollEnd;

/// Does what `$future.await` does, and passes the sleds on either side of each suspension.
///
/// `$polling` is the guard of `$life`. The guard is given up meanwhile, so that the future never stores it.
/// There must be only one `.await` here: a variable that lives across two cannot share its place in the
/// future with others.
#[doc(hidden)]
#[macro_export]
macro_rules! __await {
    ($life:ident, $polling:ident, $number:literal, $future:expr) => {
        match ::core::future::IntoFuture::into_future($future) {
            mut future => {
                $polling.forget();
                let mut resume = $crate::__private::Resume::AtOnce;
                loop {
                    let resumed = resume.await;
                    $polling =
                        if resumed.is_new_poll { $life.begin_poll() } else { $life.continue_poll() };
                    // SAFETY: nothing was awaited since `resumed`. `future` is a variable of a pinned
                    // future, and is never moved before it is dropped.
                    match unsafe { resumed.poll(&mut future) } {
                        ::core::task::Poll::Ready(output) => break output,
                        // SAFETY: as above.
                        ::core::task::Poll::Pending => $polling.end_as_pending(unsafe { resumed.pending($number) }),
                    }
                    resume = $crate::__private::Resume::AfterSuspending;
                }
            }
        }
    };
}

/// Does what `$future.await` does in a body that has a wrapper, and says which `.await` each suspension is at.
#[doc(hidden)]
#[macro_export]
macro_rules! __wrapped_await {
    ($sleds:ident, $number:literal, $future:expr) => {
        match ::core::future::IntoFuture::into_future($future) {
            mut future => {
                let mut resume = $crate::__private::Resume::AtOnce;
                loop {
                    let resumed = resume.await;
                    // SAFETY: as in `__await`.
                    match unsafe { resumed.poll(&mut future) } {
                        ::core::task::Poll::Ready(output) => break output,
                        ::core::task::Poll::Pending => {
                            <$sleds as $crate::__private::PollSleds>::note_await($number)
                        }
                    }
                    resume = $crate::__private::Resume::AfterSuspending;
                }
            }
        }
    };
}

/// A future that gives the context in which it is polled.
#[doc(hidden)]
pub enum Resume {
    AtOnce,
    /// Returns `Pending` once, and wakes nobody, as the future that is really awaited has the waker.
    AfterSuspending,
    Suspended,
}

#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Resumed {
    pub is_new_poll: bool,
    context: *mut (),
}

impl Future for Resume {
    type Output = Resumed;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Resumed> {
        let context = core::ptr::from_mut(context).cast();
        match *self {
            Self::AtOnce => Poll::Ready(Resumed { is_new_poll: false, context }),
            Self::AfterSuspending => {
                *self = Self::Suspended;
                Poll::Pending
            }
            Self::Suspended => Poll::Ready(Resumed { is_new_poll: true, context }),
        }
    }
}

impl Resumed {
    /// # Safety
    /// The caller has not been suspended since it got `self`, and treats `future` as pinned.
    #[inline(always)]
    pub unsafe fn poll<F: Future>(self, future: &mut F) -> Poll<F::Output> {
        // SAFETY: the caller's promises.
        unsafe { Pin::new_unchecked(future).poll(&mut *self.context.cast::<Context<'_>>()) }
    }

    /// # Safety
    /// The caller has not been suspended since it got `self`.
    #[inline(always)]
    pub unsafe fn pending(self, await_number: u16) -> PollEnd {
        // SAFETY: the caller's promise.
        PollEnd::pending(unsafe { &*self.context.cast::<Context<'_>>() }, await_number)
    }
}

/// Does what `$operand?` does, but leaves the block `$label` and not the function, so that `ret`
/// sees the result. `$returns` is `$residual?`, which converts the error.
#[doc(hidden)]
#[macro_export]
macro_rules! __try {
    ($label:lifetime, $operand:expr, $residual:ident => $returns:expr) => {
        match $crate::__private::Try::branch($operand) {
            ::core::ops::ControlFlow::Continue(output) => output,
            ::core::ops::ControlFlow::Break($residual) => {
                break $label $crate::__private::call_once(move || match $returns {});
            }
        }
    };
}

/// The first half of `?`, as in the unstable `core::ops::Try`.
#[doc(hidden)]
#[diagnostic::on_unimplemented(message = "the `?` operator cannot be applied to type `{Self}`")]
pub trait Try {
    type Output;
    type Residual;

    fn branch(self) -> ControlFlow<Self::Residual, Self::Output>;
}

impl<T, E> Try for Result<T, E> {
    type Output = T;
    type Residual = Result<Infallible, E>;

    #[inline(always)]
    fn branch(self) -> ControlFlow<Self::Residual, T> {
        match self {
            Ok(output) => ControlFlow::Continue(output),
            Err(error) => ControlFlow::Break(Err(error)),
        }
    }
}

impl<T> Try for Option<T> {
    type Output = T;
    type Residual = Option<Infallible>;

    #[inline(always)]
    fn branch(self) -> ControlFlow<Self::Residual, T> {
        self.map_or(ControlFlow::Break(None), ControlFlow::Continue)
    }
}

impl<B, C> Try for ControlFlow<B, C> {
    type Output = C;
    type Residual = ControlFlow<B, Infallible>;

    #[inline(always)]
    fn branch(self) -> ControlFlow<Self::Residual, C> {
        self.map_break(ControlFlow::Break)
    }
}

impl<T, E> Try for Poll<Result<T, E>> {
    type Output = Poll<T>;
    type Residual = Result<Infallible, E>;

    #[inline(always)]
    fn branch(self) -> ControlFlow<Self::Residual, Poll<T>> {
        match self {
            Poll::Ready(result) => Try::branch(result.map(Poll::Ready)),
            Poll::Pending => ControlFlow::Continue(Poll::Pending),
        }
    }
}

impl<T, E> Try for Poll<Option<Result<T, E>>> {
    type Output = Poll<Option<T>>;
    type Residual = Result<Infallible, E>;

    #[inline(always)]
    fn branch(self) -> ControlFlow<Self::Residual, Poll<Option<T>>> {
        Try::branch(self.map(Option::transpose))
    }
}
