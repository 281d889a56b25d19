//! Joins the compiled runtime to a Rust program. `luge build` compiles this crate for each program that it
//! links, with that program's standard library.
#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

// The file is a link into the runtime, so that a package of the command holds it too.
mod standard_library;

use standard_library::{StandardLibrary, THIS_COPY};

unsafe extern "C" {
    safe fn luge_set_standard_library(library: &'static StandardLibrary);
}

extern "C" fn start() {
    luge_set_standard_library(&THIS_COPY);
}

/// This constructor comes before the runtime's own, which has no number. Whoever links a `staticlib` asks
/// for its symbol, as nothing else leads to the runtime. The function has no such name, since another
/// library's would then take its place.
#[used]
#[unsafe(link_section = ".init_array.00200")]
#[unsafe(export_name = "luge_rust_start")]
static START: extern "C" fn() = start;
