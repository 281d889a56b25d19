//! The commands for messages, and for what a dead process left.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use clap::Args;
use luge_analyzer::{Level, LogFilter, Selection};
use luge_format::message::{Route, Rule};
use luge_format::options::parse_duration;

use super::Target;

#[derive(Args)]
pub struct Log {
    /// Traces, ring files or core dumps, to read as one; `-` is standard input
    #[arg(value_name = "FILE", required_unless_present = "Target", conflicts_with = "Target")]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub target: Target,
    /// Go on printing a live process's messages as they come
    #[arg(short, long, requires = "Target", conflicts_with_all = ["files", "process", "thread", "since", "until"])]
    pub follow: bool,
    /// Only channels whose name matches. Repeatable
    #[arg(long, value_name = "GLOB")]
    channel: Vec<String>,
    /// Only messages that matter at least this much
    #[arg(long, value_name = "error|warn|info|debug|trace")]
    level: Option<Level>,
    /// Only processes with this id, or whose program's name matches. Repeatable
    #[arg(long, value_name = "PID|GLOB")]
    process: Vec<String>,
    /// Only threads with this id, or whose name matches. Repeatable
    #[arg(long, value_name = "TID|GLOB")]
    thread: Vec<String>,
    /// Only from this time, as in 2026-01-31T09:00:00Z, or from this long after the trace began
    #[arg(long, value_name = "TIME|DUR", value_parser = moment)]
    since: Option<Moment>,
    /// Only until then
    #[arg(long, value_name = "TIME|DUR", value_parser = moment)]
    until: Option<Moment>,
    /// Only from this long before the end
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    last: Option<Duration>,
    /// Print JSON; with `--follow`, a line of it for each batch
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Channels {
    #[command(flatten)]
    pub target: Target,
    /// Have it print those messages to its standard error; `:off` ends that. Repeatable
    #[arg(long, value_name = "GLOB[:LEVEL]", value_parser = |it: &str| Rule::parse(Route::Print, it))]
    pub print: Vec<Rule>,
    /// Have a thread of its own append them to a file
    #[arg(long, value_name = "GLOB[:LEVEL]>FILE", value_parser = |it: &str| Rule::parse(Route::Copy, it))]
    pub copy: Option<Rule>,
    /// Have that thread pass them to the `log` crate. Repeatable
    #[arg(long, value_name = "GLOB[:LEVEL]", value_parser = |it: &str| Rule::parse(Route::Forward, it))]
    pub forward: Vec<Rule>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Recover {
    /// A ring file, or a core dump from the kernel or `gcore`; `-` is standard input
    #[arg(value_name = "CORE|RINGFILE")]
    pub file: PathBuf,
    /// The trace to write, or `-` for standard output
    #[arg(short, long, value_name = "FILE", default_value = super::DEFAULT_TRACE)]
    pub output: PathBuf,
    /// Print what was found as JSON
    #[arg(long)]
    pub json: bool,
    /// How many threads to search with [default: one for each processor]
    #[arg(short, long, value_name = "N")]
    pub jobs: Option<NonZero<u8>>,
}

#[derive(Clone, Copy)]
enum Moment {
    After(Duration),
    At(SystemTime),
}

fn moment(text: &str) -> Result<Moment, String> {
    let at = |_| humantime::parse_rfc3339_weak(text).map(Moment::At);
    parse_duration(text).map(Moment::After).or_else(at).map_err(|_| {
        "give a time in UTC, such as `2026-01-31T09:00:00Z`, or a duration, such as `2s`".into()
    })
}

impl Log {
    pub fn filters(&self) -> (Selection, LogFilter) {
        let mut selection = self.process.iter().fold(Selection::default(), Selection::process);
        selection = self.thread.iter().fold(selection, Selection::thread);
        let mut filter = self.channel.iter().fold(LogFilter::default(), LogFilter::channel);
        filter = self.level.into_iter().fold(filter, LogFilter::level);
        filter = self.last.into_iter().fold(filter, LogFilter::last);
        match self.since {
            Some(Moment::After(time)) => selection = selection.since(time),
            Some(Moment::At(time)) => filter = filter.since(time),
            None => {}
        }
        match self.until {
            Some(Moment::After(time)) => selection = selection.until(time),
            Some(Moment::At(time)) => filter = filter.until(time),
            None => {}
        }
        (selection, filter)
    }
}
