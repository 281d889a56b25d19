//! Sleds survive every way of building and linking, and are counted once each.

use std::fs;

use luge_tests::published::{self, Annotate};
use luge_tests::{Built, Profile, Program, Project, Run, build_folder, luge, report, root, tool};

const LIBRARY_WORK: [(&str, u64); 2] = [("library::library_work", 1), ("library::generic", 4)];

fn library(kind: &'static str) -> Program {
    Program::new("library").kind(kind).release()
}

/// Builds a program whose sleds are all in a dependency.
fn check_dependent(profile: Profile, flags: &[&str]) {
    let library = library("rlib").profile(profile).flags(flags).build();
    let program = Program::new("dependent").profile(profile).uses("library", &library).flags(flags);
    check_counts(&program.build(), None);
}

fn check_counts(program: &Built, library_path: Option<String>) {
    let mut recording = program.recording(&[], &[]);
    recording.envs(library_path.map(|path| ("LD_LIBRARY_PATH", path)));
    assert_eq!(recording.succeeds().stdout, "two 1 1 6\n");
    program.report("trace.luge").assert_calls(&[
        ("library::generic", 6),
        ("library::Stack::depth", 2),
        ("<library::Stack as core::fmt::Display>::fmt", 1),
        ("library::library_work", 1),
    ]);
}

fn c_host(folder: &Built, flags: &[&str]) {
    let source = root().join("tests/programs/host.c");
    tool("cc")
        .current_dir(folder.folder())
        .arg(source)
        .args(flags)
        .args(["-o", "host", "-lm", "-ldl", "-pthread"])
        .succeeds();
}

fn check_c_host(library: &Built) {
    // A host that loads the library has no runtime, so its own functions are probed unless the filter says otherwise.
    library.luge(&["record", "--", "./host"]).arg(&library.path).succeeds();
    let report = library.report("trace.luge");
    assert!(
        LIBRARY_WORK.iter().all(|(name, calls)| report.calls()[name] == *calls),
        "{}",
        report.0
    );
    let mut record = library.luge(&["record", "--only", "library::*", "--", "./host"]);
    assert_eq!(record.arg(&library.path).succeeds().stdout, "6\n");
    library.report("trace.luge").assert_calls(&LIBRARY_WORK);
}

#[test]
fn in_every_profile_and_mangling() {
    check_dependent(Profile::Debug, &[]);
    check_dependent(Profile::Debug, &["-Csymbol-mangling-version=v0", "-g", "-Clink-dead-code"]);
    check_dependent(Profile::Release, &["-Csymbol-mangling-version=v0", "-Cstrip=symbols"]);
    check_dependent(Profile::Release, &["-Cpanic=abort", "-Copt-level=z"]);
}

#[test]
fn with_link_time_optimisation() {
    check_dependent(Profile::Release, &["-Clto=thin"]);
    check_dependent(Profile::Release, &["-Clto=fat", "-Ccodegen-units=1"]);
}

#[test]
fn at_a_fixed_address_and_statically() {
    check_dependent(Profile::Release, &["-Crelocation-model=static"]);
    check_dependent(Profile::Release, &["-Ctarget-feature=+crt-static", "-Cstrip=symbols"]);
    check_dependent(
        Profile::Release,
        &["-Ctarget-feature=+crt-static", "-Crelocation-model=static"],
    );
}

#[test]
#[ignore = "interop: needs gold and mold"]
fn with_every_linker() {
    for linker in ["bfd", "gold", "mold"] {
        let flag = format!("-Clink-arg=-fuse-ld={linker}");
        let flags = [flag.as_str()];
        check_dependent(Profile::Debug, &flags);
        check_dependent(Profile::Release, &[&flag, "-Cstrip=symbols", "-Crelocation-model=static"]);
        let plugin = library("cdylib").flags(&flags).build();
        c_host(&plugin, &[]);
        check_c_host(&plugin);
        let archive = library("staticlib").build();
        c_host(
            &archive,
            &["-DLINKED", "liblibrary.a", &format!("-fuse-ld={linker}"), "-Wl,--gc-sections"],
        );
        check_c_host(&archive);
    }
}

