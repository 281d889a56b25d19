//! The timeline draws the calls that were made, at any scale.

use std::collections::BTreeSet;

use luge_analyzer::{Trace, Viewer};
use luge_tests::{Step, Synthetic};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

const FUNCTIONS: [&str; 3] = ["a", "b", "c"];
const BINS: u64 = 200;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Bar {
    row: u64,
    start_ns: u64,
    end_ns: u64,
    name: String,
}

/// Makes a script of `wishes` in which all calls end, and returns it with its calls.
fn script(wishes: Vec<(Step, u64)>) -> (Vec<Step>, BTreeSet<Bar>) {
    let (mut steps, mut open, mut calls, mut now) = (Vec::new(), Vec::new(), BTreeSet::new(), 0);
    let exits = vec![(Step::Exit, 1); wishes.len()];
    for (step, wait_ns) in wishes.into_iter().chain(exits) {
        match step {
            Step::Enter(function, _) => open.push((FUNCTIONS[function], now)),
            Step::Exit => {
                let Some((name, start_ns)) = open.pop() else { continue };
                calls.insert(Bar {
                    row: open.len() as u64 + 1,
                    start_ns,
                    end_ns: now,
                    name: name.into(),
                });
            }
            _ => {}
        }
        steps.extend([step, Step::Wait(wait_ns)]);
        now += wait_ns;
    }
    (steps, calls)
}

fn wishes() -> impl Strategy<Value = Vec<(Step, u64)>> {
    let step = prop_oneof![
        10 => (0..FUNCTIONS.len()).prop_map(|function| Step::Enter(function, 0)),
        10 => Just(Step::Exit),
        1 => Just(Step::Cut { is_lost: false }),
    ];
    let wait_ns = prop_oneof![20 => 1..50_u64, 1 => 1..20_000_u64];
    prop::collection::vec((step, wait_ns), 50..600)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn wide_calls_are_drawn_once_and_exactly_and_narrow_ones_leave_a_mark(
        wishes in wishes(),
        windows in prop::collection::vec((0.0..1.0_f64, 0..14_u32), 8),
    ) {
        let ((steps, calls), file) = (script(wishes), tempfile::NamedTempFile::new().unwrap());
        let synthetic = Synthetic::new(&FUNCTIONS, &steps);
        std::fs::write(&file, synthetic.bytes()).unwrap();
        let viewer = Viewer::new(&Trace::open([&file]).unwrap(), "trace");
        let ask = |question: Value| -> Value {
            serde_json::from_str(&viewer.answer(question.to_string().as_bytes()).unwrap()).unwrap()
        };
        let functions = ask(json!({"ask": "overview"}))["functions"].take();
        let number = |tuple: &Value, place: usize| tuple[place].as_u64().unwrap();
        for (share, zoom) in windows {
            let bin_ns = ((synthetic.duration_ns() / BINS) >> zoom).max(1);
            let from_ns = (synthetic.duration_ns().saturating_sub(bin_ns * BINS) as f64 * share) as u64;
            let (to_ns, tracks) = (from_ns + bin_ns * BINS, json!([{"track": 0, "rows": 200}]));
            let question = json!({"ask": "slices", "from_ns": from_ns, "to_ns": to_ns, "bins": BINS, "tracks": tracks});
            let slices = ask(question)[0].take();
            let mut drawn = BTreeSet::new();
            for bar in slices["bars"].as_array().unwrap() {
                let name = functions[number(bar, 3) as usize]["names"][0].as_str().unwrap().into();
                let bar = Bar { row: number(bar, 0), start_ns: number(bar, 1), end_ns: number(bar, 2), name };
                prop_assert!(calls.contains(&bar) && drawn.insert(bar.clone()), "{bar:?}");
            }
            for call in calls.difference(&drawn).filter(|it| it.start_ns < to_ns && it.end_ns > from_ns) {
                prop_assert!(call.end_ns - call.start_ns <= 4 * bin_ns, "{call:?} is missing");
                let bin = call.start_ns.saturating_sub(from_ns) / bin_ns;
                let is_near = |run: &Value| number(run, 1) <= bin + 1 && bin <= number(run, 1) + number(run, 2);
                let mut runs = slices["runs"].as_array().unwrap().iter();
                prop_assert!(runs.any(|run| number(run, 0) == call.row && is_near(run)), "{call:?} has no mark");
            }
        }
    }
}
