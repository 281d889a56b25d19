//! What the survey of a file learns, in terms that suit any processor.

use std::collections::BTreeMap;
use std::ops::Range;

use super::object_code::ObjectCode;

/// What one stretch of code does: a function with unwinding information, or a gap between such.
#[derive(Default)]
pub struct Stretch {
    pub range: Range<u64>,
    pub is_described: bool,
    /// Whether the return address is at the start where a call leaves it.
    pub starts_as_call: bool,
    pub has_unknown_code: bool,
    pub uses_return_address: bool,
    /// Whether the code saves the frame pointer, and whether it instead works with the one that it is given.
    pub has_own_frame: bool,
    pub uses_callers_frame: bool,
    pub uses_red_zone: bool,
    pub loops_to_start: bool,
    /// Whether control may run on past the end.
    pub falls_through: bool,
    pub has_indirect_jump: bool,
    /// Addresses that the code branches to or takes.
    pub references: Vec<u64>,
    /// The addresses that it takes which may be of tables of 32-bit offsets.
    pub tables: Vec<u64>,
    /// Where it jumps to outside itself, and through which slots.
    pub jumps: Vec<u64>,
    pub jump_slots: Vec<u64>,
    /// The runs of nops that control does not run into.
    pub padding: Vec<Range<u64>>,
    pub is_all_padding: bool,
}

/// A set of addresses within the code.
pub struct Addresses {
    start: u64,
    bits: Vec<u64>,
}

impl Addresses {
    pub fn within(code: &ObjectCode) -> Self {
        let start = code.code_segments().map(|it| it.address).min().unwrap_or(0);
        let end = code.code_segments().map(|it| it.range().end).max().unwrap_or(0);
        // Code that is further apart cannot share stubs anyway. Addresses beyond the set count as being in it.
        Self { start, bits: vec![0; (end - start).min(1 << 31).div_ceil(64) as usize] }
    }

    pub fn insert(&mut self, address: u64) {
        let index = address.wrapping_sub(self.start);
        if let Some(word) = self.bits.get_mut((index / 64) as usize) {
            *word |= 1 << (index % 64);
        }
    }

    pub fn has_any(&self, mut range: Range<u64>) -> bool {
        range.any(|address| {
            let index = address.wrapping_sub(self.start);
            self.bits.get((index / 64) as usize).is_none_or(|word| word >> (index % 64) & 1 != 0)
        })
    }
}

/// What the jump at any function's start must respect.
pub struct Surroundings {
    /// Where control may arrive by any way but from the instruction before.
    pub targets: Addresses,
    /// The bytes of sleds, which another provider changes.
    pub sleds: Addresses,
    /// The end of each run of nops that is never executed, by its start.
    pub padding: BTreeMap<u64, u64>,
}
