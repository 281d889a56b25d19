//! What the first `luge run` in a project adds to the first `cargo run`, once the runtime is in the cache.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use luge_tests::{Project, Run, build_folder, registry, tool};

use crate::luge;
use crate::table::{self, Target};

const TURNS: usize = 3;

/// The seconds that `builder`, which is `cargo` or `luge`, takes to build `project` from nothing and run it.
fn first_run_seconds(mut builder: Command, project: &Path, profile: &str) -> f64 {
    let target = tempfile::tempdir().unwrap();
    builder.current_dir(project).env("CARGO_TARGET_DIR", target.path());
    builder.env("XDG_CACHE_HOME", build_folder("cache"));
    builder.args(["run", "--profile", profile, "--", "--version"]);
    let began = Instant::now();
    builder.succeeds();
    began.elapsed().as_secs_f64()
}

pub fn run() {
    let hello = Project::new("hello", "");
    hello.write("src/main.rs", "fn main() { println!(\"hello\") }");
    let cold = first_run_seconds(luge(&[]), hello.path(), "dev");
    eprintln!("The run that may have filled the cache took {cold:.1} s.");

    let (ripgrep, hexyl) = (registry::ripgrep(), registry::copy("hexyl", "0.17.0"));
    for (measure, project, profile) in [
        ("A hello world", hello.path(), "dev"),
        ("ripgrep", &ripgrep, "dev"),
        ("ripgrep, `--release`", &ripgrep, "release"),
        ("hexyl, `--release` with LTO", &hexyl, "release"),
    ] {
        let (mut by_cargo, mut by_luge) = (f64::INFINITY, f64::INFINITY);
        for _ in 0..TURNS {
            by_cargo = by_cargo.min(first_run_seconds(tool("cargo"), project, profile));
            by_luge = by_luge.min(first_run_seconds(luge(&[]), project, profile));
        }
        let measured = format!("{by_luge:.1} against {by_cargo:.1} s");
        let allowed = (10.0 * (by_cargo / 4.0 + 2.0)).floor() / 10.0;
        table::row(measure, &measured, by_luge - by_cargo, "s more", Target::AtMost(allowed));
    }
}
