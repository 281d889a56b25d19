//! Drains one arena. A *family* is a process that has been launched or has called `exec`, and its forked
//! descendants.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use luge_sys::memory::{Mapping, Sparse};
use luge_sys::shared_file::{self, FileHandle};

use super::life::Life;
use super::process::Process;
use super::sampler::Sampler;
use crate::error::{Error, ErrorKind};
use crate::host::notices;
use crate::output::Output;
use crate::output::arena::{ARENA_BYTES, PartKind, TABLE_BYTES, Table};

/// How often it looks whether processes have ended, which is how exactly a trace knows when they did.
const POLL_INTERVAL: Duration = Duration::from_millis(4);
/// How often it brings the trace's counts up to date, for whoever reads it meanwhile.
const ROUND_INTERVAL: Duration = Duration::from_millis(200);
/// How long a thread has to answer a request. One that has not by then is idle, and is captured from outside.
const ANSWER_TIME: Duration = Duration::from_millis(2);
/// A process whose other threads run for longer than this after its first is not dying.
const DYING_TIME: Duration = Duration::from_millis(300);

const UNMAPPABLE: &str = "luge has no room to map the memory of a traced process. Raise `ulimit -v` or \
    `vm.max_map_count`, or choose a smaller `--buffer`";

pub struct Family {
    file: Arc<File>,
    handle: FileHandle,
    table: Sparse<Table>,
    sampler: Sampler,
    flush: Mutex<Flush>,
    flushed: Condvar,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flush {
    NotWanted,
    Wanted,
    /// The trace is up to date, and some process was still running.
    Done,
    /// Every process has ended, and the trace is whole.
    Over,
}

/// What has been found in the table.
#[derive(Default)]
struct Members {
    /// The processes that have had events, by the number of their part.
    processes: BTreeMap<usize, Process>,
    /// When each process was first found without its first thread.
    dying: BTreeMap<usize, Instant>,
    /// The table's count of changes when it was last read.
    changes: u64,
    /// The table's other counts, as they were last read.
    filled_channels: u64,
    lost_processes: u64,
    /// Whether some part could not be mapped.
    has_failed: bool,
}

impl Family {
    /// Makes an arena, and returns it opened a second time, for the process with `launched_pid`.
    pub fn new(launched_pid: u32) -> io::Result<(Self, File)> {
        let file = shared_file::create(ARENA_BYTES)?;
        let table = Table::over(Mapping::of_file(file.as_raw_fd(), TABLE_BYTES)?);
        table[0].launched_pid.store(launched_pid.into(), Relaxed);
        // This lock lasts for as long as any process has a mapping of the arena from that opening.
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        let for_process = OpenOptions::new().read(true).write(true).open(path)?;
        for_process.try_lock_shared()?;
        let (handle, flush) = (FileHandle::new(file.as_raw_fd())?, Mutex::new(Flush::NotWanted));
        let (sampler, flushed) = Default::default();
        Ok((Self { file: file.into(), handle, table, sampler, flush, flushed }, for_process))
    }

    fn table(&self) -> &Table {
        &self.table[0]
    }

    /// Waits until the trace is up to date. Returns whether some process is still running.
    pub fn flush(&self) -> bool {
        let mut flush = self.flush.lock().unwrap_or_else(PoisonError::into_inner);
        if *flush != Flush::Over {
            *flush = Flush::Wanted;
            self.table().wakeup.wake();
        }
        let flush = self.flushed.wait_while(flush, |flush| *flush == Flush::Wanted);
        *flush.unwrap_or_else(PoisonError::into_inner) == Flush::Done
    }

    fn set_flush(&self, state: Flush) {
        *self.flush.lock().unwrap_or_else(PoisonError::into_inner) = state;
        self.flushed.notify_all();
    }

