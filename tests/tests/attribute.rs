//! The attribute changes nothing about a function, and says clearly what it cannot do.

use luge_tests::{Profile, Program, Ran, Run};
use serde_json::{Value, json};

const SHAPES: &str = include_str!("../programs/shapes.rs");
const EDITIONS: [&str; 3] = ["2018", "2021", "2024"];

/// With the same lines, so that what it prints and what lints say of it can be compared.
fn shapes_without_attributes() -> String {
    let keep = |line: &'static str| if line.trim().starts_with("#[luge::") { "" } else { line };
    SHAPES.lines().map(keep).collect::<Vec<_>>().join("\n") + "\n"
}

/// The line and message of each diagnostic that has a place.
fn diagnostics(compiled: &Ran) -> Vec<(u64, String)> {
    let diagnostic = |line| {
        let it: Value = serde_json::from_str(line).ok()?;
        let primary = it["spans"].as_array()?.iter().find(|span| span["is_primary"] == true)?;
        Some((primary["line_start"].as_u64()?, it["message"].as_str()?.to_owned()))
    };
    let mut all: Vec<_> = compiled.stderr.lines().filter_map(diagnostic).collect();
    all.sort();
    all
}

#[test]
fn every_shape_of_function_builds_quietly_and_runs_the_same_in_every_edition() {
    let plain = Program::from_text("shapes", &shapes_without_attributes()).edition("2021").build();
    let expected = plain.command(&[]).succeeds().stdout;
    for (edition, profile) in
        EDITIONS.into_iter().zip([Profile::Debug, Profile::Release, Profile::Debug])
    {
        let program = Program::new("shapes").edition(edition).profile(profile).build();
        assert_eq!(program.command(&[]).succeeds().stdout, expected);
        let (traced, report) = program.record(&[], &[]);
        assert_eq!(traced.stdout, expected);
        let calls = report.calls();
        let never_return = ["shapes::diverges", "shapes::diverges_later"];
        assert_eq!(calls.len(), 36, "{calls:?}");
        for (name, &count) in &calls {
            let expected = if never_return.contains(name) {
                0
            } else {
                1 + u64::from(name.ends_with("required"))
            };
            assert_eq!(count, expected, "{name}");
        }
        for name in [
            "shapes::größe",
            "shapes::futures::match",
            "shapes::Shape::later",
            "<[u8; _] as shapes::Shape>::required",
        ] {
            report.function(name);
        }
    }
}

#[test]
fn test_functions_are_traced_in_either_order() {
    let program = Program::new("shapes").flags(&["--test", "--cap-lints=allow"]).build();
    let expected = [("shapes::before_test", 1), ("shapes::after_test", 1), ("shapes::match", 2)];
    program.record(&[], &[]).1.assert_calls(&expected);
}

#[test]
#[ignore = "interop: needs clippy"]
fn pedantic_clippy_finds_nothing_more() {
    let flags = [
        "--error-format=json",
        "--cap-lints=warn",
        "--emit=metadata",
        "-Wclippy::pedantic",
        "-Wunused",
        "-Wrust-2018-idioms",
    ];
    for edition in EDITIONS {
        let lint = |text: &str| {
            diagnostics(
                &Program::from_text("shapes", text)
                    .compiler("clippy-driver")
                    .edition(edition)
                    .flags(&flags)
                    .compile(),
            )
        };
        let bait = "fn bait(n: u64) -> u8 { n as u8 }\n";
        let without = lint(&(shapes_without_attributes() + bait));
        let mut with = lint(&format!("{SHAPES}#[luge::instrument_sled] {bait}"));
        assert!(with.iter().any(|(_, message)| message.contains("may truncate")), "{with:?}");
        with.retain(|diagnostic| !without.contains(diagnostic));
        assert_eq!(with, []);
    }
}

