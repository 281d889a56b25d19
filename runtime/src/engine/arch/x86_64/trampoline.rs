//! What stubs call.
//!
//! [`enter`] and [`exit`] stand in the middle of a function, where every register is live. Their
//! fast paths are `Recorder::enter` and `Recorder::exit` for the common case, in a few registers.
//! For anything else they give up *before changing any state*, and [`slow`] runs the Rust.
//!
//! A trampoline finds the function's key at `[rsp+8]`, and the sled's end at `[rsp+16]`. Its
//! frame is described as if the sled had called it, so backtraces pass through.

use std::arch::naked_asm;
use std::mem::offset_of;

use luge_format::checkpoint::Mishap;
use luge_format::record::{ENTER, EXIT};
use luge_format::sites::Role;
use luge_patcher::{Hook, Trampoline};

use super::{cpu, tls};
use crate::engine::session::{ACTIVE_OFFSET, SHARED, Shared};
use crate::engine::thread::{self, Counter, Frame, Thread, hooks};

/// What a sled with this role does while its function is recorded.
pub fn hook(role: Role, key: u32) -> Hook {
    let code = match role {
        Role::Gate { .. } => return Hook::Open,
        Role::Enter => enter,
        Role::Exit => exit,
        Role::Arguments => arguments,
        Role::Results => results,
        Role::PollEnter => poll_enter,
        Role::PollExit => poll_exit,
        Role::Cancel => cancel,
    };
    // SAFETY: this object is pinned before anything is patched. `enter` and `exit` keep every
    // register; the others serve sleds that are C calls.
    Hook::Call(unsafe { Trampoline::new(code) }, key)
}

/// A trampoline that runs `$fast` with the thread busy and its state in `rcx`.
///
/// `$fast` may use `rax`, `rdx`, `rsi` and `rdi`. It ends at `luge_done`, or jumps to `8f` to give
/// up. The key is at `[rsp+48]`.
macro_rules! trampoline {
    ($tag:expr, [$($fast:literal,)*], $($operands:tt)*) => {
        naked_asm!(
            ".macro luge_push registers:vararg",
            ".irp register, \\registers",
            "push \\register",
            ".cfi_adjust_cfa_offset 8",
            ".cfi_rel_offset \\register, 0",
            ".endr",
            ".endm",
            ".macro luge_pop registers:vararg",
            ".irp register, \\registers",
            "pop \\register",
            ".cfi_adjust_cfa_offset -8",
            ".cfi_restore \\register",
            ".endr",
            ".endm",
            ".macro luge_return",
            ".cfi_remember_state",
            "luge_pop rdi, rsi, rdx, rcx, rax",
            "ret 144",
            ".cfi_restore_state",
            ".endm",
            ".macro luge_done",
            "mov byte ptr [rcx + {busy}], 0",
            "luge_return",
            ".endm",

            ".p2align 6",
            ".cfi_startproc",
            ".cfi_def_cfa_offset 152",
            ".cfi_offset rip, -136",
            "luge_push rax, rcx, rdx, rsi, rdi",
            "mov rax, [rip + {shared} + {tls_offset}]",
            "test rax, rax",
            "jz 22f",
            "mov rcx, fs:[rax]",
            "cmp rcx, {unbuffered}",
            "jbe 23f",
            "2: cmp byte ptr [rcx + {busy}], 0",
            "jne 24f",
            "mov byte ptr [rcx + {busy}], 1",
            "mov rax, [rip + {shared} + {epoch}]",
            "cmp rax, [rcx + {seen_epoch}]",
            "jne 25f",
            $($fast,)*

            // The epoch is new. If that is because nothing records, there is nothing to save for.
            "25: cmp qword ptr [rip + {shared} + {active}], 0",
            "je 26f",
            "8: mov esi, [rsp + 48]",
            "or esi, {tag}",
            "call {slow}",
            "26: luge_done",
            // The thread-local word has no fixed offset, so only Rust can find it.
            "22: xor ecx, ecx",
            "mov esi, [rsp + 48]",
            "or esi, {tag}",
            "call {slow}",
            "luge_return",
            "23: mov rcx, rax",
            "call {attach}",
            "cmp rcx, {unbuffered}",
            "ja 2b",
            "luge_return",
            // A signal handler has interrupted the recorder.
            "24: inc qword ptr [rcx + {reentered}]",
            "luge_return",
            ".cfi_endproc",
            ".irp name, push, pop, return, done",
            ".purgem luge_\\name",
            ".endr",
            tag = const $tag,
            slow = sym slow,
            attach = sym tls::attach,
            shared = sym SHARED,
            tls_offset = const offset_of!(Shared, tls_offset),
            epoch = const offset_of!(Shared, epoch),
            active = const ACTIVE_OFFSET,
            unbuffered = const tls::UNBUFFERED,
            busy = const offset_of!(Thread, handshake.busy),
            seen_epoch = const offset_of!(Thread, epoch),
            reentered = const offset_of!(Thread, totals.mishaps) + 8 * Mishap::Reentered as usize,
            top = const offset_of!(Thread, top),
            frame = const size_of::<Frame>(),
            start = const offset_of!(Thread, frames) + offset_of!(Frame, start),
            child = const offset_of!(Thread, frames) + offset_of!(Frame, child),
            saved = const offset_of!(Thread, frames) + offset_of!(Frame, total_before),
            key = const offset_of!(Thread, frames) + offset_of!(Frame, key),
            values_end = const offset_of!(Thread, frames) + offset_of!(Frame, values_end),
            total = const offset_of!(Thread, totals.counters) + offset_of!(Counter, total),
            $($operands)*
        )
    };
}

