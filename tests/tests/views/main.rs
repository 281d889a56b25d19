//! Every view against a simple reference, over random call trees with gaps and unmatched events.

mod merged;
mod reference;

use std::time::Duration;

use luge_analyzer::{
    CallTree, FlameGraph, Histogram, Report, Selection, Slowest, Stacks, Trace, export,
};
use luge_tests::{Step, Synthetic};
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, RngSeed, TestRunner};
use reference::{Call, End, Filter, Tree};

const FUNCTIONS: [&str; 4] = ["f0", "f1", "f2", "f3"];

struct Case {
    script: Synthetic,
    filter: Filter,
    trace: Trace,
    /// The stored calls, before the filter.
    calls: Vec<Call>,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    // Some have enough blocks to be read in several spans, and many lose none.
    (prop_oneof![Just(2), Just(20)], prop_oneof![Just(0.0), Just(0.2)]).prop_flat_map(|(cuts, loss)| {
        let step = prop_oneof![
            10 => (0..FUNCTIONS.len(), 0..3u64).prop_map(|(function, key)| Step::Enter(function, key)),
            10 => Just(Step::Exit),
            1 => Just(Step::Abandon),
            1 => Just(Step::Stray),
            10 => prop_oneof![40 => 0..3000u64, 1 => Just(5_000_000_000)].prop_map(Step::Wait),
            cuts => prop::bool::weighted(loss).prop_map(|is_lost| Step::Cut { is_lost }),
        ];
        prop::collection::vec(step, 0..450)
    })
}

fn filters() -> impl Strategy<Value = Filter> {
    let maybe = |range: std::ops::Range<u64>, none| prop_oneof![2 => Just(none), 1 => range];
    let parts = (
        prop::option::weighted(0.3, 0..FUNCTIONS.len()),
        maybe(0..60_000, 0),
        maybe(1..90_000, u64::MAX),
        maybe(0..4000, 0),
        maybe(0..20_000, u64::MAX),
    );
    parts.prop_map(|(skipped, since, length, least, more)| Filter {
        skipped,
        window: since..since.saturating_add(length),
        durations: least..=least.saturating_add(more),
    })
}

