// The fast paths: the common case of each `Recorder` method, in a few registers and with no call.
// For anything else they give up before they have changed any state, and the Rust runs instead.
// `trampoline.rs` supplies the names in braces.
//
// A stub leaves the function's key at [rsp+8] and the sled's end at [rsp+16]. The frame is
// described as if the sled had called us, so that backtraces pass through.
//
// A plain sled stands in the middle of a function, where every register is live. The others are
// C calls, whose two arguments are kept at [rsp-8] and [rsp-16].
//
// The compiler's sleds are plain ones, of which a few also keep the flags. An import's paths are plain
// too, and are called by `import.s`, below a `SavedRegisters`. The frames of both are *exact*; see
// `luge_format::stack`. A probe's paths are called as an import's are, which makes both *diverted*, but take no values.
//
// On every path:   rcx  the thread, which is busy
//                  rsi  the offset of the innermost timed call's frame
//                  8f   gives up

// Saves registers, unless the sled is a C call.
.macro luge_save registers:vararg
  .if !{is_c_call}
    .irp register, \registers
      push \register
      .cfi_adjust_cfa_offset 8
      .cfi_rel_offset \register, 0
    .endr
  .endif
.endm

.macro luge_restore registers:vararg
  .if !{is_c_call}
    .irp register, \registers
      pop \register
      .cfi_adjust_cfa_offset -8
      .cfi_restore \register
    .endr
  .endif
.endm

// So many more registers are saved.
.macro luge_load_key register, registers=0
    mov \register, [rsp + 8 + {saved} + 8 * \registers]
.endm

// The stack pointer that a frame keeps, unless an import has jumped to the function.
.macro luge_load_stack register
  .if {is_diverted}
    mov \register, [rsp + {saved_stack}]
  .else
    lea \register, [rsp + {base} + {saved} - {is_compiled}]
  .endif
.endm

// Sets the carry flag if an import has jumped to the function, which has the compiler's sleds.
.macro luge_test_jumped_to register
    lea \register, [rip + {divert} + {divert_bytes} - 1]
    sub \register, [rsp + {base} + {saved}]
    cmp \register, {divert_bytes}
.endm

// The stack pointer that a frame keeps in any case: `stack_at_edge`. `half` is the low half of `whole`.
.macro luge_find_stack half, whole
  .if {is_compiled}
    luge_test_jumped_to \whole
    sbb \whole, \whole
    lea \half, [rsp + 8 * \whole + {base} + {saved} - 1]
  .else
    luge_load_stack \half
  .endif
.endm

// The last two arguments of a hook.
.macro luge_describe tag
    luge_load_key esi
    or esi, \tag | {is_import} * {of_import}
  .if {is_import}
    mov rdi, rsp
  .else
    luge_find_stack edi, rdi
  .endif
.endm

// LLVM forgets its running offset at `.cfi_restore_state`, so it is told how many more are saved.
.macro luge_restore_frame registers
    .cfi_restore_state
    .cfi_def_cfa_offset {base} + {saved} + 8 * \registers * (1 - {is_c_call})
.endm

.macro luge_return
    .cfi_remember_state
  .if {keeps_flags}
    pop rax
    .cfi_adjust_cfa_offset -8
    add al, 127
    sahf
  .endif
    luge_restore rdi, rsi, rdx, rcx, rax
  .if {is_diverted}
    ret
  .else
    ret 144
  .endif
    luge_restore_frame 0
.endm

.macro luge_done
    mov byte ptr [rcx + {busy}], 0
    luge_return
.endm

.macro luge_trampoline path
    .p2align 6
    .cfi_startproc
  .if !{is_diverted}
    .cfi_def_cfa_offset 152
    .cfi_offset rip, -136
  .endif
    luge_save rax, rcx, rdx, rsi, rdi
  .if {keeps_flags}
    lahf
    seto al
    push rax
    .cfi_adjust_cfa_offset 8
  .endif
  .if {is_compiled}
    fnstcw [rsp - 2]
    test byte ptr [rsp - 1], {own_mark} >> 8
    jnz 27f
  .endif
  .if {is_c_call}
    mov [rsp - 8], rdi
    mov [rsp - 16], rsi
  .endif
    mov rax, [rip + {shortcut}]
    test rax, rax
    jz 40f
21: mov rcx, fs:[rax]
    cmp rcx, {unbuffered}
    jbe 23f
