//! Where the traced processes write. They append to a plain file themselves; anything else is fed
//! from a pipe.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{
    self,
    ErrorKind::{AlreadyExists, ResourceBusy},
};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use bytesize::ByteSize;
use luge_analyzer::append_sources;
use rustix::fs::CWD;
use tempfile::TempPath;

use super::write_bits_for_descendants;
use crate::Result;
use crate::cli::DEFAULT_TRACE;
use crate::output::{cannot_write, refuse_terminal, warn};
use crate::private::{self, Mode, OutputKind};
use crate::settings::expand;

pub struct Destination {
    /// The output's name as the user gave it.
    name: PathBuf,
    path_for_programs: String,
    route: Route,
}

enum Route {
    Direct(Replacement),
    /// The pipe's two ends. Holding the writing one keeps it open between processes.
    Piped(File, File),
    Relayed(File, JoinHandle<io::Result<u64>>),
    Done,
}

/// A new file, and the one that it takes the place of unless nothing is recorded.
struct Replacement {
    path: PathBuf,
    old: Option<TempPath>,
    is_kept: bool,
    /// The new file once it has been created, and the mode that it is left with.
    file: Option<File>,
    mode: Mode,
}

/// Locks the folder of `path`, so that two recordings which start together replace the file in turn.
/// Anyone who can read the folder can hold that lock, so the wait is short.
fn lock_folder(path: &Path) -> Option<File> {
    let folder = File::open(path.parent()?).ok()?;
    for _ in 0..200 {
        if !matches!(folder.try_lock(), Err(TryLockError::WouldBlock)) {
            break;
        }
        thread::sleep(Duration::from_millis(5));
    }
    Some(folder)
}

impl Replacement {
    fn new(path: PathBuf) -> io::Result<Self> {
        let _folder = lock_folder(&path);
        let (mut old, mode) = (None, Mode::for_output(&path, &[]));
        if path.exists() {
            // Fails for a file that the user may not overwrite.
            let file = OpenOptions::new().append(true).open(&path)?;
            // A recording holds a shared lock. Its later processes would join the new file.
            if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
                return Err(io::Error::new(ResourceBusy, "another recording is writing it"));
            }
            let mut aside = tempfile::Builder::new();
            let aside =
                aside.prefix("luge-previous-").tempfile_in(path.parent().unwrap_or(&path))?;
            fs::rename(&path, aside.path())?;
            old = Some(aside.into_temp_path());
        }
        let mut replacement = Self { path, old, is_kept: false, file: None, mode };
        // Each traced process opens the file by its name.
        let mut options = mode.writable_by(write_bits_for_descendants()).options();
        let file = options.read(true).write(true).create_new(true).open(&replacement.path)?;
        let _ = file.try_lock_shared();
        replacement.file = Some(file);
        Ok(replacement)
    }
}

impl Drop for Replacement {
    fn drop(&mut self) {
        if let Some(file) = &self.file {
            self.mode.restrict(file);
            if !self.is_kept {
                let _ = fs::remove_file(&self.path);
            }
        }
        if !self.is_kept {
            // If the old file cannot be put back, it stays under its other name.
            if let Some(Ok(old)) = self.old.take().map(TempPath::keep) {
                let _ = fs::rename(old, &self.path);
            }
        }
    }
}

fn is_stdout(name: &Path) -> bool {
    ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"].iter().any(|it| name == Path::new(it))
}

/// Copies all that comes from `pipe` to the output called `name`, and returns how many bytes that was.
fn relay(mut pipe: File, name: &Path) -> io::Result<u64> {
    if is_stdout(name) {
        let stdout = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?;
        return io::copy(&mut pipe, &mut File::from(stdout));
    }
    let OutputKind::File(path) = OutputKind::of(name)? else {
        return io::copy(&mut pipe, &mut private::open_stream(name)?);
    };
    let mut replacement = Replacement::new(path)?;
    let copied = replacement.file.as_mut().map_or(Ok(0), |file| io::copy(&mut pipe, file));
    // Even after a failure, what did arrive can be read.
    replacement.is_kept = replacement.path.metadata().is_ok_and(|it| it.len() > 0);
    copied
}

