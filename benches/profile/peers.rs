//! uftrace and XRay. Each traces the functions that luge does, and records every call. XRay patches the same
//! sleds, and uftrace the plain build.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use luge_tests::{Run, tool};

use crate::perf::{self, SelfTimes};
use crate::programs::Program;
use crate::{graph_tops, seconds};

/// The flags that link XRay's runtime into a program. It does nothing without `XRAY_OPTIONS`.
pub fn xray_link_flags(folder: &Path) -> String {
    let chooser = folder.join("choose.o");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/profile/choose.c");
    tool("cc").args(["-O2", "-fPIC", "-c", source, "-o"]).arg(&chooser).succeeds();
    let libraries = ["xray", "xray-basic"].map(|name| {
        let question = format!("-print-file-name=libclang_rt.{name}-x86_64.a");
        tool("clang-19").arg(question).succeeds().stdout.trim().to_owned()
    });
    let archives = libraries.join(",");
    format!(
        "-Clink-arg=-Wl,{},--whole-archive,{archives},--no-whole-archive,-lstdc++,-lc",
        chooser.display()
    )
}

/// One traced run.
pub struct Traced {
    pub seconds: f64,
    pub self_times: SelfTimes,
}

pub fn xray(Program { with_sleds: program, .. }: &Program, arguments: &[String]) -> Traced {
    let (folder, mut launcher) = (tempfile::tempdir().unwrap(), tool("env"));
    launcher.env("XRAY_OPTIONS", "xray_mode=xray-basic xray_logfile_base=log-");
    launcher.env("XRAY_BASIC_OPTIONS", "func_duration_threshold_us=0");
    let seconds = seconds(launcher, program, arguments, folder.path());
    let log = folder.path().read_dir().unwrap().next().unwrap().unwrap().path();
    let [log, program] = [&log, program].map(|path| path.to_str().unwrap());
    Traced { seconds, self_times: graph_tops(&[log, "--instr-map", program], folder.path()) }
}

/// uftrace patches the functions that have symbols, so this copy of `program` has only those that luge traces.
fn with_chosen_symbols(program: &Path, symbols: Vec<&str>, folder: &Path) -> PathBuf {
    std::fs::write(folder.join("symbols"), symbols.join("\n")).unwrap();
    let mut objcopy = tool("objcopy");
    objcopy.current_dir(folder).args(["--strip-all", "--keep-symbols=symbols"]);
    objcopy.arg(program).arg("program").succeeds();
    folder.join("program")
}

fn nanoseconds(number: &str, unit: &str) -> Option<f64> {
    let power = ["ns", "us", "ms", "s"].iter().position(|&it| it == unit)?;
    Some(number.parse::<f64>().ok()? * 1000f64.powi(power as i32))
}

/// Each symbol of `program`, with its demangled form, which is the same in any build.
fn demangled_symbols(program: &Path) -> Vec<(String, String)> {
    let [symbols, demangled] = ["--no-demangle", "--demangle=rust"].map(|style| {
        tool("nm").args(["--no-sort", "--just-symbols", style]).arg(program).succeeds().stdout
    });
    symbols.lines().map(String::from).zip(demangled.lines().map(String::from)).collect()
}

/// The name that luge gives to each function of the plain build that it would trace.
fn names_in_plain_build(program: &Program) -> BTreeMap<String, String> {
    let names = perf::names_by_symbol(&program.with_sleds);
    let mut by_demangled = BTreeMap::new();
    for (symbol, demangled) in demangled_symbols(&program.with_sleds) {
        by_demangled.extend(names.get(&symbol).map(|name| (demangled, name)));
    }
    let named = |(symbol, demangled)| Some((symbol, by_demangled.get(&demangled)?.to_string()));
    demangled_symbols(&program.plain).into_iter().filter_map(named).collect()
}

pub fn uftrace(program: &Program, arguments: &[String]) -> Traced {
    let (folder, names) = (tempfile::tempdir().unwrap(), names_in_plain_build(program));
    let symbols = names.keys().map(String::as_str).collect();
    let copy = with_chosen_symbols(&program.plain, symbols, folder.path());
    let uftrace = |words: &str| {
        let mut uftrace = tool("uftrace");
        uftrace.current_dir(folder.path()).args(words.split(' ')).arg("--demangle=no");
        uftrace
    };
    uftrace("record --no-libcall --no-event -P .").arg(copy).args(arguments).succeeds();
    let info = uftrace("info").succeeds().stdout;
    let elapsed = info.lines().find_map(|line| line.strip_prefix("# elapsed time"));
    let seconds = elapsed.unwrap().split_whitespace().nth(1).unwrap().parse().unwrap();
    let mut self_times = SelfTimes::new();
    for line in uftrace("report -f self").succeeds().stdout.lines() {
        if let [number, unit, symbol] = Vec::from_iter(line.split_whitespace())[..]
            && let (Some(ns), Some(name)) = (nanoseconds(number, unit), names.get(symbol))
        {
            *self_times.entry(name.clone()).or_default() += ns;
        }
    }
    Traced { seconds, self_times }
}
