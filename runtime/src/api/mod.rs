//! What programs call, and the constructor that reads `LUGE_OPTIONS`.

pub(crate) mod constructor;
#[cfg(feature = "record")]
pub(crate) mod handler;
#[macro_use]
pub(crate) mod messages;
#[cfg(feature = "record")]
pub(crate) mod recording;
#[cfg(feature = "record")]
#[cfg_attr(
    all(
        any(target_arch = "x86_64", target_arch = "aarch64"),
        target_endian = "little",
        target_os = "linux",
        not(miri),
        not(luge_off)
    ),
    path = "supported.rs"
)]
#[cfg_attr(
    not(all(
        any(target_arch = "x86_64", target_arch = "aarch64"),
        target_endian = "little",
        target_os = "linux",
        not(miri),
        not(luge_off)
    )),
    path = "unsupported.rs"
)]
pub(crate) mod runtime;
