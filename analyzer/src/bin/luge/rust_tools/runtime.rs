//! Compiles the runtime once for each toolchain and target, and keeps it in the user's cache.
//!
//! The runtime is machine code with a standard library of its own, for Rust programs too. As a Rust crate, it would
//! be optimised again at each link with LTO, and would allocate through the program's allocator.

use std::ffi::OsString;
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use luge_analyzer::Processor;
use serde::{Deserialize, Serialize};

use super::toolchain::Toolchain;
use super::{archive, constructors, sources};
use crate::rust_tools::cargo::{Cargo, output_of};
use crate::rust_tools::config::Config;
use crate::{Result, output};

/// The files of a cache's entry. The static library for C is written last, and musl has no shared one.
pub const STATIC_LIBRARY: &str = "libluge.a";
pub const SHARED_LIBRARY: &str = "libluge.so";
pub const RUST_LIBRARY: &str = "libluge_for_rust.a";
pub const LAST_OBJECT: &str = "luge_last.o";

/// How to compile the runtime for one project.
#[derive(Serialize, Deserialize)]
pub struct Recipe {
    toolchain: Toolchain,
    /// Where the runtime goes if the user's cache cannot be written.
    project_cache: PathBuf,
    /// Where to run Cargo, for its configuration of registries.
    working_folder: PathBuf,
    arguments: Vec<OsString>,
    /// The user's own wrapper of `rustc`.
    pub wrapper: Option<PathBuf>,
    /// Whether to compile the standard library too, as the project does. The toolchain may have none.
    pub builds_standard_library: bool,
}

/// What to compile the runtime for.
#[derive(Hash)]
pub struct Platform {
    pub target: String,
    /// Where the user's flags say that the standard library is.
    pub sysroot: Option<String>,
}

/// Luge's folder in the user's cache, by the XDG Base Directory Specification.
fn user_cache() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    Some(chosen.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("luge"))
}

fn is_built(entry: &Path) -> bool {
    [STATIC_LIBRARY, RUST_LIBRARY, LAST_OBJECT].iter().all(|name| entry.join(name).is_file())
}

/// Makes the cache's `entry`, and the file whose lock allows writing in it.
fn create_entry(entry: &Path) -> std::io::Result<fs::File> {
    fs::create_dir_all(entry)?;
    fs::File::create(entry.join("lock"))
}

impl Recipe {
    pub fn new(
        toolchain: Toolchain,
        project_cache: PathBuf,
        cargo: &Cargo,
        config: &Config,
    ) -> Result<Self> {
        let mut arguments = Vec::new();
        if cargo.has_flag("--offline") || cargo.has_flag("--frozen") {
            arguments.push("--offline".into());
        }
        // With either setting, the project's configuration does not suit the runtime.
        let mut working_folder = PathBuf::from("/");
        if !config.is_vendored() && !config.builds_standard_library() {
            arguments.extend(cargo.uses(&["--config"]));
            working_folder = env::current_dir()?;
        }
        Ok(Self {
            toolchain,
            project_cache,
            working_folder,
            arguments,
            wrapper: config.program("rustc-wrapper"),
            builds_standard_library: false,
        })
    }

