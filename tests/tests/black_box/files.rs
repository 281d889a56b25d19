//! Who may read the runtime's files, and which files it may replace or remove.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use luge_tests::{Run, tool};

use crate::{CONFINED, Running, Site};

fn mode(site: &Site, name: &str) -> u32 {
    site.path().join(name).metadata().unwrap().mode() & 0o7777
}

/// Runs `program` with no umask and no core dump.
fn run(site: &Site, program: &Path, options: &str, steps: &[&str]) -> Command {
    let mut shell = tool("sh");
    shell.args(["-c", "umask 0; ulimit -c 0; exec \"$@\"", "sh"]).arg(program).args(steps);
    shell.current_dir(site.path()).env("LUGE_OPTIONS", options);
    shell
}

#[test]
fn every_file_and_folder_is_for_its_owner_alone() {
    let site = Site::new();
    let options = "output=trace ring_file=a/ring crash_dump=b/c/crash copy=LOG>copy";
    run(&site, &CONFINED.path, options, &["crash"]).run();
    run(&site, &CONFINED.path, "trigger=*slow>1ms snapshot_dir=d output=saved", &["slow"])
        .succeeds();
    let snapshot = format!("d/{}", site.files("d")[0]);
    for file in ["trace", "a/ring", "b/c/crash", "copy", "saved", &snapshot] {
        assert_eq!(mode(&site, file), 0o600, "{file}");
    }
    for folder in ["a", "b", "b/c", "d"] {
        assert_eq!(mode(&site, folder), 0o700, "{folder}");
    }
}

#[test]
fn a_reader_of_a_replaced_file_sees_nothing_new() {
    let site = Site::new();
    let path = site.path().join("trace");
    fs::write(&path, "old").unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
    std::os::unix::fs::symlink("trace", site.path().join("link")).unwrap();
    let reader = File::open(&path).unwrap();
    run(&site, &CONFINED.path, "output=link", &["slow"]).succeeds();
    assert_eq!(std::io::read_to_string(reader).unwrap(), "old");
    assert_eq!(mode(&site, "trace"), 0o600);
    luge_tests::report(&path).assert_calls(&[("confined::slow", 1)]);
}

#[test]
fn an_output_destroys_no_program_and_no_evidence() {
    let site = Site::new();
    run(&site, &CONFINED.path, "ring_file=ring crash_dump=crash buffer=64KB", &["crash"]).run();
    tool("cp").arg(&CONFINED.path).arg(site.path().join("program")).succeeds();
    for (name, what) in
        [("ring", "a ring file"), ("crash", "a crash dump"), ("program", "a program")]
    {
        let before = fs::read(site.path().join(name)).unwrap();
        for key in ["output=", "mode=flight output=", "copy=LOG>"] {
            run(&site, &CONFINED.path, &format!("{key}{name}"), &["slow"]).ends_saying(0, &[what]);
            assert!(fs::read(site.path().join(name)).unwrap() == before, "{key}{name}");
        }
    }
}

#[test]
fn keep_removes_only_the_program_s_own_files_under_their_own_names() {
    for (options, step) in [
        ("trigger=*slow>1ms snapshot_dir=d", "slow"),
        ("ring_file=d/left buffer=64KB", "kill"),
        ("crash_dump=d/left", "crash"),
    ] {
        let site = Site::new();
        let (other, folder) = (site.path().join("other"), site.path().join("d"));
        tool("cp").arg(&CONFINED.path).arg(&other).succeeds();
        let once = |program: &Path, keep: u32| {
            run(&site, program, &format!("{options} keep={keep}"), &[step]).run();
        };
        let inodes = || {
            let names = site.files("d").into_iter();
            Vec::from_iter(names.map(|name| folder.join(name).metadata().unwrap().ino()))
        };

        // The user renames one file, copies it, and makes a look-alike. Then another program runs.
        once(&CONFINED.path, 100);
        let first = site.files("d").remove(0);
        let like_first = |number: u32| match step {
            "slow" => folder.join(format!("2000010{number}{}", &first[8..])),
            _ => folder.join(format!("{first}.{number}")),
        };
        fs::rename(folder.join(&first), like_first(7)).unwrap();
        fs::copy(like_first(7), like_first(8)).unwrap();
        File::create(like_first(9)).unwrap();
        (0..3).for_each(|_| once(&other, 100));
        let not_ours = inodes();
        // They stay open, so that no later file can get one of their inodes.
        let _open = Vec::from_iter(site.files("d").iter().map(|it| File::open(folder.join(it))));
        assert_eq!(not_ours.len(), 6, "{options}");

        (0..4).for_each(|_| once(&CONFINED.path, 1));
        let left = inodes();
        assert!(not_ours.iter().all(|it| left.contains(it)), "{options}: {:?}", site.files("d"));
        let own = if step == "slow" { 1 } else { 2 };
        assert_eq!(left.len(), not_ours.len() + own, "{options}: {:?}", site.files("d"));
    }
}

