//! The address space that threads take.

use luge_tests::Run;

use crate::sandboxed;

#[test]
fn a_thread_takes_little_address_space_and_less_under_a_limit() {
    let program = sandboxed();
    // On AArch64, each part of a thread's state takes a multiple of 64 KiB.
    let cases = match cfg!(target_arch = "x86_64") {
        true => [("0", 640), ("400", 100)],
        false => [("0", 900), ("1400", 350)],
    };
    for (limit_mib, most_kilobytes) in cases {
        let arguments = ["threads", "500", limit_mib];
        let untraced = program.command(&arguments).succeeds().json().as_u64().unwrap();
        let (ran, report) = program.record(&[], &arguments);
        report.assert_calls(&[("sandboxed::leaf", 500)]);
        let added = ran.json().as_u64().unwrap() - untraced;
        assert!(added <= most_kilobytes, "{added} KiB under a limit of {limit_mib} MiB");
    }
}

#[test]
fn threads_beyond_luges_share_of_a_limit_still_start_and_their_calls_are_counted_as_lost() {
    // The threads take some 110 MB themselves, and would take 150 more with state for all.
    // On AArch64 they take some 420 MB, as glibc's least stack is larger.
    let limit_mib = if cfg!(target_arch = "x86_64") { "190" } else { "700" };
    let report = sandboxed().record(&[], &["threads", "2000", limit_mib]).1;
    let (calls, lost) = (report.number("sandboxed::leaf", "calls"), &report.0["lost_events"]);
    assert!((100..2000).contains(&calls), "{calls}");
    assert_eq!(lost, 2 * (2000 - calls));
}

#[test]
fn frames_and_values_grow_under_a_limit() {
    let report = sandboxed().record(&["--min-duration", "0"], &["deep-under-a-limit"]).1;
    report.assert_calls(&[("sandboxed::descend", 5000)]);
    assert_eq!(report.0["warnings"], serde_json::json!([]));
}
