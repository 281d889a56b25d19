//! `luge run`, `luge test` and `luge bench`: Cargo's command, recorded, and then a report and a graph.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use luge_analyzer::{Error, Processor, Report};
use luge_format::binary::Binary;
use luge_format::options::{OnFull, VARIABLE};

use super::project::Project;
use super::runner::Runner;
use crate::cli::{self, Flame, Traces};
use crate::private::OutputKind;
use crate::reading::{self, Sources};
use crate::record::{self, Recording};
use crate::rust_tools::cargo::values;
use crate::{Result, output, settings, views};

/// The report has so many functions.
const REPORTED: usize = 25;
/// Where Criterion keeps its results, which each run is compared with.
const CRITERION_VARIABLE: &str = "CRITERION_HOME";

/// Refuses an option of `cargo test` or `cargo bench` that `luge run` was given.
fn refuse_tests(cargo_words: &[OsString]) {
    let own = cargo_words.split(|word| word == "--").next().unwrap_or_default();
    let has = |flag| own.iter().any(|word| word == flag) || !values(own, flag).is_empty();
    for (command, flags) in
        [("bench", &["--bench", "--benches"][..]), ("test", &["--test", "--tests", "--lib"])]
    {
        let Some(flag) = flags.iter().find(|flag| has(flag)) else { continue };
        let mut typed =
            Vec::from_iter(std::env::args_os().skip(1).map(|it| it.display().to_string()));
        if let Some(name) = typed.iter_mut().find(|word| ["run", "r"].contains(&word.as_str())) {
            *name = command.into();
        }
        // Benchmarks are optimised anyway, and Cargo refuses the flag for them.
        typed.retain(|word| command != "bench" || !["--release", "-r"].contains(&word.as_str()));
        let typed = shlex::try_join(typed.iter().map(String::as_str)).unwrap_or_default();
        cli::misuse(&format!("`luge run` takes no `{flag}`; use `luge {typed}`"));
    }
}

/// Whether luge's runtime is linked into the program at `path`.
fn has_runtime(path: &Path) -> bool {
    let mut found = false;
    if let Some(mut binary) = std::fs::File::open(path).ok().and_then(Binary::new) {
        binary
            .symbols(&mut |symbol| found |= memchr::memmem::find(symbol.name, b"4luge").is_some());
    }
    found
}

/// Why no process had a function to trace, though Cargo has run `program` through `runner`.
fn explain_silence(program: &Path, runner: &Runner, has_runtime_started: bool) -> String {
    let name = program.display();
    let cause = if has_runtime_started {
        "no function of the program has sleds. Choose more with `--crates`, or a lower \
         `--min-instructions`"
            .into()
    } else if !program.exists() {
        "only documentation tests ran, which `rustdoc` builds without luge. Trace the same code as a \
         test or an example"
            .into()
    } else if !has_runtime(program) {
        format!("`{name}` is `no_std`, and luge's runtime needs the standard library")
    } else if let Some(runner) = runner.own() {
        format!(
            "Cargo's runner `{runner}` did not start the program on this machine with `{VARIABLE}` in \
             its environment. Have it pass that variable on"
        )
    } else if let Some(processor) = Processor::of_file(program).filter(|it| it.is_foreign()) {
        let processor = processor.name();
        format!(
            "`{name}` is for {processor}. Give Cargo a runner for its target, such as `qemu-{processor}`"
        )
    } else {
        format!("`{name}` ended before its `main` could start, or has privileges that luge lacks")
    };
    format!("nothing was traced: {cause}")
}

/// The variables that undo what luge has set in the environment of `cargo`, and that start a recording.
fn program_variables(
    cargo: &Command,
    project: &Project,
    recording: &Recording,
) -> Vec<(OsString, Option<OsString>)> {
    let mut variables =
        Vec::from_iter(cargo.get_envs().map(|(name, _)| (name.into(), std::env::var_os(name))));
    variables.extend(recording.variables().into_iter().map(|(name, value)| (name, Some(value))));
    // Tracing changes the times, so `cargo bench` must not take them for its baseline.
    if std::env::var_os(CRITERION_VARIABLE).is_none() {
        let folder = project.layout.folder.join("criterion");
        variables.push((CRITERION_VARIABLE.into(), Some(folder.into())));
    }
    variables
}

