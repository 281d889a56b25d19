//! What is particular to AArch64. `.ci/aarch64/emulate` runs the other tests for it too.

#[cfg(target_arch = "x86_64")]
mod cross;
#[cfg(target_arch = "x86_64")]
mod instructions;
#[cfg(target_arch = "aarch64")]
mod native;
#[cfg(target_arch = "x86_64")]
mod toolchain;
