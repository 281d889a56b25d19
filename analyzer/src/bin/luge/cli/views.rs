//! The commands that read traces.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use clap::{Args, Subcommand, ValueEnum};
use luge_analyzer::{By, Clock, Condition, Metric, Rule, Selection, Weight};
use luge_format::options::parse_duration;

use super::{Filter, Target};

#[derive(Subcommand)]
pub enum View {
    /// Explore traces, or a fresh snapshot of a live process, in the browser
    #[command(mut_arg("files", |files| files.required(false).required_unless_present("Target").conflicts_with("Target")))]
    #[command(mut_arg("by", |by| by.hide(true)))]
    #[expect(clippy::enum_variant_names, reason = "the variant names the command")]
    View(Viewing),
    /// Print calls, total and self time, and percentiles for each function
    Report(Report),
    /// Print the call tree, the callees or callers of a function, or the slowest single calls
    Tree(Tree),
    /// Print each thread's open calls and the pending futures: at the end, at `--until`, or in a live process
    #[command(mut_arg("files", |files| files.required(false).required_unless_present("Target").conflicts_with("Target")))]
    Stacks {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        traces: Traces,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Draw a flame graph
    Flame(Flame),
    /// Compare traces, or saved `report --json`
    Diff(Diff),
    /// Convert traces for another tool
    Export {
        #[arg(long, value_name = "FORMAT")]
        to: Format,
        /// The file to write, or `-` for standard output; a folder for `ctf`
        #[arg(short, long, value_name = "OUT", default_value = "-")]
        output: PathBuf,
        /// With `csv`: a row for each value of a counter, in place of each call
        #[arg(long)]
        counters: bool,
        #[command(flatten)]
        traces: Traces,
    },
}

#[derive(Args)]
pub struct Viewing {
    #[command(flatten)]
    pub target: Target,
    /// The port to listen on, at 127.0.0.1 [default: any that is free]
    #[arg(long, value_name = "N")]
    pub port: Option<u16>,
    /// Only print the URL, and start no browser
    #[arg(long)]
    pub no_open: bool,
    /// Serve nothing, and write one page that works offline; `-` is standard output
    #[arg(short, long, value_name = "PAGE.html", conflicts_with_all = ["port", "source"])]
    pub output: Option<PathBuf>,
    /// An earlier trace for the flame graph to compare with [default: the first of two files]
    #[arg(long, value_name = "BEFORE")]
    pub diff: Option<PathBuf>,
    /// A folder whose source files may be shown, besides this one's workspace and Cargo's downloads. Repeatable
    #[arg(long, value_name = "DIR")]
    pub source: Vec<PathBuf>,
    #[command(flatten)]
    pub traces: Traces,
}

#[derive(Args, Default)]
pub struct Report {
    /// Put the most of this first: self, total, self_cpu, calls, mean, p50, p90, p99, max, ...; or name
    #[arg(long, value_name = "METRIC", value_parser = order)]
    pub sort: Option<Order>,
    /// Show only the first N functions
    #[arg(long, value_name = "N")]
    pub top: Option<NonZero<usize>>,
    /// Show how the durations of this one function are spread
    #[arg(long, value_name = "GLOB", conflicts_with_all = ["sort", "top"])]
    pub histogram: Option<String>,
    /// Split the wall time of these async functions into running, ready and waiting, by `.await`
    #[arg(long, value_name = "GLOB", conflicts_with_all = ["sort", "top", "histogram", "clock"])]
    pub waits: Option<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub traces: Traces,
}

#[derive(Args)]
pub struct Tree {
    /// Show what the functions that match call, wherever they are called from
    #[arg(long, value_name = "GLOB", conflicts_with_all = ["callers", "slowest", "conditions"])]
    pub callees: Option<String>,
    /// Show who calls the functions that match
    #[arg(long, value_name = "GLOB", conflicts_with_all = ["slowest", "conditions"])]
    pub callers: Option<String>,
    /// Show the N slowest calls of the functions that match GLOB, with their values and waits. With `poll:GLOB`,
    /// their slowest single polls
    #[arg(long, num_args = 2, value_names = ["N", "GLOB"], action = clap::ArgAction::Set)]
    slowest: Option<Vec<String>>,
    /// Only calls with this argument or result, as in `key=42` or 'len>1000'. Repeatable. Alone,
    /// it shows the 10 slowest
    #[arg(long = "where", value_name = "NAME=VALUE")]
    pub conditions: Vec<Condition>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub traces: Traces,
}

#[derive(Args, Default)]
pub struct Flame {
    /// The file to write, or `-` for standard output
    #[arg(short, long, value_name = "SVG", default_value = "flame.svg")]
    pub output: PathBuf,
    /// The heading; by default, the trace's file name
    #[arg(long)]
    pub title: Option<String>,
    /// Start from the functions that took the time, with their callers below
    #[arg(long)]
    pub inverted: bool,
    /// Draw each thread's calls in order of time, not merged
    #[arg(long, conflicts_with_all = ["inverted", "diff", "by"])]
    pub time_order: bool,
    /// Colour each stack by how its time has changed since this earlier trace
    #[arg(long, value_name = "BEFORE")]
    pub diff: Option<PathBuf>,
    /// Draw the sum of this value in place of time, as in `malloc.size` or 'calloc.count*size'. Repeatable
    #[arg(long, value_name = "FUNCTION.VALUE", conflicts_with_all = ["inverted", "time_order", "diff", "by"])]
    pub weight: Vec<Weight>,
    /// Draw the wall time of these async functions, by the `.await` that they waited at
    #[arg(long, value_name = "GLOB", conflicts_with_all = ["inverted", "time_order", "diff", "by", "weight", "clock"])]
    pub waits: Option<String>,
    #[command(flatten)]
    pub traces: Traces,
}

#[derive(Args)]
pub struct Diff {
    /// The earlier trace or report, and then the later one. With `--vs`, any number of earlier runs
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    /// The later runs. Medians are compared, and the spread of the runs shows what is noise
    #[arg(long, value_name = "FILE", num_args = 1..)]
    pub vs: Vec<PathBuf>,
    /// Exit with 3 if a function breaks this, as in 'app::parse:calls>+5%' or '*:p99>20ms'. Repeatable
    #[arg(long, value_name = "RULE")]
    pub fail_if: Vec<Rule>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub reading: Reading,
}

#[derive(Args, Default)]
pub struct Traces {
    /// Traces, ring files, core dumps or logs of LLVM XRay's, to read as one; `-` is standard input
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    /// Take each host, process, thread or value of that label apart
    #[arg(long, value_name = "host|process|thread|LABEL", value_parser = by)]
    pub by: Option<By>,
    #[command(flatten)]
    pub reading: Reading,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "What to read")]
