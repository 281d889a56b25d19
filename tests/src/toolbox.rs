//! Builds `luge`, and the crates that test programs use, once for each profile.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::OnceLock;

use crate::{Run, build_folder, root, tool};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    Debug,
    Release,
}

/// Built files by the name of their crate.
pub(crate) type Files = BTreeMap<String, PathBuf>;

fn build(folder: &str, arguments: &[&str]) -> Files {
    let mut cargo = tool("cargo");
    cargo.current_dir(root()).args(["build", "--locked", "--message-format=json"]).args(arguments);
    // With bitcode, so that a program can be linked with LTO.
    cargo.env("RUSTFLAGS", "-Cembed-bitcode=yes").env("CARGO_PROFILE_DEV_DEBUG", "false");
    let messages = cargo.arg("--target-dir").arg(build_folder(folder)).succeeds().stdout;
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
            Self::Debug => {
                let packages = ["-p", "luge-toolbox", "-p", "luge-analyzer", "-p", "luge-shop"];
                build("toolbox", &[&packages[..], &["--lib", "--bins", "--examples"]].concat())
            }
            Self::Release => build("toolbox", &["-p", "luge-toolbox", "--release"]),
        })
    }
}

/// `luge` without its default features.
pub(crate) fn sleds_only() -> &'static Files {
    static FILES: OnceLock<Files> = OnceLock::new();
    FILES.get_or_init(|| build("toolbox", &["-p", "luge", "--no-default-features", "--release"]))
}

/// `luge` with its features for `log` and `tracing`.
pub(crate) fn with_loggers() -> &'static Files {
    static FILES: OnceLock<Files> = OnceLock::new();
    FILES.get_or_init(|| {
        build("toolbox", &["-p", "luge-toolbox", "--features=loggers", "--release"])
    })
}
