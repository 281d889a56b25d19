//! Builds programs for AArch64 on x86-64, and runs them under qemu-user.

use std::path::{Path, PathBuf};
use std::process::Command;

use luge_tests::{Built, Program, build_folder, tool};

pub const GNU: &str = "aarch64-unknown-linux-gnu";

/// The folder that the environment's `variable` names.
pub fn installed(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set")).into()
}

/// Makes `command`, which is Cargo or runs it, use the toolchain that has the targets for AArch64.
pub fn with_toolchain(mut command: Command) -> Command {
    let programs = installed("LUGE_AARCH64_TOOLCHAIN").join("bin");
    command
        .env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()))
        .env("RUSTC", programs.join("rustc"))
        .env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER", "cc")
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc")
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_MUSL_LINKER", "aarch64-linux-gnu-gcc");
    command
}

/// Builds `tests/programs/NAME.rs` with optimisations, on the crates that the emulated tests use too.
pub fn build(name: &str) -> Built {
    let folder = build_folder("../aarch64/programs/toolbox");
    let (mut cargo, toolbox) =
        (with_toolchain(tool("cargo")), ["-p", "luge-toolbox", "--release", "--target", GNU]);
    let files = luge_tests::crates_built_by(&mut cargo, &folder, &toolbox);
    let rustc = installed("LUGE_AARCH64_TOOLCHAIN").join("bin/rustc");
    let program = Program::new(name).release().compiler(rustc.to_str().unwrap().to_owned().leak());
    program.crates(files).flags(&["--target", GNU, "-Clinker=aarch64-linux-gnu-gcc"]).build()
}

/// Runs the `program` for AArch64, with these `options` for the emulator.
pub fn emulated(options: &[&str], program: &Path) -> Command {
    let mut qemu = tool("qemu-aarch64");
    qemu.args(["-L", "/usr/aarch64-linux-gnu", "-cpu", "neoverse-n1"]).args(options).arg(program);
    qemu.current_dir(program.parent().unwrap());
    qemu
}
