//! Sends one thread of a process through the code in `loader.s`.

mod choice;
mod safe_point;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/thread.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/thread.rs")]
mod thread;
mod waits;

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use luge_analyzer::probes::LoadedFile;

use self::choice::{Candidate, Choice, threads};
use self::safe_point::SafePoints;
use self::thread::Interrupted;
use crate::Result;
use crate::sys::loader::{self, FAILURE_CALL, FUNCTIONS, MARK};
use crate::sys::ptrace::{Cause, Stopped};

const TIMEOUT: Duration = Duration::from_secs(5);
/// A program's only thread is held for at most this long while the runtime loads.
const LONGEST_HOLD: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_micros(500);
/// The loader and `pthread_create` need less stack than this.
const STACK_BYTES: u64 = thread::SAVED_BYTES + (8 << 10);

/// A stopped thread, which goes on as it was when this is dropped.
struct Held {
    thread: Stopped,
    found: Interrupted,
}

impl Drop for Held {
    fn drop(&mut self) {
        let _ = self.found.release(&mut self.thread);
    }
}

enum Tried {
    Sent(Box<Held>),
    /// The thread was not at a safe point. If it was found waiting, this has the number of that system call.
    Refused(Option<i64>),
}

/// The loader's bytes, and where they go.
struct Loader {
    address: u64,
    code: Vec<u8>,
}

impl Loader {
    /// The loader goes behind the end of some file's code, in the rest of its last page.
    fn new(files: &[LoadedFile], runtime: &Path) -> Result<Self> {
        // Others may wrap these functions, as sanitizers do.
        let of_glibc = |it: &&LoadedFile| {
            let name = it.path.rsplit('/').next().unwrap_or_default();
            ["libc.", "libc-", "libpthread", "libdl", "ld-"]
                .iter()
                .any(|start| name.starts_with(start))
        };
        let mut functions = [0; FUNCTIONS.len()];
        for (address, symbol) in functions.iter_mut().zip(FUNCTIONS) {
            let defined = |it: &LoadedFile| {
                Some(it.file.code.exports.get(symbol)?.last()?.wrapping_add(it.bias))
            };
            *address = files.iter().filter(of_glibc).find_map(defined).ok_or_else(|| {
                format!("it has not loaded `{symbol}`, which needs a library of its own before glibc 2.34. Start it with `luge record`")
            })?;
        }
        let code = loader::code(functions, runtime.as_os_str().as_bytes());
        let room = |it: &LoadedFile| {
            let end = it
                .file
                .code
                .code_segments()
                .last()?
                .range()
                .end
                .wrapping_add(it.bias)
                .next_multiple_of(16);
            (end + code.len() as u64 <= it.code.end
                && it.code.end - end < rustix::param::page_size() as u64)
                .then_some(end)
        };
        // The C library and the program are never unloaded.
        let lasting = files.iter().filter(|it| of_glibc(it) || it.is_program);
        let address = lasting
            .chain(files)
            .find_map(room)
            .ok_or("none of its files has room for the loader")?;
        Ok(Self { address, code })
    }

    /// Stops the `candidate`, and sends it through the loader if it is at a safe point.
    fn try_thread(
        &self,
        candidate: &Candidate,
        safe_points: &SafePoints,
        memory: &File,
    ) -> Result<Tried> {
        let tid = candidate.tid;
        let Some(mut thread) = Stopped::stop(tid)? else { return Ok(Tried::Refused(None)) };
        let read = |address: u64| {
            let mut word = [0; 8];
            memory.read_exact_at(&mut word, address).ok().map(|()| u64::from_ne_bytes(word))
        };
        let found = Interrupted::inspect(&mut thread, candidate, &read)?;
        let mut held = Box::new(Held { thread, found });
        let Held { thread, found } = &mut *held;
        // The second word of `struct rseq` is set inside a critical section, which the kernel must be left to abort.
        let is_in_sequence =
            thread.restartable_sequences().is_some_and(|it| read(it + 8) != Some(0));
        let is_safe = thread.cause == Cause::Asked
            && !is_in_sequence
            && found.frame().is_some_and(|frame| {
                safe_points.has(frame, found.interruption, &read)
                    && has_stack(tid, frame.registers.stack_pointer)
            });
        if !is_safe {
            let number = found.interruption.number.filter(|_| thread.cause == Cause::Asked);
            return Ok(Tried::Refused(number));
        }
        thread.write(self.address, &self.code)?;
        found.send(thread, self.address)?;
        Ok(Tried::Sent(held))
    }
}

