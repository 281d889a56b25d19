use std::path::Path;
use std::time::Duration;

use luge_format::Budget;
use luge_format::import::Import;
use luge_format::options::{
    Mode, OnFull, Options, Timing, check_buffer, check_max_size, parse_signal,
};

use super::runtime;
use crate::error::{Error, ErrorKind};
use crate::summary::Summary;

/// A recording in progress. A process has at most one. Dropping the `Recording` stops it.
///
/// ```
/// #[luge::instrument_sled]
/// fn handle(request: u32) -> u32 {
///     request + 1
/// }
///
/// # fn main() -> Result<(), luge::Error> {
/// # let path = std::env::temp_dir().join(format!("luge-doc-{}", std::process::id()));
/// let recording = luge::Recording::builder().only("*::handle").flight()?;
/// handle(1);
/// recording.snapshot(&path)?;
/// handle(2);
/// assert_eq!(recording.stop()?.calls(), 2);
/// # std::fs::remove_file(path).unwrap();
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use = "dropping a recording stops it; call `detach` to leave it on"]
pub struct Recording {
    id: u64,
}

impl Recording {
    /// Returns a builder with the default options: trace every function, and store the calls of a microsecond
    /// or more.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Writes what a flight recorder holds to `path`. Recording goes on, and no thread waits.
    ///
    /// # Errors
    /// If this is a stream, or the file cannot be written.
    pub fn snapshot(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        runtime::snapshot(self.id, path.as_ref())
    }

    /// Turns the sleds back into nops, and finishes a stream's file.
    ///
    /// # Errors
    /// If any of the stream could not be written. What was written can still be read.
    pub fn stop(self) -> Result<Summary, Error> {
        runtime::stop(std::mem::ManuallyDrop::new(self).id)
    }

    /// Leaves the recording on until the process exits, which finishes a stream's file.
    pub fn detach(self) {
        std::mem::forget(self);
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if std::thread::panicking() {
            runtime::on_unwind(self.id);
        }
        // Whoever wants to hear of errors calls `stop`.
        let _ = runtime::stop(self.id);
    }
}

/// The options of a [`Recording`].
#[derive(Clone, Debug, Default)]
#[must_use = "nothing is recorded until `stream` or `flight` is called"]
pub struct Builder {
    options: Options,
    imports: Vec<String>,
    budget_percent: Option<f64>,
    allow_empty: bool,
}

impl Builder {
    /// Traces only functions that match this or another `only` glob.
    ///
    /// A glob matches a whole name. `*` spans `::`, and `app::db::*` also matches
    /// `<app::db::Db as Trait>::method`.
    pub fn only(mut self, glob: impl Into<String>) -> Self {
        self.options.only.push(glob.into());
        self
    }

    /// Leaves out the functions that match this glob.
    pub fn skip(mut self, glob: impl Into<String>) -> Self {
        self.options.skip.push(glob.into());
        self
    }

    /// Also traces the calls into shared libraries whose symbol matches, such as `malloc`. A
    /// description may follow, as in `crc32(crc: u64, buf: ptr, len: u32) -> u64`.
    pub fn import(mut self, symbol: impl Into<String>) -> Self {
        self.imports.push(symbol.into());
        self
    }

    /// Also records when each traced thread is off its processor. If the kernel forbids that, the
    /// rest is recorded, with a [warning](Summary::warnings).
    pub fn switches(mut self) -> Self {
        self.options.switches = true;
        self
    }

    /// Does not record what async functions wait for. No waker is then redirected, and a short poll is not
    /// stored for having left its future pending.
    pub fn no_waits(mut self) -> Self {
        self.options.no_waits = true;
        self
    }

    /// Records the wakes of any executor, and not only of those that luge knows by their symbols. An executor
    /// that recognises its wakers by comparing their tables with `==` then no longer does.
    pub fn all_wakers(mut self) -> Self {
        self.options.all_wakers = true;
        self
    }

    /// Counts and times shorter calls, but does not store them. The default is a microsecond, except that
    /// every call of an import is then stored.
    pub fn min_duration(mut self, duration: Duration) -> Self {
        self.options.min_duration = Some(duration);
        self
    }

    /// Whether hot, short calls may be counted without reading the clock. The default is [`Timing::Auto`].
    pub fn timing(mut self, timing: Timing) -> Self {
        self.options.timing = timing;
        self
    }

    /// The bytes of events that the whole process may hold, from 64 KB to 64 GiB. The default is
    /// 64 MiB for a stream and 16 MiB for a flight recorder.
    pub fn buffer(mut self, bytes: u64) -> Self {
        self.options.buffer_bytes = Some(bytes);
        self
    }

    /// What happens when a stream's buffer is full. The default is [`OnFull::Drop`].
    pub fn on_full(mut self, on_full: OnFull) -> Self {
        self.options.on_full = on_full;
        self
    }

    /// The most bytes that a stream writes, from 64 KB. Past that size, single calls are left out and
    /// counting goes on. The default is 4 GiB, or a quarter of the disk's free space if that is less.
    pub fn max_size(mut self, bytes: u64) -> Self {
        self.options.max_size = Some(bytes);
        self
    }

    /// The most of a thread's time that tracing may take, from 0.01 to 100. One background thread
    /// unpatches the functions that are too hot for it; see [`Summary::shed`].
    ///
    /// The default is 5 for a flight recorder and 100 for a stream. At 100, nothing is shed and
    /// there is no such thread.
    pub fn budget(mut self, percent: impl Into<f64>) -> Self {
        self.budget_percent = Some(percent.into());
        self
    }

