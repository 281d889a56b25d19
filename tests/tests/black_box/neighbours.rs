//! The runtime's files do no harm to the program's own, and are safe from other users.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::LazyLock;

use luge_tests::{Built, Program, Run, tool};

use crate::{CONFINED, Site};

static NEIGHBOURLY: LazyLock<Built> =
    LazyLock::new(|| Program::new("neighbourly").release().kept().build());

fn prepare(site: &Site, script: &str) {
    tool("sh").args(["-ec", script]).current_dir(site.path()).succeeds();
}

/// Runs `neighbourly.rs` with no core dump.
fn neighbourly(site: &Site, arguments: &[&str]) -> Command {
    let mut shell = tool("sh");
    shell.args(["-c", "ulimit -c 0; exec \"$@\"", "sh"]).arg(&NEIGHBOURLY.path).args(arguments);
    shell.current_dir(site.path());
    shell
}

#[test]
fn the_program_keeps_its_own_files_and_its_locks_on_them() {
    for pattern in ["app.%p", "app.%t", "app.%h", "app.%p%t", "app"] {
        let site = Site::new();
        prepare(&site, "touch -d @0 app app.db app.123; chmod 600 app.db; chmod 644 app app.123");
        let names = ["app", "app.db", "app.123"];
        neighbourly(&site, &["locks", pattern]).args(names).succeeds();
        assert!(names.iter().all(|name| site.path().join(name).exists()), "{pattern}");
    }
}

#[test]
fn keep_finds_the_files_of_every_code() {
    for pattern in ["app.%p", "%h-%t-%p.crash", "100%%.%p.%h"] {
        let site = Site::new();
        for _ in 0..4 {
            let options = format!("ring_file={pattern} buffer=64KB keep=1");
            site.command(&CONFINED, &options, &["kill"]).run();
        }
        assert_eq!(site.files("").len(), 2, "{:?}", site.files(""));
    }
}

#[test]
fn a_truncation_does_not_use_up_a_one_shot_handler() {
    let output = neighbourly(&Site::new(), &["one-shot"]).output().unwrap();
    assert_eq!((&output.stdout[..], output.status.signal()), (&b"0\n1\n"[..], Some(libc::SIGBUS)));
}

#[test]
fn a_thread_that_blocks_signals_may_first_log_after_a_truncation() {
    neighbourly(&Site::new(), &["blocked"]).succeeds();
}

#[test]
fn a_truncation_at_the_limit_on_mappings_never_faults_for_ever() {
    // Whether a mapping is left for each page depends on which of them the kernel can merge.
    let status = neighbourly(&Site::new(), &["mappings"]).status().unwrap();
    assert!(status.success() || status.signal() == Some(libc::SIGBUS), "{status}");
}

#[track_caller]
fn assert_refused_while_locked(script: &str, cause: &str) {
    let site = Site::new();
    prepare(&site, script);
    let reader = File::open(site.path().join("trace")).unwrap();
    reader.lock_shared().unwrap();
    site.command(&CONFINED, "output=trace", &["slow"]).ends_saying(0, &[cause, "another file"]);
    assert_eq!(reader.metadata().unwrap().len(), 0);
}

#[test]
fn a_reader_gets_no_trace_by_locking_a_public_file() {
    assert_refused_while_locked("touch trace; chmod 644 trace", "other users have access");
}

#[test]
#[ignore = "interop: needs root"]
fn another_user_gets_no_trace_by_owning_the_file() {
    assert_refused_while_locked(
        "touch trace; chmod 600 trace; chown 65534 trace",
        "another user's",
    );

    // In a sticky folder, a process that is not root can neither replace the file nor hide it.
    let site = Site::new();
    prepare(&site, "chmod 1777 .; touch trace; chmod 622 trace; chown 65533 trace");
    site.command(&CONFINED, "mode=flight output=trace", &["setuid", "slow"])
        .ends_saying(0, &["cannot write to"]);
    assert_eq!(site.path().join("trace").metadata().unwrap().len(), 0);
}

#[test]
#[ignore = "interop: needs root"]
fn another_user_s_link_is_not_followed() {
    let site = Site::new();
    prepare(
        &site,
        "echo kept > target; ln -s target theirs; chown -h 65534 theirs; ln -s theirs ours",
    );
    for link in ["theirs", "ours"] {
        let cause = ["another user's symbolic link"];
        for key in ["output=", "append output=", "copy=LOG>"] {
            site.command(&CONFINED, &format!("{key}{link}"), &["slow"]).ends_saying(0, &cause);
        }
        site.luge(&["record", "-o", link]).arg(&CONFINED.path).arg("slow").ends_saying(125, &cause);
        assert_eq!(fs::read_to_string(site.path().join("target")).unwrap(), "kept\n");
    }
}
