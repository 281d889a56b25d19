//! Outside tools judge every export, and the reading of XRay's logs.

mod times;
mod xray;

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use luge_format::block::{HEADER_BYTES, Header};
use luge_tests::Step::{self, Enter, Exit, Wait};
use luge_tests::{Program, Run, Synthetic, judge, luge, root, tool};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Names that some format could take for its own syntax.
const NAMES: [&str; 9] = [
    "<[u8; 4] as app::Codec>::encode",
    "say \"hi\", it's 5",
    "<script>alert(1)</script>&amp;",
    "=SUM(A1:A9)",
    "two\nlines\x1b[31m\x07",
    "größe::大小::حجم",
    "back\\slash_[k]",
    "# 12",
    "--",
];

/// `a.luge` and `b.luge`, of two hosts whose ids are the same. Function N is called N + 1 times on
/// each of two threads in each, for a microsecond, inside a call that never ends. A lost block
/// holds one more call.
struct Fleet(TempDir);

fn steps() -> Vec<Step> {
    let call = |function| [Enter(function, 42), Wait(1000), Exit];
    let calls = (0..NAMES.len()).flat_map(|function| call(function).repeat(function + 1));
    let lost = [Step::Cut { is_lost: false }, Enter(0, 1), Exit, Step::Cut { is_lost: true }];
    [Enter(NAMES.len(), 0)].into_iter().chain(lost).chain(calls).collect()
}

impl Fleet {
    fn new() -> Self {
        let (folder, functions) = (tempfile::tempdir().unwrap(), [&NAMES[..], &["root"]].concat());
        for host in ["a", "b"] {
            let trace = Synthetic {
                host: host.into(),
                labels: vec![("zone".into(), format!("=z\"{host}")), ("role".into(), "db".into())],
                threads: vec![("main".into(), steps()), ("@wörker".into(), steps())],
                ..Synthetic::new(&functions, &[])
            };
            fs::write(folder.path().join(format!("{host}.luge")), trace.bytes()).unwrap();
        }
        Self(folder)
    }

    fn exported(format: &str) -> Self {
        let fleet = Self::new();
        fleet
            .luge(&["export", "--to", format, "-o", "out"])
            .ends_saying(0, &["overwritten or lost: 4"]);
        fleet
    }

    fn luge(&self, arguments: &[&str]) -> Command {
        let mut command = luge(arguments);
        command.current_dir(&self.0).args(["a.luge", "b.luge"]);
        command
    }

    fn tool(&self, name: &str, arguments: &[&str]) -> String {
        tool(name).current_dir(&self.0).args(arguments).succeeds().stdout
    }

    fn judge(&self, script: &str, arguments: &[&str]) -> Value {
        judge(script).current_dir(&self.0).args(arguments).succeeds().json()
    }
}

/// How often each function was called, by its name as `spelt`.
fn counts(spelt: impl Fn(&str) -> String) -> BTreeMap<String, u64> {
    NAMES.iter().zip(1..).map(|(name, calls)| (spelt(name), 4 * calls)).collect()
}

#[test]
#[ignore = "interop: needs a Python with perfetto in LUGE_PYTHON"]
fn perfettos_definitions_read_threads_arguments_and_futures() {
    let read = Fleet::exported("perfetto").judge("slices", &["out"]);
    let mut expected = counts(str::to_owned);
    expected.insert("root".into(), 8);
    assert_eq!(
        (&read["calls"], &read["threads"]),
        (&json!(expected), &json!(["@wörker", "@wörker", "main", "main"]))
    );
    assert_eq!((&read["values"]["key"], &read["ns"][NAMES[1]]), (&json!([42]), &json!(8000)));
    assert_eq!([NAMES[0], "root"].map(|it| &read["sources"][it]), ["app.rs:1", "app.rs:10"]);
    assert!(read["instants"][0].as_str().unwrap().contains("overwritten or lost"));

    let program = Program::new("futures").build();
    let (_, report) = program.record(&["--min-duration", "0"], &[]);
    program.luge(&["export", "trace.luge", "--to", "perfetto", "-o", "out"]).succeeds();
    let read = judge("slices").arg(program.file("out")).succeeds().json();
    for (name, futures) in read["futures"].as_object().unwrap() {
        assert_eq!(
            [futures, &read["calls"][name]],
            ["calls", "polls"].map(|it| &report.function(name)[it])
        );
    }
    assert_eq!(read["futures"]["migrates"], 1);
}

