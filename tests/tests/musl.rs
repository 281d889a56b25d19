//! Static, stripped programs for `x86_64-unknown-linux-musl`, the usual target for containers.
//!
//! `LUGE_MUSL_TOOLCHAIN` is the folder of a Rust toolchain that has this target and `rust-src`.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;

use luge_tests::{Project, Run, Running, build_folder, luge, report, root, tool};
use serde_json::Value;
use tempfile::TempDir;

const TARGET: &str = "x86_64-unknown-linux-musl";

/// Calls and logs on a thread of the C library's, which has only 128 KiB of stack.
const SMALL_STACK: &str = r#"luge::channel!(APP);
    #[luge::instrument_sled(args(n), ret)] fn step(n: u32) -> u32 { luge::log!(APP, "step {n}"); n }
    extern "C" fn work(_: *mut libc::c_void) -> *mut libc::c_void {
        (0..50_000).for_each(|n| _ = step(n));
        luge::dump("dump.luge").unwrap();
        std::ptr::null_mut()
    }
    fn main() { unsafe {
        let mut thread = std::mem::zeroed();
        assert_eq!(libc::pthread_create(&mut thread, std::ptr::null(), work, std::ptr::null_mut()), 0);
        libc::pthread_join(thread, std::ptr::null_mut());
    } }"#;

/// Makes `command`, which is Cargo or runs it, use the toolchain.
fn with_toolchain(mut command: Command) -> Command {
    let toolchain = std::env::var_os("LUGE_MUSL_TOOLCHAIN").expect("LUGE_MUSL_TOOLCHAIN");
    let programs = Path::new(&toolchain).join("bin");
    command
        .env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()))
        .env("RUSTC", programs.join("rustc"))
        .env("CARGO_TARGET_DIR", build_folder("musl"))
        .env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER", "cc")
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .env("CARGO_PROFILE_DEV_STRIP", "symbols");
    command
}

#[track_caller]
fn assert_static(program: &Path) {
    let headers = tool("readelf").arg("-lSW").arg(program).succeeds().stdout;
    assert!(!headers.contains("INTERP"), "{headers}");
}

/// An annotated program, and a folder to run it in.
struct Annotated {
    path: PathBuf,
    folder: TempDir,
}

impl Annotated {
    fn new(name: &str) -> Self {
        static BUILD: Once = Once::new();
        BUILD.call_once(|| {
            let project = Project::new("annotated", "luge = { path = LUGE }\nlibc = \"0.2\"");
            let manifest = std::fs::read_to_string(project.path().join("Cargo.toml")).unwrap();
            project
                .write("Cargo.toml", &manifest.replace("edition = \"2021\"", "edition = \"2024\""))
                .write("src/bin/dying.rs", include_str!("../programs/dying.rs"))
                .write("src/bin/service.rs", include_str!("../programs/service.rs"))
                .write("src/bin/small_stack.rs", SMALL_STACK);
            let mut cargo = with_toolchain(project.inside(tool("cargo")));
            cargo.args(["build", "--target", TARGET]).succeeds();
        });
        let path = build_folder(&format!("musl/{TARGET}/debug/{name}"));
        assert_static(&path);
        tool("nm").arg(&path).ends_saying(0, &["no symbols"]);
        Self { path, folder: tempfile::tempdir().unwrap() }
    }

    fn command(&self, options: &str, arguments: &[&str]) -> Command {
        // With no core file.
        let mut command = tool("sh");
        command.args(["-c", "ulimit -c 0; exec \"$0\" \"$@\""]).arg(&self.path).args(arguments);
        command.current_dir(&self.folder).env("LUGE_OPTIONS", options);
        command
    }

    fn luge(&self, arguments: &[&str]) -> Command {
        let mut command = luge(arguments);
        command.current_dir(&self.folder);
        command
    }

