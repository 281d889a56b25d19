//! The causes that `programs/waiting.rs` has planted are found without luge's attribute: through the spans of
//! `tracing`, and through tokio's tasks under `luge build`.

use std::path::Path;

use luge_tests::{Project, Run, luge, root, tool};

const DEPENDENCIES: &str = r#"
async-executor = "1"
async-io = "2"
futures-util = { version = "0.3", default-features = false, features = ["alloc"] }
tokio = { version = "1", features = ["macros", "net", "rt-multi-thread", "sync", "time"] }
tracing = "0.1"
"#;

/// The program as a project, with the two `attributes` in place of luge's without and with arguments.
fn project(name: &str, more_dependencies: &str, attributes: [&str; 2], start: &str) -> Project {
    let source = std::fs::read_to_string(root().join("tests/programs/waiting.rs")).unwrap();
    let source = source
        .replace("use luge::instrument_sled;", "use std::future::Future;")
        .replace("#[instrument_sled]", attributes[0])
        .replace("#[instrument_sled(args(id))]", attributes[1])
        .replace("luge::listen().unwrap();", "")
        // With the compiler's sleds, a call ends before its tail call.
        .replace("std::thread::sleep(SLOW);", "std::thread::sleep(SLOW); std::hint::black_box(());")
        .replace("fn main() {", &format!("fn main() {{ {start}"));
    let project = Project::new(name, &format!("{DEPENDENCIES}{more_dependencies}"));
    project.write("src/main.rs", &source);
    project
}

/// Records a case of `program`, and asserts that the critical path of `glob` has these `parts`, in order.
#[track_caller]
fn assert_path(project: &Project, program: &Path, case: [&str; 2], glob: &str, parts: &[&str]) {
    project.inside(luge(&["record", "--"])).arg(program).args(case).succeeds();
    let mut tree = project.inside(luge(&["tree", "--json", "--slowest", "1", glob, "trace.luge"]));
    let call = tree.succeeds().json()["slowest"][0].take();
    let path = call["critical_path"].as_str().unwrap_or_default();
    let rest = parts.iter().try_fold(path, |rest, part| Some(rest.split_once(part)?.1));
    assert!(rest.is_some() && !path.contains("decoy"), "{case:?}: no {parts:?} in: {path}");
}

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_with_spans_alone_show_why_a_request_waited() {
    let more = r#"luge = { path = LUGE, features = ["tracing"] }
        tracing-subscriber = { version = "0.3", default-features = false, features = ["registry"] }"#;
    let start = "use tracing_subscriber::prelude::*;
        tracing_subscriber::registry().with(luge::TracingLayer::default()).init();";
    let attributes =
        ["#[tracing::instrument(skip_all)]", "#[tracing::instrument(skip_all, fields(id = id))]"];
    let project = project("spanned", more, attributes, start);
    project.cargo(&["build", "--release"]);
    let program = project.built("release/spanned");
    for executor in ["tokio-current", "tokio-multi", "smol"] {
        for (case, function, parts) in [
            ("lock", "lock", &["needs_lock for", "holder(id=7), which was in", "grind"][..]),
            ("sleeping_holder", "lock", &["holder(id=8), which waited", "a timer"]),
            ("channel", "channel", &["sender", "grind"]),
            ("thread", "thread", &["grind [a guess]"]),
            ("child", "child", &["the end of", "slow_child", "a timer"]),
            ("ready", "ready", &["ready while its worker was in", "hog", "grind"]),
            ("io", "io", &["I/O"]),
            ("join", "join", &["thread for", "grind"]),
            ("select", "select", &["::thread", " for ", "grind"]),
            ("unordered", "unordered", &["thread for", "grind"]),
            ("bystander", "bystander", &["for code that is not traced"]),
        ] {
            assert_path(&project, &program, [executor, case], &format!("*::{function}"), parts);
        }
    }
    assert_path(
        &project,
        &program,
        ["tokio-multi", "blocking"],
        "*::blocking",
        &["the end of", "grind"],
    );
}

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_follow_tokios_tasks_and_name_them_by_their_futures() {
    let project = project("tasked", "", ["#[inline(never)]"; 2], "");
    let build = || project.inside(luge(&["build", "--release"])).succeeds();
    let program = build().stdout;
    assert!(!build().stderr.contains("Compiling"), "tokio's copy must not make it stale");
    let (program, task) = (Path::new(program.trim()), "tasked::run::{task}");
    for executor in ["tokio-current", "tokio-multi"] {
        for (case, parts) in [
            ("lock", &["for tasked::holder::{task}", "grind"][..]),
            ("sleeping_holder", &["for tasked::holder::{task}, which waited", "a timer"]),
            ("channel", &["for tasked::sender::{task}", "grind"]),
            ("child", &["the end of tasked::slow_child::{task}", "a timer"]),
            ("blocking", &["the end of", "grind"]),
            ("ready", &["ready while its worker was in tasked::hog::{task}", "grind"]),
            ("io", &["I/O"]),
        ] {
            assert_path(&project, program, [executor, case], task, parts);
        }
    }

    let with_trigger = |glob: &str| {
        let options = format!("mode=flight trigger='{glob}>250ms' snapshot_dir=slow");
        let mut command = project.inside(tool(program.to_str().unwrap()));
        command.args(["tokio-multi", "child"]).env("LUGE_OPTIONS", options);
        command
    };
    with_trigger("tasked::run").ends_saying(0, &["only its single polls", task]);
    with_trigger("tasked::slow_child::{task}").succeeds();
    assert_eq!(project.path().join("slow").read_dir().unwrap().count(), 1);
}
