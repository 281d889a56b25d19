//! `luge build`, `luge run` and `luge clib`.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use luge_tests::{Built, Project, Run, build_folder, luge, report, tool};

const LOOPS: &str = "#[inline(never)] pub fn NAME() { for it in 0..std::hint::black_box(3) { std::hint::black_box(it); } }";

/// It passes on what it sees, and fails if its compiler or one that it runs takes unstable code.
const BUILD_SCRIPT: &str = r##"
    use std::env::{var, var_os};
    fn main() {
        helper::helps();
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
    let program = project.built("luge/release/plain-app");
    for (glob, expected) in [("help*", "helper::helps"), ("plain-app", "plain_app::works")] {
        run(&["build", "--release", "--crates", glob]).succeeds();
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

#[test]
#[ignore = "interop: needs the registry and clang-19"]
fn cargo_builds_the_library_for_c() {
    let folder = tempfile::tempdir().unwrap();
    luge(&["clib", "-o"])
        .arg(folder.path())
        .env("CARGO_TARGET_DIR", build_folder("projects"))
        .succeeds();
    let script = format!(
        "cp '{}'/* .; echo 'int main(void) {{ return 0; }}' | clang-19 -xc -c - -include luge.h -fxray-instrument -fxray-instruction-threshold=1 -o app.o
        clang-19 app.o -u luge_start libluge.a -o app; clang-19 app.o -o bare",
        folder.path().display()
    );
    let program = Built::by_script("app", &script);
    program.record(&[], &[]).1.assert_calls(&[("main", 1)]);
    program.luge(&["record", "./bare"]).env("LD_PRELOAD", program.file("libluge.so")).succeeds();
    program.report("trace.luge").assert_calls(&[("main", 1)]);
}
