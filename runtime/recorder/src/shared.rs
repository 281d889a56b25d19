//! What all traced threads read: the active session, and the *epoch*.
//!
//! Each fast path compares the epoch with its thread's copy. So bumping it sends every thread through its
//! slow path once, where the thread finds out what has changed.
#![allow(unsafe_code)]

use core::mem::ManuallyDrop;
use core::ops::Deref;
use core::pin::Pin;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicIsize, AtomicPtr, AtomicU32, AtomicU64};
use core::time::Duration;

use luge_sys::arch::cpu::{self, PageStart};
use luge_sys::arch::{own_mark, tls};
use luge_sys::{OnlyThread, barrier, memory, process, wait};

use crate::callbacks::CALLBACKS;
use crate::session::Session;

/// No thread stays frozen for longer, whatever becomes of the dump.
const LONGEST_FREEZE: Duration = Duration::from_secs(30);

/// All that a trampoline reads outside its own thread's state and the [`Shortcut`]. These fields seldom
/// change.
#[repr(C, align(64))]
pub(crate) struct Shared {
    /// Where the thread-local word is, or zero if that differs between threads.
    pub tls_offset: AtomicIsize,
    /// The current epoch, which is never zero.
    pub epoch: AtomicU64,
    /// A copy of [`cpu::tick_shift`].
    pub tick_shift: AtomicU64,
    pub active: AtomicPtr<Session>,
    /// Whether sleds may be on that the recording does not want, so that each must check its plan.
    has_plans: AtomicBool,
    /// Whether a slow path has work to do: there is a session, or sleds are to be switched off after one.
    pub wants_events: AtomicBool,
}

pub(crate) static SHARED: Shared = Shared {
    tls_offset: AtomicIsize::new(0),
    epoch: AtomicU64::new(1),
    tick_shift: AtomicU64::new(0),
    active: AtomicPtr::new(ptr::null_mut()),
    has_plans: AtomicBool::new(false),
    wants_events: AtomicBool::new(false),
};

/// The flags that a traced call tests first. While they are all zero, every call goes to Rust.
///
/// The struct lies in a page that the kernel wipes in a child. So even a child of `_Fork` or a raw `clone`,
/// which runs no fork handler, is noticed.
#[derive(zerocopy::FromZeros)]
#[repr(C)]
pub(crate) struct Shortcut {
    /// A copy of [`Shared::tls_offset`], but zero while there are plans.
    tls_offset: AtomicIsize,
    /// A copy of [`Shared::has_plans`].
    pub has_plans: AtomicBool,
    /// The process whose memory this is; zero in a child that has a copy.
    pid: AtomicU32,
    _page: PageStart,
}

pub(crate) static SHORTCUT: Shortcut = Shortcut {
    tls_offset: AtomicIsize::new(0),
    has_plans: AtomicBool::new(false),
    pid: AtomicU32::new(0),
    _page: PageStart,
};

static IS_WIPED_ON_FORK: AtomicBool = AtomicBool::new(false);
/// The thread that has [frozen](freeze) the recorder, if any.
static FROZEN_BY: AtomicU32 = AtomicU32::new(0);

/// Lets the trampolines find the thread-local word by themselves, and returns whether they can. Call it
/// before patching.
#[inline(never)]
pub fn prepare() -> bool {
    static HAS_ASKED_KERNEL: AtomicBool = AtomicBool::new(false);
    let offset = tls::fixed_offset();
    SHARED.tls_offset.store(offset.unwrap_or(0), Relaxed);
    SHARED.tick_shift.store(cpu::tick_shift().into(), Relaxed);
    if !HAS_ASKED_KERNEL.swap(true, Relaxed) {
        // SAFETY: the page holds nothing else, and zeros there send each call to Rust.
        IS_WIPED_ON_FORK.store(unsafe { memory::wipe_on_fork(&SHORTCUT) }, Relaxed);
    }
    fill_shortcut();
    offset.is_some()
}

/// Whether even a child that runs no fork handler is noticed. Call it after [`prepare`].
pub fn notices_every_fork() -> bool {
    IS_WIPED_ON_FORK.load(Relaxed)
}

fn fill_shortcut() {
    let has_plans = SHARED.has_plans.load(SeqCst);
    SHORTCUT.has_plans.store(has_plans, SeqCst);
    SHORTCUT.tls_offset.store(if has_plans { 0 } else { SHARED.tls_offset.load(SeqCst) }, SeqCst);
    SHORTCUT.pid.store(process::id(), SeqCst);
}

/// Says whether each sled must check its [plan](crate::plan) first.
#[inline(never)]
pub fn set_has_plans(has_plans: bool) {
    SHARED.has_plans.store(has_plans, SeqCst);
    fill_shortcut();
}

/// Whether each sled checks its plan first.
#[inline(never)]
pub fn has_plans() -> bool {
    SHARED.has_plans.load(Relaxed)
}

