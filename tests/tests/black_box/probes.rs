//! Outside tools see the statements, and read the exports.

use std::path::Path;

use luge_tests::{Program, Run, judge, tool};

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

/// The name and address of each probe in `program`, as `readelf` lists them.
fn probes(program: &Path) -> Vec<(String, u64)> {
    let notes = tool("readelf").arg("-nW").arg(program).succeeds().stdout;
    let mut probes = Vec::new();
    for note in notes.split("Provider: luge").skip(1) {
        let words: Vec<_> = note.split_whitespace().collect();
        let ["Name:", name, "Location:", address, ..] = words[..] else { panic!("{notes}") };
        let digits = address.trim_start_matches("0x").trim_end_matches(',');
        probes.push((name.to_owned(), u64::from_str_radix(digits, 16).unwrap()));
    }
    probes
}

#[test]
#[ignore = "interop: needs binutils and mold"]
fn dead_code_leaves_no_probe_with_a_false_address() {
    let library = r#"luge::channel!(NET);
        #[inline(never)] pub fn dead() { luge::log!(NET, "dead") }
        #[inline(never)] pub fn alive() { inlined(); inlined() }
        #[inline(always)] fn inlined() { luge::log!(NET, "alive") }"#;
    let library = Program::from_text("library", library).kind("rlib").release().build();
    for linker in ["bfd", "lld", "gold", "mold"] {
        for lto in ["-Clto=off", "-Clto=thin", "-Clto=fat"] {
            // LTO is slow, and removes this dead code before any linker sees it.
            if lto != "-Clto=off" && linker != "lld" {
                continue;
            }
            let program = Program::from_text("probed", "fn main() { library::alive() }")
                .release()
                .uses("library", &library)
                .flags(&[lto, "-Copt-level=1", &format!("-Clink-arg=-fuse-ld={linker}")])
                .build();
            program.command(&[]).succeeds();
            let probes = probes(&program.path);
            let count = |wanted| probes.iter().filter(|(name, _)| name == wanted).count();
            assert_eq!(count("NET_4"), 2, "{linker} {lto}: {probes:?}");
            // Gold and mold can drop no note, so they have to keep the code.
            let keeps_dead_code = ["gold", "mold"].contains(&linker) && lto == "-Clto=off";
            assert_eq!(count("NET_2"), usize::from(keeps_dead_code), "{linker} {lto}: {probes:?}");
            for (name, address) in probes {
                let listing = tool("objdump")
                    .args(["-d", &format!("--start-address={address}")])
                    .arg(format!("--stop-address={}", address + 1))
                    .arg(&program.path)
                    .succeeds()
                    .stdout;
                let function = if name == "NET_2" { "dead" } else { "alive" };
                let is_true = listing.contains(function) && listing.trim_end().ends_with("nop");
                assert!(is_true, "{linker} {lto} {name}: {listing}");
            }
        }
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
    let read = judge("instants").arg(site.path().join("timeline")).succeeds();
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
