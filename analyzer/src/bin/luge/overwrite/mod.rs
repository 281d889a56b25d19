//! Refuses, before any work is done, a command that would write over a file that must be kept.

mod uses;

use std::path::{Path, PathBuf};

use luge_analyzer::FileKind;

use self::uses::{Content, FileUses, Output};
use crate::Result;
use crate::cli::Command;
use crate::private::OutputKind;

/// Fails if an output of `command` is one of its inputs, another of its outputs, or a file that holds
/// evidence of another kind than the output's.
pub fn check(command: Command) -> Result {
    let uses = FileUses::of(command);
    for (place, output) in uses.outputs.iter().enumerate() {
        let (name, flag) = (output.path.display(), output.flag);
        let file = match output.path.to_str() {
            Some("-") => Path::new("/dev/stdout"),
            _ => &output.path,
        };
        for input in &uses.inputs {
            if is_same_file(file, &input.path) {
                let role = input.role;
                return Err(format!("`{name}` is {role}; choose another file for `{flag}`").into());
            }
        }
        for earlier in &uses.outputs[..place] {
            if is_same_output(&earlier.path, &output.path) {
                let other_flag = earlier.flag;
                return Err(format!(
                    "`{name}` would be written twice, for `{other_flag}` and for `{flag}`; give each output a file of its own"
                )
                .into());
            }
        }
        if let Some(kind) = FileKind::of(file).filter(|&kind| !may_replace(&uses, output, kind)) {
            let noun = kind.noun();
            return Err(format!(
                "`{name}` is {noun}, which this output would destroy. Name the output right after \
                 `{flag}`, where a shell glob may have put this file; or remove the file first"
            )
            .into());
        }
    }
    Ok(())
}

/// Whether `output` may take the place of a file of this `kind`: only if the same command could have
/// written that file.
fn may_replace(uses: &FileUses, output: &Output, kind: FileKind) -> bool {
    match (output.content, kind) {
        (Content::Trace, FileKind::Trace) | (Content::Rings, FileKind::RingFile) => true,
        // An earlier export has its names beside it. If an input has too, a glob gave both.
        (Content::XRayLog, FileKind::XRayLog) => {
            let is_export = |log: &Path| crate::export::xray_map_path(log).exists();
            is_export(&output.path) && !uses.inputs.iter().any(|input| is_export(&input.path))
        }
        _ => false,
    }
}

/// Whether both paths lead to one regular file, by whatever links and spellings.
fn is_same_file(a: &Path, b: &Path) -> bool {
    let (Ok(of_a), Ok(of_b)) = (a.metadata(), b.metadata()) else { return false };
    // On Unix a file's identity can be had without the right to read it.
    #[cfg(unix)]
    let is_same = || {
        use std::os::unix::fs::MetadataExt;
        (of_a.dev(), of_a.ino()) == (of_b.dev(), of_b.ino())
    };
    #[cfg(not(unix))]
    let is_same = || same_file::is_same_file(a, b).unwrap_or(false);
    of_a.is_file() && of_b.is_file() && is_same()
}

/// Whether two outputs, which need not exist yet, are one file.
fn is_same_output(a: &Path, b: &Path) -> bool {
    let place = |path| -> Option<PathBuf> {
        match OutputKind::of(path) {
            Ok(OutputKind::File(place)) => Some(place),
            _ => None,
        }
    };
    is_same_file(a, b) || place(a).is_some_and(|of_a| Some(of_a) == place(b))
}
