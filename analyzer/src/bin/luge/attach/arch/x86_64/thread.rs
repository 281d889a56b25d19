//! Sends a stopped thread through the loader, so that the system call that it waits in goes on unharmed.

use libc::user_regs_struct;
use luge_analyzer::probes::Registers;
use zerocopy::IntoBytes;

use super::choice::Candidate;
use super::safe_point::Frame;
use super::waits::Interruption;
use crate::Result;
use crate::sys::loader::{BLOCKED_SIGNALS, LAST_CALL, MARK};
use crate::sys::ptrace::{Cause, Stopped};

/// The stack that the thread's own state takes while it is in the loader.
pub const SAVED_BYTES: u64 = 4 << 10;
const RED_ZONE_BYTES: u64 = 128;

/// The results with which the kernel marks a call that is to be made again.
const RESTART_SYS: i64 = -512;
const RESTART_NO_INTERRUPT: i64 = -513;
const RESTART_WITHOUT_HANDLER: i64 = -514;
const RESTART_BLOCK: i64 = -516;
const SYSCALL_BYTES: u64 = 2;

/// A thread as its stop has found it.
pub struct Interrupted {
    registers: user_regs_struct,
    pub interruption: Interruption,
}

impl Interrupted {
    /// Looks at the `thread`, and sees to it that the stop does not end its wait.
    pub fn inspect(
        thread: &mut Stopped,
        _: &Candidate,
        _: &dyn Fn(u64) -> Option<u64>,
    ) -> Result<Self> {
        let mut registers = thread.registers()?;
        let (number, result) = (registers.orig_rax.cast_signed(), registers.rax.cast_signed());
        let has_failed = number >= 0 && result == -i64::from(libc::EINTR);
        // A few calls, such as `epoll_wait`, fail so after any stop. A `close` has taken effect all the same.
        if has_failed && number != libc::SYS_close {
            registers.rax = RESTART_WITHOUT_HANDLER.cast_unsigned();
            thread.set_registers(&registers)?;
        }
        let number = (has_failed || (number >= 0 && is_restarted(result))).then_some(number);
        Ok(Self {
            registers,
            interruption: Interruption { number, second_argument: registers.rsi },
        })
    }

    /// The innermost frame, if the loader can keep the thread's state.
    pub fn frame(&self) -> Option<Frame> {
        let user_regs_struct { rip, rsp, rbp, .. } = self.registers;
        let registers =
            Registers { instruction: rip, stack_pointer: rsp, frame_pointer: rbp, link: None };
        Some(Frame { registers, signature_bits: 0 })
    }

    /// Gets the thread ready to go on as it was. The kernel does all that is needed here.
    pub fn release(&self, _: &mut Stopped) -> Result {
        Ok(())
    }

    /// Has the thread run the loader at `address`. Each step leaves it able to go on unharmed, should this process die.
    pub fn send(&mut self, thread: &mut Stopped, address: u64) -> Result {
        let mut registers = self.registers;
        rewind(&mut registers);
        let pushed = [registers.rip, thread.signal_mask()?];
        registers.rsp -= RED_ZONE_BYTES + size_of_val(&pushed) as u64;
        thread.write(registers.rsp, pushed.as_bytes())?;
        thread.set_registers(&user_regs_struct { rip: address, ..registers })?;
        thread.set_signal_mask(BLOCKED_SIGNALS)?;
        put_back(thread, &self.registers)
    }
}

/// Follows `thread` to the loader's end, and gives it the `registers` of its first stop. The kernel then decides
/// whether a signal that has come meanwhile ends the thread's wait, which the loader's own way back cannot do.
fn put_back(thread: &mut Stopped, registers: &user_regs_struct) -> Result {
    let own_mask = loop {
        thread.run_to_system_call()?;
        if thread.cause != Cause::SystemCall {
            return Ok(());
        }
        let call = thread.registers()?;
        if call.orig_rax.cast_signed() == LAST_CALL && call.rsi == MARK {
            break call.rdi;
        }
    };
    thread.finish_system_call()?;
    if thread.cause == Cause::Asked {
        thread.set_signal_mask(own_mask)?;
        thread.set_registers(registers)?;
    }
    Ok(())
}

fn is_restarted(result: i64) -> bool {
    matches!(result, RESTART_SYS | RESTART_NO_INTERRUPT | RESTART_WITHOUT_HANDLER | RESTART_BLOCK)
}

/// Does what the kernel would do on resuming the thread: sets it back to make an interrupted call again.
fn rewind(registers: &mut user_regs_struct) {
    let result = registers.rax.cast_signed();
    if registers.orig_rax.cast_signed() >= 0 && is_restarted(result) {
        registers.rax = if result == RESTART_BLOCK {
            libc::SYS_restart_syscall as u64
        } else {
            registers.orig_rax
        };
        registers.rip -= SYSCALL_BYTES;
    }
    registers.orig_rax = u64::MAX;
}
