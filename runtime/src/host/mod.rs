//! What the runtime knows of the program that it runs in, and how it tells that program's user of trouble.
#![cfg(all(
    feature = "record",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_endian = "little",
    target_os = "linux",
    not(miri),
    not(luge_off)
))]

pub mod arguments;
pub mod notices;
pub mod program;
pub mod standard_library;
pub mod start_up;
