//! The code in `loader.s`, with its data.

use std::mem::offset_of;

use zerocopy::{Immutable, IntoBytes};

/// An unused argument by which the loader's system calls are known. It is the fourth of the [`FAILURE_CALL`] in
/// which a loading thread waits after a failure, and the fifth is then its message.
pub const MARK: u64 = 0x6c75_6765;
/// A sleep that has two unused arguments, and that a seccomp filter is likely to allow.
#[cfg(target_arch = "x86_64")]
pub const FAILURE_CALL: i64 = libc::SYS_poll;
#[cfg(target_arch = "aarch64")]
pub const FAILURE_CALL: i64 = libc::SYS_nanosleep;
/// The sent thread's last system call. Its second argument is the [`MARK`]. On x86-64 its first is the thread's own
/// mask of signals.
pub const LAST_CALL: i64 = libc::SYS_getpid;
/// The mask of signals while the loader runs.
pub const BLOCKED_SIGNALS: u64 =
    !(1 << (SIGSETXID - 1) | 1 << (libc::SIGKILL - 1) | 1 << (libc::SIGSTOP - 1));
/// The functions of the C library that the code calls, in the order of [`LoaderData::functions`].
pub const FUNCTIONS: [&str; 6] =
    ["__errno_location", "pthread_create", "pthread_detach", "dlopen", "dlsym", "dlerror"];
/// `setuid` waits until every thread has taken this signal.
const SIGSETXID: u32 = 33;

/// The runtime's path follows it, as a C string.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct LoaderData {
    functions: [u64; FUNCTIONS.len()],
    blocked_signals: u64,
    listen_symbol: [u8; 12],
    error_symbol: [u8; 12],
}

macro_rules! assemble {
    ($file:literal, $($names:tt)*) => {
        std::arch::global_asm!(
            include_str!($file),
            errno_location = const 0,
            pthread_create = const 8,
            pthread_detach = const 16,
            dlopen = const 24,
            dlsym = const 32,
            dlerror = const 40,
            blocked_signals = const offset_of!(LoaderData, blocked_signals),
            listen_symbol = const offset_of!(LoaderData, listen_symbol),
            error_symbol = const offset_of!(LoaderData, error_symbol),
            path = const size_of::<LoaderData>(),
            mark = const MARK,
            last_call = const LAST_CALL,
            set_mask = const libc::SIG_SETMASK,
            bind_now = const libc::RTLD_NOW,
            rt_sigprocmask = const libc::SYS_rt_sigprocmask,
            failure_call = const FAILURE_CALL,
            $($names)*
        );
    };
}

// `saved_state` has the parts of the processor's state that the C library may change: x87, SSE, AVX, AVX-512 and APX.
#[cfg(target_arch = "x86_64")]
assemble!("arch/x86_64/loader.s", saved_state = const 0x8_00e7);
#[cfg(target_arch = "aarch64")]
assemble!("arch/aarch64/loader.s", rt_sigreturn = const libc::SYS_rt_sigreturn);

/// The bytes, in whole words, that load the runtime at `path` in a process which has the [`FUNCTIONS`] at these addresses.
pub fn code(functions: [u64; FUNCTIONS.len()], path: &[u8]) -> Vec<u8> {
    unsafe extern "C" {
        static luge_loader_start: u8;
        static luge_loader_end: u8;
    }
    let (start, end) = (&raw const luge_loader_start, &raw const luge_loader_end);
    // SAFETY: the two symbols enclose constant bytes.
    let code = unsafe { std::slice::from_raw_parts(start, end.addr() - start.addr()) };
    let data = LoaderData {
        functions,
        blocked_signals: BLOCKED_SIGNALS,
        listen_symbol: *b"luge_listen\0",
        error_symbol: *b"luge_error\0\0",
    };
    let mut bytes = [code, data.as_bytes(), path, &[0]].concat();
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    bytes
}
