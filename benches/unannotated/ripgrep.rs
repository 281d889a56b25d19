//! ripgrep as it is published, built by Cargo and by `luge build`, searching a real tree.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::process::Command;

use luge_format::binary::Binary;
use luge_format::xray;
use luge_tests::{Run, registry, tool};

use crate::luge;
use crate::table::{self, Target};

/// One search that literals speed up, and two that are mostly the automaton's.
const PATTERNS: [&str; 3] = ["deflate", r"\w+_\w+\(", r"[a-z]{3}\s+[A-Z]\w{4}"];
/// How many functions are compared with `perf`'s.
const TOP: usize = 5;

/// `command`, with the arguments of a search that goes over the tree so many times.
fn search<'a>(
    command: &'a mut Command,
    pattern: &str,
    tree: &Path,
    times: usize,
) -> &'a mut Command {
    command
        .args(["--threads=1", "--sort=path", "--line-number", pattern])
        .args(std::iter::repeat_n(tree, times))
}

fn instructions(rg: &Path, pattern: &str, tree: &Path) -> f64 {
    let mut valgrind = tool("valgrind");
    valgrind.args(["--tool=callgrind", "--callgrind-out-file=/dev/null"]).arg(rg);
    let log = search(&mut valgrind, pattern, tree, 1).succeeds().stderr;
    log.rsplit("refs:").next().unwrap().trim().replace(',', "").parse().unwrap()
}

/// The functions with the most of `weights`, and their shares in percent.
fn top(weights: BTreeMap<String, f64>) -> Vec<(String, f64)> {
    let all: f64 = weights.values().sum();
    let mut shares: Vec<_> =
        weights.into_iter().map(|(name, it)| (name, 100.0 * it / all)).collect();
    shares.sort_by(|a, b| b.1.total_cmp(&a.1));
    shares
}

/// The name that luge gives to each symbol of `rg` whose function has sleds.
fn names_by_symbol(rg: &Path) -> BTreeMap<String, String> {
    let mut binary = Binary::new(File::open(rg).unwrap()).unwrap();
    let address = binary.xray_table().unwrap().start;
    let functions = xray::functions(binary.contents(xray::SECTION).unwrap(), address);
    let (named, mut names) = (binary.name_functions(&functions, &|_| None), BTreeMap::new());
    binary.symbols(&mut |symbol| {
        if let Ok(place) = functions.binary_search_by_key(&symbol.range.start, |it| it.start)
            && let Some(function) = &named[place]
        {
            names.insert(String::from_utf8_lossy(symbol.name).into(), function.named.name.clone());
        }
    });
    names
}

/// Where `perf` finds the dormant build. A sample counts for its innermost function that has sleds.
fn by_perf(rg: &Path, folder: &Path, pattern: &str, tree: &Path) -> Vec<(String, f64)> {
    let mut perf = tool("perf");
    perf.current_dir(folder)
        .args([
            "record",
            "-o",
            "perf.data",
            "-e",
            "cpu-clock",
            "-F",
            "2000",
            "--call-graph=dwarf,4096",
            "--",
        ])
        .arg(rg);
    search(&mut perf, pattern, tree, 100).succeeds();
    let mut script = tool("perf");
    let samples = script
        .current_dir(folder)
        .args(["script", "-i", "perf.data", "--no-demangle", "--no-inline", "-F", "ip,sym"])
        .succeeds()
        .stdout;
    let (names, mut weights) = (names_by_symbol(rg), BTreeMap::new());
    for sample in samples.split("\n\n") {
        let mut symbols = sample.lines().filter_map(|it| it.split_whitespace().nth(1));
        if let Some(name) = symbols.find_map(|symbol| names.get(symbol)) {
            *weights.entry(name.clone()).or_default() += 1.0;
        }
    }
    top(weights)
}

/// The same by the widths of the flame graph's tops.
fn by_luge(rg: &Path, folder: &Path, pattern: &str, tree: &Path) -> Vec<(String, f64)> {
    search(
        luge(&["record", "--min-duration", "0", "--"]).current_dir(folder).arg(rg),
        pattern,
        tree,
        10,
    )
    .succeeds();
    let folded =
        luge(&["export", "--to", "folded", "trace.luge"]).current_dir(folder).succeeds().stdout;
    let mut weights = BTreeMap::new();
    for (stack, ns) in folded.lines().filter_map(|it| it.rsplit_once(' ')) {
        *weights.entry(stack.rsplit(';').next().unwrap().into()).or_default() +=
            ns.parse::<f64>().unwrap();
    }
    top(weights)
}

pub fn run() {
    let plain = registry::build_ripgrep(tool("cargo")).join("release/rg");
    let built = registry::build_ripgrep(luge(&[])).join("luge/release/rg");
    let (tree, folder) = (registry::tree(), tempfile::tempdir().unwrap());
    for pattern in PATTERNS {
        let mut recorded = luge(&["record", "--"]);
        recorded.current_dir(&folder).arg(&built);
        let [expected, dormant, recorded] =
            [&mut Command::new(&plain), &mut Command::new(&built), &mut recorded]
                .map(|it| search(it, pattern, &tree, 1).succeeds().stdout);
        assert!(expected.lines().count() > 500 && dormant == expected && recorded == expected);

        let [without, with] = [&plain, &built].map(|rg| instructions(rg, pattern, &tree));
        let (measure, measured) = (
            format!("Extra instructions while off, `rg '{pattern}'`"),
            format!("of {:.0} M", without / 1e6),
        );
        table::row(&measure, &measured, 100.0 * (with / without - 1.0), "%", Target::AtMost(1.0));
    }

    let sampled = by_perf(&built, folder.path(), PATTERNS[2], &tree);
    let traced = by_luge(&built, folder.path(), PATTERNS[2], &tree);
    for ((name, share), rank) in sampled.iter().zip(1..=TOP) {
        let place = traced.iter().position(|it| it.0 == *name).unwrap();
        let measured = format!("`perf` has it at {rank} with {share:.1}%, luge at {}", place + 1);
        table::row(
            &format!("`{name}`"),
            &measured,
            traced[place].1,
            "% of the flame graph",
            Target::None,
        );
    }
}
