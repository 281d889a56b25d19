//! The names of XRay's function ids, from the binary that wrote the log.

use std::fs::File;
use std::path::Path;

use luge_format::xray::{self, ENTRY_BYTES, RELATIVE_VERSION};
use object::read::elf::ElfFile64;
use object::{
    Endianness, Object, ObjectKind, ObjectSection, ObjectSymbol, ObjectSymbolTable, ReadCache,
    RelocationTarget, SectionKind,
};
use rustc_hash::FxHashMap;

use crate::Error;
use crate::binary::symbols::Symbols;

const NO_MAP: &str = "has no `xray_instr_map` section; give the 64-bit program that was built with \
                      `-fxray-instrument` and wrote the log";
const NO_CONTENTS: &str = "has an `xray_instr_map` section that is empty or cut off, as in a debug \
                           file; give the program itself";
const NOT_LINKED: &str =
    "is an object file, whose functions have no ids yet; give the linked program";
const SHARED_LIBRARY: &str = "is a library that was built with `-fxray-shared`, and would give its names \
                              to the program's functions; give the program that wrote the log";
const OLD_VERSION: &str = "has a sled table of version 0 or 1, from before LLVM 11, whose addresses do \
                           not lead to its code; build it with LLVM 11 or later, or leave out `--instr-map`";
const NEW_VERSION: &str = "has a sled table of a version after 2, which this luge cannot read; install \
                           a newer luge, or leave out `--instr-map`";

/// Since LLVM 20, an id has its function in so many bits. The bits above number the libraries that were
/// built with `-fxray-shared`, from 1 in order of loading, and a log does not say which library is which.
const FUNCTION_BITS: u32 = 24;
/// Each such library calls this function of the program's.
const REGISTER_LIBRARY: &str = "__xray_register_dso";

type Binary<'a> = ElfFile64<'a, Endianness, &'a ReadCache<File>>;

/// The name of each id, from 1.
pub struct InstrumentationMap(Vec<String>);

/// Whether the function with this id is in a library that was built with `-fxray-shared`.
pub fn is_in_library(id: u32) -> bool {
    id >> FUNCTION_BITS != 0
}

/// What stands for the name of a function that has none.
pub fn placeholder(id: u32) -> String {
    match id >> FUNCTION_BITS {
        0 => format!("#{id}"),
        library => format!("#{} in library {library}", id % (1 << FUNCTION_BITS)),
    }
}

/// The link address that the loader stores in each field that it relocates, by the field's address.
fn relocated_fields(binary: &Binary) -> FxHashMap<u64, u64> {
    let mut fields = FxHashMap::default();
    for (field, relocation) in binary.dynamic_relocations().into_iter().flatten() {
        let base = match relocation.target() {
            RelocationTarget::Symbol(index) => {
                let symbol = binary.dynamic_symbol_table().map(|it| it.symbol_by_index(index));
                let Some(Ok(symbol)) = symbol else { continue };
                symbol.address()
            }
            _ => 0,
        };
        if !relocation.has_implicit_addend() {
            fields.insert(field, base.wrapping_add_signed(relocation.addend()));
        }
    }
    fields
}

fn is_code(binary: &Binary, address: u64) -> bool {
    let mut code = binary.sections().filter(|section| section.kind() == SectionKind::Text);
    code.any(|section| address.wrapping_sub(section.address()) < section.size())
}

/// Where the function with each id starts. As in XRay's runtime, an entry gets a new id if its function is
/// not that of the entry before.
fn function_addresses(binary: &Binary) -> Result<Vec<u64>, &'static str> {
    let section = binary.section_by_name(xray::SECTION).ok_or(NO_MAP)?;
    let table = section.data().unwrap_or_default();
    if table.is_empty() || !table.len().is_multiple_of(ENTRY_BYTES) {
        return Err(NO_CONTENTS);
    } else if binary.kind() == ObjectKind::Relocatable && section.relocations().next().is_some() {
        return Err(NOT_LINKED);
    }
    let (mut addresses, mut relocated) = (Vec::new(), None);
    for entry in xray::entries(table, section.address()) {
        let mut address = entry.function();
        if entry.version() > RELATIVE_VERSION {
            return Err(NEW_VERSION);
        } else if entry.version() < RELATIVE_VERSION {
            let relocated = relocated.get_or_insert_with(|| relocated_fields(binary));
            address = relocated.get(&entry.function_field()).copied().unwrap_or(address);
            if !is_code(binary, address) {
                return Err(OLD_VERSION);
            }
        }
        addresses.push(address);
    }
    addresses.dedup();
    Ok(addresses)
}

/// Where the function with each id starts, or what is wrong with the file.
fn addresses_in(file: &ReadCache<File>) -> Result<Vec<u64>, &'static str> {
    let binary = Binary::parse(file).map_err(|_| NO_MAP)?;
    if binary.dynamic_symbols().any(|it| it.is_undefined() && it.name() == Ok(REGISTER_LIBRARY)) {
        return Err(SHARED_LIBRARY);
    }
    function_addresses(&binary)
}

impl InstrumentationMap {
    pub fn of(path: &Path) -> Result<Self, Error> {
        let file = File::open(path).map_err(|cause| Error::Read { path: path.into(), cause })?;
        let addresses = addresses_in(&ReadCache::new(file))
            .map_err(|problem| Error::Binary { path: path.into(), problem })?;
        let symbols = Symbols::of(path)?;
        // Each copy of a function has an id of its own, and so its own total.
        let name =
            |address| symbols.unique_name_at(address).unwrap_or_else(|| format!("{address:#x}"));
        Ok(Self(addresses.into_iter().map(name).collect()))
    }

    pub fn name(&self, id: u32) -> Option<&str> {
        self.0.get(id.checked_sub(1)? as usize).map(String::as_str)
    }
}
