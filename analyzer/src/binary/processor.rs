//! The processors that luge records on. The command reads and builds programs for either, wherever it runs.

use std::path::Path;

use object::read::elf::FileHeader;
use object::{Architecture, LittleEndian, elf};

/// A processor that luge records on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Processor {
    /// x86-64.
    #[default]
    X86_64,
    /// 64-bit Arm.
    Aarch64,
}

impl Processor {
    /// The processor that this command runs on, if that is one of them.
    pub fn of_this_command() -> Option<Self> {
        Self::named(std::env::consts::ARCH)
    }

    /// The processor of the triple `target`, if its programs can be recorded.
    pub fn of_target(target: &str) -> Option<Self> {
        Self::named(target.split('-').next()?).filter(|_| target.contains("-linux-"))
    }

    /// The processor of the ELF file at `path`.
    pub fn of_file(path: &Path) -> Option<Self> {
        let file = object::ReadCache::new(std::fs::File::open(path).ok()?);
        let machine = elf::FileHeader64::<LittleEndian>::parse(&file).ok()?.e_machine(LittleEndian);
        [(elf::EM_X86_64, Self::X86_64), (elf::EM_AARCH64, Self::Aarch64)]
            .into_iter()
            .find_map(|(known, processor)| (known == machine).then_some(processor))
    }

    /// Whether this command runs on another processor.
    pub fn is_foreign(self) -> bool {
        Self::of_this_command() != Some(self)
    }

    fn named(name: &str) -> Option<Self> {
        [Self::X86_64, Self::Aarch64].into_iter().find(|it| it.name() == name)
    }

    /// The first part of the processor's triples.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }

    /// The processor as the `object` crate knows it.
    pub fn architecture(self) -> Architecture {
        match self {
            Self::X86_64 => Architecture::X86_64,
            Self::Aarch64 => Architecture::Aarch64,
        }
    }
}
