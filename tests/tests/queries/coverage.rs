//! A query covers what a recording of the same command does, or says what it does not.

use std::os::unix::fs::FileExt;

use luge_tests::{Built, Program, Run, Running, luge};
use serde_json::{Value, json};

use crate::live::{answer, asking};
use crate::{QUERIED, ask_command, last_line, rows};

const COUNT: &str = "return:*::leaf { @ = count(); }";

/// The causes for which the answer is not complete.
fn gaps(answer: &Value) -> Vec<&str> {
    let causes = Vec::from_iter(answer["gaps"].as_object().unwrap().keys().map(String::as_str));
    assert_eq!(answer["complete"], causes.is_empty(), "{answer}");
    assert_eq!(answer["warnings"].as_array().unwrap().len(), causes.len(), "{answer}");
    causes
}

#[test]
fn forked_children_are_counted() {
    for (case, calls) in
        [("fork", 5550), ("fork-exec", 0), ("fork-prepare-exec", 3), ("fork-close-all", 503)]
    {
        let answer = ask_command(&QUERIED, COUNT, &["leaves", case]).1;
        assert_eq!((rows(&answer, ""), gaps(&answer)), (json!([[100 + calls]]), vec![]), "{case}");
    }
}

#[test]
fn a_thread_whose_first_event_is_in_a_vfork_child_keeps_its_state() {
    let program = Built::by_script("app", "cc -O2 $P/vforks.c -u luge_start $A -lm -o app");
    let query =
        ["query", "--json", "--import", "dup2", "entry:dup2 { @ = count(); }", "--", "./app"];
    let answer = last_line(&program.luge(&query).succeeds().stdout);
    assert_eq!((rows(&answer, ""), gaps(&answer)), (json!([[4]]), vec![]));
}

#[test]
fn a_daemon_that_forks_twice_is_counted_unless_it_outlasts_the_grace() {
    for _ in 0..5 {
        let answer = ask_command(&QUERIED, COUNT, &["leaves", "daemon"]).1;
        let is_whole = gaps(&answer).is_empty() && rows(&answer, "") == json!([[600]]);
        assert!(is_whole || gaps(&answer).contains(&"outlived"), "{answer}");
    }
}

#[test]
fn a_forked_child_has_variables_and_timers_of_its_own() {
    let query =
        "BEGIN { step = 2; } entry:*::leaf { n += step; } END { @ = sum(n); @ends = count(); }";
    let answer = ask_command(&QUERIED, query, &["leaves", "fork", "fork-exec"]).1;
    assert_eq!((rows(&answer, ""), rows(&answer, "ends")), (json!([[11_300]]), json!([[3]])));
}

#[test]
fn a_process_whose_last_results_are_missing_makes_the_answer_incomplete() {
    for case in ["_exit", "exec", "fork-_exit", "fork-kill"] {
        let answer = ask_command(&QUERIED, COUNT, &["leaves", case]).1;
        assert_eq!(gaps(&answer), ["cut_short"], "{case}");
    }
    assert_eq!(gaps(&ask_command(&QUERIED, COUNT, &["lingering"]).1), ["outlived"]);
}

#[test]
fn a_library_that_is_loaded_later_is_asked_too() {
    let text = r#"#[luge::instrument_sled(args(number))] #[unsafe(no_mangle)]
        pub extern "C" fn plugin_work(number: u32) { std::hint::black_box(number); }"#;
    let plugin = Program::from_text("plugin", text).release().kind("cdylib").build();
    let [load, load_in_child] =
        ["plugin", "fork-plugin"].map(|case| format!("{case}={}", plugin.path.display()));
    let query = "entry:plugin::* { @[func] = sum(args.number); }";
    for case in [&load, &load_in_child] {
        let answer = ask_command(&QUERIED, query, &[case]).1;
        assert_eq!(
            (rows(&answer, ""), gaps(&answer)),
            (json!([["plugin::plugin_work", 21]]), vec![])
        );
    }
    let mut without_plugin = luge(&["query", query, "--"]);
    without_plugin.arg(&QUERIED.path).arg("leaves").ends_saying(125, &["no function matches"]);

    let mut service = Running::ready(&mut QUERIED.command(&[]));
    let client = asking(&service, "100", "return:* { @[func] = count(); }");
    service.say(&load);
    assert_eq!(rows(&answer(client), ""), json!([["plugin::plugin_work", 7]]));
}

