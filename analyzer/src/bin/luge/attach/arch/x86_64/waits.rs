//! What stopping a thread does to the system call that it waits in, and how that call goes on unharmed.

use libc::user_regs_struct;

/// The results with which the kernel marks a call that is to be made again.
const RESTART_SYS: i64 = -512;
const RESTART_NO_INTERRUPT: i64 = -513;
const RESTART_WITHOUT_HANDLER: i64 = -514;
const RESTART_BLOCK: i64 = -516;
const SYSCALL_BYTES: u64 = 2;

/// Waits that lose nothing if they are interrupted. Writes are not among them, as they may return half done.
const HARMLESS: [i64; 21] = {
    use libc::*;
    [
        SYS_read,
        SYS_readv,
        SYS_recvfrom,
        SYS_recvmsg,
        SYS_accept,
        SYS_accept4,
        SYS_poll,
        SYS_ppoll,
        SYS_select,
        SYS_pselect6,
        SYS_epoll_wait,
        SYS_epoll_pwait,
        SYS_nanosleep,
        SYS_clock_nanosleep,
        SYS_futex,
        SYS_wait4,
        SYS_waitid,
        SYS_pause,
        SYS_rt_sigsuspend,
        SYS_rt_sigtimedwait,
        SYS_restart_syscall,
    ]
};

/// The number and the arguments in a line of `/proc/PID/syscall`.
pub fn numbers(line: &str) -> Vec<u64> {
    let number = |word: &str| {
        word.strip_prefix("0x")
            .map_or_else(|| word.parse().ok(), |it| u64::from_str_radix(it, 16).ok())
    };
    line.split_whitespace().map_while(number).collect()
}

/// Whether a line of `/proc/PID/syscall` shows a call that returns half done if it is interrupted.
pub fn is_write(line: &str) -> bool {
    use libc::{SYS_sendfile, SYS_sendmsg, SYS_sendto, SYS_splice, SYS_write, SYS_writev};
    let writes = [SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg, SYS_sendfile, SYS_splice];
    numbers(line).first().is_some_and(|number| writes.contains(&number.cast_signed()))
}

/// What a thread does, from what suits an interruption best to what forbids one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    Wait,
    Running,
    /// The kernel does not keep what is left of this wait's timeout, which would start again.
    TimedWait,
    Other,
}

impl Activity {
    /// Reads a line of `/proc/PID/syscall`.
    pub fn of(line: &str) -> Self {
        let [number, _, _, third, fourth, ..] = numbers(line)[..] else {
            return if line.starts_with("running") { Self::Running } else { Self::Other };
        };
        let waits_for_all = |flags: u64| flags & libc::MSG_WAITALL as u64 != 0;
        match number.cast_signed() {
            libc::SYS_recvfrom if waits_for_all(fourth) => Self::Other,
            libc::SYS_recvmsg if waits_for_all(third) => Self::Other,
            libc::SYS_epoll_wait | libc::SYS_epoll_pwait if fourth as i32 > 0 => Self::TimedWait,
            libc::SYS_rt_sigtimedwait if third != 0 => Self::TimedWait,
            number if HARMLESS.contains(&number) => Self::Wait,
            _ => Self::Other,
        }
    }
}

/// The system call that a stop has cut short, if any.
#[derive(Clone, Copy)]
pub struct Interruption {
    pub number: Option<i64>,
    result: i64,
    second_argument: u64,
}

impl Interruption {
    pub fn of(registers: &user_regs_struct) -> Self {
        let (number, result) = (registers.orig_rax.cast_signed(), registers.rax.cast_signed());
        let is_cut_short =
            number >= 0 && (is_restarted(result) || result == -i64::from(libc::EINTR));
        Self { number: is_cut_short.then_some(number), result, second_argument: registers.rsi }
    }

    /// Whether the program would get an `EINTR`. A few calls, such as `epoll_wait`, fail so after any stop. A `close`
    /// has taken effect all the same.
    pub fn has_failed(self) -> bool {
        self.number.is_some_and(|it| it != libc::SYS_close) && !is_restarted(self.result)
    }

    /// Whether this is a wait that no lock of the C library's allocator or loader makes.
    pub fn is_programs_wait(self) -> bool {
        self.number.is_some_and(|it| HARMLESS.contains(&it)) && !self.is_plain_futex()
    }

    /// Locks wait with `FUTEX_WAIT`. Conditions, semaphores, joins and Rust use `FUTEX_WAIT_BITSET`.
    pub fn is_plain_futex(self) -> bool {
        self.number == Some(libc::SYS_futex)
            && self.second_argument as i32 & 0x7f != libc::FUTEX_WAIT_BITSET
    }
}

fn is_restarted(result: i64) -> bool {
    matches!(result, RESTART_SYS | RESTART_NO_INTERRUPT | RESTART_WITHOUT_HANDLER | RESTART_BLOCK)
}

/// Has the kernel make a call again that [has failed](Interruption::has_failed), unless a signal handler runs.
pub fn have_restarted(registers: &mut user_regs_struct) {
    registers.rax = RESTART_WITHOUT_HANDLER.cast_unsigned();
}

/// Does what the kernel would do on resuming the thread: sets it back to make an interrupted call again.
pub fn rewind(registers: &mut user_regs_struct) {
    let result = registers.rax.cast_signed();
    if registers.orig_rax.cast_signed() >= 0 && is_restarted(result) {
        registers.rax = if result == RESTART_BLOCK {
            libc::SYS_restart_syscall as u64
        } else {
            registers.orig_rax
        };
        registers.rip -= SYSCALL_BYTES;
    }
    registers.orig_rax = u64::MAX;
}
