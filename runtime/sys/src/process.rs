//! Facts from the kernel and the C library about this process and its threads.

use core::ffi::{CStr, c_void};
use core::marker::PhantomData;
use core::ops::Range;

use crate::errno::Errno;

/// Proof that the caller is the only thread of a child that has just been forked.
#[derive(Clone, Copy)]
pub struct OnlyThread(PhantomData<*const ()>);

impl OnlyThread {
    /// # Safety
    /// The caller is a child's fork handler, and does not keep the proof beyond its return. Whatever
    /// state another thread held, or a signal interrupted, is not used again by that holder.
    pub unsafe fn assume() -> Self {
        Self(PhantomData)
    }
}

/// The process's id.
pub fn id() -> u32 {
    // SAFETY: the call takes no arguments.
    unsafe { libc::getpid() }.cast_unsigned()
}

/// The kernel's id for the calling thread.
pub fn thread_id() -> u32 {
    // SAFETY: the call takes no arguments.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// The C library's handle for the calling thread. A forked child's thread keeps the handle of its parent's.
pub fn thread_handle() -> usize {
    // SAFETY: the call takes no arguments.
    unsafe { libc::pthread_self() as usize }
}

/// The calling thread's name, padded with zeros.
pub fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name
}

/// Whether a thread of this process is certain never to run again.
pub fn has_thread_ended(thread_id: u32) -> bool {
    // SAFETY: signal 0 is not sent; it only asks whether the thread exists.
    let found = unsafe { libc::syscall(libc::SYS_tgkill, id(), thread_id, 0) };
    found != 0 && Errno::last() == Errno(libc::ESRCH)
}

/// Whether no process has this id, not even a zombie.
pub fn has_ended(id: u32) -> bool {
    // SAFETY: signal 0 is not sent; it only asks whether the process exists.
    let found = unsafe { libc::kill(id.cast_signed().max(1), 0) };
    found != 0 && Errno::last() == Errno(libc::ESRCH)
}

/// Whether the parent is in an outer pid namespace, and so knows this process by another id.
pub fn is_parent_outside_namespace() -> bool {
    // SAFETY: the call takes no pointers.
    unsafe { libc::getppid() == 0 }
}

/// The size that Rust gives a thread's stack. The C library's default is larger.
pub const THREAD_STACK_BYTES: usize = 2 << 20;

/// Estimates the addresses of the calling thread's stack. The C library knows the exact range, but allocates
/// and takes locks to report it.
pub fn stack_range(is_main_thread: bool) -> Range<usize> {
    /// The kernel maps nothing within twice this below the main thread's stack.
    const MAIN_STACK_BYTES: usize = 64 << 20;
    // The kernel puts the random bytes at the top of the main thread's stack, and the C library puts any
    // other thread's descriptor at the top of its own.
    let (top, bytes) = match is_main_thread {
        true => (auxiliary_value(libc::AT_RANDOM), MAIN_STACK_BYTES),
        false => (thread_handle(), THREAD_STACK_BYTES),
    };
    top.saturating_sub(bytes)..top
}

fn auxiliary_value(key: libc::c_ulong) -> usize {
    // SAFETY: the call only reads the auxiliary vector.
    unsafe { libc::getauxval(key) as usize }
}

/// Whether the program runs with rights that whoever set its environment may lack.
pub fn is_privileged() -> bool {
    auxiliary_value(libc::AT_SECURE) != 0
}

/// Whether a dynamic loader started the program.
pub fn has_loader() -> bool {
    auxiliary_value(libc::AT_BASE) != 0
}

/// The user whose rights the process has.
pub fn effective_user() -> u32 {
    // SAFETY: the call takes no arguments.
    unsafe { libc::geteuid() }
}

/// The program's path, as it was given to `exec`.
pub fn program_path() -> &'static [u8] {
    match auxiliary_value(libc::AT_EXECFN) {
        0 => b"",
        // SAFETY: that entry of the auxiliary vector leads to a C string that stays.
        path => unsafe { CStr::from_ptr(path as *const libc::c_char) }.to_bytes(),
    }
}

