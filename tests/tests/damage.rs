//! A trace that is cut off or damaged anywhere gives less, and says so; never more, or a panic.

use std::path::Path;

use luge_analyzer::{CallTree, Report, Slowest, Trace, export};
use luge_format::block::{self, HEADER_BYTES, Header, Kind};
use luge_tests::{Program, root};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

fn fixture() -> Vec<u8> {
    std::fs::read(root().join("tests/fixtures/version-1.luge")).unwrap()
}

/// Takes every view of the trace, and returns the report.
fn read(path: &Path, bytes: &[u8]) -> Option<Report> {
    std::fs::write(path, bytes).unwrap();
    let trace = Trace::open([path]).ok()?;
    let tree = CallTree::of(&trace).unwrap();
    export::folded(&tree, std::io::sink()).unwrap();
    let mut json = Vec::new();
    export::chrome(&trace, &mut json).unwrap();
    serde_json::from_slice::<serde_json::Value>(&json).unwrap();
    let report = Report::of(&trace).unwrap();
    let _ = (
        tree.to_string(),
        report.to_string(),
        Slowest::of(&trace, 3, "*", &[]).map(|it| it.to_string()),
    );
    Some(report)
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
    let report = luge_tests::report(&root().join("tests/fixtures/version-1.luge"));
    let expected = std::fs::read(root().join("tests/fixtures/version-1.json")).unwrap();
    let expected = luge_tests::Report(serde_json::from_slice(&expected).unwrap());
    report.assert_calls(&Vec::from_iter(expected.calls()));
    for name in expected.calls().keys() {
        for (field, value) in expected.function(name).as_object().unwrap() {
            assert_eq!(&report.function(name)[field], value, "{name}: {field}");
        }
    }
}

#[test]
fn a_cut_at_any_byte_is_noticed_and_adds_no_call() {
    let (file, bytes) = (tempfile::NamedTempFile::new().unwrap(), fixture());
    let first_block = block::split(&bytes).next().unwrap().1.len();
    let all = calls(&read(file.path(), &bytes).unwrap());
    for cut in 0..bytes.len() {
        let report = read(file.path(), &bytes[..cut]);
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
            read(file.path(), &bytes)
                .is_none_or(|it| it.health.damaged_blocks > 0 && calls(&it) <= all)
        );
        Ok(())
    };
    runner(300).run(&(0..bytes.len(), 1..=u8::MAX), property).unwrap();
}

#[test]
fn nonsense_under_a_right_checksum_still_gives_valid_output() {
    let (file, bytes) = (tempfile::NamedTempFile::new().unwrap(), fixture());
    let changes =
        prop::collection::vec((0..bytes.len(), prop_oneof![any::<u8>(), 0..9u8, Just(255)]), 1..20);
    let property = |changes: Vec<(usize, u8)>| {
        let (mut changed, mut sealed, mut offset) = (bytes.clone(), Vec::new(), 0);
        changes.into_iter().for_each(|(at, byte)| changed[at] = byte);
        for (old, whole) in block::split(&bytes) {
            let header = Header::new(old.kind().unwrap(), old.source(), old.sequence(), old.time());
            header.write(&mut sealed, |out| {
                out.extend(&changed[offset + HEADER_BYTES..offset + whole.len()])
            });
            offset += whole.len();
        }
        let report = read(file.path(), &sealed);
        prop_assert!(
            report.is_none_or(|it| it.functions.iter().all(|it| it.short_calls <= it.calls))
        );
        Ok(())
    };
    runner(400).run(&changes, property).unwrap();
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
