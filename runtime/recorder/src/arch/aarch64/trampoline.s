// The fast paths: the common case of an entry and of an exit, in a few registers and with no call.
// For anything else they give up before they have changed any state, and the Rust runs instead. Values and
// polls always go to Rust. `trampoline.rs` supplies the names in braces, and `frame.s` describes the frame.
//
// The frames of the compiler's sleds, of imports and of probes are *exact*; see `luge_format::stack`.
//
// The only ordered stores are the commit, and the one that ends being busy. A capture waits for the latter or checks
// a checksum. The sampler, the budget and the writer of trees read single words of a running thread, in any order.
//
// On every path:   x0  the thread, which is busy       x4   the page of its label
//                  w1  the function's key              x5   the page of its tree's head
//                  w2  the call's stack pointer        x16  the innermost call's frame
//                  8f  gives up

    .arch_extension crc

.macro luge_load register, symbol, offset=0, instruction=ldr
    adrp x9, \symbol + \offset
    \instruction \register, [x9, :lo12:\symbol + \offset]
.endm

// `cpu::ticks`. Uses x9.
.macro luge_read_clock register
    luge_load x9, {shared}, {tick_shift}
    mrs \register, cntvct_el0
    lsl \register, \register, x9
.endm

.macro luge_add_one temporary, base, offset
    ldr \temporary, [\base, \offset]
    add \temporary, \temporary, 1
    str \temporary, [\base, \offset]
.endm

.macro luge_done
    stlrb wzr, [x0]
    luge_return
.endm

// Leaves the function's plan in w3.
.macro luge_load_plan key
    adrp x9, {plans}
    add x9, x9, :lo12:{plans}
    add x9, x9, \key, lsr {id_shift}
    ldrb w3, [x9]
.endm

.macro luge_test_plan bits
    mov w9, \bits
    tst w3, w9
.endm

// Passes the event to `hook`. x0 is null, or has a save area at `registers`. Keeps x0, w1 and w2.
.macro luge_call_rust hook, tag, registers
  .if {is_compiled}
    luge_step_below_import
  .endif
  .if {is_import}
    mov x3, sp
  .else
    mov w3, w2
  .endif
    add w1, w1, \tag | {is_import} * {of_import}
    luge_read_clock x2
    mov x4, \registers
    add x4, x0, x4
    cmp x0, 0
    csel x4, x4, xzr, ne
    luge_address x5, \hook
    luge_call {to_rust}
    luge_load_site
.endm

.macro luge_trampoline path, tag
    luge_open_frame
    luge_load x9, {shortcut}
  .if {is_compiled}
    cbz x9, 28f
    mrs x10, tpidr_el0
    add x3, x10, x9
    ldr x3, [x3, {mark}]
    cbnz x3, 28f
  .else
    cbz x9, 40f
    mrs x10, tpidr_el0
  .endif
21: ldr x0, [x10, x9]
    cmp x0, {unbuffered}
    b.ls 23f
    ldrb w9, [x0]
    cbnz w9, 24f
    mov w9, 1
    strb w9, [x0]
    // A collector's `membarrier` orders that store before this load.
    luge_load x10, {shared}, {epoch}
    add x4, x0, {label_page}
    ldp x9, x7, [x4, {seen_epoch}]
    cmp x9, x10
    b.ne 25f
  .if {is_import}
    b 8f
  .else
    ldr x3, [x4, {top}]
    add x5, x0, {tree_page}
    add x16, x0, {frames}
    luge_\path
  .endif

    // The epoch is new. If that is because nothing records, there is nothing to save for.
25: luge_load w9, {shared}, {wants_events}, ldrb
    cbz w9, 26f
8:  luge_call_rust {hook}, \tag, {thread_registers}
26: luge_done
    // The thread has no state yet, or only Rust can find it; or see `Shortcut`.
23: cmp x0, {untraced}
    b.eq 27f
22: luge_load w9, {shared}, {wants_events}, ldrb
    cbz w9, 27f
    mov x0, 0
    luge_call_rust {hook}, \tag, 0
27: luge_return
    // A signal handler has interrupted the recorder, and another may interrupt this.
24: sub x9, x0, -{reentered}
    luge_add_one_at_once
    b 27b

  .if {is_compiled}
28: luge_call {is_own_code}
    cbnz w0, 27b
    luge_load x9, {shortcut}
    cbnz x9, 29f
  .endif
40: luge_load w9, {shortcut}, {has_plans}, ldrb
    cbz w9, 22b
    luge_load_plan x1
    luge_test_plan {queried}
    b.eq 42f
  .ifc \path, enter
    // The time of an entry tells how long its arguments take to evaluate.
    luge_queue \tag, ({entry_now}|{is_import}*{values_wanted}), {batch}, ({clock}|{values_wanted})
  .else
    // A batch is run at an entry if one comes, where it adds nothing to that call's time.
    luge_queue \tag, ({exit_now}|{is_import}*{values_wanted}), (2*{batch}), {clock}
  .endif
