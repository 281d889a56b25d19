//! How timelines nest calls that have equal times, and which time a profile is of.

use std::fs;
use std::time::{Duration, SystemTime};

use luge_tests::Step::{self, Enter, Exit, Wait};
use luge_tests::{Program, Run, Running, Synthetic, luge, tool};
use serde_json::Value;
use tempfile::TempDir;

const FUNCTIONS: [&str; 3] = ["outer", "middle", "inner"];
/// When a synthetic trace begins, since the Unix epoch.
const START_WALL_NS: u64 = 1_700_000_000_001_000_000;

/// A folder in which `out` is the export, with these `flags`, of a trace of `steps`.
fn export(steps: &[Step], flags: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("t"), Synthetic::new(&FUNCTIONS, steps).bytes()).unwrap();
    let mut command = luge(&["export", "t", "-o", "out"]);
    command.current_dir(&folder).args(flags.split_whitespace()).succeeds();
    folder
}

/// Each call's stack in a Chrome export, nested as speedscope does it: by start, then by length, then
/// by order in the file, and with times in floating point from the first start.
fn stacks_in_speedscope(steps: &[Step], flags: &str) -> Vec<String> {
    let folder = export(steps, &format!("--to chrome {flags}"));
    let text = fs::read_to_string(folder.path().join("out")).unwrap();
    let mut calls = Vec::new();
    for line in text.lines().filter(|line| line.contains(r#""ph":"X""#)) {
        // The standard library rounds as JavaScript does, which `serde_json` need not.
        let number = |key| line.split_once(key).unwrap().1.split([',', '}']).next().unwrap();
        let [start, length] =
            [r#""ts":"#, r#""dur":"#].map(|key| number(key).parse::<f64>().unwrap());
        let event: Value = serde_json::from_str(line.trim_end_matches(',')).unwrap();
        calls.push((start, length, event["name"].as_str().unwrap().to_owned()));
    }
    calls.sort_by(|a, b| a.0.total_cmp(&b.0).then(b.1.total_cmp(&a.1)));
    let (first, mut open, mut stacks) = (calls[0].0, Vec::<(f64, String)>::new(), Vec::new());
    for (start, length, name) in calls {
        let start = start - first;
        while let Some((end, _)) = open.pop_if(|(end, _)| *end <= start) {
            let is_inside = open.last().is_none_or(|(end_of_caller, _)| end <= *end_of_caller);
            assert!(is_inside, "a call ends after its caller, at {end}");
        }
        open.push((start + length, name));
        stacks.push(Vec::from_iter(open.iter().map(|it| it.1.as_str())).join(">"));
    }
    stacks
}

const NESTED: [&str; 3] = ["outer", "outer>middle", "outer>middle>inner"];

#[test]
fn a_caller_comes_before_a_callee_with_the_same_times() {
    let call = |wait| {
        let (entries, exit) =
            ([0, 1, 2].map(|function| [Enter(function, 1), Wait(wait)]), [Exit, Wait(wait)]);
        [entries.concat(), vec![Wait(9000)], exit.repeat(3)].concat()
    };
    assert_eq!(stacks_in_speedscope(&call(100), "--since 3us --until 4us"), NESTED);
    assert_eq!(stacks_in_speedscope(&call(0).repeat(2), ""), NESTED.repeat(2));

    // After a lost block, all open calls are seen from one moment.
    let lost = [Step::Cut { is_lost: true }];
    let steps =
        [&[Enter(0, 0), Wait(5), Enter(1, 0), Wait(5), Enter(2, 0)], &lost[..], &[Wait(70)]];
    assert_eq!(stacks_in_speedscope(&steps.concat(), ""), NESTED);
}

#[test]
fn rounding_moves_no_call_out_of_its_caller_or_into_its_neighbour() {
    // As after a panic, three calls end together, just when the next one begins.
    let request = |number: u64| {
        let entries = [0, 1, 2].map(|function| [Enter(function, 0), Wait(101 + 37 * number)]);
        [entries.concat(), vec![Exit; 3]].concat()
    };
    let steps = [vec![Wait(12_345)], (0..200).flat_map(request).collect()].concat();
    assert_eq!(stacks_in_speedscope(&steps, ""), NESTED.repeat(200));
}

fn varint(bytes: &mut &[u8]) -> u64 {
    let len = 1 + bytes.iter().position(|byte| byte & 0x80 == 0).unwrap();
    let digits = bytes.split_off(..len).unwrap().iter().rev();
    digits.fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f))
}

/// The `time_nanos` and `duration_nanos` of the profile `out` in `folder`.
fn period_of_profile(folder: &std::path::Path) -> (u64, u64) {
    let profile = tool("sh").current_dir(folder).args(["-c", "gzip -d < out"]).output().unwrap();
    let (mut bytes, mut time, mut duration) = (&profile.stdout[..], 0, 0);
    while !bytes.is_empty() {
        let (key, number) = (varint(&mut bytes), varint(&mut bytes));
        match (key >> 3, key & 7) {
            (9, 0) => time = number,
            (10, 0) => duration = number,
            (_, 2) => bytes = &bytes[number as usize..],
            _ => {}
        }
    }
    (time, duration)
}

#[test]
fn a_profile_has_the_time_and_duration_of_its_calls() {
    let period = |steps: &[Step], flags: &str| {
        let (time, duration) =
            period_of_profile(export(steps, &format!("--to pprof {flags}")).path());
        (time - START_WALL_NS, duration)
    };
    let calls = [Enter(1, 0), Wait(1000), Exit].repeat(10);
    let whole = [&[Wait(500), Enter(0, 0)], &calls[..], &[Exit, Wait(700)]].concat();
    assert_eq!(period(&whole, ""), (500, 10_000));
    assert_eq!(period(&whole, "--since 2us --until 5us"), (2000, 3000));
    assert_eq!(period(&whole, "--since 8us --until 1h"), (8000, 2500));
    assert_eq!(period(&whole, "--until 100ns"), (100, 0));

    // A flight recorder has overwritten the first block, in which `outer` began.
    let overwritten =
        [&[Enter(0, 0)], &calls[..], &[Step::Cut { is_lost: true }], &calls[..9]].concat();
    assert_eq!(period(&overwritten, ""), (10_000, 3000));
}

#[test]
fn a_profile_of_a_snapshots_last_part_is_of_that_part_even_on_a_quiet_thread() {
    let program = Program::new("service").build();
    let mut service = program.command(&[]);
    let mut service = Running::ready(service.env("LUGE_OPTIONS", "mode=flight listen=socket"));
    // The thread's only block begins here, with two calls that stay open.
    service.say("nest");
    std::thread::sleep(Duration::from_millis(300));
    let asked = SystemTime::UNIX_EPOCH.elapsed().unwrap();
    program.luge(&["snapshot", "--socket", "socket", "--last", "50ms"]).succeeds();
    let answered = SystemTime::UNIX_EPOCH.elapsed().unwrap();
    program.luge(&["export", "trace.luge", "--to", "pprof", "-o", "out"]).succeeds();

    let (time, duration) = period_of_profile(program.folder());
    let (start, end) = (Duration::from_nanos(time), Duration::from_nanos(time + duration));
    // The counter's rate is known to within 1%.
    let (last, slack) = (Duration::from_millis(50), Duration::from_millis(100));
    assert!(start > asked - last - slack && end < answered + slack, "{start:?} to {end:?}");
    assert!(end - start > last * 9 / 10);

    let stacks = program.luge(&["stacks", "trace.luge", "--json"]).succeeds().json();
    assert!(stacks["threads"][0]["calls"][0]["open_ns"].as_u64() > Some(250_000_000));
}
