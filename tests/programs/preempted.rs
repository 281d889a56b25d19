//! Never waits itself, but each of luge's readings of the CPU clock is followed by a sleep, as if the kernel
//! had preempted the thread there.

use std::hint::black_box;

use luge::instrument_sled;

fn thread_cpu_ns() -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    unsafe { libc::syscall(libc::SYS_clock_gettime, libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> i32 {
    let result = unsafe { libc::syscall(libc::SYS_clock_gettime, clock, time) };
    // The clock of a thread that is given by its id is negative.
    if clock == libc::CLOCK_THREAD_CPUTIME_ID || clock < 0 {
        unsafe { libc::usleep(20_000) };
    }
    result as i32
}

#[instrument_sled]
fn spins() {
    let end = thread_cpu_ns() + 2_000_000;
    while thread_cpu_ns() < end {
        (0..10_000).for_each(|step| _ = black_box(step));
    }
}

fn main() {
    (0..5).for_each(|_| spins());
}
