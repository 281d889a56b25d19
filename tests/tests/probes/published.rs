//! Programs that others wrote, with every function probed, and callgrind as the judge of the counts.

use std::collections::BTreeMap;
use std::path::Path;

use luge_tests::{Built, Project, Report, Run, registry, report, root, tool};

use crate::luge;

const PYTHON_THREADS: &str = r#"
import concurrent.futures, ctypes, hashlib, json, os, re, signal, subprocess, sys, zlib
fib = lambda n: n if n < 2 else fib(n - 1) + fib(n - 2)
print(list(concurrent.futures.ThreadPoolExecutor(4).map(fib, range(20))))
print(hashlib.sha256(zlib.compress(json.dumps([{"a": n, "b": re.sub("1+", "x", str(n))} for n in range(5000)]).encode())).hexdigest())
print(subprocess.run("echo hi | tr a-z A-Z", shell=True, capture_output=True).stdout, flush=True)
if os.fork() == 0: print(fib(15), flush=True); os._exit(0)
os.wait()
signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(0, 0.002, 0.002)
print(fib(20), ctypes.CDLL(None).abs(-3)); signal.setitimer(0, 0)
"#;
const PYTHON_COUNTED: &str = "print(sorted({str(n * n): n for n in range(3000)}.items())[7], sum(x / 3 for x in range(5000)))";
const SQL: &str = "create table t(a integer primary key, b text);
    with recursive n(i) as (select 1 union all select i + 1 from n where i < 3000) insert into t select i, printf('%x', i * 7919 % 1009) from n;
    create index by_b on t(b); select count(distinct b), group_concat(b, '') like '%abc%' from t;
    select a, rank() over (order by b) from t where a % 997 = 0;";

/// Runs `command` with every function of it and its libraries probed, and asserts that its output stays the same.
fn probe_all(folder: &Path, command: &[&str]) -> Report {
    let plain = tool(command[0]).args(&command[1..]).env("PYTHONHASHSEED", "1").succeeds();
    let mut record = luge(folder, &["record", "--probe", "*", "--"]);
    assert_eq!(record.args(command).env("PYTHONHASHSEED", "1").succeeds().stdout, plain.stdout);
    report(&folder.join("trace.luge"))
}

#[derive(Default)]
struct Calls {
    all: u64,
    /// Callgrind also takes each turn of a loop that begins at a function's entry for one of these.
    by_itself: u64,
}

/// How often callgrind saw each function called.
fn callgrind(folder: &Path, command: &[&str]) -> BTreeMap<String, Calls> {
    let options = [
        "--tool=callgrind",
        "--callgrind-out-file=counts",
        "--compress-strings=no",
        "--separate-recs=1",
    ];
    tool("valgrind")
        .current_dir(folder)
        .args(options)
        .args(command)
        .env("PYTHONHASHSEED", "1")
        .succeeds();
    let (mut counts, mut caller, mut callee) = (BTreeMap::<String, Calls>::new(), "", "");
    let text = std::fs::read_to_string(folder.join("counts")).unwrap();
    for line in text.lines() {
        caller = line.strip_prefix("fn=").unwrap_or(caller);
        callee = line.strip_prefix("cfn=").unwrap_or(callee);
        if let Some(calls) = line.strip_prefix("calls=") {
            let calls: u64 = calls.split(' ').next().unwrap().parse().unwrap();
            let of_callee = counts.entry(callee.to_owned()).or_default();
            of_callee.all += calls;
            of_callee.by_itself += if caller == callee { calls } else { 0 };
        }
    }
    counts
}

/// Asserts that luge and callgrind agree on all functions that start with one of `prefixes`, and that those are many.
/// The exceptions are the functions whose `loops` begin at their entries.
fn assert_counts(command: &[&str], prefixes: &[&str], least: usize, loops: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    let (report, expected) = (probe_all(folder.path(), command), callgrind(folder.path(), command));
    let (mut compared, mut looping, mut different) = (0, Vec::new(), Vec::new());
    for (name, calls) in report
        .calls()
        .into_iter()
        .filter(|(name, _)| prefixes.iter().any(|it| name.starts_with(it)))
    {
        let Some(theirs) = expected.get(name) else { continue };
        compared += 1;
        if (theirs.all - theirs.by_itself..theirs.all).contains(&calls) {
            looping.push(name);
        } else if theirs.all != calls {
            different.push((name, calls, theirs.all));
        }
    }
    assert_eq!(looping, loops);
    assert!(compared >= least && different.is_empty(), "of {compared}: {different:?}");
}