    fn json(&self, arguments: &[&str]) -> Value {
        self.luge(arguments).arg("--json").succeeds().json()
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

#[test]
#[ignore = "interop: needs a toolchain for musl in LUGE_MUSL_TOOLCHAIN"]
fn with_musl_a_program_is_recorded_from_its_start() {
    let program = Annotated::new("small_stack");
    let calls = [("small_stack::step", 50_000)];
    program.luge(&["record", "--min-duration", "0", "--"]).arg(&program.path).succeeds();
    report(&program.file("trace.luge")).assert_calls(&calls);
    assert!(program.luge(&["log", "dump.luge"]).succeeds().stdout.contains("step 49999"));

    program.command("mode=flight budget=100 output=flight.luge", &["an argument"]).succeeds();
    let flight = report(&program.file("flight.luge"));
    assert_eq!(flight.number("small_stack::step", "calls"), 50_000);
    assert!(flight.0.to_string().contains("an argument"), "{}", flight.0);

    let mut record = program.luge(&["record", "--import", "malloc", "--"]);
    let imported = record.arg(&program.path).run();
    assert!(imported.stderr.contains("the program is linked statically"), "{imported}");
}

#[test]
#[ignore = "interop: needs a toolchain for musl in LUGE_MUSL_TOOLCHAIN"]
fn with_musl_a_running_service_is_recorded_and_queried() {
    let program = Annotated::new("service");
    let mut service = Running::ready(&mut program.command("listen", &[]));
    let pid = service.pid();
    program.luge(&["start", "-p", &pid, "--budget", "100"]).succeeds();
    service.say("100");
    service.say("await");
    program.luge(&["snapshot", "-p", &pid, "-o", "snapshot.luge"]).succeeds();
    program.luge(&["stop", "-p", &pid]).succeeds();
    let expected = [("service::request", 100), ("service::step", 100), ("service::waits", 1)];
    report(&program.file("snapshot.luge")).assert_calls(&expected);

    service.say("busy");
    let query = "entry:service::busy { printf(\"seen\"); exit(); }";
    let answer = program.luge(&["query", "-p", &pid, "--budget", "100", query]).succeeds();
    assert!(answer.stdout.contains("seen"), "{answer}");
}

#[test]
#[ignore = "interop: needs a toolchain for musl in LUGE_MUSL_TOOLCHAIN"]
fn with_musl_a_crash_is_dumped() {
    for (how, incident) in [
        ("segv", "SIGSEGV at address 0x8"),
        ("abort", "SIGABRT"),
        ("overflow", "SIGSEGV"),
        ("panic", "the planted one"),
    ] {
        for arguments in [&[how][..], &[how, "on a thread"]] {
            let program = Annotated::new("dying");
            let die = |options| program.command(options, arguments).output().unwrap().status;
            assert_eq!(die("crash_dump=crash.luge budget=100"), die(""), "{arguments:?}");
            let stacks = program.json(&["stacks", "crash.luge"]).to_string();
            assert!(stacks.contains(incident) && stacks.contains("dying::die"), "{arguments:?}");
            let log = program.luge(&["log", "crash.luge"]).succeeds().stdout;
            assert!(log.contains(&format!("dying of {how}")), "{arguments:?}");
        }
    }

    let program = Annotated::new("dying");
    program.command("crash_dump=crash.luge", &["caught"]).succeeds();
    assert!(!program.file("crash.luge").exists());

    let killed = program.command("ring_file=ring", &["kill"]).output().unwrap();
    assert_eq!(killed.status.signal(), Some(libc::SIGKILL));
    program.luge(&["recover", "ring", "-o", "recovered.luge"]).succeeds();
    assert!(program.luge(&["log", "recovered.luge"]).succeeds().stdout.contains("dying of kill"));
}

/// Traces a project that does not have luge, built by `luge build` with `arguments`.
fn check_luge_build(name: &str, arguments: &[&str], variables: &[(&str, &str)]) {
    let project = Project::new(name, "");
    project.write(
        "src/main.rs",
        "fn work() { for _ in 0..10 { std::hint::black_box(()) } }
         fn main() { work(); std::thread::spawn(work).join().unwrap() }",
    );
    let mut build = with_toolchain(project.inside(luge(&["build", "--min-instructions", "1"])));
    // An optimised runtime would take a minute more to compile.
    build.env("CARGO_PROFILE_LUGE_OPT_LEVEL", "0").envs(variables.iter().copied());
    build.args(["--target", TARGET]).args(arguments).succeeds();
    let program = build_folder(&format!("musl/luge/{TARGET}/debug/{name}"));
    assert_static(&program);
    project.inside(luge(&["record", "--"])).arg(&program).succeeds();
    let report = report(&project.path().join("trace.luge"));
    report.assert_whole();
    assert_eq!(report.number(&format!("{name}::work"), "calls"), 2);
}

#[test]
#[ignore = "interop: needs a toolchain for musl in LUGE_MUSL_TOOLCHAIN"]
fn with_musl_luge_build_traces_an_untouched_project() {
    check_luge_build("untouched", &[], &[]);
}

#[test]
#[ignore = "interop: needs a toolchain for musl in LUGE_MUSL_TOOLCHAIN, and the registry"]
fn with_musl_luge_build_uses_the_standard_library_that_cargo_builds() {
    check_luge_build("own_std", &["-Zbuild-std"], &[("RUSTC_BOOTSTRAP", "1")]);
}

#[test]
#[ignore = "interop: needs a toolchain for musl in LUGE_MUSL_TOOLCHAIN"]
fn with_musl_the_command_compiles() {
    let mut cargo = with_toolchain(tool("cargo"));
    cargo.current_dir(root()).args(["check", "--locked", "--target", TARGET]).succeeds();
}