fn for_all(check: impl Fn(&Case)) {
    let config = ProptestConfig {
        cases: 150,
        rng_seed: RngSeed::Fixed(1),
        // Unoptimised, the default takes longer than the properties do.
        rng_algorithm: RngAlgorithm::XorShift,
        failure_persistence: None,
        max_shrink_iters: 3000,
        ..ProptestConfig::default()
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    let property = |(threads, filter): (Vec<Vec<Step>>, Filter)| {
        let threads = threads.into_iter().map(|steps| ("worker".into(), steps)).collect();
        let script = Synthetic { threads, ..Synthetic::new(&FUNCTIONS, &[]) };
        std::fs::write(&file, script.bytes()).unwrap();
        let [since, until, least, most] = [
            filter.window.start,
            filter.window.end,
            *filter.durations.start(),
            *filter.durations.end(),
        ]
        .map(Duration::from_nanos);
        let selection =
            Selection::default().since(since).until(until).min_duration(least).max_duration(most);
        let selection = filter
            .skipped
            .into_iter()
            .fold(selection, |all, function| all.skip(FUNCTIONS[function]));
        let trace = Trace::open([&file]).unwrap().select(&selection).unwrap();
        let calls = reference::calls(&script.threads, script.duration_ns(), false);
        check(&Case { script, filter, trace, calls });
        Ok(())
    };
    TestRunner::new(config)
        .run(&(prop::collection::vec(steps(), 1..4), filters()), property)
        .unwrap();
}

fn place(name: &str) -> usize {
    FUNCTIONS.iter().position(|it| *it == name).unwrap()
}

fn stacks_of(tree: CallTree) -> Tree {
    let (mut stack, mut found) = (Vec::new(), Tree::new());
    for (at, row) in tree.rows.iter().enumerate() {
        stack.truncate(row.depth);
        stack.push(place(&row.name));
        assert_eq!(found.insert(stack.clone(), (row.calls, row.self_ns)), None);
        let inside = tree.rows[at + 1..].iter().take_while(|it| it.depth > row.depth);
        assert_eq!(row.total_ns, row.self_ns + inside.map(|it| it.self_ns).sum::<u64>());
    }
    found
}

impl Case {
    fn is_by_time(&self) -> bool {
        self.filter.window != (0..u64::MAX) || self.filter.durations != (0..=u64::MAX)
    }

    /// The places of the calls of `function` that ended so, among those that a report takes.
    fn counted(&self, calls: &[Call], function: usize, ends: &[End]) -> Vec<usize> {
        let is_it = |call: &Call| {
            call.function == function && ends.contains(&call.end) && self.filter.counts(call)
        };
        (0..calls.len()).filter(|&at| is_it(&calls[at])).collect()
    }

    fn durations(&self, function: usize) -> Vec<u64> {
        let mut all: Vec<_> = self
            .counted(&self.calls, function, &[End::Exit])
            .into_iter()
            .map(|at| self.calls[at].duration())
            .collect();
        all.sort();
        all
    }
}

#[test]
fn a_report_counts_exactly_and_ranks_within_one_percent() {
    for_all(|case| {
        let report = Report::of(&case.trace).unwrap();
        for (function, name) in FUNCTIONS.into_iter().enumerate() {
            let (mut calls, mut total, mut own) = (0, 0, 0);
            for thread in case.script.threads.chunks(1) {
                // Counters miss nothing, and give an abandoned call's own time to its caller.
                let mut all =
                    reference::calls(thread, case.script.duration_ns(), !case.is_by_time());
                let finished = case.counted(&all, function, &[End::Exit]);
                if !case.is_by_time() {
                    let is_kept: Vec<_> = all.iter().map(|it| it.end != End::Abandon).collect();
                    all.iter_mut().for_each(|it| {
                        it.callers.retain(|&caller| is_kept[caller] && it.end != End::Abandon)
                    });
                }
                calls += finished.len() as u64;
                total +=
                    reference::union(finished.iter().map(|&at| all[at].seen.clone()).collect());
                own += finished.iter().map(|&at| reference::own(&all, at)).sum::<u64>();
            }
            let unfinished =
                case.counted(&case.calls, function, &[End::Abandon, End::StillOpen]).len() as u64;
            let Some(found) = report.functions.iter().find(|it| it.name == name) else {
                assert_eq!((calls, unfinished), (0, 0));
                continue;
            };
            let stored = case.durations(function);
            assert_eq!(
                (found.calls, found.total_ns, found.self_ns, found.unfinished),
                (calls, total, own, unfinished)
            );
            assert_eq!(
                (found.min_ns, found.max_ns),
                (stored.first().copied(), stored.last().copied())
            );
            assert_eq!(found.missing_calls, calls - stored.len() as u64);
            for (percent, ns) in [(50, found.p50_ns), (90, found.p90_ns), (99, found.p99_ns)] {
                if found.missing_calls == 0 && calls > 0 {
                    let exact = stored[(stored.len() * percent).div_ceil(100) - 1];
                    assert!(
                        ns.unwrap().abs_diff(exact) <= exact / 100,
                        "p{percent}: {ns:?} for {exact}"
                    );
                }
            }
            if calls > 0 {
                let buckets = Histogram::of(&case.trace, name).unwrap().buckets;
                let within =
                    |from, to| stored.iter().filter(|ns| (from..to).contains(*ns)).count() as u64;
                assert!(buckets.iter().all(|it| it.calls == within(it.from_ns, it.to_ns)));
                assert_eq!(buckets.iter().map(|it| it.calls).sum::<u64>(), stored.len() as u64);
            }
        }
    });
}

#[test]
fn trees_of_callees_and_of_callers_share_out_every_nanosecond_once() {
    for_all(|Case { trace, filter, calls, .. }| {
        let calls = filter.cut(calls);
        let own = |at| reference::own(&calls, at);
        let reversed = |stack: Vec<usize>| stack.into_iter().rev().collect::<Vec<_>>();
        let whole = reference::tree(&calls, |at, stack| Some((stack, own(at))));
        assert_eq!(stacks_of(CallTree::of(trace).unwrap()), whole);
        let callees = reference::tree(&calls, |at, stack| {
            Some((stack[stack.iter().position(|&it| it == 1)?..].into(), own(at)))
        });
        assert_eq!(stacks_of(CallTree::callees(trace, "f1").unwrap()), callees);
        let inverted = reference::tree(&calls, |at, stack| Some((reversed(stack), own(at))));
        assert_eq!(
            stacks_of(CallTree::inverted(trace).unwrap()),
            reference::with_callers(&inverted)
        );

        // Each moment in the function goes to its innermost open call.
        let innermost = |at: usize| {
            calls[at].callers.iter().copied().chain([at]).rfind(|&it| calls[it].function == 1)
        };
        let share = |at| (0..calls.len()).filter(|&it| innermost(it) == Some(at)).map(own).sum();
        let callers = reference::tree(&calls, |at, stack| {
            (calls[at].function == 1).then(|| (reversed(stack), share(at)))
        });
        assert_eq!(
            stacks_of(CallTree::callers(trace, "f1").unwrap()),
            reference::with_callers(&callers)
        );

        let mut folded = Vec::new();
        export::folded(&CallTree::of(trace).unwrap(), &mut folded).unwrap();
        let line = |(stack, (_, ns)): (&Vec<usize>, &(u64, u64))| {
            format!("{} {ns}", stack.iter().map(|&it| FUNCTIONS[it]).collect::<Vec<_>>().join(";"))
        };
        let mut lines: Vec<_> = str::from_utf8(&folded).unwrap().lines().collect();
        lines.sort();
        assert_eq!(lines, whole.iter().filter(|it| it.1.1 > 0).map(line).collect::<Vec<_>>());
    });
}

#[test]
fn flame_graphs_draw_all_of_the_time() {
    for_all(|Case { trace, filter, calls, .. }| {
        let calls = filter.cut(calls);
        let traced: u64 = (0..calls.len()).map(|at| reference::own(&calls, at)).sum();
        let drawn = |graph: FlameGraph, depth_zero: &str| {
            let mut svg = Vec::new();
            graph.write(&mut svg).ok().map_or(0, |()| {
                let titles = str::from_utf8(&svg)
                    .unwrap()
                    .split("<title>")
                    .filter(|it| it.starts_with(depth_zero));
                titles
                    .map(|it| {
                        it.split(['(', ' '])
                            .nth(2)
                            .unwrap()
                            .replace(',', "")
                            .parse::<u64>()
                            .unwrap()
                    })
                    .sum()
            })
        };
        assert_eq!(drawn(FlameGraph::of(&CallTree::of(trace).unwrap()), "all ("), traced);
        assert_eq!(drawn(FlameGraph::of(&CallTree::inverted(trace).unwrap()), "all ("), traced);
        // In order of time, each call is a frame as wide as it lasted.
        let lengths =
            calls.iter().filter(|it| it.function == 1).map(|it| it.seen.end - it.seen.start);
        assert_eq!(drawn(FlameGraph::in_time_order(trace).unwrap(), "f1 ("), lengths.sum::<u64>());
    });
}

#[test]
fn the_slowest_calls_and_the_open_ones_are_found_with_their_arguments() {
    for_all(|case @ Case { trace, filter, calls, script }| {
        let matching = case.counted(calls, 2, &[End::Exit]).into_iter().map(|at| &calls[at]);
        let mut expected: Vec<_> = matching.filter(|it| it.key == 1).map(Call::duration).collect();
        expected.sort_by(|a, b| b.cmp(a));
        expected.truncate(3);
        match Slowest::of(trace, 3, "f2", &["key=1".parse().unwrap()]) {
            Err(_) => assert_eq!(filter.skipped, Some(2)),
            Ok(slowest) => {
                assert_eq!(
                    slowest.calls.iter().map(|it| it.duration_ns).collect::<Vec<_>>(),
                    expected
                );
                for slow in slowest.calls {
                    let is_it = |it: &Call| {
                        (it.function, it.key, it.end, it.start, it.duration())
                            == (2, 1, End::Exit, slow.start_ns, slow.duration_ns)
                    };
                    let inside = |at| {
                        calls
                            .iter()
                            .filter(|it| {
                                it.callers.contains(&at) && Some(it.function) != filter.skipped
                            })
                            .count()
                    };
                    assert!(
                        (0..calls.len())
                            .any(|at| is_it(&calls[at]) && 1 + inside(at) == slow.rows.len())
                    );
                    assert_eq!(slow.args.to_string(), "key=1");
                }
            }
        }

        let at = filter.window.end.min(script.duration_ns());
        let is_open = |it: &&Call| {
            it.seen.start < filter.window.end
                && (it.end == End::StillOpen || it.seen.end >= filter.window.end)
        };
        let is_taken = |it: &&Call| {
            Some(it.function) != filter.skipped
                && filter.durations.contains(&(at - it.start))
                && at >= filter.window.start
        };
        let expected: Vec<_> = calls
            .iter()
            .filter(is_open)
            .filter(is_taken)
            .map(|it| (it.function, at - it.start, it.key != 0))
            .collect();
        let open = Stacks::of(trace).unwrap().threads.into_iter().flat_map(|it| it.calls);
        assert_eq!(
            open.map(|it| (place(&it.name), it.open_ns, !it.args.is_empty())).collect::<Vec<_>>(),
            expected
        );
    });
}

#[test]
fn exports_hold_each_call_once_and_no_unmatched_end() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for_all(|Case { trace, filter, calls, .. }| {
        fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
            let mut all: Vec<_> = items.collect();
            all.sort();
            all
        }
        let (calls, [mut csv, mut chrome]) = (filter.cut(calls), [Vec::new(), Vec::new()]);
        export::csv(trace, &mut csv).unwrap();
        let rows: Vec<Vec<_>> = str::from_utf8(&csv)
            .unwrap()
            .lines()
            .skip(1)
            .map(|it| it.split(',').collect())
            .collect();
        let row = |row: &Vec<&str>| {
            let parent = rows.iter().find(|it| it[0] == row[1]).map(|it| place(it[3]));
            (
                place(row[3]),
                parent,
                [2, 4, 5, 6].map(|at| row[at].parse::<u64>().unwrap()),
                row[7] == "true",
            )
        };
        let expected = |(at, it): (usize, &Call)| {
            let numbers = [
                it.callers.len() as u64,
                it.seen.start,
                it.seen.end - it.seen.start,
                reference::own(&calls, at),
            ];
            (
                it.function,
                it.callers.last().map(|&at| calls[at].function),
                numbers,
                it.end != End::Exit || it.seen.start != it.start,
            )
        };
        assert_eq!(sorted(rows.iter().map(row)), sorted(calls.iter().enumerate().map(expected)));

        export::chrome(trace, &mut chrome).unwrap();
        let chrome: serde_json::Value = serde_json::from_slice(&chrome).unwrap();
        let slices = chrome["traceEvents"].as_array().unwrap().iter().filter(|it| it["ph"] == "X");
        let slice = |it: &serde_json::Value| {
            (
                place(it["name"].as_str().unwrap()),
                ["ts", "dur"].map(|field| (it[field].as_f64().unwrap() * 1e3).round() as u64),
            )
        };
        assert_eq!(
            sorted(slices.map(slice)),
            sorted(
                calls.iter().map(|it| (it.function, [it.seen.start, it.seen.end - it.seen.start]))
            )
        );

        export::xray(trace, std::io::BufWriter::new(std::fs::File::create(&file).unwrap()))
            .unwrap();
        let finished = calls.iter().filter(|it| it.end == End::Exit).count() as u64;
        assert_eq!(file.path().metadata().unwrap().len(), 32 + 64 * finished);
        if finished > 0 {
            let again = Report::of(&Trace::open([&file]).unwrap()).unwrap();
            assert_eq!(again.functions.iter().map(|it| it.calls).sum::<u64>(), finished);
            assert!(again.health.warnings.iter().all(|it| it.contains("--instr-map")), "{again:?}");
        }
    });
}

#[test]
fn the_number_of_threads_changes_no_byte() {
    let pools =
        [1, 5].map(|threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap());
    for_all(|Case { trace, .. }| {
        let views = || {
            let (tree, mut bytes) = (CallTree::of(trace).unwrap(), Vec::new());
            export::pprof(trace, &mut bytes).unwrap();
            let _ = FlameGraph::of(&tree).write(&mut bytes);
            (serde_json::json!([Report::of(trace).unwrap(), tree]), bytes)
        };
        assert_eq!(pools[0].install(views), pools[1].install(views));
    });
}
