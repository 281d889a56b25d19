//! Calls into shared libraries.

use std::fs;

use luge_tests::{Built, Program, Run, Running, c_library};
use serde_json::{Value, json};

use crate::{calls_of, counted, program, stacks};

/// A call's arguments but its caller's address, and its results.
fn values(call: &Value) -> Value {
    let mut arguments = call["args"].as_object().unwrap().clone();
    assert!(arguments.remove("caller").is_some());
    arguments.remove("buf");
    json!([arguments, call["results"]])
}

#[test]
fn well_known_functions_have_named_values_and_their_callers() {
    let program = program();
    let (_, report) =
        program.record(&["--only", "*::reads", "--import", "read", "--import", "open"], &["reads"]);
    report.assert_calls(&[("unannotated::reads", 1), ("open", 2), ("read", 2)]);
    let [opens, reads] = ["open", "read"].map(|it| calls_of(&program, it));
    let file = &opens[0]["results"]["ret"];
    assert_eq!(values(&opens[0]), json!([{"path": "/dev/zero", "flags": 0}, {"ret": file}]));
    assert_eq!(values(&opens[1]), json!([{"path": "0x8", "flags": 0}, {"ret": -1}]));
    assert_eq!(values(&reads[0]), json!([{"fd": file, "count": 1}, {"ret": 1}]));
    assert_eq!(values(&reads[1]), json!([{"fd": -1, "count": 7}, {"ret": -1}]));
    assert!(
        opens.iter().chain(&reads).all(|it| it["calls"][0]["called_from"] == "unannotated::reads")
    );
}

#[test]
fn a_flame_graph_shows_who_allocates() {
    let program = program();
    let draw =
        || program.luge(&["flame", "--weight", "malloc.size", "-o", "-", "trace.luge"]).succeeds();
    // The callers have no sleds on, and are known by their addresses.
    program.record(&["--only", "*::main", "--import", "malloc"], &["allocates"]);
    let drawn = draw();
    assert!(
        drawn.stdout.contains("<title>unannotated::allocates (314,572,800 ")
            && drawn.stderr.is_empty(),
        "{}",
        drawn.stderr
    );
    program.record(&["--import", "malloc", "--min-duration", "1s"], &["reads"]);
    program
        .luge(&["flame", "--weight", "malloc.size", "trace.luge"])
        .ends_saying(1, &["only 0 of"]);
    program
        .luge(&["flame", "--weight", "malloc.bytes", "trace.luge"])
        .ends_saying(1, &["are `caller`, `ret`, `size`"]);
    program
        .luge(&["flame", "--weight", "malloc", "trace.luge"])
        .ends_saying(2, &["like `malloc.size`"]);
}

#[test]
fn the_tracers_own_calls_are_never_traced() {
    for program in [program(), Program::new("unannotated").with_xray().build()] {
        for mode in ["stream", "flight"] {
            program.command(&[mode]).succeeds();
            let expected = ["unannotated::allocates", "malloc", "free"].map(|it| (it, 20_000));
            program.report("trace.luge").assert_calls(&expected);
        }
    }
}

