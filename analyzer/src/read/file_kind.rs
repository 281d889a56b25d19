//! Tells the files that luge reads apart by their first bytes.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use luge_format::block::{HEADER_BYTES, MAGIC};
use object::elf::{ELFMAG, ET_DYN, ET_EXEC};

use super::{recover, xray};

/// Where an ELF header has the type of its file.
const ELF_TYPE_OFFSET: usize = 16;

/// A kind of file that luge reads.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// A recording, a snapshot or a crash dump.
    Trace,
    /// The rings of a process that runs or has died.
    RingFile,
    /// The memory of a process, from the kernel or `gcore`.
    CoreDump,
    /// A log of LLVM XRay's.
    XRayLog,
    /// A program or a shared library.
    Program,
}

impl FileKind {
    /// The kind of the regular file at `path`, if it has one of these kinds. A file that cannot be
    /// read, or whose start is damaged, is judged by its extension.
    pub fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        if !metadata.is_file() || metadata.len() == 0 {
            return None;
        }
        let mut start = Vec::new();
        if let Ok(file) = File::open(path) {
            let _ = file.take(HEADER_BYTES as u64).read_to_end(&mut start);
        }
        Self::by_content(&start).or_else(|| Self::by_extension(path))
    }

    fn by_content(start: &[u8]) -> Option<Self> {
        if start.starts_with(&MAGIC) {
            Some(if recover::is_image(start) { Self::RingFile } else { Self::Trace })
        } else if recover::is_image(start) {
            Some(Self::CoreDump)
        } else if xray::is_xray_log(start) {
            Some(Self::XRayLog)
        } else if start.starts_with(&ELFMAG) {
            let elf_type = u16::from_le_bytes(*start.get(ELF_TYPE_OFFSET..)?.first_chunk()?);
            [ET_EXEC.0, ET_DYN.0].contains(&elf_type).then_some(Self::Program)
        } else {
            None
        }
    }

    fn by_extension(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()? {
            "luge" => Some(Self::Trace),
            "ring" => Some(Self::RingFile),
            _ => None,
        }
    }

    /// The kind's name, as a message has it.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Trace => "a trace",
            Self::RingFile => "a ring file",
            Self::CoreDump => "a core dump",
            Self::XRayLog => "a log of XRay's",
            Self::Program => "a program or library",
        }
    }
}