#[test]
#[ignore = "interop: needs Debian's python3, and valgrind"]
fn python_gives_the_same_results_and_callgrinds_counts() {
    probe_all(tempfile::tempdir().unwrap().path(), &["/usr/bin/python3", "-c", PYTHON_THREADS]);
    // Luge's variables are in the environment, which Python turns into objects. These kinds of object are not among them.
    assert_counts(
        &["/usr/bin/python3", "-ISc", PYTHON_COUNTED],
        &["PyFloat", "PyNumber", "_PyEval", "PyList_S", "PyGen"],
        10,
        &[],
    );
}

#[test]
#[ignore = "interop: needs sqlite3 and valgrind"]
fn sqlite_gives_the_same_results_and_callgrinds_counts() {
    assert_counts(&["sqlite3", ":memory:", SQL], &["sqlite3"], 300, &["sqlite3WhereSplit"]);
}

#[test]
#[ignore = "interop: needs the registry and valgrind"]
fn ripgrep_gives_the_same_results_and_callgrinds_counts() {
    let ripgrep = registry::build_ripgrep(tool("cargo")).join("release/rg");
    let (ripgrep, tree) = (ripgrep.to_str().unwrap(), registry::tree());
    let search = [ripgrep, r"\w+_\w+\(", tree.to_str().unwrap()];
    probe_all(
        tempfile::tempdir().unwrap().path(),
        &[&search[..], &["-j4", "--count-matches", "--quiet"]].concat(),
    );
    assert_counts(
        &[&search[..], &["--sort=path"]].concat(),
        &["grep_", "ignore::", "regex_", "rg::"],
        100,
        &[],
    );
}

#[test]
#[ignore = "interop: needs the registry"]
fn who_allocates_is_answered_with_mimalloc_and_jemalloc() {
    let allocators = [
        ("mimalloc = \"0.1\"", "mimalloc::MiMalloc"),
        ("tikv-jemallocator = \"0.6\"", "tikv_jemallocator::Jemalloc"),
    ];
    for (dependency, allocator) in allocators {
        let project = Project::new("allocating", dependency);
        let main = format!(
            "#[global_allocator] static ALLOCATOR: {allocator} = {allocator};
             #[inline(never)] fn hungry() {{ for _ in 0..1000 {{ drop(std::hint::black_box(Vec::<u8>::with_capacity(50_000))) }} }}
             #[inline(never)] fn zeroing() {{ drop(std::hint::black_box(vec![0u8; 7_000_000])) }}
             fn main() {{ hungry(); zeroing() }}"
        );
        let run =
            ["run", "--release", "--import", "malloc", "--import", "calloc", "--import", "realloc"];
        let ran = project.write("src/main.rs", &main).inside(luge_tests::luge(&run)).succeeds();
        assert!(!ran.stderr.contains("global_allocator"), "{ran}");
        let flame = [
            "flame",
            "trace.luge",
            "--weight",
            "malloc.size",
            "--weight",
            "realloc.size",
            "--weight",
            "calloc.count*size",
            "-o",
            "-",
        ];
        let graph = project.inside(luge_tests::luge(&flame)).succeeds().stdout;
        assert!(
            graph.contains("allocating::hungry (50,000,000 ")
                && graph.contains("allocating::zeroing (7,000,000 "),
            "{graph}"
        );
    }
}

#[test]
#[ignore = "interop: needs sqlite3"]
fn the_manuals_first_commands_work() {
    let program = Built::by_script(
        "target/release/app",
        "mkdir -p target/release; cc -O2 -pthread $P/probed.c -o target/release/app",
    );
    let page = std::fs::read_to_string(root().join("docs/probes.md")).unwrap();
    let script = page.split("```").nth(1).unwrap().strip_prefix("sh").unwrap();
    let command = luge(program.folder(), &[]);
    let mut shell = tool("sh");
    shell.args(["-ec", &format!("luge() {{ \"$0\" \"$@\"; }}{script}")]).arg(command.get_program());
    let printed = shell.current_dir(program.folder()).succeeds().stdout;
    assert!(printed.matches("sqlite3_step").count() >= 2, "{printed}");
}
