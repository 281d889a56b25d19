//! The process that drains a recording's processes into its trace.
//!
//! It is this program again. It has a session of its own, so that no signal for the command's process group
//! ends it before it has the last calls, and it goes on for as long as a daemon does.

use std::ffi::OsString;
use std::io::Read;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};

/// The first argument that makes this program the drain. The recording's options are the second.
const ARGUMENT: &str = "--drain-a-recording";

pub struct Drain {
    process: Child,
    /// The drain's standard input.
    socket: UnixStream,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Drained {
    /// Every traced process has ended.
    Wholly,
    /// Some traced process is still running, whose calls will be added to the trace.
    SoFar,
    /// The drain has died.
    Killed,
}

impl Drain {
    /// Starts draining the processes that will have these `options`. Without a drain, they write the trace
    /// themselves.
    pub fn start(options: &str) -> Option<Self> {
        let (mut socket, for_drain) = UnixStream::pair().ok()?;
        let mut command = Command::new(std::env::current_exe().ok()?);
        command.args([ARGUMENT, options]).current_dir("/").stdin(OwnedFd::from(for_drain));
        let mut process = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()?;
        drop(command);
        if socket.read_exact(&mut [0]).is_err() {
            let _ = process.wait();
            return None;
        }
        Some(Self { process, socket })
    }

    /// Waits until the trace is up to date.
    pub fn finish(mut self) -> Drained {
        let mut is_running = [0];
        let closed = self.socket.shutdown(Shutdown::Write);
        let answered = closed.and_then(|()| self.socket.read_exact(&mut is_running));
        if is_running != [0] {
            return Drained::SoFar;
        }
        let _ = self.process.wait();
        if answered.is_ok() { Drained::Wholly } else { Drained::Killed }
    }
}

/// Drains, if the `words` of the command line say so. Returns whether they do.
pub fn act_as_drain(words: &[OsString]) -> bool {
    let [_, argument, options] = words else { return false };
    if argument == ARGUMENT {
        drain(&options.to_string_lossy());
    }
    argument == ARGUMENT
}

#[cfg(all(any(target_arch = "x86_64", target_arch = "aarch64"), not(luge_off)))]
fn drain(options: &str) -> Option<()> {
    use std::os::fd::AsFd;

    use rustix::process::{Resource, getrlimit, setrlimit};

    let _ = rustix::process::setsid();
    // Each launched process takes a descriptor.
    let limit = getrlimit(Resource::Nofile);
    let _ =
        setrlimit(Resource::Nofile, rustix::process::Rlimit { current: limit.maximum, ..limit });
    let command = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned().ok()?);
    let options = luge_format::options::Options::parse(options).ok()?;
    luge::__private::Drain::open(&options).ok()?.run(command);
    Some(())
}

/// No process records here.
#[cfg(not(all(any(target_arch = "x86_64", target_arch = "aarch64"), not(luge_off))))]
fn drain(_: &str) {}
