//! Panics. Whether one will be caught cannot be known as it begins, so each is only noted then. The
//! dump comes if it ends the process.

use std::fmt::Arguments;
use std::sync::Once;
use std::time::Duration;

use luge_format::Ticks;

use super::crash;
use crate::engine::arch::cpu;
use crate::engine::os::lock::Lock;
use crate::engine::standard_library::PANIC_TEXT_BYTES;
use crate::engine::{os, program, thread};

/// The exit status of a Rust program whose `main` panicked.
const STATUS: i32 = 101;
const PATIENCE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
struct Panic {
    /// Zero for none.
    tid: u32,
    time: Ticks,
    text: [u8; PANIC_TEXT_BYTES],
    len: usize,
}

const NONE: Panic = Panic { tid: 0, time: Ticks(0), text: [0; PANIC_TEXT_BYTES], len: 0 };

/// The last of each of the threads that panicked last.
static LATEST: Lock<[Panic; 4]> = Lock::new([NONE; 4]);

extern "C" fn note(text: &[u8; PANIC_TEXT_BYTES], len: usize) {
    if !crash::is_armed() {
        return;
    }
    // A reader can then tell what the thread was in, however quickly that unwinds.
    thread::store_open_calls();
    let new = Panic { tid: os::thread_id(), time: cpu::now(), text: *text, len };
    let mut latest = LATEST.lock_within(PATIENCE);
    let oldest =
        latest.iter_mut().flat_map(|it| &mut **it).min_by_key(|it| (it.tid != new.tid, it.time));
    oldest.into_iter().for_each(|it| *it = new);
}

#[cfg(target_env = "gnu")]
fn watch_exit() {
    use std::ffi::{c_int, c_void};
    unsafe extern "C" {
        fn on_exit(function: extern "C" fn(c_int, *mut c_void), data: *mut c_void) -> c_int;
    }
    extern "C" fn check(status: c_int, _: *mut c_void) {
        if status == STATUS {
            crash::write(format_args!("exit status {STATUS}, as after a panic"), true);
        }
    }
    // SAFETY: the function is never unloaded, and ignores its data.
    unsafe { on_exit(check, std::ptr::null_mut()) };
}

/// Other C libraries do not pass on the status, so it has to be looked for.
#[cfg(not(target_env = "gnu"))]
fn watch_exit() {
    extern "C" fn dump_after_panic() {
        // The search can find a status that is not one, so only a panic makes it count.
        let has_panicked =
            LATEST.lock_within(PATIENCE).is_some_and(|all| all.iter().any(|it| it.tid != 0));
        if has_panicked {
            crash::write(format_args!("exit status {STATUS}, as after a panic"), true);
        }
    }
    crate::engine::arch::exit_status::handler_for_status!(check, STATUS, dump_after_panic);
    // SAFETY: the function is never unloaded.
    unsafe { libc::atexit(check) };
}

pub fn watch() {
    static ONCE: Once = Once::new();
    // The hook cannot be changed during a panic.
    let library = program::standard_library();
    if !(library.is_panicking)() {
        ONCE.call_once(|| {
            (library.listen_to_panics)(note);
            watch_exit();
        });
    }
}

/// A panic is about to drop the recording, so this is the last chance.
pub fn on_unwind() {
    crash::write(format_args!("a panic ended the recording"), true);
}

/// Tells `incident` why this thread is dumping, and of each panic that has ended another.
pub fn tell(incident: &mut dyn FnMut(u32, Ticks, Arguments), why: Arguments, is_after_panic: bool) {
    let (tid, latest) = (os::thread_id(), LATEST.lock_within(PATIENCE));
    let mut tell = |Panic { tid, time, text, len }: &Panic| {
        let text = text[..*len].utf8_chunks().next().map_or("", |chunk| chunk.valid());
        incident(*tid, *time, format_args!("{text}"));
    };
    let panics = || latest.iter().flat_map(|it| &**it).filter(|it| it.tid != 0);
    let own = panics().find(|it| it.tid == tid && is_after_panic).map(&mut tell);
    panics().filter(|it| os::has_ended(it.tid)).for_each(tell);
    own.unwrap_or_else(|| incident(tid, cpu::now(), why));
}

/// # Safety
/// This is a forked child's only thread.
pub unsafe fn forget() {
    // SAFETY: the caller's promise.
    unsafe { LATEST.seize() }.iter_mut().filter(|it| it.tid != 0).for_each(|it| it.tid = 0);
}
