//! What only the file of a program or library says: where its XRay table is, and its symbols.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::abi::{SHT_NOBITS, STT_FUNC};
use elf::endian::LittleEndian;
use elf::section::SectionHeader;

use crate::{sites, xray};

const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// An ELF file.
pub struct Binary(ElfStream<LittleEndian, File>);

/// One of its symbols.
pub struct Symbol<'a> {
    /// As it is stored.
    pub name: &'a [u8],
    /// What it covers, at link addresses.
    pub range: Range<u64>,
    /// Whether it is code.
    pub is_function: bool,
}

/// `bytes` as a build id is written.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Binary {
    /// `None` if it is not one, or has lost its end.
    pub fn new(file: File) -> Option<Self> {
        ElfStream::open_stream(file).ok().map(Self)
    }

    /// The header of the section called `name`.
    pub fn section(&mut self, name: &str) -> Option<SectionHeader> {
        self.0.section_header_by_name(name).ok()?.copied()
    }

    /// What that holds. A debug file has the headers of most sections, and no more.
    pub fn contents(&mut self, name: &str) -> Option<&[u8]> {
        let section = self.section(name).filter(|it| it.sh_type != SHT_NOBITS)?;
        Some(self.0.section_data(&section).ok()?.0)
    }

    /// Its GNU build id; empty if it has none.
    pub fn build_id(&mut self) -> Vec<u8> {
        self.contents(".note.gnu.build-id").and_then(sites::build_id).unwrap_or_default().into()
    }

    /// The link addresses of its XRay table.
    pub fn xray_table(&mut self) -> Option<Range<u64>> {
        let section = self.section(xray::SECTION).filter(|it| it.sh_size > 0)?;
        Some(section.sh_addr..section.sh_addr.checked_add(section.sh_size)?)
    }

    /// Shows `visit` each symbol that it defines: all, or if it is stripped those that it exports.
    pub fn symbols(&mut self, visit: &mut dyn FnMut(Symbol)) {
        let is_stripped = self.section(".symtab").is_none();
        let tables =
            if is_stripped { self.0.dynamic_symbol_table() } else { self.0.symbol_table() };
        let Ok(Some((symbols, names))) = tables else { return };
        for symbol in symbols.iter().filter(|it| !it.is_undefined()) {
            visit(Symbol {
                name: names.get_raw(symbol.st_name as usize).unwrap_or_default(),
                range: symbol.st_value..symbol.st_value.saturating_add(symbol.st_size),
                is_function: symbol.st_symtype() == STT_FUNC,
            });
        }
    }

    /// This file, which lies at `path`, or if it is stripped its debug file, wherever gdb would
    /// look for that.
    pub fn with_symbols(mut self, path: &Path, open: &dyn Fn(&Path) -> Option<File>) -> Self {
        if self.section(".symtab").is_some() {
            return self;
        }
        let (build_id, table) = (self.build_id(), self.xray_table());
        let mut places = vec![PathBuf::from(format!("{}.debug", path.display()))];
        if let Some((first, rest)) = hex(&build_id).split_at_checked(2) {
            places.push(format!("{DEBUG_FOLDER}/.build-id/{first}/{rest}.debug").into());
        }
        let link = self.contents(".gnu_debuglink").and_then(|it| it.split(|&it| it == 0).next());
        if let Some((link, folder)) = link.map(String::from_utf8_lossy).zip(path.parent()) {
            let mirror = PathBuf::from(format!("{DEBUG_FOLDER}{}", folder.display()));
            places.extend([folder, &folder.join(".debug"), &mirror].map(|it| it.join(&*link)));
        }
        let matching = |path: &PathBuf| {
            let mut other = Self::new(open(path)?)?;
            let is_it = other.build_id() == build_id && other.xray_table() == table;
            (is_it && other.section(".symtab").is_some()).then_some(other)
        };
        places.iter().find_map(matching).unwrap_or(self)
    }

    /// Gives `name` the symbol of each function for which `place` has a place, with that. Of several
    /// for one function, the last is the best.
    pub fn name_functions(
        &mut self,
        place: &dyn Fn(u64) -> Option<usize>,
        name: &mut dyn FnMut(usize, &str),
    ) {
        // A global symbol always comes after the local ones.
        self.symbols(&mut |symbol| {
            if let Some(place) = place(symbol.range.start).filter(|_| symbol.is_function) {
                name(place, &String::from_utf8_lossy(symbol.name));
            }
        });
    }
}
