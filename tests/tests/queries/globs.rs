//! A client's globs cost the process little.

use luge_tests::{Run, Running, luge};

use crate::QUERIED;

#[test]
fn a_long_miss_is_explained_briefly_and_too_many_patterns_are_refused() {
    let service = Running::ready(&mut QUERIED.command(&[]));
    let start = || luge(&["start", "-p", &service.pid()]);
    let missed = start().args(["--only", &"leaf_".repeat(5000)]).ends_saying(1, &["Nearest: `"]);
    assert!(missed.stderr.len() < 600, "{missed}");
    start().args((0..257).map(|n| format!("--skip=*{n}"))).ends_saying(1, &["at most 256"]);
    start().args((0..1000).map(|n| format!("--skip=f{n}"))).succeeds();
}
