//! Whether tracing the C library's allocator shows what the program's Rust code allocates.
#![allow(unsafe_code)]

use std::hint::black_box;

use luge_format::filter::Glob;
use luge_format::import::Import;

use luge_recorder::arch::own_allocations;
use luge_sys::arch::own_mark;

use crate::host::{program, start_up};

/// The imports through which Rust's default allocator works.
pub const C_FUNCTIONS: [&str; 4] = ["malloc", "calloc", "realloc", "free"];

pub const BYPASSED: &str = "the program has its own `#[global_allocator]`, which does not call `malloc`, \
    so these imports miss what its Rust code allocates. The command follows mimalloc and jemalloc, if the program \
    has its symbols. For another, trace its `alloc` with `#[luge::instrument_sled(args(size = layout.size()))]`";

/// Whether `work`, which is luge's own code, calls one of the [`C_FUNCTIONS`] that is redirected.
/// There is no answer if `work` got no memory.
fn calls_an_import(work: extern "C" fn() -> bool) -> Option<bool> {
    let before = own_allocations();
    work().then(|| own_allocations() != before)
}

/// Whether the global allocator can be used. In a library for C, the allocator may be waiting for its host to
/// set it up, unless the runtime shares the allocator and so is using it already.
fn is_ready() -> bool {
    let is_in_rust_program =
        start_up::has_resumed() && luge_patcher::is_in_program((is_ready as *const ()).addr());
    is_in_rust_program || program::shares_standard_library()
}

/// If tracing `imports` will test the global allocator, lets the allocator set itself up first. It would
/// otherwise do so as luge's own code, and any thread that it starts would never be traced.
pub fn prepare_for(imports: &[Import]) {
    let is_of_allocator =
        |import: &Import| C_FUNCTIONS.iter().any(|name| Glob::new(&import.glob).matches(name));
    if imports.iter().any(is_of_allocator) && is_ready() {
        own_mark::without_mark(|| _ = (program::standard_library().use_allocator)());
    }
}

extern "C" fn use_c_allocator() -> bool {
    // SAFETY: each pointer is from that allocator or null, and is given back once.
    unsafe {
        libc::free(black_box(libc::realloc(black_box(libc::malloc(16)), 32)));
        libc::free(black_box(libc::calloc(1, 16)));
    }
    true
}

/// Whether some of the [`C_FUNCTIONS`] are redirected, and the global allocator calls none of those.
pub fn is_bypassed() -> bool {
    is_ready()
        && calls_an_import(use_c_allocator) == Some(true)
        && calls_an_import(program::standard_library().use_allocator) == Some(false)
}