#[test]
fn it_works_live_and_in_queries_and_leaves_the_slots_as_they_were() {
    let program = program();
    let mut service = Running::ready(&mut program.command(&["serves"]));
    let pid = service.pid();
    let protected = || {
        use std::os::unix::fs::FileExt;
        let (maps, memory) = (
            fs::read_to_string(format!("/proc/{pid}/maps")).unwrap(),
            fs::File::open(format!("/proc/{pid}/mem")).unwrap(),
        );
        let read = |line: &str| {
            let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
            let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).unwrap());
            let mut bytes = vec![0; (end - start) as usize];
            memory.read_exact_at(&mut bytes, start).map(|()| bytes).unwrap()
        };
        maps.lines()
            .filter(|it| it.contains(" r--p ") && it.ends_with("unannotated"))
            .flat_map(read)
            .collect::<Vec<_>>()
    };
    let before = protected();
    program
        .luge(&[
            "start",
            "-p",
            &pid,
            "--only",
            "*::allocates",
            "--import",
            "malloc",
            // This function cannot be probed, so its slot is redirected.
            "--import",
            "memcpy",
            "--budget",
            "100",
        ])
        .succeeds();
    assert!(protected() != before && protected().len() == before.len());
    service.say("5");

    let source = "BEGIN { printf(\"on\\n\"); } return:malloc /args.size == 1000 && retval != 0/ { @size = sum(args.size); } \
                  entry:free /caller == \"unannotated::allocates\"/ { @freed = count(); n++; if (n == 7) exit(); }";
    let mut query = Running::ready(&mut program.luge(&[
        "query", "--json", "--budget", "100", "-p", &pid, "--import", "malloc", "--import", "fre?",
        source,
    ]));
    service.say("7");
    let answer: Value = serde_json::from_str(query.rest().lines().last().unwrap()).unwrap();
    assert_eq!(
        ["size", "freed"].map(|it| &answer["aggregates"][it][0]["value"]),
        [7000, 7],
        "{answer}"
    );

    program.luge(&["snapshot", "-p", &pid]).succeeds();
    assert_eq!(stacks(&program, &[])["allocates > malloc"], 12);
    assert!(!program.report("trace.luge").calls().contains_key("free"));
    let saved = program
        .luge(&[
            "query",
            "--json",
            "entry:malloc /args.size == 1000/ { @ = sum(args.size); }",
            "trace.luge",
        ])
        .succeeds()
        .json();
    assert_eq!(saved["aggregates"][""][0]["value"], 12_000);
    program
        .luge(&["query", "-p", &pid, "entry:malloc { @ = count(); }"])
        .ends_saying(1, &["needs `--import`"]);
    program.luge(&["stop", "-p", &pid]).succeeds();
    assert!(protected() == before);
    service.say("1");
}

#[test]
fn what_cannot_be_traced_is_refused_by_name() {
    let program = program();
    for (import, status, phrase) in [
        ("vfork", 2, "`vfork` returns twice"),
        ("_setjmp", 2, "`_setjmp` returns twice"),
        ("f(a: int)", 2, "`int` is not a type"),
        ("mallok", 125, "nothing that is loaded imports `mallok`"),
    ] {
        program.recording(&["--import", import], &["reads"]).ends_saying(status, &[phrase]);
    }
}

const DESCRIBED: &str = r#"import = [
    "ten(a: i8, b: i16, c: i32, d: i64, e: u32, f: i64, g: i64, h: i32, i: f64, j: f32) -> i64",
    "mean(count: i32, ...) -> f64",
]"#;

#[test]
#[ignore = "interop: needs g++, lld and mold"]
fn any_call_passes_through_untouched_however_it_is_linked() {
    let ways = [
        "-Wl,-z,lazy",
        "-Wl,-z,now,-z,relro -fno-plt",
        "-fuse-ld=lld -Wl,-z,lazy",
        "-fuse-ld=mold -Wl,-z,lazy",
        "-no-pie -fno-pic -Wl,-z,lazy,-z,noseparate-code",
    ];
    for way in ways {
        // It is not linked with luge at all.
        let script = format!(
            "g++ -O2 -shared -fPIC $P/callee.cc -o libcallee.so; g++ -O1 {way} $P/caller.cc -o caller -L. -lcallee -Wl,-rpath,'$ORIGIN'"
        );
        let program = Built::by_script("caller", &script);
        fs::write(program.file("luge.toml"), DESCRIBED).unwrap();
        program
            .recording(&["--config", "luge.toml", "--import", "*"], &[])
            .env("LD_PRELOAD", c_library("so"))
            .succeeds();
        let report = program.report("trace.luge");
        report.assert_whole();
        for name in [
            "ten",
            "mean",
            "last_of",
            "halve",
            "swap_errno",
            "throws",
            "jumps",
            "calls_back",
            "forwards",
            "target",
        ] {
            let guessed = if matches!(name, "throws" | "jumps" | "calls_back") { 100 } else { 0 };
            assert_eq!(
                ["calls", "guessed_calls"].map(|it| report.number(name, it)),
                [100, guessed],
                "{name} {way}"
            );
        }
        assert!(
            json!([report.0["warnings"], report.0["omitted_warnings"]])
                .to_string()
                .contains("`_setjmp` is not traced as an import, as it returns twice")
        );
        assert_eq!(
            stacks(&program, &["calls_back", "throws", "jumps", "forwards", "target"]),
            counted(
                &["calls_back", "calls_back > throws", "jumps", "forwards", "forwards > target"]
                    .map(|it| (it, 100))
            )
        );
        let arguments = json!({"a": -1, "b": -2, "c": -3, "d": 4, "e": 5, "f": 6, "g": 7, "h": -8, "i": 9.5, "j": 10.25});
        assert!(
            calls_of(&program, "ten")
                .iter()
                .all(|it| values(it) == json!([arguments, {"ret": 27}]))
        );
        assert!(
            calls_of(&program, "mean")
                .iter()
                .all(|it| values(it) == json!([{"count": 24}, {"ret": 12.5}]))
        );
    }
}