#[test]
fn each_refusal_is_one_error_on_the_users_line() {
    let compiled = Program::new("refusals").flags(&["--error-format=json", "-Awarnings"]).compile();
    let source = include_str!("../programs/refusals.rs").lines().zip(1..).skip(1);
    let expected: Vec<_> =
        source.filter_map(|(text, line)| Some((line, text.split_once("//~ ")?.1))).collect();
    let found = diagnostics(&compiled);
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for ((line, message), (expected_line, phrase)) in found.iter().zip(expected) {
        assert!(
            *line == expected_line && message.contains(phrase),
            "{line}: {message}; wanted {phrase}"
        );
    }
}

#[test]
fn containers_choose_and_the_innermost_attribute_wins() {
    let (_, report) = Program::new("containers").build().record(&[], &[]);
    let calls = report.calls();
    assert!(calls.iter().all(|(name, &count)| name.contains("::yes_") && count == 1), "{calls:?}");
    assert_eq!(
        calls.len(),
        include_str!("../programs/containers.rs").matches("fn yes_").count() + 1
    );
}

#[test]
fn futures_are_counted_once_and_followed_across_threads_and_cancellation() {
    for profile in [Profile::Debug, Profile::Release] {
        let program = Program::new("futures").profile(profile).build();
        program.command(&[]).succeeds();
        for options in [&[][..], &["--min-duration", "0"]] {
            let (_, report) = program.record(options, &[]);
            report.assert_whole();
            for (name, expected) in [
                ("futures::yields", [1, 10, 0, 0]),
                ("futures::recurses", [5, 5, 0, 0]),
                ("futures::boxed", [6, 6, 0, 0]),
                ("futures::above_tracing", [1, 2, 0, 0]),
                ("futures::below_tracing", [1, 2, 0, 0]),
                ("<futures::Store as futures::Native>::get", [1, 2, 0, 0]),
                ("<futures::Store as futures::Native>::put", [1, 1, 0, 0]),
                ("<futures::Store as futures::Dynamic>::load", [1, 2, 0, 0]),
                ("<futures::Above as futures::Dynamic>::load", [1, 2, 0, 0]),
                ("<futures::Below as futures::Dynamic>::load", [1, 2, 0, 0]),
                ("migrates", [1, 2, 0, 0]),
                ("probe", [2, 3, 1, 0]),
            ] {
                let found =
                    ["calls", "polls", "cancelled", "unfinished"].map(|it| report.number(name, it));
                assert_eq!(
                    (name, found, report.number(name, "missing_calls")),
                    (name, expected, 0)
                );
            }
            assert_eq!(
                ["calls", "cancelled", "unfinished"].map(|it| report.number("futures::hangs", it)),
                [1, 1, 1]
            );
            for name in ["main", "plain_above_tracing", "plain_below_tracing"] {
                assert_eq!(report.number(&format!("futures::{name}"), "calls"), 1);
            }
            let request = |field| report.number("futures::request", field);
            assert!(
                request("calls") == 3
                    && request("min_ns") > 19_000_000
                    && request("wall_ns") > 57_000_000
            );
            assert!(request("total_ns") < request("wall_ns"));

            let slowest = |glob| {
                program
                    .luge(&["tree", "trace.luge", "--json", "--slowest", "9", glob])
                    .succeeds()
                    .json()["slowest"]
                    .take()
            };
            for call in slowest("*::request").as_array().unwrap() {
                assert_eq!(call["results"]["ret"], call["args"]["id"].as_u64().unwrap() * 2);
            }
            let hangs = slowest("*::hangs");
            assert_eq!(
                (&hangs[0]["args"], &hangs[0]["cancelled"]),
                (&json!({"id": 7}), &json!(true))
            );
            if !options.is_empty() {
                let polls = slowest("migrates")[0]["calls"].take();
                assert!(polls[1]["tid"].is_u64() && polls[0]["tid"] != polls[1]["tid"], "{polls}");
                assert_eq!(slowest("*Store::load")[0]["args"], json!({"key": "k", "self.0": 2}));
            }
        }
    }
}

