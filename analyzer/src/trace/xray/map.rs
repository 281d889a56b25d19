//! The names of XRay's function ids, from the binary that wrote the log.

use std::fs::File;
use std::path::Path;

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSymbol, ReadCache, SymbolKind};
use rustc_hash::FxHashMap;

use super::field;
use crate::Error;

const ENTRY_BYTES: usize = 32;
const NO_MAP: &str = "has no `xray_instr_map` section; give the 64-bit program that was built with \
                      `-fxray-instrument` and wrote the log";

/// The name of each id, from 1.
pub struct InstrumentationMap(Vec<String>);

fn demangle(symbol: &str) -> String {
    let of_rust = rustc_demangle::try_demangle(symbol).ok().map(|it| format!("{it:#}"));
    // Rust's older mangling is a part of C++'s, and always ends in a hash.
    let of_rust = of_rust.filter(|_| symbol.starts_with("_R") || symbol.contains("17h"));
    let of_cpp = || {
        cpp_demangle::Symbol::new(symbol).ok().filter(|_| symbol.starts_with("_Z"))?.demangle().ok()
    };
    of_rust.or_else(of_cpp).unwrap_or_else(|| symbol.into())
}

fn names(file: &ReadCache<File>) -> Option<Vec<String>> {
    let binary = ElfFile64::<Endianness, _>::parse(file).ok()?;
    let section = binary.section_by_name("xray_instr_map")?;
    let entries = section.data().ok()?.as_chunks::<ENTRY_BYTES>().0.iter();
    let function = |(entry, place): (&[u8; ENTRY_BYTES], u64)| {
        let is_relative = entry[18] >= 2;
        let base = section.address().wrapping_add(place * ENTRY_BYTES as u64 + 8);
        field(entry, 8, 8).wrapping_add(if is_relative { base } else { 0 })
    };
    let mut addresses: Vec<_> = entries.zip(0..).map(function).collect();
    addresses.dedup();
    let symbols =
        binary.dynamic_symbols().chain(binary.symbols()).filter(|it| it.kind() == SymbolKind::Text);
    let symbols: FxHashMap<_, _> =
        symbols.filter_map(|it| Some((it.address(), it.name().ok()?))).collect();
    let name =
        |address| symbols.get(&address).map_or_else(|| format!("{address:#x}"), |it| demangle(it));
    Some(addresses.into_iter().map(name).collect())
}

impl InstrumentationMap {
    pub fn of(path: &Path) -> Result<Self, Error> {
        let file = File::open(path).map_err(|cause| Error::Read { path: path.into(), cause })?;
        names(&ReadCache::new(file))
            .map(Self)
            .ok_or(Error::Binary { path: path.into(), problem: NO_MAP })
    }

    pub fn name(&self, id: u32) -> Option<&str> {
        self.0.get(id.checked_sub(1)? as usize).map(String::as_str)
    }
}
