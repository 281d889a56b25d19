//! Tries a system call in a child that shares this process's memory, and that the program never sees.
//!
//! Nothing here allocates.

use core::ffi::{CStr, c_long};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::{mem, ptr};

use crate::arch::{SystemCall, trial};
use crate::{process, wait};

/// The first two numbers of a version such as `6.1.0-13-amd64`.
fn major_and_minor(version: &CStr) -> (u32, u32) {
    let mut numbers = version.to_str().unwrap_or_default().split(|it: char| !it.is_ascii_digit());
    let mut next = || numbers.next().and_then(|it| it.parse().ok()).unwrap_or(0);
    (next(), next())
}

/// How a child is kept from dumping core. A kill by seccomp dumps core, and the child's core would be this
/// process's memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CoreGuard {
    /// The child limits its core to one byte, which the kernel takes for none, even to a pipe.
    Limit,
    /// The memory is undumpable for a moment, which the program might notice.
    Undumpable,
}

impl CoreGuard {
    pub fn choose() -> Self {
        // SAFETY: zeros are valid for both structures, and the kernel leaves the release as a C string.
        let (kernel, core_limit) = unsafe {
            let (mut names, mut limit): (libc::utsname, libc::rlimit) = mem::zeroed();
            libc::uname(&raw mut names);
            libc::getrlimit(libc::RLIMIT_CORE, &raw mut limit);
            (major_and_minor(CStr::from_ptr(names.release.as_ptr())), limit)
        };
        // Before Linux 5.16, a process that begins to dump core kills every other that shares its memory.
        if kernel >= (5, 16) && core_limit.rlim_max > 0 { Self::Limit } else { Self::Undumpable }
    }
}

/// Whether a child would become the init process of a PID namespace that the program has made for a child of
/// its own.
fn would_use_up_a_namespace() -> bool {
    let inode = |path: &CStr| {
        // SAFETY: zeros are a valid `stat`, the pointer is to a local, and the path is a C string.
        unsafe {
            let mut status: libc::stat = mem::zeroed();
            (libc::stat(path.as_ptr(), &raw mut status) == 0).then_some(status.st_ino)
        }
    };
    inode(c"/proc/thread-self/ns/pid") != inode(c"/proc/thread-self/ns/pid_for_children")
}

/// Whether the C library starts threads with `clone3`, so that a filter is likely to allow that call.
fn uses_clone3() -> bool {
    #[cfg(target_env = "gnu")]
    // SAFETY: the result is a static C string.
    return major_and_minor(unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }) >= (2, 34);
    #[cfg(not(target_env = "gnu"))]
    false
}

/// The process in which a trial is under way, so that a forked child does not wait for its parent's.
static TRIAL_IN: AtomicU32 = AtomicU32::new(0);

/// Whether a child survives `call`; `None` if no child can be started safely.
pub(crate) fn try_in_child(call: SystemCall, guard: CoreGuard) -> Option<bool> {
    if would_use_up_a_namespace() {
        return None;
    }
    let set_mask = |new: *const u64, old: *mut u64| {
        // SAFETY: the pointers are null or to locals.
        unsafe {
            libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, new, old, size_of::<u64>())
        }
    };
    let (all_signals, mut signals_before, pid) = (u64::MAX, 0, process::id());
    set_mask(&raw const all_signals, &raw mut signals_before);
    // Trials run one at a time, or one could make the memory dumpable again during another.
    while TRIAL_IN.swap(pid, Acquire) == pid {
        wait::yield_now();
    }
    // SAFETY: signals are blocked, and neither the call nor the limit changes memory.
    let has_survived = unsafe {
        match guard {
            CoreGuard::Limit => {
                let limit = libc::rlimit { rlim_cur: 1, rlim_max: 1 };
                let arguments = [0, libc::RLIMIT_CORE as usize, (&raw const limit) as usize];
                run_child(&[SystemCall { number: libc::SYS_prlimit64, arguments }, call])
            }
            CoreGuard::Undumpable => while_undumpable(|| run_child(&[call])),
        }
    };
    TRIAL_IN.store(0, Release);
    set_mask(&raw const signals_before, ptr::null_mut());
    has_survived
}

fn while_undumpable(work: impl FnOnce() -> Option<bool>) -> Option<bool> {
    // SAFETY: none of these calls takes a pointer.
    unsafe {
        let credentials = || (libc::geteuid(), libc::getegid());
        let before = credentials();
        match libc::prctl(libc::PR_GET_DUMPABLE) {
            0 => work(),
            1 if libc::prctl(libc::PR_SET_DUMPABLE, 0usize) == 0 => {
                let result = work();
                // A change of user meanwhile is meant to leave the process undumpable.
                if credentials() == before {
                    libc::prctl(libc::PR_SET_DUMPABLE, 1usize);
                }
                result
            }
            // `prctl` could not restore the mode in which only root gets a core dump.
            _ => None,
        }
    }
}

/// # Safety
/// Every signal is blocked, and the `calls` are sound to make in this address space.
unsafe fn run_child(calls: &[SystemCall]) -> Option<bool> {
    // With no signal for its exit, the program's handlers and its `wait` never see the child.
    let flags = (libc::CLONE_VM | libc::CLONE_VFORK) as usize;
    let clone_args = [flags, 0, 0, 0, 0, 0, 0, 0];
    let arguments = [clone_args.as_ptr() as usize, size_of_val(&clone_args), 0];
    let (mut child, mut status) = (-c_long::from(libc::ENOSYS), -1);
    // SAFETY: the caller's promise, the flags are those that `in_child` asks for, and the status is a local.
    unsafe {
        if uses_clone3() {
            child = trial::in_child(SystemCall { number: libc::SYS_clone3, arguments }, calls);
        }
        if child < 0 {
            let clone = SystemCall { number: libc::SYS_clone, arguments: [flags, 0, 0] };
            child = trial::in_child(clone, calls);
        }
        let has_ended = child > 0
            && libc::syscall(libc::SYS_wait4, child, &raw mut status, libc::__WALL, 0usize)
                == child;
        has_ended.then_some(status == 0)
    }
}
