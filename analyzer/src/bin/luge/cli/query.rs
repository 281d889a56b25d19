//! The commands that ask questions.

use std::ffi::OsString;
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use luge_format::Budget;
use luge_format::import::Import;
use luge_format::options::{parse_budget, parse_duration};

use super::Target;

#[derive(Args)]
#[command(
    override_usage = "luge query [OPTIONS] (PROGRAM | -f FILE) (-p PID | TRACE... | -- CMD...)",
    after_help = "Example:\n  luge query -p PID 'return:app::* /duration > 1ms/ { @[func] = quantize(duration); }'"
)]
pub struct Query {
    /// The program, unless `-f` gives it; then any traces to read as one
    #[arg(value_name = "PROGRAM|TRACE", required_unless_present = "file")]
    pub words: Vec<OsString>,
    /// Read the program from this file, or `-` for standard input
    #[arg(short, long)]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub target: Target,
    /// How long to ask a process or a command [default: until Ctrl-C, `exit()` or its end]
    #[arg(long = "for", value_name = "DUR", value_parser = parse_duration)]
    pub duration: Option<Duration>,
    /// The most of a thread's time that the query may take; hotter functions are unpatched
    /// [default: 5 for a process, 100 for a command]
    #[arg(long, value_name = "PERCENT", value_parser = parse_budget)]
    pub budget: Option<Budget>,
    /// Also offer this function of a shared library to the probes, as `luge record` takes it. Repeatable
    #[arg(long, value_name = "SYMBOL", value_parser = Import::parse)]
    pub import: Vec<Import>,
    /// Also offer these functions, which have no sleds, as `luge record` takes them. Repeatable
    #[arg(long, value_name = "GLOB", value_parser = Import::parse_probe)]
    pub probe: Vec<Import>,
    /// And those that this file has as `import` or `probe`
    #[arg(long, value_name = "FILE.toml")]
    pub config: Option<PathBuf>,
    /// Also draw the aggregate that has `stack` as a key
    #[arg(long, value_name = "SVG")]
    pub flame: Option<PathBuf>,
    /// Give the command a flight recorder, which `snapshot()` saves here
    #[arg(long, value_name = "DIR", requires = "command")]
    pub snapshot_dir: Option<PathBuf>,
    /// The program that wrote XRay's logs, for the names of their functions
    #[arg(long, value_name = "BINARY", conflicts_with_all = ["Target", "command"])]
    pub instr_map: Option<PathBuf>,
    /// The unstripped build of a program or library that was recorded stripped. Repeatable
    #[arg(long, value_name = "BINARY", conflicts_with_all = ["Target", "command"])]
    pub symbols: Vec<PathBuf>,
    /// In traces, take all instances of a generic function as one function
    #[arg(long, conflicts_with_all = ["Target", "command"])]
    pub merge_generics: bool,
    /// Print a line of JSON for each output, and a last one with the aggregates
    #[arg(long)]
    pub json: bool,
    /// A command to run and ask, with its arguments
    #[arg(value_name = "CMD", last = true, conflicts_with = "Target")]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Top {
    #[command(flatten)]
    pub target: Target,
    /// Only functions whose whole name matches. Repeatable
    #[arg(long, value_name = "GLOB", default_value = "*")]
    pub only: Vec<String>,
    /// Also this function of a shared library, or a glob of them. Repeatable
    #[arg(long, value_name = "SYMBOL", value_parser = Import::parse)]
    pub import: Vec<Import>,
    /// Also these functions, which have no sleds. Repeatable
    #[arg(long, value_name = "GLOB", value_parser = Import::parse_probe)]
    pub probe: Vec<Import>,
    /// How long each table covers
    #[arg(long, value_name = "DUR", default_value = "1s", value_parser = parse_duration)]
    pub interval: Duration,
    /// End after so many tables [default: at Ctrl-C]
    #[arg(short = 'n', long, value_name = "N")]
    pub count: Option<NonZero<u32>>,
    /// End after this long
    #[arg(long = "for", value_name = "DUR", value_parser = parse_duration)]
    pub duration: Option<Duration>,
    /// The most of a thread's time that it may take; hotter functions are unpatched
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = parse_budget)]
    pub budget: Budget,
    /// Print a line of JSON for each table
    #[arg(long)]
    pub json: bool,
}
