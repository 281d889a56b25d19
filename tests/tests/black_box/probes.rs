//! Outside tools see the statements, and read the exports.

use luge_tests::{Program, Run, root, tool};

use crate::Site;

const PROBED: &str = r#"luge::channel!(NET);
    #[luge::instrument_sled] fn send(len: usize) { luge::log!(NET, "{len} {}", 7); }
    #[inline(never)] pub fn unused() { luge::log!(NET, "never"); }
    fn main() { send(40 + std::env::args().count()); if std::env::args().count() > 9 && false { unused() } }"#;

#[test]
#[ignore = "needs binutils, mold and gdb"]
fn each_statement_is_a_usdt_probe_with_any_linker() {
    for linker in ["lld", "bfd", "mold"] {
        let flag = format!("-Clink-arg=-fuse-ld={linker}");
        let program = Program::from_text("probed", PROBED).release().flags(&[&flag]).build();
        let notes = tool("readelf").args(["-nSW"]).arg(&program.path).succeeds().stdout;
        for phrase in
            [".stapsdt.base", "Provider: luge", "Name: NET_2", "Semaphore: 0x0000000000000000"]
        {
            assert!(notes.contains(phrase), "{linker}: {notes}");
        }
        let mut gdb = tool("gdb");
        gdb.args([
            "-batch",
            "-ex",
            "set startup-with-shell off",
            "-ex",
            "set environment LUGE_OPTIONS=output=trace.luge",
        ]);
        for command in [
            "break -probe-stap luge:NET_2",
            "run",
            "print $_probe_arg0",
            "print $_probe_arg1",
            "continue",
        ] {
            gdb.args(["-ex", command]);
        }
        let ran = gdb.arg(&program.path).current_dir(program.folder()).succeeds();
        assert!(ran.stdout.contains("$1 = 41\n$2 = 7\n"), "{linker}: {ran}");
        program.report("trace.luge").assert_calls(&[("probed::send", 1)]);
    }
}

#[test]
#[ignore = "needs bpftrace"]
fn bpftrace_lists_them() {
    let program = Program::from_text("probed", PROBED).release().build();
    let listed =
        tool("bpftrace").args(["-l", &format!("usdt:{}:*", program.path.display())]).succeeds();
    assert!(listed.stdout.contains(":luge:NET_2"), "{listed}");
}

#[test]
#[ignore = "needs babeltrace2 and Perfetto's definitions"]
fn timelines_hold_messages_and_counters() {
    let site = Site::after("calls", "output=trace.luge min_duration=0");
    site.luge(&["export", "trace.luge", "--to", "ctf", "-o", "ctf"]).succeeds();
    let text = tool("babeltrace2").arg(site.path().join("ctf")).succeeds().stdout;
    let phrases = [
        "\"outside\"",
        "messages::outer",
        "\"before\"",
        "messages::inner",
        "level = \"warn\"",
        "name = \"APP.queue\", value = -3, unit = \"requests\"",
        "luge:exit",
        "\"after\"",
    ];
    assert!(phrases.map(|it| text.find(it).expect(&text)).is_sorted(), "{text}");

    site.luge(&["export", "trace.luge", "--to", "perfetto", "-o", "timeline"]).succeeds();
    let mut python = tool(&std::env::var("LUGE_PYTHON").expect("LUGE_PYTHON"));
    let read = python
        .arg(root().join("tests/judges/instants.py"))
        .arg(site.path().join("timeline"))
        .succeeds();
    let expected = [
        "messages APP outside",
        "messages APP before",
        "messages APP inside <\"inner\">",
        "APP.queue -3 requests",
        "APP.heat 21.5 °C",
        "messages APP after",
    ];
    assert_eq!(Vec::from_iter(read.stdout.lines()), expected);
}
