//! An emulator's times mean nothing, but its count of instructions is exact. `--nocapture` shows the figures.

use std::process::Command;

use luge_tests::{Built, Program, Run, tool};

use crate::toolchain::{build, emulated, installed};

const CALLS_PER_BATCH: u64 = 10;
const GETPPID_ON_AARCH64: i64 = 173;

/// The instructions of one call and its turn of the loop. The median batch has taken only fast paths.
fn count(qemu: &mut Command) -> u64 {
    let mut batches: Vec<u64> =
        qemu.succeeds().stdout.lines().map(|line| line.parse().unwrap()).collect();
    batches.sort();
    batches[batches.len() / 2] / CALLS_PER_BATCH
}

#[test]
#[ignore = "interop: needs a toolchain and a system for AArch64, clang-19, and qemu"]
fn on_aarch64_a_call_takes_few_more_instructions_than_on_x86_64_and_fewer_than_with_xray() {
    let plugin =
        Built::by_script("count.so", "cc -O2 -shared -fPIC $P/count_instructions.c -o count.so");
    let counting = |marker: i64| format!("{},marker={marker}", plugin.path.display());
    let on_arm = |program: &Built, arguments: &[&str]| {
        count(emulated(&["-plugin", &counting(GETPPID_ON_AARCH64)], &program.path).args(arguments))
    };
    let (for_arm, for_x86) = (build("batches"), Program::new("batches").release().build());
    let on_x86 = |case: &str| {
        let options = ["-cpu", "max", "-plugin", &counting(libc::SYS_getppid)];
        count(tool("qemu-x86_64").args(options).arg(&for_x86.path).arg(case))
    };
    let added_on_arm = |case: &str| on_arm(&for_arm, &[case]) - on_arm(&for_arm, &["plain"]);
    assert_eq!(added_on_arm("off"), 2, "two nops");

    let script = format!(
        "clang-19 --target=aarch64-linux-gnu -O2 -fxray-instrument -c $P/batches.c
         aarch64-linux-gnu-g++ batches.o -Wl,--whole-archive {}/xray/*.a -Wl,--no-whole-archive -o batches",
        installed("LUGE_AARCH64_SYSTEM").display()
    );
    let with_xray = Built::by_script("batches", &script);
    let by_xray = on_arm(&with_xray, &[]) - on_arm(&with_xray, &["plain"]);
    for case in ["short", "stored"] {
        let (arm, x86) = (added_on_arm(case), on_x86(case) - on_x86("plain"));
        println!("{case}: {arm} on AArch64, {x86} on x86-64, and {by_xray} with XRay");
        assert!(
            arm > 50 && arm * 10 <= x86 * 13 && arm < by_xray,
            "{case}: {arm}, {x86}, {by_xray}"
        );
    }
}
