use std::{fmt, io};

/// Why sleds could not be switched. Every sled is still a valid instruction.
#[derive(Debug)]
pub enum Error {
    /// The kernel will not synchronise the processors.
    Barrier(io::Error),
    /// The kernel will not make code writable, or written memory executable.
    Protection(io::Error),
    /// The kernel will not write code through `/proc/self/mem`.
    MemoryFile(io::Error),
    /// No free addresses lie within a jump's reach of the code.
    NoRoom(io::Error),
}

impl From<region::Error> for Error {
    fn from(error: region::Error) -> Self {
        Self::Protection(match error {
            region::Error::SystemCall(errno) => io::Error::from_raw_os_error(errno),
            _ => io::ErrorKind::InvalidInput.into(),
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Barrier(cause) => write!(
                f,
                "cannot patch safely, because the `membarrier` system call failed: {cause}. \
                 It needs Linux 4.16 or later, and a seccomp filter that allows it"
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
            Self::NoRoom(cause) => write!(
                f,
                "cannot map stubs within 2 GiB of the code: {cause}. Raise `ulimit -v` or \
                 `vm.max_map_count`"
            ),
        }
    }
}

impl std::error::Error for Error {}
