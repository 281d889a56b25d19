//! The file and line of the function that starts at an address.
//!
//! The line table alone would not do: the first instruction of an optimised function often belongs to
//! code that was inlined there, from another file.

use std::sync::Arc;

use gimli::AttributeValue;
use rustc_hash::FxHashMap;

use super::units::{Bytes, Unit, for_each_entry, within};
use super::{DebugInfo, Subprogram, Units};
use crate::binary::SourceLine;

/// No real path is longer.
const MAX_PATH_BYTES: usize = 4096;

/// The paths that have been put together so far, by unit and index, so that functions share them.
#[derive(Default)]
struct Paths(FxHashMap<(usize, u64), Option<Arc<str>>>);

impl Paths {
    /// Returns `None` for line zero, which stands for code that has no line.
    fn source_line(&mut self, unit: Unit, file: u64, line: u64) -> Option<SourceLine> {
        let line = u32::try_from(line).ok().filter(|&line| line > 0)?;
        let known = self.0.entry((unit.header.offset().0, file));
        Some(SourceLine { file: known.or_insert_with(|| path(unit, file)).clone()?, line })
    }
}

/// The path of the file with this `index`. A file's name is relative to its folder, and that to the
/// folder in which the compiler ran, unless either is absolute.
fn path(unit: Unit, index: u64) -> Option<Arc<str>> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    // Folder 0 is the one in which the compiler ran.
    let folder = match file.directory(header).filter(|_| file.directory_index() != 0) {
        Some(folder) => Some(unit.attr_string(folder).ok()?),
        None => None,
    };
    let name = unit.attr_string(file.path_name()).ok()?;
    let mut path = String::new();
    for part in [unit.comp_dir, folder, Some(name)].into_iter().flatten() {
        if part.starts_with(b"/") {
            path.clear();
        } else if !path.is_empty() && !path.ends_with('/') {
            path.push('/');
        }
        if path.len() + part.len() > MAX_PATH_BYTES {
            return None;
        }
        path += &part.to_string_lossy();
    }
    Some(path.into())
}

fn file_index(value: AttributeValue<Bytes>) -> Option<u64> {
    match value {
        AttributeValue::FileIndex(index) => Some(index),
        other => other.udata_value(),
    }
}

/// The lines that have been found in one unit.
struct UnitLines<'a> {
    unit: Unit<'a>,
    paths: Paths,
    found: FxHashMap<u64, SourceLine>,
}

impl UnitLines<'_> {
    fn declaration(&mut self, subprogram: &Subprogram) -> Option<SourceLine> {
        let (unit, file) = subprogram.attribute(gimli::DW_AT_decl_file)?;
        let (_, line) = subprogram.attribute(gimli::DW_AT_decl_line)?;
        self.paths.source_line(unit, file_index(file)?, line.udata_value()?)
    }

    /// Gives each function that starts with inlined code the line at which it calls that code.
    /// Returns the others of the sorted `addresses`.
    fn add_inlined_calls(&mut self, addresses: &[u64]) -> Vec<u64> {
        let mut call_lines = FxHashMap::default();
        for_each_entry(self.unit, gimli::DW_TAG_inlined_subroutine, |entry| {
            let Ok(mut ranges) = self.unit.die_ranges(&entry) else { return };
            let file = entry.attr_value(gimli::DW_AT_call_file).and_then(file_index);
            let line = entry.attr_value(gimli::DW_AT_call_line).and_then(|it| it.udata_value());
            while let Ok(Some(range)) = ranges.next() {
                for &address in within(addresses, range) {
                    // The first entry is the outermost, whose call is in the function itself.
                    call_lines.entry(address).or_insert(file.zip(line));
                }
            }
        });
        let mut others = Vec::new();
        for &address in addresses {
            match call_lines.get(&address) {
                Some(&Some((file, line))) => self.add(address, file, line),
                Some(None) => {}
                None => others.push(address),
            }
        }
        others
    }

    /// Gives each function the first row of the line table at its address.
    fn add_first_rows(&mut self, addresses: &[u64]) {
        let Some(program) = self.unit.line_program.clone() else { return };
        let mut rows = program.rows();
        let mut sequence_start = None;
        while let Ok(Some((_, row))) = rows.next_row() {
            let is_discarded = *sequence_start.get_or_insert(row.address()) == 0;
            if row.end_sequence() {
                sequence_start = None;
            } else if !is_discarded && addresses.binary_search(&row.address()).is_ok() {
                self.add(row.address(), row.file_index(), row.line().map_or(0, u64::from));
            }
        }
    }

    fn add(&mut self, address: u64, file: u64, line: u64) {
        if let Some(source) = self.paths.source_line(self.unit, file, line) {
            self.found.entry(address).or_insert(source);
        }
    }
}

fn lines_in_unit<'a>(
    units: &'a Units<'a>,
    unit: Unit<'a>,
    addresses: &[u64],
) -> Vec<(u64, SourceLine)> {
    let mut lines = UnitLines { unit, paths: Paths::default(), found: FxHashMap::default() };
    let mut has_subprograms = false;
    units.for_each_subprogram(unit, addresses, |subprogram, start| {
        has_subprograms = true;
        if let Some(start) = start
            && let Some(source) = lines.declaration(subprogram)
        {
            lines.found.entry(start).or_insert(source);
        }
    });
    // Code that was compiled with line tables alone has no declarations.
    let mut undeclared = addresses.to_vec();
    undeclared.retain(|address| !lines.found.contains_key(address));
    // If all entries are in a `.dwo` file, nothing here tells inlined code from a function's own.
    let describes_inlining = has_subprograms || unit.dwo_id.is_none();
    if !undeclared.is_empty() && describes_inlining {
        let starting_with_own_code = lines.add_inlined_calls(&undeclared);
        lines.add_first_rows(&starting_with_own_code);
    }
    lines.found.into_iter().collect()
}

impl DebugInfo {
    /// The file and line of each function that starts at one of these link addresses, if it has any.
    pub fn source_lines(&self, addresses: &[u64]) -> FxHashMap<u64, SourceLine> {
        let mut addresses = addresses.to_vec();
        addresses.sort_unstable();
        addresses.dedup();
        let units = Units::of(self);
        let lines = units.read_units(&addresses, |unit, held| lines_in_unit(&units, unit, held));
        lines.into_iter().collect()
    }
}
