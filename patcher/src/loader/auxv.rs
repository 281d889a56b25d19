//! What the kernel's auxiliary vector says about the program.

use std::ffi::{CStr, c_char, c_ulong};

/// The value of an entry, or zero if the vector has no such entry.
fn entry(key: c_ulong) -> u64 {
    // SAFETY: `getauxval` accepts any key, and only reads the vector.
    unsafe { libc::getauxval(key) }
}

/// The address of the program's ELF program headers.
pub(super) fn program_headers() -> u64 {
    entry(libc::AT_PHDR)
}

/// The load bias of the dynamic loader itself.
pub(crate) fn loader_bias() -> u64 {
    entry(libc::AT_BASE)
}

/// The path that was given to `execve`.
pub(crate) fn executed_path() -> Option<&'static CStr> {
    let path = entry(libc::AT_EXECFN) as *const c_char;
    // SAFETY: this entry points to a C string on the main stack, which is never freed.
    (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) })
}