/// The host's name, which is put in `room`.
pub fn host_name_in(room: &mut [u8; 256]) -> &[u8] {
    // SAFETY: the length is that of the array, less one.
    unsafe { libc::gethostname(room.as_mut_ptr().cast(), room.len() - 1) };
    CStr::from_bytes_until_nul(room).unwrap_or_default().to_bytes()
}

/// The host's name.
#[cfg(feature = "std")]
pub fn host_name() -> String {
    String::from_utf8_lossy(host_name_in(&mut [0; 256])).into()
}

/// A nonzero id that is unique across processes and machines. Where the kernel gives no random bits, `time`
/// and the process's id keep ids apart.
pub fn unique_id(time: u64) -> u64 {
    let mut random = 0u64;
    // SAFETY: the pointer is to eight bytes.
    unsafe { libc::syscall(libc::SYS_getrandom, &raw mut random, 8, libc::GRND_NONBLOCK) };
    (random ^ time ^ u64::from(id()) << 40).max(1)
}

/// Keeps the library that holds `address` loaded for good, if one does. The library's constructors must have
/// started.
pub fn pin_library_at(address: usize) {
    // SAFETY: zeros are a valid description, and the pointers are to locals and to the loader's own
    // C string. `dladdr` only compares its address, and `RTLD_NOLOAD` loads nothing.
    unsafe {
        let [mut own, mut program]: [libc::Dl_info; 2] = core::mem::zeroed();
        libc::dladdr(auxiliary_value(libc::AT_PHDR) as _, &raw mut program);
        if libc::dladdr(address as _, &raw mut own) != 0 && own.dli_fbase != program.dli_fbase {
            libc::dlopen(own.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
        }
    }
}

/// Registers `handler` to run at `exit`.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler takes no arguments. The C library runs it before it unloads this object.
    unsafe { libc::atexit(handler) };
}

/// Registers `handler` to run at `exit`, and to receive the exit status. Pin the object that holds `handler`
/// first, with [`pin_library_at`].
#[cfg(target_env = "gnu")]
pub fn at_exit_with_status(handler: extern "C" fn(libc::c_int, *mut c_void)) {
    unsafe extern "C" {
        fn on_exit(
            handler: extern "C" fn(libc::c_int, *mut c_void),
            data: *mut c_void,
        ) -> libc::c_int;
    }
    // SAFETY: the handler is never unloaded, and its data is null.
    unsafe { on_exit(handler, core::ptr::null_mut()) };
}

/// Registers fork handlers. The handlers that were registered first run last before a fork, and first after
/// it.
pub fn at_fork(
    before: extern "C" fn(),
    in_parent: extern "C" fn(),
    in_child: Option<unsafe extern "C" fn()>,
) {
    // SAFETY: the handlers take no arguments. The C library drops them if this object is unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), in_child) };
}

/// A pthread key, whose destructor runs in each exiting thread that has set the key.
#[derive(Clone, Copy)]
pub struct ThreadExitKey(pub libc::pthread_key_t);

impl ThreadExitKey {
    /// Creates a key. Pin the object that holds `destructor` first, with [`pin_library_at`].
    pub fn new(destructor: extern "C" fn(*mut c_void)) -> Result<Self, Errno> {
        let mut key = 0;
        // SAFETY: the pointer is to a local, and the destructor is safe for any value.
        match unsafe { libc::pthread_key_create(&raw mut key, Some(destructor)) } {
            0 => Ok(Self(key)),
            errno => Err(Errno(errno)),
        }
    }

    /// Arranges for the destructor to be called with `value` when the calling thread exits. `value` must not
    /// be zero.
    pub fn set(self, value: usize) {
        // SAFETY: the C library only stores the value, and refuses a key that is not valid.
        unsafe { libc::pthread_setspecific(self.0, value as *const c_void) };
    }
}
