//! No output replaces an input, or evidence that a glob put in its place.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;

use luge_tests::{Run, report};

use crate::Folder;

impl Folder {
    fn contents(&self) -> BTreeMap<OsString, Option<Vec<u8>>> {
        let entries = fs::read_dir(&self.0).unwrap().map(Result::unwrap);
        entries.map(|entry| (entry.file_name(), fs::read(entry.path()).ok())).collect()
    }

    /// Asserts that each command ends with `status`, says its phrase, and changes no file.
    #[track_caller]
    fn assert_refused(&self, status: i32, commands: &[(&str, &str)]) {
        let before = self.contents();
        for (command, phrase) in commands {
            let ran = self.shell(command).run();
            assert!(ran.status == Some(status) && ran.stderr.contains(phrase), "{command}: {ran}");
        }
        assert!(self.contents() == before, "a file has changed");
    }
}

#[test]
fn a_recording_replaces_nothing_that_it_or_its_command_reads() {
    let folder = Folder::new();
    let setup = r#"echo precious > input; ln input hard; ln -s input soft; echo 'only = ["*"]' > c.toml
                   echo 'ring_file = "input"' > ring.toml; echo '[package]' > Cargo.toml
                   printf '#!/bin/sh\napp\n' > script; chmod +x script"#;
    folder.shell(setup).succeeds();
    let argument = "is named among the command's arguments; choose another file for `-o`";
    folder.assert_refused(
        125,
        &[
            ("luge record -o input -- app input", argument),
            ("luge record -o hard -- app ./soft", argument),
            ("luge record -o soft -- app --data=$PWD/hard", argument),
            ("luge record -o input -- app -iinput", argument),
            ("luge record -o input -- sh -c 'app <input'", argument),
            ("luge record -o a.luge -- app a.luge", argument),
            ("luge run -o input -- input", argument),
            ("luge record -o input -- app < input", "standard input"),
            ("luge record -o input -- app >> input", "the command's own output"),
            ("luge record -o script -- ./script", "is the program to run"),
            ("luge record -o script -- script", "is the program to run"),
            ("luge record -o app -- script", "is a program"),
            ("luge record --config c.toml -o ./c.toml -- app", "configuration"),
            ("luge record --config c.toml --crash-dump c.toml -- app", "`--crash-dump`"),
            ("luge record --config ring.toml -- app input", "`--ring-file`"),
            ("luge run --luge-config c.toml --flame c.toml", "configuration"),
            ("luge run -o Cargo.toml", "Cargo's configuration"),
        ],
    );
    folder.assert_refused(
        1,
        &[
            ("luge record --socket none --config c.toml -o c.toml", "configuration"),
            ("luge start --socket none --config c.toml --ring-file c.toml", "configuration"),
        ],
    );
}

#[test]
fn the_runtime_replaces_no_data_that_its_program_is_given() {
    let folder = Folder::new();
    folder.shell("echo precious > input").succeeds();
    let before = folder.contents();
    for given in ["input", "--data=./input", "< input"] {
        let ran = folder.shell(&format!("LUGE_OPTIONS=output=input app {given}")).run();
        assert!(ran.stderr.contains("the program itself uses it"), "{given}: {ran}");
    }
    assert!(folder.contents() == before, "a file has changed");
}

#[test]
fn a_view_replaces_none_of_its_inputs() {
    let folder = Folder::new();
    let setup = "echo 'return:* { @[stack] = count(); }' > q; echo 'import = []' > c.toml
                 ln a.luge hard; cp b.luge out.map; mkdir ctf; cp a.luge ctf/metadata; touch ctf/calls";
    folder.shell(setup).succeeds();
    let (trace, program) = ("is the trace itself", "is the program that names");
    folder.assert_refused(
        1,
        &[
            ("luge flame a.luge -o hard", trace),
            ("luge flame - -o a.luge < a.luge", trace),
            ("luge export a.luge --to csv >> a.luge", trace),
            ("luge export out.map --to xray -o out", trace),
            ("luge export ctf/metadata --to ctf -o ctf", trace),
            ("luge flame a.luge --diff b.luge -o b.luge", "the trace to compare with"),
            ("luge flame a.luge --symbols app -o app", program),
            ("luge export a.luge --instr-map app --to csv -o app", program),
            ("luge query -f q a.luge --symbols app --flame app", program),
            ("luge query -f q a.luge --flame q", "the query's program"),
            ("luge query -f q --config c.toml --flame c.toml -- app", "configuration"),
            ("luge query -f q --flame c.toml -- app c.toml", "among the command's arguments"),
            ("luge recover hard -o a.luge", "the file to recover from"),
        ],
    );
}

#[test]
fn a_glob_after_the_flag_costs_no_evidence() {
    let folder = Folder::new();
    folder.make_ring_file("first");
    let setup = r"mv first dead.1; cp dead.1 dead.2; cp a.luge trace.1; cp b.luge trace.2
                  echo damaged > 0.luge; luge export a.luge --to xray -o 1.log; luge export b.luge --to xray -o 2.log
                  cp 1.log xray-log.1; cp 2.log xray-log.2
                  head -c 64 app > core.1; printf '\4' | dd of=core.1 bs=1 seek=16 conv=notrunc; cp core.1 core.2";
    folder.shell(setup).succeeds();
    folder.assert_refused(
        1,
        &[
            ("luge flame -o trace.*", "`trace.1` is a trace, which this output would destroy"),
            ("luge flame -o *.luge", "`0.luge` is a trace"),
            ("luge export --to perfetto -o trace.*", "is a trace"),
            ("luge export --to xray -o trace.*", "is a trace"),
            ("luge export --to ctf -o trace.*", "is a trace"),
            ("luge query 'return:* { @[stack] = count(); }' --flame trace.*", "is a trace"),
            ("luge channels --socket none --copy '*>a.luge'", "is a trace"),
            ("luge flame -o dead.*", "is a ring file"),
            ("luge recover -o dead.*", "is a ring file"),
            ("luge snapshot --socket none -o dead.1", "is a ring file"),
            ("luge recover -o core.*", "is a core dump"),
            ("luge recover -o trace.*", "It is a trace already"),
            ("luge export --to xray -o xray-log.*", "is a log of XRay's"),
            ("luge export --to xray -o *.log", "is a log of XRay's"),
        ],
    );
    folder.assert_refused(125, &[("luge record -o trace.* -- app", "cannot run `trace.2`")]);
}

#[test]
fn two_outputs_are_never_one_file() {
    let folder = Folder::new();
    folder.shell("ln -s new link; ln -s out out.map").succeeds();
    let twice = "would be written twice";
    folder.assert_refused(1, &[("luge export a.luge --to xray -o out", twice)]);
    folder.assert_refused(
        125,
        &[
            ("luge run -o new --flame ./new", twice),
            ("luge run -o new --flame link", twice),
            ("luge run -o flame.svg", twice),
            ("luge record -o new --ring-file new -- app", twice),
            ("luge record -o 'new.%p' --crash-dump 'new.%p' -- app", twice),
        ],
    );
}

#[test]
fn a_command_replaces_its_own_earlier_output() {
    let folder = Folder::new();
    folder.make_ring_file("app.ring");
    for command in [
        "luge record -- sh -c 'app; test -f trace.luge'",
        "luge flame trace.luge",
        "luge export trace.luge --to xray -o log",
        "luge export trace.luge --to ctf -o ctf",
        "luge recover app.ring -o recovered.luge",
    ] {
        folder.shell(&format!("{command}; {command}")).succeeds();
    }
    report(&folder.file("trace.luge")).assert_calls(&[("secret::work", 1)]);
}
