//! Sends a stopped thread through the loader, so that the system call that it waits in goes on unharmed.
//!
//! Before a stop, this kernel has already set a thread back to the `svc` of a call that is to be made again, and has
//! hidden how the call ended; see `do_signal` in its `arch/arm64/kernel/signal.c`.

use libc::user_regs_struct;
use luge_analyzer::probes::Registers;
use zerocopy::IntoBytes;

use super::choice::Candidate;
use super::safe_point::Frame;
use super::waits::{self, Interruption};
use crate::Result;
use crate::attach::status::Status;
use crate::sys::loader::{BLOCKED_SIGNALS, LAST_CALL, MARK};
use crate::sys::ptrace::{Cause, Stopped};

/// The stack that the thread's own state takes while it is in the loader: the size of an `rt_sigframe`.
pub const SAVED_BYTES: u64 = 4688;
/// Where that structure has the flags of its alternate stack, its mask, its registers and its records.
const STACK_FLAGS_OFFSET: usize = 152;
const MASK_OFFSET: usize = 168;
const REGISTERS_OFFSET: usize = 312;
const RECORDS_OFFSET: usize = 592;
const FPSIMD_MAGIC: u32 = 0x4650_8001;
const SVE_MAGIC: u32 = 0x5356_4501;

/// Sets of registers, from the kernel's `linux/elf.h`.
const NT_ARM_SYSTEM_CALL: i32 = 0x404;
const NT_ARM_SVE: i32 = 0x405;
const NT_ARM_PAC_MASK: i32 = 0x406;
const NT_ARM_SSVE: i32 = 0x40b;
const NT_ARM_GCS: i32 = 0x410;
/// The set `NT_PRFPREG` has the 32 Neon registers, and then two for status and control.
const NEON_BYTES: usize = 512;
const SVE_HEADER_BYTES: usize = 16;

const SVC: u32 = 0xd400_0001;
/// The bits of the processor's state that say that an indirect branch has just been taken.
const BRANCH_TYPE: u64 = 3 << 10;
/// The register with the number of a system call.
const NUMBER: usize = 8;

/// A thread as its stop has found it.
pub struct Interrupted {
    registers: user_regs_struct,
    pub interruption: Interruption,
    /// Whether the thread has been set back to its wait by luge, and not by the kernel.
    is_set_back: bool,
    /// Whether the thread stands at the `svc` of its wait, and the kernel no longer knows that it was waiting.
    is_before_wait: bool,
    tid: u32,
    neon: [u8; NEON_BYTES + 16],
    /// The records of the vector registers in a signal's frame, if the thread can return through one.
    records: Option<Vec<u8>>,
    signature_bits: u64,
}

/// The first argument of the call that thread `tid` has just left. `/proc` shows it if told that the call goes on.
fn first_argument(thread: &Stopped, tid: u32, number: u64) -> Result<Option<u64>> {
    thread.write_set(NT_ARM_SYSTEM_CALL, (number as i32).as_bytes())?;
    let call = std::fs::read_to_string(format!("/proc/{tid}/syscall")).unwrap_or_default();
    thread.write_set(NT_ARM_SYSTEM_CALL, (-1i32).as_bytes())?;
    Ok(waits::numbers(&call).get(1).copied())
}

/// The first argument with which to repeat the call that the stop has made fail, as it does `epoll_wait`. A thread
/// that is returning from a signal handler looks the same, and then has another argument.
fn argument_to_repeat(thread: &Stopped, candidate: &Candidate, number: u64) -> Result<Option<u64>> {
    let is_epoll = |descriptor: u64| {
        let link = std::fs::read_link(format!("/proc/{}/fd/{descriptor}", candidate.tid));
        waits::is_epoll_wait(number.cast_signed())
            && link.is_ok_and(|it| it.as_os_str() == "anon_inode:[eventpoll]")
    };
    let was_seen = |argument: u64| waits::numbers(&candidate.call).starts_with(&[number, argument]);
    Ok(first_argument(thread, candidate.tid, number)?.filter(|&it| was_seen(it) || is_epoll(it)))
}

