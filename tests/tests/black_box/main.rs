//! Messages, and what a dead process leaves.

mod corruption;
mod deaths;
mod files;
mod messages;
mod neighbours;
mod probes;
mod routes;
mod size_limit;
mod truncation;

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use luge_tests::{Built, Program, Run, Running, luge};
use serde_json::Value;
use tempfile::TempDir;

static DYING: LazyLock<Built> = LazyLock::new(|| Program::new("dying").release().kept().build());
static MESSAGES: LazyLock<Built> =
    LazyLock::new(|| Program::new("messages").release().kept().build());
static FLOODING: LazyLock<Built> =
    LazyLock::new(|| Program::new("flooding").release().kept().build());
static CONFINED: LazyLock<Built> =
    LazyLock::new(|| Program::new("confined").release().kept().build());
static PLENTY: LazyLock<Built> = LazyLock::new(|| Program::new("plenty").release().kept().build());

/// A folder to run things in.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn command(&self, program: &Built, options: &str, arguments: &[&str]) -> Command {
        let mut command = program.command(arguments);
        command.current_dir(self.path()).env("LUGE_OPTIONS", options);
        command
    }

    /// Where `messages.rs` has run, and left `box.luge`.
    fn after(mode: &str, options: &str) -> Self {
        let site = Self::new();
        site.command(&MESSAGES, options, &[mode]).succeeds();
        site
    }

    fn luge(&self, arguments: &[&str]) -> Command {
        let mut command = luge(arguments);
        command.current_dir(self.path());
        command
    }

    fn json(&self, arguments: &[&str]) -> Value {
        self.luge(arguments).arg("--json").succeeds().json()
    }

    /// The text of each message that `luge log` shows.
    fn texts(&self, arguments: &[&str]) -> Vec<String> {
        each(&self.json(&[&["log"], arguments].concat())["messages"], "text")
    }

    fn files(&self, folder: &str) -> Vec<String> {
        let entries = self.path().join(folder).read_dir().unwrap().flatten();
        let mut names: Vec<_> = entries.map(|it| it.file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

#[track_caller]
fn each(list: &Value, field: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|it| it[field].as_str().unwrap().into()).collect()
}
