//! One thread of another process, stopped by `ptrace`.

use std::io;

use libc::{c_long, pid_t, user_regs_struct};

const GET_SIGNAL_MASK: u32 = 0x420a;
const SET_SIGNAL_MASK: u32 = 0x420b;
const SYSTEM_CALL_TRAP: i32 = libc::SIGTRAP | 0x80;

/// Why a thread has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Asked,
    SystemCall,
    /// The thread was about to take this signal, which it must still get.
    Signal(i32),
    /// Such as a stop of the whole process.
    Other,
    Ended,
}

/// The thread goes on when this is dropped.
pub struct Stopped {
    tid: pid_t,
    pub cause: Cause,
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
        let tid = tid.cast_signed();
        match request(libc::PTRACE_SEIZE as u32, tid, 0, libc::PTRACE_O_TRACESYSGOOD as u64) {
            Err(cause) if cause.raw_os_error() == Some(libc::ESRCH) => return Ok(None),
            seized => seized?,
        }
        // This fails only if the thread is ending, which the wait shows.
        let _ = request(libc::PTRACE_INTERRUPT as u32, tid, 0, 0);
        let mut thread = Self { tid, cause: Cause::Other };
        thread.wait();
        Ok((thread.cause != Cause::Ended).then_some(thread))
    }

    fn due_signal(&self) -> u64 {
        if let Cause::Signal(signal) = self.cause { signal as u64 } else { 0 }
    }

    fn wait(&mut self) {
        let mut status = 0;
        // SAFETY: the pointer is to a local.
        let waited = unsafe { libc::waitpid(self.tid, &raw mut status, libc::__WALL) };
        let (signal, is_event) = (libc::WSTOPSIG(status), status >> 16 != 0);
        self.cause = match signal {
            _ if waited != self.tid || !libc::WIFSTOPPED(status) => Cause::Ended,
            libc::SIGTRAP if is_event => Cause::Asked,
            _ if is_event => Cause::Other,
            SYSTEM_CALL_TRAP => Cause::SystemCall,
            signal => Cause::Signal(signal),
        };
    }

    /// Lets the thread run until it enters or leaves a system call, or stops for another cause. It gets any signal that
    /// it was about to take.
    pub fn run_to_system_call(&mut self) -> io::Result<()> {
        request(libc::PTRACE_SYSCALL as u32, self.tid, 0, self.due_signal())?;
        self.wait();
        Ok(())
    }

    /// Lets the thread finish its system call, and stops it where the kernel then looks for signals.
    pub fn finish_system_call(&mut self) -> io::Result<()> {
        request(libc::PTRACE_INTERRUPT as u32, self.tid, 0, 0)?;
        request(libc::PTRACE_CONT as u32, self.tid, 0, 0)?;
        self.wait();
        Ok(())
    }

    /// The signals that the thread blocks. In a call such as `ppoll`, Linux 5.1 and later give those from before it.
    pub fn signal_mask(&self) -> io::Result<u64> {
        let mut mask = 0u64;
        request(GET_SIGNAL_MASK, self.tid, 8, (&raw mut mask).expose_provenance() as u64)?;
        Ok(mask)
    }

    pub fn set_signal_mask(&self, mask: u64) -> io::Result<()> {
        request(SET_SIGNAL_MASK, self.tid, 8, (&raw const mask).expose_provenance() as u64)
    }

    /// Fills `bytes` with the set of registers of that `NT_` `kind`, and returns how many there were.
    pub fn read_set(&self, kind: i32, bytes: &mut [u8]) -> io::Result<usize> {
        let mut buffer = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        let address = (&raw mut buffer).expose_provenance() as u64;
        request(libc::PTRACE_GETREGSET as u32, self.tid, kind as u64, address)?;
        Ok(buffer.iov_len)
    }

    pub fn write_set(&self, kind: i32, bytes: &[u8]) -> io::Result<()> {
        let mut buffer =
            libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        let address = (&raw mut buffer).expose_provenance() as u64;
        request(libc::PTRACE_SETREGSET as u32, self.tid, kind as u64, address)
    }

    pub fn registers(&self) -> io::Result<user_regs_struct> {
        let mut bytes = [0; size_of::<user_regs_struct>()];
        self.read_set(libc::NT_PRSTATUS, &mut bytes)?;
        // SAFETY: the fields are all 64-bit integers.
        Ok(unsafe { std::mem::transmute::<[u8; _], user_regs_struct>(bytes) })
    }

    pub fn set_registers(&self, registers: &user_regs_struct) -> io::Result<()> {
        // SAFETY: as above.
        let bytes: [u8; size_of::<user_regs_struct>()] = unsafe { std::mem::transmute(*registers) };
        self.write_set(libc::NT_PRSTATUS, &bytes)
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
        let _ = request(libc::PTRACE_DETACH as u32, self.tid, 0, self.due_signal());
    }
}