/// The length of a vector and the registers, if the set of that `kind` is in use.
fn scalable_registers(thread: &Stopped, kind: i32) -> Option<(u16, Vec<u8>)> {
    let mut bytes = vec![0; 16 << 10];
    thread.read_set(kind, &mut bytes).ok()?;
    let (vector_bytes, is_in_use) = (u16::from_ne_bytes([bytes[8], bytes[9]]), bytes[12] & 1 != 0);
    // There are 32 vectors, and 17 predicates with a bit for each byte of one.
    let len = usize::from(vector_bytes) / 8 * (32 * 8 + 17);
    let registers = bytes.get(SVE_HEADER_BYTES..SVE_HEADER_BYTES + len).filter(|_| is_in_use)?;
    Some((vector_bytes, registers.into()))
}

/// The records that give a thread its vector registers back; `None` in streaming mode, or if they are too long.
fn vector_records(thread: &Stopped, neon: &[u8]) -> Option<Vec<u8>> {
    let record = |magic: u32, head: &[u8], registers: &[u8]| {
        let len = (8 + head.len() + registers.len()).next_multiple_of(16);
        let mut bytes = [[magic, len as u32].as_bytes(), head, registers].concat();
        bytes.resize(len, 0);
        bytes
    };
    let mut records = record(FPSIMD_MAGIC, &neon[NEON_BYTES..][..8], &neon[..NEON_BYTES]);
    if let Some((vector_bytes, registers)) = scalable_registers(thread, NT_ARM_SVE) {
        records.extend(record(SVE_MAGIC, [vector_bytes, 0, 0, 0].as_bytes(), &registers));
    }
    // An empty record ends the list.
    records.extend([0; 16]);
    let fits = RECORDS_OFFSET + records.len() <= SAVED_BYTES as usize;
    (fits && scalable_registers(thread, NT_ARM_SSVE).is_none()).then_some(records)
}

impl Interrupted {
    /// Looks at the `thread`, and sees to it that the stop does not end its wait.
    pub fn inspect(
        thread: &mut Stopped,
        candidate: &Candidate,
        read: &dyn Fn(u64) -> Option<u64>,
    ) -> Result<Self> {
        let is_call_at = |address: u64| {
            read(address & !7).is_some_and(|pair| (pair >> (8 * (address & 4))) as u32 == SVC)
        };
        let mut registers = thread.registers()?;
        let (first_seen_at, mut number) = (registers.pc, registers.regs[NUMBER]);
        // The kernel goes on with these by `restart_syscall`, which keeps what is left of their timeouts. It puts
        // that number in the register only as the thread resumes.
        let has_timeout = [libc::SYS_nanosleep, libc::SYS_clock_nanosleep, libc::SYS_futex];
        if thread.cause == Cause::Asked
            && is_call_at(registers.pc)
            && has_timeout.contains(&number.cast_signed())
        {
            thread.run_to_system_call()?;
            if thread.cause == Cause::SystemCall {
                thread.finish_system_call()?;
            }
            registers = thread.registers()?;
            number = if registers.pc == first_seen_at { number } else { registers.regs[NUMBER] };
        }
        // A `close` has taken effect even if it fails.
        let has_failed = thread.cause == Cause::Asked
            && registers.regs[0].cast_signed() == -i64::from(libc::EINTR)
            && is_call_at(registers.pc.wrapping_sub(4))
            && number.cast_signed() != libc::SYS_close;
        let repeated =
            if has_failed { argument_to_repeat(thread, candidate, number)? } else { None };
        if let Some(argument) = repeated {
            (registers.regs[0], registers.pc) = (argument, registers.pc - 4);
            thread.set_registers(&registers)?;
        }
        let (mut neon, mut masks, mut shadow_stack) = ([0; _], [0u64; 2], [0u64; 3]);
        // The kernel would take the loader's return from a signal for an attack on a guarded control stack.
        let has_shadow_stack = thread.read_set(NT_ARM_GCS, shadow_stack.as_mut_bytes()).is_ok()
            && shadow_stack[0] & 1 != 0;
        thread.read_set(libc::NT_PRFPREG, &mut neon)?;
        // The set is missing where return addresses are never signed.
        let _ = thread.read_set(NT_ARM_PAC_MASK, masks.as_mut_bytes());
        let number = is_call_at(registers.pc).then_some(number.cast_signed());
        Ok(Self {
            registers,
            interruption: Interruption { number, second_argument: registers.regs[1] },
            is_set_back: repeated.is_some(),
            is_before_wait: repeated.is_some(),
            tid: candidate.tid,
            records: vector_records(thread, &neon).filter(|_| !has_shadow_stack),
            neon,
            signature_bits: masks[1],
        })
    }

