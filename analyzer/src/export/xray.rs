//! LLVM XRay's basic log, version 3, for `llvm-xray`.

use std::io::{self, Write};

use object::write::{Object, StandardSection, Symbol, SymbolSection};
use object::{
    Architecture, BinaryFormat, Endianness, SectionKind, SymbolFlags, SymbolKind, SymbolScope,
};

use super::time_order::{self, Encoder};
use super::tracks::Track;
use crate::replay::{Call, Entry};
use crate::trace::CallFilter;
use crate::{Error, Trace};

const SECOND_NS: u64 = 1_000_000_000;
/// Each function takes this much of the map's make-believe code.
const FUNCTION_BYTES: u64 = 16;

struct Basic;

/// A function's id is its index plus one.
fn record(out: &mut Vec<u8>, track: &Track, ns: u64, function: usize, kind: u8) {
    out.extend([0, 0, 0, kind]);
    out.extend((function as u32 + 1).to_le_bytes());
    // `llvm-xray` takes a time of zero for none.
    out.extend(ns.saturating_add(1).to_le_bytes());
    out.extend([track.tid, track.pid, 0, 0].into_iter().flat_map(u32::to_le_bytes));
}

impl Encoder for Basic {
    const WANTS_VALUES: bool = false;
    const IS_WHOLE: bool = true;

    fn enter(&self, out: &mut Vec<u8>, track: &Track, ns: u64, entry: &Entry) {
        record(out, track, ns, entry.symbol.function, 0);
    }

    fn leave(&self, out: &mut Vec<u8>, track: &Track, ns: u64, call: &Call) {
        record(out, track, ns, call.symbol.function, 1);
    }
}

/// Writes the calls and polls that finished, in order of time. The format cannot mark any others.
///
/// # Errors
/// If `out` or a temporary file fails, or the trace's files can no longer be read.
pub fn xray(trace: &Trace, mut out: impl Write) -> Result<(), Error> {
    // The version, the kind, and that the clock is steady; then its rate.
    out.write_all(&[[3, 0, 0, 0, 3, 0, 0, 0], SECOND_NS.to_le_bytes(), [0; 8], [0; 8]].concat())?;
    let finished = CallFilter { is_finished_only: true, ..trace.filter.clone() };
    time_order::write(&trace.with_filter(finished), &Basic, out)
}

/// Writes the ELF file that gives the calls of [`xray`] their names, as `llvm-xray --instr_map=FILE`.
///
/// # Errors
/// If `out` fails.
pub fn xray_instr_map(trace: &Trace, mut out: impl Write) -> Result<(), Error> {
    let mut elf = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    let code = elf.section_id(StandardSection::Text);
    let map = elf.add_section(Vec::new(), b"xray_instr_map".into(), SectionKind::ReadOnlyData);
    let filler = [0; FUNCTION_BYTES as usize];
    elf.append_section_data(code, &filler, 1);
    for name in &trace.names().functions {
        let address = elf.append_section_data(code, &filler, 1);
        elf.add_symbol(Symbol {
            name: luge_format::printable(name).into(),
            value: address,
            size: FUNCTION_BYTES,
            kind: SymbolKind::Text,
            scope: SymbolScope::Dynamic,
            weak: false,
            section: SymbolSection::Section(code),
            flags: SymbolFlags::None,
        });
        // An entry sled, of the version whose addresses are absolute.
        let sled = [address, address, 0, 0].map(u64::to_le_bytes);
        elf.append_section_data(map, sled.as_flattened(), 8);
    }
    out.write_all(&elf.write().map_err(io::Error::other)?)?;
    Ok(out.flush()?)
}
