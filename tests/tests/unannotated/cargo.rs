//! `luge build`, `luge run` and `luge clib`.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use luge_tests::{Project, Ran, Run, luge, report, root, tool};

const LOOPS: &str = "#[inline(never)] pub fn NAME() { for it in 0..std::hint::black_box(3) { std::hint::black_box(it); } }";

/// It passes on what it sees, and fails if its compiler or one that it runs takes unstable code.
const BUILD_SCRIPT: &str = r##"
    use std::env::{var, var_os};
    fn main() {
        helper::helps();
        println!("cargo::rerun-if-changed=build.rs");
        assert!(cfg!(users_flag) && option_env!("RUSTC_BOOTSTRAP").is_none() && var_os("RUSTC_BOOTSTRAP").is_none());
        assert_eq!(var("CARGO_ENCODED_RUSTFLAGS").unwrap(), "--cfg=users_flag");
        let own = std::fs::read(std::env::current_exe().unwrap()).unwrap();
        let section: Vec<_> = std::hint::black_box(b"pam_rtsni_yarx").iter().rev().copied().collect();
        assert!(!own.windows(section.len()).any(|it| it == section));
        let probe = var("OUT_DIR").unwrap() + "/probe.rs";
        std::fs::write(&probe, "#![feature(never_type)] fn main() {}").unwrap();
        let mut rustc = std::process::Command::new(var("RUSTC_WRAPPER").unwrap());
        rustc.args([&var("RUSTC").unwrap(), &probe, "--target", &var("TARGET").unwrap(), "--out-dir", &var("OUT_DIR").unwrap()]);
        assert!(String::from_utf8(rustc.output().unwrap().stderr).unwrap().contains("E0554"));
    }"##;

fn write_script(path: &Path, text: &str) {
    fs::write(path, format!("#!/bin/sh\n{text}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

fn names(project: &Project) -> Vec<String> {
    report(&project.path().join("trace.luge"))
        .calls()
        .into_keys()
        .filter(|it| it.ends_with("works") || it.ends_with("helps"))
        .map(String::from)
        .collect()
}

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_a_project_unchanged_and_as_its_user_has_set_it_up() {
    let manifest = "helper = { path = \"helper\" }\n[build-dependencies]\nhelper = { path = \"helper\" }\n\
                    [profile.release]\nlto = \"thin\"\nstrip = true\npanic = \"abort\"";
    let project = Project::new("plain-app", manifest);
    project
        .package("helper", "helper", "")
        .write("helper/src/lib.rs", &LOOPS.replace("NAME", "helps"));
    project.write("build.rs", BUILD_SCRIPT).write(
        "src/main.rs",
        &(LOOPS.replace("NAME", "works")
            + "fn main() { assert!(cfg!(users_flag)); works(); helper::helps(); println!(\"{:?}\", std::env::args().nth(1)); \
               std::process::exit(std::env::args().count() as i32 - 1) }"),
    );
    project.write(
        ".cargo/config.toml",
        "[build]\nrustflags = [\"--cfg=users_flag\"]\nrustc-wrapper = \"./wrap\"",
    );
    write_script(&project.path().join("wrap"), "echo \"$@\" >> \"${0%wrap}.log\"; exec \"$@\"");
    let run = |arguments: &[&str]| project.inside(luge(arguments));

    let ran = run(&["run", "--min-duration", "0", "--", "--crates"]).ends_saying(1, &["flame.svg"]);
    assert!(
        ran.stdout.starts_with("Some(\"--crates\")\n") && ran.stdout.contains("plain_app::works"),
        "{ran}"
    );
    assert!(
        fs::read_to_string(project.path().join("flame.svg")).unwrap().contains("plain_app::works")
    );
    assert_eq!(names(&project), ["helper::helps", "plain_app::works"]);
    assert!(fs::read_to_string(project.path().join(".log")).unwrap().contains("-Zinstrument-xray"));

    // Dormant until it is asked, and built again when the choice of crates changes.
    for (profile, folder, glob, expected) in [
        ("dev", "debug", "help*", "helper::helps"),
        ("dev", "debug", "plain-app", "plain_app::works"),
        ("release", "release", "plain-app", "plain_app::works"),
    ] {
        let program = project.built(&format!("luge/{folder}/plain-app"));
        run(&["build", "--profile", profile, "--crates", glob]).succeeds();
        assert_eq!(tool(program.to_str().unwrap()).succeeds().stdout, "None\n");
        run(&["record", "--"]).arg(&program).succeeds();
        assert_eq!(names(&project), [expected]);
    }
    assert!(
        !run(&["build", "--crates=plain-app", "--release"]).succeeds().stderr.contains("Compiling")
    );
    run(&["build", "--crates", "halper"]).ends_saying(1, &["matches no crate"]);
}

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_honour_the_attribute_and_count_nothing_twice() {
    let project = Project::new("annotated", "luge = { path = LUGE }");
    project.write("src/main.rs", include_str!("../../programs/mixed.rs"));
    project.inside(luge(&["run", "--min-instructions", "1", "--min-duration", "0"])).succeeds();
    let report = report(&project.path().join("trace.luge"));
    report.assert_whole();
    let own = report
        .calls()
        .into_iter()
        .filter(|it| it.0.contains("annotated::") || it.0.contains("luge") || it.0 == "renamed");
    let expected = [
        ("annotated::main", 1),
        ("annotated::plain", 7),
        ("annotated::Store::get", 2),
        ("annotated::waits", 1),
        ("annotated::Speak::provided", 1),
        ("<u16 as annotated::Speak>::provided", 1),
        ("renamed", 1),
    ];
    assert_eq!(BTreeMap::from_iter(own), expected.into());
    assert_eq!(report.0["warnings"], serde_json::json!([]));
}

#[test]
fn a_toolchain_or_target_that_cannot_have_sleds_gets_a_clear_error() {
    let project = Project::new("refused", "");
    project.write("src/main.rs", "fn main() {}");
    let rustc = project.path().join("rustc");
    for (script, phrase) in [
        (
            "case \"$*\" in *xray*) echo 'error: unknown unstable option' >&2; exit 1;; esac; exec rustc \"$@\"",
            "unknown unstable option",
        ),
        ("rustc \"$@\" | sed 's/^release: .*/release: 1.70.0/'", "is 1.70.0, and luge needs"),
    ] {
        write_script(&rustc, script);
        project.inside(luge(&["build"])).env("RUSTC", &rustc).ends_saying(1, &[phrase]);
    }
    project
        .inside(luge(&["build", "--target", "wasm32-wasip1"]))
        .ends_saying(1, &["only on x86-64 Linux"]);
    luge(&["run"]).current_dir("/").ends_saying(125, &["could not find `Cargo.toml`"]);
}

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
    project
        .write("src/main.rs", &(LOOPS.replace("NAME", "works").replace("(3)", "(100_000)") + main));
    std::os::unix::fs::symlink(project.built(""), project.path().join("target")).unwrap();
    let ran = run_as_typed(&project, &examples("whole-programs.md", "sh"));
    assert_eq!(ran.stdout.matches("app::works").count(), 2, "{ran}");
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
