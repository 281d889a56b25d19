//! The Rust paths define what is recorded, and the assembly is only a speed-up. So a random script with a
//! scripted clock must give the same blocks and counters through either. A query must also end the same
//! calls of such a script as a recording does.

use std::collections::BTreeMap;
use std::fmt::Debug;

use luge_format::Ticks;
use luge_format::block::{self, HEADER_BYTES, Header, Kind};
use luge_format::checkpoint::{Checkpoint, Mishap, Mishaps};
use luge_format::contexts::{Context, ContextTree, Samples};
use luge_format::record::{Record, Records};
use luge_tests::{Built, Profile, Program, Run, root, tool};

/// The kinds of step in each script; see `programs/differential.rs`.
const SCRIPTS: [&[&str]; 9] = [
    &["calls"],
    &["calls", "values", "steps"],
    &["calls", "values", "compiled", "panics", "coroutines", "steps"],
    &["futures"],
    &["futures", "values", "panics", "steps"],
    &["imports"],
    &["counted"],
    &["counted", "calls", "imports", "panics", "coroutines", "steps"],
    &["calls", "values", "compiled", "imports", "futures", "panics", "coroutines", "steps"],
];

/// The entries and exits of the attribute's functions and the compiler's. On x86-64, also those of imports and
/// polls; and wakes.
const FAST_PATHS_THAT_READ_THE_CLOCK: usize = if cfg!(target_arch = "x86_64") { 9 } else { 4 };
/// The kinds of step that have no assembly.
const IN_RUST_ONLY: &[&str] =
    if cfg!(target_arch = "x86_64") { &[] } else { &["futures", "imports"] };

/// An event block, without the ids of its process and its recording.
#[derive(Debug, PartialEq)]
struct EventBlock {
    sequence: u64,
    time: Ticks,
    payload: Vec<u8>,
}

/// What one run of a script left.
#[derive(Default)]
struct Outcome {
    blocks: Vec<EventBlock>,
    checkpoint: Checkpoint,
    /// The tree, without the samples, which the script does not control.
    contexts: Vec<Context>,
    /// How often each instruction read the clock, by its address.
    clock_reads: BTreeMap<u64, u64>,
}

impl Outcome {
    fn read(program: &Built, run: &str, stdout: &str) -> Self {
        let mut outcome = Self::default();
        let trace = std::fs::read(program.file(&format!("{run}.luge"))).unwrap();
        for (header, block) in block::split(&trace) {
            let payload = block[HEADER_BYTES..].to_vec();
            assert!(header.verifies(&payload), "{run}: a wrong checksum in {header:?}");
            let (sequence, time) = (header.sequence(), header.time());
            match header.kind() {
                Some(Kind::Events) => outcome.blocks.push(EventBlock { sequence, time, payload }),
                Some(Kind::Checkpoint) if header.source().thread == 1 => {
                    outcome.checkpoint = Checkpoint::decode(&payload).unwrap()
                }
                Some(Kind::Contexts) if header.source().thread == 1 => {
                    outcome.contexts = ContextTree::decode(&payload).unwrap().contexts;
                    outcome.contexts.iter_mut().for_each(|it| it.samples = Samples::default());
                }
                _ => {}
            }
        }
        outcome.blocks.sort_by_key(|block| block.sequence);
        assert_eq!(outcome.blocks[0].sequence, 1, "{run}: the ring must hold every block");
        assert!(!outcome.checkpoint.counts.is_empty() && !outcome.checkpoint.tail.is_empty());
        for line in stdout.lines().filter_map(|line| line.strip_prefix(run)) {
            let (address, reads) = line.trim().split_once(' ').unwrap();
            outcome.clock_reads.insert(address.parse().unwrap(), reads.parse().unwrap());
        }
        outcome
    }

    fn records(&self) -> Vec<Record<'_>> {
        self.blocks.iter().flat_map(|block| Records::new(&block.payload)).collect()
    }
}

/// Shows the first difference with what leads up to it, as the whole lists are far too long.
#[track_caller]
fn assert_same<T: PartialEq + Debug>(fast: &[T], rust: &[T], case: &str) {
    let same = fast.iter().zip(rust).take_while(|(fast, rust)| fast == rust).count();
    let [fast, rust] =
        [fast, rust].map(|all| &all[same.saturating_sub(4)..all.len().min(same + 4)]);
    assert_eq!(fast, rust, "{case}: the fast paths (left) differ after {same} items");
}

/// Builds the program, and the library of its imports beside it.
fn build(profile: Profile) -> Built {
    let folder = tempfile::tempdir().unwrap();
    let relay = folder.path().join("librelay.so");
    let mut cc = tool("cc");
    cc.args(["-O2", "-shared", "-fPIC", "-fexceptions", "-Wl,-soname,librelay.so", "-o"]);
    cc.arg(&relay).arg(root().join("tests/programs/relay.c")).succeeds();
    let link = format!("-Clink-args={} -Wl,-rpath,$ORIGIN", relay.display());
    let program = Program::new("differential").profile(profile).with_xray().flags(&[&link]).build();
    std::fs::copy(relay, program.file("librelay.so")).unwrap();
    program
}

