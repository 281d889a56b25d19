//! Which copy of the standard library is the traced program's.

use std::sync::OnceLock;

use super::standard_library::{StandardLibrary, THIS_COPY};

static OTHER_COPY: OnceLock<&StandardLibrary> = OnceLock::new();

/// Says that the program has this standard library, and not the runtime's. Call this before a recording
/// starts.
#[doc(hidden)]
pub fn set_standard_library(library: &'static StandardLibrary) {
    let _ = OTHER_COPY.set(library);
}

pub fn standard_library() -> &'static StandardLibrary {
    OTHER_COPY.get().copied().unwrap_or(&THIS_COPY)
}

/// Whether the program and the runtime have one standard library, and so one global allocator.
pub fn shares_standard_library() -> bool {
    OTHER_COPY.get().is_none()
}
