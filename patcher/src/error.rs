//! The ways in which patching fails, each with its remedy.

use std::{fmt, io};

use luge_sys::barrier;

use crate::arch::JUMP_REACH_TEXT;

/// Why sleds could not be switched. Every sled is still a valid instruction.
#[derive(Debug)]
pub enum Error {
    /// The kernel will not synchronise the processors.
    Barrier(io::Error),
    /// A seccomp filter would kill the process for calling `membarrier`, or keeps luge from finding out.
    BarrierForbidden,
    /// The kernel will not make code writable, or written memory executable.
    Protection(io::Error),
    /// The kernel will not write code through `/proc/self/mem`.
    MemoryFile(io::Error),
    /// No free addresses lie within a jump's reach of the code.
    NoRoom(io::Error),
}

impl From<barrier::Error> for Error {
    fn from(error: barrier::Error) -> Self {
        match error {
            barrier::Error::Failed(errno) => Self::Barrier(errno.into()),
            barrier::Error::Forbidden => Self::BarrierForbidden,
        }
    }
}

const NO_BARRIER: &str =
    "cannot patch while other threads run, because the `membarrier` system call";
const START_EARLY: &str = "A recording that starts before the program's first thread needs none: \
                           use `luge record -- COMMAND`, or `LUGE_OPTIONS=mode=flight`";

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Barrier(cause) if cause.raw_os_error() == Some(libc::EINVAL) => write!(
                f,
                "{NO_BARRIER} has no `SYNC_CORE` here, as in gVisor and in Linux before 4.16. \
                 {START_EARLY}"
            ),
            Self::Barrier(cause) => write!(
                f,
                "{NO_BARRIER} failed: {cause}. It needs a kernel that has it, and a seccomp filter \
                 that allows it. {START_EARLY}"
            ),
            Self::BarrierForbidden => write!(
                f,
                "{NO_BARRIER} could not be proved safe: the process's seccomp filter kills for it, \
                 or allows no child to try it in. It needs a seccomp filter that allows it. \
                 {START_EARLY}"
            ),
            Self::Protection(cause) => write!(
                f,
                "cannot make code writable: {cause}. Turn off `MemoryDenyWriteExecute` for this \
                 service, grant it SELinux's `execmem` and `execmod`, or go round the policy with \
                 the `proc_mem` option"
            ),
            Self::MemoryFile(cause) => write!(
                f,
                "cannot write code through `/proc/self/mem`: {cause}. It needs `/proc`, a process \
                 that is dumpable, and a kernel whose `proc_mem.force_override` is `always`"
            ),
            Self::NoRoom(cause) if cause.kind() == std::io::ErrorKind::InvalidInput => write!(
                f,
                "cannot choose where stubs are mapped: {cause}. An emulator such as Valgrind does \
                 that; run the program without it"
            ),
            Self::NoRoom(cause) => write!(
                f,
                "cannot map stubs within {JUMP_REACH_TEXT} of the code: {cause}. Raise `ulimit -v` or \
                 `vm.max_map_count`"
            ),
        }
    }
}

impl std::error::Error for Error {}