2:  cmp byte ptr [rcx + {busy}], 0
    jne 24f
    mov byte ptr [rcx + {busy}], 1
    mov rax, [rip + {shared} + {epoch}]
    cmp rax, [rcx + {seen_epoch}]
    jne 25f
    mov rsi, [rcx + {top}]
    luge_\path

  .if {is_c_call}
25:
8:  mov byte ptr [rcx + {busy}], 0
22:
23:
24: mov rdi, [rsp - 8]
    mov rsi, [rsp - 16]
    mov rax, [rip + {hook}@GOTPCREL]
    jmp {as_c_call}
  .else
    .macro luge_slowly
      .ifc \path, enter
        luge_describe {enter_tag}
      .else
        luge_describe {exit_tag}
      .endif
      call {saving_everything}
    .endm
    // The epoch is new. If that is because nothing records, there is nothing to save for.
25: cmp byte ptr [rip + {shared} + {wants_events}], 0
    je 26f
8:  luge_slowly
26: luge_done
    // The thread-local word has no fixed offset, so only Rust can find it; or see `Shortcut`.
22: cmp byte ptr [rip + {shared} + {wants_events}], 0
    je 27f
    xor ecx, ecx
    luge_slowly
27: luge_return
23: mov rcx, rax
    call {attach}
    cmp rcx, {unbuffered}
    ja 2b
    luge_return
    // A signal handler has interrupted the recorder.
24: inc qword ptr [rcx + {reentered}]
    luge_return
    .purgem luge_slowly
  .endif

41: mov rax, [rip + {shared} + {tls_offset}]
    test rax, rax
    jnz 21b
    jmp 22b
40: cmp byte ptr [rip + {shortcut} + {has_plans}], 0
    je 22b
    luge_load_plan
    test esi, {queried}
    jz 42f
  .if {is_c_call}
    .ifc \path, enter
      luge_queue_poll {enter_tag}, {entry_now}, {batch}
    .endif
    .ifc \path, exit
      luge_queue_poll {exit_tag}, {exit_now}, (2*{batch})
    .endif
    mov rsi, [rsp - 16]
    mov rax, [rip + {query_hook}@GOTPCREL]
    jmp {as_c_call}
42: test esi, {recorded}
    jnz 41b
    luge_return
  .else
    .ifc \path, enter
      // The time of an entry tells how long its arguments take to evaluate.
      luge_queue {enter_tag}, ({entry_now}|{is_import}*{values_wanted}), {batch}, ({clock}|{values_wanted})
    .else
      // A batch is run at an entry if one comes, where it adds nothing to that call's time.
      luge_queue {exit_tag}, ({exit_now}|{is_import}*{values_wanted}), (2*{batch}), {clock}
    .endif
  .endif
    .cfi_endproc
.endm

// Leaves the function's plan in esi.
.macro luge_load_plan
    luge_load_key esi
    shr esi, {id_shift}
    lea rax, [rip + {plans}]
    movzx esi, byte ptr [rax + rsi]
.endm

// `Queue::push`, unless the event cannot wait or `most` are waiting. Then on to the recorder, if
// that wants it too. The clock is read if the plan has a bit of `timed`. Here rcx is the thread's `Queue`.
.macro luge_queue tag, now, most, timed
    mov rcx, [rip + {shared} + {tls_offset}]
    test rcx, rcx
    jz 45f
    mov rcx, fs:[rcx + 8]
    cmp rcx, {unbuffered}
    jbe 44f
    cmp byte ptr [rcx + {probing}], 0
    jne 47f
    mov byte ptr [rcx + {probing}], 1
    mov rdi, [rcx + {queued}]
    mov rax, rdi
    sub rax, [rcx + {taken}]
    add rax, [rcx + {hurry}]
    cmp rax, \most
    jae 46f
    xor eax, eax
    test esi, \now | \timed
    jz 43f
    test esi, \now
    jnz 46f
    rdtsc
    shl rdx, 32
    or rax, rdx
43: mov edx, edi
    and edx, {queue_mask}
    shl edx, 4
    mov [rcx + rdx + {queue} + 8], rax
    luge_load_key eax
    or eax, \tag
    mov [rcx + rdx + {queue}], eax
    luge_find_stack eax, rax
    mov [rcx + rdx + {queue} + 4], eax
    inc rdi
    mov [rcx + {queued}], rdi
    mov byte ptr [rcx + {probing}], 0
42: test esi, {recorded}
    jnz 41b
    luge_return
44: cmp rcx, {untraced}
    je 42b
    ja 48f
