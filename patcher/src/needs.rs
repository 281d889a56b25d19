//! Whether the loaded code can call a function of the C library.
#![allow(unsafe_code)]

use crate::object::walk;

/// Whether the program or one of its libraries imports any of `symbols`. A statically linked
/// program lists no imports, and so may call any.
pub fn may_call_any(symbols: &[&str]) -> bool {
    // SAFETY: it only reads the auxiliary vector.
    let has_loader = unsafe { libc::getauxval(libc::AT_BASE) } != 0;
    let mut is_imported = false;
    walk(&mut |_, layout| {
        is_imported |= layout.slots().any(|(symbol, ..)| symbols.contains(&symbol.as_str()));
    });
    is_imported || !has_loader
}
