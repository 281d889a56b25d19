//! System services in forms that do not allocate, and are safe in a signal handler or after `fork`.
#![allow(unsafe_code)]

pub mod address_space;
pub mod list;
pub mod lock;
pub mod memory;
pub mod signals;
pub mod switches;
mod thread;

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use super::arch::own;

pub use thread::{Courtesy, OwnThread, has_program_ended};

/// Luge is at work on a thread of the program. Until this is dropped, imports and the compiler's
/// sleds are not traced there, and then `errno` is put back.
pub struct OwnCode {
    errno: libc::c_int,
    control_word: u16,
}

impl OwnCode {
    pub fn new() -> Self {
        let control_word = own::mark();
        // SAFETY: the C library gives each thread a valid `errno`.
        Self { errno: unsafe { *libc::__errno_location() }, control_word }
    }
}

impl Drop for OwnCode {
    fn drop(&mut self) {
        // SAFETY: as in `new`.
        unsafe { *libc::__errno_location() = self.errno };
        own::restore(self.control_word);
    }
}

/// Does `work` as luge's own, so that its calls are not traced, and the thread is not cancelled in it.
#[doc(hidden)]
pub fn as_own_code<T>(work: impl FnOnce() -> T) -> T {
    unsafe extern "C" {
        safe fn pthread_setcancelstate(state: libc::c_int, before: &mut libc::c_int)
        -> libc::c_int;
    }
    const DISABLE: libc::c_int = 1;
    let (_own, mut before) = (OwnCode::new(), 0);
    pthread_setcancelstate(DISABLE, &mut before);
    let result = work();
    pthread_setcancelstate(before, &mut 0);
    result
}

pub fn thread_id() -> u32 {
    // SAFETY: the call takes no arguments.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// The calling thread's name, padded with zeros.
pub fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name
}

/// Whether a thread of this process is certain never to run again.
pub fn has_ended(thread_id: u32) -> bool {
    // SAFETY: signal 0 is not sent; it only asks whether the thread exists.
    let found = unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), thread_id, 0) };
    found != 0 && std::io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
}

pub fn host_name_in(room: &mut [u8; 256]) -> &[u8] {
    // SAFETY: the length is that of the array, less one.
    unsafe { libc::gethostname(room.as_mut_ptr().cast(), room.len() - 1) };
    std::ffi::CStr::from_bytes_until_nul(room).unwrap_or_default().to_bytes()
}

pub fn host_name() -> String {
    String::from_utf8_lossy(host_name_in(&mut [0; 256])).into()
}

/// Whether the program runs with rights that whoever set its environment may lack.
pub fn is_privileged() -> bool {
    // SAFETY: it only reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

pub fn clock_ns(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    (time.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec as u64)
}

/// An id that no other recording or black box has, even where the kernel gives no random bits.
pub fn unique(time: u64) -> u64 {
    (random() ^ time ^ u64::from(std::process::id()) << 40).max(1)
}

/// Unlike the C library's, this is no cancellation point, which a traced call must not gain.
pub fn write(descriptor: libc::c_int, bytes: &[u8]) -> std::io::Result<usize> {
    // SAFETY: the pointer and length are a slice's.
    let written =
        unsafe { libc::syscall(libc::SYS_write, descriptor, bytes.as_ptr(), bytes.len()) };
    written.try_into().map_err(|_| std::io::Error::last_os_error())
}

/// As it was given to `exec`.
pub fn program_path() -> &'static [u8] {
    // SAFETY: the auxiliary vector has no such entry, or one that leads to a C string that stays.
    unsafe {
        let path = libc::getauxval(libc::AT_EXECFN) as *const libc::c_char;
        if path.is_null() { b"" } else { std::ffi::CStr::from_ptr(path).to_bytes() }
    }
}

/// Keeps the library that holds `address` loaded for good, if one does. Its constructors have begun.
pub fn pin_library_at(address: *const libc::c_void) {
    // SAFETY: zeros are a valid description, and the pointers are to locals and to the loader's own
    // C string. `RTLD_NOLOAD` loads nothing.
    unsafe {
        let [mut own, mut program]: [libc::Dl_info; 2] = std::mem::zeroed();
        libc::dladdr(libc::getauxval(libc::AT_PHDR) as _, &raw mut program);
        if libc::dladdr(address, &raw mut own) != 0 && own.dli_fbase != program.dli_fbase {
            libc::dlopen(own.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
        }
    }
}

/// Whether the aligned word around `address` can be read. It changes `errno`.
pub fn is_readable(address: usize) -> bool {
    // SAFETY: the kernel reads the eight bytes of the set, and only then refuses the action.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, -1, address & !7, 0, 8) };
    address >= memory::PAGE_BYTES
        && std::io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL)
}

/// The C string at `address`, or its first `most` bytes; `None` if they cannot be read.
///
/// # Safety
/// Nothing unmaps or changes them during `'a`.
pub unsafe fn checked_text<'a>(address: usize, most: usize) -> Option<&'a [u8]> {
    let mut len = 0;
    while len < most {
        let at = address.checked_add(len)?;
        if (len == 0 || at.is_multiple_of(memory::PAGE_BYTES)) && !is_readable(at) {
            return None;
        }
        // SAFETY: its page is readable.
        if unsafe { (at as *const u8).read_volatile() } == 0 {
            break;
        }
        len += 1;
    }
    // SAFETY: so are those of all the bytes, and the caller promises the rest.
    Some(unsafe { std::slice::from_raw_parts(address as *const u8, len) })
}

/// Random bits, or zero where the kernel refuses.
pub fn random() -> u64 {
    let mut bits = 0u64;
    // SAFETY: the pointer is to eight bytes.
    unsafe { libc::syscall(libc::SYS_getrandom, &raw mut bits, 8, libc::GRND_NONBLOCK) };
    bits
}

/// Wakes its sleepers. Unlike the C library's waits, none of this is a cancellation point.
pub struct Bell(AtomicU32);

impl Bell {
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// How often it has rung. Read this before looking for work.
    pub fn rings(&self) -> u32 {
        self.0.load(Ordering::Acquire)
    }

    pub fn ring(&self) {
        self.0.fetch_add(1, Ordering::Release);
        let wake = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: the pointer is to a live atomic.
        unsafe { libc::syscall(libc::SYS_futex, self.0.as_ptr(), wake, i32::MAX) };
    }

    /// Sleeps for up to `timeout`, unless it has rung since `rings`.
    pub fn wait(&self, rings: u32, timeout: Duration) {
        let timeout = libc::timespec {
            tv_sec: timeout.as_secs() as _,
            tv_nsec: timeout.subsec_nanos().into(),
        };
        let wait = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: the pointers are to a live atomic and a local.
        unsafe { libc::syscall(libc::SYS_futex, self.0.as_ptr(), wait, rings, &raw const timeout) };
    }
}

/// Waits for another thread: by spinning at first, then in ever longer sleeps.
pub struct Pause {
    spin: crossbeam_utils::Backoff,
    sleep: Duration,
}

impl Pause {
    pub fn new() -> Self {
        Self { spin: crossbeam_utils::Backoff::new(), sleep: Duration::from_micros(20) }
    }

    pub fn wait(&mut self) {
        if self.spin.is_completed() {
            Bell::new().wait(0, self.sleep);
            self.sleep = (self.sleep * 2).min(Duration::from_millis(2));
        } else {
            self.spin.snooze();
        }
    }
}
