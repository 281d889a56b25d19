//! The server, and a load that checks every answer.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use luge_tests::{Report, Run, release, tool};
use tempfile::TempDir;

use crate::connection::{Connection, WORDS};

const CONNECTIONS: usize = 16;

static COMMAND: Build = LazyLock::new(|| release("luge-analyzer", "").join("luge"));
pub static WITH_LUGE: Build = LazyLock::new(|| shop(""));
pub static LOGGING: Build = LazyLock::new(|| shop("--cfg shop_messages"));
pub static WITHOUT: Build = LazyLock::new(|| shop("--cfg luge_off"));
/// The same code at other addresses, to show how much two builds differ by chance.
pub static SHIFTED: Build =
    LazyLock::new(|| shop("--cfg luge_off -Cllvm-args=-align-all-functions=6"));

type Build = LazyLock<PathBuf>;

fn shop(rustflags: &str) -> PathBuf {
    release("luge-shop", rustflags).join("examples/shop")
}

/// Where luge's own threads run. The server's one worker has core 1, and the load has core 0.
#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    /// On the worker's core, so that their work comes out of its throughput.
    Shared,
    /// In the time that the load leaves on its core, as if they had one to spare.
    Spare,
}

pub struct Server {
    child: Child,
    port: u16,
    pub folder: TempDir,
}

fn pin(thread: &str, core: &str) {
    tool("taskset").args(["-pc", core, thread]).succeeds();
}

impl Server {
    pub fn start(program: &Path, placement: Placement) -> Self {
        LazyLock::force(&COMMAND);
        pin(&std::process::id().to_string(), "0");
        let mut taskset = tool("taskset");
        taskset.args(["-c", "1"]).arg(program).arg("0").stdout(Stdio::piped());
        let (mut child, mut address) = (taskset.spawn().unwrap(), String::new());
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut address).unwrap();
        let port = address.trim().rsplit(':').next().unwrap().parse().unwrap();
        let server = Self { child, port, folder: tempfile::tempdir().unwrap() };
        if placement == Placement::Spare {
            let threads = std::fs::read_dir(format!("/proc/{}/task", server.child.id())).unwrap();
            let is_listener = |it: &std::fs::DirEntry| {
                std::fs::read_to_string(it.path().join("comm")).unwrap() == "luge-control\n"
            };
            let listener = threads.flatten().find(is_listener).unwrap().file_name();
            pin(listener.to_str().unwrap(), "0");
            tool("chrt").args(["--idle", "-p", "0"]).arg(listener).succeeds();
        }
        server
    }

    /// The command, at a priority that does not disturb the load.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = tool("chrt");
        command.args(["--idle", "0"]).arg(&*COMMAND).args(arguments).current_dir(&self.folder);
        command
    }

    pub fn luge(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(arguments);
        command.args(["-p", &self.child.id().to_string()]);
        command
    }

    pub fn report(&self) -> Report {
        Report(self.command(&["report", "--json", "trace.luge"]).succeeds().json())
    }

    /// The error is the command's.
    pub fn snapshot(&self) -> Result<Report, String> {
        let ran = self.luge(&["snapshot"]).run();
        if ran.status == Some(0) { Ok(self.report()) } else { Err(ran.stderr) }
    }

    /// A number from `/proc/PID/status`.
    pub fn status(&self, field: &str) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.split(field).nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// Searches, on connections that each have one under way.
pub struct Load {
    /// Each with its path, and the answer that it got before any tracing.
    connections: Vec<(Connection, String, Vec<u8>)>,
    pub requests: u64,
    /// The longest time without an answer, since this was last reset.
    pub longest_gap: Duration,
}

impl Load {
    pub fn on(server: &Server) -> Self {
        let open = |number: usize| {
            let mut connection = Connection::open(server.port).unwrap();
            let path = format!("/search/{}", WORDS[number % WORDS.len()]);
            let answer = connection.ask(&path).and_then(|()| connection.answer()).unwrap();
            (connection, path, answer)
        };
        let connections = (0..CONNECTIONS).map(open).collect();
        Self { connections, requests: 0, longest_gap: Duration::ZERO }
    }

    /// Makes so many requests, a multiple of the connections, and says how long that took.
    pub fn run(&mut self, requests: usize) -> Duration {
        let began = Instant::now();
        let mut last = began;
        for step in 0..requests + CONNECTIONS {
            let (connection, path, expected) = &mut self.connections[step % CONNECTIONS];
            if step >= CONNECTIONS {
                assert_eq!(&connection.answer().unwrap(), expected);
            }
            if step < requests {
                connection.ask(path).unwrap();
            }
            let now = Instant::now();
            self.longest_gap = self.longest_gap.max(now - std::mem::replace(&mut last, now));
        }
        self.requests += requests as u64;
        last - began
    }

    pub fn run_for(&mut self, duration: Duration) {
        let began = Instant::now();
        while began.elapsed() < duration {
            self.run(8 * CONNECTIONS);
        }
    }

    /// Keeps it up while `work` runs, which pauses it by taking the lock.
    pub fn during<T>(self, work: impl FnOnce(&Mutex<Self>) -> T) -> T {
        struct Ending<'a>(&'a AtomicBool);
        impl Drop for Ending<'_> {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }
        let (load, is_done) = (Mutex::new(self), AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    load.lock().unwrap().run(8 * CONNECTIONS);
                    std::thread::yield_now();
                }
            });
            let _ending = Ending(&is_done);
            work(&load)
        })
    }
}
