//! Which threads of a process may be stopped, as far as `/proc` shows.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use procfs_core::FromRead;
use procfs_core::process::Stat;

use super::waits::{self, Activity};
use crate::Result;

/// A thread whose stop has a drawback is taken only if no other has served for this long.
const PATIENCE: Duration = Duration::from_millis(300);
/// A thread that runs is watched for this long, since it may be in the kernel, in the middle of a write.
const WATCH: Duration = Duration::from_millis(30);

/// Each thread of process `pid`, with the text of its `/proc/PID/task/TID/syscall`.
pub fn threads(pid: u32) -> Result<Vec<(u32, String)>> {
    let folders = std::fs::read_dir(format!("/proc/{pid}/task")).map_err(|_| "it has ended")?;
    let with_call = |folder: std::fs::DirEntry| {
        let call = std::fs::read_to_string(folder.path().join("syscall")).ok()?;
        Some((folder.file_name().to_str()?.parse().ok()?, call))
    };
    Ok(folders.flatten().filter_map(with_call).collect())
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Candidate {
    has_drawback: bool,
    activity: Activity,
    pub tid: u32,
    /// The text of its `/proc/PID/task/TID/syscall`, from just before its stop.
    pub call: String,
}

/// What has been seen of one thread.
#[derive(Default)]
struct Watched {
    /// When it was first seen running, and its clock ticks outside the kernel then.
    first_run: Option<(Instant, u64)>,
    has_waited_to_write: bool,
    /// The wait in which it was not at a safe point.
    refused_call: Option<String>,
}

pub struct Choice {
    pid: u32,
    began: Instant,
    watched: HashMap<u32, Watched>,
}

impl Choice {
    pub fn new(pid: u32) -> Self {
        Self { pid, began: Instant::now(), watched: HashMap::new() }
    }

    /// Whether signals for the whole process are aimed at thread `tid`. While that is traced, the kernel does not
    /// discard one that the program ignores, such as SIGCHLD, and may interrupt another thread's wait for it.
    fn is_aimed_at(&self, tid: u32) -> bool {
        let children = format!("/proc/{}/task/{tid}/children", self.pid);
        tid == self.pid || std::fs::read(children).is_ok_and(|it| !it.is_empty())
    }

    /// Whether a stop is unlikely to cut a read or write of thread `tid` short.
    fn may_stop(&mut self, tid: u32, activity: Activity, call: &str) -> bool {
        let watched = self.watched.entry(tid).or_default();
        watched.has_waited_to_write |= waits::is_write(call);
        if activity != Activity::Running {
            return activity != Activity::Other && watched.refused_call.as_deref() != Some(call);
        }
        let Ok(stat) = Stat::from_file(format!("/proc/{}/task/{tid}/stat", self.pid)) else {
            return false;
        };
        let (since, ticks) = *watched.first_run.get_or_insert((Instant::now(), stat.utime));
        since.elapsed() > WATCH && stat.utime > ticks + 1 && !watched.has_waited_to_write
    }

    /// The threads that are worth a try now, the best first.
    pub fn candidates(&mut self) -> Result<Vec<Candidate>> {
        let (all, mut candidates) = (threads(self.pid)?, Vec::new());
        let takes_any = all.len() == 1 || self.began.elapsed() > PATIENCE;
        for (tid, call) in all {
            let activity = Activity::of(&call);
            if self.may_stop(tid, activity, &call) {
                let has_drawback = activity == Activity::TimedWait || self.is_aimed_at(tid);
                let candidate = Candidate { has_drawback, activity, tid, call };
                candidates.extend((takes_any || !has_drawback).then_some(candidate));
            }
        }
        candidates.sort();
        Ok(candidates)
    }

    /// Notes that the thread was not at a safe point in the system call of that `number`. It need not be asked again
    /// while it stays in that wait.
    pub fn refuse(&mut self, candidate: Candidate, number: i64) {
        if waits::numbers(&candidate.call).first() == Some(&number.cast_unsigned()) {
            self.watched.entry(candidate.tid).or_default().refused_call = Some(candidate.call);
        }
    }
}