    /// Writes code through `/proc/self/mem` from now on. That works where a policy such as
    /// `MemoryDenyWriteExecute` forbids writable code, and so goes round that policy.
    pub fn proc_mem(mut self) -> Self {
        self.options.proc_mem = true;
        self
    }

    /// Makes a flight recorder take a snapshot by itself, from one background thread, when a call of a
    /// function that matches `glob` takes longer than `duration`.
    pub fn trigger(mut self, glob: impl Into<String>, duration: Duration) -> Self {
        self.options.triggers.push((glob.into(), duration));
        self
    }

    /// The folder for the snapshots that triggers take, including [`trigger`](crate::trigger). The folder is
    /// created if need be. With a trigger, the default is the working directory.
    pub fn snapshot_dir(mut self, path: impl AsRef<Path>) -> Self {
        self.options.snapshot_dir = Some(path.as_ref().into());
        self
    }

    /// How many of this program's snapshots stay in the snapshot folder, and how many of its earlier ring
    /// files and crash dumps; older ones are removed. The default is 10.
    pub fn keep(mut self, count: usize) -> Self {
        self.options.keep = count;
        self
    }

    /// The least time between two triggered snapshots. The default is five seconds.
    pub fn cooldown(mut self, duration: Duration) -> Self {
        self.options.cooldown = duration;
        self
    }

    /// Makes the signal with that number, such as `libc::SIGUSR2`, trigger a snapshot.
    pub fn dump_signal(mut self, signal: i32) -> Self {
        self.options.dump_signal = Some(signal);
        self
    }

    /// Keeps the latest calls and the black box in a file, which `luge recover` reads even after `SIGKILL`.
    /// The file is best kept on a tmpfs, such as `/dev/shm`. An earlier file is never overwritten.
    pub fn ring_file(mut self, path: impl AsRef<Path>) -> Self {
        self.options.ring_file = Some(path.as_ref().into());
        self
    }

    /// Writes a trace to `path` if a fatal signal or a panic ends the process. This installs signal handlers
    /// and a panic hook, which chain to those that were there before. An earlier file is never overwritten.
    pub fn crash_dump(mut self, path: impl AsRef<Path>) -> Self {
        self.options.crash_dump = Some(path.as_ref().into());
        self
    }

    /// Stores a key and value in the trace, to tell it from others of a fleet.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.labels.push((key.into(), value.into()));
        self
    }

    /// Starts even if there is nothing to trace yet, for a program that will load plugins.
    pub fn allow_empty(mut self) -> Self {
        self.allow_empty = true;
        self
    }

    /// Starts to stream to `path`, from one background thread.
    ///
    /// In a path, `%p`, `%h` and `%t` stand for the process id, host and time, and `%%` for `%`.
    ///
    /// # Errors
    /// See [`ErrorKind`]. The program is then as it was.
    pub fn stream(self, path: impl AsRef<Path>) -> Result<Recording, Error> {
        self.start(Some(path.as_ref()))
    }

    /// Starts a flight recorder, which keeps the latest events in memory for
    /// [`Recording::snapshot`].
    ///
    /// # Errors
    /// See [`ErrorKind`]. The program is then as it was.
    pub fn flight(self) -> Result<Recording, Error> {
        self.start(None)
    }

    fn start(self, stream: Option<&Path>) -> Result<Recording, Error> {
        // Dropping the options is luge's work too.
        runtime::as_own_code(|| self.check_and_start(stream))
    }

    fn check_and_start(mut self, stream: Option<&Path>) -> Result<Recording, Error> {
        let invalid = |cause| Error::new(ErrorKind::InvalidOption, cause);
        self.options.buffer_bytes.map(check_buffer).transpose().map_err(invalid)?;
        self.options.max_size.map(check_max_size).transpose().map_err(invalid)?;
        self.options
            .dump_signal
            .map(|it| parse_signal(&it.to_string()))
            .transpose()
            .map_err(invalid)?;
        for import in &self.imports {
            self.options.imports.push(Import::parse(import).map_err(invalid)?);
        }
        let budget =
            |percent| Budget::from_millionths((percent * Budget::PERCENT as f64 + 0.5) as u64);
        self.options.budget = self.budget_percent.map(budget).transpose().map_err(invalid)?;
        runtime::start(&self.options, stream, self.allow_empty).map(|id| Recording { id })
    }
}

/// Starts what `text` describes in the words of `LUGE_OPTIONS`: a stream if it has an `output`, and
/// else a flight recorder.
#[doc(hidden)]
pub fn start_with_options(text: &str) -> Result<Recording, Error> {
    let invalid = |cause: String| Error::new(ErrorKind::InvalidOption, cause);
    let options = Options::parse_settings(text).map_err(invalid)?;
    let is_stream = options.mode.map_or(options.output.is_some(), |it| it == Mode::Stream);
    let is_for_process = options.listen.is_some() || !options.rules.is_empty();
    if is_stream != options.output.is_some() || is_for_process {
        return Err(invalid(
            "a stream needs `output=FILE`, and a flight recorder has none. `listen` \
                            and the routes of messages are for `LUGE_OPTIONS` alone"
                .into(),
        ));
    }
    runtime::start(&options, options.output.as_deref().map(Path::new), false)
        .map(|id| Recording { id })
}
