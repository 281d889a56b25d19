/// The error number of a system call that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub libc::c_int);

impl Errno {
    /// The calling thread's `errno`.
    #[inline]
    pub fn last() -> Self {
        // SAFETY: the C library gives each thread a valid `errno`.
        Self(unsafe { *libc::__errno_location() })
    }

    /// Makes this number the calling thread's `errno` again.
    #[inline]
    pub(crate) fn restore(self) {
        // SAFETY: as in `last`.
        unsafe { *libc::__errno_location() = self.0 };
    }
}

#[cfg(feature = "std")]
impl From<Errno> for std::io::Error {
    fn from(errno: Errno) -> Self {
        Self::from_raw_os_error(errno.0)
    }
}
