//! Redirects the wakers of the futures that a recording sees, and puts them back.
//!
//! Both happen inside traced calls, so neither allocates nor waits.

use luge_format::sled::WAKES_ID;
use luge_patcher::WakeThunks;
use luge_recorder::{arch, plan, wakers};
use luge_sys::OwnCode;

use super::fork_gate::NoFork;

/// See `Callbacks::on_waker_table`.
pub fn follow_table(address: usize) -> Option<bool> {
    // Whoever restores the tables has changed the plan before, and holds this guard too.
    let (_own, _no_fork) = (OwnCode::enter(), NoFork::try_now()?);
    if !plan::is_recorded(WAKES_ID) {
        return Some(false);
    }
    // SAFETY: a thunk ends with a jump to its function, and the recorder's object has been pinned.
    #[allow(unsafe_code)]
    luge_patcher::redirect_wakes(address, unsafe { WakeThunks::new(arch::wake_thunk) })
}

/// Puts the wakers back, unless the recording wants their wakes. Returns `false` if it is worth trying again.
pub fn restore_unless_wanted(_: &NoFork) -> bool {
    if plan::is_recorded(WAKES_ID) {
        return true;
    }
    wakers::forget_tables();
    luge_patcher::restore_wakes()
}
