//! Finds out whether a process of a family is still running.
//!
//! The parts of a process that has ended go to other processes, so its end must be certain. The robust mutex
//! alone is not enough: a process may outlive its first thread, and with musl it holds no mutex.

use std::sync::atomic::Ordering::Relaxed;

use luge_sys::process;

use crate::output::arena::Entry;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Life {
    Running,
    /// The first thread has gone, and other threads have not. Most often they are about to.
    WithoutFirstThread,
    /// The process has ended, or has called `exec`.
    Ended,
    /// The process is in another pid namespace, so only the end of its whole family will tell.
    Unknown,
}

/// What `/proc/PID/stat` says of a process.
struct Stat {
    has_first_thread_left: bool,
    threads: u64,
}

fn read_stat(pid: u32) -> Option<Stat> {
    /// From `linux/sched.h`.
    const PF_EXITING: u64 = 4;
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // `proc_pid_stat(5)` numbers the fields after the name from 3.
    let after_name = stat.rsplit(')').next()?;
    let field = |number: usize| after_name.split_whitespace().nth(number - 3)?.parse::<u64>().ok();
    Some(Stat { has_first_thread_left: field(9)? & PF_EXITING != 0, threads: field(20)? })
}

impl Life {
    /// The state of the process that has this `entry`.
    pub fn of(entry: &Entry) -> Self {
        // The mutex is read first. A first thread that leaves afterwards must not look like an `exec`.
        let (has_died, pid) = (entry.liveness.has_died(), entry.pid.load(Relaxed) as u32);
        if entry.liveness.is_alive() {
            return Self::Running;
        } else if pid == 0 {
            return Self::Unknown;
        }
        match read_stat(pid) {
            Some(Stat { has_first_thread_left: true, threads: 2.. }) => Self::WithoutFirstThread,
            Some(Stat { has_first_thread_left: true, .. }) => Self::Ended,
            Some(_) if has_died => Self::Ended,
            Some(_) => Self::Running,
            None if process::has_ended(pid) => Self::Ended,
            None => Self::Unknown,
        }
    }
}
