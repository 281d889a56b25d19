//! The manual's examples, as they are typed.

use std::fs;

use luge_tests::{Project, Ran, Run, luge, report, root, tool};

use crate::looping;

/// The text of each block of that language in a page of the manual.
fn examples(page: &str, language: &str) -> String {
    let page = fs::read_to_string(root().join("docs").join(page)).unwrap();
    page.split("```").skip(1).step_by(2).filter_map(|it| it.strip_prefix(language)).collect()
}

fn run_as_typed(project: &Project, script: &str) -> Ran {
    let mut shell = project.inside(tool("sh"));
    let programs = "luge() { \"$0\" \"$@\"; }; clang() { clang-19 \"$@\"; }";
    shell.args(["-ec", &format!("{programs}\n{script}")]).arg(luge(&[]).get_program()).succeeds()
}

#[test]
#[ignore = "interop: needs the registry and strip"]
fn cargo_builds_as_the_manual_shows() {
    let project = Project::new("app", "");
    let main =
        "fn main() { works(); println!(\"{}\", std::hint::black_box(vec![0u8; 5000]).len()); }";
    project.write("src/main.rs", &(looping("works") + main));
    project.write("tests/whole.rs", "#[test] fn parses() {}");
    project.write("benches/speed.rs", "#[test] fn speed() {}");
    std::os::unix::fs::symlink(project.built(""), project.path().join("target")).unwrap();
    let ran = run_as_typed(&project, &examples("whole-programs.md", "sh"));
    assert!(ran.stdout.contains("app::works") && ran.stderr.contains("app::works"), "{ran}");
    assert!(!ran.stderr.contains("CARGO_TARGET_DIR"), "it shows the user's variables: {ran}");

    let ran = run_as_typed(&project, &examples("imports.md", "sh"));
    assert!(ran.stdout.contains("write(fd=1, ") && ran.stdout.contains(" 5  1\n"), "{ran}");
    let drawn = fs::read_to_string(project.path().join("bytes.svg")).unwrap();
    assert!(drawn.contains("<title>calloc (5,000 "));

    project.write("imports.toml", &examples("imports.md", "toml"));
    let mut record = project.inside(luge(&["record", "--config", "imports.toml", "--"]));
    record.arg("target/luge/release/app").ends_saying(125, &["is loaded imports `crc32`"]);
}

#[test]
#[ignore = "interop: needs the registry and clang-19"]
fn cargo_builds_the_library_for_c() {
    let project = Project::new("unused", "");
    let traced = |file| report(&project.path().join(file));
    run_as_typed(project.write("app.c", &examples("c.md", "c\n")), &examples("c.md", "sh"));
    traced("app.luge").assert_calls(&[("work", 1)]);

    let script = "echo 'int main(void) { return 0; }' > bare.c
        clang -fxray-instrument -fxray-instruction-threshold=1 -c bare.c
        clang bare.o -u luge_start luge-c/libluge.a -o linked; luge record -o linked.luge ./linked
        clang bare.o -o bare; luge record -o bare.luge env LD_PRELOAD=luge-c/libluge.so ./bare";
    run_as_typed(&project, script);
    traced("linked.luge").assert_calls(&[("main", 1)]);
    traced("bare.luge").assert_calls(&[("main", 1)]);
}