#[test]
#[ignore = "interop: needs clang-19, lld and `perf_event_open`"]
fn awkward_programs_run_as_they_would() {
    let script = "compile='clang++-19 -O2 -I$H -fuse-ld=lld $P/awkward.cc'
        eval $compile -DLIBRARY -fxray-instrument -fPIC -shared -o libawkward.so; cp libawkward.so libother.so
        eval $compile $A -L. -lawkward -Wl,-rpath,$PWD -o awkward";
    let program = Built::by_script("awkward", script);
    let record = |import, what| program.record(&["--switches", "--import", import], &[what]).1;
    assert_eq!(record("qsort", "copies").number("qsort", "calls"), 2);
    assert!(record("free", "threads").number("free", "calls") >= 1000);
    assert!(record("mmap", "forks").number("mmap", "calls") >= 64);

    let report = record("operator new*", "throws");
    report.assert_whole();
    assert!(report.number("operator new[](unsigned long)", "guessed_calls") >= 99);

    let report = record("_longjmp", "jumps");
    report.assert_calls(&[("_longjmp", 50_000)]);

    let report = record("strcoll(a: str, b: str) -> i32", "compares");
    report.assert_calls(&[("strcoll", 20_000)]);
    assert_eq!(stacks(&program, &[]), counted(&[("strcoll", 20_000)]));

    record("access(path: str) -> i32", "asks").assert_calls(&[("access", 3)]);
    let durations = calls_of(&program, "access").into_iter().map(|it| it["duration_ns"].as_u64());
    assert!(
        durations.flatten().min().unwrap() < 100_000_000,
        "reading its path counts as its time"
    );

    let options = ["--switches", "--import", "rand", "--buffer", "64KB", "--on-full", "wait"];
    program.record(&options, &["cancels"]).1.assert_calls(&[("rand", 100_000)]);

    let report = record("outer", "tail");
    assert_eq!(
        (stacks(&program, &[]), &report.0["warnings"]),
        (counted(&[("outer", 1), ("outer > inner", 1)]), &json!([]))
    );
    program.command(&["moves"]).succeeds();
    program.report("trace.luge").assert_calls(&[("inner", 1)]);
}

/// If luge ran that constructor, the thread would pass for one of luge's own.
#[test]
#[ignore = "interop: needs g++"]
fn a_thread_is_traced_whose_library_is_constructed_after_the_start() {
    let script = "g++ -shared -fPIC $P/early.cc -o libearly.so
        g++ -Wl,--no-as-needed $PWD/libearly.so $SO -o early";
    let (_, report) = Built::by_script("early", script).record(&["--import", "getppid"], &[]);
    report.assert_calls(&[("getppid", 100)]);
}
