//! Sends a live process the plans for its probes.

use std::fs::File;
use std::io::{Seek, Write};

use luge_analyzer::probes::ProbeRequest;
use luge_format::control::Request;
use luge_format::options::Options;

use super::client::Client;
use crate::cli::Target;
use crate::probing::{self, FileCache};
use crate::{Result, attach};

/// Replaces the probes of `options` by the number of their plans, which the process then has.
pub fn send_plans(target: &Target, options: &mut Options) -> Result {
    let request = ProbeRequest::new(options, true);
    options.probes.clear();
    let pid = match target.pid {
        Some(pid) if !target.attach && !request.names_any() => pid,
        _ => Client::connect(target)?.pid,
    };
    let is_implied = !request.names_any() && are_implied(target, pid)?;
    if !request.names_any() && !is_implied {
        return Ok(());
    }
    match send(target, pid, &request, is_implied) {
        Ok(number) => options.plans = Some(number),
        Err(cause) if is_implied || request.names_probes() => return Err(cause),
        // Imports can do with their slots.
        Err(_) => {}
    }
    Ok(())
}

/// Whether the program's own functions are probed when nothing is named: it does not use luge, and has no sleds.
pub fn are_implied(target: &Target, pid: u32) -> Result<bool> {
    if !probing::has_runtime_library(pid) {
        return Ok(false);
    }
    let program = FileCache::default().open(format!("/proc/{pid}/exe").as_ref());
    let is_plain = program.is_some_and(|it| !it.code.mentions(luge_format::options::VARIABLE));
    Ok(is_plain && Client::connect(target)?.ask(&Request::List)?.is_empty())
}

fn send(target: &Target, pid: u32, request: &ProbeRequest, is_implied: bool) -> Result<u64> {
    let memory = File::open(format!("/proc/{pid}/mem")).map_err(|cause| {
        format!(
            "probing process {pid} needs the right to `ptrace` it: {cause}. {}",
            attach::remedy_for_permission()
        )
    })?;
    let files = FileCache::default().loaded_by(pid)?;
    if let Some(program) = files.iter().find(|it| it.is_program && is_implied)
        && let Some(why) = program.file.why_nothing()
    {
        return Err(format!("`{}` {why}", program.path).into());
    }
    attach::refuse_shadow_stack(pid)?;
    let mut plans = tempfile::tempfile()?;
    plans.write_all(&request.plans(&files, is_implied).encode())?;
    plans.rewind()?;
    let client = Client { passed: vec![plans, memory], ..Client::connect(target)? };
    Ok(String::from_utf8(client.ask(&Request::Plans)?)?.parse()?)
}
