//! Finds the file that holds a build's debug information, and loads its sections.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use gimli::{DwarfSections, EndianSlice, LittleEndian, SectionId};
use luge_format::binary::{debug_file_paths, hex};
use luge_format::sites;
use object::elf::{FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, SectionHeader};
use object::{CompressedData, CompressionFormat, LittleEndian as LE, ReadCache};

/// A trace may name any file, so these bound what is read on its word.
const MAX_SECTIONS: usize = 1 << 16;
const MAX_NOTE_BYTES: u64 = 4096;
const MAX_DWARF_BYTES: u64 = 2 << 30;

/// The sections that describe functions. The others, such as variables' locations, are never read.
const NEEDED_SECTIONS: [SectionId; 9] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

/// The DWARF sections of one build, in memory and decompressed.
pub(crate) struct DebugInfo {
    pub(super) sections: DwarfSections<Vec<u8>>,
}

/// Where a section's bytes lie in its file, and how many they are once decompressed.
struct Section {
    name: Vec<u8>,
    offset: u64,
    stored_bytes: u64,
    format: CompressionFormat,
    bytes: u64,
}

/// An ELF file of which only the section headers have been read.
struct ElfFile {
    file: File,
    sections: Vec<Section>,
}

impl Section {
    /// Returns `None` if the section has no bytes in the file, as most of a debug file's do not.
    fn new(name: &[u8], header: &SectionHeader64<LE>, file: &ReadCache<File>) -> Option<Self> {
        let (offset, bytes) = header.file_range(LE)?;
        let (name, format) = (name.to_vec(), CompressionFormat::None);
        let Some((compression, offset, stored_bytes)) = header.compression(LE, file).ok()? else {
            return Some(Self { name, offset, stored_bytes: bytes, format, bytes });
        };
        let format = match compression.ch_type.get(LE) {
            object::elf::ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
            object::elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
            _ => CompressionFormat::Unknown,
        };
        Some(Self { name, offset, stored_bytes, format, bytes: compression.ch_size.get(LE) })
    }

    /// The most memory that reading the section takes.
    fn memory_bytes(&self) -> u64 {
        match self.format {
            CompressionFormat::None => self.bytes,
            _ => self.bytes.saturating_add(self.stored_bytes),
        }
    }
}

impl ElfFile {
    fn open(path: &Path) -> Option<Self> {
        // Opening a pipe would block, and so would reading some files of `/proc`, which have no length.
        path.metadata().ok().filter(|it| it.is_file() && it.len() > 0)?;
        let cache = ReadCache::new(File::open(path).ok()?);
        let header = FileHeader64::<LE>::parse(&cache).ok().filter(|it| it.endian().is_ok())?;
        if header.shnum(LE, &cache).ok()? as usize > MAX_SECTIONS {
            return None;
        }
        let table = header.sections(LE, &cache).ok()?;
        let mut sections = Vec::new();
        for section in table.iter() {
            sections.extend(Section::new(table.section_name(LE, section).ok()?, section, &cache));
        }
        Some(Self { file: cache.into_inner(), sections })
    }

    fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|it| it.name == name.as_bytes())
    }

    fn read(&self, section: &Section) -> Option<Vec<u8>> {
        let mut file = &self.file;
        if section.offset.checked_add(section.stored_bytes)? > file.metadata().ok()?.len() {
            return None;
        }
        let mut stored = Vec::new();
        stored.try_reserve_exact(section.stored_bytes.try_into().ok()?).ok()?;
        file.seek(SeekFrom::Start(section.offset)).ok()?;
        file.take(section.stored_bytes).read_to_end(&mut stored).ok()?;
        if section.format == CompressionFormat::None {
            return Some(stored);
        }
        let (format, uncompressed_size) = (section.format, section.bytes);
        Some(CompressedData { format, data: &stored, uncompressed_size }.decompress().ok()?.into())
    }

    fn read_note(&self, name: &str) -> Option<Vec<u8>> {
        self.read(self.section(name).filter(|it| it.memory_bytes() <= MAX_NOTE_BYTES)?)
    }

    /// In hexadecimal.
    fn build_id(&self) -> Option<String> {
        sites::build_id(&self.read_note(".note.gnu.build-id")?).map(hex)
    }

    fn debug_info(&self) -> Option<DebugInfo> {
        self.section(SectionId::DebugInfo.name())?;
        let mut room_bytes = MAX_DWARF_BYTES;
        let load = |id: SectionId| {
            let section = self.section(id.name()).filter(|_| NEEDED_SECTIONS.contains(&id));
            let Some(section) = section else { return Ok(Vec::new()) };
            room_bytes = room_bytes.checked_sub(section.memory_bytes()).ok_or(())?;
            self.read(section).ok_or(())
        };
        DwarfSections::load(load).ok().map(|sections| DebugInfo { sections })
    }
}

/// The file at `path`, and then the places where gdb would look for its debug file.
fn candidate_paths(path: &Path, build_id: &str) -> Vec<PathBuf> {
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    let link = ElfFile::open(&path).and_then(|file| file.read_note(".gnu_debuglink"));
    [vec![path.clone()], debug_file_paths(&path, build_id, link.as_deref())].concat()
}

impl DebugInfo {
    /// The debug information of the build that was at `path` when it was recorded. The file there may
    /// since have been built again, so only one with the same `build_id` is used.
    pub fn of_build(path: &Path, build_id: &str) -> Option<Self> {
        // The id comes from a trace, and becomes a part of a path.
        if build_id.is_empty() || !build_id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return None;
        }
        candidate_paths(path, build_id).iter().find_map(|candidate| {
            let file = ElfFile::open(candidate)?;
            (file.build_id()? == build_id).then(|| file.debug_info())?
        })
    }

    /// Whether any name holds `text`. This is far quicker than a walk through the entries.
    pub fn has_text(&self, text: &str) -> bool {
        let names = self.sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian)).debug_str;
        memchr::memmem::find(gimli::Section::reader(&names), text.as_bytes()).is_some()
    }

    /// The debug information of whichever build is at `path` now.
    pub fn of_file(path: &Path) -> Option<Self> {
        let file = ElfFile::open(path)?;
        match file.build_id() {
            Some(build_id) => Self::of_build(path, &build_id),
            None => file.debug_info(),
        }
    }
}
