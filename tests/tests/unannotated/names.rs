//! The names of functions that have the compiler's sleds, from real symbol tables.

use std::collections::BTreeSet;

use luge_tests::{Built, Program, Report, Run, tool};

fn namesakes() -> Built {
    Program::new("namesakes").release().with_xray().build()
}

const OWN_FUNCTIONS: [(&str, u64); 8] = [
    ("<namesakes::Doc as core::convert::From<Json>>::from", 1),
    ("<namesakes::Doc as core::convert::From<Xml>>::from", 2),
    ("namesakes::keeps<Vec<Json>>", 3),
    ("namesakes::keeps<core::fmt::Error>", 4),
    ("namesakes::keeps<std::io::error::Error>", 5),
    ("namesakes::main::helper", 6),
    ("namesakes::main::helper (#2)", 7),
    ("namesakes::größe", 8),
];

#[test]
fn instances_and_namesakes_are_apart_and_globs_without_arguments_match_them() {
    let program = namesakes();
    let globs = ["namesakes::Doc::from", "namesakes::keeps", "namesakes::main::helper", "*::größe"];
    let only = globs.map(|glob| ["--only", glob]);
    program.record(only.as_flattened(), &[]).1.assert_calls(&OWN_FUNCTIONS);
    program.record(&["--only", "*::keeps<Vec<*>>"], &[]).1.assert_calls(&OWN_FUNCTIONS[2..3]);

    let query =
        "entry:namesakes::keeps { @ = count(); } entry:*::keeps<Vec<Json>> { @one = count(); }";
    let answer = program.luge(&["query", "--json", query, "--", "./namesakes"]).succeeds().json();
    assert_eq!(answer["aggregates"][""][0]["value"], 3 + 4 + 5, "{answer}");
    assert_eq!(answer["aggregates"]["one"][0]["value"], 3, "{answer}");
}

#[test]
fn a_thread_names_its_closure_and_a_listing_has_the_recordings_names() {
    let program = namesakes();
    let (_, report) = program.record(&[], &[]);
    let calls = report.calls();
    let is_thread = |name: &&str| name.contains("short_backtrace<namesakes::main::{closure#1}");
    assert!(calls.keys().any(is_thread), "{calls:#?}");

    let listing = program.luge(&["list", "--json", "namesakes"]).succeeds().json();
    let listed = listing["functions"].as_array().unwrap().iter().map(|it| it["name"].as_str());
    let listed: BTreeSet<_> = listed.flatten().collect();
    assert!(calls.keys().all(|name| listed.contains(name)), "{calls:#?} {listed:#?}");
}

#[test]
fn merging_generics_keeps_apart_the_methods_of_different_impl_blocks() {
    let program = Program::new("impls").with_xray().flags(&["-Cdebuginfo=limited"]).build();
    program.record(&["--only", "impls::Conn*", "--only", "*::encode"], &[]);
    let expected = [
        ("impls::Conn<Open>::close", 1),
        ("impls::Conn<Closed>::close", 2),
        ("impls::Conn::id", 3),
        ("<alloc::vec::Vec<u8> as impls::Encode>::encode", 4),
        ("<alloc::vec::Vec<String> as impls::Encode>::encode", 5),
        ("<alloc::vec::Vec as impls::Encode>::encode (impls.rs:34)", 6),
    ];
    let merged = |view: &[&str]| program.luge(view).arg("--merge-generics").succeeds();
    let saved = merged(&["report", "--json", "trace.luge"]);
    Report(saved.json()).assert_calls(&expected);
    for view in [["report", "trace.luge"], ["list", "impls"]] {
        let shown = merged(&view).stdout;
        assert!(expected.iter().all(|(name, _)| shown.contains(name)), "{shown}");
    }

    std::fs::write(program.file("saved.json"), saved.stdout).unwrap();
    let diff = merged(&["diff", "--json", "saved.json", "trace.luge"]).json();
    assert_eq!(diff["functions"].as_array().unwrap().len(), expected.len(), "{diff}");

    let histogram = |glob| program.luge(&["report", "trace.luge", "--json", "--histogram", glob]);
    assert_eq!(histogram("impls::Conn::id").succeeds().json()["function"]["calls"], 3);
    histogram("impls::Conn::close").ends_saying(1, &["name one function"]);
}