45: xor ecx, ecx
46: luge_describe \tag
    call {to_queries}
    luge_load_plan
    test rcx, rcx
    jz 42b
    mov byte ptr [rcx + {probing}], 0
    jmp 42b
    // The event is counted as lost to the queries that wanted it.
47: lea rcx, [rip + {query_losses} + {lost_by_reentry}]
    jmp 49f
48: lea rcx, [rip + {query_losses} + {lost_without_memory}]
49: luge_load_key eax
    shr eax, {id_shift}
    lea rdx, [rip + {wanted_by}]
    movzx eax, byte ptr [rdx + 2 * rax + \tag - {enter_tag}]
    lock inc qword ptr [rcx + 8 * rax]
    jmp 42b
.endm

// The same for a poll, whose future's `life` rdi leads to. For anything unusual, it goes on to the
// code that follows it. Here r8 is the count of queued events, r9 the `life`, and r10 the event.
.macro luge_queue_poll tag, now, most
    test esi, \now
    jnz 46f
    mov rcx, [rip + {shared} + {tls_offset}]
    test rcx, rcx
    jz 46f
    mov rcx, fs:[rcx + 8]
    cmp rcx, {unbuffered}
    jbe 46f
    cmp byte ptr [rcx + {probing}], 0
    jne 46f
    mov r9, [rdi]
  .if \tag == {exit_tag}
    test r9, r9
    jz 46f
  .endif
    mov byte ptr [rcx + {probing}], 1
    mov r8, [rcx + {queued}]
    mov rax, r8
    sub rax, [rcx + {taken}]
    add rax, [rcx + {hurry}]
    cmp rax, \most
    jae 45f
    rdtsc
    shl rdx, 32
    or rax, rdx
    mov edx, r8d
    and edx, {queue_mask}
    shl edx, 4
    mov [rcx + rdx + {queue} + 8], rax
    luge_load_key r10d
    or r10d, \tag | {of_poll}
  .if \tag == {exit_tag}
    test byte ptr [rsp - 16], 1
    jz 43f
    or r10d, {of_first_or_last_poll}
    inc r8
    mov eax, r8d
    and eax, {queue_mask}
    shl eax, 4
    mov qword ptr [rcx + rax + {queue}], 0
    mov [rcx + rax + {queue} + 8], r9
  .else
    test r9, r9
    jnz 43f
    or r10d, {of_first_or_last_poll}
    // A recording notes the birth itself.
    test esi, {recorded}
    jnz 43f
    bts rax, {not_recorded_bit}
    mov [rdi], rax
  .endif
43: mov [rcx + rdx + {queue}], r10d
    luge_load_stack eax
    mov [rcx + rdx + {queue} + 4], eax
    inc r8
    mov [rcx + {queued}], r8
    mov byte ptr [rcx + {probing}], 0
    jmp 42f
45: mov byte ptr [rcx + {probing}], 0
46:
.endm

.macro luge_nothing
.endm

// `Thread::context_of_call`, for a context that is known. Leaves its offset in edi.
// `luge_find_context_rarely` must follow, out of line.
.macro luge_find_context
    mov edx, [rcx + {position}]
60: shl rdx, 32
    luge_load_key eax
    or rdx, rax
    xor eax, eax
    crc32 rax, rdx
61: and eax, [rcx + {index_mask}]
    mov rdi, [rcx + {index_start}]
    mov edi, [rdi + rax]
    cmp rdx, [rcx + rdi + {node_tag}]
    jne 62f
    mov edi, [rcx + rdi + {node_position}]
.endm

.macro luge_find_context_rarely
62: add eax, 4
    test edi, edi
    jnz 61b
    cmp byte ptr [rcx + {is_tree_full}], 0
    je 8f
    shr rdx, 32
    cmp edx, {by_function}
    mov edx, {by_function}
    jne 60b
    jmp 8f
.endm

// `Recorder::enter`, and for a poll `enter_poll`. Here rsi is the offset of the innermost frame of all.
.macro luge_enter
    add rsi, [rcx + {counted}]
    cmp rsi, [rcx + {deepest}]
    jae 8f
  .if {is_c_call}
    mov r8, rdi
  .endif
    // `luge_format::stack::is_above`.
  .if {is_compiled}
    luge_test_jumped_to rax
    jb 8f
    luge_load_stack eax
    sub eax, [rcx + rsi + {stack}]
    jns 50f
  .else
    test byte ptr [rcx + rsi + {stack}], 1
    jnz 50f
  .endif
