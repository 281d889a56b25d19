//! The truth: where `perf` finds a build whose sleds are off.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use luge_format::binary::Binary;
use luge_format::xray;
use luge_tests::{Run, tool};

/// The self time of each function, in any unit.
pub type SelfTimes = BTreeMap<String, f64>;

/// The share of self time that two profiles give to the same functions, in percent.
pub fn agreement(first: &SelfTimes, second: &SelfTimes) -> f64 {
    let [first_sum, second_sum]: [f64; 2] = [first, second].map(|times| times.values().sum());
    let common = |(name, time): (&String, &f64)| {
        (time / first_sum).min(second.get(name).map_or(0.0, |other| other / second_sum))
    };
    100.0 * first.iter().map(common).sum::<f64>()
}

/// The name that each symbol of `program` has in folded stacks, if luge traces its function.
pub fn names_by_symbol(program: &Path) -> BTreeMap<String, String> {
    let mut binary = Binary::new(File::open(program).unwrap()).unwrap();
    let address = binary.xray_table().unwrap().start;
    let functions = xray::functions(binary.contents(xray::SECTION).unwrap(), address);
    let (named, mut names) = (binary.name_functions(&functions, &|_| None), BTreeMap::new());
    binary.symbols(&mut |symbol| {
        if let Ok(place) = functions.binary_search_by_key(&symbol.range.start, |it| it.start)
            && let Some(function) = &named[place]
        {
            names.insert(
                String::from_utf8_lossy(symbol.name).into(),
                function.named.name.replace(';', ","),
            );
        }
    });
    names
}

/// Samples one run of `program`. A sample counts for its innermost function that has sleds.
pub fn sample(program: &Path, arguments: &[String], folder: &Path) -> SelfTimes {
    let mut record = tool("perf");
    record
        .current_dir(folder)
        .args("record -o perf.data -N -m 8192 -e cpu-clock -F 4000".split(' '));
    record.args(["--call-graph=dwarf,4096", "--"]).arg(program).args(arguments).succeeds();
    let mut script = tool("perf");
    script.current_dir(folder).args("script -i perf.data --no-demangle --no-inline".split(' '));
    script.args(["--max-stack", "24"]);
    let samples = script.args(["-F", "ip,sym"]).succeeds().stdout;
    let (names, mut times) = (names_by_symbol(program), SelfTimes::new());
    for sample in samples.split("\n\n") {
        let mut symbols = sample.lines().filter_map(|line| line.split_whitespace().nth(1));
        if let Some(name) = symbols.find_map(|symbol| names.get(symbol)) {
            *times.entry(name.clone()).or_default() += 1.0;
        }
    }
    times
}
