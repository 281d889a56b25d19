#![no_main]

#[path = "../tests/tests/damage/exercise.rs"]
mod exercise;

use std::sync::LazyLock;

static FILE: LazyLock<tempfile::NamedTempFile> = LazyLock::new(|| {
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap();
    tempfile::NamedTempFile::new().unwrap()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| _ = exercise::exercise(FILE.path(), &exercise::resealed(bytes)));
