//! Why futures waited, with causes that `programs/waiting.rs` has planted.

use std::sync::LazyLock;

use luge_tests::{Built, Program, Run, Running};
use serde_json::{Value, json};

const EXECUTORS: [&str; 3] = ["tokio-current", "tokio-multi", "smol"];
const MS: u64 = 1_000_000;

fn program() -> Built {
    static BUILT: LazyLock<Built> =
        LazyLock::new(|| Program::new("waiting").release().kept().build());
    Built::by_script("waiting", &format!("cp '{}' .", BUILT.path.display()))
}

fn view(program: &Built, arguments: &[&str]) -> Value {
    program.luge(arguments).args(["--json", "trace.luge"]).succeeds().json()
}

/// Records a `case`, and returns the slowest call of `function`.
fn slowest(
    program: &Built,
    options: &[&str],
    [executor, case]: [&str; 2],
    function: &str,
) -> Value {
    program.recording(options, &[executor, case]).succeeds();
    view(program, &["tree", "--slowest", "1", &format!("waiting::{function}")])["slowest"][0].take()
}

/// Asserts that on each of the `executors` the critical path of `function` has these `parts`, in order.
#[track_caller]
fn assert_path_on(executors: &[&str], case: &str, function: &str, parts: &[&str]) {
    let program = program();
    for executor in executors {
        let call = slowest(&program, &[], [executor, case], function);
        let path = call["critical_path"].as_str().unwrap().replace("waiting::", "");
        let rest =
            parts.iter().try_fold(path.as_str(), |rest, part| Some(rest.split_once(part)?.1));
        assert!(rest.is_some() && !path.contains("decoy"), "{executor}: no {parts:?} in: {path}");
    }
}

#[track_caller]
fn assert_path(case: &str, parts: &[&str]) {
    assert_path_on(&EXECUTORS, case, case, parts);
}

#[test]
fn a_lock_leads_to_its_holder_and_to_what_that_did_or_waited_for() {
    let at_lock = "`lock.lock().await` at waiting.rs:";
    assert_path("lock", &[at_lock, "in needs_lock for holder(id=7), which was in grind"]);
    assert_path_on(
        &EXECUTORS,
        "sleeping_holder",
        "lock",
        &["holder(id=8), which waited", "`sleep(..).await`", "a timer"],
    );
    assert_path_on(
        &EXECUTORS,
        "queue",
        "lock",
        &[at_lock, "for needs_lock", "holder(id=7), which was in grind"],
    );
}

#[test]
fn a_channel_leads_to_its_sender_or_to_a_plain_thread() {
    assert_path("channel", &["`receiver.await`", "sender", "grind"]);
    assert_path("thread", &["`receiver.await`", "for grind [a guess]"]);
}

#[test]
fn a_join_handle_leads_to_the_child_or_the_blocking_job() {
    assert_path("child", &["the end of slow_child [a guess], which waited", "a timer"]);
    assert_path_on(
        &EXECUTORS[..2],
        "blocking",
        "blocking",
        &["spawn_blocking", "the end of grind"],
    );
}

#[test]
fn a_task_that_blocks_the_worker_is_named_whether_it_delays_the_poll_or_the_timer() {
    assert_path("ready", &["ready while its worker was in hog > grind"]);
    assert_path("late_timer", &["hog > grind"]);
}

#[test]
fn timers_and_io_are_nobodys_fault() {
    assert_path("timer", &["`sleep(..).await`", "for a timer"]);
    assert_path("io", &["`readable(..).await`", "for I/O"]);
}

#[test]
fn among_concurrent_futures_the_one_that_ends_last_is_the_cause() {
    for case in ["join", "select", "unordered"] {
        assert_path(case, &["`receiver.await`", "in thread for grind"]);
    }
    assert_path("cancelled", &["pending::<()>().await", "in forever, and gave that up"]);
}

