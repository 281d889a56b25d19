//! The handler of fatal signals, which dumps, and which also survives the loss of a ring file.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use libc::{SIG_DFL, SIG_IGN, SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
use luge_sys::signal_chain::{self, Delivery};
use luge_sys::signals;

use super::{dump, dump_file, truncation};
use crate::host::{program, start_up};

const FATAL: [(c_int, &str); 5] = [
    (SIGSEGV, "SIGSEGV"),
    (SIGBUS, "SIGBUS"),
    (SIGILL, "SIGILL"),
    (SIGFPE, "SIGFPE"),
    (SIGABRT, "SIGABRT"),
];
/// The signals of a bad access to memory, for which Rust's runtime has handlers too.
const MEMORY_FAULTS: [c_int; 2] = [SIGSEGV, SIGBUS];
/// More than a signal's frame and this handler take.
const ROOM_FOR_A_SIGNAL: usize = 32 << 10;
/// Rust's runtime allocates fewer times than this while it sets up its handlers.
const START_UP_EVENTS: u32 = 32;

/// A bit for each signal that has been received before.
static SEEN: AtomicU64 = AtomicU64::new(0);
/// Whether the handlers of the [`MEMORY_FAULTS`] have yet to be installed.
static IS_DUE: AtomicBool = AtomicBool::new(false);
static HAVE_CONSTRUCTORS_RUN: AtomicBool = AtomicBool::new(false);

/// Notes that the constructors have run. Linkers put it after the constructors of every crate that depends on
/// this one.
#[used]
#[allow(unsafe_code)]
#[unsafe(link_section = ".init_array")]
static LAST_CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn note() {
        HAVE_CONSTRUCTORS_RUN.store(true, Relaxed);
        dump::keep_for_debuggers();
    }
    note
};

fn action_of(signal: c_int) -> libc::sighandler_t {
    signal_chain::current(signal).sa_sigaction
}

fn take(signal: c_int) {
    if action_of(signal) != SIG_IGN {
        // Only a fault needs the alternate stack, which may be too small for two signals.
        let flags = if MEMORY_FAULTS.contains(&signal) { libc::SA_ONSTACK } else { 0 };
        signal_chain::take(signal, on_fatal, flags);
    }
}

/// Handles the fatal signals from now on.
pub fn arm() {
    let is_before_main = start_up::is_starting();
    IS_DUE.store(is_before_main, SeqCst);
    for (signal, _) in FATAL {
        if !(is_before_main && MEMORY_FAULTS.contains(&signal)) {
            take(signal);
        }
    }
}

/// Installs the handlers of the [`MEMORY_FAULTS`] if they are due. This runs at a thread's first events and
/// messages. Returns whether there is nothing left to do.
///
/// Just before `main`, Rust's runtime installs a handler for stack overflows and gives each thread a stack
/// for it, but only if it finds no handler. So luge installs its own at the first event or message after
/// that.
pub fn arm_if_due() -> bool {
    static EVENTS: AtomicU32 = AtomicU32::new(0);
    if !IS_DUE.load(Relaxed) {
        return true;
    }
    // Rust's runtime ignores `SIGPIPE` before it installs its handlers.
    let may_be_starting =
        || action_of(libc::SIGPIPE) == SIG_IGN && EVENTS.fetch_add(1, Relaxed) < START_UP_EVENTS;
    let is_too_early = action_of(SIGSEGV) == SIG_DFL
        && (!HAVE_CONSTRUCTORS_RUN.load(Relaxed) || may_be_starting());
    if !is_too_early && IS_DUE.swap(false, SeqCst) {
        MEMORY_FAULTS.into_iter().for_each(take);
    }
    !is_too_early
}

/// Ends the dumps, and gives the signals back. A ring file keeps SIGBUS.
pub fn disarm() {
    IS_DUE.store(false, SeqCst);
    if dump_file::disarm() {
        for (signal, _) in FATAL {
            if signal != SIGBUS || !truncation::is_watching() {
                signal_chain::give_back(signal, on_fatal);
            }
        }
    }
}

/// Handles SIGBUS for a ring file, whether or not there is to be a dump. Rust's runtime finds stack
/// overflows by SIGSEGV, so this need not wait for it.
pub fn take_bus_errors() {
    signal_chain::take(SIGBUS, on_fatal, libc::SA_ONSTACK);
}

/// Gives SIGBUS back once the ring file has been closed, unless a crash dump needs it.
pub fn release_bus_errors() {
    if !dump_file::is_armed() {
        signal_chain::give_back(SIGBUS, on_fatal);
    }
}

#[inline(never)]
fn dump_for(signal: c_int, delivery: Delivery) {
    let name = FATAL.into_iter().find(|&(it, _)| it == signal).map_or("", |(_, name)| name);
    if delivery.code() > 0 {
        dump_file::write(format_args!("{name} at address {:#x}", delivery.address()), false);
    } else {
        dump_file::write(format_args!("{name}"), (program::standard_library().is_panicking)());
    }
}

extern "C" fn on_fatal(signal: c_int, delivery: Delivery) {
    let is_of_file = signal == SIGBUS && delivery.code() == libc::BUS_ADRERR;
    if is_of_file && truncation::absorb_fault(delivery.address()) {
        return;
    }
    // A signal that was sent can be ignored, unlike a fault.
    if delivery.code() <= 0 && signal_chain::before(signal).sa_sigaction == SIG_IGN {
        return;
    }
    let has_other = signal_chain::is_function(signal_chain::before(signal));
    // A virtual machine or a garbage collector takes faults routinely. A signal that the program has survived
    // before is dumped only once it proves fatal.
    let is_routine = has_other && signal != SIGABRT && SEEN.load(Relaxed) & 1 << signal != 0;
    if !is_routine {
        dump_for(signal, delivery);
        // The bit is set only after the dump, so that threads which fault together all wait for the dump.
        SEEN.fetch_or(1 << signal, Relaxed);
    }
    if !has_other {
        return signal_chain::die_of(signal, delivery);
    }
    // Rust's handler aborts, and its stack has no room for a second signal.
    let steps_aside = !is_routine
        && signal != SIGABRT
        && signals::alternate_stack_room().is_some_and(|room| room < ROOM_FOR_A_SIGNAL);
    if steps_aside {
        signal_chain::give_back(SIGABRT, on_fatal);
    }
    // The other handler may jump out, and never return.
    dump_file::allow_same_thread();
    signal_chain::pass_on(on_fatal, signal, delivery);
    let is_fatal = action_of(signal) == SIG_DFL;
    if is_fatal && is_routine {
        dump_for(signal, delivery);
    } else if !is_fatal && !is_routine {
        dump_file::allow_other_threads();
    }
    if steps_aside && dump_file::is_armed() {
        take(SIGABRT);
    }
}
