//! Has a recording start only when the program's own constructors have run.
//!
//! Constructors may set up the program's allocator, which the runtime tries out. The runtime also takes the first
//! event for a sign that Rust has installed its signal handlers. A linker runs constructors in the order
//! of their objects, and only an object on its command line comes after every crate's.

use luge_analyzer::Processor;
use object::write::{Object, Relocation, Symbol, SymbolSection};
use object::{
    BinaryFormat, Endianness, RelocationEncoding, RelocationFlags, RelocationKind, SectionFlags,
    SectionKind, elf,
};
use object::{SymbolFlags, SymbolKind, SymbolScope};

use crate::Result;

/// Each section with its function in `c/src/lib.rs`. A section with a number comes before those without.
const CONSTRUCTORS: [(&str, &str); 2] =
    [(".init_array.00200", "luge_postpone_start"), (".init_array", "luge_resume_start")];

/// The object file to link last.
pub fn last_object(processor: Processor) -> Result<Vec<u8>> {
    let mut object = Object::new(BinaryFormat::Elf, processor.architecture(), Endianness::Little);
    // Without this section, a linker makes the stack executable.
    object.add_section(Vec::new(), ".note.GNU-stack".into(), SectionKind::Other);
    if processor == Processor::Aarch64 {
        // A program keeps BTI and signed return addresses only if each of its objects allows them.
        let features =
            elf::GNU_PROPERTY_AARCH64_FEATURE_1_BTI | elf::GNU_PROPERTY_AARCH64_FEATURE_1_PAC;
        object.add_elf_gnu_property_u32(elf::GNU_PROPERTY_AARCH64_FEATURE_1_AND, features);
    }
    for (section, function) in CONSTRUCTORS {
        let section = object.add_section(Vec::new(), section.into(), SectionKind::Data);
        object.section_mut(section).flags = SectionFlags::Elf {
            sh_type: elf::SHT_INIT_ARRAY,
            sh_flags: elf::SHF_ALLOC | elf::SHF_WRITE,
        };
        let offset = object.append_section_data(section, &[0; 8], 8);
        let symbol = object.add_symbol(Symbol {
            name: function.into(),
            value: 0,
            size: 0,
            kind: SymbolKind::Text,
            scope: SymbolScope::Linkage,
            weak: false,
            section: SymbolSection::Undefined,
            flags: SymbolFlags::None,
        });
        let flags = RelocationFlags::Generic {
            kind: RelocationKind::Absolute,
            encoding: RelocationEncoding::Generic,
            size: 64,
        };
        object.add_relocation(section, Relocation { offset, symbol, addend: 0, flags })?;
    }
    Ok(object.write()?)
}
