//! What Cargo runs in place of `rustc`, or of the user's own wrapper, under `luge build`.
//!
//! Only the compilers of the target's crates get the unstable flags, and the variable that allows
//! them. Build scripts, procedural macros and whatever they run see the toolchain as it is.

use std::ffi::OsString;
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use luge_format::filter::Glob;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

use super::cargo::values;
use super::runtime::{Built, Recipe};
use crate::{Result, record};

/// That of the link through which Cargo runs this program.
pub const NAME: &str = "luge-rustc";
/// Holds the [`Plan`].
pub const PLAN_VARIABLE: &str = "LUGE_BUILD_PLAN";
/// Changes when crates have to be compiled again.
pub const KEY_VARIABLE: &str = "LUGE_BUILD_KEY";
/// Cargo does not say which crates are for the host, short of `--target`, which takes the user's flags
/// from them. So they get this number of codegen units, where they usually have 256.
pub const HOST_UNITS: &str = "253";
/// The runtime must not be traced.
const OWN_PACKAGES: [&str; 4] = ["luge", "luge-format", "luge-patcher", "luge-query"];

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub crates: Vec<String>,
    pub min_instructions: u32,
    /// The user's own.
    pub wrapper: Option<PathBuf>,
    /// Its triple.
    pub host: String,
    pub recipe: Recipe,
}

pub fn sled_flags(min_instructions: u32) -> [String; 2] {
    // Functions that were merged would be counted as one.
    [
        format!("-Zinstrument-xray=instruction-threshold={}", min_instructions.max(1)),
        "-Zmerge-functions=disabled".into(),
    ]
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

/// One run of the compiler, by its arguments.
struct Unit(Vec<OsString>);

impl Unit {
    fn new(arguments: &[OsString]) -> Self {
        // Cargo puts a long list in a file.
        let expand = |word: &OsString| match word
            .to_str()
            .and_then(|it| fs::read_to_string(it.strip_prefix('@')?).ok())
        {
            Some(lines) => lines.lines().map(OsString::from).collect(),
            None => vec![word.clone()],
        };
        Self(arguments.iter().flat_map(expand).collect())
    }

    fn values(&self, flag: &'static str) -> impl Iterator<Item = String> {
        values(&self.0, flag).map(|it| it.1.to_string_lossy().into())
    }

    /// Each value of `-C KEY=VALUE`.
    fn codegen(&self, key: &'static str) -> impl Iterator<Item = String> {
        let joined =
            self.0.iter().filter_map(|it| Some(it.to_str()?.strip_prefix("-C")?.to_owned()));
        self.values("-C")
            .chain(joined)
            .filter_map(move |it| Some(it.strip_prefix(key)?.strip_prefix('=')?.into()))
    }

    fn name(&self) -> String {
        self.values("--crate-name").next().unwrap_or_default()
    }

    fn is_of_type(&self, wanted: &str) -> bool {
        self.values("--crate-type").any(|it| it == wanted)
    }

    fn is_program(&self) -> bool {
        self.is_of_type("bin") || self.values("--crate-type").next().is_none()
    }

    fn is_for_target(&self) -> bool {
        // Cargo sets the first only for its own compilers, and the second only for build scripts.
        let is_cargos = env::var_os("CARGO_CRATE_NAME").is_some()
            && env::var_os("CARGO_CFG_TARGET_ARCH").is_none();
        is_cargos
            && self.values("--out-dir").next().is_some()
            && !(self.is_of_type("proc-macro") || self.name().starts_with("build_script_"))
            && self.codegen("codegen-units").all(|it| it != HOST_UNITS)
    }

    /// One of its outputs.
    fn file(&self, prefix: &str, suffix: &str) -> PathBuf {
        let extra = self.codegen("extra-filename").next().unwrap_or_default();
        Path::new(&self.values("--out-dir").next().unwrap_or_default())
            .join(format!("{prefix}{}{extra}{suffix}", self.name()))
    }

    /// The runtime that it is or depends on. A library notes that in a file beside it.
    fn known_runtime(&self, package: &str) -> Option<Built> {
        if package == "luge"
            && self.is_of_type("lib")
            && self.values("--cfg").any(|it| it == r#"feature="runtime""#)
        {
            return Some(Built { files: vec![self.file("lib", ".rlib")], folders: Vec::new() });
        }
        self.values("--extern").find_map(|it| {
            serde_json::from_slice(
                &fs::read(Path::new(it.split_once('=')?.1).with_extension("luge")).ok()?,
            )
            .ok()
        })
    }
}

fn compile_runtime(plan: &Plan, unit: &Unit) -> Result<Built> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["build", "--quiet"]).env("RUSTC_WRAPPER", plan.wrapper.clone().unwrap_or_default());
    let target = unit.values("--target").next().unwrap_or_else(|| plan.host.clone());
    plan.recipe.build(&mut cargo, "luge", &target, &[])
}