#[test]
fn dead_code_takes_its_sleds_along() {
    let library = library("rlib").build();
    let program = Program::new("dependent").release().uses("library", &library);
    // LLD does this by default, and GNU's linker does not.
    let program = program.flags(&["-Clink-arg=-Wl,-z,start-stop-gc"]).build();
    let listed = program.luge(&["list", "dependent"]).succeeds().stdout;
    assert!(listed.contains("library_work") && !listed.contains("never_called"), "{listed}");
}

#[test]
fn in_a_rust_dylib() {
    let library = library("dylib").flags(&["-Cprefer-dynamic"]).build();
    let program = Program::new("dependent")
        .release()
        .uses("library", &library)
        .flags(&["-Cprefer-dynamic"])
        .build();
    let standard = tool("rustc").args(["--print", "target-libdir"]).succeeds().stdout;
    check_counts(&program, Some(format!("{}:{}", library.folder().display(), standard.trim())));
}

#[test]
fn in_a_c_program_linked_in_or_loaded() {
    let archive = library("staticlib").build();
    c_host(&archive, &["-DLINKED", "liblibrary.a"]);
    check_c_host(&archive);
    for (flags, is_slow) in [(&[][..], false), (&["--cfg=large_locals"], true)] {
        let plugin = library("cdylib").flags(flags).build();
        c_host(&plugin, &[]);
        check_c_host(&plugin);
        assert_eq!(
            plugin.report("trace.luge").0["warnings"].to_string().contains("GLIBC_TUNABLES"),
            is_slow
        );
    }
}

#[test]
fn in_a_plugin_that_outlives_the_thread_that_loaded_it() {
    let plugin = library("cdylib").build();
    c_host(&plugin, &["-DLOADS_IN_THREAD"]);
    check_c_host(&plugin);
}

#[test]
fn in_plugins_loaded_and_unloaded_during_a_recording() {
    let with_runtime = library("cdylib").build();
    let bare = Program::new("bare_library")
        .kind("cdylib")
        .release()
        .sleds_only()
        .flags(&["-Cpanic=abort"])
        .build();
    let host = Program::new("plugin_host").build();
    let plugins = [&with_runtime, &bare].map(|it| it.path.to_str().unwrap());
    let expected = [
        ("plugin_host::run", 4),
        ("library::library_work", 2),
        ("library::generic", 8),
        ("bare_library::library_work", 2),
    ];
    host.record(&[], &plugins).1.assert_calls(&expected);
    host.command(&plugins).succeeds();
    host.report("trace.luge").assert_calls(&expected);
}

#[test]
fn two_libraries_with_runtimes_keep_the_order_of_constructors() {
    let source = |name: &str| {
        format!(
            "#[luge::instrument_sled] extern \"C\" fn begin() {{ println!(\"{name}\") }}
             #[used] #[unsafe(link_section = \".init_array\")] static BEGIN: extern \"C\" fn() = begin;"
        )
    };
    let [a, b] = ["a", "b"]
        .map(|name| Program::from_text(name, &source(name)).kind("cdylib").release().build());
    fs::write(a.file("main.c"), "int main(void) {}").unwrap();
    tool("cc")
        .current_dir(a.folder())
        .args(["main.c", "-Wl,--no-as-needed"])
        .args([&a.path, &b.path])
        .succeeds();
    let untraced = tool("./a.out").current_dir(a.folder()).succeeds().stdout;
    assert_eq!(a.luge(&["record", "--", "./a.out"]).succeeds().stdout, untraced);
}

#[test]
fn a_library_without_default_features_needs_only_the_macros() {
    let project = Project::new("lean", "luge = { path = LUGE, default-features = false }");
    project.write(
        "src/lib.rs",
        "#![no_std]\n#[luge::instrument_sled(args(n))] pub async fn work(n: u8) -> u8 { n }",
    );
    project.cargo(&["build"]);
    let tree = project.cargo(&["tree", "--edges=normal,no-proc-macro", "--prefix=none"]).stdout;
    assert_eq!(
        tree.lines().filter_map(|line| line.split(' ').next()).collect::<Vec<_>>(),
        ["lean", "luge"]
    );
}

