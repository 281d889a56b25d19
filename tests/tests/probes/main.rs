//! Probes, preloading and attaching: tracing programs that were built without luge.

mod allocators;
mod attach;
mod launched;
mod published;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use luge_tests::{Built, Ran, Report, Run, build_folder, c_library, tool};

/// The command as a production host has it: with `libluge.so` beside it, and with no Cargo.
fn luge(folder: &Path, arguments: &[&str]) -> Command {
    static COMMAND: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = build_folder("deployed");
        _ = std::fs::remove_dir_all(&folder);
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::hard_link(luge_tests::luge(&[]).get_program(), folder.join("luge")).unwrap();
        std::fs::hard_link(c_library("so"), folder.join("libluge.so")).unwrap();
        folder.join("luge")
    });
    let mut command = tool(COMMAND.to_str().unwrap());
    command
        .current_dir(folder)
        .args(arguments)
        .env("PATH", "/usr/bin:/bin")
        .env("CARGO", "/nowhere");
    command
}

/// Records `program`, and asserts that it prints what it does without luge.
fn record(program: &Built, options: &[&str]) -> (Ran, Report) {
    let mut record = luge(program.folder(), &["record"]);
    let ran = record.args(options).arg("--").arg(&program.path).succeeds();
    assert_eq!(ran.stdout, program.command(&[]).succeeds().stdout);
    (ran, program.report("trace.luge"))
}

fn build(flags: &str) -> Built {
    Built::by_script("probed", &format!("cc -rdynamic -pthread {flags} $P/probed.c -o probed"))
}
