//! Redirects the wakers of the futures that a recording sees, and puts them back.
//!
//! Both happen inside traced calls, so neither allocates nor waits.

use luge_format::sled::WAKES_ID;
use luge_patcher::{CloneThunks, WakeThunks};
use luge_recorder::{arch, plan, wakers};
use luge_sys::OwnCode;

use super::fork_gate::NoFork;

/// See `Callbacks::on_waker_table`.
pub fn follow_table(address: usize, answer: &dyn Fn(bool)) {
    let _own = OwnCode::enter();
    // Whoever restores the tables has changed the plan before, and holds this guard too.
    let Some(_no_fork) = NoFork::try_now() else { return };
    if !plan::is_recorded(WAKES_ID) {
        return answer(false);
    }
    if let Some(is_redirected) = luge_patcher::redirect_wakes(address, wake_thunks()) {
        answer(is_redirected);
    }
}

/// Redirects the wakers of all known executors, for spans, whose polls show none.
pub fn follow_known_tables(_: &NoFork, clones: CloneThunks) {
    if plan::is_recorded(WAKES_ID) {
        luge_patcher::redirect_known_wakers(wake_thunks(), clones);
    }
}

#[allow(unsafe_code)]
fn wake_thunks() -> WakeThunks {
    // SAFETY: a thunk ends with a jump to its function, and the recorder's object has been pinned.
    unsafe { WakeThunks::new(arch::wake_thunk) }
}

/// Puts the wakers back, unless the recording wants their wakes. Returns `false` if it is worth trying again.
pub fn restore_unless_wanted(_: &NoFork) -> bool {
    if plan::is_recorded(WAKES_ID) {
        return true;
    }
    wakers::forget_tables();
    luge_patcher::restore_wakes()
}
