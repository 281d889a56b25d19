//! Programs traced from start to end give exact counts and true times.

use luge_tests::{Built, Profile, Program, Run};

fn check_calls(program: &Built, options: &[&str]) {
    let (ran, report) = program.record(options, &[]);
    report.assert_calls(&[
        ("calls::worker", 4),
        ("calls::fibonacci", 4 * 1973),
        ("calls::parse", 4 * 3),
        ("calls::fail", 4 * 5),
        ("calls::identity", 4 * 2),
        ("calls::nest", 4),
        ("calls::spin", 1),
        ("calls::computes_inlined", 1),
        ("calls::computes_apart", 1),
    ]);
    let (traced, untraced) = (ran.json(), program.command(&[]).succeeds().json());
    assert_eq!((&traced["sum"], &traced["computed"]), (&untraced["sum"], &untraced["computed"]));

    // The program's own clock brackets ours, however busy the machine is. Recursion counts once.
    let [inside, outside] = ["inside", "outside"].map(|it| traced[it].as_u64().unwrap());
    let between = inside - inside / 500..=outside + outside / 500;
    for (function, field) in
        [("spin", "total_ns"), ("spin", "p50_ns"), ("nest", "total_ns"), ("nest", "max_ns")]
    {
        let ns = report.number(&format!("calls::{function}"), field);
        assert!(between.contains(&ns), "{function} {field}: {ns} is not in {between:?}");
    }
    // Self times add up to the time of the outermost calls, but for rounding.
    let sum = |field, names: &[&str]| {
        names.iter().map(|it| report.number(&format!("calls::{it}"), field)).sum::<u64>()
    };
    let own = sum("self_ns", &["worker", "fibonacci", "parse", "fail", "identity", "nest", "spin"]);
    assert!(own.abs_diff(sum("total_ns", &["worker", "nest"])) <= 9);
    // Five million dependent multiplications take any processor a millisecond.
    for function in ["calls::computes_inlined", "calls::computes_apart"] {
        assert!(report.number(function, "total_ns") > 1_000_000, "{function}");
    }
    for name in report.calls().keys() {
        assert_eq!(
            (report.number(name, "missing_calls"), report.number(name, "unfinished")),
            (0, 0)
        );
    }
}

#[test]
fn counts_and_times_are_exact_in_every_profile() {
    for profile in [Profile::Debug, Profile::Release] {
        let program = Program::new("calls").profile(profile).flags(&["-Cstrip=symbols"]).build();
        check_calls(&program, &[]);
        check_calls(&program, &["--min-duration", "0"]);
        assert_eq!(program.report("trace.luge").number("calls::fibonacci", "short_calls"), 0);
    }
}

#[test]
fn short_calls_are_counted_and_not_stored() {
    let program = Program::new("api").release().build();
    let (_, report) = program.record(&["--min-duration", "1h"], &["some", "1000000"]);
    report.assert_calls(&[("api::leaf", 1_000_000)]);
    let leaf = report.function("api::leaf");
    assert_eq!(leaf["short_calls"], 1_000_000);
    assert!(["min_ns", "p50_ns", "p99_ns", "max_ns"].iter().all(|field| leaf[field].is_null()));
    assert!(report.number("api::leaf", "total_ns") > 0);
    assert!(program.file("trace.luge").metadata().unwrap().len() < 100_000);
    assert!(program.luge(&["report", "trace.luge"]).succeeds().stdout.contains("<3600s"));
}

#[test]
fn every_register_the_flags_the_red_zone_and_errno_survive() {
    for profile in [Profile::Debug, Profile::Release] {
        let program = Program::new("registers").profile(profile).flags(&["-O"]).build();
        let keep_all = ["--min-duration", "0", "--buffer", "64KB"];
        for (options, argument) in [(&keep_all[..], ""), (&[], ""), (&keep_all, "handler")] {
            let (_, report) = program.record(options, &[argument]);
            report.assert_calls(&[
                ("registers", 100_000),
                ("edged", 100_000),
                ("registers::keeps_the_table", 1),
            ]);
        }
        if profile == Profile::Release {
            // Calls that would be stored become counted at a lower rate, which an emulator reaches too.
            let options = ["--only", "edged", "--min-duration", "1ns"];
            let (_, report) = program.record(&options, &["long"]);
            assert_eq!(report.number("edged", "calls"), 1_000_000);
            assert!(report.number("edged", "counted_calls") > 0);
        }
    }
}

#[test]
fn sleds_toggle_100_000_times_under_running_threads() {
    Program::new("toggles").release().build().command(&["patcher"]).succeeds();
}

#[test]
fn recordings_start_and_stop_under_running_threads() {
    let program = Program::new("toggles").release().build();
    program.command(&[]).succeeds();
    program.report("flight.luge").assert_whole();
    let stream = program.report("stream.luge");
    stream.assert_whole();
    assert_eq!(stream.number("toggles::sum_to", "missing_calls"), 0);
}
