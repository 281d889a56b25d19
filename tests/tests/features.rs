//! A program with the Cargo feature `record` alone records, and names the feature that anything else needs.

use luge_tests::{Program, Run};

const SOURCE: &str = r#"
    luge::channel!(APP);

    #[luge::instrument_sled]
    fn work() {
        luge::log!(APP, "working");
    }

    fn main() {
        work();
        if std::env::args().len() > 1 {
            let error = luge::Recording::builder().crash_dump("dump").flight().unwrap_err();
            assert_eq!(error.kind(), luge::ErrorKind::Unsupported);
            eprintln!("{error}");
        }
    }
"#;

#[test]
fn what_was_left_out_is_refused_with_its_cargo_feature() {
    let program = Program::from_text("small", SOURCE).record_only().build();
    program.record(&[], &[]).1.assert_calls(&[("small::work", 1)]);
    for (options, feature) in [
        ("output=t import=malloc", "imports"),
        ("output=t budget=5", "budget"),
        ("mode=flight trigger=*>1ms", "triggers"),
        ("crash_dump=dump", "crashes"),
        ("ring_file=ring", "crashes"),
        ("print=*", "messages"),
        ("listen", "live"),
    ] {
        let remedy = format!("Add \"{feature}\" to the features of `luge`");
        program.command(&[]).env("LUGE_OPTIONS", options).ends_saying(0, &[&remedy]);
    }
    program.command(&["builder"]).ends_saying(0, &["Add \"crashes\""]);
    let mut query = program.luge(&["query", "entry:*::work { @ = count(); }", "--"]);
    query.arg(&program.path).ends_saying(125, &["Add \"queries\""]);
}
