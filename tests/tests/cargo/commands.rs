//! `luge run`, `test`, `bench` and `build` do what Cargo's commands do.

use std::fs;

use luge_tests::{Project, Run, luge, report, tool};

use crate::{looping, names, write_script};

/// Prints its arguments and the variables that tell how it was built and run.
const ECHO: &str = r#"fn main() {
    works();
    println!("{:?}", Vec::from_iter(std::env::args().skip(1)));
    let mut variables = Vec::from_iter(std::env::vars());
    variables.retain(|(name, _)| name.starts_with("LUGE_BUILD") || name.starts_with("RUSTC") || name == "VIA");
    println!("{variables:?}");
}"#;

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_only_the_program_to_run_and_that_prints_what_it_would_under_cargo() {
    let project = Project::new("echo", "");
    let manifest = fs::read_to_string(project.path().join("Cargo.toml")).unwrap();
    project.write("Cargo.toml", &manifest.replace("edition", "default-run = \"echo\"\nedition"));
    project.write("src/main.rs", &(looping("works") + ECHO)).write("src/bin/broken.rs", "broken");
    for arguments in [
        &["run"][..],
        &["-q", "--offline", "run", "in put", "-o", "out", "--only", "x", "--", "--help"],
        &["run", "--bin", "echo", "-vj1", "--", "--crates", ""],
    ] {
        let expected = project.inside(tool("cargo")).args(arguments).succeeds().stdout;
        let ran = project.inside(luge(arguments)).ends_saying(0, &["echo::works"]);
        assert_eq!(ran.stdout, expected);
    }
}

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_run_through_the_users_runner_however_that_is_configured() {
    let project = Project::new("ridden", "");
    project.write("src/main.rs", &(looping("works") + ECHO)).write("my tools/.keep", "");
    write_script(&project.path().join("via"), "export VIA=\"$1 ${2##*/}\"; shift; exec \"$@\"");
    fs::copy(project.path().join("via"), project.path().join("my tools/via")).unwrap();
    // Like the real one, it passes on only the variables that it is asked to.
    let sudo = "[ \"$1\" = --preserve-env=LUGE_OPTIONS,LUGE_PROBES ] && shift || unset LUGE_OPTIONS; exec \"$@\"";
    write_script(&project.path().join("sudo"), sudo);
    let (table, variable) =
        ("[target.x86_64-unknown-linux-gnu]", "CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER");
    let argument = "--config=target.x86_64-unknown-linux-gnu.runner='../via argument'";
    for (config, value, argument) in [
        (format!("{table}\nrunner = './via text'"), None, None),
        (format!("{table}\nrunner = ['my tools/via', 'a list']"), None, None),
        (format!("{table}\nrunner = './sudo env VIA=sudo'"), None, None),
        (format!("{table}\nrunner = ['./via', 'list']"), Some("../via variable"), None),
        (format!("{table}\nrunner = './via text'"), Some("../via variable"), Some(argument)),
        (
            "[target.'cfg(unix)']\nrunner = './via unix'\n[target.'cfg(windows)']\nrunner = 'no'"
                .into(),
            None,
            None,
        ),
    ] {
        project.write(".cargo/config.toml", &config);
        let [expected, traced] = [tool("cargo"), luge(&[])].map(|command| {
            let mut command = project.inside(command);
            command.current_dir(project.path().join("src")).arg("run").args(argument);
            command.envs(value.map(|value| (variable, value))).succeeds().stdout
        });
        assert!(expected.contains("VIA") && traced == expected, "{config}: {traced} {expected}");
        let trace = project.path().join("src/trace.luge");
        assert_eq!(report(&trace).number("ridden::works", "calls"), 1);
        fs::remove_file(trace).unwrap();
    }
}

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_and_traces_the_tests_and_benchmarks_that_are_asked_for() {
    let project = Project::new("tested", "[[bench]]\nname = \"speed\"\nharness = false");
    let unit_tests = "#[test] fn once() { works() } #[test] fn twice() { works(); works() }";
    project.write("src/lib.rs", &(looping("works") + &looping("helps") + unit_tests));
    project.write("src/main.rs", "fn main() { tested::helps() }").write(
        "tests/whole.rs",
        "#[test] fn runs() { std::process::Command::new(env!(\"CARGO_BIN_EXE_tested\")).status().unwrap(); }
         #[test] #[ignore] fn fails() { tested::works(); std::process::exit(7) }",
    );
    project.write(
        "benches/speed.rs",
        "fn main() { tested::works(); println!(\"{:?} {}\", Vec::from_iter(std::env::args().skip(1)), std::env::var(\"CRITERION_HOME\").unwrap()) }",
    );
    let run = |arguments: &[&str]| project.inside(luge(arguments));
    let calls = || {
        let report = report(&project.path().join("trace.luge"));
        ["tested::works", "tested::helps"]
            .map(|name| report.calls().get(name).copied().unwrap_or(0))
    };

    for (arguments, expected) in [
        (&["test"][..], [3, 1]),
        (&["test", "twice", "--lib"], [2, 0]),
        (&["test", "--release", "--", "--skip", "twice", "--test-threads=1"], [1, 1]),
    ] {
        let ran = run(arguments).succeeds();
        assert!(calls() == expected && ran.stdout.contains("test result: ok"), "{ran}");
    }
    run(&["test", "--test", "whole", "--", "--ignored"]).ends_saying(7, &["tested::works"]);

    let ran = run(&["bench", "--bench", "speed", "fast", "--", "--quick"]).succeeds();
    let results = project.built("luge/criterion");
    assert_eq!(ran.stdout, format!("[\"fast\", \"--quick\", \"--bench\"] {}\n", results.display()));
    assert_eq!(calls(), [1, 0]);
}

