//! Finds out whether a process of a family is still running, and for how long its threads have run.
//!
//! The parts of a process that has ended go to other processes, so its end must be certain. The robust mutex
//! alone is not enough: a process may outlive its first thread, and with musl it holds no mutex.

use std::sync::atomic::Ordering::Relaxed;

use luge_recorder::thread::CpuReading;
use luge_sys::{clock, process};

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

/// What a `stat` file in `/proc` says of a process or a thread.
struct Stat {
    has_first_thread_left: bool,
    threads: u64,
    is_runnable: bool,
    /// The time on a processor, in units of [`STAT_TICK_NS`].
    cpu_ticks: u64,
}

/// The length of the kernel's `USER_HZ`, which is the same on every processor that luge records on.
const STAT_TICK_NS: u64 = 10_000_000;

fn read_stat(path: String) -> Option<Stat> {
    /// From `linux/sched.h`.
    const PF_EXITING: u64 = 4;
    let stat = std::fs::read(path).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // `proc_pid_stat(5)` numbers the fields after the name from 3.
    let after_name = stat.rsplit(')').next()?;
    let text = |number: usize| after_name.split_whitespace().nth(number - 3);
    let field = |number: usize| text(number)?.parse::<u64>().ok();
    Some(Stat {
        has_first_thread_left: field(9)? & PF_EXITING != 0,
        threads: field(20)?,
        is_runnable: text(3)? == "R",
        cpu_ticks: field(14)? + field(15)?,
    })
}

/// Reads the CPU clock of the thread `tid` of another process. `schedstat` is exact unless the thread is on a
/// processor, but not every kernel has it.
pub fn read_cpu_clock(pid: u32, tid: u32) -> Option<CpuReading> {
    // The time comes first, so that a wait of the caller's is not taken for the thread's.
    let at = clock::now();
    let stat = read_stat(format!("/proc/{pid}/task/{tid}/stat"))?;
    let schedstat = std::fs::read_to_string(format!("/proc/{pid}/task/{tid}/schedstat"));
    let exact_ns = schedstat.ok().and_then(|text| text.split(' ').next()?.parse().ok());
    let cpu_ns = exact_ns.unwrap_or(0).max(stat.cpu_ticks * STAT_TICK_NS);
    Some(CpuReading { at, cpu_ns, is_running: stat.is_runnable, may_lag: stat.is_runnable })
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
        match read_stat(format!("/proc/{pid}/stat")) {
            Some(Stat { has_first_thread_left: true, threads: 2.., .. }) => {
                Self::WithoutFirstThread
            }
            Some(Stat { has_first_thread_left: true, .. }) => Self::Ended,
            Some(_) if has_died => Self::Ended,
            Some(_) => Self::Running,
            None if process::has_ended(pid) => Self::Ended,
            None => Self::Unknown,
        }
    }
}
