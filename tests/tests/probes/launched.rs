//! Probes in a program that `luge record` or `luge query` starts.

use luge_tests::{Built, Program, Run};
use serde_json::{Value, json};

use crate::{build, luge, record};

const FLAGS: [&str; 4] = [
    "-O2",
    "-O0",
    "-Os -fexceptions -no-pie -fno-pic",
    if cfg!(target_arch = "x86_64") {
        "-O2 -fcf-protection -fno-plt -fno-omit-frame-pointer"
    } else {
        "-O2 -mbranch-protection=standard -fno-plt -fomit-frame-pointer"
    },
];

#[test]
fn every_function_is_probed_with_no_effect_on_the_program_and_counted_exactly() {
    for (flags, options) in
        FLAGS.into_iter().zip([&[][..], &["--probe", "*"], &["--timing", "all"], &["--probe", "*"]])
    {
        let (_, report) = record(&build(flags), options);
        let expected = [
            // The children of `fork` and `vfork` each call it once.
            ("choose", 7002),
            ("only_returns", 7000),
            ("reentered", 30),
            ("loops_to_entry", 1),
            ("described", 1000),
            ("ping", 1000 + 501 + 100),
            ("pong", 1000 + 501 + 100),
            ("dive", 50 * 51 / 2),
            ("odd_convention", 1),
            ("starts_with_call", 1),
            ("on_signal", 1),
            ("clean_up", 1),
            ("yield", 3),
        ];
        let calls = report.calls();
        assert_eq!(
            expected.map(|(name, _)| (name, calls.get(name).copied().unwrap_or(0))),
            expected,
            "{flags}"
        );
        assert_eq!(report.0["lost_events"], 0, "{flags}");
    }
}

#[test]
fn what_is_not_safe_to_probe_is_listed_and_counted_with_its_reason() {
    let program = build("-O2");
    let listing = luge(program.folder(), &["list", "--json", "probed"]).succeeds().json();
    let refused = |name: &str| {
        let function =
            listing["functions"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
        function["probe"]["refused"].as_str().unwrap_or("probed").to_owned()
    };
    for name in ["return_address", "jumps_to_return_address", "jumps_to_dlsym"] {
        assert!(refused(name).contains("depends on who calls it"), "{name}");
    }
    // On AArch64 a jump replaces one instruction, for which there is always room.
    if cfg!(target_arch = "x86_64") {
        let cramped = ["entered_sideways", "red_zone_loop"];
        assert!(cramped.iter().all(|name| refused(name).contains("no safe room")));
    } else {
        let borrowers = ["borrows_frame", "jumps_to_borrower"];
        assert!(borrowers.iter().all(|name| refused(name).contains("depends on who calls it")));
        assert_eq!(refused("shares_epilogue"), "probed");
        assert!(refused("OUTLINED_FUNCTION_0").contains("a part of another function"));
    }
    assert!(refused("loops_and_reenters").contains("a turn of its loop"));
    assert_eq!(refused("choose"), "probed");
    let warnings = record(&program, &[]).1.0["warnings"].to_string();
    let first_few = if cfg!(target_arch = "x86_64") {
        "3 functions (`jumps_to_dlsym`, "
    } else {
        "`borrows_frame`"
    };
    assert!(warnings.contains(first_few), "{warnings}");
    for (glob, cause) in
        [("return_address", "depends on who calls it"), ("chose", "choose"), ("memcpy", "--import")]
    {
        luge(program.folder(), &["record", "--probe", glob, "--", "./probed"])
            .ends_saying(125, &[cause]);
    }
    luge(program.folder(), &["record", "--only", "chose", "--", "./probed"])
        .ends_saying(125, &["choose"]);
}

#[test]
fn described_arguments_reach_trees_and_queries() {
    let (program, probe) = (build("-O2"), "described(text: str, number: i32) -> i32");
    let (_, report) = record(&program, &["--probe", probe]);
    report.assert_calls(&[("described", 1000)]);
    let query = r#"return:described /args.text == "a"/ { @most = max(args.number); @sum = sum(retval - args.number); }"#;
    let of_trace = luge(program.folder(), &["query", "--json", query, "trace.luge"]).succeeds();
    assert!(!of_trace.to_string().contains("short calls"), "{of_trace}");
    let launched =
        luge(program.folder(), &["query", "--json", "--probe", probe, query, "--", "./probed"])
            .succeeds();
    for answer in [of_trace.json(), launched.json()] {
        assert_eq!(["most", "sum"].map(|it| &answer["aggregates"][it][0]["value"]), [6993, 1000]);
    }
    let query = "entry:only_returns { @n = count(); }";
    let implied =
        luge(program.folder(), &["query", "--json", query, "--", "./probed"]).succeeds().json();
    assert_eq!(implied["aggregates"]["n"][0]["value"], 7000);
}

#[test]
fn a_stripped_program_takes_its_symbols_from_its_debug_file() {
    let script = "cc -O2 -g -pthread $P/probed.c -o probed; objcopy --only-keep-debug probed kept; strip probed";
    let program = Built::by_script("probed", script);
    luge(program.folder(), &["record", "--", "./probed"])
        .ends_saying(125, &["install its debug file"]);
    std::fs::rename(program.file("kept"), program.file("probed.debug")).unwrap();
    let (_, report) = record(&program, &["--only", "only_*"]);
    report.assert_calls(&[("only_returns", 7000)]);
}

#[test]
fn panics_and_backtraces_pass_through_a_rust_program_and_its_standard_library() {
    let source = r#"
        struct Guard(u32);
        impl Drop for Guard { fn drop(&mut self) { println!("dropped {}", self.0) } }
        #[inline(never)] fn dive(depth: u32) {
            let _guard = Guard(depth);
            if depth > 0 { return dive(std::hint::black_box(depth - 1)) }
            println!("{}", std::backtrace::Backtrace::force_capture().to_string().contains("plain::main"));
            std::panic::resume_unwind(Box::new(()))
        }
        fn main() {
            for depth in 0..10 { println!("{}", std::panic::catch_unwind(|| dive(depth)).is_err()) }
            println!("{}", std::thread::spawn(|| dive(3)).join().is_err());
        }"#;
    let program = Built::by_script(
        "plain",
        &format!("cat >plain.rs <<'END'\n{source}\nEND\nrustc -O plain.rs"),
    );
    for options in [&[][..], &["--probe", "*"]] {
        let (_, report) = record(&program, options);
        assert_eq!(
            (report.calls()["plain::dive"], report.calls()["std::io::stdio::_print"]),
            (59, 59 + 22)
        );
    }
}

