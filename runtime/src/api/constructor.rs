//! The constructor of an object that has sleds, or the runtime.

/// The constructor of an object that has the runtime and no sleds. An object with sleds lists `init` again.
#[cfg(all(
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_endian = "little",
    target_os = "linux",
    not(miri),
    not(luge_off)
))]
#[used]
#[allow(unsafe_code)]
#[unsafe(link_section = ".init_array")]
static INIT: extern "C" fn() = init;

/// Runs, once or more, when the program starts or a library is loaded.
#[doc(hidden)]
pub extern "C" fn init() {
    #[cfg(all(
        any(target_arch = "x86_64", target_arch = "aarch64"),
        target_endian = "little",
        target_os = "linux",
        not(miri),
        not(luge_off)
    ))]
    if !crate::sleds::arch::peer::announce_object() {
        #[cfg(feature = "record")]
        super::runtime::start_from_environment();
    }
}