/// A package whose library and program both have a `run`, and two members with the same test file.
fn project_with_namesakes() -> Project {
    let project = Project::new("twins", "");
    let manifest = fs::read_to_string(project.path().join("Cargo.toml")).unwrap();
    project.write("Cargo.toml", &(manifest + "members = [\"a\", \"b\"]"));
    let calling = |times| format!("#[test] fn checks() {{ for _ in 0..{times} {{ run() }} }}");
    project.write("src/lib.rs", &(looping("run") + &looping("shared") + &calling(1)));
    let main = "fn main() { twins::run(); twins::shared() }
                #[test] fn starts() { main(); main() }";
    project.write("src/main.rs", &format!("\n{}{}\n{main}", looping("run"), calling(5)));
    project.write("tests/whole.rs", "#[test] fn shares() { twins::run(); twins::shared() }");
    for (member, times) in [("a", 6), ("b", 7)] {
        project.package(member, member, "").write(&format!("{member}/src/lib.rs"), "");
        project.write(&format!("{member}/tests/both.rs"), &(looping("run") + &calling(times)));
    }
    project
}

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_tests_whose_namesakes_go_by_their_source_files() {
    let projects = [project_with_namesakes(), project_with_namesakes()];
    let [first, second] = projects.each_ref().map(|it| it.path().join("trace.luge"));
    for project in &projects {
        project.inside(luge(&["test", "--workspace", "--tests"])).succeeds();
    }
    let (report, table) = (report(&first), luge(&["report"]).arg(&first).succeeds().stdout);
    for (name, calls, file, line) in [
        ("twins::run (lib.rs)", 1 + 2 + 1, "src/lib.rs", 1),
        ("twins::run (main.rs)", 5, "src/main.rs", 2),
        ("twins::shared", 2 + 1, "src/lib.rs", 2),
        ("twins::checks (lib.rs)", 1, "src/lib.rs", 3),
        ("twins::starts", 1, "src/main.rs", 5),
        ("twins::main (main.rs)", 2, "src/main.rs", 4),
        ("both::run (a/tests/both.rs)", 6, "a/tests/both.rs", 1),
        ("both::run (b/tests/both.rs)", 7, "b/tests/both.rs", 1),
    ] {
        assert_eq!([report.number(name, "calls"), report.number(name, "line")], [calls, line]);
        assert!(report.function(name)["file"].as_str().unwrap().ends_with(file), "{name}");
        assert!(table.contains(name), "{table}");
    }
    assert!(!table.contains("(#2"), "{table}");

    // The two projects are in different folders, and yet each function has its match.
    let diff =
        luge(&["diff", "--json", "--only", "*::run"]).args([first, second]).succeeds().json();
    let rows = diff["functions"].as_array().unwrap();
    assert!(rows.iter().all(|it| it["before"]["calls"] == it["after"]["calls"]), "{diff}");
    assert_eq!(rows.len(), 4, "{diff}");
}

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_print_their_paths_or_cargos_own_messages() {
    let project = Project::new("printed", "");
    project.write("src/main.rs", "fn main() { let unused = 0; }");
    let run = |arguments: &[&str]| project.inside(luge(arguments)).succeeds();
    let program = project.built("luge/debug/printed");

    let ran = run(&["build"]);
    assert_eq!(ran.stdout, format!("{}\n", program.display()));
    assert!(ran.stderr.contains("let unused = 0"), "{ran}");
    // Cargo repeats a warning in the form that it first had.
    project.write("src/main.rs", "fn main() { let unused = 1; }");
    let ran = run(&["build", "--message-format", "short"]);
    assert_eq!(ran.stdout, format!("{}\n", program.display()));
    assert!(ran.stderr.contains("src/main.rs:1:17: warning: unused variable"), "{ran}");

    let stdout = run(&["build", "--message-format=json"]).stdout;
    let messages = stdout.lines().map(|line| serde_json::from_str(line).unwrap());
    let messages: Vec<serde_json::Value> = messages.collect();
    assert!(messages.iter().any(|it| it["executable"].as_str() == program.to_str()), "{stdout}");
    assert!(messages.iter().any(|it| it["reason"] == "compiler-message"), "{stdout}");
}

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_share_one_runtime_and_record_no_build_script() {
    let [first, second] = ["first", "second"].map(|name| Project::new(name, ""));
    for project in [&first, &second] {
        project.write("src/main.rs", &(looping("works") + "fn main() { works() }"));
    }
    let program = first.inside(luge(&["build"])).succeeds().stdout;
    // The other program has the runtime, and this script runs it at every build.
    second.write(
        "build.rs",
        &format!(
            "fn main() {{ println!(\"cargo::rerun-if-changed=missing\"); std::process::Command::new({:?}).status().unwrap(); }}",
            program.trim()
        ),
    );
    let target = tempfile::tempdir().unwrap();
    let mut run = second.inside(luge(&["run", "--release", "--target-dir"]));
    let ran = run.arg(target.path()).succeeds();
    assert_eq!(ran.stderr.to_lowercase().matches("compiling").count(), 1, "{ran}");
    assert!(!target.path().join("luge/runtime").exists());
    assert_eq!(names(&second), ["second::works"]);
}
