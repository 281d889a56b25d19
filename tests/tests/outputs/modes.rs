//! Whatever is made from a trace is for its owner alone.

use std::fs;
use std::io::Read;

use luge_tests::{Run, Running, report};

use crate::Folder;

const QUERY_FLAME: &str = "luge query 'return:* { @[stack] = sum(duration); }' a.luge --flame out";

#[test]
fn every_output_is_private_whether_it_is_new_or_replaces_a_public_file() {
    let folder = Folder::new();
    folder.make_ring_file("app.ring");
    let mut service = folder.shell("LUGE_OPTIONS='mode=flight listen=socket' exec app serve");
    let _service = Running::ready(&mut service);
    let exports = ["folded", "perfetto", "chrome", "pprof", "csv", "parquet", "xray"]
        .map(|format| format!("luge export a.luge --to {format} -o out"));
    let others = [
        "luge record -o out -- app",
        "luge snapshot --socket socket -o out",
        "luge recover app.ring -o out",
        "luge export app.ring --to csv --counters -o out",
        "luge flame a.luge -o out",
        QUERY_FLAME,
    ];
    for command in exports.iter().map(String::as_str).chain(others) {
        for before in ["rm -f out", "echo old > out; chmod 666 out"] {
            folder.shell(&format!("{before}; {command}")).succeeds();
            assert_eq!(folder.mode("out"), 0o600, "{before}; {command}");
        }
    }
    folder.shell("luge channels --socket socket --copy 'AUTH>copy'").succeeds();
    assert_eq!(["out.map", "copy"].map(|name| folder.mode(name)), [0o600; 2]);

    folder.shell("luge record -o 'by-pid.%p' -- app; mv by-pid.* by-pid").succeeds();
    folder.shell("luge export a.luge --to ctf -o new/ctf").succeeds();
    let modes =
        ["by-pid", "new/ctf", "new/ctf/calls", "new/ctf/metadata"].map(|it| folder.mode(it));
    assert_eq!(modes, [0o600, 0o700, 0o600, 0o600]);
    folder.shell("chmod 644 new/ctf/*; luge export a.luge --to ctf -o new/ctf").succeeds();
    assert_eq!(["new/ctf/calls", "new/ctf/metadata"].map(|it| folder.mode(it)), [0o600; 2]);
}

#[test]
fn the_demo_writes_private_files() {
    let folder = Folder::new();
    folder.shell("luge demo").succeeds();
    let names = ["luge-demo", "luge-demo/demo.luge", "luge-demo/demo.svg"];
    assert_eq!(names.map(|name| folder.mode(name)), [0o700, 0o600, 0o600]);
}

#[test]
fn a_trace_and_the_temporary_folder_are_private_while_they_are_written() {
    let show_modes = r#"sh -c 'app; stat -c %a trace.luge "$(echo "$LUGE_OPTIONS" | grep -o "/tmp/luge-[^/]*")"'"#;
    let shown = Folder::new().shell(&format!("umask 022; luge record -- {show_modes}")).succeeds();
    assert_eq!(shown.stdout, "600\n700\n");
}

#[test]
fn a_read_only_file_stays_so_when_it_is_replaced_or_derived_from() {
    let folder = Folder::new();
    folder.make_ring_file("app.ring");
    for script in [
        "echo old > out; chmod 444 out; luge flame b.luge -o out",
        "chmod 400 app.ring; luge recover app.ring -o out",
        "luge recover - -o out < app.ring",
        "chmod 400 a.luge; luge export b.luge a.luge --to csv -o out",
        "luge flame b.luge --diff a.luge -o out",
        QUERY_FLAME,
    ] {
        folder.shell(&format!("rm -f out; {script}")).succeeds();
        assert_eq!(folder.mode("out"), 0o400, "{script}");
    }
}

#[test]
fn whoever_has_the_replaced_file_open_never_reads_the_new_one() {
    let folder = Folder::new();
    for command in ["luge flame a.luge -o out", "luge record -o out -- app"] {
        folder.shell("rm -f out; echo old > out").succeeds();
        let (mut opened_before, mut read) =
            (fs::File::open(folder.file("out")).unwrap(), Vec::new());
        folder.shell(command).succeeds();
        opened_before.read_to_end(&mut read).unwrap();
        assert_eq!(read, b"old\n");
    }
}

#[test]
fn a_link_stays_and_its_target_is_private() {
    let folder = Folder::new();
    for command in ["luge flame a.luge -o link", "luge record -o link -- app"] {
        for target in ["true", "echo old > target"] {
            folder
                .shell(&format!("rm -f link target; ln -s target link; {target}; {command}"))
                .succeeds();
            assert!(folder.file("link").is_symlink());
            assert_eq!(folder.mode("target"), 0o600);
            assert!(folder.file("target").metadata().unwrap().len() > 100);
        }
    }
    // A failure removes what it has made, which is not the link.
    folder
        .shell("rm target; luge flame a.luge --min-duration 1h -o link")
        .ends_saying(1, &["no such calls"]);
    assert!(folder.file("link").is_symlink() && !folder.file("target").exists());
}

#[test]
fn devices_pipes_and_descriptors_are_written_in_place() {
    let folder = Folder::new();
    let export = "luge export a.luge --to folded -o";
    let script = format!(
        "{export} /dev/null; {export} /dev/stdout | cat > log; {export} /dev/stdout >> log
         {export} /dev/fd/5 5>> log; mkfifo pipe; cat pipe >> log & {export} pipe; wait"
    );
    folder.shell(&script).succeeds();
    assert_eq!(fs::read_to_string(folder.file("log")).unwrap(), "work 1000\n".repeat(4));
    assert_eq!(["log", "pipe", "/dev/null"].map(|name| folder.mode(name)), [0o666; 3]);

    folder.shell("luge record -o /dev/stdout -- sh -c 'echo noise; app' > own.luge").succeeds();
    report(&folder.file("own.luge")).assert_calls(&[("secret::work", 1)]);
}

#[test]
#[ignore = "interop: needs root, and setpriv"]
fn a_descendant_that_drops_root_is_recorded_if_the_umask_lets_it_write() {
    let folder = Folder::new();
    let as_nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    let script = format!("{as_nobody} ./app && ! {as_nobody} cat trace.luge");
    folder.shell(&format!("chmod 755 .; luge record -- sh -c '{script}'")).succeeds();
    report(&folder.file("trace.luge")).assert_calls(&[("secret::work", 1)]);
    assert_eq!(folder.mode("trace.luge"), 0o600);
}