/// `arguments` are the compiler and its own. Returns the status to exit with.
pub fn run(arguments: &[OsString]) -> Result<u8> {
    let plan: Option<Plan> =
        env::var(PLAN_VARIABLE).ok().and_then(|it| serde_json::from_str(&it).ok());
    let mut words = plan
        .iter()
        .flat_map(|it| &it.wrapper)
        .map(|it| it.as_os_str())
        .chain(arguments.iter().map(|it| &**it));
    let (mut command, unit) =
        (Command::new(words.next().ok_or("only `luge build` runs this")?), Unit::new(arguments));
    command.args(words);
    let Some(plan) = plan.as_ref().filter(|_| unit.is_for_target()) else {
        let cause = command.exec();
        return Err(format!("cannot run `{}`: {cause}", command.get_program().display()).into());
    };

    let package = env::var("CARGO_PKG_NAME").unwrap_or_default();
    let matches = |glob: &String| {
        let glob = Glob::new(&glob.replace('-', "_"));
        glob.matches(&unit.name()) || glob.matches(&package.replace('-', "_"))
    };
    if !OWN_PACKAGES.contains(&&*package)
        && (plan.crates.is_empty() || plan.crates.iter().any(matches))
    {
        command.args(sled_flags(plan.min_instructions)).env("RUSTC_BOOTSTRAP", "1");
        // Only this mangling tells closures apart, and names the type that a blanket impl is for.
        command.args(
            unit.codegen("symbol-mangling-version")
                .next()
                .is_none()
                .then_some("-Csymbol-mangling-version=v0"),
        );
    }
    let mut runtime = unit.known_runtime(&package);
    if unit.is_program() || unit.is_of_type("cdylib") || unit.is_of_type("staticlib") {
        runtime = Some(runtime.map_or_else(|| compile_runtime(plan, &unit), Ok)?);
        for file in runtime.iter().flat_map(|it| &it.files) {
            command.arg(format!("--extern=force:luge_runtime={}", file.display()));
        }
        command.arg("-Zunstable-options").env("RUSTC_BOOTSTRAP", "1");
    }
    // The symbols are the functions' names.
    command.args(unit.codegen("strip").any(|it| it == "symbols").then_some("-Cstrip=debuginfo"));
    // Before the compiler runs, as Cargo starts on a crate's dependents while it does.
    let note = unit.file("lib", ".luge");
    match &runtime {
        Some(runtime) => {
            command.args(runtime.folders.iter().map(|it| format!("-Ldependency={}", it.display())));
            fs::write(note, serde_json::to_vec(runtime)?)?;
        }
        None => _ = fs::remove_file(note),
    }

    let status = record::as_a_shell_has_it(record::spawn(&mut command)?.wait()?);
    if status == 0 {
        let mut linked =
            [unit.file("", ""), unit.file("lib", ".so")].into_iter().filter(|it| it.is_file());
        linked.try_for_each(|it| luge_analyzer::annotated::leave_to_attribute(&it))?;
        // Cargo knows nothing of our flags, but does compile again when a variable listed here changes.
        let mut dependencies = fs::File::options().append(true).open(unit.file("", ".d"))?;
        writeln!(
            dependencies,
            "# env-dep:{KEY_VARIABLE}={}",
            env::var(KEY_VARIABLE).unwrap_or_default()
        )?;
    }
    Ok(status)
}
