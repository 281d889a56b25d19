//! What Cargo runs in place of `rustc`, or of the user's own wrapper, under `luge build`.
//!
//! Only the compilers of a program's crates get the unstable flags, and the variable that allows
//! them. Build scripts and whatever they run see the toolchain as it is.

use std::ffi::OsString;
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use rustc_hash::FxBuildHasher;

use super::plan::Plan;
use super::tasks::TokioSources;
use super::unit::Unit;
use crate::rust_tools::runtime::{LAST_OBJECT, Platform, RUST_LIBRARY};
use crate::rust_tools::sources;
use crate::rust_tools::toolchain::{can_record, sled_flags};
use crate::{Result, launching};

/// The name of the link through which Cargo runs this program.
pub const NAME: &str = "luge-rustc";
/// Names the file that holds the [`Plan`].
pub const PLAN_VARIABLE: &str = "LUGE_BUILD_PLAN";
/// Changes when all crates have to be compiled again.
pub const KEY_VARIABLE: &str = "LUGE_BUILD_KEY";
/// Has a stable compiler take unstable flags.
const UNSTABLE_VARIABLE: &str = "RUSTC_BOOTSTRAP";
/// The compiler's error for a second panic handler. A `no_std` program or library has one of its own, and
/// the runtime brings that of the standard library.
const SECOND_PANIC_HANDLER: &[u8] = b"\"code\":\"E0152\"";
/// Above this size, arguments go through a file, as Linux limits a command line.
const MAX_ARGUMENT_BYTES: usize = 1 << 20;

/// The variable that is set while no program has the crate `name`.
pub fn build_only_variable(name: &str) -> String {
    format!("LUGE_BUILD_ONLY_{name}")
}

/// Makes the link below `folder`. Each copy of this program has its own, as they may build at once.
pub fn install(folder: &Path) -> io::Result<PathBuf> {
    let program = env::current_exe()?;
    let folder = folder.join(format!("wrappers/{:016x}", FxBuildHasher.hash_one(&program)));
    fs::create_dir_all(&folder)?;
    let link = folder.join(NAME);
    match std::os::unix::fs::symlink(&program, &link) {
        Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => Err(cause),
        _ => Ok(link),
    }
}

/// Whether Cargo compiles `unit` for a program that can be recorded, or may do so.
fn may_be_recorded(unit: &Unit, plan: &Plan) -> bool {
    // Cargo sets the first only for its own compilers, and the second only for build scripts.
    let is_cargos =
        env::var_os("CARGO_CRATE_NAME").is_some() && env::var_os("CARGO_CFG_TARGET_ARCH").is_none();
    is_cargos
        && !unit.values("--out-dir").is_empty()
        && can_record(&target_of(unit, plan))
        && !(unit.is_of_type("proc-macro") || unit.name().starts_with("build_script_"))
        // The runtime calls the standard library, so that must not be traced either.
        && !unit.is_standard_library()
}

fn target_of(unit: &Unit, plan: &Plan) -> String {
    unit.values("--target").pop().unwrap_or_else(|| plan.host.clone())
}

/// The `rlib` of the project's own runtime, if `unit` is that or depends on it. A library notes that in a
/// file beside it.
fn project_runtime(unit: &Unit) -> Option<PathBuf> {
    if env::var_os("CARGO_PKG_NAME").is_some_and(|name| name == "luge")
        && unit.is_of_type("lib")
        && unit.values("--cfg").iter().any(|it| it == r#"feature="record""#)
    {
        return Some(unit.file("lib", ".rlib"));
    }
    unit.values("--extern").iter().find_map(|library| {
        let note = Path::new(library.split_once('=')?.1).with_extension("luge");
        serde_json::from_slice(&fs::read(note).ok()?).ok()
    })
}

/// The compiler, behind whatever wrappers the user has.
struct Compiler<'a> {
    program: OsString,
    leading_arguments: Vec<OsString>,
    plan: &'a Plan,
}

