// The shortest way to count a call, for the compiler's sleds. It does what `luge_enter_counted` and
// `luge_exit_counted` do in `trampoline.s`, and goes on to that file's trampoline for anything else.
// `counting.rs` supplies the names in braces.
//
// At a function's entry and at its `ret`, the flags and the red zone are free. So a stub only stores
// the function's key 24 bytes below the sled's stack pointer, and registers are kept below that. The
// stub of an entry calls this code, and the stub of a `ret` jumps to it.
//
// rsp + {edge}: the sled's stack pointer. r11: the thread. At an entry, r10: the offset of the innermost
// frame, and later that of a node.

    .p2align 6
    .cfi_startproc
    // The frame is described as the traced function's own, so that backtraces pass through.
    .cfi_def_cfa_offset {edge} + 8
    mov [rsp + {edge} - 32], r11
    mov [rsp + {edge} - 40], rax
    cmp qword ptr [rip + {shortcut}], 0
    je 9f
    // This gives the shortcut's offset again, but in a program the linker makes it a constant. Every address
    // below depends on it, so one load less saves a sixth of the cost. The offset is fixed, so in a library
    // the call only loads it.
    lea rax, [rip + luge_thread_{tls_id}@TLSDESC]
    call [rax + luge_thread_{tls_id}@TLSCALL]
    mov r11, fs:[rax]
    cmp r11, {unbuffered}
    jbe 9f
  .if {is_entry}
    cmp byte ptr fs:[rax + {may_be_marked}], 0
    jne 9f
  .endif
    cmp byte ptr [r11 + {busy}], 0
    jne 9f
    mov byte ptr [r11 + {busy}], 1
    mov byte ptr [r11 + {is_counting}], 1
    mov rax, [rip + {shared} + {epoch}]
    cmp rax, [r11 + {seen_epoch}]
    jne 8f

  .if {is_entry}
    mov [rsp + {edge} - 48], r10
    mov r10, [r11 + {top}]
    add r10, [r11 + {counted}]
    cmp r10, [r11 + {deepest}]
    jae 7f
    // The new frame is not in use until `counted` has grown.
    lea eax, [rsp + {edge}]
    mov [r11 + r10 + {frame} + {counted_edge}], eax
    dec eax
    mov [r11 + r10 + {frame} + {stack}], eax
    // `luge_format::stack::is_above`.
    sub eax, [r11 + r10 + {stack}]
    jns 5f
2:  mov eax, [r11 + {position}]
    mov [r11 + r10 + {frame} + {caller}], eax
    mov eax, [rsp + {edge} - 24]
    mov [r11 + r10 + {frame} + {key}], eax
    // Look in the caller's `Node::recent_callees`.
    mov r10d, eax
    shr r10d, {key_to_callee_shift}
    and r10d, {callee_mask}
    add r10d, [r11 + {position}]
    mov r10d, [r11 + r10 + {node_recent_callees}]
    cmp eax, [r11 + r10 + {node_tag}]
    jne 6f
3:  mov rax, [r11 + r10 + {node_counted}]
    cmp rax, [r11 + r10 + {node_counted_until}]
    jae 7f
    mov [r11 + {position}], r10d
    inc qword ptr [r11 + {counted_calls}]
    add qword ptr [r11 + {counted}], {frame}
    inc rax
    mov [r11 + r10 + {node_counted}], rax
    mov r10, [rsp + {edge} - 48]
  .else
    mov rax, [r11 + {top}]
    add rax, [r11 + {counted}]
    // Only the frame of a counted call at this very edge matches; see `Frame::caller`.
    cmp esp, [r11 + rax + {counted_edge}]
    jne 8f
    mov eax, [r11 + rax + {caller}]
    mov [r11 + {position}], eax
    sub qword ptr [r11 + {counted}], {frame}
  .endif

    mov byte ptr [r11 + {is_counting}], 0
    mov byte ptr [r11 + {busy}], 0
    mov rax, [rsp + {edge} - 40]
    mov r11, [rsp + {edge} - 32]
    ret

  .if {is_entry}
5:  test byte ptr [r11 + r10 + {stack}], 1
    jz 2b
    jmp 7f
    // `Thread::find_context`. rax: the tag. rcx: the slot.
6:  mov [rsp + {edge} - 56], rcx
    mov ecx, [r11 + {position}]
    shl rcx, 32
    or rax, rcx
    xor ecx, ecx
    crc32 rcx, rax
4:  and ecx, [r11 + {index_mask}]
    mov r10, [r11 + {index_start}]
    mov r10d, [r10 + rcx]
    test r10d, r10d
    jz 22f
    add ecx, 4
    cmp rax, [r11 + r10 + {node_tag}]
    jne 4b
    mov r10d, [r11 + r10 + {node_position}]
    shr eax, {key_to_callee_shift}
    and eax, {callee_mask}
    add eax, [r11 + {position}]
    mov [r11 + rax + {node_recent_callees}], r10d
    mov rcx, [rsp + {edge} - 56]
    jmp 3b
22: mov rcx, [rsp + {edge} - 56]
7:  mov r10, [rsp + {edge} - 48]
  .endif

8:  mov byte ptr [r11 + {is_counting}], 0
    mov byte ptr [r11 + {busy}], 0
    // Make the frame that an ordinary stub would have, with this code in the place of the sled.
9:  lea rax, [rip + 24f]
    mov [rsp + {edge} - 64], rax
    mov rax, [rsp + {edge} - 40]
    mov r11, [rsp + {edge} - 32]
    lea rsp, [rsp + {edge} - 128]
    .cfi_def_cfa_offset 136
    push [rsp + 128 - 64]
    .cfi_def_cfa_offset 144
    push [rsp + 136 - 24]
    .cfi_def_cfa_offset 152
    call {trampoline}
    // The trampoline leaves the sled's stack pointer. A stub's return address is still just below that.
    .cfi_def_cfa_offset 8
  .if {is_entry}
    lea rsp, [rsp - {edge}]
    .cfi_def_cfa_offset {edge} + 8
  .endif
    ret
    .cfi_def_cfa_offset 8
    int3
24: int3
    .cfi_endproc
