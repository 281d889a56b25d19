//! Compiles the runtime, from the copy of its sources that this program holds.
//!
//! They are links in `sources/`, which a package holds as files. A crate's manifest has another
//! name there, or Cargo would take the folder for a package of its own and leave it out.

use std::ffi::OsString;
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, iter};

use include_dir::{Dir, File, include_dir};
use serde::{Deserialize, Serialize};

use super::cargo::{Cargo, Config, output_of};
use crate::{Result, output};

static SOURCES: Dir = include_dir!("$CARGO_MANIFEST_DIR/sources");

/// Whatever the user's own profiles are, it suits them all.
const PROFILE: &str = r#"
    members = ["c"]
    [profile.luge]
    inherits = "release"
    opt-level = 3
    debug = false
    strip = false
    lto = false
    panic = "unwind"
"#;

/// How to compile it.
#[derive(Serialize, Deserialize)]
pub struct Recipe {
    pub folder: PathBuf,
    /// Where to run Cargo, for its configuration.
    home: PathBuf,
    arguments: Vec<OsString>,
}

/// A library, and the folders of those that it needs.
#[derive(Default, Serialize, Deserialize)]
pub struct Built {
    pub files: Vec<PathBuf>,
    pub folders: Vec<PathBuf>,
}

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

impl Recipe {
    pub fn new(folder: PathBuf, cargo: &Cargo, config: &Config) -> Result<Self> {
        let is_offline =
            cargo.own_arguments().iter().any(|it| it == "--offline" || it == "--frozen");
        let mut arguments = Vec::from_iter(is_offline.then(|| "--offline".into()));
        if config.is_vendored() {
            return Ok(Self { folder, home: "/".into(), arguments });
        }
        arguments.extend(cargo.uses("--config"));
        Ok(Self { folder, home: std::env::current_dir()?, arguments })
    }

    /// Returns their folder. Several compilers may be at it at once.
    fn unpack(&self) -> Result<PathBuf> {
        let sources = self.folder.join(format!("sources-{:016x}", version()));
        if !sources.exists() {
            fs::create_dir_all(&self.folder)?;
            let new = tempfile::tempdir_in(&self.folder)?;
            for file in files(&SOURCES) {
                let path = new.path().join(file.path().to_string_lossy().trim_end_matches(".in"));
                fs::create_dir_all(path.parent().unwrap_or(&path))?;
                match file.contents_utf8().filter(|_| path.ends_with("Cargo.toml")) {
                    Some(manifest) => fs::write(path, trimmed(manifest)?)?,
                    None => fs::write(path, file.contents())?,
                }
            }
            fs::rename(new.path(), &sources)
                .or_else(|cause| sources.exists().then_some(()).ok_or(cause))?;
        }
        Ok(sources)
    }

    /// Builds `package` for `target` with `cargo`, which has its subcommand.
    pub fn build(
        &self,
        cargo: &mut Command,
        package: &str,
        target: &str,
        last: &[&str],
    ) -> Result<Built> {
        let sources = self
            .unpack()
            .map_err(|cause| format!("cannot write in `{}`: {cause}", self.folder.display()))?;
        cargo.args([
            "--profile=luge",
            "--message-format=json-render-diagnostics",
            "-p",
            package,
            "--target",
            target,
        ]);
        cargo
            .arg("--manifest-path")
            .arg(sources.join("Cargo.toml"))
            .args(&self.arguments)
            .args(last);
        for variable in ["CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"] {
            cargo.env(variable, self.folder.join("target"));
        }
        // With bitcode, for LTO, and apart from the program's own copies of the same crates.
        cargo.env(
            "CARGO_ENCODED_RUSTFLAGS",
            "-Cembed-bitcode=yes\x1f-Cmetadata=luge-runtime\x1f--cap-lints=allow",
        );
        let messages = output_of(cargo.env("RUSTC_WORKSPACE_WRAPPER", "").current_dir(&self.home))
            .map_err(|cause| format!("cannot compile luge's runtime: {cause}. The first time, that needs the registry"))?;

        #[derive(Deserialize)]
        struct Artifact {
            filenames: Vec<PathBuf>,
        }
        let mut built = Built::default();
        for Artifact { filenames } in
            messages.split(|&it| it == b'\n').flat_map(serde_json::from_slice)
        {
            built.folders.extend(filenames.iter().filter_map(|it| it.parent().map(PathBuf::from)));
            // The one that was asked for comes last.
            built.files = filenames;
        }
        built.folders.sort();
        built.folders.dedup();
        Ok(built)
    }
}

/// `luge clib`.
pub fn clib(folder: &Path) -> Result {
    fs::create_dir_all(folder).map_err(|cause| output::cannot_write(folder, &cause))?;
    let (cargo, temporary) = (Cargo::new(Vec::new()), tempfile::tempdir_in(folder)?);
    let work = std::env::var_os("CARGO_TARGET_DIR").map_or(temporary.path().into(), PathBuf::from);
    let recipe =
        Recipe::new(std::path::absolute(work.join("luge/runtime"))?, &cargo, &cargo.config()?)?;
    // As one object, whose only global symbols are ours.
    let built = recipe.build(
        &mut cargo.command("rustc"),
        "luge-c",
        "x86_64-unknown-linux-gnu",
        &["--", "-Clto=fat"],
    )?;
    let header = SOURCES.get_file("c/src/luge.h").map(File::contents).unwrap_or_default();
    let libraries = built.files.iter().map(|it| {
        (Path::new("libluge").with_extension(it.extension().unwrap_or_default()), fs::read(it))
    });
    for (name, bytes) in iter::once(("luge.h".into(), Ok(header.to_vec()))).chain(libraries) {
        let bytes = bytes?;
        output::write_file(&folder.join(name), &[], |out| {
            Ok(out.write_all(&bytes).and_then(|()| out.flush())?)
        })?;
    }
    output::tell(
        "",
        format_args!("wrote `luge.h`, `libluge.a` and `libluge.so` in `{}`", folder.display()),
    );
    Ok(())
}
