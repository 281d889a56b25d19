//! Finds the place in a function where the jump to its stub goes: its first instruction after any landing pad.

use std::ops::Range;

use luge_format::aarch64::{INSTRUCTION_BYTES, Instruction};
use luge_format::probe::{Detour, NOMINAL_DISTANCE};

use super::moving::Moved;
use super::survey::{instructions, is_landing_pad};
use crate::probes::object_code::ObjectCode;
use crate::probes::refusal::Refusal;
use crate::probes::stretch::Surroundings;

/// Turns `paciasp` into `autiasp`, and `pacibsp` into `autibsp`.
const AUTHENTICATE_BIT: u32 = 0x80;

/// The detour of the function whose code is `body`.
pub fn plan(code: &ObjectCode, around: &Surroundings, body: Range<u64>) -> Result<Detour, Refusal> {
    let (entry, mut first) = (body.start, instructions(code, body).peekable());
    let pad = first.next_if(|&(_, it)| is_landing_pad(it)).map(|(_, it)| it);
    let (site, replaced) = first.next().ok_or(Refusal::NoRoom)?;
    let end = site + INSTRUCTION_BYTES as u64;
    if around.sleds.has_any(site..end) {
        return Err(Refusal::NoRoom);
    }
    // The trampoline needs the plain return address, and the function then signs the one that it is given.
    let signing = pad.filter(|it| it.signs_return_address());
    let mut moved = Moved::at(entry + NOMINAL_DISTANCE);
    signing.into_iter().for_each(|it| moved.put(it));
    moved.put_in_place_of(site, replaced).ok_or(Refusal::NoRoom)?;
    Ok(Detour {
        entry,
        site,
        jump_bytes: INSTRUCTION_BYTES,
        original: code.bytes(entry..end).into(),
        undo: signing
            .into_iter()
            .flat_map(|it| Instruction(it.0 | AUTHENTICATE_BIT).bytes())
            .collect(),
        moved: moved.code,
        displacements: moved.displacements,
        ..Detour::default()
    })
}
