//! `luge diff` with several runs on each side.

use luge_tests::{Built, Run};
use serde_json::json;

use crate::{MS, program, view};

/// Saves the report of `trace.luge` once for each of the `totals`, which it gives to `often`.
fn save_runs(program: &Built, side: &str, totals_ms: [u64; 3]) -> Vec<String> {
    let mut report = view(program, &["report", "--only", "*::often"]);
    let save = |total_ms: u64| {
        report["functions"][0]["total_ns"] = json!(total_ms * MS);
        report["functions"][0]["total_error_ns"] = json!(0);
        let name = format!("{side}-{total_ms}.json");
        std::fs::write(program.file(&name), report.to_string()).unwrap();
        name
    };
    totals_ms.map(save).into()
}

#[test]
fn a_change_within_the_spread_of_the_runs_is_marked_and_breaks_no_rule() {
    let program = program();
    program.record(&["--timing", "all"], &["hot"]);
    let before = save_runs(&program, "before", [100, 110, 130]);
    for (totals_ms, is_noise) in [([115, 135, 140], true), ([190, 200, 205], false)] {
        let after = save_runs(&program, "after", totals_ms);
        let mut diff = program.luge(&["diff", "--json", "--fail-if", "*::often:total>+5%"]);
        let ran = diff.args(&before).arg("--vs").args(after).run();
        assert_eq!(ran.status, Some(if is_noise { 0 } else { 3 }), "{ran}");
        let change = &ran.json()["functions"][0]["changes"]["total"];
        assert_eq!(
            json!([change["before"], change["after"], change["within_noise"]]),
            json!([110 * MS, totals_ms[1] * MS, is_noise]),
            "{ran}"
        );
    }
    program.luge(&["diff"]).args(before).ends_saying(2, &["--vs"]);
}