    /// The folder with the runtime's libraries. Unless it `is_quiet`, a build shows its progress.
    pub fn find_or_build(&self, platform: &Platform, is_quiet: bool) -> Result<PathBuf> {
        let mut profile = Vec::from_iter(env::vars_os());
        profile.retain(|(name, _)| name.as_encoded_bytes().starts_with(b"CARGO_PROFILE_LUGE_"));
        profile.sort();
        let compiler = (&self.toolchain.version, self.builds_standard_library, profile);
        let key = rustc_hash::FxBuildHasher.hash_one((sources::version(), compiler, platform));
        let name = format!("{}-{key:016x}", platform.target);
        let (shared, own) = (user_cache().map(|it| it.join(&name)), self.project_cache.join(&name));
        if let Some(entry) = shared.iter().chain([&own]).find(|entry| is_built(entry)) {
            return Ok(entry.clone());
        }

        // A container's user often has no home that can be written.
        let entry = shared.filter(|entry| create_entry(entry).is_ok()).unwrap_or(own);
        let lock = create_entry(&entry).map_err(|cause| output::cannot_write(&entry, &cause))?;
        if !is_quiet {
            let (target, folder) = (&platform.target, entry.parent().unwrap_or(&entry).display());
            let once = format!("once for this toolchain and {target}, into `{folder}`");
            output::note(format_args!("compiling luge's runtime, {once}"));
        }
        lock.lock()?;
        // Another process may have built the runtime while this one waited.
        if !is_built(&entry) {
            self.build(platform, &entry, is_quiet)
                .map_err(|cause| format!("cannot compile luge's runtime: {cause}"))?;
        }
        Ok(entry)
    }

    /// The command that compiles the sources in `work`.
    fn command(&self, platform: &Platform, work: &Path) -> Command {
        let mut cargo = Command::new("cargo");
        cargo.args(["build", "--profile=luge", "-p", "luge-c", "--target", &platform.target]);
        cargo.arg("--manifest-path").arg(work.join("Cargo.toml"));
        cargo.arg("--target-dir").arg(work.join("target"));
        cargo.args(&self.arguments).current_dir(&self.working_folder);
        cargo.env("CARGO_BUILD_BUILD_DIR", work.join("target"));
        cargo.env("RUSTC_WRAPPER", self.wrapper.clone().unwrap_or_default());
        cargo.env("RUSTC_WORKSPACE_WRAPPER", "");
        cargo
            .env_remove("CARGO_UNSTABLE_BUILD_STD")
            .env_remove("CARGO_UNSTABLE_BUILD_STD_FEATURES");
        if self.builds_standard_library {
            cargo.arg("-Zbuild-std=std").env("RUSTC_BOOTSTRAP", "1");
        }
        match &self.toolchain.configured {
            Some(rustc) => cargo.env("RUSTC", rustc),
            // In another folder, rustup might choose another toolchain.
            None => cargo.env("RUSTUP_TOOLCHAIN", &self.toolchain.sysroot),
        };
        // These flags replace the user's flags. Cargo learns from a warning that musl has no `cdylib`, and
        // `--cap-lints=allow` would hide it.
        let mut flags = String::from("--cap-lints=warn\x1f-Awarnings");
        flags.extend(platform.sysroot.iter().map(|folder| format!("\x1f--sysroot={folder}")));
        if self.builds_standard_library {
            // An instance that is shared with `compiler_builtins` would lie outside the object of LTO.
            flags += "\x1f-Zshare-generics=no";
        }
        cargo.env("CARGO_ENCODED_RUSTFLAGS", flags);
        cargo
    }

    /// Fills the cache's `entry`.
    fn build(&self, platform: &Platform, entry: &Path, is_quiet: bool) -> Result {
        let work = entry.join("work");
        sources::unpack(&work)?;
        output_of(self.command(platform, &work).args(is_quiet.then_some("--quiet")))
            .map_err(|cause| format!("{cause}. The first time, that needs the registry"))?;

        let built = work.join("target").join(&platform.target).join("luge/libluge_c");
        let (library, shared) = (built.with_extension("a"), built.with_extension("so"));
        if shared.exists() {
            fs::rename(shared, entry.join(SHARED_LIBRARY))?;
        }
        archive::extract_for_rust(&library, &work.join(RUST_LIBRARY))?;
        let processor = Processor::of_target(&platform.target).unwrap_or_default();
        fs::write(work.join(LAST_OBJECT), constructors::last_object(processor)?)?;
        // Other builds use the entry as soon as each name is there.
        for name in [RUST_LIBRARY, LAST_OBJECT] {
            fs::rename(work.join(name), entry.join(name))?;
        }
        fs::rename(library, entry.join(STATIC_LIBRARY))?;
        Ok(fs::remove_dir_all(work)?)
    }
}
