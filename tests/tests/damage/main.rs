//! A trace that is cut off or damaged anywhere gives less, and says so; never more, or a panic.

mod exercise;
mod xray;
mod xray_names;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use exercise::{VIEWS, resealed, take_views};
use luge_analyzer::Report;
use luge_format::block::{self, HEADER_BYTES, Kind};
use luge_tests::{Program, Run, Step, Synthetic, luge, root};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::json;

/// Ends the tests if they ever hold more than this, all together.
const MOST_BYTES: usize = 200 << 20;

struct Capped(AtomicUsize);

// SAFETY: it passes everything on to the system's, or fails.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Capped {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let is_over = self.0.fetch_add(layout.size(), Relaxed) + layout.size() > MOST_BYTES;
        // SAFETY: the caller's promise.
        if is_over { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Capped = Capped(AtomicUsize::new(0));

fn fixture() -> Vec<u8> {
    std::fs::read(root().join("tests/fixtures/version-2.luge")).unwrap()
}

fn read(path: &std::path::Path, bytes: &[u8]) -> Option<Report> {
    take_views(path, bytes, &[]).map(|trace| Report::of(&trace).unwrap())
}

/// The same, after taking every view.
fn exercise(path: &std::path::Path, bytes: &[u8]) -> Option<Report> {
    take_views(path, bytes, &VIEWS).map(|trace| Report::of(&trace).unwrap())
}

fn calls(report: &Report) -> u64 {
    report.functions.iter().map(|function| function.calls).sum()
}

fn runner(cases: u32) -> TestRunner {
    let rng_seed = RngSeed::Fixed(1);
    TestRunner::new(ProptestConfig {
        cases,
        rng_seed,
        failure_persistence: None,
        ..ProptestConfig::default()
    })
}

#[test]
fn a_file_of_each_format_version_opens_whole() {
    for fixture in ["version-1", "version-2", "version-2-counted"] {
        let path = root().join("tests/fixtures").join(fixture);
        let report = luge_tests::report(&path.with_extension("luge"));
        let expected = std::fs::read(path.with_extension("json")).unwrap();
        let expected = luge_tests::Report(serde_json::from_slice(&expected).unwrap());
        report.assert_calls(&Vec::from_iter(expected.calls()));
        for name in expected.calls().keys() {
            for (field, value) in expected.function(name).as_object().unwrap() {
                assert_eq!(&report.function(name)[field], value, "{fixture}: {name}: {field}");
            }
        }
    }
}

const UNANNOTATED: &str = "tests/fixtures/version-1-unannotated.luge";

#[test]
fn so_does_one_with_guesses_imports_and_switches() {
    let path = root().join(UNANNOTATED);
    let calls = ["main", "jumps", "waits", "usleep", "write"].map(|name| (name, 1));
    luge_tests::report(&path).assert_calls(&calls);
    let shown = luge(&["tree", "--json", "--slowest", "1", "main"]).arg(path).succeeds().json();
    let [_, jumps, _, usleep, write] = [0, 1, 2, 3, 4].map(|at| &shown["slowest"][0]["calls"][at]);
    assert_eq!(
        json!([jumps["guessed"], jumps["duration_ns"], usleep["waiting_ns"], write["called_from"]]),
        json!([true, 1252, 2_067_977, "fixture+0x1632e"])
    );
    assert_eq!(
        json!([
            usleep["args"]["usec"],
            write["args"]["fd"],
            write["args"]["buf"],
            write["results"]
        ]),
        json!([2000, -1, "0x559c8789c939", {"ret": -1}])
    );
}

#[test]
fn a_cut_at_any_byte_is_noticed_and_adds_no_call() {
    let (file, bytes) = (tempfile::NamedTempFile::new().unwrap(), fixture());
    let first_block = block::split(&bytes).next().unwrap().1.len();
    let all = calls(&read(file.path(), &bytes).unwrap());
    for cut in 0..bytes.len() {
        let report = if cut % 8 == 0 { exercise } else { read }(file.path(), &bytes[..cut]);
        assert_eq!(report.is_some(), cut >= first_block, "at {cut}");
        assert!(report.is_none_or(|it| !it.health.complete && calls(&it) <= all), "at {cut}");
    }
}

#[test]
fn a_long_trace_cut_anywhere_keeps_the_calls_before_the_cut() {
    let program = Program::new("api").release().build();
    program.record(&["--min-duration", "0"], &["some", "10000"]);
    let bytes = std::fs::read(program.file("trace.luge")).unwrap();
    let property = |cut: usize| {
        let mut stored = 0;
        let mut offset = 0;
        for (header, whole) in block::split(&bytes) {
            // Without blocks of later checkpoints, the count comes from events.
            let kept = cut.saturating_sub(offset + HEADER_BYTES).min(header.payload_bytes());
            stored +=
                if header.kind() == Some(Kind::Events) { (kept / 16).saturating_sub(4) } else { 0 };
            offset += whole.len();
        }
        let found = read(&program.file("cut.luge"), &bytes[..cut]).map_or(0, |it| calls(&it));
        prop_assert!((stored as u64..=10_000).contains(&found), "{found} of {stored}");
        Ok(())
    };
    runner(12).run(&(0..bytes.len()), property).unwrap();
}

#[test]
fn a_changed_byte_is_counted_as_damage_and_adds_no_call() {
    let (file, bytes) = (tempfile::NamedTempFile::new().unwrap(), fixture());
    let all = calls(&read(file.path(), &bytes).unwrap());
    let property = |(at, change): (usize, u8)| {
        let mut bytes = bytes.clone();
        bytes[at] ^= change;
        prop_assert!(
            exercise(file.path(), &bytes)
                .is_none_or(|it| it.health.damaged_blocks > 0 && calls(&it) <= all)
        );
        Ok(())
    };
    runner(300).run(&(0..bytes.len(), 1..=u8::MAX), property).unwrap();
}

#[test]
fn nonsense_under_a_right_checksum_still_gives_valid_output() {
    check_nonsense(&fixture(), 400);
    check_nonsense(
        &std::fs::read(root().join("tests/fixtures/version-2-counted.luge")).unwrap(),
        200,
    );
    check_nonsense(&std::fs::read(root().join(UNANNOTATED)).unwrap(), 200);
}

fn check_nonsense(bytes: &[u8], cases: u32) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let changes =
        prop::collection::vec((0..bytes.len(), prop_oneof![any::<u8>(), 0..9u8, Just(255)]), 1..20);
    let property = |changes: Vec<(usize, u8)>| {
        let mut changed = bytes.to_vec();
        changes.into_iter().for_each(|(at, byte)| changed[at] = byte);
        let report = exercise(file.path(), &resealed(&changed));
        prop_assert!(
            report.is_none_or(|it| it.functions.iter().all(|it| it.short_calls <= it.calls))
        );
        Ok(())
    };
    runner(cases).run(&changes, property).unwrap();
}

