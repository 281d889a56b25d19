//! Finds out, before anything is built, whether the compiler can leave sleds.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use luge_analyzer::Processor;
use serde::{Deserialize, Serialize};

use crate::rust_tools::cargo::{Cargo, output_of};
use crate::rust_tools::config::Config;
use crate::{Result, launching};

const OLDEST: &str = env!("CARGO_PKG_RUST_VERSION");
const SAMPLE: &[u8] = b"#[no_mangle] pub fn sample() {}";

/// The compiler that Cargo uses for the project.
#[derive(Serialize, Deserialize)]
pub struct Toolchain {
    /// What `rustc -vV` prints.
    pub version: String,
    pub sysroot: String,
    /// The compiler that Cargo's configuration names, if it names one.
    pub configured: Option<PathBuf>,
}

pub fn sled_flags(min_instructions: u32) -> [String; 2] {
    // Functions that were merged would be counted as one.
    [
        format!("-Zinstrument-xray=instruction-threshold={}", min_instructions.max(1)),
        "-Zmerge-functions=disabled".into(),
    ]
}

/// Whether a program for the triple `target` can be recorded.
pub fn can_record(target: &str) -> bool {
    Processor::of_target(target).is_some()
}

fn minor(version: &str) -> Option<u32> {
    version.split('.').nth(1)?.parse().ok()
}

fn rustc(cargo: &Cargo, configured: Option<&PathBuf>) -> Command {
    match configured {
        Some(path) => Command::new(path),
        None => {
            let mut command = Command::new("rustc");
            command.args(&cargo.toolchain);
            command
        }
    }
}

impl Toolchain {
    /// Fails for a compiler that is too old for the runtime.
    pub fn find(cargo: &Cargo, config: &Config) -> Result<Self> {
        let configured = config.program("rustc");
        let ask = |argument| -> Result<String> {
            let answer = output_of(rustc(cargo, configured.as_ref()).arg(argument))?;
            Ok(String::from_utf8_lossy(&answer).trim().into())
        };
        let toolchain = Self { version: ask("-vV")?, sysroot: ask("--print=sysroot")?, configured };
        let release = toolchain.field("release: ");
        if minor(release) < minor(OLDEST) {
            return Err(format!(
                "the project's Rust is {release}, and luge needs {OLDEST}; choose a later one, as in \
                 `luge +stable build`"
            )
            .into());
        }
        Ok(toolchain)
    }

    fn field(&self, name: &str) -> &str {
        self.version.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default()
    }

    /// Whether the compiler refuses `#![feature]` by itself.
    pub fn is_stable(&self) -> bool {
        let release = self.field("release: ");
        !(release.ends_with("-nightly") || release.ends_with("-dev"))
    }

    /// The host's triple.
    pub fn host(&self) -> &str {
        self.field("host: ")
    }

    /// Compiles a sample, and fails unless that has sleds.
    pub fn check_sleds(&self, cargo: &Cargo) -> Result {
        let mut probe = rustc(cargo, self.configured.as_ref());
        // The compiler puts temporary files beside its output, or else in the working folder.
        let folder = launching::socket_folder()?;
        let assembly = folder.path().join("sample.s");
        probe.args(["-", "--crate-type=lib", "--emit=asm", "-o"]).arg(&assembly);
        probe.args(sled_flags(1));
        probe.env("RUSTC_BOOTSTRAP", "1");
        probe.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut probe = launching::spawn(&mut probe)?;
        // A compiler that has refused the flags already says so below.
        let _ = probe.stdin.take().map(|mut input| input.write_all(SAMPLE));
        let output = probe.wait_with_output()?;
        if std::fs::read_to_string(assembly).is_ok_and(|it| it.contains(luge_format::xray::SECTION))
        {
            return Ok(());
        }
        Err(format!(
            "Rust {} leaves no sleds with the unstable flag `-Zinstrument-xray`: {}. Use a toolchain \
             that does, such as 1.95, or put `#[luge::instrument_sled]` on the functions to trace",
            self.field("release: "),
            String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or("it gives no error")
        )
        .into())
    }
}
