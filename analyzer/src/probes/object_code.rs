//! What a loader sees of a program or library.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::ops::Range;
use std::path::Path;

use object::elf::{PF_X, PT_INTERP, PT_LOAD};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{
    LittleEndian as LE, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, ReadCache,
    RelocationTarget,
};

use crate::Error;
use crate::binary::processor::Processor;

const NOT_ELF: &str = "is not a program or shared library for x86-64 or AArch64 Linux";

/// A loaded segment, as far as the file holds it.
pub struct Segment {
    pub address: u64,
    pub file_offset: u64,
    pub bytes: Vec<u8>,
    pub is_code: bool,
}

impl Segment {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address + self.bytes.len() as u64
    }
}

/// Addresses are link addresses.
#[derive(Default)]
pub struct ObjectCode {
    pub processor: Processor,
    pub segments: Vec<Segment>,
    pub build_id: Vec<u8>,
    /// The loader that a dynamically linked program asks for.
    pub interpreter: Option<String>,
    /// The addresses of each function that the file exports, in all its versions. One that is chosen at run time, as
    /// `memcpy` is, has none.
    pub exports: BTreeMap<String, BTreeSet<u64>>,
    /// The exported functions that are chosen at run time in any of their versions.
    pub chosen_at_run_time: BTreeSet<String>,
    /// The symbol that each slot of the global offset table is for.
    pub slots: BTreeMap<u64, String>,
    pub section_names: Vec<String>,
    pub(super) unwinding_table: Range<u64>,
}

type Elf<'a> = ElfFile64<'a, LE, &'a ReadCache<File>>;

impl ObjectCode {
    pub fn of(path: &Path) -> Result<Self, Error> {
        let file = File::open(path).map_err(|cause| Error::Read { path: path.into(), cause })?;
        Processor::of_file(path)
            .and_then(|processor| Self::read(&ReadCache::new(file), processor))
            .ok_or(Error::Binary { path: path.into(), problem: NOT_ELF })
    }

    fn read(file: &ReadCache<File>, processor: Processor) -> Option<Self> {
        let elf = Elf::parse(file).ok()?;
        let mut code = Self {
            processor,
            build_id: elf.build_id().ok()?.unwrap_or_default().into(),
            ..Self::default()
        };
        for header in elf.elf_program_headers() {
            let (address, kind) = (header.p_vaddr(LE), header.p_type(LE));
            if kind == PT_LOAD {
                let bytes = header.data(LE, file).ok()?.to_vec();
                address.checked_add(bytes.len() as u64).filter(|&end| end < 1 << 48)?;
                let is_code = header.p_flags(LE).contains(PF_X);
                code.segments.push(Segment {
                    address,
                    file_offset: header.p_offset(LE),
                    bytes,
                    is_code,
                });
            } else if kind == PT_INTERP {
                code.interpreter =
                    Some(String::from_utf8_lossy(header.interpreter(LE, file).ok()??).into());
            }
        }
        code.section_names = elf.sections().filter_map(|it| Some(it.name().ok()?.into())).collect();
        if let Some(section) = elf.section_by_name(".eh_frame") {
            code.unwinding_table =
                section.address()..section.address().checked_add(section.size())?;
        }
        code.read_dynamic_symbols(&elf);
        Some(code)
    }

    fn read_dynamic_symbols(&mut self, elf: &Elf) {
        for symbol in elf
            .dynamic_symbols()
            .filter(|it| !it.is_undefined() && it.kind() == object::SymbolKind::Text)
        {
            let name = symbol.name().unwrap_or_default();
            self.exports.entry(name.into()).or_default().insert(symbol.address());
            if symbol.elf_symbol().st_type() != object::elf::STT_FUNC {
                self.chosen_at_run_time.insert(name.into());
            }
        }
        for name in &self.chosen_at_run_time {
            self.exports.insert(name.clone(), BTreeSet::new());
        }
        let (Some(symbols), Some(relocations)) =
            (elf.dynamic_symbol_table(), elf.dynamic_relocations())
        else {
            return;
        };
        for (address, relocation) in relocations {
            if let RelocationTarget::Symbol(index) = relocation.target()
                && let Ok(name) = symbols.symbol_by_index(index).and_then(|it| it.name())
            {
                self.slots.insert(address, name.into());
            }
        }
    }

    /// The bytes from `address` to the end of its segment; empty if the file has none there.
    pub fn bytes_from(&self, address: u64) -> &[u8] {
        let segment = self.segments.iter().find(|it| it.range().contains(&address));
        segment.map_or(&[], |it| &it.bytes[(address - it.address) as usize..])
    }

    /// The bytes in `range`, or as many of the first as its segment has.
    pub fn bytes(&self, range: Range<u64>) -> &[u8] {
        let bytes = self.bytes_from(range.start);
        &bytes[..bytes.len().min(range.end.saturating_sub(range.start) as usize)]
    }

    /// Whether the file has this `text` among its constants. Luge's runtime is known by the variables that it reads.
    pub fn mentions(&self, text: &str) -> bool {
        self.segments.iter().any(|it| memchr::memmem::find(&it.bytes, text.as_bytes()).is_some())
    }

    /// Whether the program asks for the loader of another C library than glibc.
    pub fn uses_other_c_library(&self) -> bool {
        self.interpreter.as_ref().is_some_and(|loader| !loader.contains("ld-linux"))
    }

    /// Whether the file is `libluge.so`.
    pub fn is_luges_library(&self) -> bool {
        self.exports.contains_key("luge_listen")
            && self.exports.keys().all(|it| it.starts_with("luge_"))
    }

    pub fn code_segments(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.is_code)
    }
}
