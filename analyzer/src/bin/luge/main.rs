//! The `luge` command: a thin layer over `luge_analyzer`, and the launcher of traced programs.

#[cfg(target_os = "linux")]
mod attach;
mod black_box;
#[cfg(target_os = "linux")]
mod build;
mod cli;
mod demo;
mod export;
#[cfg(target_os = "linux")]
mod launching;
#[cfg(target_os = "linux")]
mod live;
mod output;
mod overwrite;
mod private;
#[cfg(target_os = "linux")]
mod probing;
mod query;
mod reading;
#[cfg(target_os = "linux")]
mod record;
#[cfg(target_os = "linux")]
mod runtime_library;
#[cfg(target_os = "linux")]
mod rust_tools;
#[cfg(target_os = "linux")]
mod settings;
#[cfg(target_os = "linux")]
mod sys;
mod viewer;
mod views;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::cli::{Command, View};

type Result<T = (), E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().collect();
    #[cfg(target_os = "linux")]
    if let Some(status) = build::act_for_cargo(&words) {
        return status_or(build::CARGO_FAILED, status).into();
    }
    #[cfg(target_os = "linux")]
    if record::act_as_drain(&words) {
        return ExitCode::SUCCESS;
    }
    #[cfg(target_os = "linux")]
    if let Some(has_attached) = attach::act_as_helper(&words, &live::is_listening) {
        return u8::from(!has_attached).into();
    }
    let words = cli::with_cargo_last(&Command::command(), words);
    let command = Command::parse_from(&words);
    // The check consumes its arguments, so it gets a parse of its own.
    if let Err(refusal) = overwrite::check(Command::parse_from(&words)) {
        return status_or(failure_status(&command), Err(refusal)).into();
    }
    match run(command) {
        Err(error) if output::is_closed_pipe(&*error) => ExitCode::SUCCESS,
        status => status_or(1, status).into(),
    }
}

/// Prints any failure, whose exit status is `failed`.
fn status_or(failed: u8, status: Result<u8>) -> u8 {
    status.inspect_err(|error| output::fail(&**error)).unwrap_or(failed)
}

/// The exit status when luge refuses `command`. A command that passes on a program's status has its own.
fn failure_status(command: &Command) -> u8 {
    match command {
        #[cfg(target_os = "linux")]
        Command::Run(_) | Command::Test(_) | Command::Bench(_) => record::FAILED,
        #[cfg(target_os = "linux")]
        Command::Record(arguments) if !arguments.command.is_empty() => record::FAILED,
        _ => 1,
    }
}

/// Returns the status to exit with.
fn run(command: Command) -> Result<u8> {
    match command {
        Command::Demo { output } => demo::run(&output)?,
        Command::List { binary: Some(binary), filter, json, .. } => {
            views::list(&binary, &filter, json)?
        }
        Command::Log(log) if !log.files.is_empty() => black_box::log(&log, &log.files)?,
        Command::Query(arguments) => return query::run(arguments),
        Command::Recover(arguments) => black_box::recover(arguments)?,
        Command::View(View::Stacks { ref traces, .. }) if traces.files.is_empty() => {
            return run_with_processes(command);
        }
        Command::View(View::View(ref arguments)) if arguments.traces.files.is_empty() => {
            return run_with_processes(command);
        }
        Command::View(view) => match view {
            View::View(arguments) => viewer::run(&arguments, None)?,
            View::Report(arguments) => views::report(&arguments)?,
            View::Tree(arguments) => views::tree(&arguments)?,
            View::Stacks { traces, json, .. } => views::stacks(&traces, json)?,
            View::Flame(arguments) => views::flame(&arguments, &[])?,
            View::Diff(arguments) => return views::diff(&arguments),
            View::Export { traces, to, output, counters: true } => {
                export::counters(&traces, to, &output)?
            }
            View::Export { traces, to, output, .. } => export::run(&traces, to, &output)?,
        },
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "luge", &mut script);
            output::write_bytes("-".as_ref(), &[], &script)?;
        }
        other => return run_with_processes(other),
    }
    Ok(0)
}

/// Runs the commands that build, start or reach a process.
#[cfg(target_os = "linux")]
fn run_with_processes(command: Command) -> Result<u8> {
    let failed = failure_status(&command);
    match command {
        Command::Build(arguments) => Ok(status_or(failed, build::build(arguments))),
        Command::Run(arguments) => Ok(status_or(failed, build::run("run", *arguments))),
        Command::Test(arguments) => Ok(status_or(failed, build::run("test", *arguments))),
        Command::Bench(arguments) => Ok(status_or(failed, build::run("bench", *arguments))),
        Command::Record(live) if live.command.is_empty() => live::record(live).map(|()| 0),
        Command::Record(arguments) => Ok(status_or(failed, record::run(arguments))),
        Command::Clib { output } => build::clib(&output).map(|()| 0),
        Command::List { target, filter, json, .. } => {
            live::list(&target, &filter, json).map(|()| 0)
        }
        Command::View(View::Stacks { target, traces, json }) => {
            live::stacks(&target, traces, json).map(|()| 0)
        }
        Command::View(View::View(arguments)) => live::view(arguments).map(|()| 0),
        Command::Live(command) => live::run(command).map(|()| 0),
        Command::Log(arguments) => live::log(&arguments).map(|()| 0),
        _ => unreachable!("`run` has the other commands"),
    }
}

#[cfg(not(target_os = "linux"))]
fn run_with_processes(_: Command) -> Result<u8> {
    Err("processes can be traced only on Linux".into())
}
