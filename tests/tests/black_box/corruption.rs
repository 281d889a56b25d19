//! Whatever happens to a ring file, what is shown was logged.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use luge_analyzer::{Log, LogFilter, Recovered, Stacks, Trace, recover};
use luge_format::block::{Header, Kind};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rayon::prelude::*;

use crate::{Running, Site};

/// The numbers that each thread logged. Every message and open call is checked.
fn read(ring: &Path) -> Option<(Recovered, BTreeMap<u32, Vec<u64>>)> {
    let (mut trace, path) = (Vec::new(), ring.with_extension("luge"));
    let found = recover(ring, &mut trace).ok()?;
    std::fs::write(&path, trace).unwrap();
    let (trace, mut threads) = (Trace::open([path]).unwrap(), BTreeMap::<_, Vec<_>>::new());
    assert!(trace.health().damaged_blocks >= found.damaged_blocks);
    let mut check = |message: luge_analyzer::Message| {
        if message.level.is_some() {
            let number: u64 = message.text.split(' ').next().unwrap().parse().unwrap();
            let text = &"abcdefghijklmnopqrstuvwxyz"[..number as usize % 27];
            assert_eq!(message.text, format!("{number} {text} {}", !number));
            threads.entry(message.tid).or_default().push(number);
        }
        Ok(())
    };
    Log::of(&trace, &LogFilter::default()).iter().for_each(|log| log.for_each(&mut check).unwrap());
    for thread in Stacks::of(&trace).unwrap().threads {
        assert!(thread.calls.len() <= 1, "{thread:?}");
    }
    assert!(threads.values().all(|numbers| numbers.is_sorted_by(|a, b| a < b)));
    Some((found, threads))
}

const SMALL: &str = "ring_file=ring buffer=128KiB min_duration=0 budget=100";

#[test]
fn a_thousand_kills_tear_no_record() {
    (0..1000u64).into_par_iter().for_each(|round| {
        let site = Site::new();
        let running = Running::ready(&mut site.command(&crate::FLOODING, SMALL, &[]));
        std::thread::sleep(Duration::from_micros(round * 7919 % 2000));
        drop(running);
        let (found, threads) = read(&site.path().join("ring")).unwrap();
        assert!(found.damaged_blocks == 0 && !threads.is_empty(), "{found:?}");
    });
}

#[derive(Clone, Debug)]
enum Harm {
    Head(f64),
    Tail(f64),
    Cut(f64),
    Scribbles(Vec<(f64, Vec<u8>)>),
}

#[test]
fn damage_costs_only_what_it_touched_and_is_told() {
    let site = Site::new();
    luge_tests::Run::succeeds(&mut site.command(&crate::FLOODING, SMALL, &["100000"]));
    let path = site.path().join("ring");
    let (whole, (clean, _)) = (std::fs::read(&path).unwrap(), read(&path).unwrap());
    let at = |share: f64| (share * whole.len() as f64) as usize;
    let scribbles =
        prop::collection::vec((0.0..0.99, prop::collection::vec(any::<u8>(), 1..64)), 1..6);
    let harms = prop_oneof![
        (0.0..1.0).prop_map(Harm::Head),
        (0.0..1.0).prop_map(Harm::Tail),
        (0.0..1.0).prop_map(Harm::Cut),
        scribbles.clone().prop_map(Harm::Scribbles),
        scribbles.prop_map(Harm::Scribbles),
    ];
    let config = Config {
        cases: 200,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&harms, |harm| {
        let mut bytes = whole.clone();
        match &harm {
            Harm::Head(share) => bytes[..at(*share)].fill(0),
            Harm::Tail(share) => bytes[at(*share)..].fill(0xff),
            Harm::Cut(share) => bytes.truncate(at(*share)),
            Harm::Scribbles(all) => all
                .iter()
                .for_each(|(share, it)| bytes[at(*share)..][..it.len()].copy_from_slice(it)),
        }
        std::fs::write(&path, &bytes).unwrap();
        let changed = (0..whole.len())
            .step_by(4096)
            .filter(|&at| bytes.get(at..at + 4096) != whole.get(at..at + 4096));
        let touched = changed.count() as u64;
        let Some((found, _)) = read(&path) else {
            prop_assert!(!matches!(harm, Harm::Scribbles(_)));
            return Ok(());
        };
        // A block of messages holds fewer than 256 of these.
        let (lost_messages, lost_blocks) =
            (clean.messages - found.messages, clean.event_blocks - found.event_blocks);
        prop_assert!(lost_messages <= 256 * touched && lost_blocks <= touched, "{found:?}");
        let is_told = found.damaged_blocks > 0 || found.warnings.len() > clean.warnings.len();
        prop_assert!(is_told || lost_messages + lost_blocks == 0, "{found:?} of {clean:?}");
        Ok(())
    });
    result.unwrap();
}

#[test]
fn a_thread_that_was_killed_between_blocks_is_no_damage_even_if_it_has_none_left() {
    let site = Site::new();
    luge_tests::Run::succeeds(&mut site.command(&crate::FLOODING, SMALL, &["10"]));
    let path = site.path().join("ring");
    let mut bytes = std::fs::read(&path).unwrap();
    let is_events =
        |at: &usize| Header::parse(&bytes[*at..]).is_some_and(|it| it.kind() == Some(Kind::Events));
    for at in Vec::from_iter((0..bytes.len()).step_by(8).filter(is_events)) {
        bytes[at..at + 8].copy_from_slice(&luge_format::image::VACANT);
    }
    std::fs::write(&path, bytes).unwrap();
    let found = read(&path).unwrap().0;
    assert_eq!((found.threads, found.event_blocks, found.damaged_blocks), (1, 0, 0));
}
