//! Signals for the processes that a test has started, and their children.

use crate::{Run, tool};

/// Sends the signal of that `name` to the process with the id `target`, or to a group if the id is negative.
pub fn signal(name: &str, target: &str) {
    tool("bash").args(["-c", r#"kill -s "$0" -- "$1""#, name, target]).succeeds();
}

/// The ids of the children of the process with the id `parent`.
pub fn children_of(parent: &str) -> Vec<String> {
    let mut children = Vec::new();
    for process in std::fs::read_dir("/proc").unwrap().flatten() {
        let status = std::fs::read_to_string(process.path().join("status")).unwrap_or_default();
        if status.lines().any(|line| line == format!("PPid:\t{parent}")) {
            children.push(process.file_name().into_string().unwrap());
        }
    }
    children
}
