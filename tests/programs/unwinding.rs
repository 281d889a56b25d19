//! Steps through traced calls an instruction at a time, and takes a backtrace at each, as a
//! sampling profiler might. It prints how many it took, and how many did not reach `main`'s callee.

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
    let address = context.uc_mcontext.gregs[libc::REG_RIP as usize] as usize;
    let (mut found, is_in_stub) = (false, unsafe { _Unwind_FindEnclosingFunction(address + 1) } == 0);
    unsafe { _Unwind_Backtrace(visit, &mut found) };
    TAKEN.fetch_add(1, Relaxed);
    BROKEN.fetch_add(usize::from(!found && !is_in_stub), Relaxed);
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

#[inline(never)]
fn stepped() {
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
    std::hint::black_box(());
}

fn main() {
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_step as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGTRAP, &action, std::ptr::null_mut());
    }
    stepped();
    println!("[{}, {}]", TAKEN.load(Relaxed), BROKEN.load(Relaxed));
}