/// A library with only the compiler's sleds.
fn library_with_xray(version: u32) -> Built {
    let text = format!(
        r#"#[unsafe(no_mangle)]
        pub extern "C" fn plugin_work(number: u32) {{ std::hint::black_box(number + {version}); }}"#
    );
    Program::from_text("plugin", &text).release().kind("cdylib").with_xray().build()
}

#[test]
fn a_library_that_cannot_be_covered_makes_the_answer_incomplete() {
    let (library, query) = (library_with_xray(1), "entry:* { @ = count(); }");
    let load = format!("plugin={}", library.path.display());
    let unannounced = ask_command(&QUERIED, query, &[&load]).1;
    assert_eq!(gaps(&unannounced), ["late_library"]);

    let mut service = Running::ready(&mut QUERIED.command(&[]));
    service.say(&load);
    std::fs::copy(&library_with_xray(2).path, library.file("new")).unwrap();
    std::fs::rename(library.file("new"), &library.path).unwrap();
    // Only a privileged process can open the file that it has mapped, once that has no name.
    let mapped = std::fs::read_dir("/proc/self/map_files").unwrap().next().unwrap().unwrap();
    if std::fs::File::open(mapped.path()).is_ok() {
        let replaced = answer(asking(&service, "100", "entry:plugin_work { @ = count(); }"));
        assert!(gaps(&replaced).is_empty(), "{replaced}");
    } else {
        let replaced = answer(asking(&service, "100", query));
        assert_eq!(gaps(&replaced), ["object"]);
        assert!(replaced["warnings"][0].as_str().unwrap().contains("libplugin.so"), "{replaced}");
    }
}

#[test]
fn a_function_whose_sled_holds_a_breakpoint_makes_the_answer_incomplete() {
    let (sled, breakpoint): (&[u8], &[u8]) = match cfg!(target_arch = "x86_64") {
        true => (&[0x48, 0x0f, 0x1f, 0x44, 0, 0], &[0xcc; 2]),
        false => (&0xd503_201f_u32.to_le_bytes(), &0xd420_0000_u32.to_le_bytes()),
    };
    let service = Running::ready(&mut QUERIED.command(&[]));
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", service.pid())).unwrap();
    let line = maps.lines().find(|it| it.contains("xp ") && it.ends_with("/queried")).unwrap();
    let mut range = line.split([' ', '-']).map(|it| u64::from_str_radix(it, 16).unwrap());
    let (start, end) = (range.next().unwrap(), range.next().unwrap());
    let path = format!("/proc/{}/mem", service.pid());
    let memory = std::fs::File::options().read(true).write(true).open(path).unwrap();
    let read_code = || {
        let mut code = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut code, start).map(|()| code).unwrap()
    };
    // A sled is told from any other nop by being patched for a query.
    let (code, client) = (read_code(), asking(&service, "100", "entry:* { @ = count(); }"));
    let patched = read_code();
    answer(client);
    for (address, pair) in (start..).zip(code.windows(sled.len()).zip(patched.windows(sled.len())))
    {
        if pair.0 == sled && pair.1 != sled {
            memory.write_all_at(breakpoint, address).unwrap();
        }
    }
    let mut command = luge(&["query", "--json", "--for", "1ms", "entry:* { @ = count(); }", "-p"]);
    let ran = command.arg(service.pid()).succeeds();
    let answer = last_line(&ran.stdout);
    assert_eq!(gaps(&answer), ["function"]);
    assert_eq!(answer["gaps"]["function"]["details"].as_array().unwrap().len(), 7);
    assert!(ran.stderr.contains("and 4 more") && ran.stderr.lines().count() == 2, "{ran}");
}

#[test]
fn events_that_another_query_loses_are_not_counted_against_this_one() {
    let mut service = Running::ready(&mut QUERIED.command(&[]));
    let of_leaf = asking(&service, "100", "entry:*::leaf { n = n + 1; @ = count(); }");
    let of_handler = asking(&service, "100", "entry:*::other { @ = count(); }");
    service.say("interrupted");
    let (of_leaf, of_handler) = (answer(of_leaf), answer(of_handler));
    assert_eq!((rows(&of_leaf, ""), gaps(&of_leaf)), (json!([[3_000_000]]), vec![]));
    assert!(of_handler["lost_events"].as_u64() > Some(0) && of_handler["complete"] == false);
}
