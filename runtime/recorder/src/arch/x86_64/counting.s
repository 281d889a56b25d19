// The shortest way to count a call, for the compiler's sleds. It does what `luge_enter_counted` and
// `luge_exit_counted` do in `trampoline.s`, and goes on to that file's trampoline for anything else.
// `counting.rs` supplies the names in braces.
//
// At a function's entry and at its `ret`, the flags and the red zone are free. So a stub only stores
// the function's key 16 bytes below the sled's stack pointer, and registers are kept below that. The
// stub of an entry calls this code, and the stub of a `ret` jumps to it.
//
// rsp + {edge}: the sled's stack pointer. r11: the thread. r10: the offset of the innermost frame,
// and later that of a node.

    .p2align 6
    .cfi_startproc
    // The frame is described as the traced function's own, so that backtraces pass through.
    .cfi_def_cfa_offset {edge} + 8
    mov [rsp + {edge} - 24], r11
    mov [rsp + {edge} - 32], r10
    mov r10, [rip + {shortcut}]
    test r10, r10
    jz 9f
    mov r11, fs:[r10]
    cmp r11, {unbuffered}
    jbe 9f
  .if {is_entry}
    cmp byte ptr fs:[r10 + {may_be_marked}], 0
    jne 9f
  .endif
    cmp byte ptr [r11 + {busy}], 0
    jne 9f
    mov byte ptr [r11 + {busy}], 1
    mov byte ptr [r11 + {is_counting}], 1
    mov r10, [rip + {shared} + {epoch}]
    cmp r10, [r11 + {seen_epoch}]
    jne 8f
    mov r10, [r11 + {top}]
    add r10, [r11 + {counted}]

  .if {is_entry}
    mov [rsp + {edge} - 40], rax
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
    shl rax, 32
    or rax, [rsp + {edge} - 16]
    mov [r11 + r10 + {frame} + {key}], eax
    // `Thread::find_context`.
    xor r10d, r10d
    crc32 r10, rax
    and r10d, [r11 + {index_mask}]
    add r10, [r11 + {index_start}]
    mov r10d, [r10]
    cmp rax, [r11 + r10 + {node_tag}]
    jne 6f
    // A branch lets the processor go on before it knows that the call is not folded.
3:  cmp r10d, [r11 + r10 + {node_position}]
    jne 25f
23: mov rax, [r11 + r10 + {node_counted}]
    cmp rax, [r11 + r10 + {node_counted_until}]
    jae 7f
    mov [r11 + {position}], r10d
    inc qword ptr [r11 + {counted_calls}]
    add qword ptr [r11 + {counted}], {frame}
    inc rax
    mov [r11 + r10 + {node_counted}], rax
    mov rax, [rsp + {edge} - 40]
  .else
    // Only the frame of a counted call at this very edge matches; see `Frame::caller`.
    cmp esp, [r11 + r10 + {counted_edge}]
    jne 8f
    mov r10d, [r11 + r10 + {caller}]
    mov [r11 + {position}], r10d
    sub qword ptr [r11 + {counted}], {frame}
  .endif

    mov byte ptr [r11 + {is_counting}], 0
    mov byte ptr [r11 + {busy}], 0
    mov r10, [rsp + {edge} - 32]
    mov r11, [rsp + {edge} - 24]
    ret

  .if {is_entry}
5:  test byte ptr [r11 + r10 + {stack}], 1
    jz 2b
    jmp 7f
25: mov r10d, [r11 + r10 + {node_position}]
    jmp 23b
    // The first slot has another node. rcx: the slot.
6:  mov [rsp + {edge} - 48], rcx
    xor ecx, ecx
    crc32 rcx, rax
4:  test r10d, r10d
    jz 22f
    add ecx, 4
    and ecx, [r11 + {index_mask}]
    mov r10, [r11 + {index_start}]
    mov r10d, [r10 + rcx]
    cmp rax, [r11 + r10 + {node_tag}]
    jne 4b
    mov rcx, [rsp + {edge} - 48]
    jmp 3b
22: mov rcx, [rsp + {edge} - 48]
7:  mov rax, [rsp + {edge} - 40]
  .endif

8:  mov byte ptr [r11 + {is_counting}], 0
    mov byte ptr [r11 + {busy}], 0
    // Make the frame that an ordinary stub would have, with this code in the place of the sled.
9:  lea r10, [rip + 24f]
    mov [rsp + {edge} - 56], r10
    mov r10, [rsp + {edge} - 32]
    mov r11, [rsp + {edge} - 24]
    lea rsp, [rsp + {edge} - 128]
    .cfi_def_cfa_offset 136
    push [rsp + 128 - 56]
    .cfi_def_cfa_offset 144
    push [rsp + 136 - 16]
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