impl Compiler<'_> {
    /// Returns the compiler's status, and its messages if they went to a pipe.
    fn run(&self, unit: &Unit, is_unstable: bool, stderr: Stdio) -> Result<(u8, Vec<u8>)> {
        let mut command = Command::new(&self.program);
        command.args(&self.leading_arguments).stderr(stderr);
        if is_unstable {
            command.env(UNSTABLE_VARIABLE, "1");
            // The variable is for luge's flags, and must not let through what Cargo's build refuses.
            if self.plan.is_stable && env::var_os(UNSTABLE_VARIABLE).is_none() {
                command.arg("-Zallow-features=");
            }
        }
        let lines = unit.arguments.join("\n".as_ref());
        if lines.len() > MAX_ARGUMENT_BYTES {
            let file = unit.file("", ".arguments");
            fs::write(&file, lines.as_encoded_bytes())?;
            command.arg(format!("@{}", file.display()));
        } else {
            command.args(&unit.arguments);
        }
        let output = launching::spawn(&mut command)?.wait_with_output()?;
        Ok((launching::shell_status(output.status), output.stderr))
    }

    /// Compiles, in `folder`, the crate that brings the cached `runtime` into `unit`. Returns its `rlib`.
    fn compile_start(&self, unit: &Unit, runtime: &Path, folder: &Path) -> Result<PathBuf> {
        let mut start = Unit { arguments: vec!["--crate-name=luge_start".into()] };
        start.arguments.extend(unit.compatibility_flags());
        for flag in ["--crate-type=rlib", "--edition=2024", "-O", "-Zunstable-options"] {
            start.push(flag);
        }
        start.push(format!("-Lnative={}", runtime.display()));
        start.push(format!("-lstatic:+verbatim={RUST_LIBRARY}"));
        start.push(format!("--out-dir={}", folder.display()));
        // The program is then the same wherever this folder is.
        start.push(format!("--remap-path-prefix={}=luge", folder.display()));
        start.push(sources::unpack_rust_start(folder)?);
        match self.run(&start, true, Stdio::piped())? {
            (0, _) => Ok(start.file("lib", ".rlib")),
            (_, messages) => {
                let messages = String::from_utf8_lossy(&messages);
                Err(format!("cannot compile the start of luge's runtime: {messages}").into())
            }
        }
    }

    /// Compiles a program, or a library for other languages, with the runtime.
    fn link(&self, unit: &Unit, has_sleds: bool) -> Result<(u8, Vec<u8>)> {
        let folder = tempfile::tempdir_in(unit.file("", "").with_file_name(""))?;
        let mut with_runtime = unit.clone();
        let runtime = match project_runtime(unit) {
            Some(runtime) => runtime,
            None => {
                let target = target_of(unit, self.plan);
                let platform = Platform { target, sysroot: unit.values("--sysroot").pop() };
                let cached = self.plan.recipe.find_or_build(&platform, true)?;
                with_runtime.push(format!("-Clink-arg={}", cached.join(LAST_OBJECT).display()));
                self.compile_start(unit, &cached, folder.path())?
            }
        };
        with_runtime.push("-Zunstable-options");
        // Cargo may keep a library's metadata in a file of its own.
        for file in [runtime.with_extension("rmeta"), runtime] {
            if file.exists() {
                with_runtime.push(format!("--extern=force:luge_runtime={}", file.display()));
            }
        }
        let (status, messages) = self.run(&with_runtime, true, Stdio::piped())?;
        if status != 0 && memchr::memmem::find(&messages, SECOND_PANIC_HANDLER).is_some() {
            return self.run(unit, has_sleds, Stdio::piped());
        }
        if status == 0 {
            let is_optimised = unit.codegen("opt-level").is_some_and(|level| level != "0");
            let file = match unit.is_of_type("cdylib") {
                true => unit.file("lib", ".so"),
                false => unit.file("", ""),
            };
            if file.is_file() {
                self.plan.choice.apply(&file, is_optimised)?;
                luge_analyzer::annotated::leave_to_attribute(&file)?;
                luge_analyzer::async_bodies::mark(&file)?;
            }
        }
        Ok((status, messages))
    }

    /// Compiles `unit` so that its tasks have sleds, if it is a tokio that allows that. Returns whether it has.
    fn compile_with_task_sleds(&self, unit: &Unit) -> Result<bool> {
        let Some(sources) = TokioSources::of(unit)? else { return Ok(false) };
        let (status, messages) = self.run(&sources.unit, true, Stdio::piped())?;
        if status == 0 {
            sources.restore_dependencies()?;
            io::stderr().write_all(&messages)?;
        }
        Ok(status == 0)
    }

    /// Compiles a crate of a program, and returns the status to exit with.
    fn compile(&self, mut unit: Unit) -> Result<u8> {
        let (name, Plan { with_sleds, with_all_sleds, choice, .. }) = (unit.name(), self.plan);
        let has_sleds = with_sleds.contains(&name);
        if has_sleds {
            let has_all = with_all_sleds.contains(&name);
            add_sleds(&mut unit, if has_all { 1 } else { choice.min_instructions });
        }
        unit.keep_symbols();
        // The note comes first, as Cargo starts on a crate's dependents while the compiler still runs.
        let note = unit.file("lib", ".luge");
        match project_runtime(&unit) {
            Some(runtime) => fs::write(note, serde_json::to_vec(&runtime)?)?,
            None => _ = fs::remove_file(note),
        }

        // A library for Rust must not have the runtime, as a macro or a documentation test may use it.
        // So a crate that is also a `cdylib` is compiled twice.
        let (status, messages) = match unit.split_off_linked() {
            Some(linked) => match self.link(&linked, has_sleds)? {
                (0, _) => return Ok(self.run(&unit, has_sleds, Stdio::inherit())?.0),
                failure => failure,
            },
            None if unit.is_linked() => self.link(&unit, has_sleds)?,
            None if has_sleds && self.compile_with_task_sleds(&unit)? => (0, Vec::new()),
            None => self.run(&unit, has_sleds, Stdio::inherit())?,
        };
        io::stderr().write_all(&messages)?;
        Ok(status)
    }
}

