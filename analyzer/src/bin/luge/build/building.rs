//! `luge build`: builds, and prints the paths of what it built.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Stdio;

use serde::Deserialize;

use super::graph::{Graph, Target};
use super::project::Project;
use crate::rust_tools::cargo::{remove_values, values};
use crate::{Result, cli, launching, output};

/// Cargo's message about a crate that it has compiled.
#[derive(Deserialize)]
struct Artifact {
    package_id: String,
    target: Target,
    filenames: Vec<PathBuf>,
    executable: Option<PathBuf>,
}

/// The files of `artifact`, if the command asked for that crate.
fn wanted_files(artifact: Artifact, graph: &Graph) -> Vec<PathBuf> {
    let mut roots = graph.roots.iter().map(|&root| &graph.units[root]);
    if !roots.any(|it| it.package_id == artifact.package_id && it.target == artifact.target) {
        return Vec::new();
    }
    let mut files = artifact.executable.map_or(artifact.filenames, |program| vec![program]);
    files.retain(|file| file.extension().is_none_or(|extension| extension != "rmeta"));
    files
}

/// Returns the status to exit with.
pub fn build(arguments: cli::Build) -> Result<u8> {
    if arguments.cargo.iter().any(|word| word == "--") {
        cli::misuse(
            "what follows `--` is for a program, and `luge build` runs none; use `luge run`",
        );
    }
    let mut project = match Project::new("build", arguments)? {
        Ok(project) => project,
        Err(refusal) => return Ok(refusal.status),
    };
    project.prepare_runtime()?;
    let formats = values(&project.cargo.arguments, "--message-format").concat().to_lowercase();
    if formats.contains("json") {
        // Cargo's own messages have the paths.
        return Ok(launching::shell_status(launching::spawn(&mut project.command()?)?.wait()?));
    }

    remove_values(&mut project.cargo.arguments, "--message-format", |_| true);
    let mut command = project.command()?;
    command.arg("--message-format=json-render-diagnostics").stdout(Stdio::piped());
    command.args((formats == "short").then_some("--message-format=json-diagnostic-short"));
    let (mut cargo, mut files) = (launching::spawn(&mut command)?, Vec::new());
    for line in cargo.stdout.take().into_iter().flat_map(|out| BufReader::new(out).split(b'\n')) {
        let line = line?;
        if let Ok(artifact) = serde_json::from_slice(&line) {
            files.extend(wanted_files(artifact, &project.graph));
        } else if !line.starts_with(b"{\"reason\":") {
            // A procedural macro has printed this line.
            let _ = io::stderr().write_all(&[&line[..], b"\n"].concat());
        }
    }
    let status = launching::shell_status(cargo.wait()?);
    if status == 0 {
        files.sort();
        files.dedup();
        output::write_file("-".as_ref(), &[], |out| {
            for file in files {
                out.write_all(&[file.as_os_str().as_bytes(), b"\n"].concat())?;
            }
            Ok(out.flush()?)
        })
        .or_else(|error| if output::is_closed_pipe(&*error) { Ok(()) } else { Err(error) })?;
    }
    Ok(status)
}