/// Whether thread `tid` has room for the loader below `stack_pointer`. The first thread's stack grows by itself.
fn has_stack(tid: u32, stack_pointer: u64) -> bool {
    use procfs_core::FromRead;
    use procfs_core::process::{MMapPath, MemoryMaps};
    let maps = MemoryMaps::from_file(format!("/proc/{tid}/maps"));
    let own = maps.ok().and_then(|all| {
        all.into_iter().find(|it| (it.address.0..it.address.1).contains(&stack_pointer))
    });
    own.is_some_and(|it| {
        it.pathname == MMapPath::Stack || stack_pointer - it.address.0 > STACK_BYTES
    })
}

fn send_a_thread(
    pid: u32,
    files: &[LoadedFile],
    loader: &Loader,
    memory: &File,
) -> Result<Box<Held>> {
    let (safe_points, mut choice, began) =
        (SafePoints::new(files), Choice::new(pid), Instant::now());
    while began.elapsed() < TIMEOUT {
        for candidate in choice.candidates()? {
            match loader.try_thread(&candidate, &safe_points, memory)? {
                Tried::Sent(thread) => return Ok(thread),
                Tried::Refused(Some(number)) => choice.refuse(candidate, number),
                Tried::Refused(None) => {}
            }
        }
        std::thread::sleep(RETRY);
    }
    Err("no thread could be stopped safely. That takes one which is not reading or writing, and whose stack shows that it \
         holds none of the C library's locks. Go and generated code do not show that. Try again, or start it with `luge record`"
        .into())
}

/// The message of a loading thread that has failed.
fn failure(pid: u32, memory: &File) -> Result<Option<String>> {
    let mut calls = threads(pid)?.into_iter().map(|(_, call)| waits::numbers(&call));
    let Some(call) =
        calls.find(|it| it.first() == Some(&(FAILURE_CALL as u64)) && it.get(4) == Some(&MARK))
    else {
        return Ok(None);
    };
    let mut text = [0; 1024];
    let len = memory.read_at(&mut text, call[5]).unwrap_or(0);
    Ok(Some(
        String::from_utf8_lossy(text[..len].split(|&byte| byte == 0).next().unwrap_or_default())
            .into(),
    ))
}

/// Has process `pid`, which has mapped `files`, load the library at `runtime`. Returns once it `is_listening`.
pub fn load(
    pid: u32,
    files: &[LoadedFile],
    runtime: &Path,
    is_listening: &dyn Fn() -> bool,
) -> Result {
    let (loader, memory) = (Loader::new(files, runtime)?, File::open(format!("/proc/{pid}/mem"))?);
    // A program with one thread may fork at any time, and its child would inherit the locks of the loading thread.
    let is_alone = threads(pid)?.len() == 1;
    let mut held = Some(send_a_thread(pid, files, &loader, &memory)?);
    let began = Instant::now();
    while !is_listening() {
        held.take_if(|_| !is_alone || began.elapsed() > LONGEST_HOLD);
        if let Some(cause) = failure(pid, &memory)? {
            let remedy = if cause.contains("GLIBC_") {
                ". Build `libluge.so` with `luge clib` on a system as old as its own"
            } else {
                ""
            };
            return Err(format!("it could not start the runtime: {cause}{remedy}").into());
        } else if began.elapsed() > TIMEOUT {
            return Err("it has not loaded the runtime. It may be at its limit of threads, or stuck in its loader".into());
        }
        std::thread::sleep(2 * RETRY);
    }
    Ok(())
}
