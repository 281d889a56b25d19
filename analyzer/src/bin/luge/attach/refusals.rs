//! Why a process cannot be attached to, as far as that shows without touching it.

use std::io::{self, ErrorKind};

use luge_analyzer::probes::LoadedFile;

use super::status::Status;
use crate::Result;
use crate::probing::FileCache;

/// What lets a user `ptrace` a process, under the rule that Yama has now.
pub fn remedy_for_permission() -> &'static str {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match scope.trim() {
        "1" => {
            "Yama's `kernel.yama.ptrace_scope` is 1, which allows that only for one's own descendants. Use `sudo`, or set it to 0"
        }
        "2" => {
            "Yama's `kernel.yama.ptrace_scope` is 2, which allows that only with `CAP_SYS_PTRACE`. Use `sudo`"
        }
        "3" => {
            "Yama's `kernel.yama.ptrace_scope` is 3, which forbids that until a reboot. Start the program with `luge record`"
        }
        _ => "Run as its user or with `sudo`. In a container, that needs `CAP_SYS_PTRACE`",
    }
}

/// Luge changes return addresses, which a processor's shadow stack takes for an attack.
pub fn refuse_shadow_stack(pid: u32) -> Result {
    if Status::of(pid)?.field("x86_Thread_features").contains("shstk") {
        return Err(format!(
            "process {pid} has a shadow stack, which forbids this; start it without one"
        )
        .into());
    }
    Ok(())
}

/// A filter may kill for any system call, and cannot be read. One that luge runs under too, as a container's, is known
/// to allow what luge needs.
fn has_unknown_filter(pid: u32) -> io::Result<bool> {
    let namespace = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/mnt")).ok();
    let own = Status::of("self")?;
    let is_beside = namespace("self") == namespace(&pid.to_string());
    // Each thread has filters of its own.
    for folder in std::fs::read_dir(format!("/proc/{pid}/task"))?.flatten() {
        let Ok(thread) = Status::of(format!("{pid}/task/{}", folder.file_name().display())) else {
            continue;
        };
        let (mode, filters) = (thread.field("Seccomp"), thread.field("Seccomp_filters"));
        let is_same = [mode, filters] == [own.field("Seccomp"), own.field("Seccomp_filters")];
        let is_shared = is_beside && is_same && !filters.is_empty();
        if !matches!(mode, "" | "0") && !is_shared {
            return Ok(true);
        }
    }
    Ok(false)
}

fn cause(pid: u32, status: &Status, cache: &FileCache) -> Result<Vec<LoadedFile>> {
    if status.field("Tgid") != pid.to_string() {
        return Err(format!("that is a thread; give its process, {}", status.field("Tgid")).into());
    } else if status.field("TracerPid") != "0" {
        return Err(format!(
            "a debugger or tracer, process {}, is attached to it. Detach that first",
            status.field("TracerPid")
        )
        .into());
    } else if status.field("State").starts_with('T') {
        return Err(format!("it is stopped. Continue it with `kill -CONT {pid}`").into());
    } else if status.field("State").starts_with('Z') {
        return Err("it, or its first thread, has ended".into());
    }
    std::fs::File::open(format!("/proc/{pid}/mem")).map_err(|cause| {
        format!("that needs the right to `ptrace` it: {cause}. {}", remedy_for_permission())
    })?;
    let files = cache.loaded_by(pid)?;
    let exports = |symbol: &str| files.iter().any(|it| it.file.code.exports.contains_key(symbol));
    let cause = match files.iter().find(|it| it.is_program) {
        None => "its program is not one for x86-64 or AArch64 Linux",
        Some(_) if files.len() == 1 => {
            "it is linked statically, and so cannot load a library. Build it with `luge build`, and run it with `LUGE_OPTIONS=listen`"
        }
        Some(program) if program.file.code.uses_other_c_library() => {
            "it uses another C library than glibc, such as musl. Build it with `luge build`, and run it with `LUGE_OPTIONS=listen`"
        }
        Some(_) if !exports("gnu_get_libc_version") => {
            "the file of its C library has been replaced, or cannot be read. Use `sudo`, or restart it"
        }
        Some(_) if has_unknown_filter(pid)? => {
            "it has a seccomp filter, which might kill it for what the runtime does. Run luge under the same filter, as \
             in its container, or start it with `LD_PRELOAD=libluge.so LUGE_OPTIONS=listen`"
        }
        Some(_) => return Ok(files),
    };
    Err(cause.into())
}

/// Returns the files of process `pid`, unless it is plain that attaching would fail or do harm.
pub fn check(pid: u32, cache: &FileCache) -> Result<Vec<LoadedFile>> {
    let status = Status::of(pid).map_err(|cause| match cause.kind() {
        ErrorKind::NotFound => format!("there is no process {pid}"),
        _ => format!("cannot read the status of process {pid}: {cause}"),
    })?;
    refuse_shadow_stack(pid)?;
    cause(pid, &status, cache)
        .map_err(|cause| format!("cannot attach to process {pid}: {cause}").into())
}