#[test]
fn a_call_that_ends_after_the_last_checkpoint_does_not_take_its_callees_time_again() {
    let program = Program::new("api").release().build();
    program.record(&["--min-duration", "10ms"], &["phase"]);
    let bytes = std::fs::read(program.file("trace.luge")).unwrap();
    let blocks: Vec<_> = block::split(&bytes).collect();
    let last = blocks.iter().rposition(|(header, _)| header.kind() == Some(Kind::Events)).unwrap();
    let cut: Vec<_> = blocks[..=last].iter().flat_map(|(_, whole)| whole.to_vec()).collect();
    let report = read(&program.file("cut.luge"), &cut).unwrap();
    assert!(report.functions.iter().map(|it| it.self_ns).sum::<u64>() <= report.health.duration_ns);
}

#[test]
fn a_damaged_block_of_a_large_trace_costs_only_its_own_calls() {
    const CALLS_PER_BLOCK: usize = 2000;
    let block = [
        [Step::Enter(0, 0), Step::Exit].repeat(CALLS_PER_BLOCK),
        vec![Step::Cut { is_lost: false }],
    ];
    let (file, bytes) = (
        tempfile::NamedTempFile::new().unwrap(),
        Synthetic::new(&["f"], &block.concat().repeat(300)).bytes(),
    );
    let starts: Vec<_> = block::split(&bytes)
        .map(|(_, whole)| whole.as_ptr().addr() - bytes.as_ptr().addr())
        .collect();
    // In its magic, its length and its payload; and in the block that lies across the 4 MiB mark.
    for at in [starts[9], starts[9] + 50, starts[200] + 9000, 4 << 20] {
        let mut bytes = bytes.clone();
        bytes[at] ^= 0x10;
        let report = read(file.path(), &bytes).unwrap();
        let (function, health) = (&report.functions[0], &report.health);
        assert_eq!(
            (function.calls, function.missing_calls),
            (300 * CALLS_PER_BLOCK as u64, CALLS_PER_BLOCK as u64)
        );
        assert_eq!((health.damaged_blocks, health.missing_blocks), (1, 1));
    }
}

/// Checking each in full would take hours.
#[test]
fn a_flood_of_false_headers_does_not_hide_the_trace_after_it() {
    let (file, bytes) = (tempfile::NamedTempFile::new().unwrap(), fixture());
    let mut header = bytes[..HEADER_BYTES].to_vec();
    header[48..52].copy_from_slice(&(4u32 << 20).to_le_bytes());
    let report = read(file.path(), &[header.repeat(150_000), bytes.clone()].concat()).unwrap();
    assert_eq!(calls(&report), calls(&read(file.path(), &bytes).unwrap()));
}
