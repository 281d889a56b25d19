//! What Cargo would build for a command, which it tells without building anything.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::Stdio;

use serde::Deserialize;

use crate::rust_tools::cargo::Cargo;
use crate::{Result, launching};

/// Cargo starts its lines with these words while it fetches dependencies, which can take long.
const FETCHING: [&str; 6] =
    ["Adding", "Blocking", "Downloaded", "Downloading", "Locking", "Updating"];

/// Cargo's status for a command line that it cannot parse.
const WRONG_USAGE: i32 = 1;

/// Cargo's unit graph.
#[derive(Deserialize)]
pub struct Graph {
    pub units: Vec<Unit>,
    /// The indexes of the units that the command asks for.
    pub roots: Vec<usize>,
}

/// One run of the compiler, of `rustdoc` or of a build script.
#[derive(Deserialize)]
pub struct Unit {
    #[serde(rename = "pkg_id")]
    pub package_id: String,
    pub target: Target,
    /// The target triple, unless that is the host's.
    pub platform: Option<String>,
    mode: String,
    features: Vec<String>,
    /// Whether the unit is a crate of the standard library, under `-Zbuild-std`.
    #[serde(default)]
    pub is_std: bool,
    dependencies: Vec<Dependency>,
}

#[derive(Deserialize, PartialEq)]
pub struct Target {
    name: String,
    kind: Vec<String>,
    crate_types: Vec<String>,
}

#[derive(Deserialize)]
struct Dependency {
    index: usize,
}

/// Why Cargo would build nothing. It has told the user.
pub struct Refusal {
    pub status: u8,
    pub message: String,
}

impl Unit {
    pub fn crate_name(&self) -> String {
        self.target.name.replace('-', "_")
    }

    pub fn package_name(&self) -> &str {
        // An id is `URL#NAME@VERSION`, or `URL#VERSION` if the URL's path ends in the name.
        let (url, rest) = self.package_id.rsplit_once('#').unwrap_or_default();
        match rest.split_once('@') {
            Some((name, _)) => name,
            None => url.split('?').next().and_then(|it| it.rsplit('/').next()).unwrap_or(url),
        }
    }

    /// Whether the target's code runs during the build, and is no part of any program.
    fn runs_in_build(&self) -> bool {
        self.target.kind == ["custom-build"]
            || (self.target.kind == ["proc-macro"] && self.mode == "build")
    }

    /// Whether the target is a program, or a library that other languages can link.
    pub fn is_linked(&self) -> bool {
        let has_linked_type =
            self.target.crate_types.iter().any(|it| super::unit::LINKED_TYPES.contains(&&**it));
        self.mode == "test" || (self.mode == "build" && has_linked_type)
    }

    /// Whether the unit is the project's own copy of luge's runtime.
    pub fn is_runtime(&self) -> bool {
        self.package_name() == "luge" && self.features.iter().any(|it| it == "record")
    }
}

/// Passes on the lines of Cargo's `stderr` that show progress, and returns the others.
fn show_fetching(stderr: impl Read) -> String {
    let mut others = String::new();
    for line in BufReader::new(stderr).lines().map_while(io::Result::ok) {
        let plain = anstream::adapter::strip_str(&line).to_string();
        if plain.split_whitespace().next().is_some_and(|word| FETCHING.contains(&word)) {
            let _ = writeln!(io::stderr(), "{line}");
        } else {
            others.extend([&line, "\n"]);
        }
    }
    others
}

impl Graph {
    /// The graph of Cargo's `subcommand`, with the user's arguments.
    pub fn of(cargo: &Cargo, subcommand: &str) -> Result<Result<Self, Refusal>> {
        let mut command = cargo.unstable_command(subcommand);
        command.arg("--unit-graph").args(&cargo.arguments).args(&cargo.trailing);
        let mut child = launching::spawn(command.stdin(Stdio::null()).stdout(Stdio::piped()))?;
        let stderr = child.stderr.take();
        let messages = std::thread::spawn(|| stderr.map(show_fetching).unwrap_or_default());
        let output = child.wait_with_output()?;
        let message = messages.join().unwrap_or_default();
        // `cargo run` prints the graph, and then fails as it has built nothing to run.
        match serde_json::from_slice(&output.stdout) {
            Ok(graph) => Ok(Ok(graph)),
            Err(cause) if output.status.success() => {
                Err(format!("cannot read Cargo's `--unit-graph`: {cause}. Update luge").into())
            }
            // This run's message would show luge's options too, so Cargo refuses the user's words again.
            Err(_) if output.status.code() == Some(WRONG_USAGE) => {
                let mut command = cargo.command(subcommand);
                let status = command.args(&cargo.arguments).args(&cargo.trailing).status()?;
                Ok(Err(Refusal { status: launching::shell_status(status), message }))
            }
            Err(_) => {
                io::stderr().write_all(message.as_bytes())?;
                Ok(Err(Refusal { status: launching::shell_status(output.status), message }))
            }
        }
    }

    /// The units at `places` and all that they depend on, less those that run during the build.
    pub fn program_units(&self, places: &[usize]) -> BTreeSet<usize> {
        let (mut found, mut pending) = (BTreeSet::new(), places.to_vec());
        while let Some(place) = pending.pop() {
            let unit = &self.units[place];
            if !unit.runs_in_build() && found.insert(place) {
                pending.extend(unit.dependencies.iter().map(|dependency| dependency.index));
            }
        }
        found
    }

    /// The units that are `wanted` or that depend on one, not counting what runs during the build.
    pub fn users_of(&self, wanted: impl Fn(&Unit) -> bool) -> BTreeSet<usize> {
        let mut users = vec![Vec::new(); self.units.len()];
        for (place, unit) in self.units.iter().enumerate() {
            // A test depends on its package's programs only so that it can run them.
            let is_library = |it: &&Dependency| self.units[it.index].target.crate_types != ["bin"];
            for dependency in unit.dependencies.iter().filter(is_library) {
                users[dependency.index].push(place);
            }
        }
        let mut pending = Vec::from_iter((0..users.len()).filter(|&it| wanted(&self.units[it])));
        let mut found = BTreeSet::new();
        while let Some(place) = pending.pop() {
            if !self.units[place].runs_in_build() && found.insert(place) {
                pending.extend(&users[place]);
            }
        }
        found
    }
}