42: luge_test_plan {recorded}
    b.eq 27b
    luge_load x9, {shared}, {tls_offset}
    cbz x9, 22b
29: mrs x10, tpidr_el0
    b 21b
    .cfi_endproc
.endm

// Adds one to the word at x9, even if other threads do.
.macro luge_add_one_at_once
99: ldxr x10, [x9]
    add x10, x10, 1
    stxr w17, x10, [x9]
    cbnz w17, 99b
.endm

// `Queue::push`, unless the event cannot wait or `most` are waiting. The clock is read if the plan in w3 has
// a bit of `timed`. Here x0 is the thread's `Queue`. The plan is in w3 at the end too.
.macro luge_queue tag, now, most, timed
    luge_load x9, {shared}, {tls_offset}
    cbz x9, 45f
    mrs x10, tpidr_el0
    add x10, x10, x9
    ldr x0, [x10, 8]
    cmp x0, {unbuffered}
    b.ls 44f
    ldrb w9, [x0]
    cbnz w9, 47f
    mov w9, 1
    strb w9, [x0]
    // The server takes items too. It must have read an item before that is overwritten.
    add x9, x0, {taken}
    ldar x9, [x9]
    ldr x4, [x0, {queued}]
    ldr x10, [x0, {hurry}]
    sub x9, x4, x9
    add x9, x9, x10
    cmp x9, \most
    b.hs 46f
    luge_test_plan \now
    b.ne 46f
    mov x6, 0
    luge_test_plan \timed
    b.eq 43f
    luge_read_clock x6
43:
  .if {is_compiled}
    luge_step_below_import
  .endif
    add w7, w1, \tag
    orr x7, x7, x2, lsl 32
    and x9, x4, {queue_mask}
    add x9, x0, x9, lsl 4
    stp x7, x6, [x9, {queue}]
    add x4, x4, 1
    add x9, x0, {queued}
    stlr x4, [x9]
    strb wzr, [x0]
    luge_load_site
    b 42f
44: cmp x0, {untraced}
    b.eq 42f
    b.hi 48f
45: mov x0, 0
46: luge_call_rust {query_hook}, \tag, {queue_registers}
    luge_load_plan x1
    cbz x0, 42f
    strb wzr, [x0]
    b 42f
    // The event is counted as lost to the queries that wanted it.
47: mov x4, {lost_by_reentry}
    b 49f
48: mov x4, {lost_without_memory}
49: adrp x9, {wanted_by}
    add x9, x9, :lo12:{wanted_by}
    add x9, x9, x1, lsr {id_shift} - 1
    ldrb w10, [x9, \tag - {enter_tag}]
    adrp x9, {query_losses}
    add x9, x9, :lo12:{query_losses}
    add x9, x9, x4
    add x9, x9, x10, lsl 3
    luge_add_one_at_once
.endm

// `Recorder::enter`. x3: the offset of the innermost timed call's frame. x7: the size of the counted calls' frames.
.macro luge_enter
    add x3, x3, x7
    ldr x9, [x0, {deepest}]
    cmp x3, x9
    b.hs 8f
    add x16, x16, x3
  .if {is_compiled}
    luge_test_jumped_to
    b.eq 8f
  .endif
    // `luge_format::stack::is_above`.
    ldr w9, [x16, {stack}]
    tbnz w9, 0, 50f

    // `Thread::context_of_call`, for a context that is known. x6: the root. x8: the position. x10: the tag.
51: add x6, x5, {root}
    ldr x8, [x5, {position}]
    orr x10, x1, x8, lsl 32
60: crc32cx w9, wzr, x10
61: ldp x17, x3, [x0, {index}]
    and w9, w9, w3
    ldr w3, [x17, x9]
    add x3, x6, x3
    ldp x17, x3, [x3, {node_tag}]
    cmp x17, x10
    b.ne 62f

    // x3: the new position. x6: its node.
    add x6, x6, w3, uxtw
    ldp x10, x17, [x6, {node_counted}]
    cmp x10, x17
    b.lo 63f
    ldp x10, x17, [x6, {node_timed}]
    cmp x10, x17
    b.hs 8f
    cbnz x7, 8f
    luge_read_clock x7
    ldp x9, x17, [x0, {deadline}]
    cmp x7, x9
    b.hs 8f
    // `Recorder::pass_time`.
    ldr x9, [x5, {last_event}]
    sub x9, x7, x9
    cmp x9, x17
    b.hs 8f
    str x7, [x5, {last_event}]
    add x10, x10, 1
    str x10, [x6, {node_timed}]
    str x3, [x5, {position}]
    add x6, x5, w8, uxtw
    ldr x10, [x6, {root} + {node_own}]
    add x10, x10, x9
    str x10, [x6, {root} + {node_own}]

    stp x7, xzr, [x16, {frame} + {start}]
    sub x9, x0, x1
    ldr x9, [x9, {total}]
    str x9, [x16, {frame} + {total_before}]
    ldr w9, [x16, {values_end}]
    stp w1, w9, [x16, {frame} + {key}]
    str x8, [x16, {frame} + {caller}]
    crc32cx w9, w1, x7
    stp w2, w9, [x16, {frame} + {stack}]
    ldr x3, [x4, {top}]
    add x3, x3, {frame}
    str x3, [x4, {top}]
    luge_done

