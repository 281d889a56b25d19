//! What only the file of a program or library says: where its XRay table is, and its symbols.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::abi::{PT_LOAD, SHT_NOBITS, STB_LOCAL, STB_WEAK, STT_FILE, STT_FUNC};
use elf::endian::LittleEndian;
use elf::section::SectionHeader;

use crate::symbol::{self, Compiled, CppDemangler, Named, SourceFile};
pub use crate::text::hex;
use crate::xray::Instrumented;
use crate::{sites, xray};

const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// An ELF file.
pub struct Binary(ElfStream<LittleEndian, File>);

/// An entry of a file's symbol table.
pub struct Symbol<'a> {
    /// The name, still mangled.
    pub name: &'a [u8],
    /// The link addresses that the symbol covers.
    pub range: Range<u64>,
    /// Whether the symbol names code.
    pub is_function: bool,
    /// Whether the symbol is weak.
    pub is_weak: bool,
    /// The source file that it was compiled from, if it is local and the table says.
    pub source_file: Option<SourceFile<'a>>,
}

/// What the symbols say of one function.
#[derive(Clone, Debug)]
pub struct NamedFunction {
    /// The function's name.
    pub named: Named,
    /// The size of the function's code; zero if the size is not known.
    pub size: u64,
}

/// The places where gdb looks for the debug file of the file at `path`. Its `build_id` is in hexadecimal,
/// and `debug_link` is what its section `.gnu_debuglink` holds.
pub fn debug_file_paths(path: &Path, build_id: &str, debug_link: Option<&[u8]>) -> Vec<PathBuf> {
    let mut paths = vec![PathBuf::from(format!("{}.debug", path.display()))];
    if let Some((first, rest)) = build_id.split_at_checked(2) {
        paths.push(format!("{DEBUG_FOLDER}/.build-id/{first}/{rest}.debug").into());
    }
    let name = debug_link.and_then(|link| link.split(|&byte| byte == 0).next());
    if let Some((name, folder)) = name.map(String::from_utf8_lossy).zip(path.parent()) {
        let mirror = PathBuf::from(format!("{DEBUG_FOLDER}{}", folder.display()));
        paths.extend([folder, &folder.join(".debug"), &mirror].map(|it| it.join(&*name)));
    }
    paths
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

    /// The bytes of the section called `name`. A debug file has the headers of most sections, and no more.
    pub fn contents(&mut self, name: &str) -> Option<&[u8]> {
        let section = self.section(name).filter(|it| it.sh_type != SHT_NOBITS)?;
        Some(self.0.section_data(&section).ok()?.0)
    }

    /// The file's GNU build id; empty if the file has none.
    pub fn build_id(&mut self) -> Vec<u8> {
        self.contents(".note.gnu.build-id").and_then(sites::build_id).unwrap_or_default().into()
    }

    /// The link addresses of the segments that a loader maps.
    pub fn loaded_segments(&self) -> Vec<Range<u64>> {
        let loaded = self.0.segments().iter().filter(|segment| segment.p_type == PT_LOAD);
        loaded.map(|it| it.p_vaddr..it.p_vaddr.saturating_add(it.p_memsz)).collect()
    }

    /// The link addresses of its XRay table.
    pub fn xray_table(&mut self) -> Option<Range<u64>> {
        let section = self.section(xray::SECTION).filter(|it| it.sh_size > 0)?;
        Some(section.sh_addr..section.sh_addr.checked_add(section.sh_size)?)
    }

    /// Shows `visit` each symbol that it defines: all, or if it is stripped those that it exports.
    pub fn symbols<'a>(&'a mut self, visit: &mut dyn FnMut(Symbol<'a>)) {
        let is_stripped = self.section(".symtab").is_none();
        let tables =
            if is_stripped { self.0.dynamic_symbol_table() } else { self.0.symbol_table() };
        let Ok(Some((symbols, names))) = tables else { return };
        // The local symbols of each source file follow a symbol that names the file.
        let mut source_file = None;
        for (index, symbol) in symbols.iter().enumerate().filter(|(_, it)| !it.is_undefined()) {
            let name = names.get_raw(symbol.st_name as usize).unwrap_or_default();
            if symbol.st_symtype() == STT_FILE {
                let name = str::from_utf8(name).ok().and_then(|path| path.rsplit('/').next());
                source_file =
                    name.filter(|it| !it.is_empty()).map(|name| SourceFile { name, index });
                continue;
            }
            visit(Symbol {
                name,
                range: symbol.st_value..symbol.st_value.saturating_add(symbol.st_size),
                is_function: symbol.st_symtype() == STT_FUNC,
                is_weak: symbol.st_bind() == STB_WEAK,
                source_file: source_file.filter(|_| symbol.st_bind() == STB_LOCAL),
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
        let link = self.contents(".gnu_debuglink").map(<[u8]>::to_vec);
        let places = debug_file_paths(path, &hex(&build_id), link.as_deref());
        let matching = |path: &PathBuf| {
            let mut other = Self::new(open(path)?)?;
            let is_it = other.build_id() == build_id && other.xray_table() == table;
            (is_it && other.section(".symtab").is_some()).then_some(other)
        };
        places.iter().find_map(matching).unwrap_or(self)
    }

    /// Names `functions`, which are in order of address. One that has no symbol gets `None`.
    pub fn name_functions(
        &mut self,
        functions: &[Instrumented],
        of_cpp: CppDemangler,
    ) -> Vec<Option<NamedFunction>> {
        let mut compiled = vec![Compiled::default(); functions.len()];
        let mut sizes = vec![0; functions.len()];
        // Of several symbols for one function the last is the best, as global ones follow local ones.
        self.symbols(&mut |Symbol { name, range, is_function, is_weak, source_file }| {
            if is_function
                && let Ok(place) = functions.binary_search_by_key(&range.start, |it| it.start)
                && let Ok(symbol) = str::from_utf8(name)
            {
                compiled[place] =
                    Compiled { symbol, source_file, is_weak, body: functions[place].body };
                sizes[place] = sizes[place].max(range.end - range.start);
            }
        });
        let has_symbol: Vec<_> = compiled.iter().map(|it| !it.symbol.is_empty()).collect();
        compiled.retain(|it| !it.symbol.is_empty());
        let mut names = symbol::name_all(&compiled, of_cpp).into_iter();
        let function = |(has_symbol, size): (bool, u64)| {
            let named = if has_symbol { names.next() } else { None }?;
            Some(NamedFunction { named, size })
        };
        has_symbol.into_iter().zip(sizes).map(function).collect()
    }
}
