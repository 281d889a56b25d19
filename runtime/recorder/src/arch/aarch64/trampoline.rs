//! What stubs call: the fast paths in `trampoline.s`, assembled once for each role of a sled, and the
//! trampoline of imports in `import.s`.

use core::mem::offset_of;

use luge_format::checkpoint::Mishap;
use luge_format::record::{self, ID_SHIFT};
use luge_format::sled::{Link, Origin, Role};
use luge_sys::arch::stack::STUB_FRAME_BYTES;
use luge_sys::arch::{own_mark, signal_frame, tls};

use super::entry_points::{OF_IMPORT, queries, recording};
use super::import_calls::{CALL_BITS, CALLS, Call, PROBES, RETURN_OFFSET};
use super::import_registers::SavedRegisters;
use super::import_values::{ImportLayout, OWN_ALLOCATIONS};
use super::offsets::{FRAMES, NODES, counter, totals};
use super::slow;
use crate::plan;
use crate::query_queue::{self, LOSSES, Losses, Queue};
use crate::record::calls::EXIT_DISTANCES;
use crate::shared::{SHARED, SHORTCUT, Shared, Shortcut};
use crate::thread::state::{Frame, PAYLOAD_WORDS, Thread};
use crate::thread::totals::{Counter, Totals};
use crate::thread::tree::Node;
use crate::thread::tree_index::BY_FUNCTION_OFFSET;

/// The trampoline of a sled with this role, while its function is recorded or queried. A gate has none. The
/// stub passes the function's key. Each trampoline preserves every register but the flags.
#[inline(never)]
pub fn trampoline(role: Role, origin: Origin) -> Option<unsafe extern "C" fn()> {
    Some(match role {
        Role::Gate => return None,
        Role::Enter if origin == Origin::Compiler => compiled_enter,
        Role::Exit if origin == Origin::Compiler => compiled_exit,
        Role::Enter => enter,
        Role::Exit => exit,
        Role::Arguments => arguments,
        Role::Results => results,
        Role::PollEnter => poll_enter,
        Role::PollExit => poll_exit,
        Role::Cancel => cancel,
        Role::Await => note_await,
    })
}

/// No sled has live flags here, as there are no conditional tail calls.
#[inline(never)]
pub fn exit_keeping_flags() -> unsafe extern "C" fn() {
    compiled_exit
}

/// The kind of site that calls a trampoline.
#[derive(Clone, Copy)]
enum Caller {
    Attribute,
    Compiled,
    Import,
    /// A probed function that has no values.
    Probe,
}

impl Caller {
    const fn is(self, other: Self) -> u8 {
        (self as u8 == other as u8) as u8
    }
}

/// An instruction's offset reaches only so far, so these two pages of a [`Thread`] get registers of their own.
const LABEL_PAGE: usize = offset_of!(Thread, label);
const TREE_PAGE: usize = offset_of!(Thread, request);

/// The assembly reaches these fields with no offset, or as pairs.
const _: () = {
    macro_rules! assert_adjacent {
        ($type:ty, $bytes:literal: $($($first:ident).+ => $($second:ident).+),*) => {$(
            assert!(offset_of!($type, $($first).+) + $bytes == offset_of!($type, $($second).+));
        )*};
    }
    assert!(offset_of!(Thread, handshake.busy) == 0 && offset_of!(Queue, busy) == 0);
    assert!(offset_of!(Frame, start) == 0 && offset_of!(SavedRegisters, key) == STUB_FRAME_BYTES);
    assert_adjacent!(Thread, 8: epoch => counted, deadline => long_gap, index.start => index.mask);
    assert_adjacent!(Frame, 8: start => child, child => total_before);
    assert_adjacent!(Frame, 4: stack => seal, key => values_end);
    assert_adjacent!(Node, 8: tag => position, counted => counted_until, timed => review_at);
    assert_adjacent!(Node, 8: own => time_since_review);
    assert_adjacent!(Counter, 8: total => own);
    assert_adjacent!(Call, 8: owner => layout, layout => caller);
    assert_adjacent!(SavedRegisters, 4: key => stack);
    assert_adjacent!(SavedRegisters, 8: frame_pointer => return_address);
};

