//! The runtime's sources, which `build.rs` embeds in this program.

use std::fs;
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use crate::Result;

#[derive(Hash)]
struct SourceFile {
    /// The path from the root of the workspace.
    path: &'static str,
    bytes: &'static [u8],
}

static FILES: &[SourceFile] = include!(concat!(env!("OUT_DIR"), "/source_files.rs"));

/// With LTO, the runtime and its standard library become one object, with next to no global symbols.
const PROFILE: &str = r#"
    members = ["c"]
    [profile.luge]
    inherits = "release"
    opt-level = 3
    debug = false
    debug-assertions = false
    overflow-checks = false
    strip = "debuginfo"
    lto = "fat"
    panic = "unwind"
"#;

fn find(path: &str) -> Option<&'static SourceFile> {
    FILES.iter().find(|file| file.path == path)
}

/// A hash that tells one copy of the sources from another.
pub fn version() -> u64 {
    rustc_hash::FxBuildHasher.hash_one(FILES)
}

/// The header of the runtime for C.
pub fn c_header() -> &'static [u8] {
    find("c/src/luge.h").map_or(&[], |file| file.bytes)
}

/// The text of the module that gives tokio's tasks their sleds.
pub fn task_sleds() -> String {
    let text = |name: &str| {
        String::from_utf8_lossy(find(&format!("tasks/{name}.rs")).map_or(&[], |file| file.bytes))
    };
    let module = |name: &str| format!("mod {name} {{\n{}}}\n", text(name));
    let mut source = format!("{}\n{}{}", text("mod"), module("future"), module("site"));
    for processor in ["x86_64", "aarch64"] {
        source += &format!("#[cfg(target_arch = \"{processor}\")]\n{}", module(processor));
    }
    source
}

/// Writes into `folder` the crate that joins the runtime to a Rust program, and returns its root.
pub fn unpack_rust_start(folder: &Path) -> Result<PathBuf> {
    for file in FILES.iter().filter(|file| file.path.starts_with("c/src/")) {
        file.unpack(folder)?;
    }
    Ok(folder.join("c/src/rust_start.rs"))
}

/// Writes all the sources into `folder`, as a workspace with the profile `luge`.
pub fn unpack(folder: &Path) -> Result {
    FILES.iter().try_for_each(|file| file.unpack(folder))
}

impl SourceFile {
    fn unpack(&self, folder: &Path) -> Result {
        let path = folder.join(self.path);
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        if path.ends_with("Cargo.toml") {
            return Ok(fs::write(path, trim_manifest(str::from_utf8(self.bytes)?)?)?);
        }
        Ok(fs::write(path, self.bytes)?)
    }
}

/// Removes from a manifest what only the whole repository has.
fn trim_manifest(manifest: &str) -> Result<String> {
    let mut manifest: Table = manifest.parse()?;
    manifest.remove("dev-dependencies");
    if let Some(Value::Table(workspace)) = manifest.get_mut("workspace") {
        if let Some(Value::Table(dependencies)) = workspace.get_mut("dependencies") {
            dependencies.iter_mut().for_each(|(_, dependency)| use_registry_if_absent(dependency));
        }
        let mut overrides: Table = PROFILE.parse()?;
        workspace.remove("default-members");
        workspace.extend(overrides.remove_entry("members"));
        manifest.extend(overrides);
    }
    Ok(manifest.to_string())
}

/// Has Cargo fetch a crate of luge's that is not embedded, as in a command built from a package.
fn use_registry_if_absent(dependency: &mut Value) {
    if let Value::Table(dependency) = dependency
        && let Some(Value::String(folder)) = dependency.get("path")
        && find(&format!("{folder}/Cargo.toml")).is_none()
    {
        dependency.remove("path");
    }
}
