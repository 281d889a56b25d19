//! Running commands, and reading reports.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

use crate::{cache_variable, tool, toolbox};

/// A command that has ended.
pub struct Ran {
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl fmt::Display for Ran {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "status {:?}\nstdout: {:.4000}\nstderr: {:.8000}",
            self.status, self.stdout, self.stderr
        )
    }
}

impl Ran {
    /// Its standard error, without the warning that every machine with a coarse clock gets.
    pub fn stderr_but_for_clock(&self) -> String {
        let is_of_clock =
            |line: &str| line.starts_with("luge: warning: the clock advances in steps");
        self.stderr.split_inclusive('\n').filter(|line| !is_of_clock(line)).collect()
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }
}

pub trait Run {
    fn run(&mut self) -> Ran;

    #[track_caller]
    fn succeeds(&mut self) -> Ran {
        let ran = self.run();
        assert_eq!(ran.status, Some(0), "{ran}");
        ran
    }

    /// Ends with `status`, and says each of `phrases` on standard error without panicking.
    #[track_caller]
    fn ends_saying(&mut self, status: i32, phrases: &[&str]) -> Ran {
        let ran = self.run();
        assert_eq!(ran.status, Some(status), "{ran}");
        assert!(phrases.iter().all(|it| ran.stderr.contains(it)), "no {phrases:?} in: {ran}");
        assert!(!ran.stderr.contains("panicked"), "{ran}");
        ran
    }
}

impl Run for Command {
    fn run(&mut self) -> Ran {
        self.output().unwrap_or_else(|error| panic!("cannot run {self:?}: {error}")).into()
    }
}

/// One of the workspace's own programs.
pub fn own(name: &str, arguments: &[&str]) -> Command {
    let mut command = tool(toolbox::commands()[&format!("{name} command")].to_str().unwrap());
    command.args(arguments).envs([cache_variable()]);
    command
}

pub fn luge(arguments: &[&str]) -> Command {
    own("luge", arguments)
}

/// What `luge report --json` printed.
pub struct Report(pub Value);

pub fn report(trace: &Path) -> Report {
    Report(luge(&["report", "--json"]).arg(trace).succeeds().json())
}

impl Report {
    fn functions(&self) -> impl Iterator<Item = &Value> {
        self.0["functions"].as_array().unwrap().iter()
    }

    #[track_caller]
    pub fn function(&self, name: &str) -> &Value {
        let found = self.functions().find(|function| function["name"] == name);
        found.unwrap_or_else(|| panic!("no `{name}` among {:?}", self.calls()))
    }

    #[track_caller]
    pub fn number(&self, function: &str, field: &str) -> u64 {
        let function = self.function(function);
        function[field].as_u64().unwrap_or_else(|| panic!("no number `{field}` in {function}"))
    }

    pub fn calls(&self) -> BTreeMap<&str, u64> {
        let calls = self
            .functions()
            .map(|it| (it["name"].as_str().unwrap(), it["calls"].as_u64().unwrap()));
        calls.collect()
    }

    /// Asserts that exactly these functions were called, this often, and that nothing is lost.
    #[track_caller]
    pub fn assert_calls(&self, expected: &[(&str, u64)]) {
        assert_eq!(self.calls(), expected.iter().copied().collect(), "{}", self.0);
        self.assert_whole();
    }

    #[track_caller]
    pub fn assert_whole(&self) {
        let health = (&self.0["lost_events"], &self.0["damaged_blocks"], &self.0["complete"]);
        assert_eq!(health, (&0.into(), &0.into(), &true.into()), "{}", self.0["warnings"]);
    }
}
