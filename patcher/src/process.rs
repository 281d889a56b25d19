//! Facts about the loaded objects, which need no patcher.

use luge_format::process::Loaded;

use crate::loader::{Object, for_each_object, pin_objects};

/// The program's GNU build id, which is empty if it has none.
pub fn build_id() -> Vec<u8> {
    let mut found = Vec::new();
    for_each_object(&mut |name, layout| {
        found.extend(if name.is_empty() { layout.build_id() } else { &[] });
    });
    found
}

/// Every object that is loaded now.
pub fn loaded() -> Vec<Loaded> {
    let (program, mut all) = (std::env::current_exe().unwrap_or_default(), Vec::new());
    for_each_object(&mut |path, layout| {
        let path = if path.is_empty() { program.to_string_lossy() } else { path.to_string_lossy() };
        let (build_id, code) = (layout.build_id().into(), layout.code_span().unwrap_or_default());
        all.push(Loaded { path: path.into(), build_id, bias: layout.bias(), code });
    });
    all
}

/// How many objects the process has ever loaded. This does not wait for a library's constructor.
pub fn loads() -> u64 {
    let mut loads = 0;
    for_each_object(&mut |_, layout| loads = layout.loads());
    loads
}

/// Whether `address` lies in the program's own file, and not in a shared library.
pub fn is_in_program(address: usize) -> bool {
    let mut found = false;
    for_each_object(&mut |name, layout| {
        found |= name.is_empty() && layout.segment_at(address as u64).is_some();
    });
    found
}

/// Keeps the object that holds `address` loaded for good, and returns it. Takes the loader's lock.
pub fn pin_object_at(address: usize) -> Option<Object> {
    pin_objects(&|_, layout| layout.segment_at(address as u64).is_some()).pop()
}

/// Whether the program was linked statically, and so imports nothing.
pub fn is_linked_statically() -> bool {
    let mut has_loader = false;
    for_each_object(&mut |_, layout| {
        has_loader |= layout.segments(libc::PT_INTERP).next().is_some()
    });
    !has_loader
}

/// Whether the program or one of its libraries imports any of `symbols`. A statically linked
/// program lists no imports, and so may call any.
pub fn may_call_any(symbols: &[&str]) -> bool {
    let mut is_imported = false;
    for_each_object(&mut |_, layout| {
        is_imported |= layout.got_relocations().any(|it| symbols.contains(&it.symbol.as_str()));
    });
    is_imported || !luge_sys::process::has_loader()
}
