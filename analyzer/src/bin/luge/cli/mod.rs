//! The command line.

mod build;
mod messages;
mod query;
mod settings;
mod views;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

pub use build::*;
use clap::error::ErrorKind;
use clap::{ArgGroup, Args, CommandFactory, Parser, Subcommand};
use luge_format::options;
pub use messages::*;
pub use query::*;
pub use settings::Settings;
pub use views::*;

/// Where a trace goes unless the user names a file.
pub const DEFAULT_TRACE: &str = "trace.luge";

/// A function tracer for Rust programs in production.
///
/// In a Cargo project, `luge run --release` traces every crate and draws a flame graph. Or put
/// `#[luge::instrument_sled]` on some functions, run the program under `luge record`, and read the
/// trace with `luge report` or `luge flame`. `luge demo` shows the result.
#[derive(Parser)]
#[command(name = "luge", version)]
pub enum Command {
    /// Trace a built-in threaded workload, print its report and draw its flame graph
    Demo {
        /// Where to write `demo.luge` and `demo.svg`
        #[arg(short, long, value_name = "DIR", default_value = "luge-demo")]
        output: PathBuf,
    },
    /// As `cargo build`, with sleds in every crate and luge's runtime; prints the paths of what it built
    #[command(alias = "b", override_usage = "luge build [OPTIONS] [CARGO ARGS]")]
    Build(Build),
    /// As `cargo run`, and record the program, print its report and draw its flame graph
    #[command(alias = "r", override_usage = "luge run [OPTIONS] [CARGO ARGS] [-- PROGRAM ARGS]")]
    Run(Box<Run>),
    /// As `cargo test`, and record the tests, print their report and draw their flame graph
    #[command(
        alias = "t",
        override_usage = "luge test [OPTIONS] [CARGO ARGS] [TESTNAME] [-- HARNESS ARGS]"
    )]
    Test(Box<Run>),
    /// As `cargo bench`, and record the benchmarks, print their report and draw their flame graph
    #[command(override_usage = "luge bench [OPTIONS] [CARGO ARGS] [BENCHNAME] [-- HARNESS ARGS]")]
    Bench(Box<Run>),
    /// Build the runtime for C and C++ programs: `luge.h`, `libluge.a` and `libluge.so`
    Clib {
        /// Where to write them
        #[arg(short, long, value_name = "DIR", default_value = "luge-c")]
        output: PathBuf,
    },
    /// List the functions that can be traced in a program, a library or a live process
    List {
        #[arg(required_unless_present = "Target", conflicts_with = "Target")]
        binary: Option<PathBuf>,
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        filter: ListFilter,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Trace a command and all its descendants, or a live process, into one file
    Record(Record),
    #[command(flatten)]
    Live(Live),
    #[command(flatten)]
    View(View),
    /// Ask a live process, a command or a trace a question, in the query language
    Query(Query),
    /// Print the messages of traces or of a live process, from all channels in order of time
    Log(Log),
    /// Make a trace of what a dead process left in its ring file or core dump
    Recover(Recover),
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

/// Ends the program as any wrong usage does.
pub fn misuse(message: &str) -> ! {
    Command::command().error(ErrorKind::InvalidValue, luge_format::printable(message)).exit()
}

#[derive(Args, Clone, Default)]
pub struct Filter {
    /// Only functions whose whole name matches; `*` spans `::`. Repeatable
    #[arg(long, value_name = "GLOB", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub only: Vec<String>,
    /// Leave out functions that match. Repeatable
    #[arg(long, value_name = "GLOB", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub skip: Vec<String>,
}

/// Which rows `luge list` prints.
#[derive(Args)]
pub struct ListFilter {
    #[command(flatten)]
    pub globs: Filter,
    /// Also list these functions, which have no sleds, and whether each can be probed. Repeatable
    /// [default: all of a program that has no sleds]
    #[arg(long, value_name = "GLOB", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub probe: Vec<String>,
    /// Print one row for all instances of a generic function
    #[arg(long)]
    pub merge_generics: bool,
}

/// The commands that only make sense for a process that listens.
#[derive(Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is only ever one")]
pub enum Live {
    /// List the processes that listen, and what each is recording
    Ps {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Start a live process's flight recorder, or change the filter and budget of its recording
    #[command(mut_group("Target", |group| group.required(true)))]
    Start {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        settings: Settings,
    },
    /// Stop a live process's recording, and undo its patches
    #[command(mut_group("Target", |group| group.required(true)))]
    Stop {
        #[command(flatten)]
        target: Target,
    },
    /// Show what a live process is recording, and at what cost
    #[command(mut_group("Target", |group| group.required(true)))]
    Status {
        #[command(flatten)]
        target: Target,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show a live table of calls per second, time and p99 for each function
    #[command(mut_group("Target", |group| group.required(true)))]
    Top(Top),
    /// List a live process's channels, and switch where their messages also go
    #[command(mut_group("Target", |group| group.required(true)))]
    Channels(Channels),
    /// Copy out what a live process's flight recorder holds
    #[command(mut_group("Target", |group| group.required(true)))]
    Snapshot {
        #[command(flatten)]
        target: Target,
        /// Leave out most calls older than this; counts still cover the whole recording
        #[arg(long, value_name = "DUR", value_parser = options::parse_duration)]
        last: Option<Duration>,
        /// The file to write, or `-` for standard output
        #[arg(short, long, value_name = "FILE", default_value = DEFAULT_TRACE)]
        output: PathBuf,
    },
}

#[derive(Args)]
#[group(skip)]
#[command(group(ArgGroup::new("Target").args(["pid", "socket"])))]
pub struct Target {
    /// A process that has called `luge::listen()`, or has `LUGE_OPTIONS=listen`
    #[arg(short, long)]
    pub pid: Option<u32>,
    /// The socket of one that has `LUGE_OPTIONS=listen=PATH`
    #[arg(long, value_name = "PATH")]
    pub socket: Option<PathBuf>,
    /// Load the runtime into that process by `ptrace`, if it does not listen
    #[arg(long, requires = "pid", conflicts_with = "socket")]
    pub attach: bool,
}

#[derive(Args)]
pub struct Record {
    /// The file to write, or `-` for standard output. `%p`, `%h` and `%t` are process, host, time
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_TRACE)]
    pub output: PathBuf,
    #[command(flatten)]
    pub settings: Settings,
    #[command(flatten)]
    pub target: Target,
    /// How long to record a live process [default: until Ctrl-C]
    #[arg(long = "for", value_name = "DUR", requires = "Target", value_parser = options::parse_duration)]
    pub duration: Option<Duration>,
    /// The program and its arguments
    #[arg(
        value_name = "CMD",
        required_unless_present = "Target",
        conflicts_with_all = ["Target", "attach"],
        trailing_var_arg = true
    )]
    pub command: Vec<OsString>,
}