51:
  .if {is_import}
    mov edx, [rcx + rsi + {values_end}]
    mov rdi, [rsp + {saved_layout}]
    cmp edx, [rdi + {layout_room}]
    jae 8f
  .endif
    luge_find_context
  .if !({is_import} || {is_c_call})
    mov rax, [rcx + rdi + {node_counted}]
    cmp rax, [rcx + rdi + {node_counted_until}]
    .if {is_compiled}
      jae 64f
      luge_enter_counted
    .else
      jb 63f
    .endif
64: mov rax, [rcx + rdi + {node_timed}]
    cmp rax, [rcx + rdi + {node_review_at}]
    jae 8f
  .endif
    cmp rsi, [rcx + {top}]
    jne 8f
    // The clock comes early: the processor does what follows a read of it while it waits.
    rdtsc
    shl rdx, 32
    or rax, rdx
    cmp rax, [rcx + {deadline}]
    jae 8f
    // `Recorder::pass_time`.
    mov rdx, rax
    sub rdx, [rcx + {last_event}]
    cmp rdx, [rcx + {long_gap}]
    jae 8f
    mov [rcx + {last_event}], rax
    inc qword ptr [rcx + rdi + {node_timed}]
    mov rdi, [rcx + rdi + {node_position}]
    mov [rcx + rsi + {start} + {frame}], rax
    mov rax, [rcx + {position}]
    mov [rcx + {position}], rdi
    mov [rcx + rsi + {caller} + {frame}], rax
    mov eax, eax
    add [rcx + rax + {node_own}], rdx
    add rsi, {frame}
    mov edx, [rcx + rsi + {values_end} - {frame}]
  .if {is_import}
    mov rdi, [rsp + {saved_layout}]
    luge_take_arguments
  .endif
    mov rax, [rcx + rsi + {start}]
    mov [rcx + rsi + {values_end}], edx
    luge_load_key edi
    mov [rcx + rsi + {key}], edi
    luge_load_stack edx
    mov [rcx + rsi + {stack}], edx
    neg rdi
    mov rdx, [rcx + rdi + {total}]
    mov [rcx + rsi + {total_before}], rdx
    mov qword ptr [rcx + rsi + {child}], 0
    luge_load_key edx
    crc32 rdx, rax
    mov [rcx + rsi + {seal}], edx
    mov [rcx + {top}], rsi
  .if {is_c_call}
    cmp qword ptr [r8], 0
    jne 3f
    cmp rax, [rcx + {started}]
    cmovb rax, [rcx + {started}]
    mov [r8], rax
    inc qword ptr [rcx + rdi + {fates} + {short}]
3:
  .endif
    luge_done

  .if {is_import}
    luge_take_large rdi, rdx
  .endif
    luge_find_context_rarely
  .if !({is_import} || {is_c_call} || {is_compiled})
63: luge_enter_counted
  .endif
  .if {is_compiled}
50: test byte ptr [rcx + rsi + {stack}], 1
    jz 51b
  .else
50: luge_load_stack eax
    sub eax, [rcx + rsi + {stack}]
    cmp eax, 2 * (1 - {is_diverted})
    jl 51b
  .endif
    jmp 8f
.endm

// `Recorder::enter_counted`. rdi: the context. rax: its count.
.macro luge_enter_counted
    inc rax
    mov [rcx + rdi + {node_counted}], rax
    inc qword ptr [rcx + {counted_calls}]
    mov eax, [rcx + {position}]
    mov [rcx + rsi + {caller} + {frame}], eax
    mov [rcx + rsi + {key} + {frame}], edx
    luge_load_stack eax
    mov [rcx + rsi + {stack} + {frame}], eax
    inc eax
    mov [rcx + rsi + {caller} + {frame} + 4], eax
    add qword ptr [rcx + {counted}], {frame}
    mov [rcx + {position}], edi
    luge_done
.endm

// `Recorder::exit_counted`. rdx: the size of the counted calls' frames.
.macro luge_exit_counted
    add rsi, rdx
    luge_load_key edi
    cmp edi, [rcx + rsi + {key}]
    jne 8f
    luge_load_stack eax
    cmp eax, [rcx + rsi + {stack}]
  .if {is_compiled} || {is_diverted}
    jne 8f
  .else
    je 67f
    luge_match_distance 67f
  .endif
