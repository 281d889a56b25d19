//! The names of XRay's ids, from each version of the sled table, and for shared libraries.

use std::fs;

use luge_tests::{Built, Report, Run};

use crate::xray::basic;

/// How far an entry's mark lies behind the address of its function.
const MARK_AFTER_FUNCTION: usize = 11;

/// `tests/programs/sled_table.c` as `app`, and a `log` in which function N is called N times.
fn build(flags: &str) -> Built {
    let app = Built::by_script("app", &format!("cc {flags} $P/sled_table.c -o app"));
    let calls = (1..=3).flat_map(|id| [(0, id), (1, id)].repeat(id as usize));
    fs::write(app.file("log"), basic(&Vec::from_iter(calls))).unwrap();
    app
}

/// Zeroes the functions' addresses in the table, as lld does where it leaves them to the loader.
fn zero_addresses(app: &Built) {
    let mut bytes = fs::read(&app.path).unwrap();
    for at in 0..bytes.len() {
        if bytes[at..].starts_with(b"sled entry") {
            bytes[at - MARK_AFTER_FUNCTION..][..8].fill(0);
        }
    }
    fs::write(&app.path, bytes).unwrap();
}

const REPORT: [&str; 5] = ["report", "log", "--instr-map", "app", "--json"];

#[test]
fn tables_with_absolute_addresses_give_the_right_names() {
    for (flags, is_relocated) in [
        ("-DVERSION=0 -no-pie", false),
        ("-DVERSION=0 -fPIE -pie", true),
        ("-DVERSION=1 -fPIE -pie", true),
        ("-DVERSION=1 -fPIC -shared", true),
    ] {
        let app = build(flags);
        if is_relocated {
            zero_addresses(&app);
        }
        let report = Report(app.luge(&REPORT).succeeds().json());
        report.assert_calls(&[("first", 1), ("second", 2), ("third", 3)]);
    }
}

#[test]
fn a_table_that_cannot_give_the_right_names_is_refused_by_name() {
    let app = build("-DVERSION=1 -no-pie");
    app.luge(&["list", "app"]).ends_saying(1, &["before LLVM 11"]);
    zero_addresses(&app);
    app.luge(&REPORT).ends_saying(1, &["version 0 or 1"]);
    for (flags, phrase) in [
        ("-DVERSION=3", "a version after 2"),
        ("-DVERSION=2 -c", "is an object file"),
        ("-DVERSION=2 -DIS_XRAY_SHARED -fPIC -shared", "built with `-fxray-shared`"),
    ] {
        build(flags).luge(&REPORT).ends_saying(1, &[phrase]);
    }
}

#[test]
fn the_ids_of_shared_libraries_are_told_apart_and_explained() {
    let app = build("-DVERSION=1 -no-pie");
    let calls = [2, 1 << 24 | 2, 200 << 24 | 2].into_iter().flat_map(|id| [(0, id), (1, id)]);
    fs::write(app.file("log"), basic(&Vec::from_iter(calls))).unwrap();
    let ran = app.luge(&REPORT).ends_saying(0, &["`-fxray-shared`, which cannot be named: 2"]);
    assert!(!ran.stderr.contains("another program"), "{ran}");
    Report(ran.json()).assert_calls(&[
        ("second", 1),
        ("#2 in library 1", 1),
        ("#2 in library 200", 1),
    ]);
}
