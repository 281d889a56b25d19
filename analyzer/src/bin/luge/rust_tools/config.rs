//! Cargo's configuration, from all its files, variables and `--config`.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use cargo_platform::{Cfg, CfgExpr};
use serde_json::Value;

use crate::Result;
use crate::rust_tools::cargo::{Cargo, output_of};

pub struct Config(Value);

/// A program that the configuration names. A relative path from a file starts at the folder that holds
/// that file's `.cargo`.
fn resolve(path: PathBuf, is_from_file: bool) -> PathBuf {
    if path.components().count() < 2 {
        return path;
    }
    let here = env::current_dir().unwrap_or_default();
    let mut bases = here.ancestors().filter(|it| is_from_file && it.join(".cargo").is_dir());
    bases.find(|base| base.join(&path).exists()).unwrap_or(&here).join(path)
}

/// A command that is given as a list, or as one text with spaces between its words.
fn command_words(value: &Value, is_from_file: bool) -> Vec<OsString> {
    let mut words: Vec<OsString> = match value {
        Value::Array(words) => words.iter().filter_map(Value::as_str).map(Into::into).collect(),
        text => text.as_str().unwrap_or_default().split_whitespace().map(Into::into).collect(),
    };
    if let Some(program) = words.first_mut() {
        *program = resolve(PathBuf::from(&program), is_from_file).into();
    }
    words
}

impl Config {
    pub fn of(cargo: &Cargo) -> Result<Self> {
        // Cargo's standard error lists the user's own variables, which may hold a token.
        let mut command = cargo.unstable_command("config");
        command.args(["get", "--quiet", "--format=json"]).args(cargo.uses(&["--config"]));
        Ok(Self(serde_json::from_slice(&output_of(&mut command)?)?))
    }

    /// The program that `build.KEY` names, or a variable that overrides it.
    pub fn program(&self, key: &str) -> Option<PathBuf> {
        let variable = key.to_uppercase().replace('-', "_");
        let set = env::var_os(&variable).or_else(|| env::var_os(format!("CARGO_BUILD_{variable}")));
        let path = match set {
            Some(path) => resolve(path.into(), false),
            None => resolve(self.0["build"][key].as_str()?.into(), true),
        };
        Some(path).filter(|path| !path.as_os_str().is_empty())
    }

    /// The words that Cargo puts before a program for `target` to run it; none if it has no runner.
    pub fn runner(&self, cargo: &Cargo, target: &str) -> Result<Vec<OsString>> {
        let configured = &self.0["target"][target]["runner"];
        let is_argument =
            cargo.uses(&["--config"]).iter().any(|it| it.to_string_lossy().contains("runner"));
        match env::var(runner_variable(target)) {
            Ok(text) if configured.is_null() || !is_argument => {
                Ok(command_words(&text.into(), false))
            }
            _ if configured.is_null() => self.conditional_runner(cargo, target),
            _ => Ok(command_words(configured, true)),
        }
    }

    /// The runner in a table such as `[target.'cfg(unix)']` that holds for `target`.
    fn conditional_runner(&self, cargo: &Cargo, target: &str) -> Result<Vec<OsString>> {
        let mut tables = Vec::from_iter(self.0["target"].as_object().into_iter().flatten());
        tables.retain(|(key, table)| key.starts_with("cfg(") && !table["runner"].is_null());
        if !tables.is_empty() {
            let mut print = cargo.unstable_command("rustc");
            print.args(["--print=cfg", "--target", target]);
            let printed = output_of(print.args(cargo.uses(&["--manifest-path", "--config"])))?;
            let facts: Vec<Cfg> =
                String::from_utf8_lossy(&printed).lines().flat_map(str::parse).collect();
            tables.retain(|(key, _)| CfgExpr::matches_key(key, &facts));
        }
        match tables[..] {
            [] => Ok(Vec::new()),
            [(_, table)] => Ok(command_words(&table["runner"], true)),
            [(first, _), (second, _), ..] => Err(format!(
                "Cargo's configuration has runners for both `{first}` and `{second}`; keep one"
            )
            .into()),
        }
    }

    /// Whether the runner for `target` is written as a list. Cargo overrides a list only with a list.
    pub fn has_runner_list(&self, target: &str) -> bool {
        self.0["target"][target]["runner"].is_array()
    }

    /// Whether the user's flags may give the compiler another standard library.
    pub fn may_change_sysroot(&self) -> bool {
        let variables = env::vars_os().filter(|it| it.0.to_string_lossy().ends_with("RUSTFLAGS"));
        let texts = variables.map(|(_, flags)| flags.to_string_lossy().into_owned());
        texts.chain([self.0.to_string()]).any(|text| text.contains("--sysroot"))
    }

    /// Whether the configuration sets `build-std`, which would give the runtime a second standard library.
    pub fn builds_standard_library(&self) -> bool {
        !self.0["unstable"]["build-std"].is_null()
    }

    /// Whether a folder stands in for a registry, which then lacks the runtime's dependencies.
    pub fn is_vendored(&self) -> bool {
        self.0["source"]
            .as_object()
            .is_some_and(|all| all.values().any(|it| it["directory"].is_string()))
    }
}

/// The name of the variable that gives Cargo a runner for `target`.
pub fn runner_variable(target: &str) -> String {
    format!("CARGO_TARGET_{target}_RUNNER").to_uppercase().replace(['-', '.'], "_")
}