67: mov eax, [rcx + rsi + {caller}]
    mov [rcx + {position}], eax
    sub rdx, {frame}
    mov [rcx + {counted}], rdx
    luge_done
.endm

// `ExitDistances::contains`, for the key in edi. Goes on at `matched` with that key, or else gives up.
.macro luge_match_distance matched
    shr edi, {id_shift}
    lea rax, [rip + {exit_distances}]
    mov rdi, [rax + 8 * rdi]
39: movsx eax, di
    lea eax, [rsp + 8 * rax + {base} + {saved}]
    cmp eax, [rcx + rsi + {stack}]
    jne 30f
    luge_load_key edi
    jmp \matched
30: shr rdi, 16
    jnz 39b
    jmp 8f
.endm

// Puts the value that `source` describes at word `at` of the values, and moves that on. So many more
// registers are saved. `luge_take_large` must follow, out of line.
.macro luge_take source, at, registers
    mov eax, [\source + {source_offset}]
    mov rax, [rsp + rax + 8 * \registers]
    and rax, [\source + {source_mask}]
    test rax, [\source + {source_large}]
    jnz 53f
    shl rax, 16
    or rax, [\source + {source_small_head}]
54: mov [rcx + \at * 8 + {values}], rax
    inc \at
.endm

.macro luge_take_large source, at
53: push [\source + {source_head}]
    .cfi_adjust_cfa_offset 8
    pop [rcx + \at * 8 + {values}]
    .cfi_adjust_cfa_offset -8
    inc \at
    xor rax, [\source + {source_sign}]
    sub rax, [\source + {source_sign}]
    jmp 54b
.endm

// Puts the arguments of the import that rdi describes from word rdx on. There is always at least one.
.macro luge_take_arguments
    add rdi, {layout_arguments}
52: luge_take rdi, rdx, 0
    add rdi, {source_bytes}
    cmp byte ptr [rdi + {source_head}], 0
    jne 52b
.endm

// `Recorder::exit`, and for a poll `exit_poll`.
//
// rdi: the key. rdx: the duration. For a poll, [rsp-8] is the future's address, [rsp-16] its
// `PollEnd` and [rsp-24] its birth. If it is ready, [rsp-32] is its age. If not, that word is its task, and
// [rsp-40] is the head of its suspension's record, or zero.
.macro luge_exit
    mov rdx, [rcx + {counted}]
    test rdx, rdx
  .if {is_compiled}
    jz 66f
    luge_exit_counted
66:
  .elseif {is_import} || {is_c_call}
    jnz 8f
  .else
    jnz 65f
  .endif
  .if {is_c_call}
    mov r8, [rdi]
    xor eax, eax
    cmp r8, [rcx + {started}]
    cmovl r8, rax
    mov [rsp - 24], r8
  .endif
    luge_load_key edi
    cmp edi, [rcx + rsi + {key}]
    jne 8f
    rdtsc
    shl rdx, 32
    or rdx, rax
  .if {is_c_call}
    mov r9, rdx
  .endif
    luge_load_stack eax
    cmp eax, [rcx + rsi + {stack}]
  .if {is_compiled} || {is_diverted}
    jne 8f
  .else
    jne 36f
  .endif
37: mov rax, rdx
    sub rax, [rcx + {last_event}]
    cmp rax, [rcx + {long_gap}]
    jae 8f
    sub rdx, [rcx + rsi + {start}]
    // Less than the callees took means that the clock stepped back.
    cmp rdx, [rcx + rsi + {child}]
    jl 8f
  .if {is_c_call}
    mov qword ptr [rsp - 40], 0
    test byte ptr [rsp - 16], 1
    jnz 33f
    luge_suspension
    mov eax, [rcx + rsi + {values_end}]
    cmp eax, [rcx + rsi + {values_end} - {frame}]
    jne 4f
34:
  .endif
  .if {is_import}
    // Most are stored, and short.
    cmp rdx, [rcx + {least_stored_import}]
    jb 57f
  .else
    cmp rdx, [rcx + {min_duration}]
    jae 4f
    cmp rsi, [rcx + {written}]
    jbe 4f
3:  luge_count {short}
  .endif

4:  cmp rdx, [rcx + {least_checked}]
    jae 8f
  .if {is_import}
    cmp rsi, [rcx + {written}]
    jbe 8f
    mov rdi, [rsp + {saved_layout}]
    mov eax, [rcx + rsi + {values_end}]
    cmp eax, [rdi + {layout_room} + 4]
    jae 8f
  .endif
    luge_store
    cmp rdx, [rcx + {min_duration}]
  .if {is_import}
    jae 58f