#[test]
#[ignore = "interop: needs g++"]
fn exceptions_pass_through_probed_cpp() {
    let source = r#"
        #include <cstdio>
        #include <stdexcept>
        struct Guard { ~Guard() { puts("unwound"); } };
        namespace deep { __attribute__((noipa)) int dive(int depth) {
            Guard guard;
            if (depth == 0) throw std::runtime_error("bottom");
            return dive(depth - 1);
        } }
        __attribute__((noipa)) int jump(int depth) { return deep::dive(depth); }
        int main() { for (int depth = 0; depth < 20; depth++) try { jump(depth); } catch (std::exception &it) { puts(it.what()); } }"#;
    let program =
        Built::by_script("app", &format!("g++ -O2 -xc++ - -o app <<'END'\n{source}\nEND"));
    let (_, report) = record(&program, &["--probe", "*"]);
    assert_eq!(
        ["deep::dive(int)", "jump(int)", "__cxa_throw"].map(|name| report.calls()[name]),
        [210, 20, 20]
    );
}

#[test]
fn a_program_with_its_own_runtime_gets_probes_beside_its_sleds() {
    let source = r#"
        #[inline(never)] fn plain(n: u64) -> u64 { std::hint::black_box(n) * 3 }
        #[luge::instrument_sled] #[inline(never)] fn annotated(n: u64) -> u64 { plain(n) + 1 }
        fn main() { println!("{}", (0..100).map(annotated).sum::<u64>()) }"#;
    for program in
        [Program::from_text("both", source).release(), Program::from_text("both", source)]
    {
        let (_, report) = record(&program.build(), &["--probe", "*"]);
        assert_eq!(["both::annotated", "both::plain"].map(|name| report.calls()[name]), [100, 100]);
    }
}

#[test]
fn an_import_keeps_its_address_and_is_seen_from_inside_its_library() {
    let source = r#"
        #include <stdio.h>
        #include <stdlib.h>
        void *(*volatile hook)(size_t) = malloc;
        void *volatile none;
        int main(void) { setbuf(stdout, 0); printf("%d %d\n", hook == malloc, hook(10) != realloc(none, 300)); }"#;
    let program = Built::by_script("app", &format!("cc -O2 -xc - -o app <<'END'\n{source}\nEND"));
    let (ran, report) = record(&program, &["--import", "malloc", "--import", "realloc"]);
    assert_eq!(ran.stdout, "1 1\n");
    report.assert_calls(&[("malloc", 2), ("realloc", 1)]);
    // The call that `realloc` passes on is one allocation.
    let weigh =
        ["flame", "trace.luge", "--weight", "malloc.size", "--weight", "realloc.size", "-o", "-"];
    assert!(luge(program.folder(), &weigh).succeeds().stdout.contains(r#"total_samples="310""#));
}

#[test]
fn a_launcher_is_not_probed_and_a_static_program_is_told_what_to_do() {
    let program = build("-O2");
    let record = |command: &[&str]| {
        let mut record = luge(program.folder(), &["record"]);
        record.args(command);
        record
    };
    record(&["--", "sh", "-c", "./probed"]).ends_saying(125, &["--probe"]);
    record(&["--probe", "only_returns", "--", "sh", "-c", "./probed; ./probed"]).succeeds();
    let report = program.report("trace.luge");
    assert_eq!(Value::from_iter(report.calls()), json!({"only_returns": 14_000}));
    let fixed = Built::by_script("app", "echo 'int main(void) {}' | cc -static -xc - -o app");
    record(&["--", fixed.path.to_str().unwrap()])
        .ends_saying(125, &["linked statically", "luge build"]);
}