macro_rules! trampolines {
    ($($name:ident: $role:ident, $code:literal, for $caller:ident, or else $hook:ident;)*) => {$(
        #[unsafe(naked)]
        pub(super) unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                include_str!("frame.s"),
                include_str!("trampoline.s"),
                $code,
                "luge_forget_macros",
                ".purgem luge_forget_macros",
                ".purgem luge_forget_frame",
                is_compiled = const Caller::$caller.is(Caller::Compiled),
                is_import = const Caller::$caller.is(Caller::Import),
                is_diverted = const Caller::$caller.is(Caller::Import) | Caller::$caller.is(Caller::Probe),
                stub_frame = const STUB_FRAME_BYTES,
                mark = const own_mark::MARK_OFFSET,
                is_own_code = sym slow::is_own_code,
                to_rust = sym slow::to_rust,
                hook = sym recording::$hook,
                unbuffered = const tls::UNBUFFERED,
                untraced = const tls::UNTRACED,
                divert = sym divert,
                return_offset = const RETURN_OFFSET,
                of_import = const OF_IMPORT,

                has_plans = const offset_of!(Shortcut, has_plans),
                plans = sym plan::PLANS,
                id_shift = const ID_SHIFT,
                recorded = const plan::RECORDED,
                queried = const plan::query_bit(Role::$role),
                entry_now = const plan::ENTRY_NOW,
                exit_now = const plan::EXIT_NOW,
                clock = const plan::CLOCK,
                values_wanted = const plan::VALUES,
                query_hook = sym queries::$hook,
                query_losses = sym LOSSES,
                lost_by_reentry = const offset_of!(Losses, by_reentry),
                lost_without_memory = const offset_of!(Losses, without_memory),
                wanted_by = sym query_queue::WANTED_BY,
                hurry = const offset_of!(Queue, hurry),
                batch = const query_queue::BATCH,
                queue_mask = const query_queue::CAPACITY - 1,
                queued = const offset_of!(Queue, cursors.queued),
                taken = const offset_of!(Queue, cursors.taken),
                queue = const query_queue::ITEMS_OFFSET,
                queue_registers = const offset_of!(Queue, registers),

                shared = sym SHARED,
                tls_offset = const offset_of!(Shared, tls_offset),
                epoch = const offset_of!(Shared, epoch),
                tick_shift = const offset_of!(Shared, tick_shift),
                wants_events = const offset_of!(Shared, wants_events),
                shortcut = sym SHORTCUT,

                min_duration = const offset_of!(Thread, min_duration),
                least_checked = const offset_of!(Thread, least_checked),
                deadline = const offset_of!(Thread, deadline),
                long_gap = const offset_of!(Thread, long_gap),
                index = const offset_of!(Thread, index.start),
                is_tree_full = const offset_of!(Thread, index.is_full),
                deepest = const offset_of!(Thread, extent.deepest),
                arguments_left = const offset_of!(Thread, sampling.arguments_left),
                arguments_passed_at = const offset_of!(Thread, sampling.arguments_passed_at),
                thread_registers = const offset_of!(Thread, registers),
                reentered =
                    const totals(offset_of!(Totals, mishaps) + 8 * Mishap::Reentered as usize),

                label_page = const LABEL_PAGE,
                top = const offset_of!(Thread, top) - LABEL_PAGE,
                written = const offset_of!(Thread, written) - LABEL_PAGE,
                seen_epoch = const offset_of!(Thread, epoch) - LABEL_PAGE,
                counted = const offset_of!(Thread, counted) - LABEL_PAGE,
                commit = const offset_of!(Thread, block.commit) - LABEL_PAGE,
                payload = const offset_of!(Thread, block.payload) - LABEL_PAGE,
                last = const offset_of!(Thread, block.last) - LABEL_PAGE,
                values = const offset_of!(Thread, values) - LABEL_PAGE,
                full = const (PAYLOAD_WORDS - 6) * 8,

                frames = const FRAMES,
                frame = const size_of::<Frame>(),
                start = const offset_of!(Frame, start),
                child = const offset_of!(Frame, child),
                total_before = const offset_of!(Frame, total_before),
                stack = const offset_of!(Frame, stack),
                seal = const offset_of!(Frame, seal),
                key = const offset_of!(Frame, key),
                values_end = const offset_of!(Frame, values_end),
                caller = const offset_of!(Frame, caller),

                tree_page = const TREE_PAGE,
                root = const NODES - TREE_PAGE,
                by_function = const BY_FUNCTION_OFFSET,
                position = const offset_of!(Thread, tree_head.position) - TREE_PAGE,
                counted_calls = const offset_of!(Thread, tree_head.counted_calls) - TREE_PAGE,
                last_event = const offset_of!(Thread, tree_head.last_event) - TREE_PAGE,
                node_tag = const offset_of!(Node, tag),
                node_counted = const offset_of!(Node, counted),
                node_timed = const offset_of!(Node, timed),
                node_own = const offset_of!(Node, own),

                short = const counter(offset_of!(Counter, short)),
                long = const counter(offset_of!(Counter, long)),
                total = const counter(offset_of!(Counter, total)),
                exit_distances = sym EXIT_DISTANCES,
                enter_tag = const record::ENTER,
                exit_tag = const record::EXIT,
            )
        }
    )*};
}

