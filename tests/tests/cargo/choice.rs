//! Which functions get sleds.

use luge_tests::{Project, Run, luge, report};

use crate::looping;

/// A crate with a small and a looping function, plain and generic.
fn library() -> String {
    looping("loops")
        + &looping("loops_over<T>")
        + "#[inline(never)] pub fn small() { std::hint::black_box(()); }
           #[inline(never)] pub fn small_for<T>() { std::hint::black_box(std::any::type_name::<T>()); }"
}

/// A workspace of the program and `member`, which depends on `foreign` outside it.
fn workspace(name: &str) -> Project {
    let project =
        Project::new(name, "member = { path = \"member\" }\nforeign = { path = \"foreign\" }");
    let manifest = std::fs::read_to_string(project.path().join("Cargo.toml")).unwrap();
    project.write("Cargo.toml", &(manifest + "exclude = [\"foreign\"]"));
    let mut main = String::from(
        "#[inline(never)] fn tiny() { std::hint::black_box(()); } fn main() { tiny();",
    );
    for name in ["member", "foreign"] {
        project.package(name, name, "").write(&format!("{name}/src/lib.rs"), &library());
        main += &format!(
            "{name}::loops(); {name}::loops_over::<u8>(); {name}::small(); {name}::small_for::<u8>();"
        );
    }
    project.write("src/main.rs", &(main + "}"));
    project
}

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_give_sleds_to_all_of_the_workspace_and_to_large_functions_elsewhere() {
    let project = workspace("chosen");
    let own = ["chosen::main", "chosen::tiny"];
    let member =
        ["member::loops", "member::loops_over<u8>", "member::small", "member::small_for<u8>"];
    let foreign = ["foreign::loops", "foreign::loops_over<u8>"];
    for (arguments, expected) in [
        (&[][..], [&own[..], &foreign, &member].concat()),
        (&["--crates", "foreign"], foreign.into()),
        (&["--crates", "mem*"], member.into()),
        (&["--min-instructions", "200"], [&foreign, &member[..2]].concat()),
    ] {
        for profile in ["release", "dev"] {
            project.inside(luge(&["run", "--profile", profile])).args(arguments).succeeds();
            let report = report(&project.path().join("trace.luge"));
            let mut traced = Vec::from_iter(report.calls().into_keys());
            // The standard library's generic functions are all small here.
            assert_eq!(traced, expected, "{arguments:?} {profile}");
            traced.retain(|name| report.number(name, "calls") != 1);
            assert_eq!(traced, [""; 0]);
        }
    }
}

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_count_the_workspaces_generic_functions_in_a_dependency_too() {
    let project = workspace("lent");
    project.package("foreign", "foreign", "member = { path = \"../member\" }");
    project.write("foreign/src/lib.rs", "pub fn borrows() { member::small_for::<i8>() }");
    project.write("src/main.rs", "fn main() { foreign::borrows() }");
    for arguments in [&["run"][..], &["run", "--crates", "member"]] {
        project.inside(luge(arguments)).succeeds();
        let report = report(&project.path().join("trace.luge"));
        assert_eq!(report.number("member::small_for<i8>", "calls"), 1);
        assert!(!report.calls().contains_key("foreign::borrows"));
    }
}

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_a_crate_again_when_it_moves_from_a_build_script_to_the_program() {
    let project = Project::new("moved", "[build-dependencies]\nmoves = { path = \"moves\" }");
    project.package("moves", "moves", "").write("moves/src/lib.rs", &looping("helps"));
    project.write("build.rs", "fn main() { moves::helps() }").write("src/main.rs", "fn main() {}");
    // Without debug information, Cargo takes one build of the crate for both uses.
    let run = || project.inside(luge(&["run"])).env("CARGO_PROFILE_DEV_DEBUG", "false").succeeds();
    run();
    let manifest = std::fs::read_to_string(project.path().join("Cargo.toml")).unwrap();
    let both = manifest.replace("[dependencies]", "[dependencies]\nmoves = { path = \"moves\" }");
    project.write("Cargo.toml", &both).write("src/main.rs", "fn main() { moves::helps() }");
    run();
    assert_eq!(crate::names(&project), ["moves::helps"]);
}

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_with_an_allocator_that_bypasses_malloc_are_told_so() {
    let project = Project::new("allocating", "");
    project.write("src/main.rs", include_str!("../../programs/own_allocator.rs"));
    for (way, is_bypassed) in [("system", false), ("arena", true)] {
        let run = |arguments: &[&str]| project.inside(luge(arguments)).env("WAY", way).run();
        let ran = run(&["run", "--release", "--import", "malloc"]);
        let drawn = run(&["flame", "trace.luge", "--weight", "malloc.size", "-o", "-"]);
        let program = project.built("luge/release/allocating");
        let query = "entry:malloc { @bytes = sum(args.size); }";
        let asked = run(&["query", "--import", "malloc", query, "--", program.to_str().unwrap()]);
        for told in [&ran, &drawn, &asked] {
            assert_eq!(told.stderr.contains("`#[global_allocator]`"), is_bypassed, "{told}");
        }
        assert_eq!(drawn.stdout.contains("(1,000,000 in all"), !is_bypassed, "{drawn}");
    }
}

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_leave_small_functions_elsewhere_to_probes() {
    let project = workspace("probed");
    let ran = project.inside(luge(&["run", "--release", "--probe", "foreign::small*"])).succeeds();
    assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
    let calls = report(&project.path().join("trace.luge"));
    assert_eq!(
        ["foreign::small", "foreign::small_for<u8>"].map(|name| calls.calls()[name]),
        [1, 1]
    );
}