    /// Appends to `trace` until every process has ended, or the trace cannot be written.
    pub fn drain(&self, trace: &Mutex<Output>) {
        // Even after a panic, the processes and the command must not wait for this thread.
        struct Closing<'a>(&'a Family);
        impl Drop for Closing<'_> {
            fn drop(&mut self) {
                self.0.table().is_closed.store(1, Relaxed);
                self.0.sampler.stop(self.0.table());
                self.0.set_flush(Flush::Over);
            }
        }
        std::thread::scope(|scope| {
            let _closing = Closing(self);
            let sample = || self.sampler.run(self.table());
            if let Err(cause) = std::thread::Builder::new().spawn_scoped(scope, sample) {
                return notices::report_failure(&Error::lacking("a thread", cause));
            }
            self.table().drainer.hold_during(|| self.drain_until_over(trace));
        });
    }

    fn drain_until_over(&self, trace: &Mutex<Output>) {
        let (mut members, mut next_round) = (Members::default(), Instant::now() + ROUND_INTERVAL);
        let (mut requested_at, mut next_poll) = (None::<Instant>, Instant::now());
        loop {
            let wakes = self.table().wakeup.count();
            let is_flushing = self.flush.lock().is_ok_and(|flush| *flush == Flush::Wanted);
            let is_polling = is_flushing || Instant::now() >= next_poll;
            let is_over = is_polling && self.file.try_lock().is_ok();
            let mut locked = trace.lock().unwrap_or_else(PoisonError::into_inner);
            let out = &mut *locked;
            self.read_table(&mut members);
            let filled = self.table().filled_channels.load(Acquire);
            let has_filled = std::mem::replace(&mut members.filled_channels, filled) != filled;
            self.write_waiting(&mut members, out);
            if has_filled {
                members.processes.values_mut().for_each(|process| process.write_messages(out));
            }
            if is_polling {
                self.bury(&mut members, out, is_over);
                if !out.is_full() {
                    members.processes.values_mut().for_each(|it| it.write_trees_if_due(out));
                }
                next_poll = Instant::now() + POLL_INTERVAL;
            }
            if requested_at.take_if(|it| it.elapsed() >= ANSWER_TIME).is_some() {
                for process in members.processes.values_mut() {
                    process.end_round(out, is_flushing);
                }
                if is_flushing
                    && !is_over
                    && members.dying.values().all(|since| since.elapsed() > DYING_TIME)
                {
                    self.write_waiting(&mut members, out);
                    self.set_flush(Flush::Done);
                }
            } else if requested_at.is_none() && (is_flushing || Instant::now() >= next_round) {
                if is_flushing || out.limit().is_none_or(|limit| limit.take_checkpoint_turn()) {
                    members.processes.values_mut().for_each(Process::begin_round);
                    requested_at = Some(Instant::now());
                }
                next_round = Instant::now() + ROUND_INTERVAL;
            }
            if let Err(error) = out.result() {
                return notices::report_failure(&error);
            } else if members.has_failed {
                return notices::report_failure(&Error::new(ErrorKind::Io, UNMAPPABLE));
            } else if is_over {
                return;
            }
            drop(locked);
            if !members.processes.values().any(Process::has_backlog) {
                self.table().wakeup.wait(wakes, POLL_INTERVAL);
            }
        }
    }

    /// Writes what the processes have queued, and the rest of those that have stopped recording.
    fn write_waiting(&self, members: &mut Members, out: &mut Output) {
        members.processes.values_mut().for_each(|process| process.write_waiting(out));
        if members.processes.values().any(Process::has_stopped) {
            // A short program may have started all its threads since the table was last read.
            self.read_table(members);
            members.processes.values_mut().for_each(|process| process.finish_if_stopped(out));
        }
    }

    /// Finds the new parts, and frees those that have been released.
    fn read_table(&self, members: &mut Members) {
        let table = self.table();
        let changes = table.changes.load(Acquire);
        if std::mem::replace(&mut members.changes, changes) == changes {
            return;
        }
        for (number, entry) in table.used_entries() {
            // An entry's other fields are valid only once its kind has been seen.
            if entry.kind() == Some(PartKind::Process)
                && let bytes @ 1.. = entry.bytes.load(Acquire) as usize
                && !members.processes.contains_key(&number)
            {
                let process = Process::open(&self.file, &self.handle, table, number, bytes);
                members.has_failed |= process.is_none();
                members.processes.extend(process.map(|process| (number, process)));
            }
        }
        for (number, entry) in table.used_entries() {
            let (kind, is_released) = (entry.kind(), entry.is_released());
            let owner = members.processes.get_mut(&(entry.owner.load(Relaxed) as usize));
            if is_released {
                owner.into_iter().for_each(|process| process.remove_part(number));
                self.free(number);
            } else if let (Some(kind), Some(process)) = (kind, owner) {
                let added = process.add_part(&self.handle, table, number, kind, &self.sampler);
                members.has_failed |= added.is_none();
            }
        }
    }

    fn free(&self, number: usize) {
        let stride = self.table().stride.load(Relaxed) as usize;
        let offset = self.table().offset_of(number, stride);
        self.sampler.wait_for_round();
        // A part that is not all zeros must never be used again.
        if offset.is_none_or(|offset| shared_file::punch_hole(&self.file, offset, stride).is_ok()) {
            self.table().free(number);
        }
    }

    /// Writes the rest of each process that has ended, and frees its parts. If the family `is_over`, all have.
    fn bury(&self, members: &mut Members, out: &mut Output, is_over: bool) {
        let table = self.table();
        let lost_processes = table.lost_processes.load(Relaxed);
        if let Some(process) = members.processes.values_mut().next()
            && std::mem::replace(&mut members.lost_processes, lost_processes) == 0
            && lost_processes > 0
        {
            process.warn_of_lost_children(out);
        }
        for (number, entry) in table.used_entries() {
            if entry.kind() != Some(PartKind::Process) {
                continue;
            }
            let life = if is_over { Life::Ended } else { Life::of(entry) };
            let is_running = match life {
                Life::WithoutFirstThread => {
                    members.dying.entry(number).or_insert_with(Instant::now).elapsed() > DYING_TIME
                }
                life => life == Life::Running,
            };
            if is_running {
                members.processes.get_mut(&number).map(Process::note_alive);
            }
            if life != Life::Ended {
                continue;
            }
            members.dying.remove(&number);
            // The process may have changed the table since it was last read.
            self.read_table(members);
            if let Some(mut process) = members.processes.remove(&number) {
                process.finish_after_death(out, entry);
            }
            if !is_over {
                self.free_parts_of(number);
            }
        }
    }

    fn free_parts_of(&self, process: usize) {
        for (number, entry) in self.table().used_entries() {
            let is_owned = entry.kind().is_some() && entry.owner.load(Relaxed) == process as u64;
            if is_owned && number != process {
                self.free(number);
            }
        }
        self.free(process);
    }
}
