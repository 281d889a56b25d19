//! A Cargo project, made ready for one command.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::process::Command;

use super::graph::{Graph, Refusal, Unit};
use super::plan::{self, Plan};
use super::wrapper::{self, KEY_VARIABLE, PLAN_VARIABLE};
use crate::rust_tools::cargo::{Cargo, Layout};
use crate::rust_tools::config::Config;
use crate::rust_tools::runtime::{Platform, Recipe};
use crate::rust_tools::sources;
use crate::rust_tools::toolchain::{Toolchain, can_record};
use crate::{Result, cli, output};

pub struct Project {
    pub cargo: Cargo,
    pub config: Config,
    pub layout: Layout,
    pub graph: Graph,
    /// The triples of the programs that can be recorded.
    pub targets: BTreeSet<String>,
    subcommand: &'static str,
    plan: Plan,
    plan_file: tempfile::TempPath,
    /// Differs between two builds unless they give the same functions sleds.
    key: u64,
}

/// The triples that the `graph`'s roots are for, as far as their programs can be recorded.
fn recordable_targets(graph: &Graph, host: &str) -> Result<BTreeSet<String>> {
    let target_of =
        |&root: &usize| graph.units[root].platform.as_deref().unwrap_or(host).to_owned();
    let (targets, others): (BTreeSet<_>, _) =
        graph.roots.iter().map(target_of).partition(|target| can_record(target));
    match others.first() {
        Some(target) if targets.is_empty() => Err(format!(
            "luge records only on x86-64 and AArch64 Linux, and the target is `{target}`; choose another with \
             `--target`"
        )
        .into()),
        _ => Ok(targets),
    }
}

impl Project {
    /// Checks all that can be checked without building. Cargo may refuse the command.
    pub fn new(subcommand: &'static str, arguments: cli::Build) -> Result<Result<Self, Refusal>> {
        let cli::Build { crates, min_instructions, cargo } = arguments;
        let cargo = Cargo::new(cargo);
        let (graph, surroundings) = std::thread::scope(|scope| {
            let graph = scope.spawn(|| Graph::of(&cargo, subcommand));
            let surroundings = Config::of(&cargo).and_then(|config| {
                let toolchain = Toolchain::find(&cargo, &config)?;
                toolchain.check_sleds(&cargo).map(|()| (config, toolchain))
            });
            (graph.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), surroundings)
        });
        let graph = match graph? {
            Ok(graph) => graph,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let ((config, toolchain), layout) = (surroundings?, cargo.layout()?);
        let host = toolchain.host().to_owned();
        let targets = recordable_targets(&graph, &host)?;
        let (with_sleds, choice) =
            plan::choose(&graph, &layout.members, &crates, min_instructions)?;
        let with_all_sleds = plan::crates_with_code_of(&graph, &choice.crates_of_any_size);
        let is_stable = toolchain.is_stable();
        let mut recipe = Recipe::new(toolchain, layout.folder.join("runtime"), &cargo, &config)?;
        recipe.builds_standard_library = graph.units.iter().any(|unit| unit.is_std);
        let plan = Plan { with_sleds, with_all_sleds, choice, host, is_stable, recipe };

        let cannot_write = |cause| output::cannot_write(&layout.folder, &cause);
        std::fs::create_dir_all(&layout.folder).map_err(cannot_write)?;
        let plan_file = tempfile::NamedTempFile::new_in(&layout.folder).map_err(cannot_write)?;
        serde_json::to_writer(std::io::BufWriter::new(&plan_file), &plan)?;
        let plan_file = plan_file.into_temp_path();
        let version = (env!("CARGO_PKG_VERSION"), sources::version());
        let key = rustc_hash::FxBuildHasher.hash_one((version, crates, min_instructions));
        Ok(Ok(Self { cargo, config, layout, graph, targets, subcommand, plan, plan_file, key }))
    }

    /// Compiles the runtime if a program needs it and the cache lacks it. The wrapper would too, but could
    /// show no progress.
    pub fn prepare_runtime(&self) -> Result {
        let Self { graph, plan, .. } = self;
        let with_runtime = graph.users_of(Unit::is_runtime);
        let mut targets = BTreeSet::new();
        for &index in graph.program_units(&graph.roots).difference(&with_runtime) {
            let unit = &graph.units[index];
            let target = unit.platform.as_deref().unwrap_or(&plan.host);
            if unit.is_linked() && can_record(target) {
                targets.insert(target);
            }
        }
        if self.config.may_change_sysroot() {
            if !targets.is_empty() && !self.layout.folder.join("wrappers").exists() {
                let message =
                    "the first link also compiles luge's runtime, for your standard library";
                output::note(message);
            }
            return Ok(());
        }
        for target in targets {
            plan.recipe.find_or_build(&Platform { target: target.into(), sysroot: None }, false)?;
        }
        Ok(())
    }

    /// Cargo's command, with the user's arguments for Cargo itself.
    pub fn command(&self) -> Result<Command> {
        let Layout { folder, build_folder, .. } = &self.layout;
        let wrapper =
            wrapper::install(folder).map_err(|cause| output::cannot_write(folder, &cause))?;
        let mut command = self.cargo.command(self.subcommand);
        command.arg("--target-dir").arg(folder).args(&self.cargo.arguments);
        if let Some(folder) = build_folder {
            command.env("CARGO_BUILD_BUILD_DIR", folder);
        }
        command.env("RUSTC_WRAPPER", wrapper).env_remove(luge_format::options::VARIABLE);
        command.env(PLAN_VARIABLE, &self.plan_file).env(KEY_VARIABLE, self.key.to_string());
        for name in plan::build_only_crates(&self.graph) {
            command.env(wrapper::build_only_variable(&name), "1");
        }
        Ok(command)
    }
}
