//! Whether the loaded code can call a function of the C library.

use crate::object::walk;

/// Whether the program or one of its libraries imports any of `symbols`. A statically linked
/// program lists no imports, and so may call any.
pub fn may_call_any(symbols: &[&str]) -> bool {
    let mut is_imported = false;
    walk(&mut |_, layout| {
        is_imported |= layout.slots().any(|(symbol, ..)| symbols.contains(&symbol.as_str()));
    });
    is_imported || !luge_sys::process::has_loader()
}
