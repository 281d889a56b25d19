//! ripgrep as it is published, built by Cargo and by `luge build`, searching a real tree.

use std::path::Path;
use std::process::Command;

use luge_tests::{Run, registry, tool};

use crate::luge;
use crate::table::{self, Target};

/// One search that literals speed up, and two that are mostly the automaton's.
const PATTERNS: [&str; 3] = ["deflate", r"\w+_\w+\(", r"[a-z]{3}\s+[A-Z]\w{4}"];

/// `command`, with the arguments of a search of the tree.
fn search<'a>(command: &'a mut Command, pattern: &str, tree: &Path) -> &'a mut Command {
    command.args(["--threads=1", "--sort=path", "--line-number", pattern]).arg(tree)
}

fn instructions(rg: &Path, pattern: &str, tree: &Path) -> f64 {
    let mut valgrind = tool("valgrind");
    valgrind.args(["--tool=callgrind", "--callgrind-out-file=/dev/null"]).arg(rg);
    let log = search(&mut valgrind, pattern, tree).succeeds().stderr;
    log.rsplit("refs:").next().unwrap().trim().replace(',', "").parse().unwrap()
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
                .map(|it| search(it, pattern, &tree).succeeds().stdout);
        assert!(expected.lines().count() > 500 && dormant == expected && recorded == expected);

        let [without, with] = [&plain, &built].map(|rg| instructions(rg, pattern, &tree));
        let (measure, measured) = (
            format!("Extra instructions while off, `rg '{pattern}'`"),
            format!("of {:.0} M", without / 1e6),
        );
        table::row(&measure, &measured, 100.0 * (with / without - 1.0), "%", Target::AtMost(1.0));
    }
}