#[unsafe(naked)]
unsafe extern "C" fn enter() {
    trampoline!(
        ENTER,
        [
            "mov rsi, [rcx + {top}]",
            "cmp rsi, {deepest}",
            "jae 8f",
            "mov eax, [rcx + rsi + {values_end}]",
            "add rsi, {frame}",
            "mov edi, [rsp + 48]",
            "mov [rcx + rsi + {values_end}], eax",
            "mov [rcx + rsi + {key}], edi",
            "mov rax, [rcx + rdi + {total}]",
            "mov [rcx + rsi + {saved}], rax",
            "mov qword ptr [rcx + rsi + {child}], 0",
            "rdtsc",
            "shl rdx, 32",
            "or rax, rdx",
            "mov [rcx + rsi + {start}], rax",
            "mov [rcx + {top}], rsi",
            "luge_done",
        ],
        deepest = const thread::DEEPEST,
    )
}

#[unsafe(naked)]
unsafe extern "C" fn exit() {
    trampoline!(
        EXIT,
        [
            "mov rsi, [rcx + {top}]",
            "mov edi, [rsp + 48]",
            "cmp edi, [rcx + rsi + {key}]",
            "jne 8f",
            "rdtsc",
            "shl rdx, 32",
            "or rdx, rax",
            // `rdx` is the duration from here on. Less than the callees' means a clock step.
            "sub rdx, [rcx + rsi + {start}]",
            "cmp rdx, [rcx + rsi + {child}]",
            "jl 8f",
            "cmp rdx, [rcx + {min_duration}]",
            "jae 4f",
            "cmp rsi, [rcx + {written}]",
            "jbe 4f",
            "3: inc qword ptr [rcx + rdi + {short}]",
            ".macro luge_count",
            "add [rcx + rsi + {child} - {frame}], rdx",
            "mov rax, [rcx + rsi + {saved}]",
            "add rax, rdx",
            "mov [rcx + rdi + {total}], rax",
            "sub rdx, [rcx + rsi + {child}]",
            "add [rcx + rdi + {own}], rdx",
            "sub rsi, {frame}",
            "mov [rcx + {top}], rsi",
            "luge_done",
            ".endm",
            "luge_count",
            // Store the call. r8: the block's length; r9: its checksum; r10: the last record's
            // time; r11: the last frame whose entry is written. There is always room for an exit.
            "4: luge_push r8, r9, r10, r11",
            ".macro luge_append",
            "mov [rcx + r8 + {payload}], rax",
            "crc32 r9, rax",
            "add r8d, 8",
            "cmp r8d, {payload_bytes}",
            "jae 7f",
            ".endm",
            "mov r8d, [rcx + {commit}]",
            "mov r9d, [rcx + {commit} + 4]",
            "mov r10, [rcx + {last}]",
            "mov r11, [rcx + {written}]",
            "cmp r11, rsi",
            "jae 6f",
            "5: add r11, {frame}",
            "mov rax, [rcx + r11 + {start}]",
            "sub rax, r10",
            "add r10, rax",
            "rol rax, 32",
            "test eax, eax",
            "jnz 7f",
            "mov edi, [rcx + r11 + {key}]",
            "lea rax, [rax + rdi + {enter}]",
            "luge_append",
            "mov edi, [rcx + r11 + {values_end} - {frame}]",
            "cmp edi, [rcx + r11 + {values_end}]",
            "jb 9f",
            "32: cmp r11, rsi",
            "jb 5b",
            "6: mov rax, [rcx + rsi + {start}]",
            "add rax, rdx",
            "sub rax, r10",
            "add r10, rax",
            "rol rax, 32",
            "test eax, eax",
            "jnz 7f",
            "mov edi, [rcx + rsi + {key}]",
            "lea rax, [rax + rdi + {tag}]",
            "luge_append",
            "shl r9, 32",
            "or r8, r9",
            "mov [rcx + {commit}], r8",
            "mov [rcx + {last}], r10",
            "lea rax, [rsi - {frame}]",
            "mov [rcx + {written}], rax",
            ".cfi_remember_state",
            "luge_pop r11, r10, r9, r8",
            "cmp rdx, [rcx + {min_duration}]",
            "jb 3b",
            "inc qword ptr [rcx + rdi + {long}]",
            "luge_count",
            ".cfi_restore_state",
            "9: mov rax, [rcx + rdi * 8 + {values}]",
            "luge_append",
            "inc edi",
            "cmp edi, [rcx + r11 + {values_end}]",
            "jb 9b",
            "jmp 32b",
            "7: luge_pop r11, r10, r9, r8",
            "jmp 8f",
            ".purgem luge_append",
            ".purgem luge_count",
        ],
        enter = const ENTER,
        min_duration = const offset_of!(Thread, min_duration),
        written = const offset_of!(Thread, written),
        values = const offset_of!(Thread, values),
        last = const offset_of!(Thread, block.last),
        commit = const offset_of!(Thread, block.commit),
        payload = const offset_of!(Thread, block.payload),
        payload_bytes = const thread::PAYLOAD_WORDS * 8,
        short = const offset_of!(Thread, totals.counters) + offset_of!(Counter, short),
        long = const offset_of!(Thread, totals.counters) + offset_of!(Counter, long),
        own = const offset_of!(Thread, totals.counters) + offset_of!(Counter, own),
    )
}

