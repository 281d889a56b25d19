//! Where the values of an import's call lie, and how they become records.

use core::mem::offset_of;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use luge_format::record::{self, ID_SHIFT, MAX_VALUE_BYTES, Slot, Type};
use luge_sys::peek;

use super::import_registers::{INTEGER_ARGUMENTS, INTEGER_RESULT, SavedRegisters};
use crate::thread::state::FIRST_VALUE_WORDS;
use crate::value::{ImportValues, Value};

/// The most arguments of an import that are recorded.
pub const MAX_IMPORT_ARGUMENTS: usize = 10;
/// The most values that one entry has: the arguments, and the caller's address.
const MAX_VALUES: usize = MAX_IMPORT_ARGUMENTS + 1;

/// How many calls luge itself has made of the C allocator's redirected imports. Those calls are not traced.
pub(super) static OWN_ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

/// How many calls luge itself has made of the C allocator's redirected imports.
pub fn own_allocations() -> u64 {
    OWN_ALLOCATIONS.load(Relaxed)
}

/// The type of an argument or a result.
#[derive(Clone, Copy)]
pub struct ValueType {
    /// How the value is stored.
    pub stored_as: Type,
    /// How many bits of the register belong to the value.
    pub bits: u32,
}

/// Where one value lies, and how it becomes a word: `((bits & mask) ^ sign) - sign`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct ValueSource {
    /// The first word of the value's record; zero if there is no such value.
    pub head: u64,
    /// The value's offset from the start of a [`SavedRegisters`].
    pub offset: usize,
    pub mask: u64,
    pub sign: u64,
    /// A value with none of these bits set is packed into one word, together with `small_head`.
    pub large: u64,
    pub small_head: u64,
}

/// One import or probed function, as its trampoline sees it.
#[repr(C)]
pub struct ImportLayout {
    pub(super) key: u32,
    /// Limits for the arguments and for the result: the fast path stores them only while fewer words of
    /// values are in use. A limit is zero if there is text, which only Rust reads.
    pub(super) room: [u32; 2],
    /// Only a probed function can be without values. Its calls are then like those of the compiler's sleds.
    pub(super) has_values: bool,
    pub(super) has_floats: bool,
    pub(super) is_of_allocator: bool,
    /// Whether a jump back to the function, within one of its calls, is another call. Otherwise the jump is a loop,
    /// or the second half of a call through a PLT.
    pub is_reentry_a_call: bool,
    pub(super) result: ValueSource,
    /// The sources of the arguments. At least one unused source follows them, to end the list.
    pub(super) arguments: [ValueSource; MAX_VALUES + 1],
}

impl ValueSource {
    fn new(slot: Slot, of: ValueType, offset: usize) -> Self {
        let mask = u64::MAX >> (64 - of.bits);
        let sign = if of.stored_as == Type::Signed { mask ^ mask >> 1 } else { 0 };
        let (code, large) = (of.stored_as as u8, sign | u64::MAX << 48);
        let (head, small_head) =
            (record::value(slot, code, 8, false), record::small_value(slot, code).into());
        Self { head, offset, mask, sign, large, small_head }
    }

    fn code(&self) -> u8 {
        (self.head >> 8) as u8
    }
}

fn is_float(of: ValueType) -> bool {
    matches!(of.stored_as, Type::F32 | Type::F64)
}

impl ImportLayout {
    /// The layout of a probed function that records no values.
    pub const fn without_values(id: u32) -> Self {
        const NONE: ValueSource =
            ValueSource { head: 0, offset: 0, mask: 0, sign: 0, large: 0, small_head: 0 };
        Self {
            key: id << ID_SHIFT,
            room: [0; 2],
            has_values: false,
            has_floats: false,
            is_of_allocator: false,
            is_reentry_a_call: false,
            result: NONE,
            arguments: [NONE; MAX_VALUES + 1],
        }
    }

