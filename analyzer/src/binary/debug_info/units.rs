//! The compilation units of a build, and the functions that they describe.

use gimli::{AttributeValue, DwAt, DwTag, EndianSlice, LittleEndian, UnitOffset, UnitRef};
use rayon::prelude::*;

use super::DebugInfo;

pub(super) type Bytes<'a> = EndianSlice<'a, LittleEndian>;
pub(super) type Unit<'a> = UnitRef<'a, Bytes<'a>>;
pub(super) type Entry<'a> = gimli::DebuggingInformationEntry<Bytes<'a>>;

/// A function's entry may refer to its abstract instance, and that to its declaration. Damaged
/// entries could refer to each other without end.
const MAX_REFERENCES: usize = 4;

/// All compilation units of a build.
pub(crate) struct Units<'a> {
    dwarf: gimli::Dwarf<Bytes<'a>>,
    /// In order of their offsets in `.debug_info`.
    units: Vec<gimli::Unit<Bytes<'a>>>,
}

/// A `DW_TAG_subprogram`: a function's code, its declaration, or what its inlined copies share.
pub(crate) struct Subprogram<'a> {
    units: &'a Units<'a>,
    unit: Unit<'a>,
    entry: Entry<'a>,
}

/// The part of the sorted `addresses` that lies in `range`.
pub(super) fn within(addresses: &[u64], range: gimli::Range) -> &[u64] {
    // A linker moves the code that it has discarded to address zero, where it would seem to cover others.
    if range.begin == 0 {
        return &[];
    }
    let from_start = &addresses[addresses.partition_point(|&it| it < range.begin)..];
    &from_start[..from_start.partition_point(|&it| it < range.end)]
}

/// Shows `visit` each entry of `unit` that has this `tag`, outer ones first, up to any damage.
pub(super) fn for_each_entry<'a>(unit: Unit<'a>, tag: DwTag, mut visit: impl FnMut(Entry<'a>)) {
    let mut walk = || -> gimli::Result<()> {
        // Most entries are types and variables, which the raw cursor skips without decoding them.
        let mut entries = unit.entries_raw(None)?;
        while !entries.is_empty() {
            let offset = entries.next_offset();
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            entries.skip_attributes(abbreviation.attributes())?;
            if abbreviation.tag() == tag {
                visit(unit.entry(offset)?);
            }
        }
        Ok(())
    };
    _ = walk();
}

impl<'a> Units<'a> {
    pub fn of(debug_info: &'a DebugInfo) -> Self {
        let dwarf = debug_info.sections.borrow(|bytes| Bytes::new(bytes, LittleEndian));
        let (mut cursor, mut headers) = (dwarf.units(), Vec::new());
        while let Ok(Some(header)) = cursor.next() {
            headers.push(header);
        }
        let units = headers.into_par_iter().filter_map(|header| dwarf.unit(header).ok()).collect();
        Self { dwarf, units }
    }

    /// Calls `read`, on all processors, with each unit that holds code at any of the sorted `addresses`,
    /// and with those of them that it holds. Returns all the results, in the order of the units.
    pub(super) fn read_units<T: Send>(
        &'a self,
        addresses: &[u64],
        read: impl Fn(Unit<'a>, &[u64]) -> Vec<T> + Sync,
    ) -> Vec<T> {
        let read_unit = |unit: &'a gimli::Unit<Bytes<'a>>| {
            let unit = unit.unit_ref(&self.dwarf);
            let mut held = Vec::new();
            if let Ok(mut ranges) = unit.unit_ranges() {
                while let Ok(Some(range)) = ranges.next() {
                    held.extend(within(addresses, range));
                }
            }
            held.sort_unstable();
            if held.is_empty() { Vec::new() } else { read(unit, &held) }
        };
        self.units.par_iter().flat_map_iter(read_unit).collect()
    }

    /// Shows `visit` each subprogram of `unit`, with the one of the sorted `addresses` that it starts at.
    pub(super) fn for_each_subprogram(
        &'a self,
        unit: Unit<'a>,
        addresses: &[u64],
        mut visit: impl FnMut(&Subprogram<'a>, Option<u64>),
    ) {
        for_each_entry(unit, gimli::DW_TAG_subprogram, |entry| {
            let subprogram = Subprogram { units: self, unit, entry };
            visit(&subprogram, subprogram.start_among(addresses));
        });
    }

    /// What `pick` makes of the subprograms of the units that hold code at any of the sorted `addresses`.
    /// `pick` is also given the address that a subprogram starts at, if that is one of them.
    pub fn pick_subprograms<T: Send>(
        &'a self,
        addresses: &[u64],
        pick: impl Fn(&Subprogram<'a>, Option<u64>) -> Option<T> + Sync,
    ) -> Vec<T> {
        self.read_units(addresses, |unit, held| {
            let mut picked = Vec::new();
            self.for_each_subprogram(unit, held, |it, start| picked.extend(pick(it, start)));
            picked
        })
    }

    /// The entry that a `reference` in `unit` leads to. After LTO, that may be in another unit.
    fn follow(
        &'a self,
        unit: Unit<'a>,
        reference: AttributeValue<Bytes<'a>>,
    ) -> Option<(Unit<'a>, UnitOffset)> {
        match reference {
            AttributeValue::UnitRef(offset) => Some((unit, offset)),
            AttributeValue::DebugInfoRef(offset) => {
                let after = self.units.partition_point(|it| it.header.offset().0 <= offset.0);
                let unit = self.units[..after].last()?;
                Some((unit.unit_ref(&self.dwarf), offset.to_unit_offset(&unit.header)?))
            }
            _ => None,
        }
    }
}

impl<'a> Subprogram<'a> {
    fn start_among(&self, addresses: &[u64]) -> Option<u64> {
        // A function whose cold part lies apart has several ranges.
        let mut ranges = self.unit.die_ranges(&self.entry).ok()?;
        while let Some(range) = ranges.next().ok()? {
            if addresses.binary_search(&range.begin).is_ok() {
                return Some(range.begin);
            }
        }
        None
    }

    /// The value of the attribute `name`, from this entry or else from those that it completes, with
    /// the unit that gives the value its meaning.
    pub(super) fn attribute(&self, name: DwAt) -> Option<(Unit<'a>, AttributeValue<Bytes<'a>>)> {
        let mut unit = self.unit;
        let mut referred = None;
        for _ in 0..=MAX_REFERENCES {
            let entry = referred.as_ref().unwrap_or(&self.entry);
            if let Some(value) = entry.attr_value(name) {
                return Some((unit, value));
            }
            let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
            let reference = origin.or_else(|| entry.attr_value(gimli::DW_AT_specification))?;
            let (next_unit, offset) = self.units.follow(unit, reference)?;
            unit = next_unit;
            referred = Some(unit.entry(offset).ok()?);
        }
        None
    }

    fn text(&self, name: DwAt) -> Option<&'a [u8]> {
        let (unit, value) = self.attribute(name)?;
        Some(unit.attr_string(value).ok()?.slice())
    }

    /// The function's name with no path, such as `parse<u8>` or `{async_fn#0}`.
    pub fn name(&self) -> Option<&'a [u8]> {
        self.text(gimli::DW_AT_name)
    }

    /// The function's mangled symbol.
    pub fn linkage_name(&self) -> Option<&'a [u8]> {
        self.text(gimli::DW_AT_linkage_name)
    }
}
