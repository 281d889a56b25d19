//! What is encoded decodes the same, and no prefix or garbage makes a decoder panic.

use luge_format::block::{self, Header, Kind, Source};
use luge_format::checkpoint::{Checkpoint, Counts, Mishaps};
use luge_format::function::{Function, MAX_IDS, ObjectFile, Origin};
use luge_format::notice::Notice;
use luge_format::process::{Loaded, Process, Status};
use luge_format::record::{self, FutureId, Outcome, Record, Records, Slot, Type};
use luge_format::switches::{State, Switches};
use luge_format::{Anchor, Ticks, sites};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const TEXT: &[u8] = &[b'x'; record::MAX_VALUE_BYTES];

fn anchor() -> impl Strategy<Value = Anchor> {
    any::<[u64; 3]>().prop_map(|[ticks, monotonic_ns, wall_ns]| Anchor {
        ticks: Ticks(ticks),
        monotonic_ns,
        wall_ns,
    })
}

/// A record's words, and what they mean.
fn any_record() -> impl Strategy<Value = (Vec<u64>, Record<'static>)> {
    (0..8, 0..MAX_IDS as u32, any::<(u32, u64, bool)>()).prop_map(
        |(tag, id, (delta, big, flag))| {
            let (key, time) = (id << record::ID_SHIFT, Ticks(big));
            match tag {
                0 => (vec![record::event(record::ENTER, key, delta)], Record::Enter { id, delta }),
                1 => (vec![record::event(record::EXIT, key, delta)], Record::Exit { id, delta }),
                2 => (vec![record::abandon(key)], Record::Abandon { id }),
                3 => (record::time(time).into(), Record::Time(time)),
                4 => (record::open(key, time).into(), Record::Open { id, start: time }),
                5 => (
                    record::thread([u64::from_le_bytes(*b"main\0\0\0\0"), 0], delta).into(),
                    Record::Thread { name: b"main", unlisted_calls: delta },
                ),
                6 => {
                    let (outcome, future) =
                        (Outcome::Ready, FutureId { address: !big, born: time });
                    (
                        record::future(key, outcome, future).into(),
                        Record::Future { id, outcome, future },
                    )
                }
                _ => {
                    let bytes = &TEXT[..delta as usize % (TEXT.len() + 1)];
                    let slot = Slot { is_result: flag, index: big as u8 };
                    let mut words =
                        vec![record::value(slot, Type::Str as u8, bytes.len() as u8, !flag)];
                    words.resize(1 + bytes.len().div_ceil(8), u64::from_le_bytes([b'x'; 8]));
                    (words, Record::Value { slot, of: Type::Str, bytes, cut: !flag })
                }
            }
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn records_cut_at_any_byte_give_those_that_are_whole(records in vec(any_record(), 0..24)) {
        let (mut bytes, mut ends) = (Vec::new(), Vec::new());
        for (words, _) in &records {
            bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()));
            ends.push(bytes.len());
        }
        for cut in 0..=bytes.len() {
            let whole = ends.iter().filter(|&&end| end <= cut).count();
            let expected: Vec<_> = records[..whole].iter().map(|(_, record)| *record).collect();
            prop_assert_eq!(Records::new(&bytes[..cut]).collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn a_block_verifies_until_any_bit_flips(
        payload in vec(any::<u8>(), 0..200),
        (recording, pid, sequence) in any::<(u64, u32, u64)>(),
        bit in any::<prop::sample::Index>(),
    ) {
        let source = Source { recording, pid, thread: 3, tid: 4 };
        let mut bytes = Vec::new();
        Header::new(Kind::Events, source, sequence, Ticks(5)).write(&mut bytes, |out| out.extend(&payload));
        let read = |bytes: &[u8]| {
            let (header, whole) = block::split(bytes).next()?;
            let payload = &whole[block::HEADER_BYTES..];
            header.verifies(payload).then(|| (header.source(), header.sequence(), payload.to_vec()))
        };
        prop_assert_eq!(read(&bytes), Some((source, sequence, payload)));
        let bit = bit.index(bytes.len() * 8);
        bytes[bit / 8] ^= 1 << (bit % 8);
        prop_assert_eq!(read(&bytes), None);
    }

    #[test]
    fn a_process_round_trips_and_no_prefix_decodes(
        calibration in [anchor(), anchor()],
        (min, flight, host, black_box) in any::<(u64, bool, String, u64)>(),
        command in vec(any::<String>(), 0..4),
        (build_id, labels) in (any::<Vec<u8>>(), vec(any::<(String, String)>(), 0..3)),
    ) {
        let (min_duration_ns, min_duration) = (min, Ticks(!min));
        let objects = vec![Loaded { path: host.clone(), build_id: build_id.clone(), bias: black_box, code: 1..min_duration_ns }];
        let process = Process { calibration, min_duration_ns, min_duration, flight, host, command, build_id, labels, black_box, has_waits: flight, clock_step: min_duration, objects };
        let mut bytes = Vec::new();
        process.encode(&mut bytes);
        // The last four fields, here a byte each, may be left out.
        let mut least = Vec::new();
        Process { black_box: 0, clock_step: Ticks(0), objects: Vec::new(), ..process.clone() }.encode(&mut least);
        prop_assert!((0..least.len() - 4).all(|cut| Process::decode(&bytes[..cut]).is_none()));
        prop_assert_eq!(Process::decode(&bytes), Some(process));
    }

    #[test]
    fn a_small_value_is_one_word(is_result: bool, index in 0..11u8, number in 0..1u64 << 48) {
        let slot = Slot { is_result, index };
        let word = (number << 16 | u64::from(record::small_value(slot, Type::Pointer as u8))).to_le_bytes();
        let expected = Record::Value { slot, of: Type::Pointer, bytes: &number.to_le_bytes()[..6], cut: false };
        prop_assert_eq!(Vec::from_iter(Records::new(&word)), [expected]);
    }

    #[test]
    fn switches_round_trip(anchor in anchor(), since_ns in 0..1u64 << 62, lost: u64, steps in vec((0..1u64 << 40, 0..3usize), 0..20)) {
        let step = |ns: &mut u64, (step, state): (u64, usize)| {
            *ns += step;
            Some((*ns, [State::Running, State::Waiting, State::Preempted][state]))
        };
        let (all, mut bytes) = (Vec::from_iter(steps.into_iter().scan(since_ns, step)), Vec::new());
        Switches::encode(&mut bytes, anchor, since_ns, lost, all.iter().copied());
        prop_assert_eq!(Switches::decode(&bytes), Some(Switches { anchor, since_ns, lost, all }));
    }

    #[test]
    fn a_status_round_trips(anchor in anchor(), (complete, unbuffered_events, is_recovered, window_start) in any::<(bool, u64, bool, u64)>()) {
        let (status, mut bytes) = (Status { anchor, complete, unbuffered_events, is_recovered, window_start: Ticks(window_start) }, Vec::new());
        status.encode(&mut bytes);
        prop_assert_eq!(Status::decode(&bytes), Some(status));
    }

    #[test]
    fn a_checkpoint_round_trips(
        (exited, mishaps, tail) in any::<(bool, [u64; Mishaps::KINDS], Vec<u8>)>(),
        counts in vec((0..MAX_IDS as u32, 1..u64::MAX, any::<[u64; 3]>()), 0..8),
    ) {
        let counts: Vec<_> = counts.into_iter().map(|(id, short, [long, total, own])| {
            (id, Counts { short, long, total: Ticks(total), own: Ticks(own) })
        }).collect();
        let mut bytes = Vec::new();
        Checkpoint::encode_head(&mut bytes, exited, Mishaps(mishaps), counts.iter().copied());
        bytes.extend(&tail);
        let expected = Checkpoint { exited, mishaps: Mishaps(mishaps), counts, tail };
        prop_assert_eq!(Checkpoint::decode(&bytes), Some(expected));
    }

    #[test]
    fn functions_round_trip(
        entries in vec((0..MAX_IDS as u32, 0..3usize, 1..4usize, any::<(Vec<u8>, u32, bool)>()), 0..8),
    ) {
        let mut functions = Vec::new();
        for (id, origin, detail_len, (symbol, number, flag)) in &entries {
            let origin = [Origin::Attribute, Origin::Compiler, Origin::Import][*origin];
            let function = Function { symbol, detail: &TEXT[..*detail_len], origin, ..Function::default() };
            functions.push((*id, match origin {
                Origin::Compiler => Function { address: u64::from(*number) << 9, counts_polls: *flag, ..function },
                _ => Function { line: *number, is_async: *flag, ..function },
            }));
        }
        let mut bytes = Vec::new();
        Function::encode_all(functions.iter().copied(), &mut bytes);
        prop_assert_eq!(Function::decode_all(&bytes), Some(functions));
    }

    #[test]
    fn garbage_never_decodes_to_more_than_it_holds(bytes in vec(any::<u8>(), 0..300)) {
        let items = [
            Records::new(&bytes).count(),
            Process::decode(&bytes).map_or(0, |it| it.command.len()),
            Checkpoint::decode(&bytes).map_or(0, |it| it.counts.len()),
            Function::decode_all(&bytes).map_or(0, |it| it.len()),
            usize::from(Notice::decode(&bytes).is_some()),
        ];
        prop_assert!(items.iter().all(|&count| count <= bytes.len()));
    }

    #[test]
    fn notes_are_found_among_any_others_and_never_past_the_end(words in vec(0..6u32, 0..12)) {
        let others: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        prop_assert_eq!((sites::build_id(&others), sites::notes(&others, 0).count()), (None, 0));
        let segment = [&others[..], b"\x04\0\0\0\x02\0\0\0\x03\0\0\0GNU\0id"].concat();
        prop_assert_eq!(sites::build_id(&segment), Some(&b"id"[..]));
    }

    #[test]
    fn any_symbol_gets_a_name_no_longer_than_twice_its_own(symbol in "([<>:', é&{}a-]|::| as | for |impl )*") {
        prop_assert!(luge_format::symbol::function_name(&symbol).len() <= 2 * symbol.len());
    }
}

#[test]
fn a_block_spells_an_object_once_for_all_its_functions() {
    let object = ObjectFile::new("/srv/app".as_ref(), &[0xab, 0x01]);
    let (detail, origin) = (object.detail(), Origin::Compiler);
    let function =
        Function { symbol: b"f", detail: detail.as_bytes(), origin, ..Function::default() };
    let mut bytes = Vec::new();
    Function::encode_all((1..=100).map(|id| (id, function)), &mut bytes);
    assert_eq!(bytes.len(), detail.len() + 100 * 6);
    let (_, last) = Function::decode_all(&bytes).unwrap()[99];
    assert_eq!(
        (last.file(), last.object(), last.has_values()),
        ("app".into(), Some(object), false)
    );
}
