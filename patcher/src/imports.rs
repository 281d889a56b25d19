//! The provider of the slots through which objects call each other's functions.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};

use libc::{Elf64_Rela, Elf64_Sym};

use crate::object::{Demangler, Layout, pinned, walk};
use crate::slots::Slot;

/// Tags of the dynamic section, from the ELF specification.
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

/// One object's slot for one function.
pub struct Imported {
    /// As the object spells it.
    pub symbol: String,
    /// Demangled.
    pub name: String,
    pub(crate) slot: Slot,
}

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

    /// Each slot for a function: its symbol, its address, and for one that may be bound lazily, the
    /// address of its relocation.
    fn slots(self) -> impl Iterator<Item = (String, u64, Option<u64>)> {
        let mut tags = [0; DT_JMPREL + 1];
        for at in self.segments(libc::PT_DYNAMIC).flat_map(|(range, _)| range.step_by(16)) {
            let Some([tag @ (1..), value]) = self.read::<[u64; 2]>(at) else { break };
            if let Some(known) = tags.get_mut(tag as usize) {
                *known = value;
            }
        }
        // Some loaders add the bias in place.
        let table = move |tag: usize| {
            if self.segment_at(tags[tag]).is_some() {
                tags[tag]
            } else {
                self.bias.wrapping_add(tags[tag])
            }
        };
        let entries = |(start, size): (usize, usize)| {
            (table(start)..table(start).saturating_add(tags[size])).step_by(size_of::<Elf64_Rela>())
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

/// The slots, in every loaded object, of the functions that are `wanted` by symbol and name. It keeps
/// those objects loaded for good. Takes the loader's lock.
pub fn imports(wanted: &dyn Fn(&str, &str) -> bool) -> Vec<Imported> {
    // SAFETY: it only reads the auxiliary vector.
    let loader = unsafe { libc::getauxval(libc::AT_BASE) };
    let mut all: Vec<(CString, Vec<String>)> = Vec::new();
    walk(&mut |path, layout| {
        if path.is_empty() || layout.bias != loader {
            all.push((path.into(), layout.slots().map(|it| it.0).collect()));
        }
    });
    let demangler = Demangler::of(c"");
    all.retain(|(_, symbols)| symbols.iter().any(|it| wanted(it, &demangler.name(it))));
    let mut found = Vec::new();
    for object in pinned(&|path: &CStr, _| all.iter().any(|it| *it.0 == *path)) {
        for (symbol, address, relocation) in object.layout.slots() {
            let name = demangler.name(&symbol);
            if wanted(&symbol, &name) {
                let slot = Slot::new(object.layout, address, relocation);
                found.extend(slot.map(|slot| Imported { symbol, name, slot }));
            }
        }
    }
    found
}