#[test]
fn instances_of_namesakes_in_two_programs_are_added_up_by_source_file() {
    let files = [("first", "keep(0u8); keep(0u16); keep(0u32)"), ("second", "keep(0u8)")];
    let [first, second] = files.map(|(file, calls)| {
        let text = format!(
            "#![crate_name = \"app\"] use luge as _; fn keep<T>(_: T) {{}} fn main() {{ {calls} }}"
        );
        let program = Program::from_text(file, &text).with_xray().flags(&["-g"]).build();
        program.record(&["--only", "app::keep"], &[]);
        program
    });
    let mut report = first.luge(&["report", "--json", "--merge-generics", "trace.luge"]);
    Report(report.arg(second.file("trace.luge")).succeeds().json())
        .assert_calls(&[("app::keep (first.rs)", 3), ("app::keep (second.rs)", 1)]);
}

#[test]
fn functions_with_the_attribute_are_apart_across_programs_unless_their_name_was_chosen() {
    let traces = [("first", 1), ("second", 2)].map(|(file, calls)| {
        let text = format!(
            "#![crate_name = \"app\"]
             #[luge::instrument_sled] fn run() {{}}
             #[luge::instrument_sled(name = \"chosen\")] fn named() {{}}
             fn main() {{ for _ in 0..{calls} {{ run(); named() }} }}"
        );
        let program = Program::from_text(file, &text).build();
        program.record(&[], &[]);
        program
    });
    let mut report = traces[0].luge(&["report", "--json", "trace.luge"]);
    Report(report.arg(traces[1].file("trace.luge")).succeeds().json()).assert_calls(&[
        ("app::run (first.rs)", 1),
        ("app::run (second.rs)", 2),
        ("chosen", 3),
    ]);
}

#[test]
#[ignore = "interop: needs strip"]
fn a_stripped_program_gets_the_same_names_later() {
    let program = namesakes();
    let script = "cp namesakes whole; strip namesakes";
    tool("sh").current_dir(program.folder()).args(["-ec", script]).succeeds();
    program.record(&[], &[]);
    let mut report = program.luge(&["report", "--json", "--symbols", "whole", "trace.luge"]);
    let report = Report(report.succeeds().json());
    for (name, calls) in OWN_FUNCTIONS {
        assert_eq!(report.number(name, "calls"), calls);
    }
}

#[test]
#[ignore = "interop: needs clang-19"]
fn static_functions_of_one_name_are_apart_within_a_file_and_across_files() {
    let script = r#"
        unit() {
            echo "__attribute__((noinline)) static void init(void) { __asm__ volatile(\"\"); }
                  void $1(void) { for (volatile int i = 0; i < $2; i++) init(); }" > $1.c
            clang-19 -O2 -fPIC -fxray-instrument -fxray-instruction-threshold=1 -c $1.c
        }
        unit a 1; unit b 2; unit c 3; unit d 4
        clang-19 -shared c.o -o libc3.so; clang-19 -shared d.o -o libd4.so
        echo 'void a(void), b(void), c(void), d(void); int main(void) { a(); b(); c(); d(); }' > main.c
        clang-19 main.c a.o b.o ./libc3.so ./libd4.so -u luge_start $A -lm -o app"#;
    let program = Built::by_script("app", script);
    let (_, report) = program.record(&["--only", "init"], &[]);
    report.assert_calls(&[
        ("init (a.c)", 1),
        ("init (b.c)", 2),
        ("init", 3),
        ("init (libd4.so)", 4),
    ]);
}
