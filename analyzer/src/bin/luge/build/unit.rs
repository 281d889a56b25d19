//! The arguments of one run of the compiler.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use crate::rust_tools::cargo::{remove_values, values};

/// The types of crate that hold all their dependencies, and so need the runtime.
pub const LINKED_TYPES: [&str; 3] = ["bin", "cdylib", "staticlib"];
/// The linker's options that remove symbols or debug information.
const STRIPPING: [&str; 4] = ["-s", "-S", "--strip-all", "--strip-debug"];

/// The compiler's options that all crates of a program must share.
const ABI_OPTIONS: [&str; 4] = ["panic=", "retpoline", "sanitizer", "target-feature="];

#[derive(Clone)]
pub struct Unit {
    pub arguments: Vec<OsString>,
}

impl Unit {
    pub fn new(words: &[OsString]) -> Self {
        let mut arguments = Vec::new();
        for word in words {
            // Cargo puts a long list in a file.
            match word.to_str().and_then(|it| fs::read_to_string(it.strip_prefix('@')?).ok()) {
                Some(lines) => arguments.extend(lines.lines().map(OsString::from)),
                None => arguments.push(word.clone()),
            }
        }
        Self { arguments }
    }

    pub fn values(&self, flag: &str) -> Vec<String> {
        values(&self.arguments, flag)
    }

    pub fn push(&mut self, argument: impl Into<OsString>) {
        self.arguments.push(argument.into());
    }

    /// The value that `-C KEY=VALUE` gives, where the last one counts.
    pub fn codegen(&self, key: &str) -> Option<String> {
        let prefix = format!("{key}=");
        self.values("-C").iter().rev().find_map(|it| it.strip_prefix(&prefix)).map(Into::into)
    }

    pub fn name(&self) -> String {
        self.values("--crate-name").pop().unwrap_or_default()
    }

    pub fn is_of_type(&self, wanted: &str) -> bool {
        self.values("--crate-type").iter().any(|it| it == wanted)
    }

    /// Whether any of the unit's outputs needs the runtime. A test has no type.
    pub fn is_linked(&self) -> bool {
        self.values("--crate-type").is_empty() || LINKED_TYPES.iter().any(|it| self.is_of_type(it))
    }

    /// Takes out the types of output that need the runtime, and returns a unit that makes only those.
    /// Returns `None`, and takes out nothing, unless it has both kinds.
    pub fn split_off_linked(&mut self) -> Option<Self> {
        let is_linked = |kind: &str| LINKED_TYPES.contains(&kind);
        let mut linked = self.clone();
        let others = remove_values(&mut linked.arguments, "--crate-type", |it| !is_linked(it));
        if others.is_empty() || !self.is_linked() {
            return None;
        }
        remove_values(&mut self.arguments, "--crate-type", is_linked);
        // The two would undo each other's saved work.
        remove_values(&mut linked.arguments, "-C", |it| it.starts_with("incremental="));
        Some(linked)
    }

    /// Has the output keep its symbols, which are the functions' names, and its debug information.
    pub fn keep_symbols(&mut self) {
        remove_values(&mut self.arguments, "-C", |option| match option.split_once('=') {
            Some(("strip" | "split-debuginfo", _)) => true,
            Some(("link-arg" | "link-args", argument)) => {
                STRIPPING.contains(&argument.trim_start_matches("-Wl,"))
            }
            _ => false,
        });
    }

    /// Whether the unit is a crate of the standard library, which `-Zbuild-std` has Cargo compile.
    pub fn is_standard_library(&self) -> bool {
        self.values("-Z").iter().any(|it| it == "force-unstable-if-unmarked")
    }

    /// The flags with which another crate can be linked into this one: its target, its standard library
    /// and its ABI.
    pub fn compatibility_flags(&self) -> Vec<OsString> {
        // Under `-Zbuild-std`, Cargo passes each standard crate as `noprelude:std=FILE` or the like.
        let is_standard = |library: &str| {
            let options = library.split('=').next().and_then(|name| name.split_once(':'));
            options.is_some_and(|(options, _)| options.split(',').any(|it| it == "noprelude"))
        };
        let mut flags = Vec::new();
        for flag in ["--target", "--sysroot", "--extern", "-L", "-C", "-Z"] {
            for value in self.values(flag) {
                let is_needed = match flag {
                    "--extern" => is_standard(&value),
                    "-C" | "-Z" => ABI_OPTIONS.iter().any(|option| value.starts_with(option)),
                    _ => true,
                };
                if is_needed {
                    flags.extend([flag.into(), value.into()]);
                }
            }
        }
        flags
    }

    /// The path of one of the unit's outputs.
    pub fn file(&self, prefix: &str, suffix: &str) -> PathBuf {
        let (folder, extra) = (self.values("--out-dir").pop(), self.codegen("extra-filename"));
        let name = format!("{prefix}{}{}{suffix}", self.name(), extra.unwrap_or_default());
        Path::new(&folder.unwrap_or_default()).join(name)
    }
}