3:  luge_count {short}
57: cmp rsi, [rcx + {written}]
    ja 3b
    jmp 8f
58:
  .else
    jb 3b
  .endif
    luge_count {long}
    luge_store_rarely

  .if !({is_compiled} || {is_diverted})
36: luge_match_distance 37b
  .endif
  .if !({is_compiled} || {is_import} || {is_c_call})
65: luge_exit_counted
  .endif

  .if {is_c_call}
33: test r8, r8
    jz 8f
    sub r9, r8
    jb 8f
    cmp r9, [rcx + {least_checked}]
    jae 8f
    mov [rsp - 32], r9
    cmp r9, [rcx + {min_duration}]
    jae 4b
    // The end of a future is stored if its suspensions are.
    cmp r8, [rcx + rsi + {start}]
    je 34b
    cmp byte ptr [rcx + {stores_waits}], 0
    jne 4b
    jmp 34b
  .endif
.endm

// `Recorder::suspension`, for a table that is known. Goes on at 4f if there is a suspension.
.macro luge_suspension
    mov rax, [rsp - 16]
    shl rax, 16
    jz 59f
    cmp byte ptr [rcx + {stores_waits}], 0
    je 59f
    mov r10, [rsp - 8]
    cmp qword ptr [r10], {untraced_future}
    je 8f
    shr rax, 16
    mov r10, [rax + {waker_table}]
    mov r11d, r10d
    shr r11d, {table_shift}
    and r11d, {known_slots} - 1
    lea r9, [rip + {known_tables}]
    xor r10, [r9 + 8 * r11]
    cmp r10, 1
    ja 8f
    mov rax, [rax + {waker_data}]
    mov [rsp - 32], rax
    movzx eax, word ptr [rsp - 10]
    or eax, [rcx + {await_number}]
    lea eax, [r10 + 2 * rax]
    shl rax, 32
    or rax, {suspension_tag}
    mov [rsp - 40], rax
    jmp 4f
59:
.endm

// Counts the call in that field of its counter, adds its time to its context, its function and its
// caller, and pops it. Counters lie below the thread, so the key is negated.
.macro luge_count field
    mov rax, [rcx + rsi + {start}]
    add rax, rdx
    sub rax, [rcx + {last_event}]
    add [rcx + {last_event}], rax
    mov edi, [rcx + {position}]
    add [rcx + rdi + {node_own}], rax
    add [rcx + rdi + {node_time_since_review}], rdx
    mov rax, [rcx + rsi + {caller}]
    mov [rcx + {position}], rax
    luge_load_key edi
    neg rdi
    inc qword ptr [rcx + rdi + \field]
    add [rcx + rsi + {child} - {frame}], rdx
    mov rax, [rcx + rsi + {total_before}]
    add rax, rdx
    mov [rcx + rdi + {total}], rax
    sub rdx, [rcx + rsi + {child}]
    add [rcx + rdi + {own}], rdx
    sub rsi, {frame}
    mov [rcx + {top}], rsi
    mov dword ptr [rcx + rsi + {seal} + {frame}], 0
  .if {is_c_call}
    mov qword ptr [rcx + {await_number}], 0
    test byte ptr [rsp - 16], 1
    jnz 35f
    luge_done
35: mov rax, [rsp - 32]
    add [rcx + rdi + {ended} + {total}], rax
    // One more in `short` if that borrows, and in `long` if not.
    cmp rax, [rcx + {min_duration}]
    setb al
    movzx eax, al
    add [rcx + rdi + {ended} + {short}], rax
    xor eax, 1
    add [rcx + rdi + {ended} + {long}], rax
  .endif
    luge_done
.endm

// Writes a word past the end of the block's payload, which only the commit makes part of it.
.macro luge_put word, at=0
    mov [rcx + r8 + {payload} + 8 * \at], \word
    crc32 r9, \word
.endm

// Gives up unless an entry, a suspension, a future, an exit and one more word fit.
.macro luge_need_room
    cmp r8d, {payload_bytes} - 48 - 24 * {is_c_call}
    jae 7f
.endm

// Turns the time in rax into a record's delta, and makes it the last.
.macro luge_delta
    sub rax, r10
    add r10, rax
    rol rax, 32
    test eax, eax
    jnz 7f
.endm

