//! What is logged is what is read.

use std::time::{SystemTime, UNIX_EPOCH};

use luge_tests::{Program, Run};
use serde_json::json;

use crate::{MESSAGES, Site, each};

#[test]
fn the_late_text_is_that_of_format() {
    let program = Program::new("formats").build();
    for seed in ["1", "2", "3"] {
        let site = Site::new();
        let printed = site.command(&program, "", &[seed]).succeeds().stdout;
        let (expected, texts) =
            (Vec::from_iter(printed.split_terminator('\x01')), site.texts(&["box.luge"]));
        texts.iter().zip(&expected).for_each(|(text, expected)| assert_eq!(text, expected));
        assert!(texts.len() == expected.len() && texts.len() > 4000);
    }
}

#[test]
fn mistakes_are_refused_when_compiling() {
    for (statement, phrase) in [
        (r#""{} {}", 1"#, "2 positional arguments"),
        (r#""{missing}""#, "cannot find value `missing`"),
        (r#""{:x}", "text""#, "LowerHex"),
        (r#""{:?}", std::io::stdin()"#, "derive(luge::Loggable)"),
        (r#""{}{}{}{}{}{}{}{}{}{}{}", 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10"#, "at most 10 values"),
    ] {
        let text = format!("luge::channel!(A); fn main() {{ luge::log!(A, {statement}); }}");
        let compiled = Program::from_text("wrong", &text).compile();
        assert!(compiled.status == Some(1) && compiled.stderr.contains(phrase), "{compiled}");
    }
}

#[test]
fn a_crate_that_forbids_unsafe_code_logs_with_or_without_the_runtime() {
    let text = r#"#![forbid(unsafe_code)] #![no_std]
        luge::channel!(A, values(x = "m"));
        #[derive(Debug, luge::Loggable)] pub struct B(pub u8);
        pub fn f(b: B) { luge::log!(A, "{b:?}"); A.x.set(1); }"#;
    Program::from_text("safe", text).kind("rlib").build();
    Program::from_text("safe", text).kind("rlib").sleds_only().build();
}

#[test]
fn long_values_are_cut_with_a_mark() {
    let [text] = &Site::after("long", "").texts(&["box.luge"])[..] else { panic!() };
    assert!(text.starts_with(&"é".repeat(1900)) && text.ends_with(" 1"), "{text}");
    assert_eq!(text.matches('…').count(), 2, "{text}");
}

#[test]
fn threads_and_channels_merge_in_the_order_of_logging() {
    let site = Site::after("turns", "");
    let numbers = |step| Vec::from_iter((0..4000).step_by(step).map(|it| it.to_string()));
    assert_eq!(site.texts(&["box.luge"]), numbers(1));
    assert_eq!(site.texts(&["box.luge", "--channel", "FL*"]), numbers(3));
    assert_eq!(site.texts(&["box.luge", "--level", "warn"]), numbers(3));
    site.luge(&["log", "box.luge", "--channel", "NET"]).ends_saying(1, &["`APP`, `FLOOD`"]);
}

#[test]
fn a_flood_costs_only_its_own_channel_and_is_counted() {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64;
    std::sync::LazyLock::force(&MESSAGES);
    let (before, site, after) = (now(), Site::after("flood", ""), now());
    let log = site.json(&["log", "box.luge"]);
    let (texts, first) = (each(&log["messages"], "text"), &log["messages"][0]);
    assert!(texts[0] == "started" && texts.last().unwrap().starts_with("99999 "));
    assert!(texts.len() > 3000);
    assert_eq!(log["lost_messages"], 100_001 - texts.len());
    assert!((before..after - 100_000_000).contains(&first["wall_ns"].as_u64().unwrap()));

    let lines =
        site.luge(&["log", "box.luge"]).ends_saying(0, &["overwritten", "in `FLOOD`"]).stdout;
    let second = lines.lines().nth(1).unwrap().split(' ').next().unwrap();
    assert_eq!(site.texts(&["box.luge", "--until", second]), ["started"]);
    assert_eq!(site.texts(&["box.luge", "--since", second]), texts[1..]);
    let gap_ns = log["duration_ns"].as_u64().unwrap() - first["time_ns"].as_u64().unwrap();
    assert_eq!(
        site.texts(&["box.luge", "--last", &format!("{}ns", gap_ns - 50_000_000)]),
        texts[1..]
    );
}

#[test]
fn signal_handlers_destructors_and_allocators_log() {
    let site = Site::new();
    let signals: usize =
        site.command(&MESSAGES, "", &["awkward"]).succeeds().stdout.trim().parse().unwrap();
    let texts = site.texts(&["box.luge"]);
    for (start, count) in [("main ", 100_000), ("signal ", signals)] {
        let numbers = texts.iter().filter_map(|it| it.strip_prefix(start)?.parse::<usize>().ok());
        assert!(numbers.eq(0..count), "{start}");
    }
    assert_eq!(texts[100_000 + signals..], ["allocating 12345", "in a destructor"]);
}

#[test]
fn a_forked_child_has_a_box_of_its_own() {
    for (options, parent) in [("", "box.luge"), ("ring_file=ring", "ring")] {
        let site = Site::after("fork", options);
        assert_eq!(site.texts(&[parent]), ["before the fork", "in the parent"]);
        assert_eq!(
            site.texts(&["child.luge", parent]),
            ["before the fork", "in the child", "in the parent"]
        );
    }
}

#[test]
fn messages_appear_in_the_calls_that_logged_them() {
    let site = Site::after("calls", "output=trace.luge min_duration=0");
    let tree = ["tree", "trace.luge", "--slowest", "1", "*::outer"];
    let rows = &site.json(&tree)["slowest"][0]["calls"];
    assert_eq!(each(&rows[0]["messages"], "text"), ["before", "after"]);
    assert_eq!(
        each(&rows[1]["messages"], "text"),
        ["inside <\"inner\">", "queue = -3 requests", "heat = 21.5 °C"]
    );
    let shown = site.luge(&tree).succeeds().stdout;
    let places = ["] before", "::inner", "[APP warn] inside", "] after"]
        .map(|it| shown.find(it).expect(&shown));
    assert!(places.is_sorted(), "{shown}");

    let chrome = site.luge(&["export", "trace.luge", "--to", "chrome"]).succeeds().json();
    let events = chrome["traceEvents"].as_array().unwrap();
    let named = |name: &str| events.iter().find(|it| it["name"] == name).unwrap();
    let (call, message) = (named("messages::inner"), named("inside <\"inner\">"));
    let since = message["ts"].as_f64().unwrap() - call["ts"].as_f64().unwrap();
    assert!(message["tid"] == call["tid"] && (0.0..call["dur"].as_f64().unwrap()).contains(&since));
    assert_eq!(named("APP.heat")["args"], json!({"°C": 21.5}));

    let csv = site.luge(&["export", "trace.luge", "--to", "csv", "--counters"]).succeeds().stdout;
    let cells = csv.lines().map(|line| Vec::from_iter(line.split(',').skip(2).take(3)).join(" "));
    assert_eq!(
        Vec::from_iter(cells),
        ["counter value unit", "APP.queue -3 requests", "APP.heat 21.5 °C"]
    );
}

#[test]
fn log_and_tracing_feed_it_more_than_they_print() {
    let (site, program) = (Site::new(), Program::new("loggers").with_loggers().build());
    site.command(&program, "", &["and fork"]).succeeds();
    let ran = site.command(&program, "", &[]).succeeds();
    assert_eq!(
        (&*ran.stdout, &*ran.stderr),
        ("WARN loggers printed 2\nERROR APP forwarded 005\n", "")
    );
    let fed =
        ["kept 1", "printed 2", "request id=7", "read x len=3"].map(|it| format!("loggers: {it}"));
    assert_eq!(
        site.texts(&["box.luge"]),
        [&fed[..], &["not forwarded".into(), "forwarded 005".into()]].concat()
    );
}
