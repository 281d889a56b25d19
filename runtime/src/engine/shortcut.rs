//! What a traced call tests before it goes to its thread's state.
//!
//! While all of it is zero, every call goes to Rust. It lies in a page that the kernel wipes in a
//! child, so that even a child of `_Fork` or a raw `clone`, which runs no fork handler, is noticed.
#![allow(unsafe_code)]

use std::sync::Once;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU32};

use luge_patcher::seccomp::UnusualCall;

use super::session::SHARED;
use super::{arming, lifecycle};

#[repr(C, align(4096))]
pub struct Shortcut {
    /// The same as [`Shared::tls_offset`](super::session::Shared), but zero while there are plans.
    pub tls_offset: AtomicIsize,
    /// The same as the field of `Shared`.
    pub has_plans: AtomicBool,
    /// The process whose memory this is; zero in a child that has a copy.
    pid: AtomicU32,
}

pub static SHORTCUT: Shortcut = Shortcut {
    tls_offset: AtomicIsize::new(0),
    has_plans: AtomicBool::new(false),
    pid: AtomicU32::new(0),
};

/// Call it before patching, with this object pinned.
pub fn prepare() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        if UnusualCall::WipeOnFork.is_safe() {
            let page = (&raw const SHORTCUT).cast_mut().cast();
            // SAFETY: the page holds nothing else, and zeros are valid there. If the kernel refuses, only
            // such a child goes unnoticed.
            unsafe { libc::madvise(page, size_of::<Shortcut>(), libc::MADV_WIPEONFORK) };
        }
    });
    update();
    SHORTCUT.pid.store(std::process::id(), SeqCst);
}

/// Call it after a change of what it stands for.
#[inline(never)]
pub fn update() {
    let has_plans = SHARED.has_plans.load(SeqCst);
    SHORTCUT.has_plans.store(has_plans, SeqCst);
    SHORTCUT.tls_offset.store(if has_plans { 0 } else { SHARED.tls_offset.load(SeqCst) }, SeqCst);
}

/// For a forked child, whose page the kernel has wiped.
pub fn begin_in_child() {
    update();
    SHORTCUT.pid.store(std::process::id(), SeqCst);
}

/// Whether the caller is a child of `vfork`, which runs on a thread of its parent's, in the same memory.
#[inline(never)]
pub fn is_vfork_child() -> bool {
    ![0, std::process::id()].contains(&SHORTCUT.pid.load(Relaxed))
}

/// Ends the recording in a child that no fork handler will see, as nothing would collect its calls.
///
/// Returns `false` if the event is to be dropped, because it is from a fork handler that runs before luge's.
#[inline(always)]
pub fn notice_fork() -> bool {
    SHORTCUT.pid.load(Relaxed) != 0 || on_wiped_page()
}

#[cold]
#[inline(never)]
fn on_wiped_page() -> bool {
    if lifecycle::is_forking() {
        return false;
    }
    // A thread's epoch may lie in a ring file, where the parent's goes on changing it.
    SHARED.epoch.fetch_add(1 << 40, SeqCst);
    arming::orphan();
    begin_in_child();
    true
}
