//! What Cargo runs in place of a program, or of the user's own runner, under `luge run`.
//!
//! Only a program gets `LUGE_OPTIONS` that way, and no build script. It also gets none of the variables
//! that luge has set for the build.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use luge_format::options::VARIABLE;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::rust_tools::cargo::setting;
use crate::rust_tools::config::runner_variable;

/// The name of the link through which Cargo runs this program.
pub const NAME: &str = "luge-runner";
/// The files beside that link: a [`Launch`], and the path of each program that was run, ended by a NUL.
const LAUNCH_FILE: &str = "launch.json";
const PROGRAMS_FILE: &str = "programs";

/// How to run the programs of one target.
#[derive(Serialize, Deserialize)]
struct Launch {
    /// The words of the user's own runner.
    runner: Vec<OsString>,
    /// The variables to set, or to remove if they have no value.
    variables: Vec<(OsString, Option<OsString>)>,
    /// Whether the program is killed with luge. `cargo run` becomes its program, so killing one kills both.
    ends_with_luge: bool,
}

/// Luge as the runner of one target.
pub struct Runner {
    folder: tempfile::TempDir,
    /// The words of the user's own runner.
    own: Vec<OsString>,
}

impl Runner {
    /// Has `cargo` run the programs for `target` through luge, and then through the user's `own` runner.
    /// Cargo wants it `as_list` if that one is written so.
    pub fn install(
        cargo: &mut Command,
        target: &str,
        own: Vec<OsString>,
        as_list: bool,
    ) -> Result<Self> {
        // Cargo splits a runner at spaces, and the path of this folder has none.
        let folder = crate::launching::socket_folder()?;
        let link = folder.path().join(NAME);
        std::os::unix::fs::symlink(env::current_exe()?, &link)?;
        // In Cargo 1.89, this variable takes precedence over `--config`.
        cargo.env_remove(runner_variable(target));
        let key = format!("target.{target:?}.runner");
        cargo.arg("--config").arg(if as_list {
            setting(&key, [link])
        } else {
            setting(&key, link)
        });
        Ok(Self { folder, own })
    }

    /// Says how to launch the programs, as in [`Launch`].
    pub fn prepare(
        &self,
        variables: Vec<(OsString, Option<OsString>)>,
        ends_with_luge: bool,
    ) -> Result {
        let mut runner = self.own.clone();
        if runner.first().is_some_and(|program| Path::new(program).ends_with("sudo")) {
            runner.insert(
                1,
                format!("--preserve-env={VARIABLE},{}", luge_format::probe::VARIABLE).into(),
            );
        }
        let launch = serde_json::to_vec(&Launch { runner, variables, ends_with_luge })?;
        Ok(fs::write(self.folder.path().join(LAUNCH_FILE), launch)?)
    }

    /// The user's own runner as they wrote it, if they have one.
    pub fn own(&self) -> Option<String> {
        (!self.own.is_empty()).then(|| self.own.join(" ".as_ref()).display().to_string())
    }

    /// The programs that Cargo has run.
    pub fn programs(&self) -> Vec<PathBuf> {
        let list = fs::read(self.folder.path().join(PROGRAMS_FILE)).unwrap_or_default();
        let paths = list.split(|&byte| byte == 0).filter(|path| !path.is_empty());
        paths.map(|path| std::ffi::OsStr::from_bytes(path).into()).collect()
    }
}

/// Becomes the program in `words`, which Cargo has run through `link`. Returns only on failure.
pub fn run(link: &Path, words: &[OsString]) -> Result<u8> {
    let program = words.first().ok_or("only `luge run` runs this")?;
    let Launch { mut runner, variables, ends_with_luge } =
        serde_json::from_slice(&fs::read(link.with_file_name(LAUNCH_FILE))?)?;
    let mut list = fs::File::options();
    let mut list = list.create(true).append(true).open(link.with_file_name(PROGRAMS_FILE))?;
    let earlier_bytes = list.metadata()?.len();
    list.write_all(&[std::path::absolute(program)?.as_os_str().as_bytes(), b"\0"].concat())?;

    runner.extend_from_slice(words);
    let mut command = Command::new(&runner[0]);
    for (name, value) in variables {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    if ends_with_luge {
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    }
    let cause = command.args(&runner[1..]).exec();
    list.set_len(earlier_bytes)?;
    Err(format!("cannot run `{}`: {cause}", runner[0].display()).into())
}