// Stores the entries above r11, of which there is at least one.
.macro luge_store_entries
5:  luge_need_room
    add r11, {frame}
    mov rax, [rcx + r11 + {start}]
    luge_delta
    mov edi, [rcx + r11 + {key}]
    lea rax, [rax + rdi + {enter_tag}]
    luge_put rax
    add r8d, 8
    mov eax, [rcx + r11 + {values_end} - {frame}]
    cmp eax, [rcx + r11 + {values_end}]
    jb 9f
32: cmp r11, rsi
    jb 5b
.endm

// Stores the unwritten entries with their values, and then the exit.
//
// r8: the payload's length. r9: its checksum. r10: the last record's time. r11: the last frame
// whose entry is written.
.macro luge_store
    luge_save r8, r9, r10, r11
  .if {is_import}
    // The result joins the arguments, whose end is kept in case the block is full.
    mov [rsp + 32 + {saved_spare}], eax
    cmp byte ptr [rdi + {layout_result} + {source_head}], 0
    je 55f
    mov r8d, eax
    add rdi, {layout_result}
    luge_take rdi, r8, 4
    mov [rcx + rsi + {values_end}], r8d
55:
  .endif
    mov r8d, [rcx + {commit}]
    mov r9d, [rcx + {commit} + 4]
    mov r10, [rcx + {last}]
    mov r11, [rcx + {written}]
  .if {is_import}
    // Most imports' callers are written, and what is left needs no loop over frames.
    lea rax, [r11 + {frame}]
    cmp rax, rsi
    jne 5f
    mov eax, [rcx + rsi + {values_end}]
    sub eax, [rcx + r11 + {values_end}]
    jz 5f
    lea eax, [r8 + rax * 8]
    cmp eax, {payload_bytes} - 48
    jae 7f
    mov rax, [rcx + rsi + {start}]
    luge_delta
    luge_load_key edi, 4
    lea rax, [rax + rdi + {enter_tag}]
    luge_put rax
    mov r11d, [rcx + r11 + {values_end}]
56: mov rax, [rcx + r11 * 8 + {values}]
    add r8d, 8
    luge_put rax
    inc r11d
    cmp r11d, [rcx + rsi + {values_end}]
    jb 56b
    add r8d, 8
  .else
    cmp r11, rsi
    jae 31f
    luge_store_entries
  .endif
6:
  .if {is_c_call}
    mov rax, [rsp - 40]
    test rax, rax
    jz 68f
    luge_put rax
    mov rax, [rsp - 32]
    luge_put rax, 1
    add r8d, 16
68: mov eax, [rsp - 16]
    and eax, 1
    shl rax, 32
    lea rax, [rax + rdi + {future_tag}]
    luge_put rax
    mov rax, [rsp - 8]
    luge_put rax, 1
    mov rax, [rsp - 24]
    luge_put rax, 2
  .endif
    mov rax, [rcx + rsi + {start}]
    add rax, rdx
    luge_delta
    lea rax, [rax + rdi + {exit_tag}]
    luge_put rax, (3*{is_c_call})
    shl r9, 32
    lea r8, [r8 + r9 + 8 + 24 * {is_c_call}]
    mov [rcx + {commit}], r8
    mov [rcx + {last}], r10
    lea rax, [rsi - {frame}]
    mov [rcx + {written}], rax
    .cfi_remember_state
    luge_restore r11, r10, r9, r8
.endm

// The branches of `luge_store` that are out of its straight line.
.macro luge_store_rarely
    luge_restore_frame 4
  .if {is_import}
    luge_take_large rdi, r8
    luge_store_entries
    jmp 6b
  .endif
31: luge_need_room
    jmp 6b
9:  mov edi, [rcx + r11 + {values_end}]
    sub edi, eax
    lea edi, [r8 + rdi * 8]
    cmp edi, {payload_bytes} - 48 - 16 * {is_c_call}
    jae 7f
38: mov rdi, [rcx + rax * 8 + {values}]
    luge_put rdi
    add r8d, 8
    inc eax
    cmp eax, [rcx + r11 + {values_end}]
    jb 38b
    mov edi, [rcx + r11 + {key}]
    jmp 32b
7:
  .if {is_import}
    mov eax, [rsp + 32 + {saved_spare}]
    mov [rcx + rsi + {values_end}], eax
  .endif
    luge_restore r11, r10, r9, r8
    jmp 8f
.endm

