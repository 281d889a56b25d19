//! Makes of the runtime's static library one that a Rust program can link beside its own standard library.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use object::LittleEndian as LE;
use object::elf::{FileHeader64, SHT_SYMTAB, STB_GLOBAL, STB_WEAK, Sym64};
use object::read::elf::{FileHeader, SectionHeader, Sym};

use crate::Result;

/// Makes weak each global symbol that the ELF object in `bytes` defines. A few symbols of the standard
/// library stay global even under LTO, and the program defines them too. They hold no state.
fn weaken_symbols(bytes: &mut [u8]) -> Result {
    let sections = FileHeader64::<LE>::parse(&*bytes)?.sections(LE, &*bytes)?;
    let table = sections.iter().find(|section| section.sh_type(LE) == SHT_SYMTAB);
    let (start, len) = table.and_then(|it| it.file_range(LE)).ok_or("its object has no symbols")?;
    let table = &mut bytes[start as usize..][..len as usize];
    let symbols = object::pod::slice_from_all_bytes_mut::<Sym64<LE>>(table);
    for symbol in symbols.map_err(|()| "its table of symbols is damaged")? {
        if symbol.st_bind() == STB_GLOBAL && !symbol.is_undefined(LE) {
            symbol.set_st_info(STB_WEAK, symbol.st_type());
        }
    }
    Ok(())
}

/// Writes to `output` an archive with the one object of `library` that LTO made. The others are the
/// compiler's built-in functions, which the program has.
pub fn extract_for_rust(library: &Path, output: &Path) -> Result {
    let mut archive = ar::Archive::new(File::open(library)?);
    while let Some(member) = archive.next_entry() {
        let (mut member, mut bytes) = (member?, Vec::new());
        if member.header().identifier().starts_with(b"luge_c") {
            member.read_to_end(&mut bytes)?;
            weaken_symbols(&mut bytes)?;
            // Under its first name, `rustc` would take the object for a crate's output, and want its
            // bitcode.
            let name = b"luge.o".to_vec();
            let header = ar::Header::new(name.clone(), bytes.len() as u64);
            let mut builder = ar::GnuBuilder::new(File::create(output)?, vec![name]);
            return Ok(builder.append(&header, &*bytes)?);
        }
    }
    Err("its library has no object of luge's".into())
}
