//! One source file, compiled by `rustc` itself, which is far quicker than a project of its own.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::toolbox::{self, Profile};
use crate::{Ran, Report, Run, build_folder, c_library, luge, report, root, tool};

pub struct Program {
    name: String,
    source: PathBuf,
    profile: Profile,
    compiler: &'static str,
    edition: &'static str,
    kind: &'static str,
    /// In place of its profile's.
    crates: Option<Box<dyn Fn(Profile) -> &'static toolbox::Files>>,
    flags: Vec<OsString>,
    folder: Folder,
}

/// A program or library, in a folder of its own in which it is also run.
pub struct Built {
    pub path: PathBuf,
    folder: Folder,
}

enum Folder {
    Temporary(TempDir),
    Kept(PathBuf),
}

impl Folder {
    fn path(&self) -> &Path {
        match self {
            Self::Temporary(folder) => folder.path(),
            Self::Kept(path) => path,
        }
    }
}

impl Program {
    /// `tests/programs/NAME.rs`.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            source: root().join(format!("tests/programs/{name}.rs")),
            profile: Profile::Debug,
            compiler: "rustc",
            edition: "2024",
            kind: "bin",
            crates: None,
            flags: Vec::new(),
            folder: Folder::Temporary(tempfile::tempdir().unwrap()),
        }
    }

    pub fn from_text(name: &str, text: &str) -> Self {
        let program = Self::new(name);
        let source = program.folder.path().join(format!("{name}.rs"));
        std::fs::write(&source, text).unwrap();
        Self { source, ..program }
    }

    pub fn profile(self, profile: Profile) -> Self {
        Self { profile, ..self }
    }

    pub fn release(self) -> Self {
        self.profile(Profile::Release)
    }

    pub fn compiler(self, compiler: &'static str) -> Self {
        Self { compiler, ..self }
    }

    pub fn edition(self, edition: &'static str) -> Self {
        Self { edition, ..self }
    }

    pub fn kind(self, kind: &'static str) -> Self {
        Self { kind, ..self }
    }

    /// With these crates, as for another target.
    pub fn crates(self, files: toolbox::Files) -> Self {
        let files = &*Box::leak(Box::new(files));
        Self { crates: Some(Box::new(move |_| files)), ..self }
    }

    pub fn sleds_only(self) -> Self {
        Self { crates: Some(Box::new(|_| toolbox::sleds_only())), ..self }
    }

    pub fn record_only(self) -> Self {
        Self { crates: Some(Box::new(toolbox::record_only)), ..self }
    }

    pub fn with_loggers(self) -> Self {
        Self { crates: Some(Box::new(|_| toolbox::with_loggers())), ..self }
    }

    /// Builds it under `target`, for a `static`, which would never remove a temporary folder.
    pub fn kept(self) -> Self {
        let output = build_folder("kept");
        std::fs::create_dir_all(&output).unwrap();
        Self { folder: Folder::Kept(output), ..self }
    }

    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(OsString::from));
        self
    }

    /// With the compiler's sleds in every function, and symbols as `luge build` has them.
    pub fn with_xray(self) -> Self {
        self.flags(&[
            "-Zinstrument-xray=always",
            "-Zmerge-functions=disabled",
            "-Csymbol-mangling-version=v0",
        ])
    }

    pub fn uses(self, name: &str, library: &Built) -> Self {
        self.flags(&["--extern", &format!("{name}={}", library.path.display())])
    }

    fn output(&self) -> PathBuf {
        self.folder.path().join(match self.kind {
            "bin" => self.name.clone(),
            "rlib" => format!("lib{}.rlib", self.name),
            "staticlib" => format!("lib{}.a", self.name),
            _ => format!("lib{}.so", self.name),
        })
    }

    pub fn compile(&self) -> Ran {
        let files = self
            .crates
            .as_ref()
            .map_or_else(|| self.profile.files(), |crates| crates(self.profile));
        let mut rustc = tool(self.compiler);
        rustc.arg(&self.source).args(["--edition", self.edition, "--crate-type", self.kind]);
        rustc.arg("-o").arg(self.output()).arg("-L").arg(files["luge_macros"].parent().unwrap());
        // In a cross build, the other crates lie apart from the macros.
        rustc.arg("-L").arg(files.get("libc").unwrap_or(&files["luge"]).parent().unwrap());
        rustc.arg(format!("--cfg=edition_{}", self.edition));
        rustc.args((self.profile == Profile::Release).then_some("-O"));
        for name in [
            "luge",
            "luge_patcher",
            "libc",
            "tokio",
            "async_executor",
            "async_io",
            "async_trait",
            "futures_util",
            "tracing",
            "tracing_subscriber",
            "log",
            "corosensei",
        ] {
            rustc.args(files.get(name).map(|file| format!("--extern={name}={}", file.display())));
        }
        let is_unstable = self.flags.iter().any(|it| it.as_encoded_bytes().starts_with(b"-Z"));
        rustc.envs(is_unstable.then_some(("RUSTC_BOOTSTRAP", "1"))).args(&self.flags).run()
    }

    /// Compiles it, which must give no warning.
    pub fn build(self) -> Built {
        let compiled = self.compile();
        // rustc's one remark on the gold linker cannot be turned off.
        let remarks = ["warning: the gold linker is deprecated", "warning: 1 warning emitted"];
        let is_ours = |line: &str| {
            line.starts_with("warning") && !remarks.iter().any(|it| line.starts_with(it))
        };
        assert!(compiled.status == Some(0) && !compiled.stderr.lines().any(is_ours), "{compiled}");
        Built { path: self.output(), folder: self.folder }
    }
}

impl Built {
    /// What `script` makes as `name`. It runs in a new folder, with `tests/programs` as `$P`, the
    /// folder of `luge.h` as `$H`, and the runtime for C as `$A` and `$SO`.
    pub fn by_script(name: &str, script: &str) -> Self {
        let folder = Folder::Temporary(tempfile::tempdir().unwrap());
        let mut shell = tool("sh");
        shell
            .current_dir(folder.path())
            .env("P", root().join("tests/programs"))
            .env("H", root().join("c/src"));
        shell.env("A", c_library("a")).env("SO", c_library("so")).args(["-ec", script]).succeeds();
        Self { path: folder.path().join(name), folder }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    /// The program itself, untraced.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = tool(self.path.to_str().unwrap());
        command.current_dir(self.folder()).args(arguments);
        command
    }

    /// The `luge` command, in the program's folder.
    pub fn luge(&self, arguments: &[&str]) -> Command {
        let mut command = luge(arguments);
        command.current_dir(self.folder());
        command
    }

    /// `luge record`, which writes `trace.luge`.
    pub fn recording(&self, options: &[&str], arguments: &[&str]) -> Command {
        let mut command = self.luge(&["record"]);
        command.args(options).arg("--").arg(&self.path).args(arguments);
        command
    }

    pub fn record(&self, options: &[&str], arguments: &[&str]) -> (Ran, Report) {
        (self.recording(options, arguments).succeeds(), self.report("trace.luge"))
    }

    pub fn report(&self, trace: &str) -> Report {
        report(&self.file(trace))
    }
}
