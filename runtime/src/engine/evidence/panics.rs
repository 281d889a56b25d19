//! Panics. Whether one will be caught cannot be known as it begins, so each is only noted then. The
//! dump comes if it ends the process.

use std::fmt::Arguments;
use std::sync::Once;
use std::time::Duration;

use luge_format::Ticks;

use super::crash;
use crate::engine::arch::cpu;
use crate::engine::os::lock::Lock;
use crate::engine::{os, thread};

const TEXT_BYTES: usize = 1024;
const PATIENCE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
struct Panic {
    /// Zero for none.
    tid: u32,
    time: Ticks,
    text: [u8; TEXT_BYTES],
    len: usize,
}

const NONE: Panic = Panic { tid: 0, time: Ticks(0), text: [0; TEXT_BYTES], len: 0 };

/// The last of each of the threads that panicked last.
static LATEST: Lock<[Panic; 4]> = Lock::new([NONE; 4]);

fn note(info: &std::panic::PanicHookInfo) {
    use std::io::Write;
    // A reader can then tell what the thread was in, however quickly that unwinds.
    thread::store_open_calls();
    let mut new = Panic { tid: os::thread_id(), time: cpu::now(), ..NONE };
    let mut room = &mut new.text[..];
    let _ = write!(room, "{info}");
    new.len = TEXT_BYTES - room.len();
    let mut latest = LATEST.lock_within(PATIENCE);
    let oldest =
        latest.iter_mut().flat_map(|it| &mut **it).min_by_key(|it| (it.tid != new.tid, it.time));
    oldest.into_iter().for_each(|it| *it = new);
}

#[cfg(target_env = "gnu")]
fn watch_exit() {
    use std::ffi::{c_int, c_void};
    /// That of a Rust program whose `main` panicked.
    const STATUS: c_int = 101;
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

/// Other C libraries do not pass on the status.
#[cfg(not(target_env = "gnu"))]
fn watch_exit() {}

pub fn watch() {
    static ONCE: Once = Once::new();
    // The hook cannot be changed during a panic.
    if !std::thread::panicking() {
        ONCE.call_once(|| {
            let before = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |info| {
                if crash::is_armed() {
                    note(info);
                }
                before(info);
            }));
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
