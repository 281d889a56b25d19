//! This copy's claim to be the one that records; see [`peer`].

use std::sync::atomic::Ordering;

use crate::sleds::arch::peer::{self, IDLE, NOTE_HEAD, claim};

const _: () = assert!(NOTE_HEAD[2] == luge_format::sites::CLAIM_NOTE);

/// Stakes the claim if need be, unless another copy has. If two race, both may lose, but never both win.
///
/// The caller has pinned this object.
pub fn stake(on_object_loaded: extern "C" fn()) -> bool {
    if claim().swap(on_object_loaded as usize, Ordering::SeqCst) > IDLE {
        return true;
    }
    let is_alone = peer::claim_other_than(claim()) == 0;
    if !is_alone {
        release();
    }
    is_alone
}

pub fn release() {
    claim().store(IDLE, Ordering::SeqCst);
}
