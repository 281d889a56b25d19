//! The command on x86-64 builds programs for AArch64, and reads what they leave.

use std::os::unix::process::ExitStatusExt;

use luge_tests::{Project, Run, build_folder, luge, report, tool};

use crate::toolchain::{build, emulated, with_toolchain};

#[test]
#[ignore = "interop: needs a toolchain for AArch64 in LUGE_AARCH64_TOOLCHAIN, its gcc, and qemu"]
fn on_aarch64_a_crash_dump_and_a_core_are_left_that_x86_64_reads() {
    let program = build("dying");
    let mut shell = tool("sh");
    let qemu = emulated(&[], &program.path);
    shell
        .args(["-c", "ulimit -c unlimited; exec \"$@\"", "sh"])
        .arg(qemu.get_program())
        .args(qemu.get_args());
    shell
        .arg("segv")
        .current_dir(program.folder())
        .env("LUGE_OPTIONS", "crash_dump=crash buffer=64KB");
    assert_eq!(shell.output().unwrap().status.signal(), Some(libc::SIGSEGV));

    let files = std::fs::read_dir(program.folder())
        .unwrap()
        .map(|it| it.unwrap().file_name().into_string().unwrap());
    let left =
        Vec::from_iter(files.filter(|name| name.starts_with("crash") || name.starts_with("qemu_")));
    assert_eq!(left.len(), 2, "{left:?}");
    for file in left {
        let stacks = program.luge(&["stacks", &file]).succeeds().stdout;
        assert!(
            stacks.contains("dying::die") && stacks.contains("dying::wait"),
            "{file}: {stacks}"
        );
        assert!(
            program.luge(&["log", &file]).succeeds().stdout.contains("dying of segv"),
            "{file}"
        );
    }
}

#[test]
#[ignore = "interop: needs a toolchain for AArch64 in LUGE_AARCH64_TOOLCHAIN, its gcc, and qemu"]
fn on_aarch64_with_musl_luge_run_traces_an_untouched_project() {
    let project = Project::new("foreign", "");
    project.write(
        "src/main.rs",
        "fn work(fails: bool) { for _ in 0..10 { assert!(!std::hint::black_box(fails)) } }
         fn main() { work(false); std::thread::spawn(|| work(true)).join().unwrap_err(); work(false) }",
    );
    let arguments = ["run", "--min-instructions", "1", "--target", "aarch64-unknown-linux-musl"];
    let run = || {
        let mut run = with_toolchain(project.inside(luge(&arguments)));
        run.env("CARGO_TARGET_DIR", build_folder("musl")).env("CARGO_PROFILE_DEV_DEBUG", "false");
        // An optimised runtime would take a minute more to compile.
        run.env("CARGO_PROFILE_LUGE_OPT_LEVEL", "0");
        run
    };
    run().args(["--probe", "malloc"]).ends_saying(125, &["use `luge record --probe` on such"]);
    run()
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_MUSL_RUNNER", "qemu-aarch64 -cpu neoverse-n1")
        .succeeds();
    let report = report(&project.path().join("trace.luge"));
    report.assert_whole();
    assert_eq!(["calls", "guessed_calls"].map(|it| report.number("foreign::work", it)), [3, 1]);
}
