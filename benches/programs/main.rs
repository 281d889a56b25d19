//! What luge costs a whole program: in patching, size, instructions while off, and build time.
//!
//! Give `patch`, `size` or `published` to run only that part. The last needs `valgrind`.

mod published;
#[path = "../table.rs"]
mod table;

use luge_tests::{Program, Run};
use table::Target::AtMost;

fn main() {
    table::run_parts(&[("patch", patch), ("size", size), ("published", published::run)]);
}

/// The whole of starting a flight recorder, of which patching is the greater part.
fn patch() {
    const FUNCTIONS: usize = 10_000;
    let function = |n| {
        format!("#[luge::instrument_sled] fn f{n}(x: u64) -> u64 {{ x.wrapping_mul(x) ^ {n} }}\n")
    };
    let functions: String = (0..FUNCTIONS).map(function).collect();
    let names: String = (0..FUNCTIONS).map(|n| format!("f{n},")).collect();
    let source = format!(
        "{functions} static ALL: &[fn(u64) -> u64] = &[{names}];\n{}",
        include_str!("patch.rs")
    );
    let program = Program::from_text("patch", &source).release().build();

    let mut best = [f64::INFINITY; 3];
    for _ in 0..100 {
        // Spread out, so that some runs find the core free of neighbours.
        std::thread::sleep(std::time::Duration::from_millis(100));
        let printed = program.command(&[]).succeeds().stdout;
        best.iter_mut()
            .zip(printed.split_whitespace())
            .for_each(|(best, ms)| *best = best.min(ms.parse().unwrap()));
    }
    let [first, again, stop] = best;
    table::row("Patching 10,000 functions, first time", "", first, "ms", AtMost(5.0));
    table::row(
        "Patching them again",
        &format!("stopping takes {stop:.2} ms"),
        again,
        "ms",
        AtMost(1.0),
    );
}

fn size() {
    let program = |attribute: &str, start: &str| {
        let source =
            format!("{attribute} fn main() {{ {start} println!(\"{{:?}}\", std::env::args()); }}");
        Program::from_text("size", &source).release().flags(&["-Cstrip=symbols"])
    };
    let kilobytes =
        |program: Program| program.build().path.metadata().unwrap().len() as f64 / 1000.0;
    let start = "luge::Recording::builder().flight().unwrap().snapshot(\"t\").unwrap();";
    let recording = || program("#[luge::instrument_sled]", start);
    let without = kilobytes(program("", ""));
    for (name, program, target) in [
        ("Added to a stripped program, `record` alone", recording().record_only(), 350.0),
        ("Added to a stripped program, default features", recording(), 750.0),
    ] {
        let with = kilobytes(program);
        table::row(
            name,
            &format!("{with:.0} against {without:.0} KB"),
            with - without,
            "KB",
            AtMost(target),
        );
    }
}
