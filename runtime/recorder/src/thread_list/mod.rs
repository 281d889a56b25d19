//! A list of the threads that have state. Recordings have one such list, and queries another.
#![allow(unsafe_code)]

mod links;

use luge_sys::OnlyThread;

pub use self::links::{Linked, Owner, ThreadList};

/// What [`links`] is built from. Its model check swaps in loom's.
mod sync {
    pub use core::sync::atomic::{AtomicPtr, fence};

    pub use luge_sys::lock::{Guard, Lock};
}

impl<T: Linked> ThreadList<T> {
    /// An empty list.
    #[expect(clippy::new_without_default, reason = "each list is a static")]
    pub const fn new() -> Self {
        let first = sync::AtomicPtr::new(core::ptr::null_mut());
        Self { first, owner: sync::Lock::new(()), visitor: sync::Lock::new(()) }
    }

    /// Forgets all members, without freeing them.
    pub fn forget_all(&self, only_thread: OnlyThread) {
        self.owner.reset(only_thread, ());
        self.visitor.reset(only_thread, ());
        self.first.store(core::ptr::null_mut(), core::sync::atomic::Ordering::Release);
    }
}
