//! A Cargo project, as a user would make one.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Ran, Run, build_folder, cache_variable, root, tool};

pub struct Project {
    folder: TempDir,
    target: PathBuf,
}

impl Project {
    /// In `dependencies`, `LUGE` stands for the path of that crate.
    pub fn new(name: &str, dependencies: &str) -> Self {
        let project =
            Self { folder: tempfile::tempdir().unwrap(), target: build_folder("projects") };
        project.package(".", name, &format!("{dependencies}\n[workspace]\n"));
        // So that it needs only crates that are here already.
        std::fs::copy(root().join("Cargo.lock"), project.path().join("Cargo.lock")).unwrap();
        project
    }

    pub fn package(&self, folder: &str, name: &str, dependencies: &str) -> &Self {
        let dependencies = dependencies.replace("LUGE", &format!("{:?}", root().join("runtime")));
        let package =
            format!("[package]\nname = \"{name}\"\nversion = \"0.0.0\"\nedition = \"2021\"");
        self.write(
            &format!("{folder}/Cargo.toml"),
            &format!("{package}\n[dependencies]\n{dependencies}"),
        )
    }

    pub fn write(&self, file: &str, text: &str) -> &Self {
        let path = self.path().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
        self
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Where Cargo puts `file`, such as `release/app`.
    pub fn built(&self, file: &str) -> PathBuf {
        self.target.join(file)
    }

    /// Makes `command` run in the project.
    pub fn inside(&self, mut command: Command) -> Command {
        command.current_dir(self.path()).env("CARGO_TARGET_DIR", &self.target);
        command.envs([cache_variable()]);
        command
    }

    pub fn cargo(&self, arguments: &[&str]) -> Ran {
        self.inside(tool("cargo")).args(arguments).succeeds()
    }
}
