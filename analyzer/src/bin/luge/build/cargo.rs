//! The user's arguments for Cargo, and what Cargo says of their project.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde::Deserialize;
use serde_json::Value;

use crate::{Result, record};

pub struct Cargo {
    /// As in `+nightly`.
    pub toolchain: Option<OsString>,
    /// The rest, less any `--target-dir`.
    pub arguments: Vec<OsString>,
    target_folder: Option<OsString>,
}

pub struct Layout {
    /// Our own, in Cargo's target folder, and in its build folder if that is another.
    pub folder: PathBuf,
    pub build_folder: Option<PathBuf>,
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Metadata {
    target_directory: PathBuf,
    build_directory: Option<PathBuf>,
    workspace_root: PathBuf,
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    #[serde(default)]
    targets: Vec<Package>,
}

#[derive(Deserialize)]
struct Lock {
    package: Vec<Package>,
}

/// Cargo's configuration, from all its files and `--config`.
pub struct Config(Value);

/// What `command` prints. What it says of a failure goes to the user.
pub fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let output =
        record::spawn(command.stdin(Stdio::null()).stdout(Stdio::piped()))?.wait_with_output()?;
    if !output.status.success() {
        std::io::stderr().write_all(&output.stderr)?;
        let program = command.get_program().display();
        return Err(format!("`{program}` failed, as it says above").into());
    }
    Ok(output.stdout)
}

/// The places of `--flag VALUE` or `--flag=VALUE` among `words`, each with its value.
pub fn values<'a>(
    words: &'a [OsString],
    flag: &'a str,
) -> impl Iterator<Item = (std::ops::Range<usize>, OsString)> + 'a {
    words.iter().enumerate().filter_map(move |(at, word)| {
        if word == flag {
            return Some((at..at + 2, words.get(at + 1)?.clone()));
        }
        Some((at..at + 1, word.to_str()?.strip_prefix(flag)?.strip_prefix('=')?.into()))
    })
}

impl Cargo {
    pub fn new(mut arguments: Vec<OsString>) -> Self {
        let has_toolchain =
            arguments.first().is_some_and(|it| it.as_encoded_bytes().starts_with(b"+"));
        let toolchain = has_toolchain.then(|| arguments.remove(0));
        let mut cargo = Self { toolchain, arguments, target_folder: None };
        if let Some((place, folder)) = values(cargo.own_arguments(), "--target-dir").last() {
            cargo.arguments.drain(place);
            cargo.target_folder = Some(folder);
        }
        cargo
    }

    /// Those that are not the program's.
    pub fn own_arguments(&self) -> &[OsString] {
        self.arguments.split(|it| it == "--").next().unwrap_or_default()
    }

    pub fn values(&self, flag: &'static str) -> impl Iterator<Item = OsString> {
        values(self.own_arguments(), flag).map(|it| it.1)
    }

    /// Each use of `flag`, to pass on.
    pub fn uses(&self, flag: &'static str) -> impl Iterator<Item = OsString> {
        self.values(flag).flat_map(move |value| [flag.into(), value])
    }

    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = Command::new("cargo");
        command.args(&self.toolchain).arg(subcommand);
        command
    }

    pub fn layout(&self) -> Result<Layout> {
        let mut command = self.command("metadata");
        command.args(["--no-deps", "--format-version=1"]).args(self.uses("--manifest-path"));
        command
            .args(self.uses("--config"))
            .envs(self.target_folder.iter().map(|it| ("CARGO_TARGET_DIR", it)));
        let metadata: Metadata = serde_json::from_slice(&output_of(&mut command)?)?;
        let build_folder =
            metadata.build_directory.as_ref().filter(|it| **it != metadata.target_directory);
        Ok(Layout {
            folder: metadata.target_directory.join("luge"),
            build_folder: build_folder.map(|it| it.join("luge")),
            metadata,
        })
    }

    pub fn config(&self) -> Result<Config> {
        let mut command = self.command("config");
        command
            .args(["get", "--quiet", "--format=json", "-Zunstable-options"])
            .args(self.uses("--config"));
        // It builds nothing, so nothing else sees the variable. Its notes list the user's own
        // variables, which may hold a token.
        command.stderr(Stdio::piped());
        Ok(Config(serde_json::from_slice(&output_of(command.env("RUSTC_BOOTSTRAP", "1"))?)?))
    }
}

impl Layout {
    /// Those of the workspace and of all its packages, as far as a build has locked them.
    pub fn crate_names(&self) -> Vec<String> {
        let lock = std::fs::read_to_string(self.metadata.workspace_root.join("Cargo.lock"))
            .unwrap_or_default();
        let locked = toml::from_str::<Lock>(&lock).map(|it| it.package).unwrap_or_default();
        let own = self.metadata.packages.iter().flat_map(|it| &it.targets);
        locked.iter().chain(own).map(|it| it.name.replace('-', "_")).collect()
    }
}

impl Config {
    /// The program that `build.KEY` names, or a variable that overrides it.
    pub fn program(&self, key: &str) -> Option<PathBuf> {
        let variable = key.to_uppercase().replace('-', "_");
        let set = std::env::var_os(&variable)
            .or_else(|| std::env::var_os(format!("CARGO_BUILD_{variable}")));
        let (path, is_from_file) = match set {
            Some(path) => (PathBuf::from(path), false),
            None => (self.0["build"][key].as_str()?.into(), true),
        };
        if path.components().count() < 2 {
            return Some(path).filter(|it| !it.as_os_str().is_empty());
        }
        // A file's path starts from the folder that holds its `.cargo`.
        let here = std::env::current_dir().ok()?;
        let mut bases = here.ancestors().filter(|it| is_from_file && it.join(".cargo").is_dir());
        Some(bases.find(|it| it.join(&path).exists()).unwrap_or(&here).join(path))
    }

    pub fn wrapper(&self) -> Option<PathBuf> {
        // Under `luge run`, a program may itself run `luge build`.
        self.program("rustc-wrapper").filter(|it| !it.ends_with(super::wrapper::NAME))
    }

    pub fn targets(&self) -> Vec<OsString> {
        let all = match &self.0["build"]["target"] {
            Value::Array(all) => all.as_slice(),
            one => std::slice::from_ref(one),
        };
        let configured = || all.iter().filter_map(Value::as_str).map(OsString::from).collect();
        std::env::var_os("CARGO_BUILD_TARGET").map_or_else(configured, |it| vec![it])
    }

    /// Whether a folder stands in for a registry, which then lacks the runtime's dependencies.
    pub fn is_vendored(&self) -> bool {
        self.0["source"]
            .as_object()
            .is_some_and(|all| all.values().any(|it| it["directory"].is_string()))
    }
}
