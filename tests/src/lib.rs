//! Builds programs and runs the `luge` command on them, for the tests and the benchmarks.
//!
//! Everything here panics on failure, with the output of whatever failed.
#![allow(missing_docs)]

pub mod attaching;
mod processes;
mod program;
mod project;
pub mod published;
pub mod registry;
mod run;
mod running;
mod synthetic;
mod toolbox;
mod viewing;
mod workspace;

use std::path::{Path, PathBuf};

pub use processes::{children_of, signal};
pub use program::{Built, Program};
pub use project::Project;
pub use run::{Ran, Report, Run, luge, own, report};
pub use running::Running;
pub use synthetic::{Step, Synthetic};
pub use toolbox::{Profile, crates_built_by};
pub use viewing::Viewing;
pub use workspace::{Package, workspace_packages};

/// The root of the repository.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A folder for builds that is kept between runs.
pub fn build_folder(name: &str) -> PathBuf {
    let target =
        std::env::var_os("CARGO_TARGET_DIR").map_or_else(|| "target".into(), PathBuf::from);
    root().join(target).join("programs").join(name)
}

/// The variable that keeps the runtimes which `luge build` compiles out of the user's own cache.
fn cache_variable() -> (&'static str, PathBuf) {
    ("XDG_CACHE_HOME", build_folder("cache"))
}

/// Builds `package` with optimisations and these `rustflags`, and returns where its programs are.
pub fn release(package: &str, rustflags: &str) -> PathBuf {
    let target = build_folder(&format!("release{}", rustflags.replace([' ', '-'], "_")));
    let mut cargo = tool("cargo");
    cargo.current_dir(root()).args(["build", "--locked", "--release", "-p", package]);
    cargo
        .args(["--bins", "--examples"])
        .env("RUSTFLAGS", rustflags)
        .arg("--target-dir")
        .arg(&target)
        .succeeds();
    target.join("release")
}

/// The runtime for C, as the workspace builds it, with the `extension` `a` or `so`.
pub fn c_library(extension: &str) -> PathBuf {
    toolbox::commands()["luge_c"].with_extension(extension)
}

/// Runs a Python `script`, which may import those in `tests/judges`.
pub fn python(script: &Path) -> std::process::Command {
    let mut python = tool(&std::env::var("LUGE_PYTHON").expect("LUGE_PYTHON"));
    python.env("PYTHONPATH", root().join("tests/judges")).arg("-B").arg(script);
    python
}

/// Runs the script of that `name` in `tests/judges`.
pub fn judge(name: &str) -> std::process::Command {
    python(&root().join(format!("tests/judges/{name}.py")))
}

/// A build tool, free of the settings of the Cargo that runs us.
pub fn tool(name: &str) -> std::process::Command {
    let mut command = std::process::Command::new(name);
    for variable in [
        "CARGO_MANIFEST_DIR",
        "CARGO_TARGET_DIR",
        "RUSTFLAGS",
        "CARGO_ENCODED_RUSTFLAGS",
        "LUGE_OPTIONS",
    ] {
        command.env_remove(variable);
    }
    command
}
