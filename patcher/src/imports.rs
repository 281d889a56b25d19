//! The provider of the slots through which objects call each other's functions.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};

use crate::object::{Demangler, pinned, walk};
use crate::slots::Slot;

/// One object's slot for one function.
pub struct Imported {
    /// As the object spells it.
    pub symbol: String,
    /// Demangled.
    pub name: String,
    pub(crate) slot: Slot,
}

/// Whether the program was linked statically, and so imports nothing.
pub fn is_linked_statically() -> bool {
    let mut has_loader = false;
    walk(&mut |_, layout| has_loader |= layout.segments(libc::PT_INTERP).next().is_some());
    !has_loader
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
