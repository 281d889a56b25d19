//! What stopping a thread does to the system call that it waits in.

/// The older forms of some waits, which only x86-64 has. Its `epoll_wait` comes first.
#[cfg(target_arch = "x86_64")]
const OLDER_WAITS: &[i64] =
    &[libc::SYS_epoll_wait, libc::SYS_poll, libc::SYS_select, libc::SYS_pause];
#[cfg(target_arch = "aarch64")]
const OLDER_WAITS: &[i64] = &[];

/// Waits that lose nothing if they are interrupted. Writes are not among them, as they may return half done.
const HARMLESS: [i64; 17] = {
    use libc::*;
    [
        SYS_read,
        SYS_readv,
        SYS_recvfrom,
        SYS_recvmsg,
        SYS_accept,
        SYS_accept4,
        SYS_ppoll,
        SYS_pselect6,
        SYS_epoll_pwait,
        SYS_nanosleep,
        SYS_clock_nanosleep,
        SYS_futex,
        SYS_wait4,
        SYS_waitid,
        SYS_rt_sigsuspend,
        SYS_rt_sigtimedwait,
        SYS_restart_syscall,
    ]
};

fn is_harmless(number: i64) -> bool {
    HARMLESS.contains(&number) || OLDER_WAITS.contains(&number)
}

pub fn is_epoll_wait(number: i64) -> bool {
    number == libc::SYS_epoll_pwait || OLDER_WAITS.first() == Some(&number)
}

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
            number if is_epoll_wait(number) && fourth as i32 > 0 => Self::TimedWait,
            libc::SYS_rt_sigtimedwait if third != 0 => Self::TimedWait,
            number if is_harmless(number) => Self::Wait,
            _ => Self::Other,
        }
    }
}

/// The system call that a stop has cut short, if any.
#[derive(Clone, Copy)]
pub struct Interruption {
    pub number: Option<i64>,
    pub second_argument: u64,
}

impl Interruption {
    /// Whether this is a wait that no lock of the C library's allocator or loader makes.
    pub fn is_programs_wait(self) -> bool {
        self.number.is_some_and(is_harmless) && !self.is_plain_futex()
    }

    /// Locks wait with `FUTEX_WAIT`. Conditions, semaphores, joins and Rust use `FUTEX_WAIT_BITSET`.
    pub fn is_plain_futex(self) -> bool {
        self.number == Some(libc::SYS_futex)
            && self.second_argument as i32 & 0x7f != libc::FUTEX_WAIT_BITSET
    }
}
