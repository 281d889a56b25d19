//! A query keeps to its budget whatever its cost is made of, and whatever its client does.
//!
//! The host's cases go on until their function has been shed, so nothing here is timed.

use std::process::Stdio;

use luge_tests::{Program, Run, Running, luge, signal, tool};
use serde_json::{Value, json};

use crate::live::{answer, asking};
use crate::{QUERIED, ask_command, last_line, rows};

fn service() -> Running {
    Running::ready(&mut QUERIED.command(&[]))
}

#[test]
fn slow_probes_costly_arguments_and_new_threads_are_all_paid_for() {
    let search = format!(r#"glob(args.text, "*{}b")"#, "a".repeat(60));
    let slow_probe =
        format!("entry:*::request /{}/ {{ @ = count(); }}", vec![search; 40].join("||"));
    for (case, query, function) in [
        ("requests", slow_probe.as_str(), "request"),
        ("arguments", "entry:*_argument { @ = sum(args.cost); }", "with_costly_argument"),
        ("brief-arguments", "entry:*_cost { @[args.cost] = count(); }", "with_brief_cost"),
        ("threads", "entry:*::leaf { @ = count(); }", "leaf"),
    ] {
        // On one processor, the server finds the thread inside a probe nearly every time.
        let allowed = std::fs::read_to_string("/proc/self/status").unwrap();
        let allowed = allowed.split("Cpus_allowed_list:").nth(1).unwrap().trim_start();
        let processor = allowed.split(['-', ',', '\n']).next().unwrap();
        let mut service =
            Running::ready(tool("taskset").args(["-c", processor]).arg(&QUERIED.path));
        let client = asking(&service, "5", query);
        service.say(case);
        assert_eq!(answer(client)["shed"], json!([format!("queried::{function}")]));
    }
}

#[test]
fn the_time_of_queued_arguments_is_left_out_of_durations() {
    let mut service = service();
    let query =
        "return:*_cost { @all[args.cost] = count(); @long = sum(duration >= 40us ? 1 : 0); }";
    let client = asking(&service, "100", query);
    service.say("some-brief-arguments");
    let answer = answer(client);
    assert_eq!(rows(&answer, "all"), json!([[0, 2000]]));
    // A few calls are preempted. If those whose entry runs a batch were missed, there would be 90.
    assert!(rows(&answer, "long")[0][0].as_u64().unwrap() < 60, "{answer}");
}

#[test]
fn queued_values_stay_with_their_calls_among_values_that_run_at_once() {
    let mut service = service();
    let counting = asking(&service, "100", "entry:*::mixed { @[args.maybe] = count(); }");
    let query = "return:*::mixed { @[args.number + retval, args.half] = sum(retval); }";
    let summing = asking(&service, "100", query);
    service.say("mixed");
    assert_eq!(rows(&answer(counting), ""), json!([[1, 5000], [0, 4900], ["None", 100]]));
    assert_eq!(rows(&answer(summing), ""), json!([[0, 0.5, 49_995_000]]));
}

#[test]
fn a_forked_child_keeps_to_the_budget() {
    let mut command = luge(&["query", "--json", "--budget", "1", "entry:*::leaf { @++; }", "--"]);
    let answer = command.arg(&QUERIED.path).arg("fork-hot").succeeds().json();
    assert_eq!(answer["shed"], json!(["queried::leaf"]));
    assert!(rows(&answer, "")[0][0].as_u64() < Some(10_000_000), "{answer}");
}

#[test]
fn a_child_that_is_not_asked_unpatches_itself() {
    let mut service = service();
    let client = asking(&service, "100", "entry:*::leaf { @ = count(); }");
    service.say("fork-unpatched");
    service.say("leaves");
    assert_eq!(rows(&answer(client), ""), json!([[100]]));
}

#[test]
fn a_stopped_client_does_not_suspend_the_budget() {
    let mut service = service();
    let client = asking(&service, "5", r#"entry:*::request { printf("%s\n", args.text); }"#);
    signal("STOP", &client.pid());
    service.say("requests");
    signal("CONT", &client.pid());
    // Had the server waited until it dropped the client, no last report would come.
    let answer = answer(client);
    assert_eq!((&answer["shed"], &answer["gaps"]), (&json!(["queried::request"]), &json!({})));
}

#[test]
fn what_a_stopped_client_has_no_room_for_is_counted() {
    let mut service = service();
    let query = r#"entry:*::request { @ = count(); printf("%s\n", args.text); }"#;
    let mut client = asking(&service, "100", query);
    signal("STOP", &client.pid());
    service.say("flood");
    signal("CONT", &client.pid());
    signal("INT", &client.pid());
    let output = client.rest();
    let (answer, printed) = (last_line(&output), output.lines().count() as u64 - 1);
    let dropped = [&answer["lost_events"], &answer["abandoned"]["output_full"]];
    let dropped: u64 = dropped.into_iter().filter_map(Value::as_u64).sum();
    assert_eq!((rows(&answer, ""), printed + dropped), (json!([[200_000]]), 200_000));
    assert!(answer["warnings"].to_string().contains("too slowly") && answer["complete"] == false);
}

#[test]
fn a_command_s_processes_start_without_a_client_that_is_stopped() {
    // The first process waits in vain, and leaves word for the others.
    let script = r#""$0" leaves; echo >&2; read line; for n in 1 2 3 4 5 6 7 8 9; do "$0" leaves; done
        ls "$(dirname "${LUGE_OPTIONS#*=}")" >&2; echo end >&2"#;
    let mut command =
        luge(&["query", "--json", "entry:*::leaf { @++; }", "--", "sh", "-c", script]);
    let mut client = Running::start(command.arg(&QUERIED.path).stderr(Stdio::piped()));
    let errors = std::io::BufReader::new(client.0.stderr.take().unwrap());
    let mut errors = std::io::BufRead::lines(errors).map(Result::unwrap);
    errors.next();
    signal("STOP", &client.pid());
    drop(client.0.stdin.take());
    let files = Vec::from_iter(errors.by_ref().take_while(|line| line != "end"));
    signal("CONT", &client.pid());
    assert!(files.contains(&"query.stalled".into()), "{files:?}");
    let answer = last_line(&client.rest());
    assert_eq!(
        (rows(&answer, ""), &answer["gaps"]["not_asked"]["count"], &answer["complete"]),
        (json!([[100]]), &json!(9), &json!(false))
    );
}

#[test]
fn many_functions_that_are_shed_make_one_warning() {
    let functions =
        (0..40).map(|n| format!("#[luge::instrument_sled] #[inline(never)] fn f{n}() {{}}"));
    let calls = String::from_iter((0..40).map(|n| format!("f{n}();")));
    let main = format!(
        "fn main() {{ let began = std::time::Instant::now(); while began.elapsed().as_millis() < 700 {{ {calls} }} }}"
    );
    let program =
        Program::from_text("many", &(String::from_iter(functions) + &main)).release().build();
    let mut command = luge(&["query", "--json", "--budget", "0.01", "entry:* { @++; }", "--"]);
    let ran = command.arg(&program.path).succeeds();
    let answer = ran.json();
    assert_eq!(answer["shed"].as_array().unwrap().len(), 40);
    assert_eq!(answer["warnings"].as_array().unwrap().len(), 1);
    assert!(ran.stderr.contains("and 37 more") && ran.stderr.lines().count() <= 2, "{ran}");
}

#[test]
fn a_handler_outlasts_the_small_functions_that_it_calls() {
    // The handler is called twice as often as any other function, so it costs the most.
    let mut source = String::new();
    let mut calls = String::new();
    for n in 0..300 {
        source += &format!("#[luge::instrument_sled] #[inline(never)] fn small{n}() {{}}");
        calls += &format!("small{n}();");
    }
    source += &format!(
        "#[luge::instrument_sled] fn handler(round: u32) {{
            if round % 2 == 0 {{ {calls} }}
            let began = std::time::Instant::now();
            while began.elapsed().as_micros() < 60 {{}}
        }}
        fn main() {{ (0..10_000).for_each(handler) }}"
    );
    let program = Program::from_text("handled", &source).release().build();
    let query = "return:* { @[func] = sum(duration); }";
    let mut command = luge(&["query", "--json", "--budget", "5", query, "--"]);
    let answer = command.arg(&program.path).succeeds().json();
    let shed = answer["shed"].as_array().unwrap();
    assert!(!shed.is_empty() && !shed.contains(&json!("handled::handler")), "{answer}");
}

#[test]
fn a_thread_takes_little_address_space() {
    let query = "return:* { @[func, stack] = quantize(duration); }";
    let ran = ask_command(&QUERIED, query, &["address-space"]).0;
    assert!(ran.stderr_but_for_clock().trim().parse::<u64>().unwrap() < 200, "{ran}");
}

#[test]
fn polls_are_counted_exactly_beside_a_recording_too() {
    let mut service = service();
    let query = "entry:*::waits { @begun++; } poll:* { @polls++; } return:*::waits { @ended++; }";
    let client = asking(&service, "100", query);
    service.say("many-futures");
    luge(&["start", "--budget", "100", "-p", &service.pid()]).succeeds();
    service.say("many-futures");
    let trace = tempfile::NamedTempFile::new().unwrap();
    luge(&["snapshot", "-p", &service.pid(), "-o"]).arg(trace.path()).succeeds();
    assert_eq!(luge_tests::report(trace.path()).number("queried::waits", "calls"), 1000);
    let answer = answer(client);
    let counts = ["begun", "polls", "ended"].map(|name| rows(&answer, name)[0][0].clone());
    assert_eq!(counts, [2000, 4000, 2000]);
}

#[test]
fn top_keeps_a_future_s_wall_time_apart_from_its_busy_time() {
    let mut service = service();
    let mut command = luge(&["top", "--json", "--interval", "20ms", "-p", &service.pid()]);
    let mut top = Running::ready(&mut command);
    service.say("futures");
    let (mut calls, mut busy_ns, mut wall_ns) = (0, 0, 0);
    while calls < 3 {
        for row in last_line(&top.line())["functions"].as_array().unwrap() {
            assert_eq!((&row["name"], &row["p99_ns"]), (&json!("queried::waits"), &Value::Null));
            calls += row["calls"].as_u64().unwrap();
            busy_ns += row["total_ns"].as_u64().unwrap();
            wall_ns += row["wall"]["total_ns"].as_u64().unwrap();
        }
    }
    // Each of the three waited 50 ms between its polls.
    assert!(busy_ns > 0 && wall_ns - busy_ns > 149_000_000, "{busy_ns} of {wall_ns}");
}
