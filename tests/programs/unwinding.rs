//! Steps through traced calls an instruction at a time, and takes a backtrace at each, as a
//! sampling profiler might. It prints how many it took, how many did not reach `main`'s callee, and its rounds of calls.
//!
//! A program cannot step itself on AArch64, so there a timer takes samples.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Waker};

static TAKEN: AtomicUsize = AtomicUsize::new(0);
static BROKEN: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, &mut bool) -> i32, found: &mut bool) -> i32;
    fn _Unwind_GetRegionStart(frame: *mut c_void) -> usize;
    fn _Unwind_FindEnclosingFunction(address: usize) -> usize;
}

extern "C" fn on_step(_: i32, _: *mut c_void, context: &libc::ucontext_t) {
    extern "C" fn visit(frame: *mut c_void, found: &mut bool) -> i32 {
        *found |= unsafe { _Unwind_GetRegionStart(frame) } == stepped as *const () as usize;
        0
    }
    // A stub's five instructions have no unwind information, so a backtrace just ends there.
    #[cfg(target_arch = "aarch64")]
    let address = context.uc_mcontext.pc as usize;
    #[cfg(target_arch = "x86_64")]
    let address = context.uc_mcontext.gregs[libc::REG_RIP as usize] as usize;
    let (mut found, is_in_stub) = (false, unsafe { _Unwind_FindEnclosingFunction(address + 1) } == 0);
    unsafe { _Unwind_Backtrace(visit, &mut found) };
    TAKEN.fetch_add(1, Relaxed);
    BROKEN.fetch_add(usize::from(!found && !is_in_stub), Relaxed);
    #[cfg(target_arch = "aarch64")]
    set_timer(100);
}

#[luge::instrument_sled(args(n, text = "slowly"), ret)]
fn with_values(n: u32) -> u32 {
    n
}

#[luge::instrument_sled(args(n))]
async fn polled(n: u32) -> u32 {
    with_values(n)
}

#[luge::instrument_sled]
fn work() {
    let _ = std::pin::pin!(polled(1)).poll(&mut Context::from_waker(Waker::noop()));
}

/// Has the timer fire once, after so many `microseconds`, or not at all if that is zero.
#[cfg(target_arch = "aarch64")]
fn set_timer(microseconds: i64) {
    let mut timer: libc::itimerval = unsafe { std::mem::zeroed() };
    timer.it_value.tv_usec = microseconds;
    unsafe { libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &timer, 0usize) };
}

#[cfg(target_arch = "aarch64")]
#[inline(never)]
fn stepped() -> usize {
    let mut rounds = 0;
    set_timer(100);
    while TAKEN.load(Relaxed) < 3000 {
        work();
        rounds += 1;
    }
    unsafe { libc::signal(libc::SIGALRM, libc::SIG_IGN) };
    rounds
}

#[cfg(target_arch = "x86_64")]
#[inline(never)]
fn stepped() -> usize {
    const TRAP_FLAG: u32 = 0x100;
    #[unsafe(naked)]
    extern "C" fn toggle() {
        std::arch::naked_asm!(
            ".cfi_startproc; pushfq; .cfi_adjust_cfa_offset 8; xor qword ptr [rsp], {}",
            "popfq; .cfi_adjust_cfa_offset -8; ret; .cfi_endproc",
            const TRAP_FLAG,
        )
    }
    toggle();
    // Enough to fill a block.
    (0..300).for_each(|_| work());
    toggle();
    std::hint::black_box(300)
}

fn main() {
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_step as *const () as usize, libc::SA_SIGINFO);
        let signal = if cfg!(target_arch = "x86_64") { libc::SIGTRAP } else { libc::SIGALRM };
        libc::sigaction(signal, &action, std::ptr::null_mut());
    }
    let rounds = stepped();
    println!("[{}, {}, {rounds}]", TAKEN.load(Relaxed), BROKEN.load(Relaxed));
}
