//! What a query costs a live process, beside two bare reads of the clock and beside bpftrace.

#[path = "../table.rs"]
mod table;

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Instant;

use luge_tests::{Program, Run, Running, release, tool};
use table::Target::{self, AtLeast, AtMost};

const TURNS: usize = 12;
const CALLS: &str = "2500000";

fn time(work: &mut Running, case: &str) -> f64 {
    writeln!(work.0.stdin.as_ref().unwrap(), "{case}").unwrap();
    work.line().trim().parse().unwrap()
}

/// Times `case` once `tracer` has printed that it is armed, and checks that it then says `count`.
fn under(tracer: &mut Command, work: &mut Running, case: &str, count: &str) -> f64 {
    let mut tracer = Running::ready(tracer.stderr(Stdio::null()));
    let ns = time(work, case);
    tool("sh").args(["-c", "kill -INT $0", &tracer.pid()]).succeeds();
    let answer = tracer.rest();
    assert!(answer.contains(count), "{answer}");
    ns
}

fn main() {
    let (luge, program) = (
        release("luge-analyzer", "").join("luge"),
        Program::from_text("work", include_str!("work.rs")).release().build(),
    );
    let ask = |work: &Running, query: &str| {
        let mut command = Command::new(&luge);
        command.args([
            "query",
            "--json",
            "--budget",
            "100",
            "-p",
            &work.pid(),
            &format!("BEGIN {{ print(1); }} {query}"),
        ]);
        command
    };
    let cases = [
        ("entry", "leaf", "@[func] = count()", "", AtMost(1.0)),
        ("return", "leaf", "@[func] = quantize(duration)", "\"count\"", AtMost(2.5)),
        ("return", "leaf", "if (duration > 1ms) @[func] = count()", "aggregates", Target::None),
        ("entry", "keyed", "@[args.key] = count()", "value", AtMost(5.0)),
        ("entry", "leaf", "calls++", "aggregates", AtMost(5.0)),
    ];
    let (mut work, mut best) = (Running::ready(&mut program.command(&[])), [f64::INFINITY; 7]);
    for _ in 0..TURNS {
        let bare = ["floor", "leaf"].map(|it| time(&mut work, it));
        let asked = cases.map(|(probe, case, statement, count, _)| {
            let mut query = ask(&work, &format!("{probe}:*::{case} {{ {statement}; }}"));
            under(&mut query, &mut work, case, if count.is_empty() { CALLS } else { count })
        });
        best.iter_mut()
            .zip(bare.into_iter().chain(asked))
            .for_each(|(best, ns)| *best = best.min(ns));
    }
    let [floor, plain, asked @ ..] = best;
    table::heading();
    table::row("The floor: two `rdtsc`", &format!("{floor:.1} ns"), 1.0, "× floor", Target::None);
    for ((probe, _, statement, _, target), ns) in cases.into_iter().zip(asked) {
        table::row(
            &format!("`{probe}:` `{statement}`"),
            &format!("{:.1} ns", ns - plain),
            (ns - plain) / floor,
            "× floor",
            target,
        );
    }

    let first_time = |_| {
        let work = Running::ready(&mut program.command(&[]));
        let began = Instant::now();
        Running::ready(ask(&work, "return:* { @[func] = count(); }").stderr(Stdio::null()));
        began.elapsed().as_secs_f64() * 1e3
    };
    let worst = (0..20).map(first_time).fold(0.0, f64::max);
    table::row(
        "From the command to armed probes, worst of 20 new processes",
        "",
        worst,
        "ms",
        AtMost(50.0),
    );

    let place = format!("{}:probed", program.path.display());
    let timed = format!(
        "uprobe:{place} {{ @t[tid] = nsecs; }} uretprobe:{place} {{ @ = hist(nsecs - @t[tid]); }}"
    );
    for (question, script, count, ours) in [
        ("the count", format!("uprobe:{place} {{ @[func] = count(); }}"), "50000", asked[0]),
        ("the histogram", timed, "@@", asked[1]),
    ] {
        // An interval's probe fires only once all are attached.
        let script = format!("{script} interval:ms:200 {{ printf(\"armed\\n\"); }}");
        let ns = under(
            tool("bpftrace").args(["-q", "-B", "none", "-e", &script]),
            &mut work,
            "probed",
            count,
        ) - plain;
        table::row(
            &format!("bpftrace, {question}"),
            &format!("{ns:.0} ns"),
            ns / (ours - plain),
            "× luge",
            AtLeast(10.0),
        );
    }
}