#[test]
fn values_are_recorded_exactly_and_only_while_on() {
    for profile in [Profile::Debug, Profile::Release] {
        let program = Program::new("values").profile(profile).build();
        assert_eq!(program.command(&[]).succeeds().stdout, "0\n");
        assert_eq!(program.record(&["--only", "*::parse"], &[]).0.stdout, "0\n");
        assert_eq!(program.record(&["--min-duration", "0"], &[]).0.stdout, "2\n");

        let events = program.luge(&["export", "trace.luge", "--to", "chrome"]).succeeds().json();
        let values = |name: &str| {
            let calls =
                events["traceEvents"].as_array().unwrap().iter().filter(|it| it["name"] == name);
            Value::from_iter(calls.map(|it| it["args"].clone()))
        };
        let numbers = json!([{
            "a": 1, "b": -2, "c": u64::MAX, "d": i128::MIN.to_string(), "e": 0.5, "f": "NaN",
            "g": true, "h": "é", "i": "0x1000", "count": 0,
        }]);
        assert_eq!(values("values::numbers"), numbers);
        let slices = json!([{
            "text": "a\"\n\x1b[31m", "owned": "</b>", "bytes": "b\"\\x00\\xff\"",
            "long": format!("x{}…", "é".repeat(63)), "nothing": null, "inner": "in",
            "ret.0": 213, "ret.1": false,
        }]);
        assert_eq!(values("values::slices"), slices);
        let parsed = json!([{"text": "", "ret": null}, {"text": "-5", "ret": -5}, {"text": "x", "ret": "Err"}]);
        assert_eq!(values("values::parse"), parsed);
        assert_eq!(
            values("<outer> & \"co\"; 1"),
            json!([{"calls": 5000, "len": 5000, "counted": 1}])
        );
        assert_eq!(values("values::inner"), Value::from_iter((0..5000).map(|n| json!({"n": n}))));

        // Users' text stays text.
        let shown =
            program.luge(&["tree", "trace.luge", "--slowest", "1", "*::slices"]).succeeds().stdout;
        assert!(
            shown.contains(r#"text="a\"\n\u{1b}[31m", owned="</b>""#) && !shown.contains('\x1b'),
            "{shown}"
        );
        let folded = program.luge(&["export", "trace.luge", "--to", "folded"]).succeeds().stdout;
        assert!(folded.contains("<outer> & \"co\",\u{a0}1;values::inner "), "{folded}");
        let svg = program.luge(&["flame", "trace.luge", "-o", "-"]).succeeds().stdout;
        assert!(svg.contains("&lt;outer&gt; &amp; ") && !svg.contains("<outer>"));
    }
}

#[test]
fn an_expression_from_a_macro_keeps_its_precedence() {
    let source = r#"luge::channel!(SUMS);
        macro_rules! declare { ($sum:expr, $negative:expr) => {
            #[luge::instrument_sled(args(double = ($sum * 2)))] fn double() -> i32 { $sum * 2 }
            #[luge::instrument_sled(ret)] fn absolute() -> i32 { $negative.abs() }
            #[luge::instrument_sled] mod inner { pub const DOUBLE: i32 = $sum * 2; }
            fn logs() { luge::log!(SUMS, "logged {}", $sum * 2) }
        } }
        declare!(1 + 2, -1_i32);
        fn main() { logs(); print!("{} {} {}", double(), absolute(), inner::DOUBLE) }"#;
    let program = Program::from_text("fragments", source).build();
    assert_eq!(program.record(&["--min-duration", "0"], &[]).0.stdout, "6 1 6");
    let shown = |arguments: &[&str]| program.luge(arguments).succeeds().stdout;
    assert!(shown(&["tree", "trace.luge", "--slowest", "1", "*::double"]).contains("double=6"));
    assert!(shown(&["log", "trace.luge"]).contains("logged 6"));
}
