//! Hands each file to the code for its processor, which need not be the one that the command runs on.

mod aarch64;
mod x86_64;

use std::ops::Range;

use luge_format::probe::Detour;

use super::frames::ReturnSlot;
use super::object_code::ObjectCode;
use super::refusal::Refusal;
use super::stretch::{Stretch, Surroundings};
use crate::binary::processor::Processor;

/// Decodes `range`. `slots` are from its unwinding information, if it has any.
pub fn decode(
    code: &ObjectCode,
    range: Range<u64>,
    slots: Option<&[(u64, ReturnSlot)]>,
) -> Stretch {
    match code.processor {
        Processor::X86_64 => x86_64::survey::decode(code, range, slots),
        Processor::Aarch64 => aarch64::survey::decode(code, range, slots),
    }
}

/// How many bytes from a sled's start the patcher may change.
pub fn sled_bytes(code: &ObjectCode) -> u64 {
    match code.processor {
        Processor::X86_64 => x86_64::survey::SLED_BYTES,
        Processor::Aarch64 => aarch64::survey::SLED_BYTES,
    }
}

/// The slot that the code at `address` jumps through at once, as an entry of the procedure linkage table does.
pub fn slot_of_linkage_entry(code: &ObjectCode, address: u64) -> Option<u64> {
    match code.processor {
        Processor::X86_64 => x86_64::survey::slot_of_linkage_entry(code, address),
        Processor::Aarch64 => aarch64::survey::slot_of_linkage_entry(code, address),
    }
}

/// Gives the detour of the function with this code, but for [`Detour::loops_to_entry`].
pub type Planner<'a> = Box<dyn FnMut(Range<u64>) -> Result<Detour, Refusal> + 'a>;

/// The planner of one file's detours, which are to be planned in order of address.
pub fn planner<'a>(code: &'a ObjectCode, around: &'a Surroundings) -> Planner<'a> {
    match code.processor {
        Processor::X86_64 => {
            let mut planner = x86_64::detour::Planner::new(code, around);
            Box::new(move |body| planner.plan(body))
        }
        Processor::Aarch64 => Box::new(|body| aarch64::detour::plan(code, around, body)),
    }
}
