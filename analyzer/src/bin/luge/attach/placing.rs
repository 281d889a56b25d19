//! Puts the runtime where a process can load it, which may have another root or another user.

use std::fs::{File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags, StatVfsMountFlags, fstatvfs, openat2};
use tempfile::NamedTempFile;

use super::status::Status;
use crate::Result;

const FOLDERS: [&str; 4] = ["/tmp", "/dev/shm", "/var/tmp", "/run"];

pub struct Placed {
    /// The path that the process knows the runtime by.
    pub path: PathBuf,
    /// A copy is removed when this is dropped. Its folder is open for that long.
    _copy: Option<(NamedTempFile, File)>,
}

/// Whether process `pid` is this user's, and has the same file at `path`.
fn is_shared(pid: u32, path: &Path) -> bool {
    let users = |process: &str| Some(Status::of(process).ok()?.field("Uid").to_owned());
    let there = format!("/proc/{pid}/root{}", path.display());
    users("self") == users(&pid.to_string())
        && same_file::is_same_file(path, there).unwrap_or(false)
}

fn copy_into(pid: u32, folder: &str, runtime: &Path) -> Result<Placed> {
    // A link in a container's files must not lead this process to the host's.
    let (root, flags) =
        (File::open(format!("/proc/{pid}/root"))?, OFlags::DIRECTORY | OFlags::CLOEXEC);
    let opened = File::from(openat2(&root, folder, flags, Mode::empty(), ResolveFlags::IN_ROOT)?);
    if fstatvfs(&opened)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err("it is mounted `noexec`".into());
    }
    let mut copy = tempfile::Builder::new()
        .prefix("libluge-")
        .suffix(".so")
        .tempfile_in(format!("/proc/self/fd/{}", opened.as_raw_fd()))?;
    std::io::copy(&mut File::open(runtime)?, &mut copy)?;
    copy.as_file().set_permissions(Permissions::from_mode(0o444))?;
    let path = Path::new(folder).join(copy.path().file_name().unwrap_or_default());
    Ok(Placed { path, _copy: Some((copy, opened)) })
}

pub fn place(pid: u32, runtime: &Path) -> Result<Placed> {
    if is_shared(pid, runtime) {
        return Ok(Placed { path: runtime.into(), _copy: None });
    }
    let mut causes = Vec::new();
    for folder in FOLDERS {
        match copy_into(pid, folder, runtime) {
            Ok(placed) => return Ok(placed),
            Err(cause) => causes.push(format!("`{folder}`: {cause}")),
        }
    }
    Err(format!(
        "it has no folder to copy the runtime into ({}). Run luge in its container, as its user",
        causes.join("; ")
    )
    .into())
}
