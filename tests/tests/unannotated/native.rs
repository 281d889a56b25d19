//! C and C++ with XRay's sleds.

use std::collections::BTreeMap;

use luge_tests::{Built, Program, Run, c_library, registry, tool};

use crate::{counted, stacks};

const COMPILE: &str =
    "clang++-19 -O2 -fPIC -I$H -fxray-instrument -fxray-instruction-threshold=1 -c $P/native.cc";

fn expected() -> BTreeMap<String, u64> {
    let throws = |depth| format!("work{}", " > geo::throws(int)".repeat(depth));
    let mut all = counted(&[
        ("work", 1),
        ("work > int geo::twice<int>(int)", 1),
        ("work > geo::Shape::area(int) const", 1),
        ("work > geo::Shape::area(double) const", 1),
        ("work > after", 2),
        ("work > jumps", 1),
        ("work > jumps > jumps", 1),
    ]);
    all.extend((1..=3).map(|depth| (throws(depth), 1)));
    all
}

#[test]
#[ignore = "interop: needs clang-19 and lld"]
fn cpp_is_traced_with_our_runtime_through_exceptions_and_longjmp() {
    let program = Built::by_script(
        "native",
        &format!("{COMPILE}; clang++-19 -fuse-ld=lld native.o -u luge_start $A -o native"),
    );
    let (_, report) = program.record(&["--min-duration", "0"], &[]);
    assert_eq!(stacks(&program, &[]), expected());
    assert_eq!(
        ["geo::throws(int)", "jumps", "work"].map(|it| report.number(it, "guessed_calls")),
        [3, 2, 0]
    );
    for options in ["min_duration=0", "min_duration=0 output=trace.luge"] {
        std::fs::remove_file(program.file("trace.luge")).unwrap();
        program.command(&[options]).succeeds();
        assert_eq!(stacks(&program, &[]), expected(), "{options}");
    }
    let (_, report) =
        program.record(&["--only", "geo::*", "--skip", "geo::throws", "--skip", "*::area"], &[]);
    report.assert_calls(&[("int geo::twice<int>(int)", 1)]);
    assert!(
        program
            .luge(&["list", "native"])
            .succeeds()
            .stdout
            .contains("geo::Shape::area(double) const")
    );
}

#[test]
#[ignore = "interop: needs clang-19"]
fn cpp_is_traced_in_a_rust_program_linked_either_way() {
    let script = format!("{COMPILE} -DWITHOUT_MAIN; clang++-19 -shared native.o -o libnative.so");
    let library = Built::by_script("libnative.so", &script);
    let source =
        "unsafe extern \"C\" { safe fn work(); } #[luge::instrument_sled] fn main() { work() }";
    for file in ["native.o", "libnative.so"] {
        let link = format!("-Clink-arg={}", library.file(file).display());
        let program =
            Program::from_text("host", source).flags(&[&link, "-Clink-arg=-lstdc++"]).build();
        // As an import too, it would be counted twice.
        let import: &[_] = if file == "native.o" { &[] } else { &["--import", "work"] };
        program.record(&[&["--min-duration", "0"], import].concat(), &[]);
        assert_eq!(stacks(&program, &["work", "geo::*", "after", "jumps"]), expected(), "{file}");
    }
}

#[test]
#[ignore = "interop: needs clang-19, its runtime, lld, llvm-19 and the registry"]
fn zlib_has_the_counts_that_llvms_runtime_gives_it() {
    let program = registry::zlib(&c_library("a"), 1);
    let (ran, report) = program.record(&[], &["1"]);
    let mut llvms = tool("./llvms");
    llvms
        .current_dir(program.folder())
        .arg("1")
        .env("XRAY_BASIC_OPTIONS", "func_duration_threshold_us=0");
    let theirs = llvms
        .env("XRAY_OPTIONS", "patch_premain=true xray_mode=xray-basic xray_logfile_base=log.")
        .succeeds();
    assert_eq!(ran.stdout.split(' ').next(), theirs.stdout.split(' ').next());

    let script = "llvm-xray-19 account --format=csv --deduce-sibling-calls --instr_map=llvms log.*";
    let account = tool("sh").current_dir(program.folder()).args(["-c", script]).succeeds().stdout;
    let row = |line| {
        let fields: Vec<_> = str::split(line, ',').collect();
        (fields[fields.len() - 1].trim_matches('"'), fields[1].parse().unwrap())
    };
    let counts: Vec<_> = account.lines().skip(1).map(row).collect();
    assert!(counts.len() > 20 && counts.iter().any(|it| it.1 > 10_000), "{account}");
    report.assert_calls(&counts);
}
