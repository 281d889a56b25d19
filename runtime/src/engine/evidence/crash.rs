//! A dump when the process crashes, and a snapshot on a signal.

use std::ffi::{c_int, c_void};
use std::fmt::Arguments;
use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, siginfo_t};

use super::{Place, dump, handlers, panics, truncation};
use crate::engine::environment;
use crate::engine::os::lock::Lock;
use crate::engine::os::{self, OwnCode};
use crate::engine::output::Output;
use crate::engine::trigger;

const FATAL: [(c_int, &str); 5] = [
    (SIGSEGV, "SIGSEGV"),
    (SIGBUS, "SIGBUS"),
    (SIGILL, "SIGILL"),
    (SIGFPE, "SIGFPE"),
    (SIGABRT, "SIGABRT"),
];
/// How long a thread that crashes waits for another's dump.
const PATIENCE: Duration = Duration::from_secs(30);
/// A crash this soon after another thread's dump is the same one. A second dump would be cut off
/// by the first thread's end.
const SAME_CRASH: Duration = Duration::from_secs(1);
/// More than a signal's frame and our handler take.
const ROOM_FOR_A_SIGNAL: usize = 32 << 10;
/// Rust's runtime allocates fewer times than this while it sets up its handlers.
const START_UP_EVENTS: u32 = 32;

struct Armed {
    place: Place,
    /// The thread that wrote the last dump, and when that was done.
    last: Option<(u32, Instant)>,
}

static PLACE: Lock<Option<Armed>> = Lock::new(None);
/// The thread that has written a dump, and is not known to have survived what caused it.
static DUMPED_BY: AtomicU32 = AtomicU32::new(0);
/// A bit for each signal that has come before.
static SEEN: AtomicU64 = AtomicU64::new(0);
/// Whether the handlers of faults have yet to be installed.
static IS_DUE: AtomicBool = AtomicBool::new(false);
static HAVE_CONSTRUCTORS_RUN: AtomicBool = AtomicBool::new(false);
static DUMP_SIGNAL: AtomicI32 = AtomicI32::new(0);

/// Linkers put it after the constructors of every crate that depends on this one.
#[used]
#[unsafe(link_section = ".init_array")]
static LAST_CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn note() {
        HAVE_CONSTRUCTORS_RUN.store(true, Relaxed);
        dump::keep_for_debuggers();
    }
    note
};

fn take(signal: c_int) {
    if handlers::current(signal).sa_sigaction != libc::SIG_IGN {
        // Only a fault needs the alternate stack, which may be too small for two signals.
        let flags = if matches!(signal, SIGSEGV | SIGBUS) { libc::SA_ONSTACK } else { 0 };
        handlers::take(signal, on_fatal, flags);
    }
}

/// From now on a crash is dumped to `place`, and `dump_signal` causes a snapshot.
pub fn arm(place: Option<Place>, dump_signal: Option<c_int>) {
    if let Some(signal) = dump_signal {
        DUMP_SIGNAL.store(signal, Relaxed);
        handlers::take(signal, on_dump_signal, libc::SA_RESTART);
    }
    if let Some(place) = place {
        *PLACE.lock() = Some(Armed { place, last: None });
        DUMPED_BY.store(0, Relaxed);
        panics::watch();
        let is_before_main = environment::is_starting();
        IS_DUE.store(is_before_main, SeqCst);
        FATAL
            .into_iter()
            .skip(if is_before_main { 2 } else { 0 })
            .for_each(|(signal, _)| take(signal));
    }
}

/// Called at a thread's first events and messages. Returns whether there is nothing left to do.
///
/// Just before `main`, Rust's runtime installs a handler for stack overflows and gives each thread a
/// stack for it, but only if it finds none. So ours waits for the first sign of life after that.
#[inline]
pub fn arm_if_due() -> bool {
    !IS_DUE.load(Relaxed) || arm_for_faults()
}

#[cold]
fn arm_for_faults() -> bool {
    static EVENTS: AtomicU32 = AtomicU32::new(0);
    // That runtime first ignores `SIGPIPE`.
    let may_be_starting = || {
        handlers::current(libc::SIGPIPE).sa_sigaction == libc::SIG_IGN
            && EVENTS.fetch_add(1, Relaxed) < START_UP_EVENTS
    };
    let is_too_early = handlers::current(SIGSEGV).sa_sigaction == libc::SIG_DFL
        && (!HAVE_CONSTRUCTORS_RUN.load(Relaxed) || may_be_starting());
    if !is_too_early && IS_DUE.swap(false, SeqCst) {
        [SIGSEGV, SIGBUS].into_iter().for_each(take);
    }
    !is_too_early
}

pub fn disarm() {
    IS_DUE.store(false, SeqCst);
    if let signal @ 1.. = DUMP_SIGNAL.swap(0, Relaxed) {
        handlers::give_back(signal, on_dump_signal);
    }
    let place = PLACE.lock().take();
    if place.is_some() {
        for (signal, _) in FATAL {
            if signal != SIGBUS || !truncation::is_watching() {
                handlers::give_back(signal, on_fatal);
            }
        }
    }
}

/// Handles SIGBUS for a ring file, whether or not there is to be a dump. Rust's runtime finds stack
/// overflows by SIGSEGV, so this need not wait for it.
pub fn take_bus_errors() {
    handlers::take(SIGBUS, on_fatal, libc::SA_ONSTACK);
}

