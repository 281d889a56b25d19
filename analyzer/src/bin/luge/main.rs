//! The `luge` command: a thin layer over `luge_analyzer`, and the launcher of traced programs.

mod black_box;
#[cfg(target_os = "linux")]
mod build;
mod cli;
mod demo;
mod export;
#[cfg(target_os = "linux")]
mod live;
mod output;
mod overwrite;
mod private;
mod query;
mod reading;
#[cfg(target_os = "linux")]
mod record;
#[cfg(target_os = "linux")]
mod settings;
#[cfg(target_os = "linux")]
mod sys;
mod views;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::cli::{Command, View};

type Result<T = (), E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

/// Tells of a failure, and exits with `failed` for it.
#[cfg(target_os = "linux")]
fn status_or(failed: u8, status: Result<u8>) -> ExitCode {
    status.inspect_err(|error| output::fail(&**error)).unwrap_or(failed).into()
}

/// The exit status when luge refuses `command`. One that passes on a program's status has its own.
fn failure_status(command: &Command) -> ExitCode {
    match command {
        #[cfg(target_os = "linux")]
        Command::Run(_) | Command::Test(_) | Command::Bench(_) => record::FAILED.into(),
        #[cfg(target_os = "linux")]
        Command::Record(arguments) if !arguments.command.is_empty() => record::FAILED.into(),
        _ => ExitCode::FAILURE,
    }
}

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().collect();
    #[cfg(target_os = "linux")]
    if let Some(status) = build::act_for_cargo(&words) {
        return status_or(build::CARGO_FAILED, status);
    }
    let words = cli::with_cargo_last(&Command::command(), words);
    let command = Command::parse_from(&words);
    // The check consumes its arguments, so it gets a parse of its own.
    if let Err(refusal) = overwrite::check(Command::parse_from(&words)) {
        output::fail(&*refusal);
        return failure_status(&command);
    }
    let result = match command {
        #[cfg(target_os = "linux")]
        Command::Build(arguments) => return status_or(1, build::build(arguments)),
        #[cfg(target_os = "linux")]
        Command::Run(arguments) => return status_or(record::FAILED, build::run("run", *arguments)),
        #[cfg(target_os = "linux")]
        Command::Test(arguments) => {
            return status_or(record::FAILED, build::run("test", *arguments));
        }
        #[cfg(target_os = "linux")]
        Command::Bench(arguments) => {
            return status_or(record::FAILED, build::run("bench", *arguments));
        }
        #[cfg(target_os = "linux")]
        Command::Clib { output } => build::clib(&output),
        Command::Demo { output } => demo::run(&output),
        Command::List { binary: Some(binary), filter, json, .. } => {
            views::list(&binary, &filter, json)
        }
        #[cfg(target_os = "linux")]
        Command::List { target, filter, json, .. } => live::list(&target, &filter, json),
        #[cfg(target_os = "linux")]
        Command::Record(arguments) if arguments.command.is_empty() => live::record(arguments),
        #[cfg(target_os = "linux")]
        Command::Record(arguments) => return status_or(record::FAILED, record::run(arguments)),
        #[cfg(target_os = "linux")]
        Command::Live(command) => live::run(command),
        Command::Log(arguments) if !arguments.files.is_empty() => {
            black_box::log(&arguments, &arguments.files)
        }
        #[cfg(target_os = "linux")]
        Command::Log(arguments) => live::log(&arguments),
        Command::Query(arguments) => match query::run(arguments) {
            Ok(status) => return status.into(),
            Err(error) => Err(error),
        },
        Command::Recover(arguments) => black_box::recover(arguments),
        #[cfg(not(target_os = "linux"))]
        Command::List { .. }
        | Command::Log(_)
        | Command::Record(_)
        | Command::Live(_)
        | Command::Build(_)
        | Command::Run(_)
        | Command::Test(_)
        | Command::Bench(_)
        | Command::Clib { .. } => Err("processes can be traced only on Linux".into()),
        Command::View(View::Report(arguments)) => views::report(&arguments),
        Command::View(View::Tree(arguments)) => views::tree(&arguments),
        Command::View(View::Stacks { traces, json }) => views::stacks(&traces, json),
        Command::View(View::Flame(arguments)) => views::flame(&arguments, &[]),
        Command::View(View::Diff(arguments)) => match views::diff(&arguments) {
            Ok(status) => return status,
            Err(error) => Err(error),
        },
        Command::View(View::Export { traces, to, output, counters: true }) => {
            export::counters(&traces, to, &output)
        }
        Command::View(View::Export { traces, to, output, .. }) => export::run(&traces, to, &output),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "luge", &mut script);
            output::write_file("-".as_ref(), &[], |out| {
                Ok(out.write_all(&script).and_then(|()| out.flush())?)
            })
        }
    };
    match result {
        Err(error) if !output::is_closed_pipe(&*error) => {
            output::fail(&*error);
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
