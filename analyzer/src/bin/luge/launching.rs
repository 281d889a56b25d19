//! What every subcommand needs that runs another program.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

use luge_analyzer::Processor;

use crate::{Result, private};

/// The bits of a mode that let a descendant write after it has changed to another user. Only root's
/// descendants can change, and they get what the umask allows, which is usually nothing.
pub fn write_bits_for_descendants() -> u32 {
    const GROUP_AND_OTHERS_WRITE: u32 = 0o022;
    if !rustix::process::geteuid().is_root() {
        return 0;
    }
    // The umask can be read only by setting it.
    let umask = rustix::process::umask(rustix::fs::Mode::RWXG | rustix::fs::Mode::RWXO);
    rustix::process::umask(umask);
    GROUP_AND_OTHERS_WRITE & !umask.bits()
}

/// A socket's path must be short, which one under `TMPDIR` need not be.
pub fn socket_folder() -> Result<tempfile::TempDir> {
    // Whoever may write to a socket must be able to reach it, but need not list the folder.
    let search_bits = write_bits_for_descendants() >> 1;
    let mut builder = tempfile::Builder::new();
    builder.prefix("luge-").permissions(Permissions::from_mode(private::FOLDER_MODE | search_bits));
    let folder = builder.tempdir_in("/tmp").or_else(|_| builder.tempdir());
    Ok(folder.map_err(|cause| format!("cannot make a temporary folder: {cause}. Set `TMPDIR`"))?)
}

pub fn spawn(command: &mut Command) -> Result<std::process::Child> {
    Ok(command.spawn().map_err(|cause| {
        let path = Path::new(command.get_program());
        let remedy = match Processor::of_file(path).filter(|it| it.is_foreign()) {
            Some(processor) => {
                format!("It is for {}, so run it on such a machine", processor.name())
            }
            None => "Check its path; one in this folder needs `./`".into(),
        };
        format!("cannot run `{}`: {cause}. {remedy}", path.display())
    })?)
}

pub fn shell_status(status: std::process::ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}
