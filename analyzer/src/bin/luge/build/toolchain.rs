//! Finds out, before anything is built, whether the compiler can leave sleds.

use std::io::Write;
use std::process::{Command, Stdio};

use super::cargo::{Cargo, Config, output_of};
use super::wrapper::sled_flags;
use crate::{Result, record};

const OLDEST: &str = env!("CARGO_PKG_RUST_VERSION");
const SAMPLE: &[u8] = b"#[no_mangle] pub fn sample() {}";

fn minor(version: &str) -> Option<u32> {
    version.split('.').nth(1)?.parse().ok()
}

/// Returns the host's triple.
pub fn check(cargo: &Cargo, config: &Config) -> Result<String> {
    let rustc = || match config.program("rustc") {
        Some(path) => Command::new(path),
        None => {
            let mut command = Command::new("rustc");
            command.args(&cargo.toolchain);
            command
        }
    };
    let about = String::from_utf8_lossy(&output_of(rustc().arg("-vV"))?).into_owned();
    let field = |name| about.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    let (release, host) = (field("release: "), field("host: "));
    if minor(release) < minor(OLDEST) {
        return Err(format!("the project's Rust is {release}, and luge needs {OLDEST}; choose a later one, as in `luge build +stable`").into());
    }
    let targets = [cargo.values("--target").collect(), config.targets(), vec![host.into()]];
    for target in targets.into_iter().find(|it: &Vec<_>| !it.is_empty()).unwrap_or_default() {
        let target = if target == "host-tuple" { host.into() } else { target.to_string_lossy() };
        if !(target.starts_with("x86_64-") && target.contains("-linux-")) {
            return Err(format!("luge records only on x86-64 Linux, and the target is `{target}`; choose another with `--target`").into());
        }
    }

    let mut probe = rustc();
    probe
        .args(["-", "--crate-type=lib", "--emit=asm", "-o-"])
        .args(sled_flags(1))
        .env("RUSTC_BOOTSTRAP", "1");
    let mut probe =
        record::spawn(probe.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()))?;
    // If it has refused the flags already, it says so below.
    let _ = probe.stdin.take().map(|mut input| input.write_all(SAMPLE));
    let output = probe.wait_with_output()?;
    if memchr::memmem::find(&output.stdout, luge_format::xray::SECTION.as_bytes()).is_some() {
        return Ok(host.into());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    Err(format!(
        "Rust {release} leaves no sleds with the unstable flag `-Zinstrument-xray`: {}. Use a toolchain \
         that does, such as 1.95, or put `#[luge::instrument_sled]` on the functions to trace",
        said.lines().next().unwrap_or("it gives no error")
    )
    .into())
}
