//! A filter picks rows, and every share stays a share of the whole.

use luge_tests::Step::{Enter, Exit, Wait};
use luge_tests::{Run, Synthetic, luge};

/// What the command prints for a trace of 100 µs. `serve` has 20 of them to itself, `parse` has 30 in
/// three calls of 2 µs and one of 24 µs, and `store` has 50.
fn shown(arguments: &str) -> String {
    let call = |function, ns| [Enter(function, 0), Wait(ns), Exit];
    let callees = [call(1, 2000), call(1, 2000), call(1, 2000), call(1, 24_000), call(2, 50_000)];
    let steps = [&[Enter(0, 0), Wait(20_000)], callees.as_flattened(), &[Exit]].concat();
    let trace = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&trace, Synthetic::new(&["serve", "parse", "store"], &steps).bytes()).unwrap();
    luge(&[]).args(arguments.split(' ')).arg(trace.path()).succeeds().stdout
}

/// The percentages in the rows that end with `last_cell`.
fn shares(arguments: &str, last_cell: &str) -> Vec<String> {
    let table = shown(arguments);
    let cells =
        table.lines().filter(|row| row.ends_with(last_cell)).flat_map(str::split_whitespace);
    cells.filter(|cell| cell.ends_with('%')).map(String::from).collect()
}

#[test]
fn reports_and_trees_keep_their_shares_under_every_filter_of_rows() {
    for view in ["report", "tree", "report --by thread"] {
        for (filter, share) in [
            ("--only *", "30.0%"),
            ("--only parse", "30.0%"),
            ("--skip serve", "30.0%"),
            ("--min-duration 10us --max-duration 30us", "24.0%"),
            ("--only parse --max-duration 5us", "6.0%"),
        ] {
            assert_eq!(shares(&format!("{view} {filter}"), "parse"), [share], "{view} {filter}");
        }
    }
    for (view, calls) in [
        ("report --only parse --top 1", "finished"),
        ("tree --callees parse", "traced"),
        ("tree --callers parse", "traced"),
    ] {
        assert_eq!(shares(view, "parse"), ["30.0%"], "{view}");
        assert!(shown(view).contains(&format!("Shares are of the 100us in all {calls} calls.")));
    }
    assert!(shown("report --only parse --json").contains(r#""whole_ns":100000"#));
}

#[test]
fn a_window_is_the_whole_that_shares_are_of() {
    assert_eq!(shares("tree --until 40us", "parse"), ["50.0%"]);
    assert_eq!(shares("tree --until 40us --only parse", "parse"), ["50.0%"]);
    assert_eq!(shares("report --since 30us --until 99us --only parse", "parse"), ["100.0%"]);
}

#[test]
fn a_histogram_keeps_its_shares_under_a_filter_by_duration() {
    assert_eq!(shares("report --histogram parse", "#"), ["75.0%", "25.0%"]);
    assert_eq!(shares("report --histogram parse --min-duration 10us", "#"), ["25.0%"]);
}

#[test]
fn a_flame_graph_keeps_the_shares_in_its_tooltips() {
    for flags in ["--only *", "--only parse", "--only parse --inverted", "--skip serve --by thread"]
    {
        let svg = shown(&format!("flame -o - {flags}"));
        assert!(svg.contains("<title>parse (30,000 ns, 30.00%) at app.rs:"), "{flags}");
    }
}