#[test]
fn two_versions_of_luge_share_one_recording() {
    let project = Project::new("versions", "luge = { path = LUGE }\nold = { path = \"old\" }");
    let copy = tempfile::tempdir().unwrap();
    let copy = copy.path();
    let script = "cp -rL README.md proc-macro patcher runtime \"$0\"";
    tool("sh").current_dir(root()).args(["-c", script]).arg(copy).succeeds();
    let manifest = fs::read_to_string(root().join("Cargo.toml"))
        .unwrap()
        .replace(env!("CARGO_PKG_VERSION"), "0.0.1");
    let (_, settings) = manifest.split_once("[workspace.package]").unwrap();
    fs::write(copy.join("Cargo.toml"), format!("[workspace]\n[workspace.package]{settings}"))
        .unwrap();
    project.package("old", "old", &format!("luge = {{ path = {:?} }}", copy.join("runtime")));
    let old = "#[luge::instrument_sled(args(n))] pub fn work(n: u8) -> u8 { n }
               pub fn start() -> String { luge::Recording::builder().flight().unwrap_err().to_string() }";
    let main = "#[luge::instrument_sled] fn work() { old::work(1); }
                fn main() { work(); assert!(old::start().contains(\"recorded already\")); work(); }";
    project.write("old/src/lib.rs", old).write("src/main.rs", main);
    project.inside(luge(&["record", "--", "cargo", "run"])).succeeds();
    report(&project.path().join("trace.luge"))
        .assert_calls(&[("versions::work", 2), ("old::work", 2)]);
}

#[test]
fn with_luge_off_there_are_no_sleds_and_nothing_else_changes() {
    let project = Project::new("shapes", "luge = { path = LUGE }");
    project.write("src/main.rs", include_str!("../programs/shapes.rs"));
    project.write(
        "src/bin/start.rs",
        "fn main() { print!(\"{:?}\", luge::Recording::builder().flight().unwrap_err().kind()) }",
    );
    project.write(
        "src/bin/logs.rs",
        r#"luge::channel!(A, values(x = "m"));
        fn main() { luge::log!(A, "only in a message {:?}", print!("evaluated")); A.x.set(1); }"#,
    );
    let run = |name| {
        let mut cargo = project.inside(tool("cargo"));
        cargo
            .env("CARGO_TARGET_DIR", build_folder("off"))
            .env("RUSTFLAGS", "--cfg luge_off -Dwarnings");
        cargo.args(["run", "--bin", name]).succeeds().stdout
    };
    assert_eq!(run("shapes"), Program::new("shapes").build().command(&[]).succeeds().stdout);
    assert_eq!(run("start"), "Unsupported");
    assert_eq!(run("logs"), "evaluated");
    let logs = std::fs::read(build_folder("off/debug/logs")).unwrap();
    assert!(
        !["only in a message", "stapsdt"]
            .iter()
            .any(|it| String::from_utf8_lossy(&logs).contains(it))
    );
    let listed = luge(&["list"]).arg(build_folder("off/debug/shapes")).succeeds().stdout;
    assert!(
        listed.lines().skip(1).all(|row| row.starts_with("probe") || row.contains("[not probed")),
        "{listed}"
    );
}

#[test]
#[ignore = "interop: needs the registry"]
fn published_crates_with_every_function_annotated_give_the_same_output() {
    let (plain, plain_program) = published::build("unannotated", Annotate::Nothing);
    let (project, program) = published::build("everything", Annotate::EveryFunction);
    for (work, function) in
        [("markdown", "pulldown_cmark::html::push_html"), ("json", "serde_json::de::from_str")]
    {
        let expected =
            plain.inside(tool("env")).arg(&plain_program).args([work, "2"]).succeeds().stdout;
        let off = project.inside(tool("env")).arg(&program).args([work, "2"]).succeeds().stdout;
        let on = project
            .inside(luge(&["record", "--"]))
            .arg(&program)
            .args([work, "2"])
            .succeeds()
            .stdout;
        assert!(expected.len() > 30_000 && off == expected && on == expected);
        let report = report(&project.path().join("trace.luge"));
        report.assert_whole();
        assert!(report.calls().len() > 100 && report.number(function, "calls").is_multiple_of(2));
    }
}

#[test]
fn none_of_our_threads_keeps_a_process_alive_after_its_last_has_exited() {
    let archive = library("staticlib").build();
    c_host(&archive, &["-DLINKED", "liblibrary.a"]);
    for options in ["listen output=t", "listen mode=flight snapshot_dir=. output=t"] {
        let mut host = tool("timeout");
        host.current_dir(archive.folder())
            .args(["-sKILL", "60", "./host"])
            .env("LUGE_OPTIONS", options)
            .succeeds();
        archive.report("t").assert_calls(&LIBRARY_WORK);
    }
}