#[track_caller]
fn assert_dumped(site: &Site, file: &str, crashes: usize) {
    assert_eq!(site.texts(&[file]), vec!["a secret"; crashes]);
}

#[test]
fn a_daemon_that_closes_its_descriptors_and_each_worker_get_a_dump() {
    let site = Site::new();
    let steps = ["daemon", "chdir", "close", "worker", "crash"];
    run(&site, &CONFINED.path, "crash_dump=crash", &steps).succeeds();
    assert_eq!(site.files(""), ["crash", "crash.1"]);
    assert_dumped(&site, "crash", 1);
    assert_dumped(&site, "crash.1", 1);
}

#[test]
fn a_dump_that_cannot_be_written_is_reported() {
    let site = Site::new();
    let mut shell = tool("sh");
    shell.args(["-c", "ulimit -c 0; ulimit -f 0; exec \"$0\" crash"]).arg(&CONFINED.path);
    let ran = shell.current_dir(site.path()).env("LUGE_OPTIONS", "crash_dump=crash").run();
    assert!(ran.stderr.contains("cannot write the crash dump"), "{ran}");
}

#[test]
#[ignore = "interop: needs root"]
fn a_service_that_drops_root_gets_its_dumps() {
    for steps in [&["setuid"][..], &["chroot", "setuid"], &["daemon", "setuid"], &["chroot"]] {
        let site = Site::new();
        run(&site, &CONFINED.path, "crash_dump=d/crash", &[steps, &["crash"]].concat()).run();
        assert_eq!(site.files("d"), ["crash"], "{steps:?}");
        assert_dumped(&site, "d/crash", 1);
        assert_eq!(mode(&site, "d/crash"), 0o600);
    }
    let site = Site::new();
    let with = |steps: &[&str]| run(&site, &CONFINED.path, "crash_dump=crash", steps).run();
    with(&["setuid", "worker", "crash"]);
    assert_dumped(&site, "crash", 2);
    assert!(with(&["setuid", "crash"]).stderr.contains("the crash dump is in `crash.1`"));
    assert_dumped(&site, "crash.1", 1);
    // The first leaves an empty file, which the second removes along with its own.
    with(&["setuid"]);
    with(&[]);
    assert_eq!(site.files(""), ["crash", "crash.1"]);
}

#[test]
#[ignore = "interop: needs root"]
fn a_service_that_drops_root_gets_its_snapshots() {
    let (site, options) = (Site::new(), "trigger=*slow>1ms keep=1 snapshot_dir");
    fs::create_dir(site.path().join("given")).unwrap();
    std::os::unix::fs::chown(site.path().join("given"), Some(65534), None).unwrap();
    for (named, used) in [("given", "given"), ("made", "made/luge-unprivileged/snapshots")] {
        for _ in 0..2 {
            let steps = ["chroot", "setuid", "slow"];
            run(&site, &CONFINED.path, &format!("{options}={named}"), &steps).succeeds();
        }
        let [snapshot] = &site.files(used)[..] else { panic!("{:?}", site.files(used)) };
        let report = luge_tests::report(&site.path().join(used).join(snapshot));
        report.assert_calls(&[("confined::slow", 1)]);
    }
    assert_eq!(mode(&site, "made/luge-unprivileged"), 0o700);
}

#[test]
#[ignore = "interop: needs root"]
fn folders_are_made_for_the_user_that_a_listening_service_has_become() {
    let site = Site::new();
    let mut service =
        Running::ready(&mut run(&site, &CONFINED.path, "listen", &["setuid", "input"]));
    let files = ["--snapshot-dir", "a/slow", "--ring-file", "b/ring", "--crash-dump", "c/crash"];
    site.luge(&["start", "-p", &service.pid(), "--trigger", "*slow>1ms"]).args(files).succeeds();
    service.say("");
    site.luge(&["stop", "-p", &service.pid()]).succeeds();
    assert_eq!((site.files("a/slow").len(), site.files("b").len()), (1, 1));
    assert_eq!(mode(&site, "a/slow"), 0o700);
}