pub struct Reading {
    #[command(flatten)]
    filter: Filter,
    /// Only processes with this id, or whose program's name matches. Repeatable
    #[arg(long, value_name = "PID|GLOB")]
    process: Vec<String>,
    /// Only threads with this id, or whose name matches. Repeatable
    #[arg(long, value_name = "TID|GLOB")]
    thread: Vec<String>,
    /// Only from this long after the trace began, or from a time in UTC such as 2026-01-31T12:00:00.5Z
    #[arg(long, value_name = "DUR|TIME", value_parser = moment)]
    since: Option<Moment>,
    /// Only until then
    #[arg(long, value_name = "DUR|TIME", value_parser = moment)]
    until: Option<Moment>,
    /// Only calls that took at least this long
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    min_duration: Option<Duration>,
    /// Only calls that took at most this long
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    max_duration: Option<Duration>,
    /// Elapsed time, or time on a processor [default: wall; cpu for the graph of a whole program]
    #[arg(long, value_name = "wall|cpu", value_parser = clock)]
    pub clock: Option<Clock>,
    /// Take all instances of a generic function as one function
    #[arg(long)]
    pub merge_generics: bool,
    /// The program that wrote XRay's logs, for the names of their functions
    #[arg(long, value_name = "BINARY", alias = "instr_map")]
    pub instr_map: Option<PathBuf>,
    /// The unstripped build or debug file of a program or library that was recorded stripped. Repeatable
    #[arg(long, value_name = "BINARY")]
    pub symbols: Vec<PathBuf>,
    /// How many threads to read with [default: one for each processor]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub jobs: Option<u16>,
}

