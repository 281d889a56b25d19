#![no_main]

#[path = "../tests/tests/damage/exercise.rs"]
mod exercise;

use std::sync::LazyLock;

static FILE: LazyLock<tempfile::NamedTempFile> = LazyLock::new(|| {
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap();
    tempfile::NamedTempFile::new().unwrap()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // One view at a time is many times faster. Neither format gives this byte a meaning at the start.
    let view = usize::from(bytes.get(31).copied().unwrap_or(0)) % exercise::VIEWS.len();
    exercise::take_views(FILE.path(), &exercise::resealed(bytes), &exercise::VIEWS[view..=view]);
});
