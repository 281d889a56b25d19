//! Builds `luge`, and the crates that test programs use, once for each profile.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crate::{Run, build_folder, root, tool};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    Debug,
    Release,
}

/// Built files by the name of their crate.
pub type Files = BTreeMap<String, PathBuf>;

fn build(folder: &str, arguments: &[&str]) -> Files {
    crates_built_by(&mut tool("cargo"), &build_folder(folder), arguments)
}

/// Has `cargo` build crates for test programs, with these `arguments` and in that target `folder`.
pub fn crates_built_by(cargo: &mut Command, folder: &Path, arguments: &[&str]) -> Files {
    // With bitcode, so that a program can be linked with LTO.
    cargo.env("RUSTFLAGS", "-Cembed-bitcode=yes").env("CARGO_PROFILE_DEV_DEBUG", "false");
    // Only luge's own speed matters.
    for name in
        ["tokio", "tracing-subscriber", "tracing-core", "sharded-slab", "rustix", "futures-util"]
    {
        cargo.arg(format!("--config=profile.release.package.{name}.opt-level=0"));
    }
    built_by(cargo, &[arguments, &["--target-dir", folder.to_str().unwrap()]].concat())
}

/// The workspace's own programs and libraries. With the tests' own settings, all but the last step is built already.
pub(crate) fn commands() -> &'static Files {
    static FILES: OnceLock<Files> = OnceLock::new();
    FILES.get_or_init(|| {
        built_by(&mut Command::new("cargo"), &["--workspace", "--lib", "--bins", "--examples"])
    })
}

fn built_by(cargo: &mut Command, arguments: &[&str]) -> Files {
    cargo.current_dir(root()).args(["build", "--locked", "--message-format=json"]).args(arguments);
    let messages = cargo.succeeds().stdout;
    let file = |line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        let path = message["executable"].as_str().or(message["filenames"][0].as_str())?;
        let suffix = if message["executable"].is_string() { " command" } else { "" };
        Some((format!("{}{suffix}", message["target"]["name"].as_str()?), path.into()))
    };
    messages.lines().filter_map(file).collect()
}

impl Profile {
    pub(crate) fn files(self) -> &'static Files {
        static FILES: [OnceLock<Files>; 2] = [const { OnceLock::new() }; 2];
        FILES[self as usize].get_or_init(|| match self {
            Self::Debug => build("toolbox", &["-p", "luge-toolbox"]),
            Self::Release => build("toolbox", &["-p", "luge-toolbox", "--release"]),
        })
    }
}

/// `luge` without its default features.
pub(crate) fn sleds_only() -> &'static Files {
    static FILES: OnceLock<Files> = OnceLock::new();
    FILES.get_or_init(|| build("toolbox", &["-p", "luge", "--no-default-features", "--release"]))
}

/// `luge` with the feature `record` alone.
pub(crate) fn record_only(profile: Profile) -> &'static Files {
    static FILES: [OnceLock<Files>; 2] = [const { OnceLock::new() }; 2];
    let arguments = ["-p", "luge", "--no-default-features", "--features=record"];
    FILES[profile as usize].get_or_init(|| match profile {
        Profile::Debug => build("toolbox", &arguments),
        // In the same folder, this `libluge.rlib` would take the place of the one above.
        Profile::Release => build("record-only", &[&arguments[..], &["--release"]].concat()),
    })
}

/// `luge` with its features for `log` and `tracing`.
pub(crate) fn with_loggers() -> &'static Files {
    static FILES: OnceLock<Files> = OnceLock::new();
    FILES.get_or_init(|| build("toolbox", &["-p", "luge-toolbox", "--features=loggers"]))
}
