//! `--attach`: loads the runtime into a process that has none, and has it listen.
//!
//! One thread is stopped for a moment, and no other is touched. A helper process does that, in a
//! session of its own, so that killing the command cannot leave the thread half way.

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod arch;
mod placing;
mod refusals;
mod status;

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

pub use self::refusals::{refuse_shadow_stack, remedy_for_permission};
use crate::Result;
use crate::probing::FileCache;
use crate::runtime_library::RuntimeLibrary;

/// The first argument that makes this program the helper. The process's id and the runtime's path follow.
const ARGUMENT: &str = "--attach-to-a-process";

/// Waits until no other helper works on process `pid`. Two must not write the loader at once, and one would take the other
/// for a debugger.
fn take_turn(pid: u32) -> std::io::Result<File> {
    let folder = File::open(format!("/proc/{pid}"))?;
    folder.lock()?;
    Ok(folder)
}

/// Returns once process `pid` listens.
pub fn attach(pid: u32) -> Result {
    // The runtime may have to be compiled, so any refusal comes first.
    let turn = take_turn(pid);
    refusals::check(pid, &FileCache::default())?;
    drop(turn);
    let runtime = RuntimeLibrary::find()?;
    let mut helper = Command::new(std::env::current_exe()?);
    helper
        .args([ARGUMENT, &pid.to_string()])
        .arg(&runtime.path)
        .stdin(Stdio::null())
        .stderr(Stdio::null());
    let ended = helper.output()?;
    match String::from_utf8_lossy(&ended.stdout) {
        _ if ended.status.success() => Ok(()),
        cause if cause.is_empty() => {
            Err("luge's process that attaches was killed; try again".into())
        }
        cause => Err(cause.into()),
    }
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn load(pid: u32, runtime: &Path, is_listening: &dyn Fn(u32) -> bool) -> Result {
    let _turn = take_turn(pid)?;
    if is_listening(pid) {
        return Ok(());
    }
    let files = refusals::check(pid, &FileCache::default())?;
    let loaded = placing::place(pid, runtime)
        .and_then(|placed| arch::load(pid, &files, &placed.path, &|| is_listening(pid)));
    loaded.map_err(|cause| format!("cannot attach to process {pid}: {cause}").into())
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn load(pid: u32, runtime: &Path, _: &dyn Fn(u32) -> bool) -> Result {
    let path = placing::place(pid, runtime)?.path;
    Err(format!("`{}` can be loaded only on x86-64 and AArch64", path.display()).into())
}

/// Attaches, if the `words` of the command line say so. Returns whether that succeeded.
pub fn act_as_helper(words: &[OsString], is_listening: &dyn Fn(u32) -> bool) -> Option<bool> {
    let [_, argument, pid, runtime] = words else { return None };
    let pid = pid.to_str()?.parse().ok().filter(|_| argument == ARGUMENT)?;
    let _ = rustix::process::setsid();
    let loaded = load(pid, runtime.as_ref(), is_listening);
    // The command may have gone.
    Some(loaded.inspect_err(|cause| _ = write!(std::io::stdout(), "{cause}")).is_ok())
}