impl Destination {
    pub fn open(name: &Path, folder: &Path) -> Result<Self> {
        refuse_terminal(name)?;
        let open = || {
            let expanded = expand(name, 0);
            let needs_pid = name.to_string_lossy().replace("%%", "").contains("%p");
            if !needs_pid
                && let OutputKind::File(path) = OutputKind::of(&expanded)?
                && let Some(text) = path.to_str()
            {
                let path_for_programs = text.into();
                let route = Route::Direct(Replacement::new(path)?);
                return Ok(Self { name: expanded, path_for_programs, route });
            }
            let pipe = folder.join("trace");
            rustix::fs::mkfifoat(CWD, &pipe, rustix::fs::Mode::RUSR | rustix::fs::Mode::WUSR)?;
            let writing = OpenOptions::new().read(true).write(true).open(&pipe)?;
            let reading = File::open(&pipe)?;
            // Now without the right to read, so that writers notice if the relay fails.
            let writing = OpenOptions::new().write(true).open(&pipe).inspect(|_| drop(writing))?;
            let path_for_programs = pipe.to_string_lossy().into();
            Ok(Self { name: name.into(), path_for_programs, route: Route::Piped(reading, writing) })
        };
        open().or_else(|cause: io::Error| {
            // A server and its client may be run from one folder.
            if matches!(cause.kind(), ResourceBusy | AlreadyExists)
                && name == Path::new(DEFAULT_TRACE)
            {
                let own = PathBuf::from(format!("trace-{}.luge", std::process::id()));
                let (name, own_name) = (name.display(), own.display());
                warn(format_args!(
                    "another recording is writing `{name}`, so this one goes to `{own_name}`"
                ));
                return Self::open(&own, folder);
            }
            Err(cannot_write(name, &cause).into())
        })
    }

    pub fn path_for_programs(&self) -> &str {
        &self.path_for_programs
    }

    pub fn is_stdout(&self) -> bool {
        is_stdout(&self.name)
    }

    /// The command is running as process `pid`.
    pub fn started(&mut self, pid: u32) {
        self.route = match std::mem::replace(&mut self.route, Route::Done) {
            Route::Piped(reading, writing) => {
                self.name = expand(&self.name, pid);
                let name = self.name.clone();
                Route::Relayed(writing, thread::spawn(move || relay(reading, &name)))
            }
            direct => direct,
        };
    }

    /// Says what was written, and returns where. A pipe is read until every process has closed it. A
    /// regular file gets its functions' lines, if it then has no more than `max_size`.
    pub fn finish(self, traced_any: bool, max_size: Option<u64>) -> Result<(String, PathBuf)> {
        let bytes = match self.route {
            Route::Direct(mut replacement) => {
                append_sources(&replacement.path, max_size);
                let bytes = replacement.path.metadata().map_or(0, |it| it.len());
                replacement.is_kept = traced_any && bytes > 0;
                bytes
            }
            Route::Relayed(writing, relay) => {
                drop(writing);
                let relayed = relay.join().map_err(|_| "the relay of the trace panicked")?;
                let bytes = relayed.map_err(|cause| cannot_write(&self.name, &cause))?;
                if !is_stdout(&self.name)
                    && let Ok(OutputKind::File(path)) = OutputKind::of(&self.name)
                {
                    append_sources(&path, max_size);
                }
                bytes
            }
            Route::Piped(..) | Route::Done => 0,
        };
        let (size, name) = (ByteSize(bytes), self.name.display());
        let written =
            format!("wrote {size} to `{name}`; read it with `luge view` or `luge report`");
        Ok((written, self.name))
    }
}