    /// The innermost frame, if the loader can keep the thread's state.
    pub fn frame(&self) -> Option<Frame> {
        let user_regs_struct { regs, sp, pc, .. } = self.registers;
        let registers = Registers {
            instruction: pc,
            stack_pointer: sp,
            frame_pointer: regs[29],
            link: Some(regs[30]),
        };
        self.records.as_ref().map(|_| Frame { registers, signature_bits: self.signature_bits })
    }

    /// Gets the thread ready to go on as it was. A signal that has come meanwhile must end its wait, as it would have
    /// done. So the thread is taken into the kernel first, with that signal held back.
    pub fn release(&self, thread: &mut Stopped) -> Result {
        // Letting a thread go inside the kernel interrupts its call once more, so one that would fail for that stays outside.
        if !self.is_before_wait || (self.is_set_back && !has_signal_to_handle(self.tid)?) {
            return Ok(());
        }
        thread.run_to_system_call()?;
        if let Cause::Signal(_) = thread.cause {
            let own_mask = thread.signal_mask()?;
            // Only if this process is killed between these steps does the thread keep the wrong mask.
            thread.set_signal_mask(u64::MAX)?;
            let entered = thread.run_to_system_call();
            thread.set_signal_mask(own_mask)?;
            entered?;
        }
        Ok(())
    }

    /// A signal's frame, the return from which gives the thread its state and its `mask` back.
    fn signal_frame(&self, mask: u64) -> Vec<u8> {
        let user_regs_struct { mut regs, sp, pc, pstate } = self.registers;
        // Such a return makes the kernel forget what was left of a timeout, so the wait is begun again.
        if let Some(number) = self.interruption.number {
            regs[NUMBER] = number.cast_unsigned();
        }
        let mut frame = vec![0; RECORDS_OFFSET];
        let mut put =
            |offset: usize, bytes: &[u8]| frame[offset..][..bytes.len()].copy_from_slice(bytes);
        // The kernel refuses these flags in silence, and so keeps the thread's alternate stack.
        put(STACK_FLAGS_OFFSET, i32::MAX.as_bytes());
        put(MASK_OFFSET, mask.as_bytes());
        put(REGISTERS_OFFSET, &[regs.as_bytes(), [sp, pc, pstate].as_bytes()].concat());
        frame.extend(self.records.iter().flatten());
        frame
    }

    /// Has the thread run the loader at `address`. Each step leaves it able to go on, should this process die.
    pub fn send(&mut self, thread: &mut Stopped, address: u64) -> Result {
        self.is_before_wait = false;
        let (own_mask, found) = (thread.signal_mask()?, self.registers);
        let sp = (found.sp - SAVED_BYTES) & !15;
        thread.write(sp, &self.signal_frame(own_mask))?;
        thread.set_registers(&user_regs_struct {
            sp,
            pc: address,
            pstate: found.pstate & !BRANCH_TYPE,
            ..found
        })?;
        thread.set_signal_mask(BLOCKED_SIGNALS)?;
        loop {
            thread.run_to_system_call()?;
            if thread.cause != Cause::SystemCall {
                return Ok(());
            }
            let call = thread.registers()?.regs;
            if call[NUMBER].cast_signed() == LAST_CALL && call[1] == MARK {
                break;
            }
        }
        thread.finish_system_call()?;
        // A thread that was not waiting needs no more than the loader's own way back.
        if thread.cause != Cause::Asked || self.interruption.number.is_none() {
            return Ok(());
        }
        thread.write_set(libc::NT_PRFPREG, &self.neon)?;
        thread.set_signal_mask(own_mask)?;
        thread.set_registers(&found)?;
        self.is_before_wait = true;
        Ok(())
    }
}

/// Whether thread `tid` is about to run a signal handler.
fn has_signal_to_handle(tid: u32) -> Result<bool> {
    let status = Status::of(tid)?;
    let [own, shared, blocked, caught] = ["SigPnd", "ShdPnd", "SigBlk", "SigCgt"]
        .map(|name| u64::from_str_radix(status.field(name), 16).unwrap_or(0));
    Ok((own | shared) & !blocked & caught != 0)
}
