//! One thread of another process, stopped by `ptrace`.

use std::io;

use libc::{c_long, pid_t, user_regs_struct};

/// The thread goes on when this is dropped.
pub struct Stopped {
    tid: pid_t,
    /// The signal that the thread was about to take, which it must still get.
    signal: i32,
    /// Whether the thread has stopped only because it was asked to.
    pub is_undisturbed: bool,
}

fn request(kind: u32, tid: pid_t, address: u64, data: u64) -> io::Result<()> {
    // SAFETY: where a request takes `data` for a pointer, the callers below pass a local of the right size.
    match unsafe {
        libc::syscall(libc::SYS_ptrace, c_long::from(kind), c_long::from(tid), address, data)
    } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

#[allow(clippy::unnecessary_cast, reason = "the type of a request differs between C libraries")]
impl Stopped {
    /// Stops thread `tid`. `None` if it has ended instead.
    pub fn stop(tid: u32) -> io::Result<Option<Self>> {
        let (tid, mut status) = (tid.cast_signed(), 0);
        match request(libc::PTRACE_SEIZE as u32, tid, 0, 0) {
            Err(cause) if cause.raw_os_error() == Some(libc::ESRCH) => return Ok(None),
            seized => seized?,
        }
        // This fails only if the thread is ending, which the wait shows.
        let _ = request(libc::PTRACE_INTERRUPT as u32, tid, 0, 0);
        // SAFETY: the pointer is to a local.
        if unsafe { libc::waitpid(tid, &raw mut status, libc::__WALL) } != tid
            || !libc::WIFSTOPPED(status)
        {
            return Ok(None);
        }
        let (signal, is_event) = (libc::WSTOPSIG(status), status >> 16 != 0);
        let is_undisturbed = is_event && signal == libc::SIGTRAP;
        Ok(Some(Self { tid, signal: if is_event { 0 } else { signal }, is_undisturbed }))
    }

    pub fn registers(&self) -> io::Result<user_regs_struct> {
        // SAFETY: the fields are all integers.
        let mut registers: user_regs_struct = unsafe { std::mem::zeroed() };
        request(
            libc::PTRACE_GETREGS as u32,
            self.tid,
            0,
            (&raw mut registers).expose_provenance() as u64,
        )?;
        Ok(registers)
    }

    pub fn set_registers(&self, registers: &user_regs_struct) -> io::Result<()> {
        request(
            libc::PTRACE_SETREGS as u32,
            self.tid,
            0,
            std::ptr::from_ref(registers).expose_provenance() as u64,
        )
    }

    /// Writes `bytes`, which are whole words, even to read-only memory.
    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        let mut words = (address..).step_by(8).zip(bytes.as_chunks().0);
        words.try_for_each(|(at, &word)| {
            request(libc::PTRACE_POKEDATA as u32, self.tid, at, u64::from_ne_bytes(word))
        })
    }

    /// The address of the thread's `struct rseq`, if it has one and the kernel says.
    pub fn restartable_sequences(&self) -> Option<u64> {
        const GET_RSEQ_CONFIGURATION: u32 = 0x420f;
        let mut address = 0u64;
        request(GET_RSEQ_CONFIGURATION, self.tid, 8, (&raw mut address).expose_provenance() as u64)
            .ok()?;
        (address != 0).then_some(address)
    }
}

impl Drop for Stopped {
    #[allow(clippy::unnecessary_cast, reason = "the type of a request differs between C libraries")]
    fn drop(&mut self) {
        let _ = request(libc::PTRACE_DETACH as u32, self.tid, 0, self.signal as u64);
    }
}
