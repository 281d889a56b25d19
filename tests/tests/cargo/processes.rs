//! The program under `luge run` gets the signals that it would under Cargo, and may run beside another.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdin, ChildStdout, Stdio};

use luge_tests::{Project, Run, luge, report, signal};

use crate::{looping, names};

/// Given an argument, it says that it is ready and waits for the end of its input.
fn server(name: &str) -> Project {
    let project = Project::new(name, "");
    let main = r#"fn main() {
        if std::env::args().len() == 1 { return helps() }
        extern "C" {
            fn signal(number: i32, handler: extern "C" fn());
            fn write(file: i32, text: *const u8, bytes: usize) -> isize;
            fn kill(process: u32, number: i32) -> i32;
        }
        extern "C" fn answer() { unsafe { write(1, b"signalled\n".as_ptr(), 10) }; }
        unsafe { signal(10, answer) };
        // Some servers tell their parent that they are ready. If this came back, it would be fatal.
        unsafe { kill(std::os::unix::process::parent_id(), 12) };
        works();
        println!("ready");
        std::io::read_to_string(std::io::stdin()).unwrap();
        println!("ended");
    }"#;
    project.write("src/main.rs", &(looping("works") + &looping("helps") + main));
    project
}

fn start(project: &Project) -> (Child, ChildStdin, Lines<BufReader<ChildStdout>>) {
    let mut command = project.inside(luge(&["r", "serve"]));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "ready");
    let input = child.stdin.take().unwrap();
    (child, input, lines)
}

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_get_the_signals_that_are_sent_to_luge() {
    let project = server("signalled");
    let (mut child, input, mut lines) = start(&project);
    signal("USR1", &child.id().to_string());
    assert_eq!(lines.next().unwrap().unwrap(), "signalled");
    child.kill().unwrap();
    child.wait().unwrap();
    drop(input);
    assert!(lines.next().is_none(), "the program has outlived luge");
}

#[test]
#[ignore = "interop: needs the registry"]
fn cargo_builds_that_run_at_once_keep_their_traces_apart() {
    let project = server("twice");
    let (mut child, input, _lines) = start(&project);
    let run = |arguments: &[&str]| project.inside(luge(arguments));
    let ran = run(&["run"]).ends_saying(0, &["another recording is writing `trace.luge`"]);
    run(&["run", "-o", "./trace.luge"]).ends_saying(125, &["another recording is writing it"]);
    drop(input);
    assert!(child.wait().unwrap().success());

    assert_eq!(names(&project), ["twice::works"]);
    let other = ran.stderr.split('`').find(|word| word.starts_with("trace-")).unwrap();
    let other = report(&project.path().join(other));
    let own = other.calls().into_keys().filter(|name| name.starts_with("twice::"));
    assert_eq!(Vec::from_iter(own), ["twice::helps", "twice::main"]);
}