#[test]
fn a_wait_in_a_function_that_is_unpatched_meanwhile_is_not_said_to_be_given_up() {
    let program = program();
    let mut running = Running::ready(&mut program.command(&["tokio-multi", "prompted"]));
    let pid = running.pid();
    program.luge(&["start", "-p", &pid, "--budget", "100"]).succeeds();
    running.say("wait");
    program.luge(&["start", "-p", &pid, "--skip", "*::needs_lock"]).succeeds();
    running.say("go on");
    program.luge(&["snapshot", "-p", &pid, "-o", "trace.luge"]).succeeds();
    let call = view(&program, &["tree", "--slowest", "1", "waiting::lock"])["slowest"][0].take();
    let path = call["critical_path"].as_str().unwrap();
    assert!(
        path.contains("in waiting::needs_lock for ") && !path.contains("gave that up"),
        "{path}"
    );
}

#[test]
fn nobody_is_blamed_on_weak_evidence() {
    assert_path("both", &["the last was ended by last, and the longest by hasty"]);
    assert_path("bystander", &["`receiver.await`", "for code that is not traced"]);
}

#[test]
fn a_wake_before_the_poll_returns_leaves_no_time_that_is_not_ready() {
    let program = program();
    for executor in EXECUTORS {
        let call = slowest(&program, &[], [executor, "early_wake"], "wakes_itself");
        let wait = &call["waits"][0];
        assert_eq!(
            (&wait["woken_by"]["kind"], &wait["not_ready_ns"]),
            (&json!("itself"), &json!(0)),
            "{call}"
        );
    }
}

#[test]
fn a_long_minimum_duration_keeps_the_cause_and_no_waits_leaves_it_out() {
    let (program, case) = (program(), ["tokio-current", "lock"]);
    let call = slowest(&program, &["--min-duration", "100ms"], case, "lock");
    assert_eq!(call["waits"][0]["woken_by"]["name"], "waiting::holder", "{call}");
    let shown =
        ["[waiting] on `lock.lock().await`", "not ready for", "ready for", "Critical path:"];
    let text =
        program.luge(&["tree", "--slowest", "1", "waiting::lock", "trace.luge"]).succeeds().stdout;
    assert!(shown.iter().all(|part| text.contains(part)), "{text}");

    assert_eq!(slowest(&program, &["--no-waits"], case, "lock")["waits"], json!([]));
    program.luge(&["report", "--waits", "*::lock", "trace.luge"]).ends_saying(0, &["--no-waits"]);
}

#[test]
fn the_states_of_a_functions_futures_add_up_to_their_wall_time() {
    let program = program();
    for (case, state) in [("timer", "waiting"), ("ready", "ready")] {
        let name = format!("waiting::{case}");
        let wall_ns =
            slowest(&program, &[], ["tokio-current", case], case)["duration_ns"].as_u64().unwrap();
        let function = view(&program, &["report", "--waits", &name])["functions"][0].take();
        assert!(function["wall_ns"].as_u64().unwrap().abs_diff(wall_ns) < 100, "{function}");
        let greatest = &function["rows"][0];
        assert!(
            greatest["state"] == state && greatest["total_ns"].as_u64() > Some(200 * MS),
            "{function}"
        );
        let graph =
            program.luge(&["flame", "--waits", &name, "-o", "-", "trace.luge"]).succeeds().stdout;
        assert!(graph.contains(&format!("[{state}]")) && graph.contains(".await"));
    }
    program
        .luge(&["report", "--waits", "*::grind", "trace.luge"])
        .ends_saying(1, &["no async function"]);
}

/// The pending futures in `stacks`, each as its depth, its name and any id.
fn pending(stacks: &Value) -> Vec<String> {
    let futures =
        stacks["futures"].as_array().unwrap().iter().filter(|it| it["name"] != "waiting::decoy");
    let describe = |it: &Value| {
        format!("{} {} {}", it["depth"], it["name"].as_str().unwrap(), it["args"]["id"])
    };
    let mut all = Vec::from_iter(futures.map(describe));
    all.sort();
    all
}

