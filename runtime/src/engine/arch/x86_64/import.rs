//! The trampoline of an import, in `import.s`, and where it finds a call's values.

use std::mem::offset_of;
use std::sync::atomic::AtomicU64;

use luge_format::import::{CType, MAX_ARGUMENTS, Signature};
use luge_format::record::{self, ID_SHIFT, MAX_VALUE_BYTES, Slot, Type};
use luge_patcher::{Hook, Link, Trampoline};

use super::{own, trampoline};
use crate::engine::os;
use crate::engine::query::{self, plan};
use crate::engine::thread::{FIRST_VALUE_WORDS, registry};
use crate::sleds::value::{Value, code};

/// The size of [`divert`], most of which is pads of five bytes.
pub(super) const CODE_BYTES: usize = 1280 + 5 * PADS;
const CALL_BITS: u32 = 15;
const SITE_BITS: u32 = 12;
/// How many places of [`CALLS`] or [`CALL_SITES`] a call tries.
const PROBES: usize = 16;
const PADS: usize = (1 << SITE_BITS) + PROBES;
/// The arguments, and the caller.
const MAX_VALUES: usize = MAX_ARGUMENTS + 1;

/// How many calls luge itself has made of the C allocator's redirected imports. They are not traced.
pub static OWN_ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

/// What the program needs back when an open call returns. It belongs to a stack and not to a thread,
/// as a coroutine may move. Only `import.s` and the paths that it calls touch it.
#[repr(C, align(64))]
struct Call {
    /// Zero if it is free. During a call, the stack pointer that its frame keeps, in full.
    owner: AtomicU64,
    return_address: AtomicU64,
    rbx: AtomicU64,
    target: AtomicU64,
    described: AtomicU64,
    /// With the low half of the owner above it.
    key: AtomicU64,
    /// The return address of the first of the imports that jumped to one another.
    caller: AtomicU64,
    /// What its owner becomes when the call returns.
    next_owner: AtomicU64,
}

/// Two hash tables, which `import.s` describes.
// SAFETY: they are all atomic integers.
static CALLS: [Call; (2 << CALL_BITS) + PROBES] = unsafe { std::mem::zeroed() };

/// A place that calls an import, for the calls that can get no [`Call`]. It is written once.
#[repr(C)]
struct CallSite {
    /// Zero until the rest is written. It comes first, for the unwinding information.
    return_address: AtomicU64,
    link: AtomicU64,
    caller: AtomicU64,
    /// How far above the pushed link a [`Call::owner`] would lie; zero while this is free.
    owner_offset: AtomicU64,
    _padding: AtomicU64,
}

const _: () = assert!(size_of::<CallSite>() == 40);

/// A hash table with an entry for each pad of `import.s`.
// SAFETY: they are all atomic integers.
static CALL_SITES: [CallSite; PADS] = unsafe { std::mem::zeroed() };

/// The stack, as a fast path has it. At an exit, only the results' registers are valid.
#[repr(C)]
pub struct Passing {
    rdi: u64,
    rsi: u64,
    rdx: u64,
    rcx: u64,
    rax: u64,
    _into_trampoline: u64,
    _key: u32,
    pub(super) stack: u32,
    pub(super) described: &'static Described,
    caller: u64,
    pub(super) r8: u64,
    r9: u64,
    floats: [u64; 8],
    _link: u64,
    /// The arguments that are passed on the stack follow it.
    _return_address: u64,
}

/// Where one value lies, and how it becomes a word: `((bits & mask) ^ sign) - sign`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Taken {
    /// The first word of its record; zero if there is no such value.
    pub head: u64,
    /// From the start of a [`Passing`].
    pub offset: usize,
    pub mask: u64,
    pub sign: u64,
    /// A value that has none of these bits takes one word, which starts with this.
    pub large: u64,
    pub small_head: u64,
}

/// One import, as its trampoline sees it.
#[repr(C)]
pub struct Described {
    key: u32,
    /// The fast paths take the arguments, and the result, if fewer words of values are in use.
    /// Text is for Rust to read, and makes it zero.
    pub(super) room: [u32; 2],
    has_floats: bool,
    is_of_allocator: bool,
    pub(super) result: Taken,
    /// At least one more than there are.
    pub(super) arguments: [Taken; MAX_VALUES + 1],
}

impl Taken {
    fn new(slot: Slot, of: CType, offset: usize) -> Self {
        let mask = u64::MAX >> (64 - of.bits());
        let sign = if of.stored_as() == Type::Signed { mask ^ mask >> 1 } else { 0 };
        let (code, large) = (of.stored_as() as u8, sign | u64::MAX << 48);
        let (head, small_head) =
            (record::value(slot, code, 8, false), record::small_value(slot, code).into());
        Self { head, offset, mask, sign, large, small_head }
    }

    fn code(&self) -> u64 {
        self.head >> 8 & 0xff
    }
}

fn is_float(of: CType) -> bool {
    matches!(of.stored_as(), Type::F32 | Type::F64)
}