#[test]
#[ignore = "interop: needs a Python with perfetto in LUGE_PYTHON"]
fn perfetto_gets_wakes_as_flows_and_begins_at_its_window() {
    let program = Program::new("waiting").release().build();
    program.recording(&[], &["tokio-multi", "channel"]).succeeds();
    let read = |window: &[&str]| {
        program
            .luge(&["export", "trace.luge", "--to", "perfetto", "-o", "out"])
            .args(window)
            .succeeds();
        judge("slices").arg(program.file("out")).succeeds().json()
    };
    assert_eq!(read(&[])["flows"]["waiting::channel"], 1);
    assert!(read(&["--since", "200ms"])["earliest"].as_u64() >= Some(200_000_000));
}

#[test]
#[ignore = "interop: needs a Python with duckdb in LUGE_PYTHON"]
fn duckdb_reads_the_rows_and_runs_the_manuals_queries() {
    let fleet = Fleet::exported("parquet");
    fleet.luge(&["export", "--to", "csv", "-o", "out.csv"]).succeeds();
    let by_name = |from| {
        let query = format!("SELECT function, count(*) FROM {from} WHERE NOT partial GROUP BY ALL");
        serde_json::from_value::<Vec<(String, u64)>>(fleet.judge("query", &[&query]))
            .unwrap()
            .into_iter()
            .collect::<BTreeMap<_, _>>()
    };
    assert_eq!(by_name("read_parquet('out')"), counts(str::to_owned));
    let as_cell = |name: &str| {
        format!(
            "{}{}",
            if name.starts_with(['=', '-']) { "'" } else { "" },
            luge_format::printable(name)
        )
    };
    assert_eq!(by_name("'out.csv'"), counts(as_cell));
    let query = "SELECT c.host, c.labels['zone'], p.function, min(c.args->>'key'), sum(c.duration_ns)::INT, year(min(c.time))
                 FROM read_parquet('out') c JOIN read_parquet('out') p ON (c.recording, c.parent_id) = (p.recording, p.id)
                 GROUP BY ALL ORDER BY 1";
    assert_eq!(
        fleet.judge("query", &[query]),
        json!([
            ["a", "=z\"a", "root", "42", 90_000, 2023],
            ["b", "=z\"b", "root", "42", 90_000, 2023]
        ])
    );

    fs::create_dir(fleet.0.path().join("calls")).unwrap();
    fs::copy(fleet.0.path().join("out"), fleet.0.path().join("calls/one.parquet")).unwrap();
    let page = fs::read_to_string(root().join("docs/exports.md")).unwrap();
    let queries: Vec<_> =
        page.split("```sql\n").skip(1).map(|it| it.split("```").next().unwrap()).collect();
    assert!(
        queries.len() >= 3
            && queries.iter().all(|query| fleet.judge("query", &[query]) != json!([]))
    );
}