/// Calls [`hooks::event`] with the busy thread in `rcx`, or null, and the event in `esi`.
///
/// Keeps every register but `rax`, `rdx`, `rsi` and `rdi`. Vector state goes to the thread's own
/// area where there is one, as the stack may be a signal handler's small one.
#[unsafe(naked)]
unsafe extern "C" fn slow() {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_adjust_cfa_offset 8",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        ".irp register, rbx, rcx, r8, r9, r10, r11",
        "push \\register",
        ".endr",
        ".cfi_offset rbx, -24",
        "rdtsc",
        "shl rdx, 32",
        "lea r8, [rax + rdx]",
        "lea rbx, [rcx + {registers}]",
        "test rcx, rcx",
        "jnz 2f",
        "sub rsp, {area_bytes}",
        "and rsp, -64",
        "mov rbx, rsp",
        // `xrstor` faults unless the area's header began as zeros.
        ".irp word, 0, 1, 2, 3, 4, 5, 6, 7",
        "mov [rbx + 512 + 8 * \\word], rcx",
        ".endr",
        "2: and rsp, -16",
        "mov eax, {state}",
        "xor edx, edx",
        "xsave64 [rbx]",
        "mov rdi, rcx",
        "mov rdx, r8",
        "call {event}",
        "mov eax, {state}",
        "xor edx, edx",
        "xrstor64 [rbx]",
        "lea rsp, [rbp - 48]",
        ".irp register, r11, r10, r9, r8, rcx, rbx, rbp",
        "pop \\register",
        ".endr",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        registers = const offset_of!(Thread, registers),
        area_bytes = const cpu::SAVE_AREA_BYTES,
        state = const cpu::SAVED_STATE,
        event = sym hooks::event,
    )
}

/// Trampolines for sleds that are C calls. Each aligns the stack, and passes the key third.
macro_rules! c_trampolines {
    ($($name:ident),*) => {$(
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            naked_asm!(
                ".cfi_startproc",
                ".cfi_def_cfa_offset 152",
                ".cfi_offset rip, -136",
                "mov edx, [rsp + 8]",
                "push rbp",
                ".cfi_adjust_cfa_offset 8",
                ".cfi_rel_offset rbp, 0",
                "mov rbp, rsp",
                ".cfi_def_cfa_register rbp",
                "and rsp, -16",
                "call {hook}",
                "leave",
                ".cfi_def_cfa rsp, 152",
                ".cfi_restore rbp",
                "ret 144",
                ".cfi_endproc",
                hook = sym hooks::$name,
            )
        }
    )*};
}

c_trampolines!(arguments, results, poll_enter, poll_exit, cancel);
