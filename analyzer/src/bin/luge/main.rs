//! The `luge` command: a thin layer over `luge_analyzer`, and the launcher of traced programs.

mod cli;
mod demo;
mod output;
#[cfg(target_os = "linux")]
mod record;
mod views;

use std::process::ExitCode;

use clap::Parser;

use crate::cli::Command;

type Result<T = (), E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

/// The status of `luge record` when luge failed, and not the command.
const RECORD_FAILED: u8 = 125;

/// The demo links the runtime in. With `LUGE_OPTIONS` exported, `luge report` would otherwise
/// start by overwriting the very trace that it is to read.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
#[used]
#[unsafe(link_section = ".init_array.00200")]
static IGNORE_ENVIRONMENT: extern "C" fn() = luge::__private::ignore_environment;

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Demo { output } => demo::run(&output),
        Command::List { binary, filter, json } => views::list(&binary, &filter, json),
        Command::Record(record) => return launch(record),
        Command::Report { traces, json } => views::report(&traces, json),
        Command::Tree { traces, slowest, json } => {
            views::tree(&traces, cli::slowest(slowest), json)
        }
        Command::Flame { traces, output, title } => views::flame(&traces, &output, title),
        Command::Export { traces, to, output } => views::export(&traces, to, &output),
    };
    match result {
        Err(error) if !output::is_closed_pipe(&*error) => {
            output::tell("error: ", error);
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn launch(arguments: cli::Record) -> ExitCode {
    #[cfg(target_os = "linux")]
    let status = record::run(arguments);
    #[cfg(not(target_os = "linux"))]
    let status = Err::<u8, _>((arguments, "recording needs x86-64 Linux").1);
    status.inspect_err(|error| output::tell("error: ", error)).unwrap_or(RECORD_FAILED).into()
}