#[test]
#[ignore = "interop: needs go"]
fn pprof_reads_counts_times_and_tags() {
    let fleet = Fleet::exported("pprof");
    let pprof = |arguments: &[&str]| {
        fleet.tool("go", &[&["tool", "pprof", "-symbolize=none"], arguments, &["out"]].concat())
    };
    let top = pprof(&["-top", "-sample_index=calls", "-tagfocus=host=a"]);
    let calls = |name: &str| {
        top[..top.find(&format!("  {name}\n"))?]
            .rsplit('\n')
            .next()?
            .split_whitespace()
            .next()?
            .parse::<u64>()
            .ok()
    };
    assert_eq!(NAMES.map(calls), [2, 4, 6, 8, 10, 12, 14, 16, 18].map(Some), "{top}");
    let raw = pprof(&["-raw"]);
    let root = raw.lines().find(|line| line.contains(" root ")).unwrap();
    assert!(root.contains(" app.rs:10") && root.contains(" s=10"), "{raw}");
    let top = pprof(&["-top", "-unit=us"]);
    assert!(top.contains("of 180us total") && top.contains("overwritten or lost"), "{top}");
}

#[test]
#[ignore = "interop: needs babeltrace2"]
fn babeltrace_reads_every_entry_and_its_exit() {
    let shown = Fleet::exported("ctf").tool("babeltrace2", &["--clock-date", "--clock-gmt", "out"]);
    let (mut stacks, mut names) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, u64>::new());
    for line in shown.lines() {
        let (thread, fields) =
            line.split_once("{ pid").unwrap().1.split_once("{ function = ").unwrap();
        let stack = stacks.entry(thread).or_default();
        match fields.split_once(", partial = ") {
            None => stack.push(fields.strip_suffix(" }").unwrap()),
            Some((name, rest)) => {
                assert_eq!(stack.pop(), Some(name));
                *names.entry(name).or_default() += u64::from(rest == "0, values = \"key=42\" }");
            }
        }
    }
    assert!(
        stacks.len() == 4
            && stacks.values().all(Vec::is_empty)
            && shown.starts_with("[2023-11-14 22:13:20.001")
    );
    assert_eq!(
        (names.len(), names.values().sum::<u64>(), names[&*format!("\"{}\"", NAMES[0])]),
        (10, 180, 4)
    );
}

#[test]
fn inferno_takes_each_folded_name_for_one_frame() {
    let folded = Fleet::new().luge(&["export", "--to", "folded"]).succeeds().stdout;
    let mut svg = Vec::new();
    inferno::flamegraph::from_lines(&mut Default::default(), folded.lines(), &mut svg).unwrap();
    let svg = String::from_utf8(svg).unwrap();
    assert_eq!(svg.matches("<title>").count(), NAMES.len() + 2);
    assert!(
        svg.contains("total_samples=\"180000\"")
            && (1..=9).all(|it| svg.contains(&format!(" ({},000 samples", 4 * it)))
    );
}

#[test]
fn names_are_themselves_in_json_and_harmless_in_a_terminal() {
    let fleet = Fleet::new();
    let events = fleet.luge(&["export", "--to", "chrome"]).succeeds().json()["traceEvents"].take();
    let called = |name: &str| {
        events.as_array().unwrap().iter().filter(|it| it["name"] == name).count() as u64
    };
    assert!(counts(str::to_owned).into_iter().all(|(name, calls)| called(&name) == calls));
    for view in [
        &["report"][..],
        &["tree", "--by", "zone"],
        &["tree", "--slowest", "99", "*"],
        &["diff"],
        &["export", "--to", "csv"],
    ] {
        let shown = fleet.luge(view).succeeds().stdout;
        assert!(
            shown.contains("two\\nlines\\u{1b}")
                && !shown.contains(|it: char| it.is_control() && it != '\n'),
            "{shown}"
        );
    }
}