/// Has the compiler leave sleds, and what is needed to name their functions.
fn add_sleds(unit: &mut Unit, min_instructions: u32) {
    unit.arguments.extend(sled_flags(min_instructions).map(OsString::from));
    // Only this mangling has generic arguments, and tells closures apart.
    if unit.codegen("symbol-mangling-version").is_none() {
        unit.push("-Csymbol-mangling-version=v0");
    }
    // Line tables alone do not tell an `async fn` from a closure.
    if !matches!(unit.codegen("debuginfo").as_deref(), Some("1" | "2" | "limited" | "full"))
        && !unit.arguments.iter().any(|word| word == "-g")
    {
        unit.push("-Cdebuginfo=limited");
    }
}

/// Cargo knows nothing of luge's flags, but does compile `unit` again when a variable changes that its
/// list of dependencies has.
fn depend_on_variable(unit: &Unit, variable: &str) -> io::Result<()> {
    let line_for = |name: &str| match env::var(name) {
        Ok(value) => format!("# env-dep:{name}={value}\n"),
        Err(_) => format!("# env-dep:{name}\n"),
    };
    let list = unit.file("", ".d");
    // A crate that has read the variable which only its compiler got would never be up to date.
    let as_compiled = format!("# env-dep:{UNSTABLE_VARIABLE}=1\n");
    let dependencies =
        fs::read_to_string(&list)?.replace(&as_compiled, &line_for(UNSTABLE_VARIABLE));
    fs::write(list, dependencies + &line_for(variable))
}

/// `words` are the compiler and its arguments. Returns the status to exit with.
pub fn run(words: &[OsString]) -> Result<u8> {
    let plan = env::var_os(PLAN_VARIABLE).and_then(|file| fs::read(file).ok());
    let plan: Option<Plan> = plan.and_then(|bytes| serde_json::from_slice(&bytes).ok());
    let wrapper = plan.as_ref().and_then(|plan| plan.recipe.wrapper.clone()).map(OsString::from);
    let mut words = Vec::from_iter(wrapper.into_iter().chain(words.iter().cloned()));
    if words.is_empty() {
        return Err("only `luge build` runs this".into());
    }
    let program = words.remove(0);
    let is_option = |word: &OsString| matches!(word.as_encoded_bytes(), [b'-' | b'@', ..]);
    let (programs, arguments) = words.split_at(words.iter().position(is_option).unwrap_or(0));
    let unit = Unit::new(arguments);
    let Some(plan) = plan.as_ref().filter(|plan| may_be_recorded(&unit, plan)) else {
        let cause = Command::new(&program).args(&words).exec();
        return Err(format!("cannot run `{}`: {cause}", program.display()).into());
    };

    let compiler = Compiler { program, leading_arguments: programs.into(), plan };
    let build_only = build_only_variable(&unit.name());
    let (status, variable) = match env::var_os(&build_only) {
        Some(_) => (compiler.run(&unit, false, Stdio::inherit())?.0, build_only.as_str()),
        None => (compiler.compile(unit.clone())?, KEY_VARIABLE),
    };
    if status == 0 {
        depend_on_variable(&unit, variable)?;
    }
    Ok(status)
}
