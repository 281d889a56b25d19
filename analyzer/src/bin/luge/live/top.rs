//! `luge top`, which is a query.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::io::IsTerminal;
use std::time::Duration;

use luge_analyzer::table::{Table, write_line};
use luge_analyzer::{Printed, Query, QueryClient, text};
use luge_format::first_few;
use luge_format::options::Options;
use serde::Serialize;

use super::query::{Connections, ask_process};
use crate::cli::{self, misuse};
use crate::{Result, output};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";
/// The aggregate that each tick prints last.
const LAST_AGGREGATE: &str = "polled";

#[derive(Serialize)]
struct Top {
    schema: u32,
    interval_ns: u64,
    /// The busiest first.
    functions: Vec<Row>,
    shed: Vec<String>,
    /// The height of the terminal, which the table then fills.
    #[serde(skip)]
    height: Option<usize>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    /// For an async function, the futures that completed.
    calls: u64,
    calls_per_second: f64,
    /// The time that threads spent in the function, or in the polls of an async function.
    total_ns: u64,
    /// An async function has none, since a future's polls are not summed.
    p99_ns: Option<u64>,
    /// For an async function, the time from first poll to completion.
    wall: Option<WallTime>,
    partial: bool,
    /// Whether the function is async code with the compiler's sleds, each of whose calls is one poll.
    counts_polls: bool,
}

#[derive(Serialize)]
struct WallTime {
    total_ns: u64,
    p99_ns: u64,
}

impl Row {
    fn cells(&self, interval_ns: u64, with_wall_time: bool) -> Vec<String> {
        let show = |ns: Option<u64>| ns.map_or("-".into(), text::duration);
        let rate = if self.calls_per_second < 10.0 {
            format!("{:.1}", self.calls_per_second)
        } else {
            text::count(self.calls_per_second.round() as u64)
        };
        let mut cells = vec![
            rate,
            text::share(self.total_ns, interval_ns),
            show(self.total_ns.checked_div(self.calls)),
            show(self.p99_ns),
        ];
        if with_wall_time {
            let wall = self.wall.as_ref().filter(|_| self.calls > 0);
            cells.push(show(wall.map(|it| it.total_ns / self.calls)));
            cells.push(show(wall.map(|it| it.p99_ns)));
        }
        cells
            .push(self.name.clone() + text::polls(self.counts_polls) + text::partial(self.partial));
        cells
    }
}

impl fmt::Display for Top {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if self.height.is_some() { CLEAR_SCREEN } else { "" })?;
        let with_wall_time = self.functions.iter().any(|row| row.wall.is_some());
        let mut headings = vec!["calls/s", "busy%", "mean", "p99"];
        if with_wall_time {
            headings.extend(["wall mean", "wall p99"]);
        }
        headings.push("function");
        let mut table = Table::new(&headings, &["wall mean", "mean"]);
        let most_rows = self.height.map_or(usize::MAX, |height| height.saturating_sub(5));
        for row in self.functions.iter().take(most_rows) {
            table.push(row.cells(self.interval_ns, with_wall_time));
        }
        table.write(f)?;
        if !self.shed.is_empty() {
            write_line(f, &format!("Too hot for `--budget`: {}", first_few(&self.shed)))?;
        }
        writeln!(f)
    }
}

/// What one tick has printed: for each aggregate, the value of each function.
#[derive(Default)]
struct Tick {
    interval_ns: u64,
    aggregates: HashMap<String, HashMap<String, f64>>,
}

impl Tick {
    fn row(&self, name: &String, client: &QueryClient) -> Row {
        let value = |aggregate: &str| {
            self.aggregates.get(aggregate).and_then(|it| it.get(name)).map_or(0, |&it| it as u64)
        };
        let (calls, is_async) = (value("calls"), client.async_functions.contains(name));
        Row {
            name: name.clone(),
            calls,
            calls_per_second: calls as f64 * 1e9 / self.interval_ns.max(1) as f64,
            total_ns: value(if is_async { "polled" } else { "time" }),
            p99_ns: (!is_async).then(|| value("p99")),
            wall: is_async.then(|| WallTime { total_ns: value("time"), p99_ns: value("p99") }),
            partial: client.shed.contains(name),
            counts_polls: client.counting_polls.contains(name),
        }
    }

    fn table(&self, client: &QueryClient) -> Top {
        let names = BTreeSet::from_iter(self.aggregates.values().flat_map(HashMap::keys));
        let mut functions = Vec::from_iter(names.into_iter().map(|name| self.row(name, client)));
        functions.sort_by_key(|row| Reverse(row.total_ns));
        let size = terminal_size::terminal_size_of(std::io::stdout())
            .filter(|_| std::io::stdout().is_terminal());
        Top {
            schema: 1,
            interval_ns: self.interval_ns,
            functions,
            shed: client.shed.iter().cloned().collect(),
            height: size.map(|(_, height)| height.0.into()),
        }
    }
}

/// The program's clauses only aggregate by `func` and `duration`, so none is interpreted.
fn program(arguments: &cli::Top) -> String {
    let probes = |kind: &str| {
        let globs = arguments
            .only
            .iter()
            .chain(arguments.import.iter().chain(&arguments.probe).map(|it| &it.glob));
        Vec::from_iter(globs.map(|glob| format!("{kind}:{glob:?}"))).join(", ")
    };
    let (returns, polls) = (probes("return"), probes("poll"));
    let ns = luge_format::saturating_ns(arguments.interval);
    let count = arguments.count.map_or(0, u32::from);
    format!(
        "{returns}
        {{ @calls[func] = count(); @p99[func] = percentile(duration, 99); @time[func] = sum(duration); }}
        {polls} {{ @polled[func] = sum(duration); }}
        BEGIN {{ last = now; }}
        tick:{ns}ns {{
            printf(\"%d\", now - last); last = now;
            print(@calls); print(@p99); print(@time); print(@polled);
            clear(@calls); clear(@p99); clear(@time); clear(@polled);
            tables++; if (tables == {count}) exit();
        }}"
    )
}

pub fn run(arguments: cli::Top) -> Result {
    if arguments.interval < Duration::from_millis(10) {
        misuse("`--interval` must be at least 10ms")
    }
    let query = Query::compile(&program(&arguments))?;
    let cli::Top { target, import, probe, duration, budget, json, .. } = arguments;
    let mut tick = Tick::default();
    let mut print = |connections: &mut Connections, printed| {
        match printed {
            Printed::Text(text) => tick.interval_ns = text.parse()?,
            Printed::Aggregate(aggregate) => {
                let values = aggregate.rows().map(|(keys, value)| (keys.concat(), value));
                tick.aggregates.insert(aggregate.name().into(), values.collect());
                if aggregate.name() == LAST_AGGREGATE {
                    output::print(&tick.table(&connections.client), json)?;
                }
            }
            _ => {}
        }
        Ok(())
    };
    let options =
        Options { imports: import, probes: probe, budget: Some(budget), ..Options::default() };
    ask_process(&query, &target, &options, duration, &|| (), &mut print).map(drop)
}