#[test]
#[ignore = "interop: needs chromium, and a Python with playwright in LUGE_PYTHON"]
fn a_browser_zooms_and_searches_each_kind_of_flame_graph() {
    let fleet = Fleet::new();
    let kinds = [&[][..], &["--inverted"], &["--time-order"], &["--diff", "a.luge"]];
    for (kind, file) in kinds.into_iter().zip(["0", "1", "2", "3"]) {
        fleet
            .luge(&["flame", "--title", NAMES[2], "-o", &format!("{file}.svg")])
            .args(kind)
            .succeeds();
    }
    let seen = fleet.judge("browse", &[NAMES[0], "SUM", "0.svg", "1.svg", "2.svg", "3.svg"]);
    for graph in seen.as_array().unwrap() {
        assert_eq!((&graph["errors"], &graph["title"]), (&json!([]), &json!(NAMES[2])));
        assert!(
            NAMES.iter().all(|name| graph["names"]
                .as_array()
                .unwrap()
                .contains(&json!(luge_format::printable(name)))),
            "{graph}"
        );
        assert_eq!(
            (&graph["zoomed"], &graph["matched"]),
            (&json!("100%"), &json!("Matched: 8.9%")),
            "{graph}"
        );
    }
    assert_eq!(seen.as_array().unwrap().len(), 4);
}

#[test]
#[ignore = "interop: needs chromium, and a Python with playwright in LUGE_PYTHON"]
fn a_narrow_frame_shows_the_start_of_the_functions_own_name() {
    let names = [
        "app::run",
        "<app::storage::Table<Key> as std::io::Write>::write_all",
        "core::ptr::drop_in_place<Vec<Result<Value, Error>>>",
    ];
    let call = |function, ns| [Enter(function, 0), Wait(ns), Exit];
    let steps = [call(0, 7000), call(1, 2000), call(2, 1000)].concat();
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.luge"), Synthetic::new(&names, &steps).bytes()).unwrap();
    luge(&["flame", "a.luge"]).current_dir(&folder).succeeds();
    let seen = judge("labels").current_dir(&folder).args(["flame.svg", names[2]]).succeeds().json();
    let labels = |state: &str| names.map(|name| seen[state][name].as_str().unwrap_or("hidden"));
    for state in ["static", "loaded", "unzoomed"] {
        let expected = ["app::run", "storage::Table<Key>::write_all", "drop_in_place.."];
        assert_eq!(labels(state), expected, "{state}");
    }
    assert_eq!(labels("zoomed"), ["hidden", "hidden", names[2]]);
    assert_eq!(labels("resized"), ["app::run", "write_all", "drop_.."]);
}

#[test]
#[ignore = "interop: needs chromium, and a Python with playwright in LUGE_PYTHON"]
fn a_deep_flame_graph_opens_with_its_root_and_its_heading_in_the_window() {
    let mut steps = vec![Enter(0, 0), Wait(9000), Exit];
    steps.extend([vec![Enter(1, 0); 100], vec![Wait(1000)], vec![Exit; 100]].concat());
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.luge"), Synthetic::new(&["wide", "deep"], &steps).bytes())
        .unwrap();
    luge(&["flame", "a.luge"]).current_dir(&folder).succeeds();
    // The judge clicks where the frame and the search button are, and does not scroll.
    let seen = judge("browse").current_dir(&folder).args(["wide", "deep", "flame.svg"]).succeeds();
    let graph = &seen.json()[0];
    assert_eq!(graph["errors"], json!([]));
    assert_eq!((&graph["zoomed"], &graph["matched"]), (&json!("100%"), &json!("Matched: 10.0%")));
}

#[test]
fn a_file_name_stays_text_in_a_flame_graph() {
    let mut trace = Synthetic::new(&["work"], &[Enter(0, 0), Wait(1000), Exit]).bytes();
    let mut start = 0;
    while let Some(header) = Header::parse(&trace[start..]) {
        let block = &mut trace[start..][..HEADER_BYTES + header.payload_bytes()];
        if let Some(at) = block.windows(6).position(|it| it == b"app.rs") {
            block[at..][..6].copy_from_slice(b"<a>&\x1b.");
            header.seal(block);
        }
        start += block.len();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, trace).unwrap();
    let svg = luge(&["flame", "-o", "-"]).arg(file.path()).succeeds().stdout;
    assert!(svg.contains("100.00%) at &lt;a&gt;&amp;\\u{1b}.:1</title>"), "{svg}");
}
