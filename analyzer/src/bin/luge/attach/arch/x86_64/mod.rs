//! Sends one thread of a process through the code in `loader.s`.

mod safe_point;
mod waits;

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use luge_analyzer::probes::LoadedFile;

use self::safe_point::SafePoints;
use self::waits::{Activity, Interruption};
use crate::Result;
use crate::sys::loader::{self, FAILURE_MARK, FUNCTIONS};
use crate::sys::ptrace::Stopped;

const TIMEOUT: Duration = Duration::from_secs(5);
/// A wait whose timeout would start again is interrupted only if no other thread has served for this long.
const PATIENCE: Duration = Duration::from_millis(300);
const RETRY: Duration = Duration::from_micros(500);
const RED_ZONE_BYTES: u64 = 128;
/// The loader and `pthread_create` need less stack than this.
const STACK_BYTES: u64 = 12 << 10;
const PAGE_BYTES: u64 = 4096;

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
            (end + code.len() as u64 <= it.code.end && it.code.end - end < PAGE_BYTES)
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

    /// Stops thread `tid`, and sends it to the loader if it is at a safe point. Returns whether it was.
    fn try_thread(&self, tid: u32, safe_points: &SafePoints, memory: &File) -> Result<bool> {
        let Some(thread) = Stopped::stop(tid)? else { return Ok(false) };
        let mut registers = thread.registers()?;
        let interruption = Interruption::of(&registers);
        if interruption.has_failed() {
            waits::have_restarted(&mut registers);
            thread.set_registers(&registers)?;
        }
        let read = |address: u64| {
            let mut word = [0; 8];
            memory.read_exact_at(&mut word, address).ok().map(|()| u64::from_ne_bytes(word))
        };
        // The second word of `struct rseq` is set inside a critical section, which the kernel must be left to abort.
        let is_in_sequence =
            thread.restartable_sequences().is_some_and(|it| read(it + 8) != Some(0));
        if !thread.is_undisturbed
            || is_in_sequence
            || !safe_points.has(&registers, interruption, &read)
        {
            return Ok(false);
        }
        if !has_stack(tid, registers.rsp) {
            return Ok(false);
        }
        waits::rewind(&mut registers);
        registers.rsp -= RED_ZONE_BYTES + 8;
        thread.write(self.address, &self.code)?;
        thread.write(registers.rsp, &registers.rip.to_ne_bytes())?;
        // Until this step, the thread would go on as if nothing had happened.
        thread.set_registers(&libc::user_regs_struct { rip: self.address, ..registers })?;
        Ok(true)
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

/// Each thread of process `pid`, with the text of its `/proc/PID/task/TID/syscall`.
fn threads(pid: u32) -> Result<Vec<(u32, String)>> {
    let folders = std::fs::read_dir(format!("/proc/{pid}/task")).map_err(|_| "it has ended")?;
    let with_call = |folder: std::fs::DirEntry| {
        Some((
            folder.file_name().to_str()?.parse().ok()?,
            std::fs::read_to_string(folder.path().join("syscall")).ok()?,
        ))
    };
    Ok(folders.flatten().filter_map(with_call).collect())
}

fn send_a_thread(pid: u32, files: &[LoadedFile], loader: &Loader, memory: &File) -> Result {
    let (safe_points, began) = (SafePoints::new(files), Instant::now());
    // A thread that is still in the same wait need not be asked again.
    let mut refused = HashMap::new();
    while began.elapsed() < TIMEOUT {
        let mut all = Vec::from_iter(
            threads(pid)?.into_iter().map(|(tid, call)| (Activity::of(&call), tid, call)),
        );
        all.sort();
        let is_alone = all.len() == 1;
        let worst = if is_alone || began.elapsed() > PATIENCE {
            Activity::TimedWait
        } else {
            Activity::Running
        };
        for (activity, tid, call) in all.into_iter().filter(|(activity, ..)| *activity <= worst) {
            if refused.get(&tid) != Some(&call) && loader.try_thread(tid, &safe_points, memory)? {
                return Ok(());
            }
            refused.extend((activity != Activity::Running).then_some((tid, call)));
        }
        std::thread::sleep(RETRY);
    }
    Err("no thread came to a point where it is sure to hold none of the C library's locks. That takes unwinding \
         information, which Go and generated code lack. Try again, or start it with `luge record`"
        .into())
}

/// The message of a loading thread that has failed.
fn failure(pid: u32, memory: &File) -> Result<Option<String>> {
    let mut calls = threads(pid)?.into_iter().map(|(_, call)| waits::numbers(&call));
    let Some(call) = calls.find(|it| {
        it.first() == Some(&(libc::SYS_poll as u64)) && it.get(4) == Some(&FAILURE_MARK)
    }) else {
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
    send_a_thread(pid, files, &loader, &memory)?;
    let began = Instant::now();
    while !is_listening() {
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
