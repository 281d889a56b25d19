//! The commands that stand in for Cargo's, and `luge clib`. Cargo itself is the judge of what they must do.
//!
//! Those tests whose names start with `cargo_builds` compile the runtime, which needs the registry.

mod choice;
mod commands;
mod failures;
mod manual;
mod processes;
mod setups;
mod starting;
mod waits;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use luge_tests::{Project, report};

/// A function called `name` that is not inlined, and that has a loop.
fn looping(name: &str) -> String {
    format!(
        "#[inline(never)] pub fn {name}() {{ for it in 0..std::hint::black_box(100_000) {{ std::hint::black_box(it); }} }}\n"
    )
}

fn write_script(path: &Path, text: &str) {
    fs::write(path, format!("#!/bin/sh\n{text}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// The functions in the project's trace whose names end in `works` or `helps`.
fn names(project: &Project) -> Vec<String> {
    let report = report(&project.path().join("trace.luge"));
    let names = report.calls().into_keys();
    names.filter(|it| it.ends_with("works") || it.ends_with("helps")).map(String::from).collect()
}
