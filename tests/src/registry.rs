//! Programs and libraries that others wrote, fetched from the registry.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Built, Project, Run, build_folder, tool};

/// Where Cargo has unpacked that version of a package.
pub fn source(name: &str, version: &str) -> PathBuf {
    let project = Project::new(
        "fetch",
        &format!("{name} = {{ version = \"={version}\", default-features = false }}"),
    );
    // It leaves out a package that has no library, but does fetch it.
    project.write("src/lib.rs", "").cargo(&[
        "metadata",
        "--format-version=1",
        "--filter-platform=x86_64-unknown-linux-gnu",
    ]);
    let home = std::env::var_os("CARGO_HOME")
        .map_or_else(|| std::env::home_dir().unwrap().join(".cargo"), PathBuf::from);
    let registries = home.join("registry/src").read_dir().unwrap();
    registries
        .map(|it| it.unwrap().path().join(format!("{name}-{version}")))
        .find(|it| it.is_dir())
        .unwrap()
}

/// A copy of a package that can be built in, outside this workspace.
pub fn copy(name: &str, version: &str) -> PathBuf {
    let copy = std::env::temp_dir().join(format!("luge-{name}-{version}"));
    if !copy.join("Cargo.toml").exists() {
        tool("cp").arg("-rT").arg(source(name, version)).arg(&copy).succeeds();
    }
    copy
}

pub fn ripgrep() -> PathBuf {
    copy("ripgrep", "15.1.0")
}

/// Has `builder`, which is `cargo` or `luge`, build ripgrep as it is published. Returns the folder
/// that Cargo would build in.
pub fn build_ripgrep(mut builder: Command) -> PathBuf {
    let target = build_folder("projects");
    builder
        .current_dir(ripgrep())
        .env("CARGO_TARGET_DIR", &target)
        .env("CARGO_PROFILE_RELEASE_DEBUG", "false");
    builder.args(["build", "--release", "--locked"]).succeeds();
    target
}

/// A real tree of source files.
pub fn tree() -> PathBuf {
    source("libz-sys", "1.1.22")
}

/// `tests/programs/squeeze.c` and zlib, with XRay's sleds: as `ours` with luge's `runtime`, as
/// `llvms` with LLVM's, and as `plain` with neither. Its input is `text`, and `sources` has clang's
/// arguments.
pub fn zlib(runtime: &Path, least_instructions: u32) -> Built {
    let script = format!(
        r#"Z='{}/src/zlib'; cat "$Z"/*.c > text
        set -- "$P/squeeze.c"; for it in adler32 crc32 deflate inffast inflate inftrees trees zutil; do set -- "$@" "$Z/$it.c"; done
        printf "'%s' " -O2 -w -I"$Z" "$@" > sources
        clang-19 @sources -fxray-instrument -fxray-instruction-threshold={least_instructions} -c
        clang-19 *.o -o plain
        clang-19 *.o -fxray-instrument -o llvms
        clang-19 *.o -fuse-ld=lld -u luge_start '{}' -lm -o ours"#,
        tree().display(),
        runtime.display()
    );
    Built::by_script("ours", &script)
}