/// Sends every thread through its slow path once.
#[inline(never)]
pub fn bump_epoch() {
    SHARED.epoch.fetch_add(1, SeqCst);
}

/// Says whether a thread that finds no session is to call `Callbacks::on_idle_event`.
#[inline(never)]
pub fn set_wants_events(wants_events: bool) {
    SHARED.wants_events.store(wants_events, SeqCst);
}

/// Whether there is a session, or threads are to report that there is none.
#[inline(never)]
pub fn wants_events() -> bool {
    SHARED.wants_events.load(Relaxed)
}

/// Whether threads are recording.
#[inline(never)]
pub fn is_active() -> bool {
    !SHARED.active.load(Acquire).is_null()
}

/// Deactivates the session. From its next event on, no thread joins the session or records.
#[inline(never)]
pub fn deactivate() {
    SHARED.active.store(ptr::null_mut(), SeqCst);
    SHARED.wants_events.store(false, SeqCst);
    bump_epoch();
}

#[inline(never)]
fn set_active(session: &Session) {
    SHARED.active.store(ptr::from_ref(session).cast_mut(), SeqCst);
    SHARED.wants_events.store(true, SeqCst);
    bump_epoch();
}

/// Keeps a session alive while threads may be using it. Dropping the `Activation` leaks the session.
pub struct Activation<P>(ManuallyDrop<Pin<P>>);

/// Proof that each thread has passed a barrier since the session was deactivated.
pub struct Deactivated(());

/// Proof that no thread is inside the session that was active last.
pub struct Quiescent(pub(crate) ());

impl<P: Deref<Target = Session> + 'static> Activation<P> {
    /// Takes charge of a pointer to a session, which is not yet active.
    pub fn new(session: Pin<P>) -> Self {
        Self(ManuallyDrop::new(session))
    }

    /// Makes the session the active one, which threads record into.
    pub fn activate(&self) {
        set_active(&self.0);
    }

    /// Lets the session be freed.
    pub fn release(self, _: &Quiescent) {
        drop(ManuallyDrop::into_inner(self.0));
    }
}

/// Deactivates the session, and makes sure that each thread that is not busy knows of that.
pub fn deactivate_and_sync() -> Option<Deactivated> {
    deactivate();
    wait_while_frozen();
    barrier::sync().ok().map(|()| Deactivated(()))
}

/// A guard that makes every other thread wait at its next event, so that a dump shows one moment.
pub struct Frozen(());

/// Freezes the recorder. Threads notice once the epoch has been bumped.
pub fn freeze() -> Frozen {
    FROZEN_BY.store(process::thread_id(), SeqCst);
    Frozen(())
}

impl Frozen {
    /// The active session, if there is one.
    #[inline(never)]
    pub fn session(&self) -> Option<&Session> {
        // SAFETY: whoever has deactivated a session waits for a thaw before freeing it.
        unsafe { SHARED.active.load(SeqCst).as_ref() }
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        FROZEN_BY.store(0, SeqCst);
    }
}

/// Whether a dump has the recorder frozen.
#[inline]
pub fn is_frozen() -> bool {
    FROZEN_BY.load(SeqCst) != 0
}

/// Waits until no other thread has the recorder frozen.
pub fn wait_while_frozen() {
    if is_frozen() {
        let is_thawed = &mut || [0, process::thread_id()].contains(&FROZEN_BY.load(SeqCst));
        wait::wait_until(LONGEST_FREEZE, is_thawed);
    }
}

/// Leaves a forked child with no active session.
#[inline(never)]
pub fn begin_in_child(_: OnlyThread) {
    own_mark::begin_in_child();
    deactivate();
    fill_shortcut();
    FROZEN_BY.store(0, SeqCst);
}

/// Whether the caller is a child of `vfork`, which runs on a thread of its parent's, in the same memory.
#[inline(never)]
pub fn is_vfork_child() -> bool {
    ![0, process::id()].contains(&SHORTCUT.pid.load(Relaxed))
}

/// Ends the recording in a child that no fork handler will see, as nothing would collect its calls.
///
/// Returns `false` if the event is to be dropped, because it is from a fork handler that runs before luge's.
#[inline(always)]
pub(crate) fn notice_fork() -> bool {
    SHORTCUT.pid.load(Relaxed) != 0 || on_wiped_page()
}

#[cold]
#[inline(never)]
fn on_wiped_page() -> bool {
    if CALLBACKS.get().is_some_and(|callbacks| (callbacks.on_unhandled_fork)()) {
        return false;
    }
    // A thread's epoch may lie in a ring file, where the parent goes on changing it. A large step keeps the
    // child's epoch from ever matching.
    SHARED.epoch.fetch_add(1 << 40, SeqCst);
    fill_shortcut();
    true
}
