//! `luge top`, which is a query.

use std::collections::HashMap;
use std::fmt;
use std::io::IsTerminal;
use std::time::Duration;

use luge_analyzer::table::{Table, write_line};
use luge_analyzer::{Printed, Query, text};
use luge_format::options::Options;
use serde::Serialize;

use super::questions::{Talks, ask_process};
use crate::cli::{self, misuse};
use crate::{Result, output};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

#[derive(Serialize)]
struct Top {
    schema: u32,
    interval_ns: u64,
    /// The most time first.
    functions: Vec<Row>,
    shed: Vec<String>,
    /// Of the terminal, which it then fills.
    #[serde(skip)]
    height: Option<usize>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    calls: u64,
    calls_per_second: f64,
    total_ns: u64,
    p99_ns: u64,
    partial: bool,
}

impl fmt::Display for Top {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if self.height.is_some() { CLEAR_SCREEN } else { "" })?;
        let mut table = Table::new(&["calls/s", "time%", "mean", "p99", "function"], &["mean"]);
        for it in
            self.functions.iter().take(self.height.map_or(usize::MAX, |it| it.saturating_sub(5)))
        {
            let [mean, p99] = [it.total_ns / it.calls.max(1), it.p99_ns].map(text::duration);
            let rate = if it.calls_per_second < 10.0 {
                format!("{:.1}", it.calls_per_second)
            } else {
                text::count(it.calls_per_second.round() as u64)
            };
            table.push([
                rate,
                text::share(it.total_ns, self.interval_ns),
                mean,
                p99,
                it.name.clone() + text::partial(it.partial),
            ]);
        }
        table.write(f)?;
        if !self.shed.is_empty() {
            write_line(f, &format!("Too hot for `--budget`: {:.120}", self.shed.join(", ")))?;
        }
        writeln!(f)
    }
}

pub fn run(
    cli::Top { target, only, import, interval, count, duration, budget, json }: cli::Top,
) -> Result {
    if interval < Duration::from_millis(10) {
        misuse("`--interval` must be at least 10ms")
    }
    let globs = only.iter().chain(import.iter().map(|it| &it.glob));
    let probes = Vec::from_iter(globs.map(|glob| format!("return:{glob:?}"))).join(", ");
    let (ns, count) = (luge_format::saturating_ns(interval), count.map_or(0, u32::from));
    let query = Query::compile(&format!(
        "{probes}
        {{ @calls[func] = count(); @p99[func] = percentile(duration, 99); @time[func] = sum(duration); }}
        BEGIN {{ last = now; }}
        tick:{ns}ns {{
            printf(\"%d\", now - last); last = now;
            print(@calls); print(@p99); print(@time); clear(@calls); clear(@p99); clear(@time);
            tables++; if (tables == {count}) exit();
        }}"
    ))?;
    let (mut interval_ns, mut columns) = (ns, HashMap::<String, HashMap<_, _>>::new());
    let mut print = |talks: &mut Talks, printed| {
        match printed {
            Printed::Text(text) => interval_ns = text.parse()?,
            Printed::Aggregate(it) if it.name() != "time" => {
                _ = columns.insert(it.name().into(), it.rows().collect())
            }
            Printed::Aggregate(times) => {
                let row = |(keys, total_ns): (Vec<String>, f64)| {
                    let [calls, p99_ns] =
                        ["calls", "p99"].map(|it| columns[it].get(&keys).copied().unwrap_or(0.0));
                    let (name, calls_per_second) =
                        (keys.concat(), calls * 1e9 / interval_ns.max(1) as f64);
                    let partial = talks.asking.shed.contains(&name);
                    Row {
                        name,
                        calls: calls as u64,
                        calls_per_second,
                        total_ns: total_ns as u64,
                        p99_ns: p99_ns as u64,
                        partial,
                    }
                };
                let size = terminal_size::terminal_size_of(std::io::stdout())
                    .filter(|_| std::io::stdout().is_terminal());
                let (functions, shed) =
                    (times.rows().map(row).collect(), talks.asking.shed.iter().cloned().collect());
                output::print(
                    &Top {
                        schema: 1,
                        interval_ns,
                        functions,
                        shed,
                        height: size.map(|it| it.1.0.into()),
                    },
                    json,
                )?;
            }
            _ => {}
        }
        Ok(())
    };
    let options = Options { imports: import, budget: Some(budget), ..Options::default() };
    ask_process(&query, &target, &options, duration, &|| (), &mut print).map(drop)
}