/// Prints the report of `trace` on standard error, and draws its graph.
fn show(trace: PathBuf, flame: PathBuf, merge_generics: bool) -> Result {
    let mut traces = Traces { files: vec![trace.clone()], ..Traces::default() };
    traces.reading.merge_generics = merge_generics;
    // The report ranks functions as the graph does.
    let whole = reading::open(&traces.files, &traces.reading, Sources::Unused)?;
    let mut report = Report::of(&whole.for_graph())?;
    report.keep_first(REPORTED);
    report.health.warnings.iter().for_each(output::warn);
    output::print_on_stderr(&report);
    let flame = Flame { traces, output: flame, ..Flame::default() };
    match views::flame(&flame, &report.health.warnings) {
        Err(error) if matches!(error.downcast_ref(), Some(Error::NoCalls)) => {
            output::warn(format_args!("no flame graph was drawn: {error}"));
        }
        drawn => drawn?,
    }
    let name = trace.to_string_lossy();
    let name = shlex::try_quote(&name).unwrap_or_default();
    output::note(format_args!("explore the trace with `luge view {name}`"));
    Ok(())
}

/// Runs Cargo's `subcommand`, and returns the status to exit with.
pub fn run(subcommand: &'static str, arguments: cli::Run) -> Result<u8> {
    let cli::Run { build, output, flame, merge_generics, settings } = arguments;
    if output == Path::new("-") || flame == Path::new("-") {
        cli::misuse("standard output is the program's own; name a file");
    }
    // A long run must not end in an error that could be known now.
    OutputKind::of(&flame).map_err(|cause| output::cannot_write(&flame, &cause))?;
    if subcommand == "run" {
        refuse_tests(&build.cargo);
    }
    let options = settings::resolve_stream(settings, OnFull::Wait)?;
    let project = match Project::new(subcommand, build)? {
        Ok(project) => project,
        Err(refusal) => {
            if refusal.message.contains("a bin target must be available") {
                let choices = "`luge test`, `luge bench` or `luge run --example NAME`";
                output::note(format_args!("a library is traced with {choices}"));
            }
            return Ok(refusal.status);
        }
    };
    let is_foreign =
        |target: &&String| Processor::of_target(target).is_some_and(Processor::is_foreign);
    if let Some(target) = project.targets.iter().find(is_foreign)
        && !options.probes.is_empty()
    {
        return Err(format!(
            "`--probe` needs a `luge` that runs on the processor of `{target}`. Make the program with \
             `luge build`, and use `luge record --probe` on such a machine"
        )
        .into());
    }
    project.prepare_runtime()?;

    let (mut command, mut runners) = (project.command()?, Vec::new());
    let recording = Recording::prepare(options, &output, None)?;
    for target in &project.targets {
        let own = project.config.runner(&project.cargo, target)?;
        let as_list = project.config.has_runner_list(target);
        let runner = Runner::install(&mut command, target, own, as_list)?;
        runner.prepare(program_variables(&command, &project, &recording), subcommand == "run")?;
        runners.push(runner);
    }
    let recorded = recording.run(command.args(&project.cargo.trailing))?;

    let mut programs = Vec::new();
    for runner in &runners {
        programs.extend(runner.programs().into_iter().map(|program| (program, runner)));
    }
    // Documentation tests run last. If no program ran, Cargo has said why or was asked to run none.
    let Some((program, runner)) = programs.first() else { return Ok(recorded.status) };
    let status = recorded.complain(|has_started| explain_silence(program, runner, has_started));
    // What has gone into a pipe or a device cannot be read back.
    let trace =
        recorded.trace.filter(|trace| matches!(OutputKind::of(trace), Ok(OutputKind::File(_))));
    if let Some(Err(error)) = trace.map(|trace| show(trace, flame, merge_generics)) {
        output::fail(&*error);
        return Ok(if status == 0 { record::FAILED } else { status });
    }
    Ok(status)
}
