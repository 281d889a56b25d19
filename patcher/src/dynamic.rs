//! What a loaded object's dynamic section says: the libraries that it needs, and its slots.
#![allow(unsafe_code)]

use libc::{Elf64_Rela, Elf64_Sym};

use crate::object::Layout;

/// Tags of the dynamic section, from the ELF specification.
const DT_NEEDED: usize = 1;
const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
/// The relocations that fill a slot: one that code reads, and one that the PLT jumps through.
const GLOB_DAT: u32 = 6;
const JUMP_SLOT: u32 = 7;
const STT_FUNC: u8 = 2;
const STT_GNU_IFUNC: u8 = 10;

impl Layout<'_> {
    /// The `T` at `address`, if that lies in the object. Any bits are a `T`.
    fn read<T: Copy>(self, address: u64) -> Option<T> {
        let (range, flags) = self.segment_at(address)?;
        let is_inside = flags & libc::PF_R != 0 && range.end - address >= size_of::<T>() as u64;
        // SAFETY: the segment is mapped and readable. Once the loader lists an object, it changes
        // none of the tables that are read this way.
        is_inside.then(|| unsafe { (address as *const T).read_unaligned() })
    }

    fn text_at(self, address: u64) -> Option<String> {
        let bytes = (address..).map_while(|at| self.read::<u8>(at)).take_while(|&byte| byte != 0);
        String::from_utf8(bytes.collect()).ok()
    }

    /// Each tag with its value.
    fn tags(self) -> impl Iterator<Item = (usize, u64)> {
        let entries = self.segments(libc::PT_DYNAMIC).flat_map(|(range, _)| range.step_by(16));
        entries
            .map_while(move |at| self.read::<[u64; 2]>(at).filter(|it| it[0] != 0))
            .map(|[tag, value]| (tag as usize, value))
    }

    fn tag(self, wanted: usize) -> u64 {
        self.tags().find(|it| it.0 == wanted).map_or(0, |it| it.1)
    }

    /// Where the table of that tag lies. Some loaders add the bias in place.
    fn table(self, tag: usize) -> u64 {
        let value = self.tag(tag);
        if self.segment_at(value).is_some() { value } else { self.bias.wrapping_add(value) }
    }

    /// The names of the libraries that it needs.
    pub fn needed(self) -> impl Iterator<Item = String> {
        let names = self.table(DT_STRTAB);
        self.tags().filter(|it| it.0 == DT_NEEDED).filter_map(move |it| self.text_at(names + it.1))
    }

    /// Each slot for a function: its symbol, its address, and for one that may be bound lazily, the
    /// address of its relocation.
    pub fn slots(self) -> impl Iterator<Item = (String, u64, Option<u64>)> {
        let table = |tag| self.table(tag);
        let entries = |(start, size): (usize, usize)| {
            (table(start)..table(start).saturating_add(self.tag(size)))
                .step_by(size_of::<Elf64_Rela>())
        };
        let (symbols, names) = (table(DT_SYMTAB), table(DT_STRTAB));
        let all = [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)].map(entries);
        all.into_iter().flatten().filter_map(move |at| {
            let Elf64_Rela { r_offset, r_info, .. } = self.read(at)?;
            let kind = Some(r_info as u32).filter(|&it| it == GLOB_DAT || it == JUMP_SLOT)?;
            let symbol: Elf64_Sym =
                self.read(symbols + (r_info >> 32) * size_of::<Elf64_Sym>() as u64)?;
            if kind == GLOB_DAT && !matches!(symbol.st_info & 15, STT_FUNC | STT_GNU_IFUNC) {
                return None;
            }
            let name = self.text_at(names + u64::from(symbol.st_name))?;
            Some((name, self.bias.wrapping_add(r_offset), (kind == JUMP_SLOT).then_some(at)))
        })
    }
}