50: sub w9, w2, w9
    cmp w9, 2 * (1 - {is_compiled} - {is_diverted})
    b.lt 51b
    b 8f

    // An empty slot leads to the root, whose tag is zero.
62: add w9, w9, 4
    cbnz x17, 61b
    ldrb w9, [x0, {is_tree_full}]
    cbz w9, 8f
    mov x9, {by_function}
    orr x9, x1, x9, lsl 32
    cmp x9, x10
    mov x10, x9
    b.ne 60b
    b 8f

    // `Recorder::enter_counted`.
63: add x10, x10, 1
    str x10, [x6, {node_counted}]
    luge_add_one x10, x5, {counted_calls}
    add w10, w2, 1
    stp w8, w10, [x16, {frame} + {caller}]
    str w1, [x16, {frame} + {key}]
    str w2, [x16, {frame} + {stack}]
    add x7, x7, {frame}
    str x7, [x4, {counted}]
    str w3, [x5, {position}]
    luge_done
.endm

// Goes on at `matched` if the exit may end the call whose stack pointer is in w17, and otherwise gives up.
.macro luge_match_distance matched
  .if !({is_compiled} || {is_diverted})
    // `ExitDistances::contains`.
    adrp x9, {exit_distances}
    add x9, x9, :lo12:{exit_distances}
    add x9, x9, x1, lsr {id_shift} - 3
    ldr x10, [x9]
39: sxth w9, w10
    add w9, w2, w9, lsl 3
    cmp w9, w17
    b.eq \matched
    lsr x10, x10, 16
    cbnz x10, 39b
  .endif
    b 8f
.endm

// `Recorder::exit`, with x3 and x7 as for an entry. x8: the time. x6: the duration. x7, later: the time since the
// last event.
.macro luge_exit
    add x16, x16, x3
    cbnz x7, 65f
    ldr w9, [x16, {key}]
    cmp w9, w1
    b.ne 8f
    luge_read_clock x8
    ldr w17, [x16, {stack}]
    cmp w17, w2
    b.ne 36f
37: ldr x9, [x5, {last_event}]
    sub x7, x8, x9
    ldr x9, [x0, {long_gap}]
    cmp x7, x9
    b.hs 8f
    ldp x9, x10, [x16, {start}]
    sub x6, x8, x9
    // Less than the callees took means that the clock stepped back.
    cmp x6, x10
    b.lt 8f
    ldr x9, [x0, {min_duration}]
    ldr x10, [x4, {written}]
    cmp x6, x9
    ccmp x3, x10, 0, lo
    b.ls 4f
3:  luge_count {short}

4:  ldr x9, [x0, {least_checked}]
    cmp x6, x9
    b.hs 8f
    luge_store
    add x5, x0, {tree_page}
    ldr x9, [x5, {last_event}]
    sub x7, x8, x9
    ldr x9, [x16, {start}]
    sub x6, x8, x9
    ldr x9, [x0, {min_duration}]
    cmp x6, x9
    b.lo 3b
    luge_count {long}
    luge_store_rarely
36: luge_match_distance 37b

    // `Recorder::exit_counted`.
65: add x16, x16, x7
    ldr w9, [x16, {key}]
    cmp w9, w1
    b.ne 8f
    ldr w17, [x16, {stack}]
    cmp w17, w2
    b.ne 66f
67: ldr w9, [x16, {caller}]
    str w9, [x5, {position}]
    sub x7, x7, {frame}
    str x7, [x4, {counted}]
    luge_done
66: luge_match_distance 67b
.endm

