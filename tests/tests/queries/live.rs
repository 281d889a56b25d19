//! The command, against a process, a command and a trace.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::Duration;

use luge_format::control::{Request, receive_reply, send_reply};
use luge_format::{Budget, Sink};
use luge_query::code::{Clause, Instruction, Op, probe};
use luge_tests::{Program, Run, Running, luge, report, root, signal};
use serde_json::{Value, json};

use crate::{APP, ask_command, last_line, record, rows};

fn service() -> Running {
    Running::ready(&mut APP.command(&["serve"]))
}

/// Once its probes are on.
pub fn asking(service: &Running, budget: &str, query: &str) -> Running {
    let mut command = luge(&["query", "--json", "--budget", budget, "-p", &service.pid(), query]);
    let (mut client, mut line) = (Running::start(command.stderr(Stdio::piped())), String::new());
    while !line.contains("asking") {
        assert!(
            BufReader::with_capacity(1, client.0.stderr.as_mut().unwrap())
                .read_line(&mut line)
                .unwrap()
                > 0,
            "{line}"
        );
    }
    client
}

pub fn answer(mut client: Running) -> Value {
    signal("INT", &client.pid());
    let answer = last_line(&client.rest());
    assert!(client.0.wait().unwrap().success());
    answer
}

/// The program's own code, as it now is.
fn code(service: &Running) -> Vec<u8> {
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", service.pid())).unwrap();
    let memory = std::fs::File::open(format!("/proc/{}/mem", service.pid())).unwrap();
    let read = |line: &str| {
        let [start, end] = [0, 1]
            .map(|at| u64::from_str_radix(line.split([' ', '-']).nth(at).unwrap(), 16).unwrap());
        let mut bytes = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut bytes, start).map(|()| bytes).unwrap()
    };
    maps.lines().filter(|it| it.contains("xp ") && it.ends_with("/app")).flat_map(read).collect()
}

#[test]
fn a_process_a_command_and_a_trace_give_the_same_answers() {
    let query = r#"BEGIN { limit = 17; }
        entry:app::Db::get /args.key > limit || args.key < 0/ { @hot[args.key] = count(); }
        entry:*::get { @callers[caller, depth] = count(); self->lookups++; }
        return:*::get /retval == "None"/ { @missing[thread] = sum(args.key); }
        return:app::handle { @sizes[args.path] = max(retval.len); total += retval.len; each[tid] = self->lookups; @lookups = max(each[tid]); }
        return:app::audit /duration >= 2ms/ { @slow[stack] = count(); }
        entry:app::fetch { @polls = sum(args.polls); }
        return:app::fetch { @fetched[retval] = count(); }
        log:NET /arg0 > 1/ { @logged[channel, level, caller, message, arg1] = count(); }
        END { @total = sum(total); }"#;
    let expected = json!({
        "hot": [[18, 15], [19, 15], [-11, 3], [-1, 3]],
        "callers": [["app::handle", 2, 300], ["app::audit", 3, 6]],
        "missing": [["worker-0", 150], ["worker-1", 150], ["worker-2", 150]],
        "sizes": [["/", 19], ["/admin", 11]],
        "lookups": [[102]],
        "slow": [[["app::handle", "app::audit"], 6]],
        "polls": [[6]],
        "fetched": [[7, 3]],
        "logged": [["NET", "warn", "app::audit", "auditing 11 for admin", "admin", 3]],
        "total": [[2400]],
    });
    let (mut service, trace) = (service(), tempfile::NamedTempFile::new().unwrap());
    let client = asking(&service, "100", query);
    service.say("work");
    record(&APP, "0", trace.path());
    let saved = luge(&["query", "--json", query]).arg(trace.path()).succeeds().json();
    let is_clock_coarse = report(trace.path()).0.get("clock_step_ns").is_some();
    for answer in [answer(client), ask_command(&APP, query, &[]).1, saved] {
        let warnings = answer["warnings"].as_array().unwrap().iter();
        let is_of_clock = |it: &Value| it.to_string().contains("the clock advances in");
        let due: &[bool] = if is_clock_coarse { &[true] } else { &[] };
        assert_eq!(Vec::from_iter(warnings.map(is_of_clock)), due, "{answer}");
        expected
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(name, it)| assert_eq!(&rows(&answer, name), it, "{name}"));
    }
    record(&APP, "1s", trace.path());
    luge(&["query", "entry:*::get { @++; }"])
        .arg(trace.path())
        .ends_saying(0, &["short calls that the trace dropped", ": 306, under 1s"]);
    let mut query = luge(&["query", "--json", "entry:*::get { @++; }"]);
    assert_eq!(query.arg(trace.path()).succeeds().json()["complete"], false);
}