impl Described {
    /// Lays the values out as the System V ABI does.
    pub fn new(id: u32, signature: &Signature, is_of_allocator: bool) -> Self {
        let mut integers = [
            offset_of!(Passing, rdi),
            offset_of!(Passing, rsi),
            offset_of!(Passing, rdx),
            offset_of!(Passing, rcx),
            offset_of!(Passing, r8),
            offset_of!(Passing, r9),
        ]
        .into_iter();
        let mut floats = (offset_of!(Passing, floats)..).step_by(8).take(8);
        let mut on_stack = (size_of::<Passing>()..).step_by(8);
        let places = signature.arguments.iter().take(MAX_ARGUMENTS).map(|&(_, of)| {
            let register = if is_float(of) { floats.next() } else { integers.next() };
            (of, register.or_else(|| on_stack.next()).unwrap_or_default())
        });
        let mut arguments = [Taken::default(); MAX_VALUES + 1];
        for ((of, offset), index) in
            places.chain([(CType::POINTER, offset_of!(Passing, caller))]).zip(0..)
        {
            arguments[usize::from(index)] =
                Taken::new(Slot { is_result: false, index }, of, offset);
        }
        let result = signature.result.map_or(Taken::default(), |of| {
            let offset =
                if is_float(of) { offset_of!(Passing, floats) } else { offset_of!(Passing, rax) };
            Taken::new(Slot { is_result: true, index: 0 }, of, offset)
        });
        let room = |all: &[Taken]| {
            let has_text = all.iter().any(|it| it.code() == code::STR);
            if has_text { 0 } else { (FIRST_VALUE_WORDS - 2 * all.len()) as u32 }
        };
        Self {
            key: id << ID_SHIFT,
            room: [room(&arguments), room(&[result])],
            has_floats: signature.arguments.iter().any(|it| is_float(it.1)),
            is_of_allocator,
            result,
            arguments,
        }
    }

    pub fn hook(&'static self) -> Hook {
        // SAFETY: this object is pinned before anything is patched, and the code makes the call.
        Hook::Divert(unsafe { Trampoline::new(divert) }, std::ptr::from_ref(self) as usize)
    }
}

/// One entry or exit of an import.
#[derive(Clone, Copy)]
pub struct Passage(*const Passing);

impl Passage {
    /// # Safety
    /// `address` is from a fast path of an import, which waits for as long as this is used.
    pub unsafe fn new(address: usize) -> Self {
        Self(address as *const Passing)
    }

    fn word(self, offset: usize) -> u64 {
        // SAFETY: the offset is within the `Passing`, or of an argument on the stack above it.
        unsafe { self.0.byte_add(offset).cast::<u64>().read_volatile() }
    }

    /// The stack pointer that its frame keeps.
    pub fn stack(self) -> u32 {
        // SAFETY: the trampoline pushed it.
        unsafe { (*self.0).stack }
    }

    /// Shows `use_them` its arguments, or its result if it has one.
    pub fn with_values(self, is_result: bool, use_them: &dyn Fn(&[Value])) {
        // SAFETY: the trampoline pushed it, from a hook.
        let described = unsafe { (*self.0).described };
        let all =
            if is_result { std::slice::from_ref(&described.result) } else { &described.arguments };
        let all = all.split(|it| it.head == 0).next().unwrap_or_default();
        let values: [Value; MAX_VALUES] = std::array::from_fn(|at| {
            let Some(taken) = all.get(at) else { return Value::new(code::UNIT, 0) };
            let word =
                ((self.word(taken.offset) & taken.mask) ^ taken.sign).wrapping_sub(taken.sign);
            if taken.code() != code::STR {
                return Value::new(taken.code(), word.into());
            }
            // SAFETY: the function is about to read it, or has just returned it. One byte more shows
            // whether it is cut.
            let text = unsafe { os::checked_text(word as usize, MAX_VALUE_BYTES + 1) };
            text.map_or(Value::new(code::POINTER, word.into()), |it| Value::borrowed(code::STR, it))
        });
        if let Some(values @ [_, ..]) = values.get(..all.len()) {
            use_them(values);
        }
    }
}

/// The stack pointer that a frame keeps, for a sled of the compiler's that stands at `stack`. The
/// function may have been jumped to by an import, whose frame must then lie outside its own.
///
/// # Safety
/// A return address lies there.
pub unsafe fn stack_at_edge(stack: usize) -> u32 {
    // SAFETY: the caller's promise.
    let returns_to = unsafe { *(stack as *const usize) };
    (stack - 1 - 8 * usize::from(is_return_from_import(returns_to))) as u32
}

/// Whether `address` is one that an import's trampoline has put in the place of a return address.
pub fn is_return_from_import(address: usize) -> bool {
    address.wrapping_sub(divert as *const () as usize) < CODE_BYTES
}

#[unsafe(naked)]
pub(super) unsafe extern "C" fn divert() {
    std::arch::naked_asm!(
        include_str!("import.s"),
        enter = sym trampoline::import_enter,
        exit = sym trampoline::import_exit,
        start = sym divert,
        bytes = const CODE_BYTES,
        own_mark = const own::MARK,
        plans = sym plan::PLANS,
        id_shift = const ID_SHIFT,
        own_allocations = sym OWN_ALLOCATIONS,
        lost = sym registry::UNBUFFERED_EVENTS,
        query_lost = sym query::thread::LOST,

        link_target = const offset_of!(Link, target),
        link_argument = const offset_of!(Link, argument),
        described_key = const offset_of!(Described, key),
        described_has_floats = const offset_of!(Described, has_floats),
        described_is_of_allocator = const offset_of!(Described, is_of_allocator),

        calls = sym CALLS,
        call_bits = const CALL_BITS,
        multiplier = const 0x61c8_8647,
        probes = const PROBES,
        call_owner = const offset_of!(Call, owner),
        call_return_address = const offset_of!(Call, return_address),
        call_rbx = const offset_of!(Call, rbx),
        call_target = const offset_of!(Call, target),
        call_described = const offset_of!(Call, described),
        call_key = const offset_of!(Call, key),
        call_next_owner = const offset_of!(Call, next_owner),
        call_caller = const offset_of!(Call, caller),

        call_sites = sym CALL_SITES,
        site_bits = const SITE_BITS,
        pads = const PADS,
        site_return_address = const offset_of!(CallSite, return_address),
        site_link = const offset_of!(CallSite, link),
        site_caller = const offset_of!(CallSite, caller),
        site_owner_offset = const offset_of!(CallSite, owner_offset),
    )
}
