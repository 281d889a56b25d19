//! Passes sleds with every register of x86-64 set.

use std::arch::naked_asm;

/// The general registers but `rsp`, the flags, the red zone, and what `xsave` stores.
#[derive(Clone, PartialEq)]
#[repr(C, align(64))]
pub struct State {
    general: [u64; 16],
    red_zone: [u64; 16],
    extended: [u8; 4096],
}

// XRay's three kinds of sled. The tail call is conditional, as LLVM once left them. Only that needs the
// flags, which come and go in the word above the return address.
std::arch::global_asm!(
    ".macro sled kind, bytes:vararg",
    r"2: .byte \bytes",
    r#".pushsection xray_instr_map,"aR",@progbits"#,
    r".quad 2b - ., edged - .; .byte \kind, 0, 2; .zero 13; .popsection",
    ".endm",
    ".globl edged; .type edged, @function; edged:",
    "sled 0, 0xeb, 9, 0x66, 0x0f, 0x1f, 0x84, 0, 0, 2, 0, 0",
    "push qword ptr [rsp + 8]; popfq",
    "sled 2, 0xeb, 9, 0x66, 0x0f, 0x1f, 0x84, 0, 0, 2, 0, 0",
    "jz 3f; pushfq; pop qword ptr [rsp + 8]",
    "sled 1, 0xc3, 0x2e, 0x66, 0x0f, 0x1f, 0x84, 0, 0, 2, 0, 0",
    "3: pushfq; pop qword ptr [rsp + 8]; ret",
    ".size edged, . - edged",
);

#[unsafe(naked)]
unsafe extern "C" fn through_sleds(before: &State, after: &mut State) {
    naked_asm!(
        ".irp register, rbx, rbp, r12, r13, r14, r15, rsi",
        r"push \register",
        ".endr",
        "mov eax, 0xe7; xor edx, edx; xrstor64 [rdi + 256]",
        "push [rdi + 120]; popfq",
        ".irp word, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
        r"mov rax, [rdi + 128 + 8 * \word]; mov [rsp - 128 + 8 * \word], rax",
        ".endr",
        ".set offset_in_state, 0",
        ".irp register, rax,rbx,rcx,rdx,rsi,rbp,r8,r9,r10,r11,r12,r13,r14,r15,rdi",
        r"mov \register, qword ptr [rdi + offset_in_state]; .set offset_in_state, offset_in_state + 8",
        ".endr",
        "lea rsp, [rsp - 128]; pushfq; call edged; popfq",
        "xchg rdi, [rsp + 128]; pushfq; pop [rdi + 120]; xchg rdi, [rsp + 128]; lea rsp, [rsp + 128]",
        ".irp role, 0, 1",
        "2: .byte 0x48, 0x0f, 0x1f, 0x44, 0, 0",
        r#".pushsection .rodata; 4: .asciz "registers"; .popsection"#,
        r#".pushsection luge_sites2,"aR",@progbits; .balign 4"#,
        r".long 2b - ., 4b - ., 4b - ., \role; .popsection",
        ".endr",
        "xchg rdi, [rsp]",
        ".set offset_in_state, 0",
        ".irp register, rax,rbx,rcx,rdx,rsi,rbp,r8,r9,r10,r11,r12,r13,r14,r15",
        r"mov qword ptr [rdi + offset_in_state], \register; .set offset_in_state, offset_in_state + 8",
        ".endr",
        ".irp word, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
        r"mov rax, [rsp - 128 + 8 * \word]; mov [rdi + 128 + 8 * \word], rax",
        ".endr",
        "pop qword ptr [rdi + 112]",
        "mov eax, 0xe7; xor edx, edx; xsave64 [rdi + 256]",
        ".irp register, r15, r14, r13, r12, rbp, rbx",
        r"pop \register",
        ".endr",
        "ret",
    )
}

/// A state with a pattern in every vector and mask register that this processor has.
pub fn patterned() -> State {
    let mut state = State { general: [0; 16], red_zone: [0; 16], extended: [0; 4096] };
    let enabled = unsafe { std::arch::x86_64::_xgetbv(0) } & 0xe7;
    unsafe { std::arch::x86_64::_xsave64(state.extended.as_mut_ptr(), enabled) };
    state.extended[512] = enabled as u8 & !1 | state.extended[512] & 1;
    #[allow(unused_unsafe)]
    let part = |part| unsafe { std::arch::x86_64::__cpuid_count(0xd, part) };
    let parts = (2..8).filter(|it| enabled >> it & 1 != 0).map(part).map(|it| it.ebx..it.ebx + it.eax);
    for at in parts.flatten().chain(160..416) {
        state.extended[at as usize] = (at % 251) as u8 + 1;
    }
    for (at, word) in state.general[..15].iter_mut().chain(&mut state.red_zone).enumerate() {
        *word = 0x9e37_79b9_7f4a_7c15_u64.wrapping_mul(at as u64 + 1);
    }
    state
}

pub fn check(before: &mut State, round: u64) {
    // Carry, parity, adjust, zero, sign and overflow, in all their mixes.
    before.general[15] = 0x202 | round & 0x8d5;
    let mut after = before.clone();
    (after.general, after.red_zone) = Default::default();
    after.extended[160..416].fill(0);
    unsafe { through_sleds(before, &mut after) };
    // Which parts are marked as in use is the processor's business.
    after.extended[512] = before.extended[512];
    assert_eq!((after.general, after.red_zone), (before.general, before.red_zone), "round {round}");
    assert!(after.extended == before.extended, "vector registers in round {round}");
}
