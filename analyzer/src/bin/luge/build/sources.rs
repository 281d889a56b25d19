//! The copy of the runtime's sources that this program holds.
//!
//! They are links in `sources/`, which a package holds as files. A crate's manifest has another
//! name there, or Cargo would take the folder for a package of its own and leave it out.

use std::fs;
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};

use include_dir::{Dir, File, include_dir};

use crate::Result;

static SOURCES: Dir = include_dir!("$CARGO_MANIFEST_DIR/sources");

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

fn files(folder: &'static Dir) -> Vec<&'static File<'static>> {
    let mut all: Vec<_> = folder.files().chain(folder.dirs().flat_map(files)).collect();
    all.sort_by_key(|it| it.path());
    all
}

/// Tells one copy of the sources from another.
pub fn version() -> u64 {
    rustc_hash::FxBuildHasher
        .hash_one(Vec::from_iter(files(&SOURCES).into_iter().map(File::contents)))
}

/// The header of the runtime for C.
pub fn c_header() -> &'static [u8] {
    SOURCES.get_file("c/src/luge.h").map(File::contents).unwrap_or_default()
}

/// Writes into `folder` the crate that joins the runtime to a Rust program, and returns its root.
pub fn unpack_rust_start(folder: &Path) -> Result<PathBuf> {
    let names = ["c/src/rust_start.rs", "runtime/src/engine/standard_library.rs"];
    for file in names.iter().filter_map(|name| SOURCES.get_file(name)) {
        let path = folder.join(file.path());
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        fs::write(path, file.contents())?;
    }
    Ok(folder.join(names[0]))
}

/// A manifest, less what only the whole repository has.
fn trimmed(manifest: &str) -> Result<String> {
    let (mut manifest, mut ours): (toml::Table, toml::Table) =
        (manifest.parse()?, PROFILE.parse()?);
    manifest.remove("dev-dependencies");
    if let Some(toml::Value::Table(workspace)) = manifest.get_mut("workspace") {
        workspace.remove("default-members");
        workspace.extend(ours.remove_entry("members"));
        manifest.extend(ours);
    }
    Ok(manifest.to_string())
}

/// Writes them into `folder`, as a workspace with the profile `luge`.
pub fn unpack(folder: &Path) -> Result {
    for file in files(&SOURCES) {
        let path = folder.join(file.path().to_string_lossy().trim_end_matches(".in"));
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        match file.contents_utf8().filter(|_| path.ends_with("Cargo.toml")) {
            Some(manifest) => fs::write(path, trimmed(manifest)?)?,
            None => fs::write(path, file.contents())?,
        }
    }
    Ok(())
}