#[test]
fn the_one_liners_run() {
    let page = std::fs::read_to_string(root().join("docs/one-liners.md")).unwrap();
    let (programs, folder) = (
        Vec::from_iter(page.split("```").nth(1).unwrap()[1..].split("\n\n")),
        tempfile::tempdir().unwrap(),
    );
    assert_eq!(programs.len(), 20);
    for program in programs {
        let mut asking = luge(&["query", program, "--snapshot-dir"]);
        asking.arg(folder.path()).arg("--").arg(&APP.path);
        // No thread waits for one that was preempted in a variable, and a busy machine brings that about.
        let mut runs = (0..10).map(|_| asking.succeeds());
        let ran = runs.find(|it| !it.stderr.contains("another thread was stopped in")).unwrap();
        assert!(
            !ran.stdout.trim().is_empty() && ran.stderr_but_for_clock().is_empty(),
            "{program}: {ran}"
        );
    }
    let [snapshot] = &Vec::from_iter(folder.path().read_dir().unwrap().flatten())[..] else {
        panic!()
    };
    assert!(report(&snapshot.path()).0["warnings"].to_string().contains("a bad key"));
}

#[test]
fn every_listed_name_is_a_selector() {
    let text = r#"#![allow(non_snake_case, uncommon_codepoints)]
        use luge::instrument_sled;
        trait T<A> { fn f(&self, _: A); }
        struct G<A, B>(A, B);
        impl<A, B> G<A, B> { #[instrument_sled] fn new(a: A, b: B) -> Self { G(a, b) } }
        impl T<(u8, i8)> for [u8; 4] { #[instrument_sled] fn f(&self, _: (u8, i8)) {} }
        impl T<*const u8> for fn(u8) -> u8 { #[instrument_sled] fn f(&self, _: *const u8) {} }
        #[instrument_sled] fn größe_日本() {}
        #[instrument_sled] fn r#if() {}
        #[instrument_sled(name = "END")] fn a() {}
        #[instrument_sled(name = "GET /a, {\"b\"}")] fn b() {}
        fn main() {
            G::new(1, 2); [0; 4].f((0, 0)); ((|x| x) as fn(u8) -> u8).f(std::ptr::null());
            größe_日本(); r#if(); a(); b();
        }"#;
    let program = Program::from_text("names", text).release().build();
    let listed = luge(&["list", "--json"]).arg(&program.path).succeeds().json();
    let names = Vec::from_iter(
        listed["functions"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()),
    );
    assert_eq!(names.len(), 7);
    for name in names {
        let bare = if name.starts_with("GET") { format!("{name:?}") } else { name.into() };
        let query = format!("entry:{bare},return:{name:?}/1/{{ @[func] = count(); }}");
        assert_eq!(rows(&ask_command(&program, &query, &[]).1, ""), json!([[name, 2]]));
    }
}

#[test]
fn queries_and_a_recording_come_and_go_without_losing_each_other_a_call() {
    let (mut service, folder) = (service(), tempfile::tempdir().unwrap());
    let (pid, trace, untouched) = (service.pid(), folder.path().join("t"), code(&service));
    let first = asking(&service, "100", "entry:app::spin { @ = count(); }");
    // Only the one sled.
    assert!(
        (1..=5).contains(&code(&service).iter().zip(&untouched).filter(|it| it.0 != it.1).count())
    );
    service.say("5");
    luge(&["start", "-p", &pid, "--budget", "100"]).succeeds();
    std::thread::scope(|scope| {
        let spinning = scope.spawn(|| (0..20).for_each(|_| service.say("500000")));
        while !spinning.is_finished() {
            luge(&["query", "-p", &pid, "--for", "1ms", "return:* { @ = max(duration); }"])
                .succeeds();
        }
    });
    let second = asking(
        &service,
        "100",
        "return:app::spin { n++; last = n; } entry:*::get { @keys = sum(args.key); } END { @ = sum(n); }",
    );
    service.say("70");
    service.say("work");
    luge(&["snapshot", "-p", &pid, "-o"]).arg(&trace).succeeds();
    luge(&["stop", "-p", &pid]).succeeds();
    service.say("7");
    let recorded = report(&trace);
    recorded.assert_whole();
    assert_eq!(
        (recorded.number("app::spin", "calls"), &recorded.function("app::spin")["partial"]),
        (10_000_070, &json!(false))
    );
    assert_eq!(recorded.number("app::Db::get", "calls"), 306);
    let second = answer(second);
    assert_eq!((rows(&second, ""), rows(&second, "keys")), (json!([[77]]), json!([[2814]])));
    let first = answer(first);
    assert_eq!((rows(&first, ""), &first["complete"]), (json!([[10_000_082]]), &json!(true)));
    assert!(code(&service) == untouched);
}

#[test]
fn a_client_that_dies_leaves_nops() {
    let mut service = service();
    let untouched = code(&service);
    drop(asking(&service, "100", "return:* { @[stack] = count(); }"));
    assert!((0..3000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        code(&service) == untouched
    }));
    service.say("work");
}

#[test]
fn a_process_that_is_killed_leaves_an_answer_that_says_so() {
    let service = service();
    let mut client = asking(&service, "5", "BEGIN { @ = count(); print(1); }");
    client.line();
    drop(service);
    let answer = last_line(&client.rest());
    assert_eq!(
        (rows(&answer, ""), &answer["complete"], client.0.wait().unwrap().code()),
        (json!([[1]]), &json!(false), Some(1))
    );
}

#[test]
fn the_budget_sheds_what_is_too_hot_and_says_so() {
    let mut service = service();
    let client =
        asking(&service, "5", "return:app::spin, return:app::audit { @[func] = count(); }");
    service.say("200000000");
    service.say("work");
    let answer = answer(client);
    assert_eq!(
        (&answer["shed"], &rows(&answer, "")[1]),
        (&json!(["app::spin"]), &json!(["app::audit", 6]))
    );
    assert!(answer["warnings"].to_string().contains("too hot"));
    assert_eq!(answer["complete"], false);
}

#[test]
fn ticks_see_an_idle_thread_s_calls_and_read_statics() {
    let mut service = service();
    let query = r#"entry:app::spin { @ = count(); } tick:10ms /statics.QUEUED == -1/ { printf("%d\n", statics.QUEUED); print(@); clear(@); exit(); }"#;
    let mut client = asking(&service, "100", query);
    service.say("3");
    service.say("work");
    let printed = Vec::from_iter(client.rest().lines().map(last_line));
    assert_eq!(
        (&printed[0]["text"], rows(&printed[1], ""), rows(&printed[2], "")),
        (&json!("-1\n"), json!([[3]]), json!([]))
    );
}

#[test]
fn top_shows_each_function_s_calls_and_times() {
    let mut service = service();
    let mut top = Running::ready(&mut luge(&[
        "top",
        "--json",
        "--budget",
        "100",
        "--interval",
        "20ms",
        "-p",
        &service.pid(),
    ]));
    service.say("work");
    let mut audits = 0;
    while audits < 6 {
        for row in last_line(&top.line())["functions"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["name"] == "app::audit")
        {
            audits += row["calls"].as_u64().unwrap();
            assert!(
                row["p99_ns"].as_u64() > Some(1_980_000)
                    && row["calls_per_second"].as_f64() > Some(0.0)
            );
        }
    }
    assert_eq!(audits, 6);
    let shown =
        luge(&["top", "-n", "2", "--interval", "10ms", "-p", &service.pid()]).succeeds().stdout;
    assert_eq!(shown.matches("calls/s").count(), 2);
}

#[test]
fn a_flame_graph_of_stacks_counts_no_time_twice() {
    let svg = tempfile::NamedTempFile::new().unwrap();
    let mut command = luge(&[
        "query",
        "--json",
        "return:*::handle, return:*::audit { @[stack] = sum(duration); }",
        "--flame",
    ]);
    let answer = command.arg(svg.path()).arg("--").arg(&APP.path).succeeds().json();
    let drawn = std::fs::read_to_string(svg.path()).unwrap().replace(',', "");
    for (row, name) in
        rows(&answer, "").as_array().unwrap().iter().zip(["app::handle", "app::audit"])
    {
        assert!(drawn.contains(&format!("<title>{name} ({} ns", row[1])), "{row}");
    }
}

#[test]
fn names_that_are_not_there_are_pointed_at() {
    let service = service();
    for (query, phrases) in [
        ("entry:app::hnadle { @++; }", &["Nearest: `app::handle`", "^^^^^^^^^^^"][..]),
        ("entry:*::get { @[args.kye]++; }", &["column 18", "did you mean `args.key`"]),
        ("entry:*::get { @[retval]++; }", &["use `return:`"]),
        ("entry:*::spin { @[args.n]++; }", &["attribute's `args`"]),
        ("log:NTE { @++; }", &["did you mean `NET`"]),
        ("log:NET { @[args.key]++; }", &["`arg0`"]),
        ("BEGIN { print(statics.QUEUE); }", &["did you mean `QUEUED`"]),
        ("BEGIN { snapshot(); }", &["--snapshot-dir"]),
    ] {
        luge(&["query", "-p", &service.pid(), query]).ends_saying(1, phrases);
    }
    luge(&["query", "entry:* { @++; }", "--", "true"])
        .ends_saying(125, &["has no symbol of a function that can be probed"]);
    luge(&["query", "entry:* { @++; }"]).ends_saying(2, &["-p PID"]);
    luge(&["query", "entry:* { @[args.key]++; }", "--"])
        .arg(&APP.path)
        .ends_saying(0, &["leaves out"]);
}

#[test]
fn the_process_verifies_what_it_is_sent() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("socket");
    let mut service = Running::ready(
        APP.command(&["serve"]).env("LUGE_OPTIONS", format!("listen={}", socket.display())),
    );
    let unset = Instruction { op: Op::Move, a: 0, b: 1, c: 0, d: 0, x: 0 }.word();
    let clauses = vec![Clause { len: 1, probes: probe::ENTRY }];
    let sites = vec![luge_query::code::Site { place: 999, ..Default::default() }];
    for (bytecode, phrase) in [
        (
            luge_query::Bytecode { code: vec![unset], clauses, ..Default::default() },
            "may not be set",
        ),
        (luge_query::Bytecode { sites, ..Default::default() }, "not there"),
        (luge_query::Bytecode { code: vec![0; 5000], ..Default::default() }, "too large"),
    ] {
        let (stream, mut body) = (UnixStream::connect(&socket).unwrap(), Vec::new());
        Request::Query(String::new())
            .send(&stream)
            .and_then(|()| receive_reply(&stream))
            .unwrap()
            .unwrap();
        body.put_number(Budget::DEFAULT.millionths());
        bytecode.encode(&mut body);
        let refusal = send_reply(&stream, &Ok(body))
            .and_then(|()| receive_reply(&stream))
            .unwrap()
            .unwrap_err();
        assert!(refusal.contains(phrase), "{refusal}");
    }
    service.say("work");
}
