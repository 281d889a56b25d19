//! The thread-local word that leads to the thread's [`Thread`], and after it the one for queries.
//!
//! It is reached through a TLS descriptor, because the initial-exec model would stop a library
//! from loading. It has a fixed offset, which the trampolines use directly, except in a library
//! that is loaded late and has more thread-locals than the loader has spare room for.

use std::arch::{asm, naked_asm};
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;

use crate::engine::os::address_space::{SHARE, Share};
use crate::engine::os::memory::{PAGE_BYTES, SPARSE_FLAGS};
use crate::engine::session::{SHARED, Shared};
use crate::engine::shortcut;
use crate::engine::thread::mapping::{self, SUPPLY, Supply};
use crate::engine::thread::{Thread, registry};

/// The word in a thread that has no `Thread` yet.
pub const NEW: usize = 0;
/// The word in luge's own thread.
pub const UNTRACED: usize = 1;
/// The word while its `Thread` is being made, or if that failed. Any greater is an address.
pub const UNBUFFERED: usize = 2;

#[repr(C)]
struct Found {
    offset: isize,
    is_fixed: usize,
}

/// The word's offset from the thread pointer. A thread's first call may use `malloc`.
#[unsafe(naked)]
extern "C" fn find() -> Found {
    naked_asm!(
        ".cfi_startproc",
        "push rbx",
        ".cfi_adjust_cfa_offset 8",
        ".cfi_offset rbx, -16",
        "lea rax, [rip + luge_thread_{id}@TLSDESC]",
        "mov rbx, rax",
        "call [rax + luge_thread_{id}@TLSCALL]",
        // It is fixed if the linker replaced the call, or if the descriptor just holds the offset.
        "xor edx, edx",
        "cmp rbx, rax",
        "je 2f",
        "cmp [rbx + 8], rax",
        "jne 3f",
        "2: inc edx",
        "3: pop rbx",
        ".cfi_adjust_cfa_offset -8",
        "ret",
        ".cfi_endproc",
        ".pushsection .tbss.luge_thread,\"awT\",@nobits",
        ".balign 8",
        ".type luge_thread_{id}, @object",
        "luge_thread_{id}: .zero 16",
        ".size luge_thread_{id}, 16",
        ".popsection",
        // Another version of luge may be assembled into the same object, with a word of its own.
        id = sym ID,
    )
}

static ID: () = ();

/// Lets the trampolines find the word by themselves, and returns whether they can. Call it
/// before patching.
pub fn prepare() -> bool {
    let Found { offset, is_fixed } = find();
    SHARED.tls_offset.store(if is_fixed != 0 { offset } else { 0 }, Relaxed);
    shortcut::prepare();
    is_fixed != 0
}

#[inline(always)]
fn offset() -> isize {
    match SHARED.tls_offset.load(Relaxed) {
        0 => {
            let _own = crate::engine::os::OwnCode::new();
            find().offset
        }
        fixed => fixed,
    }
}

#[inline(always)]
fn get() -> usize {
    let word;
    // SAFETY: the offset is that of this thread's word.
    unsafe { asm!("mov {}, fs:[{}]", out(reg) word, in(reg) offset(), options(nostack, readonly)) };
    word
}

pub fn make_untraced() {
    // SAFETY: the offset is that of this thread's word.
    unsafe { asm!("mov fs:[{}], {}", in(reg) offset(), in(reg) UNTRACED, options(nostack)) };
    set_probed(UNTRACED);
}

/// From now on, this thread's events are only counted as lost.
pub fn make_unbuffered() {
    // SAFETY: the offset is that of this thread's word.
    unsafe { asm!("mov fs:[{}], {}", in(reg) offset(), in(reg) UNBUFFERED, options(nostack)) };
}

/// The word for queries, which has the same special values.
#[inline(always)]
pub fn probed() -> usize {
    let word;
    // SAFETY: the offset is that of this thread's words.
    unsafe {
        asm!("mov {}, fs:[{} + 8]", out(reg) word, in(reg) offset(), options(nostack, readonly))
    };
    word
}

pub fn set_probed(word: usize) {
    // SAFETY: the offset is that of this thread's words.
    unsafe { asm!("mov fs:[{} + 8], {}", in(reg) offset(), in(reg) word, options(nostack)) };
}

pub fn is_untraced() -> bool {
    get() == UNTRACED
}

/// This thread's state, if it has any.
#[inline(always)]
pub fn current() -> Option<&'static Thread> {
    // SAFETY: an address here is of a `Thread`, which is unmapped only after its thread has ended.
    Some(get()).filter(|&word| word > UNBUFFERED).map(|word| unsafe { &*(word as *const Thread) })
}

/// This thread's state, made now if need be. Without any, the event is counted as lost.
#[inline(always)]
pub fn current_or_new() -> Option<&'static Thread> {
    current().or_else(|| {
        // SAFETY: `attach` takes the word's offset in `rcx`, and changes only `rax` and `rcx`.
        unsafe { asm!("call {}", sym attach, inout("rcx") offset() => _, out("rax") _) };
        current()
    })
}

/// How many plots a new thread tries before it does without one.
const PLOTS_TRIED: usize = 64;

/// Gives this thread a [`Thread`] if it should have one, or else counts a lost event.
///
/// Takes the word's offset in `rcx`, and leaves the word there. It keeps every other register but
/// `rax`, and `errno`: there is nowhere to save vector registers yet, so it cannot call Rust.
#[unsafe(naked)]
pub unsafe extern "C" fn attach() {
    naked_asm!(
        include_str!("attach.s"),
        shared = sym SHARED,
        wants_events = const offset_of!(Shared, wants_events),
        exiting = sym registry::EXITING,
        max_exiting = const registry::MAX_EXITING,
        lost = sym registry::UNBUFFERED_EVENTS,
        new = const NEW,
        untraced = const UNTRACED,
        unbuffered = const UNBUFFERED,

        share = sym SHARE,
        charged = const offset_of!(Share, charged),
        allowed = const offset_of!(Share, allowed),
        supply = sym SUPPLY,
        spares = const offset_of!(Supply, spares),
        spare_count = const mapping::SPARES,
        first_plot = const offset_of!(Supply, first_plot),
        plots_tried = const offset_of!(Supply, plots_tried),
        plots = const mapping::PLOTS,
        plot_bytes = const mapping::PLOT_BYTES,
        most_tries = const PLOTS_TRIED,
        first_bytes = const mapping::FIRST_BYTES,
        first_thread_offset = const PAGE_BYTES,
        whole_bytes = const mapping::WHOLE_BYTES,
        whole_thread_offset = const mapping::WHOLE_THREAD_OFFSET,
        is_whole = const offset_of!(Thread, extent.is_whole),

        protection = const libc::PROT_READ | libc::PROT_WRITE,
        flags = const SPARSE_FLAGS,
        mmap = const libc::SYS_mmap,
        munmap = const libc::SYS_munmap,
    )
}
