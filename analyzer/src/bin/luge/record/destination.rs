//! Where the traced processes write. They append to a plain file themselves; anything else is fed
//! from a pipe.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::path::{self, Path, PathBuf};
use std::thread::{self, JoinHandle};

use bytesize::ByteSize;
use rustix::fs::{CWD, Mode};
use tempfile::TempPath;

use crate::Result;
use crate::output::{cannot_write, refuse_terminal};
use crate::settings::expand;

pub struct Destination {
    /// As the user named it.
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
}

impl Replacement {
    fn new(path: PathBuf) -> io::Result<Self> {
        let mut old = None;
        if path.exists() {
            // Fails for a file that the user may not overwrite.
            OpenOptions::new().append(true).open(&path)?;
            let mut aside = tempfile::Builder::new();
            let aside =
                aside.prefix("luge-previous-").tempfile_in(path.parent().unwrap_or(&path))?;
            fs::rename(&path, aside.path())?;
            old = Some(aside.into_temp_path());
        }
        let replacement = Self { path, old, is_kept: false };
        File::create(&replacement.path)?;
        Ok(replacement)
    }
}

impl Drop for Replacement {
    fn drop(&mut self) {
        if !self.is_kept {
            let _ = fs::remove_file(&self.path);
            // If it cannot be put back, it stays under its other name.
            let _ = self
                .old
                .take()
                .and_then(|old| old.keep().ok())
                .map(|old| fs::rename(old, &self.path));
        }
    }
}

impl Destination {
    pub fn open(name: &Path, folder: &Path) -> Result<Self> {
        let is_stdout = name == Path::new("-");
        refuse_terminal(name)?;
        let open = || {
            let expanded = expand(name, 0);
            let path = expanded.canonicalize().or_else(|_| path::absolute(&expanded))?;
            if path.is_dir() {
                return Err(io::ErrorKind::IsADirectory.into());
            }
            let needs_pid = name.to_string_lossy().replace("%%", "").contains("%p");
            let is_plain = !is_stdout && !needs_pid && (path.is_file() || !path.exists());
            if let Some(text) = path.to_str().filter(|_| is_plain) {
                let path_for_programs = text.into();
                return Ok(Self {
                    name: expanded,
                    path_for_programs,
                    route: Route::Direct(Replacement::new(path)?),
                });
            }
            let pipe = folder.join("trace");
            rustix::fs::mkfifoat(CWD, &pipe, Mode::RUSR | Mode::WUSR)?;
            let writing = OpenOptions::new().read(true).write(true).open(&pipe)?;
            let reading = File::open(&pipe)?;
            // Now without the right to read, so that writers notice if the relay fails.
            let writing = OpenOptions::new().write(true).open(&pipe).inspect(|_| drop(writing))?;
            let path_for_programs = pipe.to_string_lossy().into();
            Ok(Self { name: name.into(), path_for_programs, route: Route::Piped(reading, writing) })
        };
        Ok(open().map_err(|cause| cannot_write(name, &cause))?)
    }

    pub fn path_for_programs(&self) -> &str {
        &self.path_for_programs
    }

    pub fn is_stdout(&self) -> bool {
        self.name == Path::new("-")
    }

    /// The command is running as process `pid`.
    pub fn started(&mut self, pid: u32) {
        self.route = match std::mem::replace(&mut self.route, Route::Done) {
            Route::Piped(mut reading, writing) => {
                self.name = expand(&self.name, pid);
                let file = (!self.is_stdout()).then(|| self.name.clone());
                let relay = move || match file {
                    Some(file) => io::copy(&mut reading, &mut File::create(file)?),
                    None => io::copy(
                        &mut reading,
                        &mut File::from(
                            std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?,
                        ),
                    ),
                };
                Route::Relayed(writing, thread::spawn(relay))
            }
            direct => direct,
        };
    }

    /// Says what was written, and returns where. A pipe is read until every process has closed it.
    pub fn finish(self, traced_any: bool) -> Result<(String, PathBuf)> {
        let bytes = match self.route {
            Route::Direct(mut replacement) => {
                let bytes = replacement.path.metadata().map_or(0, |it| it.len());
                replacement.is_kept = traced_any && bytes > 0;
                bytes
            }
            Route::Relayed(writing, relay) => {
                drop(writing);
                let relayed = relay.join().map_err(|_| "the relay of the trace panicked")?;
                relayed.map_err(|cause| cannot_write(&self.name, &cause))?
            }
            Route::Piped(..) | Route::Done => 0,
        };
        let written = format!(
            "wrote {} to `{}`; read it with `luge report` or `luge flame`",
            ByteSize(bytes),
            self.name.display()
        );
        Ok((written, self.name))
    }
}
