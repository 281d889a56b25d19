//! The files that the command writes: who may read them, and what they may replace.

mod modes;
mod overwriting;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use luge_tests::Step::{Enter, Exit, Wait};
use luge_tests::{Built, Program, Run, Synthetic, luge, tool};
use tempfile::TempDir;

/// A folder with `tests/programs/secret.rs` as `app`, and the traces `a.luge` and `b.luge`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        static BUILT: OnceLock<Built> = OnceLock::new();
        let app = BUILT.get_or_init(|| Program::new("secret").kept().build());
        let folder = Self(tempfile::tempdir().unwrap());
        // By a process of its own: a file that this one has open for writing cannot be run.
        tool("cp").arg(&app.path).arg(folder.file("app")).succeeds();
        for (name, pid) in [("a.luge", 1), ("b.luge", 2)] {
            let trace = Synthetic::new(&["work"], &[Enter(0, 7), Wait(1000), Exit]);
            fs::write(folder.file(name), Synthetic { pid, ..trace }.bytes()).unwrap();
        }
        folder
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn mode(&self, name: &str) -> u32 {
        self.file(name).metadata().unwrap().permissions().mode() & 0o7777
    }

    /// Runs `script` in the folder, with `luge` and `app` on the path, and a umask that hides nothing.
    fn shell(&self, script: &str) -> Command {
        let luge = luge(&[]);
        let commands = Path::new(luge.get_program()).parent().unwrap().display();
        let (here, others) = (self.0.path().display(), std::env::var("PATH").unwrap());
        let mut shell = tool("sh");
        shell.current_dir(&self.0).env("PATH", format!("{commands}:{here}:{others}"));
        shell.args(["-ec", &format!("umask 0; {script}")]);
        shell
    }

    /// Makes the ring file `name`, of a process that was killed.
    fn make_ring_file(&self, name: &str) {
        let script = format!("LUGE_OPTIONS=ring_file={name} app die || test -s {name}");
        self.shell(&script).succeeds();
    }
}
