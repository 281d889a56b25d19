//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser, ValueEnum};
use luge_format::options::{self, OnFull};

/// A function tracer for Rust programs in production.
///
/// Put `#[luge::instrument_sled]` on some functions, run the program under `luge record`, and read
/// the trace with `luge report` or `luge flame`. `luge demo` shows the result.
#[derive(Parser)]
#[command(name = "luge", version)]
pub enum Command {
    /// Trace a built-in threaded workload, print its report and draw its flame graph
    Demo {
        /// Where to write `demo.luge` and `demo.svg`
        #[arg(short, long, value_name = "DIR", default_value = "luge-demo")]
        output: PathBuf,
    },
    /// List the functions that can be traced in a program or library
    List {
        binary: PathBuf,
        #[command(flatten)]
        filter: Filter,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Run a command, and trace it and all its descendants into one file
    Record(Record),
    /// Print calls, total and self time, and percentiles for each function
    Report {
        #[command(flatten)]
        traces: Traces,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the call tree, or the slowest single calls in full
    Tree {
        #[command(flatten)]
        traces: Traces,
        /// Show the N slowest calls of the functions that match GLOB, with their values
        #[arg(long, num_args = 2, value_names = ["N", "GLOB"], action = clap::ArgAction::Set)]
        slowest: Option<Vec<String>>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Draw a flame graph
    Flame {
        #[command(flatten)]
        traces: Traces,
        /// The file to write, or `-` for standard output
        #[arg(short, long, value_name = "SVG", default_value = "flame.svg")]
        output: PathBuf,
        /// The heading; by default, the trace's file name
        #[arg(long)]
        title: Option<String>,
    },
    /// Convert traces for another tool
    Export {
        #[command(flatten)]
        traces: Traces,
        #[arg(long, value_name = "FORMAT")]
        to: Format,
        /// The file to write, or `-` for standard output
        #[arg(short, long, value_name = "OUT", default_value = "-")]
        output: PathBuf,
    },
}

#[derive(Args)]
pub struct Traces {
    /// Traces to read as one; `-` is standard input
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Filter {
    /// Only functions whose whole name matches; `*` spans `::`. Repeatable
    #[arg(long, value_name = "GLOB", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub only: Vec<String>,
    /// Leave out functions that match. Repeatable
    #[arg(long, value_name = "GLOB", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub skip: Vec<String>,
}

#[derive(Args)]
pub struct Record {
    /// The file to write, or `-` for standard output. `%p`, `%h` and `%t` are process, host, time
    #[arg(short, long, value_name = "FILE", default_value = "trace.luge")]
    pub output: PathBuf,
    #[command(flatten)]
    pub filter: Filter,
    /// Count and time shorter calls, but do not store them; 0 stores every call
    #[arg(long, value_name = "DUR", default_value = "1us", value_parser = options::parse_duration)]
    pub min_duration: Duration,
    /// Memory for events, in each process
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = options::parse_buffer)]
    pub buffer: u64,
    /// Whether to wait or to drop events when that runs out
    #[arg(long, value_name = "wait|drop", default_value = "wait", value_parser = options::parse_on_full)]
    pub on_full: OnFull,
    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    /// A line for each stack with its nanoseconds, for flame graph tools
    Folded,
    /// Trace Event JSON, for Perfetto, Chrome and speedscope
    Chrome,
}

/// The two values of `--slowest`. A bad count ends the program as any wrong usage does.
pub fn slowest(values: Option<Vec<String>>) -> Option<(usize, String)> {
    let [count, glob] = <[String; 2]>::try_from(values?).ok()?;
    let Ok(count @ 1..) = count.parse() else {
        let count = luge_format::printable(&count);
        let message = format!("`{count}` is not a count; write `--slowest 5 GLOB`");
        Command::command().error(ErrorKind::InvalidValue, message).exit()
    };
    Some((count, glob))
}
