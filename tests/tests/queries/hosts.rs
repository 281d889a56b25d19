//! A program that is asked comes to no harm.

use luge_tests::{Profile, Program};
use serde_json::json;

use crate::{ask_command, last_line, rows};

/// One that waits for its batch, and one that cannot.
const QUERIES: [&str; 2] = [
    "return:* { @[func] = count(); @time = quantize(duration); }",
    "return:* { @[func] = count(); last[func] = thread; x = now * 1.5; }",
];

#[test]
fn every_register_the_red_zone_and_errno_survive() {
    for profile in [Profile::Debug, Profile::Release] {
        let program = Program::new("registers").profile(profile).flags(&["-O"]).build();
        for (query, argument) in [(QUERIES[0], ""), (QUERIES[1], ""), (QUERIES[0], "handler")] {
            assert_eq!(
                rows(&ask_command(&program, query, &[argument]).1, ""),
                json!([
                    ["edged", 100_000],
                    ["registers", 100_000],
                    ["registers::keeps_the_table", 1]
                ])
            );
        }
    }
}

#[test]
fn awkward_hosts_are_counted_exactly() {
    let program = Program::new("host").release().build();
    for query in QUERIES {
        for (arguments, name, calls) in [
            (&["allocator"][..], "host::allocate", 20_000),
            (&["destructors"], "host::leaf", 100),
            (&["deep", "99999"], "host::descend", 100_000),
            (&["churn"], "host::leaf", 20_000),
            (&["idle"], "host::leaf", 2_000),
        ] {
            let (ran, answer) = ask_command(&program, query, arguments);
            assert_eq!(rows(&answer, "")[0], json!([name, calls]), "{answer}");
            let kilobytes = ran.stderr.lines().find_map(|it| it.parse::<u64>().ok());
            assert!(kilobytes < Some(250_000), "{arguments:?}: {kilobytes:?}");
        }
        let answer = ask_command(&program, query, &["fork"]).1;
        assert_eq!(answer["complete"], true, "{answer}");
        assert_eq!(
            rows(&answer, ""),
            json!([["host::in_child", 10_000], ["host::leaf", 21], ["host::around", 1]])
        );
    }
}

#[test]
fn a_signal_handler_on_a_small_stack_is_counted_or_counted_as_lost() {
    let program = Program::new("host").release().build();
    for query in QUERIES {
        let (ran, answer) = ask_command(&program, query, &["signals"]);
        let counts = last_line(ran.stderr.lines().find(|it| it.starts_with('[')).unwrap());
        let seen: u64 =
            rows(&answer, "").as_array().unwrap().iter().map(|it| it[1].as_u64().unwrap()).sum();
        let missed = counts[0].as_u64().unwrap() + counts[1].as_u64().unwrap() - seen;
        assert!(
            (missed..=2 * missed).contains(&answer["lost_events"].as_u64().unwrap()),
            "{missed}: {answer}"
        );
        assert_eq!(answer["complete"], missed == 0);
        assert_eq!(ran.stderr.contains("a signal handler"), missed > 0);
    }
}

#[test]
fn a_backtrace_from_any_instruction_of_a_probe_is_whole() {
    let ran = ask_command(
        &Program::new("unwinding").release().build(),
        "return:* { @[func] = max(duration); }",
        &[],
    )
    .0;
    let steps = last_line(ran.stderr.lines().find(|it| it.starts_with('[')).unwrap());
    let least_samples = if cfg!(target_arch = "x86_64") { 50_000 } else { 3000 };
    assert!(steps[0].as_u64() >= Some(least_samples) && steps[1] == 0, "{ran}");
}

#[test]
fn a_switch_of_stacks_or_a_handler_is_told_and_gives_no_wrong_time() {
    let query = "return:* { @[func] = min(duration); }";
    let answer = ask_command(
        &Program::new("coroutines").release().build(),
        "return:*::task { @[func] = min(duration); }",
        &[],
    )
    .1;
    assert!(
        rows(&answer, "")[0][1].as_u64() >= Some(20_000_000)
            && answer["abandoned"]["left_open"] == 1,
        "{answer}"
    );
    let large = ask_command(
        &Program::new("coroutines").release().build(),
        "return:*::large { @ = count(); }",
        &[],
    )
    .1;
    assert_eq!(rows(&large, ""), json!([[300]]));

    let text = r#"#[luge::instrument_sled] fn f() {}
        fn main() { drop(unsafe { luge::Handler::install("*", |_: &luge::Event| ()) }); f(); }"#;
    let ran = ask_command(&Program::from_text("handled", text).release().build(), query, &[]).0;
    assert!(ran.stderr.contains("a handler for `handled::f` came or went"), "{ran}");
}
