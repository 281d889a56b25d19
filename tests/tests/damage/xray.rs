//! XRay's logs, written here by hand, whole and damaged.

use proptest::prelude::*;

use crate::{calls, exercise, runner};

fn header(version: u8, kind: u8) -> Vec<u8> {
    [[version, 0, kind, 0, 3, 0, 0, 0], 1_000_000_000u64.to_le_bytes(), [0; 8], [0; 8]].concat()
}

/// Each is a kind of record and a function: 0 enters, 1 exits, and 2 leaves by a tail call.
const EVENTS: [(u8, u32); 8] = [(0, 1), (0, 2), (2, 2), (0, 3), (1, 3), (0, 3), (1, 3), (1, 1)];

pub fn basic(events: &[(u8, u32)]) -> Vec<u8> {
    let record = |(&(kind, id), time): (&(u8, u32), u64)| {
        [
            &[0, 0, 0, kind][..],
            &id.to_le_bytes(),
            &(time * 100).to_le_bytes(),
            &[7, 0, 0, 0, 6, 0, 0, 0],
            &[0; 8],
        ]
        .concat()
    };
    header(3, 0).into_iter().chain(events.iter().zip(1..).flat_map(record)).collect()
}

fn flight_buffer(start: u64, events: &[(u8, u32)]) -> Vec<u8> {
    let metadata =
        |kind: u8, fields: &[u8]| [&[kind << 1 | 1], fields, &[0; 15][fields.len()..]].concat();
    let mut records = [
        metadata(0, &[7]),
        metadata(4, &[]),
        metadata(9, &[6]),
        metadata(2, &[&[0; 2][..], &start.to_le_bytes()].concat()),
    ]
    .concat();
    // A custom event of three bytes, after which nothing is aligned.
    records.extend([metadata(5, &[3]), b"abc".into()].concat());
    events.iter().for_each(|&(kind, id)| {
        records.extend([id << 4 | u32::from(kind) << 1, 100].map(u32::to_le_bytes).concat())
    });
    [metadata(7, &(records.len() as u64).to_le_bytes()), records].concat()
}

/// Its ring has wrapped, so the later buffer comes first.
fn flight() -> Vec<u8> {
    [header(5, 1), flight_buffer(400, &EVENTS[4..]), flight_buffer(0, &EVENTS[..4])].concat()
}

#[test]
fn both_modes_give_the_same_calls_and_unmatched_events_are_told_of() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |bytes: &[u8]| {
        let report = exercise(file.path(), bytes).unwrap();
        let functions = report
            .functions
            .iter()
            .map(|it| format!("{} {} {} {}", it.name, it.calls, it.unfinished, it.self_ns));
        (functions.collect::<Vec<_>>().join(", "), report.health.warnings.concat())
    };
    for log in [basic(&EVENTS), flight()] {
        assert_eq!(read(&log).0, "#1 1 0 400, #3 2 0 200, #2 1 0 100");
    }
    let (functions, warnings) = read(&basic(&[(1, 9), (0, 1), (0, 2), (1, 1), (0, 3)]));
    assert_eq!(functions, "#1 1 0 200, #2 0 1 0, #3 0 1 0");
    assert!(
        warnings.contains("not in XRay's log: 1") && warnings.contains("left without an exit"),
        "{warnings}"
    );
}

#[test]
fn a_wrong_extent_or_record_costs_no_other_buffer() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let whole = [header(5, 1), flight_buffer(0, &EVENTS), flight_buffer(1000, &EVENTS)].concat();
    // The first buffer's extent, its opening, and the length of its custom event.
    for (at, expected) in [(32 + 8, 8), (32 + 16, 4), (32 + 84, 4)] {
        let mut log = whole.clone();
        log[at] = 0x7e;
        let report = exercise(file.path(), &log).unwrap();
        assert_eq!((calls(&report), report.health.damaged_blocks), (expected, 1), "at {at}");
    }
}

#[test]
fn any_change_to_a_log_gives_valid_output() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let changes = prop::collection::vec(
        (any::<prop::sample::Index>(), prop_oneof![any::<u8>(), 0..20u8, Just(255)]),
        1..12,
    );
    let property = |(is_flight, changes, cut): (bool, Vec<(prop::sample::Index, u8)>, usize)| {
        let mut log = if is_flight { flight() } else { basic(&EVENTS) };
        changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut log) = byte);
        prop_assert!(
            exercise(file.path(), &log[..log.len() - cut]).is_none_or(|it| calls(&it) <= 8)
        );
        Ok(())
    };
    runner(200).run(&(any::<bool>(), changes, 0..40usize), property).unwrap();
}
