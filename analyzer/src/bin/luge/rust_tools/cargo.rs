//! The user's arguments for Cargo, and where Cargo keeps their project's files.

use std::ffi::OsString;
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde::Deserialize;

use crate::{Result, launching};

pub struct Cargo {
    /// The toolchain that a word such as `+nightly` names.
    pub toolchain: Option<OsString>,
    /// Cargo's own arguments, less any `--target-dir`.
    pub arguments: Vec<OsString>,
    /// A `--` and the arguments for the program or the test harness, or nothing.
    pub trailing: Vec<OsString>,
    target_folder: Option<OsString>,
}

pub struct Layout {
    /// Luge's own folder in Cargo's target folder.
    pub folder: PathBuf,
    /// Luge's own folder in Cargo's build folder, if that is another.
    pub build_folder: Option<PathBuf>,
    /// The ids of the workspace's packages.
    pub members: Vec<String>,
}

#[derive(Deserialize)]
struct Metadata {
    target_directory: PathBuf,
    build_directory: Option<PathBuf>,
    workspace_members: Vec<String>,
}

/// What `command` prints. What it says of a failure goes to the user.
pub fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let output = launching::spawn(command.stdin(Stdio::null()).stdout(Stdio::piped()))?
        .wait_with_output()?;
    if !output.status.success() {
        std::io::stderr().write_all(&output.stderr)?;
        let program = command.get_program().display();
        return Err(format!("`{program}` failed, as it says above").into());
    }
    Ok(output.stdout)
}

/// The positions of `--flag VALUE` or `--flag=VALUE` among `words`, each with its value. A flag of one
/// letter may also be joined to its value, as in `-Copt-level=3`.
fn find_values(words: &[OsString], flag: &str) -> Vec<(Range<usize>, OsString)> {
    let mut found = Vec::new();
    for (at, word) in words.iter().enumerate() {
        match word.to_str().and_then(|word| word.strip_prefix(flag)) {
            Some("") => found.extend(words.get(at + 1).map(|value| (at..at + 2, value.clone()))),
            Some(rest) if rest.starts_with('=') => found.push((at..at + 1, rest[1..].into())),
            Some(rest) if !flag.starts_with("--") => found.push((at..at + 1, rest.into())),
            _ => {}
        }
    }
    found
}

/// Each value that `words` give `flag`.
pub fn values(words: &[OsString], flag: &str) -> Vec<String> {
    find_values(words, flag).into_iter().map(|(_, value)| value.to_string_lossy().into()).collect()
}

/// Removes from `words` each use of `flag` whose value `is_unwanted`, and returns those values.
pub fn remove_values(
    words: &mut Vec<OsString>,
    flag: &str,
    is_unwanted: impl Fn(&str) -> bool,
) -> Vec<OsString> {
    let mut removed = Vec::new();
    for (index, value) in find_values(words, flag).into_iter().rev() {
        if is_unwanted(&value.to_string_lossy()) && index.end <= words.len() {
            words.drain(index);
            removed.insert(0, value);
        }
    }
    removed
}

impl Cargo {
    pub fn new(mut arguments: Vec<OsString>) -> Self {
        let has_toolchain =
            arguments.first().is_some_and(|it| it.as_encoded_bytes().starts_with(b"+"));
        let toolchain = has_toolchain.then(|| arguments.remove(0));
        let end = arguments.iter().position(|word| word == "--").unwrap_or(arguments.len());
        let trailing = arguments.split_off(end);
        let target_folder = remove_values(&mut arguments, "--target-dir", |_| true).pop();
        Self { toolchain, arguments, trailing, target_folder }
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.arguments.iter().any(|word| word == flag)
    }

    /// Each use of `flags`, to pass on to another of Cargo's commands.
    pub fn uses(&self, flags: &[&str]) -> Vec<OsString> {
        let mut uses = Vec::new();
        for flag in flags {
            for (_, value) in find_values(&self.arguments, flag) {
                uses.extend([flag.into(), value]);
            }
        }
        uses
    }

    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = Command::new("cargo");
        command.args(&self.toolchain).arg(subcommand);
        command
    }

    /// A command that only asks Cargo something, and that may use its unstable options for that.
    pub fn unstable_command(&self, subcommand: &str) -> Command {
        let mut command = self.command(subcommand);
        // What `rustc` answers under that variable must not be kept for a build.
        command.env("RUSTC_BOOTSTRAP", "1").env("CARGO_CACHE_RUSTC_INFO", "0");
        command.arg("-Zunstable-options").stderr(Stdio::piped());
        command
    }

    pub fn layout(&self) -> Result<Layout> {
        let mut command = self.command("metadata");
        command.args(["--no-deps", "--format-version=1"]).stderr(Stdio::piped());
        command.args(self.uses(&["--manifest-path", "--config", "-Z"]));
        if let Some(folder) = &self.target_folder {
            command.arg("--config").arg(setting("build.target-dir", folder.to_string_lossy()));
            command.env("CARGO_TARGET_DIR", folder);
        }
        let metadata: Metadata = serde_json::from_slice(&output_of(&mut command)?)?;
        let build_folder = metadata.build_directory.filter(|it| *it != metadata.target_directory);
        Ok(Layout {
            folder: metadata.target_directory.join("luge"),
            build_folder: build_folder.map(|it| it.join("luge")),
            members: metadata.workspace_members,
        })
    }
}

/// The value for a `--config` that sets `key`.
pub fn setting(key: &str, value: impl serde::Serialize) -> String {
    // JSON writes strings, and lists of them, as TOML does.
    format!("{key}={}", serde_json::json!(value))
}