fn compare_paths(profile: Profile, min_durations_ns: &[&str]) {
    let program = build(profile);
    let mut mishaps = Mishaps::default();
    let mut fast_readers = BTreeMap::new();
    let (mut all_reads, mut reads_after_giving_up) = (0, 0);
    let (mut counted_calls, mut waited) = (0, 0);
    // Set `LUGE_SEEDS` for a longer search.
    let seeds = std::env::var("LUGE_SEEDS").map_or(1, |count| count.parse().unwrap());
    let mut seed = profile as u64 * 1_000_000;
    for kinds in SCRIPTS.repeat(seeds) {
        for &min_duration_ns in min_durations_ns {
            seed += 1;
            let case = format!("differential {seed} {min_duration_ns} {}", kinds.join(" "));
            let ran = program.command(&[&seed.to_string(), min_duration_ns]).args(kinds).succeeds();
            let [fast, rust] = ["fast", "rust"].map(|it| Outcome::read(&program, it, &ran.stdout));

            assert_same(&fast.records(), &rust.records(), &case);
            assert!(fast.blocks == rust.blocks, "{case}: the same records are in other bytes");
            assert_eq!(fast.checkpoint, rust.checkpoint, "{case}");
            assert_same(&fast.contexts, &rust.contexts, &case);
            counted_calls += rust.contexts.iter().map(|it| it.counted).sum::<u64>();
            waited += rust.contexts.iter().map(|it| it.waited.0).sum::<u64>();
            assert!(min_duration_ns != "0" || rust.blocks.len() > 1, "{case}: no block was filled");

            mishaps += rust.checkpoint.mishaps;
            if kinds.iter().any(|kind| IN_RUST_ONLY.contains(kind)) {
                continue;
            }
            all_reads += rust.clock_reads.values().sum::<u64>();
            for (address, reads) in fast.clock_reads {
                if rust.clock_reads.contains_key(&address) {
                    reads_after_giving_up += reads;
                } else {
                    *fast_readers.entry(address).or_insert(0) += reads;
                }
            }
        }
    }

    // Equal outcomes prove nothing unless the two runs took different paths.
    let busy_fast_readers = fast_readers.values().filter(|&&reads| reads > 500).count();
    assert!(busy_fast_readers >= FAST_PATHS_THAT_READ_THE_CLOCK, "{fast_readers:?}");
    assert!(reads_after_giving_up < all_reads / 4, "{reads_after_giving_up} of {all_reads}");
    assert!(
        counted_calls > 3000 && waited > 0,
        "{counted_calls} counted calls, {waited} ticks of waits"
    );
    for mishap in [
        Mishap::LostValue,
        Mishap::ClockStep,
        Mishap::Abandoned,
        Mishap::Guessed,
        Mishap::UnmatchedExit,
    ] {
        assert!(mishaps.of(mishap) > 0, "no script caused {mishap:?}");
    }
}

#[test]
fn assembly_and_rust_record_the_same_in_an_optimised_build() {
    // The default is 1000 too, but stores every call of an import.
    compare_paths(Profile::Release, &["0", "1000", "default"]);
}

/// Here the attribute's exits lie in a guard's `drop`, below their entries.
#[test]
fn assembly_and_rust_record_the_same_in_a_debug_build() {
    compare_paths(Profile::Debug, &["default"]);
}

/// A query fires no `return` for a call whose end a recording guesses, or that it abandons.
#[test]
fn a_query_and_a_recording_end_the_same_calls() {
    for profile in [Profile::Release, Profile::Debug] {
        let program = build(profile);
        for seed in ["1", "2", "3"] {
            let arguments =
                [seed, "outside", "calls", "values", "compiled", "panics", "coroutines"];
            let (_, report) = program.record(&["--only", "*_traced"], &arguments);
            let mut recorded = report.calls();
            for (name, calls) in &mut recorded {
                *calls -= report.number(name, "guessed_calls");
            }
            let trace = std::fs::read(program.file("trace.luge")).unwrap();
            let is_checkpoint = |header: &Header| {
                header.kind() == Some(Kind::Checkpoint) && header.source().thread == 1
            };
            let (_, last) =
                block::split(&trace).filter(|(it, _)| is_checkpoint(it)).last().unwrap();
            let mishaps = Checkpoint::decode(&last[HEADER_BYTES..]).unwrap().mishaps;
            let left_open = [Mishap::Guessed, Mishap::Abandoned].map(|it| mishaps.of(it));
            assert!(!left_open.contains(&0), "{arguments:?}");

            let source = "return:*_traced { @[func] = count(); }";
            let mut query = program.luge(&["query", "--json", source, "--", "./differential"]);
            let answer = query.args(arguments).succeeds().json();
            let rows = answer["aggregates"][""].as_array().unwrap().iter();
            let queried =
                rows.map(|row| (row["key"][0].as_str().unwrap(), row["value"].as_u64().unwrap()));
            assert_eq!(BTreeMap::from_iter(queried), recorded, "{profile:?} {arguments:?}");
            assert_eq!(answer["abandoned"]["left_open"], left_open.iter().sum::<u64>());
        }
    }
}
