//! How the copies of luge in one process find the one that is recording.
//!
//! Each copy has a *claim*: a word that an ELF note points to. The claim is 0 until the copy's constructor
//! runs, and then [`IDLE`]. While the copy records, the claim is the address of a C function to call when an
//! object has been loaded. Every version of luge keeps to this protocol. The module needs only `core`, for
//! libraries that have sleds only.

use core::ffi::c_void;
use core::sync::atomic::{AtomicUsize, Ordering};

/// The note's sizes, type (`luge_format::sites::CLAIM_NOTE`) and name. An offset follows.
pub(crate) const NOTE_HEAD: [u32; 5] = [5, 4, 0x100, u32::from_le_bytes(*b"luge"), 0];
const NOTE_BYTES: usize = size_of_val(&NOTE_HEAD) + 4;
const PT_NOTE: u32 = 4;
pub(crate) const IDLE: usize = 1;

/// This copy's claim. The word is declared in assembly, because a note cannot point at a Rust static in a
/// `dylib`.
#[unsafe(naked)]
pub(crate) extern "C" fn claim() -> &'static AtomicUsize {
    core::arch::naked_asm!(
        __instructions!(return_label),
        ".pushsection .bss.luge_claim,\"aw\",@nobits",
        ".balign 8",
        "2: .zero 8",
        ".popsection",
        ".pushsection .note.luge.claim,\"aR\",@note",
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

/// The start of `dl_phdr_info`.
#[repr(C)]
struct Object {
    bias: usize,
    name: *const u8,
    segments: *const Segment,
    segment_count: u16,
}

/// `Elf64_Phdr`.
#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: usize,
    address: usize,
    physical_address: usize,
    file_bytes: usize,
    memory_bytes: usize,
    alignment: usize,
}

type Visit = unsafe extern "C" fn(*const Object, usize, *mut c_void) -> i32;

/// Calls `dl_iterate_phdr`. A program with sleds only need not have a C library.
#[unsafe(naked)]
unsafe extern "C" fn walk_objects(visit: Visit, data: *mut c_void) {
    core::arch::naked_asm!(
        ".cfi_startproc",
        ".if {weak}",
        ".weak dl_iterate_phdr",
        ".endif",
        __instructions!(walk_objects),
        ".cfi_endproc",
        weak = const !cfg!(feature = "record") as u8,
    )
}

struct Search {
    ignored: *const AtomicUsize,
    found: usize,
}

unsafe extern "C" fn visit(object: *const Object, _: usize, search: *mut c_void) -> i32 {
    // SAFETY: the loader passes an object that stays mapped during the call, with its segments,
    // and the pointer from `claim_other_than`. Notes are mapped and aligned to four bytes. A note
    // of ours leads to an aligned word in the same object, which needs no relocation.
    unsafe {
        let (object, search) = (&*object, &mut *search.cast::<Search>());
        for index in 0..usize::from(object.segment_count) {
            let segment = &*object.segments.add(index);
            let mut at = object.bias.wrapping_add(segment.address);
            let end = at.wrapping_add(segment.memory_bytes);
            while segment.kind == PT_NOTE && search.found == 0 && at + NOTE_BYTES <= end {
                if (at as *const [u32; 5]).read_unaligned() == NOTE_HEAD {
                    let offset = at + size_of_val(&NOTE_HEAD);
                    let distance = (offset as *const i32).read_unaligned() as isize;
                    let claim = offset.wrapping_add_signed(distance) as *const AtomicUsize;
                    let claimed = (*claim).load(Ordering::SeqCst);
                    if claim != search.ignored && claimed > IDLE {
                        search.found = claimed;
                    }
                }
                at += 4;
            }
        }
        0
    }
}

/// The claim of a copy that records, `ignored` aside; else zero.
pub(crate) fn claim_other_than(ignored: *const AtomicUsize) -> usize {
    let mut search = Search { ignored, found: 0 };
    // SAFETY: `visit` expects this pointer, which outlives the call.
    unsafe { walk_objects(visit, (&raw mut search).cast()) };
    search.found
}

/// Tells the copy that is recording, if there is one, that an object has been loaded.
pub(crate) fn announce_object() -> bool {
    claim().fetch_max(IDLE, Ordering::SeqCst);
    let claim = claim_other_than(core::ptr::null());
    // SAFETY: the claim is zero or the address of such a function, in an object that was pinned before it
    // claimed.
    let callback = unsafe { core::mem::transmute::<usize, Option<extern "C" fn()>>(claim) };
    callback.inspect(|callback| callback()).is_some()
}
