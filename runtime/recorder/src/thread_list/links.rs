//! Adding to the list of threads without a lock, walking it, and taking members out.
//!
//! A member is taken out only by the list's one *owner*, and never during a *visit*. So an owner that
//! keeps the list for long, such as a stream's writer, holds up neither new threads nor visitors.

use core::ptr::NonNull;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use core::time::Duration;

use super::sync::{AtomicPtr, Guard, Lock, fence};

/// The state of one thread.
///
/// # Safety
/// `next` always gives the same field, which nothing but the list uses.
pub unsafe trait Linked: Sync + Sized {
    /// The link to the member that was added before this one.
    fn next(&self) -> &AtomicPtr<Self>;
}

/// The list. Threads add themselves at the front.
pub struct ThreadList<T> {
    pub(super) first: AtomicPtr<T>,
    pub(super) owner: Lock<()>,
    pub(super) visitor: Lock<()>,
}

/// The right to walk a list and take members out.
pub struct Owner<'a, T> {
    list: &'a ThreadList<T>,
    _held: Guard<'a, ()>,
}

impl<T: Linked> ThreadList<T> {
    /// Adds `member`. Of a later load by the caller, and a walk that follows another thread's store, at
    /// least one sees the other.
    ///
    /// # Safety
    /// `member` is in no list, and stays valid until it has been taken out.
    pub unsafe fn add(&self, member: NonNull<T>) {
        // SAFETY: the caller's promise.
        let next = unsafe { member.as_ref() }.next();
        let _ = self.first.fetch_update(AcqRel, Acquire, |first| {
            next.store(first, Relaxed);
            Some(member.as_ptr())
        });
        fence(SeqCst);
    }

    /// # Safety
    /// No member is taken out while the result is used.
    unsafe fn members(&self) -> impl Iterator<Item = &T> {
        fence(SeqCst);
        // SAFETY: a member is valid until it has been taken out.
        let follow = |link: &AtomicPtr<T>| unsafe { link.load(Acquire).as_ref() };
        core::iter::successors(follow(&self.first), move |member| follow(member.next()))
    }

    /// Shows `each` every member. Returns `false` if another visit, which the caller may have
    /// interrupted, goes on for longer than `timeout`.
    pub fn visit_within(&self, timeout: Duration, each: &mut dyn FnMut(&T)) -> bool {
        let Some(_visiting) = self.visitor.lock_within(timeout) else { return false };
        // SAFETY: members are taken out only under that lock.
        unsafe { self.members() }.for_each(each);
        true
    }

    /// Waits to become the list's owner.
    pub fn own(&self) -> Owner<'_, T> {
        Owner { list: self, _held: self.owner.lock() }
    }
}

impl<T: Linked> Owner<'_, T> {
    /// The members, latest first.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        // SAFETY: members are taken out only through `&mut self`.
        unsafe { self.list.members() }
    }

    /// Takes out each member that `is_done`, and gives it to `dispose`. During a visit, the rest are
    /// left for the next time. `is_done` may be asked twice about one member.
    pub fn remove_if(
        &mut self,
        is_done: &mut dyn FnMut(&T) -> bool,
        dispose: &mut dyn FnMut(NonNull<T>),
    ) {
        fence(SeqCst);
        let mut link = &self.list.first;
        while let Some(address) = NonNull::new(link.load(Acquire)) {
            // SAFETY: members are disposed of only below, once no link leads to them.
            let member = unsafe { address.as_ref() };
            if !is_done(member) {
                link = member.next();
                continue;
            }
            let Some(no_visit) = self.list.visitor.try_lock() else { return };
            // This fails if threads were added in front, and the walk then passes through those.
            let next = member.next().load(Acquire);
            if link.compare_exchange(address.as_ptr(), next, AcqRel, Acquire).is_ok() {
                drop(no_visit);
                dispose(address);
            }
        }
    }
}
