#![no_main]

#[path = "../tests/tests/queries/exercise.rs"]
mod exercise;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    str::from_utf8(bytes).map(exercise::run_source).ok();
    exercise::run_bytes(bytes);
});