trampolines! {
    enter: Enter, "luge_trampoline enter, {enter_tag}", for Attribute, or else event;
    exit: Exit, "luge_trampoline exit, {exit_tag}", for Attribute, or else event;
    compiled_enter: Enter, "luge_trampoline enter, {enter_tag}", for Compiled, or else event;
    compiled_exit: Exit, "luge_trampoline exit, {exit_tag}", for Compiled, or else event;
    import_enter: Enter, "luge_trampoline enter, {enter_tag}", for Import, or else event;
    import_exit: Exit, "luge_trampoline exit, {exit_tag}", for Import, or else event;
    probe_enter: Enter, "luge_trampoline enter, {enter_tag}", for Probe, or else event;
    probe_exit: Exit, "luge_trampoline exit, {exit_tag}", for Probe, or else event;
    arguments: Arguments, "luge_trampoline_with_arguments arguments", for Attribute, or else arguments;
    results: Results, "luge_trampoline_with_arguments", for Attribute, or else results;
    poll_enter: PollEnter, "luge_trampoline_with_arguments", for Attribute, or else poll_enter;
    poll_exit: PollExit, "luge_trampoline_with_arguments", for Attribute, or else poll_exit;
    cancel: Cancel, "luge_trampoline_with_arguments", for Attribute, or else cancel;
    note_await: Await, "luge_trampoline_with_arguments", for Attribute, or else note_await;
}

/// The trampoline of every import and probe. Its stub pushes a [`Link`], whose argument is an [`ImportLayout`] that is
/// never freed. The trampoline calls the imported function itself.
#[inline(never)]
pub fn import_trampoline() -> unsafe extern "C" fn() {
    own_mark::follow_records_in(&CALLS);
    divert
}

#[unsafe(naked)]
pub(super) unsafe extern "C" fn divert() {
    core::arch::naked_asm!(
        include_str!("import.s"),
        enter = sym import_enter,
        exit = sym import_exit,
        enter_plain = sym probe_enter,
        exit_plain = sym probe_exit,
        start = sym divert,
        return_offset = const RETURN_OFFSET,
        is_own_code = sym slow::is_own_code,
        own_allocations = sym OWN_ALLOCATIONS,
        plans = sym plan::PLANS,
        id_shift = const ID_SHIFT,

        saved_bytes = const size_of::<SavedRegisters>(),
        saved_key = const offset_of!(SavedRegisters, key),
        saved_layout = const offset_of!(SavedRegisters, layout),
        saved_caller = const offset_of!(SavedRegisters, caller),
        saved_function = const offset_of!(SavedRegisters, function),
        saved_floats = const offset_of!(SavedRegisters, floats),
        saved_record = const offset_of!(SavedRegisters, frame_pointer),
        saved_link = const offset_of!(SavedRegisters, link),
        saved_flags = const offset_of!(SavedRegisters, flags),

        link_target = const offset_of!(Link, target),
        link_argument = const offset_of!(Link, argument),
        layout_key = const offset_of!(ImportLayout, key),
        layout_has_values = const offset_of!(ImportLayout, has_values),
        layout_is_reentry_a_call = const offset_of!(ImportLayout, is_reentry_a_call),
        layout_is_of_allocator = const offset_of!(ImportLayout, is_of_allocator),

        calls = sym CALLS,
        call_bits = const CALL_BITS,
        probes = const PROBES,
        call_owner = const offset_of!(Call, owner),
        call_layout = const offset_of!(Call, layout),
        call_caller = const offset_of!(Call, caller),
        call_is_shared = const offset_of!(Call, is_shared),
        call_cfa = const offset_of!(Call, cfa),

        signal_frame = const signal_frame::BYTES,
        most_extra_bytes = const signal_frame::MOST_EXTRA_BYTES,
        saved_x29 = const signal_frame::SAVED_X29_OFFSET,
        first_record = const signal_frame::FIRST_RECORD_OFFSET,
        magic = const signal_frame::FPSIMD_MAGIC,
    )
}
