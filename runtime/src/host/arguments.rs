//! The program's command line.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStringExt;

use luge_sys::process;

/// The words of the command line, from the program's own name on.
pub fn arguments() -> Vec<Vec<u8>> {
    let words = std::env::args_os();
    if words.len() > 0 {
        return words.map(OsStringExt::into_vec).collect();
    }
    // Only glibc gives Rust the arguments before `main`, or in a C program.
    match File::open("/proc/self/cmdline") {
        Ok(file) => BufReader::new(file).split(0).map_while(Result::ok).collect(),
        Err(_) => vec![process::program_path().to_vec()],
    }
}