/// The ring file has been closed.
pub fn release_bus_errors() {
    if !is_armed() {
        handlers::give_back(SIGBUS, on_fatal);
    }
}

pub fn is_armed() -> bool {
    PLACE.try_lock().is_none_or(|place| place.is_some())
}

/// A child dumps its own crash too.
///
/// # Safety
/// This is a forked child's only thread.
pub unsafe fn begin_in_child() {
    // SAFETY: the caller's promise. A dump changes nothing else that the lock guards.
    unsafe { PLACE.seize() }.iter_mut().for_each(|it| it.last = None);
    DUMPED_BY.store(0, Relaxed);
    dump::thaw();
    // SAFETY: the caller's promise.
    unsafe { panics::forget() };
}

/// Writes the dump, unless this thread has just done so: one crash may raise several signals.
pub fn write(why: Arguments, is_after_panic: bool) {
    let _own = OwnCode::new();
    if !is_armed() || DUMPED_BY.swap(os::thread_id(), Relaxed) == os::thread_id() {
        return;
    }
    dump::on_own_stack(&mut || {
        let (mut armed, tid) = (PLACE.lock_within(PATIENCE), os::thread_id());
        let Some(Some(Armed { place, last })) = armed.as_deref_mut() else { return };
        if last.is_some_and(|(by, at)| by != tid && at.elapsed() < SAME_CRASH) {
            return;
        }
        if let Err(cause) = write_file(place, why, is_after_panic) {
            // Showing the error itself would allocate.
            let (kind, number) = (cause.kind(), cause.raw_os_error().unwrap_or(0));
            environment::print_from_anywhere(format_args!(
                "cannot write the crash dump `{place}`: {kind} (os error {number}). Choose a \
                 folder that has room, and that the process's user may write"
            ));
        }
        *last = Some((tid, Instant::now()));
    });
}

/// As much as could be written is kept.
fn write_file(place: &mut Place, why: Arguments, is_after_panic: bool) -> io::Result<()> {
    let (file, reserve_name) = place.open_dump()?;
    let mut out = Output::of_file(file)?;
    dump::write(&mut out, &|incident| panics::tell(incident, why, is_after_panic));
    if let Some(name) = reserve_name {
        environment::print_from_anywhere(format_args!(
            "the crash dump is in `{name}`, as the process may no longer create `{place}`"
        ));
    }
    out.into_failure().map_or(Ok(()), Err)
}

#[inline(never)]
fn write_for(signal: c_int, info: &siginfo_t) {
    let name = FATAL.into_iter().find(|it| it.0 == signal).map_or("", |it| it.1);
    match info.si_code {
        // SAFETY: the kernel gives an address with each of these signals that it raises itself.
        1.. => write(format_args!("{name} at address {:p}", unsafe { info.si_addr() }), false),
        _ => write(
            format_args!("{name}"),
            (crate::engine::program::standard_library().is_panicking)(),
        ),
    }
}

unsafe extern "C" fn on_fatal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: this is a handler's argument, and the kernel gives an address with that code.
    let (code, address) = unsafe { ((*info).si_code, (*info).si_addr().addr()) };
    if signal == SIGBUS && code == libc::BUS_ADRERR && truncation::absorb_fault(address) {
        return;
    }
    // A signal that was sent can be ignored, unlike a fault.
    if code <= 0 && handlers::before(signal).sa_sigaction == libc::SIG_IGN {
        return;
    }
    let has_other = handlers::is_function(handlers::before(signal));
    // A virtual machine or a collector takes faults all day. One that the program has survived before
    // is dumped only once it proves fatal.
    let is_routine = has_other && signal != SIGABRT && SEEN.load(Relaxed) & 1 << signal != 0;
    // SAFETY: these are a handler's arguments.
    unsafe {
        if !is_routine {
            write_for(signal, &*info);
            // Only now, so that threads which fault together all wait for the dump.
            SEEN.fetch_or(1 << signal, Relaxed);
        }
        if !has_other {
            return handlers::die_of(signal, info);
        }
        // Rust's handler aborts, and its stack has no room for a second signal.
        let steps_aside =
            !is_routine && signal != SIGABRT && handlers::stack_room() < ROOM_FOR_A_SIGNAL;
        if steps_aside {
            handlers::give_back(SIGABRT, on_fatal);
        }
        // It may jump out, and never return.
        DUMPED_BY.store(0, Relaxed);
        handlers::pass_on(on_fatal, signal, info, context);
        match (handlers::current(signal).sa_sigaction, is_routine) {
            (libc::SIG_DFL, true) => write_for(signal, &*info),
            (libc::SIG_DFL, false) | (_, true) => {}
            // It has survived, so another thread's crash is a new one.
            _ => PLACE.try_lock().iter_mut().flat_map(|it| &mut **it).for_each(|it| it.last = None),
        }
        if steps_aside && is_armed() {
            take(SIGABRT);
        }
    }
}

unsafe extern "C" fn on_dump_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    trigger::trigger("the dump signal came");
    // SAFETY: these are a handler's arguments.
    unsafe { handlers::pass_on(on_dump_signal, signal, info, context) };
}