    /// Lays the values out as the C ABI does.
    pub fn new(
        id: u32,
        argument_types: &[ValueType],
        result: Option<ValueType>,
        is_of_allocator: bool,
    ) -> Self {
        let mut integers = INTEGER_ARGUMENTS.into_iter();
        let mut floats = (offset_of!(SavedRegisters, floats)..).step_by(8).take(8);
        let mut on_stack = (size_of::<SavedRegisters>()..).step_by(8);
        let places = argument_types.iter().take(MAX_IMPORT_ARGUMENTS).map(|&of| {
            let register = if is_float(of) { floats.next() } else { integers.next() };
            (of, register.or_else(|| on_stack.next()).unwrap_or_default())
        });
        let mut arguments = [ValueSource::default(); MAX_VALUES + 1];
        for ((of, offset), index) in places
            .chain([(
                ValueType { stored_as: Type::Pointer, bits: usize::BITS },
                offset_of!(SavedRegisters, caller),
            )])
            .zip(0..)
        {
            arguments[usize::from(index)] =
                ValueSource::new(Slot { is_result: false, index }, of, offset);
        }
        let result = result.map_or(ValueSource::default(), |of| {
            let offset =
                if is_float(of) { offset_of!(SavedRegisters, floats) } else { INTEGER_RESULT };
            ValueSource::new(Slot { is_result: true, index: 0 }, of, offset)
        });
        let room = |all: &[ValueSource]| {
            let has_text = all.iter().any(|it| it.code() == Type::Str as u8);
            if has_text { 0 } else { (FIRST_VALUE_WORDS - 2 * all.len()) as u32 }
        };
        Self {
            key: id << ID_SHIFT,
            room: [room(&arguments), room(&[result])],
            has_values: true,
            has_floats: argument_types.iter().copied().any(is_float),
            is_of_allocator,
            is_reentry_a_call: false,
            result,
            arguments,
        }
    }
}

/// One entry or exit of an import.
#[derive(Clone, Copy)]
pub struct ImportEvent(*const SavedRegisters);

impl ImportEvent {
    /// # Safety
    /// `registers` is from a fast path of an import, which waits for as long as the event is used.
    pub unsafe fn new(registers: *const SavedRegisters) -> Self {
        Self(registers)
    }

    fn word(self, offset: usize) -> u64 {
        // SAFETY: the offset is within the `SavedRegisters`, or of an argument on the stack above it.
        unsafe { self.0.byte_add(offset).cast::<u64>().read_volatile() }
    }

    /// The stack pointer that the call's frame keeps.
    pub fn stack(&self) -> u32 {
        // SAFETY: the trampoline pushed this field.
        unsafe { (*self.0).stack }
    }
}

impl ImportValues for ImportEvent {
    fn with(&self, is_result: bool, use_values: &dyn Fn(&[Value])) {
        // SAFETY: the trampoline pushed this field, which it took from a hook.
        let layout = unsafe { &*(*self.0).layout.cast::<ImportLayout>() };
        let all = if is_result { core::slice::from_ref(&layout.result) } else { &layout.arguments };
        let all = all.split(|it| it.head == 0).next().unwrap_or_default();
        let values: [Value; MAX_VALUES] = core::array::from_fn(|at| {
            let Some(source) = all.get(at) else { return Value::word(Type::Unit as u8, 0) };
            let word =
                ((self.word(source.offset) & source.mask) ^ source.sign).wrapping_sub(source.sign);
            if source.code() != Type::Str as u8 {
                return Value::word(source.code(), word);
            }
            // SAFETY: the function is about to read the text, or has just returned it. The extra byte shows
            // whether the text is truncated.
            let text = unsafe { peek::text_at(word as usize, MAX_VALUE_BYTES + 1) };
            text.map_or(Value::word(Type::Pointer as u8, word), Value::text)
        });
        if let Some(values @ [_, ..]) = values.get(..all.len()) {
            use_values(values);
        }
    }
}
