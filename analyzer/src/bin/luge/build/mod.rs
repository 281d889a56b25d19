//! `luge build` and `luge run`: Cargo, with this program standing in front of `rustc`.

mod cargo;
mod runtime;
mod toolchain;
pub mod wrapper;

use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::process::Command;

use luge_format::filter::Glob;
use luge_format::options::OnFull;
pub use runtime::clib;

use self::cargo::Cargo;
use self::runtime::Recipe;
use self::wrapper::{HOST_UNITS, KEY_VARIABLE, PLAN_VARIABLE, Plan};
use crate::cli::{self, Flame, Report, Traces};
use crate::{Result, output, record, settings, views};

/// The report of `luge run` has so many functions.
const REPORTED: usize = 25;

struct Project {
    cargo: Cargo,
    layout: cargo::Layout,
    plan: Plan,
    wrapper: PathBuf,
}

impl Project {
    fn new(cli::Build { crates, min_instructions, cargo }: cli::Build) -> Result<Self> {
        let cargo = Cargo::new(cargo);
        let (layout, config) = (cargo.layout()?, cargo.config()?);
        let host = toolchain::check(&cargo, &config)?;
        let recipe = Recipe::new(layout.folder.join("runtime"), &cargo, &config)?;
        let plan = Plan { crates, min_instructions, wrapper: config.wrapper(), host, recipe };
        if !plan.recipe.folder.exists() {
            output::tell(
                "",
                "the first build also compiles luge's runtime, unless the project has it",
            );
        }
        let wrapper = wrapper::install(&layout.folder)
            .map_err(|cause| output::cannot_write(&layout.folder, &cause))?;
        Ok(Self { cargo, layout, plan, wrapper })
    }

    /// Cargo's `subcommand`, with `arguments` after our own.
    fn command(&self, subcommand: &str, arguments: &[std::ffi::OsString]) -> Result<Command> {
        let Self { cargo, layout, plan, wrapper } = self;
        let mut command = cargo.command(subcommand);
        command.arg("--target-dir").arg(&layout.folder);
        for profile in ["dev", "release"] {
            command.arg(format!(
                "--config=profile.{profile}.build-override.codegen-units={HOST_UNITS}"
            ));
        }
        let key = (runtime::version(), &plan.crates, plan.min_instructions, &cargo.toolchain);
        command
            .args(arguments)
            .envs(layout.build_folder.iter().map(|it| ("CARGO_BUILD_BUILD_DIR", it)))
            .env("RUSTC_WRAPPER", wrapper)
            .env(PLAN_VARIABLE, serde_json::to_string(plan)?)
            .env(KEY_VARIABLE, rustc_hash::FxBuildHasher.hash_one(key).to_string());
        Ok(command)
    }

    /// Returns Cargo's status.
    fn build(&self) -> Result<u8> {
        let status =
            record::spawn(&mut self.command("build", self.cargo.own_arguments())?)?.wait()?;
        if status.success() {
            let names = self.layout.crate_names();
            for text in &self.plan.crates {
                let glob = Glob::new(&text.replace('-', "_"));
                if !names.iter().any(|name| glob.matches(name)) {
                    return Err(format!(
                        "`--crates {text}` matches no crate; `cargo tree` lists them"
                    )
                    .into());
                }
            }
        }
        Ok(record::as_a_shell_has_it(status))
    }
}

/// Returns the status to exit with.
pub fn build(arguments: cli::Build) -> Result<u8> {
    let project = Project::new(arguments)?;
    if project.cargo.own_arguments().len() < project.cargo.arguments.len() {
        cli::misuse(
            "what follows `--` is for a program, and `luge build` runs none; use `luge run`",
        );
    }
    let status = project.build()?;
    if status == 0 {
        let folder = project.layout.folder.display();
        output::tell(
            "",
            format_args!(
                "built under `{folder}`; trace a program there with `luge record -- PROGRAM`"
            ),
        );
    }
    Ok(status)
}

/// Returns the status to exit with.
pub fn run(cli::Run { build, output, flame, settings }: cli::Run) -> Result<u8> {
    if output == Path::new("-") || flame == Path::new("-") {
        cli::misuse("the report takes standard output; name a file");
    }
    let (options, project) =
        (settings::resolve_stream(settings, OnFull::Wait)?, Project::new(build)?);
    // First, so that no build script is recorded.
    if let status @ 1.. = project.build()? {
        return Ok(status);
    }
    let mut command = project.command("run", &project.cargo.arguments)?;
    let recorded = record::command(&mut command, options, &output)?;
    let Some(trace) = recorded.trace else { return Ok(recorded.status) };
    let traces = || Traces { files: vec![trace.clone()], ..Traces::default() };
    let shown = views::report(&Report {
        traces: traces(),
        top: REPORTED.try_into().ok(),
        ..Report::default()
    });
    shown.or_else(|error| if output::is_closed_pipe(&*error) { Ok(()) } else { Err(error) })?;
    if let Err(error) = views::flame(&Flame { traces: traces(), output: flame, ..Flame::default() })
    {
        output::fail(&*error);
        return Ok(if recorded.status == 0 { record::FAILED } else { recorded.status });
    }
    Ok(recorded.status)
}
