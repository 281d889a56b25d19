//! Messages of a live process.

use std::fs::{self, File};
use std::time::Duration;

use luge_tests::Run;

use crate::{MESSAGES, Running, Site, each};

#[test]
fn routes_switch_in_a_live_process_and_carry_the_same_text() {
    let site = Site::new();
    let read = |name| fs::read_to_string(site.path().join(name)).unwrap();
    let errors = File::create(site.path().join("errors")).unwrap();
    let mut service = Running::ready(site.command(&MESSAGES, "listen", &["echo"]).stderr(errors));
    let pid = service.pid();
    service.say("a");
    let channels = &site
        .json(&["channels", "-p", &pid, "--print", "APP:warn", "--copy", "A*>copy"])["channels"];
    assert_eq!(each(channels, "name")[..2], ["APP", "FLOOD"]);
    assert_eq!(
        [&channels[0]["print"], &channels[0]["copy"], &channels[1]["print"]],
        ["warn", "trace", "off"]
    );
    service.say("b");
    assert!((0..3000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        read("copy").lines().count() == 2
    }));
    site.luge(&["channels", "-p", &pid, "--print", "*:off", "--copy", "*:off"]).succeeds();
    service.say("c");

    let all = site.luge(&["log", "-p", &pid]).succeeds().stdout;
    let lines = Vec::from_iter(all.split_inclusive('\n'));
    assert!(lines.len() == 6 && lines[3].contains("loudly    b") && !all.contains('\x1b'), "{all}");
    site.luge(&["channels", "-p", &pid, "--print", "NET"]).ends_saying(1, &["no channel matches"]);
    drop(service.0.stdin.take());
    assert!(service.0.wait().unwrap().success());
    assert_eq!((read("errors"), read("copy")), (lines[3].into(), lines[2..4].concat()));
}

#[test]
fn a_tail_shows_each_message_once_until_the_process_ends() {
    let site = Site::new();
    let mut service = Running::ready(&mut site.command(&MESSAGES, "listen", &["echo"]));
    service.say("0");
    let mut tail = Running::start(&mut site.luge(&[
        "log",
        "-p",
        &service.pid(),
        "--follow",
        "--level",
        "warn",
    ]));
    assert!(tail.line().contains("loudly    0"));
    for batch in [1..2, 2..1000, 1000..1001] {
        batch.clone().for_each(|number| service.say(&number.to_string()));
        batch.for_each(|number| assert!(tail.line().contains(&format!("loudly {number:>4}"))));
    }
    drop(service);
    assert!(tail.0.wait().unwrap().success());
}

#[test]
fn the_environment_sets_routes_and_the_last_messages_are_copied() {
    let site = Site::new();
    let ran = site.command(&MESSAGES, "print=APP copy=APP>copy", &["calls"]).succeeds();
    assert_eq!(ran.stderr, site.luge(&["log", "box.luge"]).succeeds().stdout);
    assert_eq!(ran.stderr, fs::read_to_string(site.path().join("copy")).unwrap());
    assert_eq!(ran.stderr.lines().count(), 6);
}
