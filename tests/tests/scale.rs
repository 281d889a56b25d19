//! Traces of very many threads, processes and functions.

use std::process::Command;

use luge_format::block::{Header, Kind, Source};
use luge_format::function::Partial;
use luge_format::{Sink, Ticks};
use luge_tests::Step::{self, Enter, Exit, Wait};
use luge_tests::{Run, Synthetic, luge, tool};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

const FUNCTIONS: [&str; 2] = ["serve", "parse"];

fn file_of(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

fn threads(count: u64, steps: impl Fn(u64) -> Vec<Step>) -> Vec<u8> {
    let threads = (0..count).map(|number| ("worker".into(), steps(number))).collect();
    Synthetic { threads, ..Synthetic::new(&FUNCTIONS, &[]) }.bytes()
}

/// The command, in 400 MB of address space.
fn in_little_memory(arguments: &[&str]) -> Command {
    let mut shell = tool("sh");
    shell.env("RAYON_NUM_THREADS", "1").env("MALLOC_ARENA_MAX", "1");
    shell.args(["-c", "ulimit -v 400000; exec \"$@\"", "sh"]);
    shell.arg(luge(&[]).get_program()).args(arguments);
    shell
}

/// The value of each aggregate of `program`, in order of name. None has keys.
fn answers(program: &str, trace: &[u8]) -> Vec<Value> {
    let trace = file_of(trace);
    let answer =
        in_little_memory(&["query", "--json", program]).arg(trace.path()).succeeds().json();
    assert_eq!(answer["warnings"], json!([]));
    let aggregates = answer["aggregates"].as_object().unwrap().values();
    aggregates.map(|rows| rows[0]["value"].clone()).collect()
}

/// Sums each request's key, by way of a variable of its thread's; and what that variable held before.
const BY_VARIABLE: &str = "entry:serve { @before = sum(self->key); self->key = args.key; }
                           return:parse { @keys = sum(self->key); }";

fn request(key: u64, ns: u64) -> Vec<Step> {
    vec![Enter(0, key), Wait(ns), Enter(1, key), Wait(ns), Exit, Exit]
}

#[test]
fn a_query_keeps_nothing_for_threads_that_have_ended() {
    let trace = threads(1000, |number| [vec![Wait(100 * number)], request(1, 10)].concat());
    assert_eq!(answers("return:serve { @ = sum(duration); }", &trace), [20_000]);
    assert_eq!(answers(BY_VARIABLE, &trace), [0, 1000]);
}

#[test]
fn a_query_keeps_nothing_for_processes_that_have_ended() {
    let process = |pid| {
        let steps = [vec![Wait(100 * u64::from(pid))], request(1, 10)].concat();
        Synthetic { pid, ..Synthetic::new(&FUNCTIONS, &steps) }.bytes()
    };
    let trace: Vec<_> = (1..=1000).flat_map(process).collect();
    assert_eq!(answers("return:serve { @ = sum(duration); }", &trace), [20_000]);
}

#[test]
fn a_query_keeps_little_for_threads_that_run_at_once() {
    let trace = threads(1000, |number| [vec![Wait(number)], request(number + 1, 5000)].concat());
    let keys = 1000 * 1001 / 2;
    assert_eq!(answers(BY_VARIABLE, &trace), [0, keys]);
    let program =
        "return:serve /tid == args.key + 100/ { @keys = sum(args.key); @ns = sum(duration); }";
    assert_eq!(answers(program, &trace), [keys, 1000 * 10_000]);
}

#[test]
fn deep_and_shallow_threads_keep_their_own_calls_and_variables() {
    let trace = threads(4, |number| {
        let depth = if number < 2 { 3000 } else { 3 };
        let (entry, exit) =
            ([Enter(1, number + 1), Wait(3000 / depth)], [Exit, Wait(3000 / depth)]);
        [vec![Enter(0, number + 1)], entry.repeat(depth as usize), exit.repeat(depth as usize)]
            .concat()
    });
    let keys = 3000 * (1 + 2) + 3 * (3 + 4);
    assert_eq!(answers(BY_VARIABLE, &trace), [0, keys]);
    assert_eq!(answers("return:parse { @ = sum(args.key); }", &trace), [keys]);
}

#[test]
fn a_query_sees_each_event_once_when_threads_decode_their_blocks_in_batches() {
    let block = |_| [request(3, 10).repeat(1000), vec![Step::Cut { is_lost: false }]].concat();
    let trace = threads(40, |number| {
        [vec![Enter(0, 3)], block(number), request(3, 10), vec![Exit]].concat()
    });
    let program = "entry:* { @keys = sum(args.key); } return:parse { @ns = sum(duration); }";
    assert_eq!(answers(program, &trace), [40 * 2003 * 3, 40 * 1001 * 10]);
}

/// A block of the recording that `Synthetic::new` makes.
fn block(kind: Kind, tid: u32, fill: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let recording = Header::parse(&Synthetic::new(&[], &[]).bytes()).unwrap().source();
    let (source, mut bytes) = (Source { tid, ..recording }, Vec::new());
    Header::new(kind, source, 0, Ticks(2_000_000 + u64::from(tid))).write(&mut bytes, fill);
    bytes
}

#[test]
fn a_warning_about_many_is_a_count_and_a_few_with_the_rest_in_json() {
    let names: Vec<_> =
        (0..500).map(|number| format!("app::some::module::function_{number}")).collect();
    let mut trace =
        Synthetic { functions: names.clone(), ..Synthetic::new(&[], &request(1, 10)) }.bytes();
    for (name, id) in names.iter().zip(1..) {
        let shed = Partial { id, shed_at: Some(Ticks(2_000_000)) };
        trace.extend(block(Kind::Partial, 0, |out| shed.encode(out)));
        trace.extend(block(Kind::Warning, 0, |out| {
            out.put(format!("`{name}` is skipped").as_bytes())
        }));
        trace.extend(block(Kind::Incident, id, |out| out.put(b"panicked at app.rs: no")));
    }
    trace.extend(block(Kind::Warning, 0, |out| {
        out.put(format!("skipped: {}", names.join(", ")).as_bytes())
    }));
    let trace = file_of(&trace);
    for view in
        ["report", "tree", "stacks", "flame -o -", "export --to csv", "query return:*{@=count();}"]
    {
        let ran = luge(&[]).args(view.split(' ')).arg(trace.path()).run();
        assert!(ran.status == Some(0) && ran.stderr.len() < 2000, "{view}: {ran}");
        for phrase in ["and 497 more", "like the last: 497", "thread 500 of process 100"] {
            assert!(ran.stderr.contains(phrase), "{view}: {ran}");
        }
    }
    let report = luge(&["report", "--json"]).arg(trace.path()).succeeds().json();
    let lengths = ["shed", "omitted_warnings"].map(|field| report[field].as_array().unwrap().len());
    assert_eq!(lengths, [500, 497 + 497 + 1]);
}

#[test]
fn so_is_a_warning_that_each_of_many_groups_has() {
    // Each thread has lost another number of blocks.
    let lost = |count| vec![Step::Cut { is_lost: true }; count as usize];
    let trace = file_of(&threads(100, |number| [lost(number + 1), request(1, 10)].concat()));
    let mut tree = luge(&["tree", "--by", "thread"]);
    let ran = tree.arg(trace.path()).ends_saying(0, &["like the last: 97"]);
    assert_eq!(ran.stderr.lines().count(), 4);
}
