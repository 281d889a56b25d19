//! Lists the source files that the `luge` command embeds, to compile the runtime for a project.
//!
//! `sources/` links to what no registry has: the workspace's manifest, its lock file, `c/`, and the
//! sleds for tokio's tasks. A manifest there ends in `.in`, or Cargo would take its folder for another package
//! and leave it out.
//!
//! The runtime's crates are those that the manifest names under `[workspace.dependencies]`. A published
//! package has no such crates beside it, so its command takes their published versions instead.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

const WORKSPACE_MANIFEST: &str = "sources/Cargo.toml.in";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    // Only Linux has the commands that build.
    if env::var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(());
    }
    let mut files = Vec::new();
    for root in roots()? {
        println!("cargo::rerun-if-changed={}", root.display());
        list_files(&root, &mut files)?;
    }
    files.sort();

    let mut list = String::from("&[\n");
    for file in &files {
        let path = file.to_str().ok_or("the name of a source file is not UTF-8")?;
        let (_sources_or_parent, name) = path.split_once('/').ok_or("a file has no folder")?;
        let name = name.trim_end_matches(".in");
        let absolute = format!("concat!(env!(\"CARGO_MANIFEST_DIR\"), '/', {path:?})");
        list += &format!("SourceFile {{ path: {name:?}, bytes: include_bytes!({absolute}) }},\n");
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("source_files.rs"), list + "]")?)
}

/// The files and folders to embed, relative to this package.
fn roots() -> Result<Vec<PathBuf>, Box<dyn Error>> {
    let mut roots = vec![PathBuf::from("sources")];
    let manifest = fs::read_to_string(WORKSPACE_MANIFEST)?;
    let is_in_checkout = fs::read_to_string("../Cargo.toml").is_ok_and(|above| above == manifest);
    if !is_in_checkout {
        return Ok(roots);
    }
    let manifest: toml::Table = manifest.parse()?;
    for (name, dependency) in manifest["workspace"]["dependencies"].as_table().into_iter().flatten()
    {
        if let Some(folder) = dependency.get("path").and_then(toml::Value::as_str)
            && name != env!("CARGO_PKG_NAME")
        {
            let parts = ["Cargo.toml", "build.rs", "src"].map(|part| format!("../{folder}/{part}"));
            roots.extend(parts.into_iter().map(PathBuf::from).filter(|part| part.exists()));
        }
    }
    Ok(roots)
}

fn list_files(path: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if path.is_dir() {
        for entry in path.read_dir()? {
            list_files(&entry?.path(), files)?;
        }
    } else if path.is_file() {
        files.push(path.to_owned());
    }
    Ok(())
}
