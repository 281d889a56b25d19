//! What a loaded object's dynamic section says: the libraries that it needs, and the slots of its GOT.

use std::mem::offset_of;

use libc::{Elf64_Rela, Elf64_Sym};

use super::layout::Layout;
use crate::arch::{GLOB_DAT, JUMP_SLOT};

/// Tags of the dynamic section, from the ELF specification.
const DT_NULL: usize = 0;
const DT_NEEDED: usize = 1;
const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
/// The types of symbol that are functions.
const STT_FUNC: u8 = 2;
const STT_GNU_IFUNC: u8 = 10;

/// A relocation that puts a function's address in a slot of the GOT.
pub(crate) struct GotRelocation {
    pub symbol: String,
    pub slot_address: u64,
    /// The address of the relocation's own `r_offset` field, if the loader may bind the slot lazily.
    pub lazy_offset_address: Option<u64>,
}

impl Layout<'_> {
    fn word_at(self, address: u64) -> Option<u64> {
        self.read(address).map(u64::from_ne_bytes)
    }

    fn string_at(self, address: u64) -> Option<String> {
        let bytes = (address..)
            .map_while(|at| self.read(at).map(|[byte]| byte))
            .take_while(|&byte| byte != 0);
        String::from_utf8(bytes.collect()).ok()
    }

    /// The tag and value of each entry of the dynamic section.
    fn tags(self) -> impl Iterator<Item = (usize, u64)> {
        let entries = self.segments(libc::PT_DYNAMIC).flat_map(|(range, _)| range.step_by(16));
        entries
            .map_while(move |at| Some((self.word_at(at)? as usize, self.word_at(at + 8)?)))
            .take_while(|&(tag, _)| tag != DT_NULL)
    }

    fn tag(self, wanted: usize) -> u64 {
        self.tags().find(|it| it.0 == wanted).map_or(0, |it| it.1)
    }

    /// The live address of the table that `tag` points to. Some loaders have added the bias already.
    fn table(self, tag: usize) -> u64 {
        let value = self.tag(tag);
        if self.segment_at(value).is_some() { value } else { self.bias().wrapping_add(value) }
    }

    /// The names of the libraries that the object needs directly.
    pub(super) fn needed_libraries(self) -> impl Iterator<Item = String> {
        let names = self.table(DT_STRTAB);
        self.tags()
            .filter(|it| it.0 == DT_NEEDED)
            .filter_map(move |it| self.string_at(names + it.1))
    }

    /// The relocation of each GOT slot that is for a function.
    pub fn got_relocations(self) -> impl Iterator<Item = GotRelocation> {
        let table = |tag| self.table(tag);
        let entries = |(start, size): (usize, usize)| {
            (table(start)..table(start).saturating_add(self.tag(size)))
                .step_by(size_of::<Elf64_Rela>())
        };
        let (symbols, names) = (table(DT_SYMTAB), table(DT_STRTAB));
        let all = [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)].map(entries);
        all.into_iter().flatten().filter_map(move |at| {
            let info = self.word_at(at + offset_of!(Elf64_Rela, r_info) as u64)?;
            let kind = Some(info as u32).filter(|&it| it == GLOB_DAT || it == JUMP_SLOT)?;
            let symbol = symbols + (info >> 32) * size_of::<Elf64_Sym>() as u64;
            let [symbol_info] = self.read(symbol + offset_of!(Elf64_Sym, st_info) as u64)?;
            if kind == GLOB_DAT && !matches!(symbol_info & 15, STT_FUNC | STT_GNU_IFUNC) {
                return None;
            }
            let name = self.read(symbol + offset_of!(Elf64_Sym, st_name) as u64)?;
            let offset_address = at + offset_of!(Elf64_Rela, r_offset) as u64;
            Some(GotRelocation {
                symbol: self.string_at(names + u64::from(u32::from_ne_bytes(name)))?,
                slot_address: self.bias().wrapping_add(self.word_at(offset_address)?),
                lazy_offset_address: (kind == JUMP_SLOT).then_some(offset_address),
            })
        })
    }
}