// `Recorder::wake`. The registers are those of `luge_store`, and rdx is the time.
.macro luge_wake
    rdtsc
    shl rdx, 32
    or rdx, rax
    mov r8d, [rcx + {commit}]
    mov r9d, [rcx + {commit} + 4]
    mov r10, [rcx + {last}]
    mov r11, [rcx + {written}]
    cmp r11, rsi
    jae 31f
    luge_store_entries
6:  mov eax, {wake_tag}
    luge_put rax
    luge_put rdx, 1
    mov rax, [rsp - 8]
    luge_put rax, 2
    mov rax, [rsp - 16]
    luge_put rax, 3
    shl r9, 32
    lea r8, [r8 + r9 + 32]
    mov [rcx + {commit}], r8
    mov [rcx + {last}], r10
    mov [rcx + {written}], rsi
    inc qword ptr [rcx + {wakes}]
    .cfi_remember_state
    luge_done
    luge_store_rarely
.endm

.macro luge_note_await
    mov [rcx + {await_number}], rdi
    luge_done
.endm

// `Recorder::attach`, for values of one word, and for text and bytes that need no cut. There is always at least one.
//
// rdi: the next value. r8: how many are left. r9: the next record's head. rdx: the next free word.
.macro luge_values head
    luge_load_key eax
    cmp eax, [rcx + rsi + {key}]
    jne 8f
    cmp rsi, [rcx + {written}]
    jbe 8f
    mov r8, [rsp - 16]
    mov edx, [rcx + rsi + {values_end}]
    mov r9, \head
    // The Rust path asks for room for the longest value, before each one.
52: lea rax, [rdx + r8 * 2 + {max_value_words} - 2]
    cmp rax, [rcx + {value_words}]
    ja 8f
    sub eax, [rcx + rsi + {values_end} - {frame}]
    cmp eax, {call_value_words}
    ja 8f
3:  mov rax, [rdi]
    cmp rax, {last_word_type}
    ja 54f
    shl eax, 8
    or rax, r9
    mov [rcx + rdx * 8 + {values}], rax
    mov rax, [rdi + 8]
    mov [rcx + rdx * 8 + {values} + 8], rax
    add edx, 2
    add rdi, {value_bytes}
    add r9, {next_head}
    dec r8
    jg 3b
53: mov [rcx + rsi + {values_end}], edx
    luge_done

    // r10: how many bytes are left. r11: the next of them.
54: lea r10, [rax - {text_type}]
    cmp r10, {bytes_type} - {text_type}
    ja 8f
    mov r10, [rdi + 16]
    cmp r10, {max_value_bytes}
    ja 8f
    // The head has a length of 8 so far.
    lea r11, [r10 - 8]
    shl r11, 32
    add r11, r9
    shl eax, 8
    or rax, r11
    mov r11, [rdi + 8]
55: mov [rcx + rdx * 8 + {values}], rax
    inc edx
    cmp r10, 8
    jb 56f
    mov rax, [r11]
    add r11, 8
    sub r10, 8
    jmp 55b
56: xor eax, eax
    test r10, r10
    jz 58f
57: shl rax, 8
    mov al, [r11 + r10 - 1]
    dec r10
    jnz 57b
    jmp 55b
58: add rdi, {value_bytes}
    add r9, {next_head}
    dec r8
    jg 52b
    jmp 53b
.endm

.macro luge_arguments
    sub qword ptr [rcx + {arguments_left}], 1
    jb 39f
    luge_values {argument_head}
    // Now and then, Rust charges the budget for the time since the entry.
39: rdtsc
    mov [rcx + {arguments_passed_at}], eax
    mov [rcx + {arguments_passed_at} + 4], edx
    mov qword ptr [rcx + {arguments_left}], 0
.endm

.macro luge_results
    luge_values {result_head}
.endm

// This file is read once for each trampoline, and all may land in one object.
.macro luge_forget_macros
  .irp name, save, restore, load_key, return, done, trampoline, nothing, enter, exit, count, put
    .purgem luge_\name
  .endr
  .irp name, restore_frame, need_room, delta, store, store_rarely, values, arguments, results
    .purgem luge_\name
  .endr
  .irp name, load_plan, queue, load_stack, describe, take, take_large, take_arguments, store_entries
    .purgem luge_\name
  .endr
  .irp name, queue_poll, test_jumped_to, find_stack, find_context, find_context_rarely, enter_counted
    .purgem luge_\name
  .endr
  .irp name, exit_counted, match_distance, suspension, wake, note_await
    .purgem luge_\name
  .endr
.endm