// Counts the call in that field of its counter, adds its time to its context, its function and its
// caller, and pops it. Counters lie below the thread, so the key is subtracted.
.macro luge_count field
    str x8, [x5, {last_event}]
    ldr w9, [x5, {position}]
    add x9, x9, {root} + {node_own}
    add x9, x5, x9
    ldp x10, x17, [x9]
    add x10, x10, x7
    add x17, x17, x6
    stp x10, x17, [x9]
    ldr x9, [x16, {caller}]
    str x9, [x5, {position}]
    ldr x9, [x16, {child} - {frame}]
    add x9, x9, x6
    str x9, [x16, {child} - {frame}]
    sub x7, x0, x1
    luge_add_one x9, x7, \field
    ldp x9, x10, [x16, {child}]
    ldr x17, [x7, {total} + 8]
    add x10, x10, x6
    sub x9, x6, x9
    add x17, x17, x9
    stp x10, x17, [x7, {total}]
    sub x3, x3, {frame}
    str x3, [x4, {top}]
    str wzr, [x16, {seal}]
    luge_done
.endm

// Writes a word past the end of the block's payload, which only the commit makes part of it.
.macro luge_put word
    str \word, [x3, {payload}]
    crc32cx w5, w5, \word
    add x3, x3, 8
.endm

// Puts the event whose key is in w9 and whose time is in `time`.
.macro luge_put_event tag, time
    sub x6, \time, x6
    tst x6, 0xffffffff00000000
    b.ne 8f
    add w9, w9, \tag
    orr x9, x9, x6, lsl 32
    mov x6, \time
    luge_put x9
.endm

// Stores the unwritten entries with their values, and then the exit. x10 has the last frame whose entry is written.
//
// x3: x4 plus the payload's length. x17: the same for a length that leaves too little room for an entry, an
// exit and one more word. w5: the checksum. x6: the last record's time. x7: a frame.
.macro luge_store
    ldp w3, w5, [x4, {commit}]
    add x3, x4, x3
    mov x17, {full}
    add x17, x4, x17
    ldr x6, [x17, {last} - {full}]
    add x7, x0, {frames}
    add x7, x7, x10
    cmp x7, x16
    b.hs 31f
5:  cmp x3, x17
    b.hs 8f
    ldr x10, [x7, {frame} + {start}]!
    ldr w9, [x7, {key}]
    luge_put_event {enter_tag}, x10
    ldr w9, [x7, {values_end} - {frame}]
    ldr w10, [x7, {values_end}]
    subs w10, w10, w9
    b.hi 9f
32: cmp x7, x16
    b.lo 5b
6:  mov w9, w1
    luge_put_event {exit_tag}, x8
    sub x3, x3, x4
    orr x3, x3, x5, lsl 32
    add x9, x4, {commit}
    stlr x3, [x9]
    str x6, [x17, {last} - {full}]
    ldr x3, [x4, {top}]
    sub x9, x3, {frame}
    str x9, [x4, {written}]
.endm

// The branches of `luge_store` that are out of its straight line.
.macro luge_store_rarely
31: cmp x3, x17
    b.lo 6b
    b 8f
    // The entry has w10 words of values, from word w9 on.
9:  add x10, x3, x10, lsl 3
    cmp x10, x17
    b.hs 8f
38: add x10, x17, x9, lsl 3
    ldr x10, [x10, {values} - {full}]
    luge_put x10
    add w9, w9, 1
    ldr w10, [x7, {values_end}]
    cmp w9, w10
    b.lo 38b
    b 32b
.endm

// The trampoline of a sled that has two arguments, in x0 and x1.
.macro luge_trampoline_with_arguments path=other
    luge_open_frame
    luge_address x5, {hook}
    luge_load x9, {shortcut}
    cbz x9, 40f
  .ifc \path, arguments
    // Now and then, Rust charges the budget for the time since the entry.
    mrs x10, tpidr_el0
    ldr x0, [x10, x9]
    cmp x0, {unbuffered}
    b.ls 2f
    ldr x9, [x0, {arguments_left}]
    cbnz x9, 3f
    luge_read_clock x10
    str x10, [x0, {arguments_passed_at}]
    b 2f
3:  sub x9, x9, 1
    str x9, [x0, {arguments_left}]
  .endif
2:  mov w3, w2
    mov w2, w1
    ldp x0, x1, [sp, 16]
    mov x4, 0
    luge_call {to_rust}
27: luge_return
40: luge_load w9, {shortcut}, {has_plans}, ldrb
    cbz w9, 2b
    luge_load_plan x1
    luge_test_plan {queried}
    b.eq 42f
    luge_address x5, {query_hook}
    b 2b
42: luge_test_plan {recorded}
    b.ne 2b
    b 27b
    .cfi_endproc
.endm

// This file is read once for each trampoline, and all may land in one object.
.macro luge_forget_macros
  .irp name, load, read_clock, add_one, done, load_plan, test_plan, call_rust, trampoline, add_one_at_once
    .purgem luge_\name
  .endr
  .irp name, queue, enter, match_distance, exit, count, put, put_event, store, store_rarely
    .purgem luge_\name
  .endr
    .purgem luge_trampoline_with_arguments
    luge_forget_frame
.endm