#[test]
fn stuck_futures_are_listed_in_a_live_process_and_at_any_moment_of_a_trace() {
    let mut stuck = vec!["0 waiting::endless null".to_owned()];
    stuck.extend((1..=3).map(|id| format!("0 waiting::stuck {id}")));
    stuck.extend((0..4).map(|_| "1 waiting::forever null".into()));
    let program = program();
    for executor in EXECUTORS {
        let mut command = program.command(&[executor, "stuck"]);
        let service = Running::ready(
            command.env("LUGE_OPTIONS", "listen mode=flight budget=100 output=end.luge"),
        );
        let stacks = program.luge(&["stacks", "--json", "-p", &service.pid()]).succeeds().json();
        assert_eq!(pending(&stacks), stuck, "{executor}");
        let innermost =
            stacks["futures"].as_array().unwrap().iter().find(|it| it["depth"] == 1).unwrap();
        assert_eq!(innermost["awaited"], "std::future::pending::<()>()");
        assert!(innermost["suspended_ns"].as_u64() > Some(250 * MS), "{innermost}");
        program.luge(&["snapshot", "-p", &service.pid()]).succeeds();

        // A future that is cancelled later is pending in the middle of its life.
        let cancelled =
            view(&program, &["tree", "--slowest", "1", "*::cancelled"])["slowest"][0].take();
        let middle = format!("{}ns", cancelled["start_ns"].as_u64().unwrap() + 200 * MS);
        assert!(
            pending(&view(&program, &["stacks", "--until", &middle]))
                .contains(&"1 waiting::stuck 99".into())
        );

        for glob in ["*::endless", "poll:*::endless"] {
            let poll = view(&program, &["tree", "--slowest", "1", glob])["slowest"][0].take();
            assert!(
                poll["calls"][1]["name"] == "waiting::grind" && poll["counts_polls"] == true,
                "{poll}"
            );
        }
    }
}

#[test]
fn both_times_of_a_heading_can_be_pasted_into_a_window() {
    let program = program();
    slowest(&program, &[], ["tokio-current", "early_wake"], "wakes_itself");
    let shown = program
        .luge(&["tree", "--slowest", "1", "*::wakes_itself", "trace.luge"])
        .succeeds()
        .stdout;
    let times =
        shown.split(", at ").nth(1).unwrap().split([' ', '(', ')']).filter(|it| !it.is_empty());
    for time in times.take(2) {
        let has_call = |end| {
            !view(&program, &["tree", "--slowest", "1", "*::wakes_itself", end, time])["slowest"][0]
                ["async"]
                .is_null()
        };
        assert!(has_call("--since") && !has_call("--until"), "{time}");
    }
}

#[test]
fn a_trigger_tells_a_long_poll_from_a_long_future() {
    let program = program();
    for (trigger, case, fires) in [
        ("poll:*::hog", "ready", true),
        ("poll:*::ready", "ready", false),
        ("*::ready", "ready", true),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let options = format!(
            "mode=flight trigger='{trigger}>250ms' snapshot_dir={}",
            folder.path().display()
        );
        program
            .command(&["tokio-current", case])
            .env("LUGE_OPTIONS", options)
            .current_dir(&folder)
            .succeeds();
        let is_snapshot = |file: &std::fs::DirEntry| file.file_name() != "trace.luge";
        assert_eq!(
            folder.path().read_dir().unwrap().flatten().any(|it| is_snapshot(&it)),
            fires,
            "{trigger}"
        );
    }
    let mut plain = program.command(&["tokio-current", "early_wake"]);
    plain
        .env("LUGE_OPTIONS", "mode=flight trigger='poll:*::grind>1ms'")
        .ends_saying(0, &["no async code"]);
}

#[test]
fn the_return_of_a_future_has_the_arguments_of_its_first_poll() {
    let (program, query) =
        (program(), "return:*::holder /duration > 100ms/ { @slow[args.id] = count(); }");
    let case = ["tokio-multi", "sleeping_holder"];
    let live =
        program.luge(&["query", "--json", query, "--"]).arg(&program.path).args(case).succeeds();
    program.recording(&[], &case).succeeds();
    for answer in [live.json(), view(&program, &["query", query])] {
        assert_eq!(answer["aggregates"]["slow"], json!([{"key": [8], "value": 1}]), "{answer}");
    }
}

#[test]
fn a_wakers_table_is_changed_only_while_a_recording_wants_it() {
    Program::new("waker_table").release().build().command(&[]).succeeds();
}
