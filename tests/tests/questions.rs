//! The commands that answer questions about a trace, as a user types them.

use std::fs;
use std::process::Command;

use luge_tests::Step::{self, Enter, Exit, Wait};
use luge_tests::{Program, Report, Run, Synthetic, luge, tool};
use serde_json::{Value, json};
use tempfile::TempDir;

const FUNCTIONS: [&str; 3] = [
    "app::serve",
    "app::parse",
    "<app::Db as app::a::very::long::path::of::modules::to::a::Store>::get",
];

struct Folder(TempDir);

/// Requests of 10 µs, each with a parse of 3 µs and a look-up of 5 µs.
fn requests(count: u64) -> Vec<Step> {
    let request = |key| {
        [
            Enter(0, key),
            Wait(2000),
            Enter(1, 0),
            Wait(3000),
            Exit,
            Enter(2, key),
            Wait(5000),
            Exit,
            Exit,
        ]
    };
    (1..=count).flat_map(request).collect()
}

impl Folder {
    fn with(traces: &[(&str, Synthetic)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        traces
            .iter()
            .for_each(|(name, trace)| fs::write(folder.path().join(name), trace.bytes()).unwrap());
        Self(folder)
    }

    fn of_requests(counts: &[(&str, u64)]) -> Self {
        Self::with(
            &counts
                .iter()
                .map(|&(name, count)| (name, Synthetic::new(&FUNCTIONS, &requests(count))))
                .collect::<Vec<_>>(),
        )
    }

    fn shell(&self, script: &str) -> Command {
        let (mut shell, command) = (tool("sh"), luge(&[]));
        let folder =
            std::path::Path::new(command.get_program()).parent().unwrap().display().to_string();
        shell
            .current_dir(&self.0)
            .args(["-c", script])
            .env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
        shell
    }

    fn json(&self, command: &str) -> Value {
        self.shell(&format!("luge {command} --json")).succeeds().json()
    }
}

fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[test]
fn a_report_is_sorted_cut_and_filtered() {
    let folder = Folder::of_requests(&[("t", 10)]);
    let names = |flags| column(&folder.json(&format!("report t {flags}"))["functions"], "name");
    assert_eq!(names("--top 2"), json!([FUNCTIONS[2], FUNCTIONS[1]]));
    assert_eq!(names("--sort p99 --top 1"), json!([FUNCTIONS[0]]));
    assert_eq!(names("--sort name --skip 'app::Db::*'"), json!([FUNCTIONS[1], FUNCTIONS[0]]));
    assert_eq!(names("--min-duration 4us --max-duration 5us"), json!([FUNCTIONS[2]]));
    let top = folder.shell("luge report t --top 1").succeeds().stdout;
    assert!(
        top.contains(" 50.0% ")
            && top.contains("30 calls in 100us")
            && top.contains("not shown: 2"),
        "{top}"
    );
    let calls =
        |window| Report(folder.json(&format!("report t {window}"))).number("app::parse", "calls");
    assert_eq!([calls("--until 35us"), calls("--since 35us")], [3, 7]);
    assert_eq!(
        column(&folder.json("report t --histogram app::parse")["buckets"], "calls"),
        json!([10])
    );
    assert_eq!(
        column(&folder.json("tree t --where 'key>=9' --only app::serve")["slowest"], "args"),
        json!([{"key": 9}, {"key": 10}])
    );
    assert_eq!(
        column(&folder.json("stacks t --until 24us")["threads"][0]["calls"], "open_ns"),
        json!([4000, 2000])
    );
}

#[test]
fn a_fleet_is_merged_by_name_and_split_again() {
    let process = |pid, host: &str, zone: &str, count| Synthetic {
        pid,
        host: host.into(),
        labels: vec![("zone".into(), zone.into())],
        threads: vec![("main".into(), requests(count)), ("helper".into(), requests(1))],
        ..Synthetic::new(&FUNCTIONS, &[])
    };
    let folder = Folder::with(&[
        ("a", process(1, "x", "eu", 2)),
        ("b", process(2, "x", "us", 3)),
        ("c", process(1, "y", "eu", 4)),
    ]);
    let calls =
        |flags| Report(folder.json(&format!("report a b c {flags}"))).number("app::serve", "calls");
    assert_eq!(
        ["", "--process 2", "--process 'app?' --thread 'hel*'", "--thread 101"].map(calls),
        [12, 4, 3, 9]
    );
    let split = |by| {
        let groups = folder.json(&format!("report a b c --by {by}"))["groups"].take();
        let calls = groups
            .as_array()
            .unwrap()
            .iter()
            .map(|it| Report(it.clone()).number("app::serve", "calls"));
        (column(&groups, "group")[0].take(), calls.collect::<Vec<_>>())
    };
    assert_eq!(split("host"), (json!("x"), vec![7, 5]));
    assert_eq!(split("zone"), (json!("eu"), vec![8, 4]));
    assert_eq!(split("process"), (json!("app1/1@x"), vec![3, 5, 4]));
    assert_eq!(split("thread"), (json!("helper/102 in app1/1@x"), vec![1, 1, 1, 2, 4, 3]));
    let folded = folder.shell("luge export a b c --to folded --by zone").succeeds().stdout;
    assert!(folded.contains("us;app::serve;app::parse 12000\n"), "{folded}");
    // More files than a process may have open.
    let many = folder.shell("ulimit -n 40; luge report --json $(yes a | head -100)").succeeds();
    assert_eq!(Report(many.json()).number("app::serve", "calls"), 3);
}

#[test]
fn a_flight_recorders_ended_threads_are_told_apart_by_their_stored_calls() {
    let program = Program::new("calls").release().build();
    let options = "mode=flight budget=100 min_duration=0 output=t";
    program.command(&[]).env("LUGE_OPTIONS", options).succeeds();
    let split = program.luge(&["report", "t", "--by", "thread", "--json"]).succeeds().json();
    let groups = split["groups"].as_array().unwrap().iter();
    let calls: Vec<_> = groups
        .filter_map(|it| Report(it.clone()).calls().get("calls::fibonacci").copied())
        .collect();
    assert_eq!(calls, [1973; 4]);
    let histograms = ["report", "t", "--by", "thread", "--json", "--histogram", "*::fibonacci"];
    assert_eq!(program.luge(&histograms).succeeds().json()["groups"].as_array().unwrap().len(), 4);
}

#[test]
fn a_long_thread_in_order_of_time_is_merged_and_keeps_its_order_and_its_time() {
    let names: Vec<_> = (0..60).map(|number| format!("f{number}")).collect();
    let phase = |outer| {
        let calls = (0..30_000).flat_map(|call| [Enter(2 + call % 58, 0), Wait(10), Exit]);
        [Enter(outer, 0)].into_iter().chain(calls).chain([Exit])
    };
    let steps: Vec<_> = phase(1).chain(phase(0)).collect();
    let folder = Folder::with(&[(
        "t",
        Synthetic::new(&names.iter().map(String::as_str).collect::<Vec<_>>(), &steps),
    )]);
    let svg = folder.shell("luge flame t --time-order -o -").succeeds().stdout;
    let at = |title| svg.find(title).unwrap_or_else(|| panic!("no {title}"));
    assert!(
        at("<title>f1 (") < at("<title>f0 (")
            && at("calls are merged") < at("<title>[other calls] (")
    );
    assert!(svg.contains("<title>all (600,000 ns") && svg.matches("<title>").count() < 20_000);
    assert!(svg.matches("<title>f1 (").count() == 1);
}

#[test]
fn slow_calls_that_hold_each_other_share_their_rows() {
    let steps = [[Enter(0, 0), Wait(1)].repeat(30_000), [Exit].repeat(30_000)].concat();
    let folder = Folder::with(&[("t", Synthetic::new(&["f"], &steps))]);
    let slowest = luge_analyzer::Slowest::of(
        &luge_analyzer::Trace::open([folder.0.path().join("t")]).unwrap(),
        2000,
        "f",
        &[],
    );
    for (place, call) in slowest.unwrap().calls.iter().enumerate() {
        assert_eq!(
            (call.rows.len(), call.omitted_calls, call.rows[99].depth),
            (100, 29_900 - place as u64, 99)
        );
    }
}

#[test]
fn a_rule_passes_fails_or_cannot_be_judged() {
    let folder = Folder::of_requests(&[("a", 100), ("b", 106)]);
    let short = Synthetic { min_duration_ns: 4000, ..Synthetic::new(&FUNCTIONS, &requests(100)) };
    fs::write(folder.0.path().join("short"), short.bytes()).unwrap();
    let script = "luge report a --json > a.json; luge report a --top 1 --json > top.json; head -c -9 b > cut; \
                  (printf '\\377\\376'; iconv -t UTF-16LE a.json) > wide.json; head -c 99 a.json > cut.json";
    folder.shell(script).succeeds();
    for (arguments, status, phrase) in [
        ("a b --fail-if 'app::parse:calls>+5%'", 3, "break a rule: 1"),
        ("a.json b --fail-if 'app::parse:calls>+6%' --fail-if '*:p99>+0%'", 0, ""),
        ("wide.json b --fail-if '*:calls >= +6'", 3, "break a rule: 3"),
        ("- b --fail-if '<app::Db as *>::get:total_ns>+29us' < a", 3, ""),
        ("b a --fail-if '*:self<-5%'", 3, ""),
        ("a b --fail-if 'app::serve:mean>10us'", 0, ""),
        ("a b --fail-if 'app::serve:max>=10us'", 3, ""),
        ("short short --fail-if '*:p50>+1%' --fail-if '*:p50>11us'", 0, ""),
        ("short short --fail-if 'app::parse:p50>+1%'", 1, "--min-duration 0"),
        ("short b --fail-if '*:p50>+1%'", 1, "among the short calls"),
        ("a b --fail-if 'app::prase:calls>+5%'", 1, "Nearest: `app::parse`"),
        ("a b --fail-if '*:polls>+5%'", 1, "has that figure"),
        (
            "a cut --fail-if '*:calls>+50%'",
            1,
            "second trace has lost events, is damaged or is cut off",
        ),
        ("short short --since 1us --fail-if '*:calls>+1%'", 1, "short or overwritten"),
        ("short short --min-duration 4us --fail-if '*:calls>+1%'", 0, ""),
        ("top.json b", 1, "`--top` has left functions out"),
        ("cut.json b", 1, "is not what `luge report --json` prints"),
        ("a.json b --since 1us", 1, "only by function"),
        ("a b --fail-if 'app::parse>5'", 2, "is not a rule"),
        ("a b --fail-if '*:p98>+5%'", 2, "choose from calls"),
        ("a b --fail-if '*:p99>5'", 2, "a number and a unit"),
    ] {
        folder.shell(&format!("luge diff {arguments}")).ends_saying(status, &[phrase]);
    }
    let shown = folder.shell("cat a | luge diff - b --fail-if 'app::parse:calls>5%'").run().stdout;
    assert!(
        shown.contains("+6.0%") && shown.contains("`app::parse` went from 100 to 106"),
        "{shown}"
    );
}

#[test]
fn futures_are_picked_by_arguments_that_came_on_another_thread() {
    let program = Program::new("futures").build();
    program.record(&["--min-duration", "0"], &[]);
    let slowest = |glob, condition| {
        let arguments =
            ["tree", "trace.luge", "--json", "--slowest", "9", glob, "--where", condition];
        program.luge(&arguments).succeeds().json()["slowest"].take()
    };
    let [picked, others] = ["key=k", "key!=k"].map(|condition| slowest("*Store::load", condition));
    assert_eq!((column(&picked, "args")[0]["key"].as_str(), others), (Some("k"), json!([])));
    let [picked] = &slowest("migrates", "trip=7").as_array().unwrap().clone()[..] else { panic!() };
    assert_ne!(picked["calls"][0]["tid"], picked["calls"][1]["tid"]);
    assert_eq!(slowest("migrates", "trip>7"), json!([]));
}

#[test]
fn each_mistake_names_its_remedy() {
    let folder = Folder::of_requests(&[("t", 3)]);
    for (command, status, phrase) in [
        ("report t --sort speed", 2, "p99, max"),
        ("report t --only prase", 1, "Nearest: `app::parse`"),
        ("report t --thread mian", 1, "The trace has `main/101`"),
        ("report t --process 7", 1, "The trace has `app100/100@host`"),
        ("report t --by zone", 1, "is not `host`, `process`, `thread` or a label"),
        ("report t --since 2s --until 1s", 1, "must be less than"),
        ("report t --histogram 'app::*'", 1, "name one function"),
        ("report t --instr-map t", 1, "-fxray-instrument"),
        ("tree t --where kye=1", 1, "but `key`"),
        ("tree t --where key", 2, "like `key=42`"),
        ("tree t --callers prase", 1, "Nearest: `app::parse`"),
        ("export t --to ctf", 2, "name one with `-o`"),
        ("export t --to ctf -o .", 1, "choose a new folder"),
        ("export t --to parquet -o /dev/full", 1, "Make room"),
        ("export t --to csv -o /dev/full", 1, "Make room"),
        ("export t --to xray -o t", 1, "is the trace itself"),
    ] {
        folder.shell(&format!("luge {command}")).ends_saying(status, &[phrase]);
    }
}

#[test]
fn a_closed_pipe_ends_every_command_quietly() {
    let folder = Folder::of_requests(&[("t", 3000)]);
    let exports = ["folded", "perfetto", "chrome", "pprof", "csv", "parquet", "xray"]
        .map(|it| format!("export t --to {it}"));
    let others =
        ["report t", "tree t --json", "stacks t", "flame t -o -", "diff t t", "completions bash"];
    for command in exports.iter().map(String::as_str).chain(others) {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(
            folder.shell(&format!("luge {command}")).stdout(writer).succeeds().stderr,
            "",
            "{command}"
        );
    }
}

#[test]
fn bash_completes_a_flag() {
    let script = "luge completions bash > c; bash -c 'source c; COMP_WORDS=(luge tree --calle); COMP_CWORD=2; \
                  _luge luge --calle tree; echo ${COMPREPLY[*]}'";
    assert_eq!(Folder::with(&[]).shell(script).succeeds().stdout, "--callees --callers\n");
}

#[test]
#[ignore = "interop: needs script"]
fn tables_fit_the_terminal_and_honour_no_color() {
    let folder = Folder::of_requests(&[("t", 3)]);
    let shown = |settings: &str, command: &str| {
        let script = format!(
            "script -qec 'stty cols 50 rows 20; TERM=xterm {settings} luge {command}' /dev/null"
        );
        folder
            .shell(&script)
            .env_remove("NO_COLOR")
            .env_remove("CI")
            .env_remove("COLUMNS")
            .run()
            .stdout
    };
    for command in [
        "report t",
        "tree t",
        "tree t --where key=1",
        "stacks t --until 7us",
        "diff t t",
        "report t --histogram *get",
    ] {
        let plain = shown("NO_COLOR=1", command);
        assert!(plain.lines().all(|line| line.trim_end().chars().count() <= 50), "{plain}");
        assert!(
            plain.contains(">::get")
                && !plain.contains('\x1b')
                && shown("", command).contains("\x1b[1m"),
            "{plain}"
        );
    }
    assert!(shown("", "export t --to parquet").contains("the output is binary"));
}
