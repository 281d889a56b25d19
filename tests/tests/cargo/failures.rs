//! Each failure names its true cause, and wrong usage is refused before anything is built.

use luge_tests::{Project, Run, luge, tool};

use crate::{looping, write_script};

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
        .ends_saying(1, &["only on x86-64 and AArch64 Linux"]);
    luge(&["run"]).current_dir("/").ends_saying(101, &["could not find `Cargo.toml`"]);
}

#[test]
fn wrong_usage_is_refused_as_cargo_does_it_and_nothing_is_built() {
    let project = Project::new("misused", "");
    project.write("src/lib.rs", "").write("benches/speed.rs", "").write("tests/whole.rs", "");
    project.cargo(&["generate-lockfile", "--offline"]);
    for arguments in [
        &["run", "--nope"][..],
        &["run"],
        &["run", "--bin", "missing"],
        &["test", "one", "two"],
        &["test", "--test"],
        &["bench", "--release"],
        &["build", "--features", "missing"],
        &["build", "--message-format", "yaml"],
    ] {
        let expected = project.inside(tool("cargo")).args(arguments).run();
        let ran = project.inside(luge(arguments)).run();
        assert!(ran.status == expected.status && ran.stderr.starts_with(&expected.stderr), "{ran}");
        assert!(expected.status != Some(0) && !ran.stderr.contains("luge: error"), "{ran}");
    }
    let run = |arguments: &[&str]| project.inside(luge(arguments));
    run(&["run"]).ends_saying(101, &["a library is traced with `luge test`"]);
    run(&["run", "-r", "--bench", "speed", "--", "a b"])
        .ends_saying(2, &["use `luge bench --bench speed -- 'a b'`"]);
    run(&["run", "--test=whole", "-r"]).ends_saying(2, &["use `luge test '--test=whole' -r`"]);
    run(&["build", "--crates", "misuse"]).ends_saying(1, &["matches no crate"]);
    assert!(!project.built("luge/debug/libmisused.rlib").exists());
}

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_that_trace_nothing_say_why_and_keep_the_earlier_trace() {
    let project = Project::new("silent", "");
    project.write("src/main.rs", "fn main() { println!(\"Hello, world!\"); }");
    project.write(
        "src/lib.rs",
        &format!("/// ```\n/// silent::works();\n/// ```\n{}", looping("works")),
    );
    let run = |arguments: &[&str]| project.inside(luge(arguments));
    run(&["run", "--release"]).ends_saying(0, &["silent::main", "wrote `flame.svg`"]);
    let trace = || std::fs::read(project.path().join("trace.luge")).unwrap();
    let earlier = trace();

    let runner = "--config=target.x86_64-unknown-linux-gnu.runner='env -i'";
    let missing_runner = "--config=target.x86_64-unknown-linux-gnu.runner='no-such-runner'";
    for (arguments, status, cause) in [
        (&["run", "-r", runner][..], 125, "runner `env -i` did not start the program"),
        (&["run", "-r", missing_runner], 101, "cannot run `no-such-runner`"),
        (&["run", "-r", "--flame", "missing/flame.svg"], 125, "Create its folder first"),
        (&["run", "-r", "-o", "/dev/null"], 0, "to `/dev/null`"),
        (&["test", "--doc"], 125, "only documentation tests ran"),
        (&["test", "--no-run"], 0, "Executable"),
        (&["run", "-r", "--min-instructions", "9999"], 125, "a lower `--min-instructions`"),
    ] {
        let ran = run(arguments).ends_saying(status, &[cause]);
        assert!(!ran.stderr.contains("luge build") && trace() == earlier, "{ran}");
        assert_eq!(ran.stderr.matches("luge: error").count(), usize::from(status != 0), "{ran}");
    }
    project.write("src/main.rs", "fn main() { missing() }");
    let ran = run(&["run"]).ends_saying(101, &["E0425"]);
    assert!(!ran.stderr.contains("luge:") && trace() == earlier, "{ran}");
}