#[derive(Clone, Copy)]
enum Moment {
    AfterStart(Duration),
    Wall(SystemTime),
}

#[derive(Clone, Copy)]
pub enum Order {
    Name,
    Most(Metric),
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// A line for each stack with its nanoseconds, for flame graph tools
    Folded,
    /// A timeline for ui.perfetto.dev
    Perfetto,
    /// A timeline in Trace Event JSON, for Chrome and speedscope
    Chrome,
    /// A profile for pprof and Pyroscope
    Pprof,
    /// A row for each call
    Csv,
    /// A row for each call, for DuckDB, ClickHouse and Spark
    Parquet,
    /// A log for `llvm-xray`, with its names in `OUT.map`
    Xray,
    /// A folder for Babeltrace and Trace Compass
    Ctf,
}

fn order(text: &str) -> Result<Order, String> {
    match text {
        "name" => Ok(Order::Name),
        _ => text.parse().map(Order::Most).map_err(|error| format!("{error}, or name")),
    }
}

fn moment(text: &str) -> Result<Moment, String> {
    if !text.contains(':') {
        return parse_duration(text).map(Moment::AfterStart);
    }
    let mistake =
        |_| format!("`{text}` is not a time in UTC; write it like `2026-01-31T12:00:00.5Z`");
    humantime::parse_rfc3339_weak(text).map(Moment::Wall).map_err(mistake)
}

fn clock(text: &str) -> Result<Clock, String> {
    match text {
        "wall" => Ok(Clock::Wall),
        "cpu" => Ok(Clock::Cpu),
        _ => Err("choose `wall` or `cpu`".into()),
    }
}

fn by(text: &str) -> Result<By, std::convert::Infallible> {
    Ok(match text {
        "host" => By::Host,
        "process" => By::Process,
        "thread" => By::Thread,
        label => By::Label(label.into()),
    })
}

impl Tree {
    /// How many of which single calls to show, if any.
    pub fn slowest(&self) -> Result<Option<(usize, &str)>, String> {
        let Some([count, glob]) = self.slowest.as_deref() else {
            return Ok((!self.conditions.is_empty()).then_some((10, "*")));
        };
        let Ok(count @ 1..) = count.parse() else {
            return Err(format!("`{count}` is not a count; write `--slowest 5 GLOB`"));
        };
        Ok(Some((count, glob)))
    }
}

impl Diff {
    /// The runs of each side.
    pub fn sides(&self) -> Result<[&[PathBuf]; 2], &'static str> {
        match (&self.files[..], &self.vs[..]) {
            (both @ [_, _], []) => Ok([&both[..1], &both[1..]]),
            (_, []) => Err(
                "give two files, or several runs of each side as in `luge diff A1 A2 --vs B1 B2`",
            ),
            (before, after) => Ok([before, after]),
        }
    }
}

impl Reading {
    pub fn has_window(&self) -> bool {
        self.since.is_some() || self.until.is_some()
    }

    pub fn selection(&self) -> Selection {
        let mut selection = Selection::default();
        selection = self.filter.only.iter().fold(selection, Selection::only);
        selection = self.filter.skip.iter().fold(selection, Selection::skip);
        selection = self.process.iter().fold(selection, Selection::process);
        selection = self.thread.iter().fold(selection, Selection::thread);
        selection = self.clock.into_iter().fold(selection, Selection::clock);
        selection = match self.since {
            Some(Moment::AfterStart(time)) => selection.since(time),
            Some(Moment::Wall(time)) => selection.since_time(time),
            None => selection,
        };
        selection = match self.until {
            Some(Moment::AfterStart(time)) => selection.until(time),
            Some(Moment::Wall(time)) => selection.until_time(time),
            None => selection,
        };
        selection = self.min_duration.into_iter().fold(selection, Selection::min_duration);
        self.max_duration.into_iter().fold(selection, Selection::max_duration)
    }
}
