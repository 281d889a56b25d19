//! This copy's claim to be the one that records; see [`peer`].

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::sleds::arch::peer::{self, NOTE_HEAD};

/// The claim is declared in assembly, because a note cannot point at a Rust static in a `dylib`.
#[unsafe(naked)]
extern "C" fn claim() -> &'static AtomicUsize {
    std::arch::naked_asm!(
        "lea rax, [rip + 2f]",
        "ret",
        ".pushsection .bss.luge_claim,\"aw\",@nobits",
        ".balign 8",
        "2: .zero 8",
        ".popsection",
        ".pushsection .note.luge.runtime,\"aR\",@note",
        ".balign 4",
        ".long {}, {}, {}, {}, {}, 2b - .",
        ".popsection",
        const NOTE_HEAD[0],
        const NOTE_HEAD[1],
        const NOTE_HEAD[2],
        const NOTE_HEAD[3],
        const NOTE_HEAD[4],
    )
}

const _: () = assert!(NOTE_HEAD[2] == luge_format::sites::RUNTIME_NOTE);

/// Stakes the claim, unless another copy has. If two race, both may lose, but never both win.
///
/// The caller has pinned this object.
pub fn stake(on_object_loaded: extern "C" fn()) -> bool {
    claim().store(on_object_loaded as usize, Ordering::SeqCst);
    let is_alone = peer::claim_other_than(claim()) == 0;
    if !is_alone {
        release();
    }
    is_alone
}

pub fn release() {
    claim().store(0, Ordering::SeqCst);
}
