//! Makes each read of the processor's counter trap, so that a program can answer it.

use std::sync::OnceLock;

/// Is given the address of an instruction that reads the counter, and returns what that is to read.
static ANSWER: OnceLock<fn(u64) -> u64> = OnceLock::new();

const SIGNAL: i32 = if cfg!(target_arch = "x86_64") { libc::SIGSEGV } else { libc::SIGILL };

#[allow(dead_code)]
pub fn is_in_program(address: u64) -> bool {
    program_code().contains(&(address as usize))
}

fn program_code() -> std::ops::Range<usize> {
    unsafe extern "C" {
        static __executable_start: u8;
        static etext: u8;
    }
    &raw const __executable_start as usize..&raw const etext as usize
}

/// Luge reads the counter with signals blocked too, and a trap that is blocked would kill.
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_sigmask(how: i32, signals: Option<&u64>, before: *mut u64) -> i32 {
    let others = signals.map(|signals| signals & !(1 << (SIGNAL - 1)));
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, others.as_ref(), before, 8) as i32 }
}

pub fn take_over(answer: fn(u64) -> u64) {
    ANSWER.set(answer).unwrap();
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (machine::on_trap as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(SIGNAL, &action, std::ptr::null_mut());
    }
    machine::trap_reads();
}

#[allow(unused_imports)]
pub use machine::true_count;

/// The kernel traps all reads, those of the vDSO too.
#[cfg(target_arch = "x86_64")]
mod machine {
    fn set_mode(mode: i32) {
        assert_eq!(unsafe { libc::prctl(libc::PR_SET_TSC, mode as usize) }, 0);
    }

    pub fn trap_reads() {
        set_mode(libc::PR_TSC_SIGSEGV);
    }

    #[allow(dead_code)]
    pub fn true_count() -> u64 {
        set_mode(libc::PR_TSC_ENABLE);
        let count = unsafe { std::arch::x86_64::_rdtsc() };
        trap_reads();
        count
    }

    pub unsafe extern "C" fn on_trap(_: i32, _: *mut libc::siginfo_t, context: &mut libc::ucontext_t) {
        let registers = &mut context.uc_mcontext.gregs;
        let address = registers[libc::REG_RIP as usize];
        registers[libc::REG_RIP as usize] += match unsafe { *(address as *const [u8; 3]) } {
            [0x0f, 0x31, _] => 2,
            [0x0f, 0x01, 0xf9] => 3,
            _ => std::process::abort(),
        };
        let count = super::ANSWER.get().unwrap()(address as u64);
        registers[libc::REG_RAX as usize] = count as u32 as i64;
        registers[libc::REG_RDX as usize] = (count >> 32) as i64;
    }
}

/// Only recent kernels can trap the reads, so each `mrs` in the program becomes a `udf` with its register's number.
#[cfg(target_arch = "aarch64")]
mod machine {
    const READ_COUNTER: u32 = 0xd53b_e040;

    unsafe extern "C" {
        fn __clear_cache(start: usize, end: usize);
    }

    pub fn trap_reads() {
        let (code, kept) = (super::program_code(), true_count as *const () as usize);
        let protect = |more| unsafe { libc::mprotect(code.start as _, code.len(), libc::PROT_READ | libc::PROT_EXEC | more) };
        assert_eq!(protect(libc::PROT_WRITE), 0);
        for word in code.clone().step_by(4).filter(|&at| at != kept).map(|at| at as *mut u32) {
            if unsafe { word.read_volatile() } & !31 == READ_COUNTER {
                unsafe { word.write_volatile(word.read_volatile() & 31) };
            }
        }
        unsafe { __clear_cache(code.start, code.end) };
        assert_eq!(protect(0), 0);
    }

    #[unsafe(naked)]
    pub extern "C" fn true_count() -> u64 {
        std::arch::naked_asm!("mrs x0, cntvct_el0", "ret")
    }

    pub unsafe extern "C" fn on_trap(_: i32, _: *mut libc::siginfo_t, context: &mut libc::ucontext_t) {
        let state = &mut context.uc_mcontext;
        state.regs[unsafe { *(state.pc as *const u32) } as usize] = super::ANSWER.get().unwrap()(state.pc);
        state.pc += 4;
    }
}
