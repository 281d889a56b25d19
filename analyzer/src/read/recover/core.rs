//! What a core dump says of itself.

use std::fs::File;

use object::elf::{ET_CORE, FileHeader64, NT_PRSTATUS};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache};

/// Where `elf_prstatus` has its signal and its thread's id.
const SIGNAL_OFFSET: usize = 12;
const TID_OFFSET: usize = 32;
/// The signals that end a process with a core dump, less the one that a debugger stops it with.
const SIGNALS: [(u8, &str); 9] = [
    (3, "SIGQUIT"),
    (4, "SIGILL"),
    (6, "SIGABRT"),
    (7, "SIGBUS"),
    (8, "SIGFPE"),
    (11, "SIGSEGV"),
    (24, "SIGXCPU"),
    (25, "SIGXFSZ"),
    (31, "SIGSYS"),
];

pub fn is_core(start: &[u8]) -> bool {
    start.starts_with(b"\x7fELF\x02\x01") && start.get(16..18) == Some(&[4, 0])
}

#[derive(Default)]
pub struct Core {
    /// How long the file should be.
    pub bytes: u64,
    /// The thread that took the signal which ended it, and that signal.
    pub fatal_signal: Option<(u32, &'static str)>,
}

impl Core {
    pub fn read(file: &File) -> Option<Self> {
        let data = &ReadCache::new(file);
        let header = FileHeader64::<LittleEndian>::parse(data).ok()?;
        (header.e_type(LittleEndian) == ET_CORE).then_some(())?;
        let segments = header.program_headers(LittleEndian, data).ok()?;
        let ranges = segments.iter().map(|it| it.file_range(LittleEndian)).filter(|it| it.1 > 0);
        let bytes = ranges.map(|(start, len)| start.saturating_add(len)).max()?;
        let fatal_signal = || {
            let mut notes = segments.iter().find_map(|it| it.notes(LittleEndian, data).ok()?)?;
            let is_status = |it: &object::read::elf::Note<_>| {
                it.name() == b"CORE" && it.n_type(LittleEndian) == NT_PRSTATUS
            };
            // The kernel puts that thread first.
            let status = std::iter::from_fn(|| notes.next().ok()?).find(is_status)?.desc();
            let signal = SIGNALS.into_iter().find(|it| status.get(SIGNAL_OFFSET) == Some(&it.0))?;
            Some((u32::from_le_bytes(*status.get(TID_OFFSET..)?.first_chunk()?), signal.1))
        };
        Some(Self { bytes, fatal_signal: fatal_signal() })
    }
}
