//! Finds out whether a seccomp filter would kill the process for a system call, without making it here.
//!
//! A filter cannot be read without privileges, but a child inherits it. So under a filter, a child that
//! shares this process's memory makes the call first. Nothing here allocates or takes a lock.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::arch::SystemCall;
use crate::errno::Errno;
use crate::trial::{CoreGuard, try_in_child};
use crate::{proc_status, process};

/// A system call that few programs make, and that their filters may therefore kill for.
#[derive(Clone, Copy)]
pub enum UnusualCall {
    /// `membarrier`.
    Membarrier,
    /// `perf_event_open`.
    PerfEventOpen,
    /// `madvise` with `MADV_DONTNEED`. A filter may allow some advice and not other.
    DontNeed,
    /// `madvise` with `MADV_NOHUGEPAGE`.
    NoHugePage,
    /// `madvise` with `MADV_WIPEONFORK`.
    WipeOnFork,
    /// `madvise` with `MADV_DONTDUMP`.
    DontDump,
    /// `madvise` with `MADV_DODUMP`.
    DoDump,
    /// `munlock`.
    Munlock,
}

const KINDS: usize = UnusualCall::Munlock as usize + 1;
/// For each call, the [`filter_identity`] under which it last proved safe, or [`KILLS`].
static VERDICTS: [AtomicU64; KINDS] = [const { AtomicU64::new(0) }; KINDS];
/// The verdict for a call that has killed a child. Such a call is never tried again, as each kill goes to the
/// audit log.
const KILLS: u64 = u64::MAX;

impl UnusualCall {
    /// Whether this thread survives making the call. The call may still fail.
    ///
    /// Ask before each use: a program may install a filter at any time, and on one thread alone.
    pub fn is_safe(self) -> bool {
        self.survives() == Some(true)
    }

    /// Whether the call has been seen to kill. A call that could not be tried is neither fatal nor
    /// [safe](Self::is_safe).
    pub fn is_fatal(self) -> bool {
        self.survives() == Some(false)
    }

    /// Whether the thread would survive the call; `None` if no child can be started to find out.
    fn survives(self) -> Option<bool> {
        if !has_filter() {
            return Some(true);
        }
        let (verdict, guard) = (&VERDICTS[self as usize], CoreGuard::choose());
        let identity = filter_identity(guard);
        match verdict.load(Relaxed) {
            KILLS => return Some(false),
            known if Some(known) == identity => return Some(true),
            _ => {}
        }
        let has_survived = try_in_child(self.without_effect(), guard)?;
        verdict.store(if has_survived { identity.unwrap_or(0) } else { KILLS }, Relaxed);
        Some(has_survived)
    }

    /// The system call, with arguments that make it harmless: a query, a null pointer or an empty range.
    fn without_effect(self) -> SystemCall {
        let (number, third) = match self {
            Self::Membarrier => (libc::SYS_membarrier, 0),
            Self::PerfEventOpen => (libc::SYS_perf_event_open, 0),
            Self::DontNeed => (libc::SYS_madvise, libc::MADV_DONTNEED),
            Self::NoHugePage => (libc::SYS_madvise, libc::MADV_NOHUGEPAGE),
            Self::WipeOnFork => (libc::SYS_madvise, libc::MADV_WIPEONFORK),
            Self::DontDump => (libc::SYS_madvise, libc::MADV_DONTDUMP),
            Self::DoDump => (libc::SYS_madvise, libc::MADV_DODUMP),
            Self::Munlock => (libc::SYS_munlock, 0),
        };
        SystemCall { number, arguments: [0, 0, third as usize] }
    }
}

/// Whether the calling thread may be under a filter.
pub fn has_filter() -> bool {
    // SAFETY: the call takes no pointers.
    match unsafe { libc::prctl(libc::PR_GET_SECCOMP) } {
        // The kernel was built without seccomp.
        -1 => Errno::last() != Errno(libc::EINVAL),
        mode => mode != 0,
    }
}

/// A number that changes when the calling thread's filters do; `None` if there is no telling.
///
/// Threads can have different filters, so each has its own number, if trials are harmless enough to repeat.
fn filter_identity(guard: CoreGuard) -> Option<u64> {
    // Linux 5.9 added this line.
    let filters = proc_status::number("Seccomp_filters:");
    if guard == CoreGuard::Limit {
        Some(u64::from(process::thread_id()) << 32 | u64::from(filters?))
    } else {
        Some(1 << 32 | u64::from(filters.unwrap_or(0)))
    }
}
