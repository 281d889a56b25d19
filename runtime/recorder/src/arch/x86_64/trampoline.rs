//! What stubs call: the fast paths in `trampoline.s`, assembled once for each role of a sled, and the
//! trampoline of imports in `import.s`.

use core::mem::offset_of;
use core::task::Waker;

use luge_format::checkpoint::{ENDED, FATES, Mishap};
use luge_format::record::{self, ID_SHIFT, Slot, Type};
use luge_format::sled::Origin;
use luge_format::sled::{Link, Role};
use luge_sys::arch::{own_mark, tls};

use super::entry_points::{OF_IMPORT, recording};
use super::import_calls::{
    CALL_BITS, CALL_SITES, CALLS, CODE_BYTES, Call, CallSite, PADS, PROBES, SITE_BITS,
};
use super::import_registers::SavedRegisters;
use super::import_values::{ImportLayout, OWN_ALLOCATIONS, ValueSource};
use super::offsets::{FRAMES, NODES, counter, totals};
use super::slow;
use crate::query_queue::{self, LOSSES, Losses, Queue};
use crate::record::calls::EXIT_DISTANCES;
use crate::session::UNBUFFERED_EVENTS;
use crate::shared::{SHARED, SHORTCUT, Shared, Shortcut};
use crate::thread::attach;
use crate::thread::state::{Frame, PAYLOAD_WORDS, Thread};
use crate::thread::totals::{Counter, Totals};
use crate::thread::tree::Node;
use crate::thread::tree_index::BY_FUNCTION_OFFSET;
use crate::value::{MAX_CALL_WORDS, UNTRACED_FUTURE, Value};
use crate::{plan, wakers};

/// The entry points of the queries, with one for the wakes that no query wants.
mod queries {
    pub use crate::arch::entry_points::queries::*;
    pub use crate::arch::entry_points::recording::wake;
}

/// The trampoline of a sled with this role, while its function is recorded or queried. A gate has none. The
/// stub passes the function's key. The trampolines of entries and exits preserve every register; the others
/// serve sleds that are C calls.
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

/// The trampoline of the compiler's exit sleds at which the flags are live, as before a conditional tail call.
/// Its other trampolines change the flags, which no calling convention keeps across a call or a return.
#[inline(never)]
pub fn exit_keeping_flags() -> unsafe extern "C" fn() {
    conditional_exit
}

/// The kind of site that calls a trampoline, which decides the registers to preserve.
#[derive(Clone, Copy)]
enum Caller {
    Plain,
    CCall,
    Compiled,
    CompiledWithFlags,
    Import,
    /// A probed function that has no values.
    Probe,
}

impl Caller {
    const fn is(self, other: Self) -> u8 {
        (self as u8 == other as u8) as u8
    }

    /// The bytes that the trampoline pushes on entry.
    const fn saved(self) -> usize {
        match self {
            Self::CCall => 0,
            Self::Plain | Self::Compiled | Self::Import | Self::Probe => 40,
            Self::CompiledWithFlags => 48,
        }
    }

    /// How far the caller's stack pointer is above the trampoline's return address.
    const fn base(self) -> usize {
        if matches!(self, Self::Import | Self::Probe) { 8 } else { 152 }
    }
}

/// Where a [`Waker`] has its data and its table, which the language leaves open.
const WAKER_DATA_OFFSET: usize = {
    // SAFETY: a waker is two pointers, as the size that `transmute` checks here shows.
    let words: [*const (); 2] = unsafe { core::mem::transmute(core::ptr::read(Waker::noop())) };
    assert!(words[0].is_null() != words[1].is_null(), "only the data of this waker is null");
    if words[0].is_null() { 0 } else { size_of::<usize>() }
};
const WAKER_TABLE_OFFSET: usize = size_of::<usize>() - WAKER_DATA_OFFSET;

/// The head of the record of a value that is one word, less its type in the second byte.
const fn word_value_head(is_result: bool, index: u8) -> u64 {
    record::value(Slot { is_result, index }, 0, 8, false)
}

macro_rules! trampolines {
    ($($name:ident: $role:ident, $path:literal, for $caller:ident, or else $hook:ident;)*) => {$(
        #[unsafe(naked)]
        pub(super) unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                include_str!("trampoline.s"),
                concat!("luge_trampoline ", $path),
                "luge_forget_macros",
                ".purgem luge_forget_macros",
                is_c_call = const Caller::$caller.is(Caller::CCall),
                is_compiled = const Caller::$caller.is(Caller::Compiled)
                    | Caller::$caller.is(Caller::CompiledWithFlags),
                keeps_flags = const Caller::$caller.is(Caller::CompiledWithFlags),
                is_import = const Caller::$caller.is(Caller::Import),
                is_diverted = const Caller::$caller.is(Caller::Import) | Caller::$caller.is(Caller::Probe),
                saved = const Caller::$caller.saved(),
                base = const Caller::$caller.base(),
                own_mark = const own_mark::MARK,
                hook = sym recording::$hook,
                saving_everything = sym slow::to_recorder,
                as_c_call = sym slow::as_c_call,
                attach = sym attach::attach,
                unbuffered = const tls::UNBUFFERED,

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
                to_queries = sym slow::to_queries,
                untraced = const tls::UNTRACED,
                query_losses = sym LOSSES,
                lost_by_reentry = const offset_of!(Losses, by_reentry),
                lost_without_memory = const offset_of!(Losses, without_memory),
                wanted_by = sym query_queue::WANTED_BY,
                of_poll = const query_queue::OF_POLL,
                of_first_or_last_poll = const query_queue::OF_FIRST_OR_LAST_POLL,
                not_recorded_bit = const query_queue::NOT_RECORDED.ilog2(),
                hurry = const offset_of!(Queue, hurry),
                batch = const query_queue::BATCH,
                queue_mask = const query_queue::CAPACITY - 1,
                probing = const offset_of!(Queue, busy),
                queued = const offset_of!(Queue, cursors.queued),
                taken = const offset_of!(Queue, cursors.taken),
                queue = const query_queue::ITEMS_OFFSET,

                divert = sym divert,
                divert_bytes = const CODE_BYTES,
                of_import = const OF_IMPORT,
                saved_stack = const offset_of!(SavedRegisters, stack),
                layout_room = const offset_of!(ImportLayout, room),
                layout_arguments = const offset_of!(ImportLayout, arguments),
                layout_result = const offset_of!(ImportLayout, result),
                saved_layout = const offset_of!(SavedRegisters, layout),
                saved_spare = const offset_of!(SavedRegisters, r8),
                source_bytes = const size_of::<ValueSource>(),
                source_head = const offset_of!(ValueSource, head),
                source_offset = const offset_of!(ValueSource, offset),
                source_mask = const offset_of!(ValueSource, mask),
                source_small_head = const offset_of!(ValueSource, small_head),
                source_large = const offset_of!(ValueSource, large),
                source_sign = const offset_of!(ValueSource, sign),

                shared = sym SHARED,
                tls_offset = const offset_of!(Shared, tls_offset),
                epoch = const offset_of!(Shared, epoch),
                shortcut = sym SHORTCUT,
                wants_events = const offset_of!(Shared, wants_events),

                busy = const offset_of!(Thread, handshake.busy),
                seen_epoch = const offset_of!(Thread, epoch),
                min_duration = const offset_of!(Thread, min_duration),
                least_stored_import = const offset_of!(Thread, least_stored_import),
                least_checked = const offset_of!(Thread, least_checked),
                started = const offset_of!(Thread, started),
                top = const offset_of!(Thread, top),
                written = const offset_of!(Thread, written),
                values = const offset_of!(Thread, values),
                last = const offset_of!(Thread, block.last),
                commit = const offset_of!(Thread, block.commit),
                payload = const offset_of!(Thread, block.payload),
                reentered =
                    const totals(offset_of!(Totals, mishaps) + 8 * Mishap::Reentered as usize),

                frame = const size_of::<Frame>(),
                start = const FRAMES + offset_of!(Frame, start),
                child = const FRAMES + offset_of!(Frame, child),
                total_before = const FRAMES + offset_of!(Frame, total_before),
                stack = const FRAMES + offset_of!(Frame, stack),
                seal = const FRAMES + offset_of!(Frame, seal),
                key = const FRAMES + offset_of!(Frame, key),
                values_end = const FRAMES + offset_of!(Frame, values_end),
                caller = const FRAMES + offset_of!(Frame, caller),

                counted = const offset_of!(Thread, counted),
                long_gap = const offset_of!(Thread, long_gap),
                index_start = const offset_of!(Thread, index.start),
                index_mask = const offset_of!(Thread, index.mask),
                is_tree_full = const offset_of!(Thread, index.is_full),
                by_function = const BY_FUNCTION_OFFSET,
                position = const offset_of!(Thread, tree_head.position),
                counted_calls = const offset_of!(Thread, tree_head.counted_calls),
                last_event = const offset_of!(Thread, tree_head.last_event),
                node_tag = const NODES + offset_of!(Node, tag),
                node_position = const NODES + offset_of!(Node, position),
                node_counted = const NODES + offset_of!(Node, counted),
                node_counted_until = const NODES + offset_of!(Node, counted_until),
                node_timed = const NODES + offset_of!(Node, timed),
                node_review_at = const NODES + offset_of!(Node, review_at),
                node_own = const NODES + offset_of!(Node, own),
                node_time_since_review = const NODES + offset_of!(Node, time_since_review),

                short = const counter(offset_of!(Counter, short)),
                long = const counter(offset_of!(Counter, long)),
                total = const counter(offset_of!(Counter, total)),
                own = const counter(offset_of!(Counter, own)),
                ended = const -((ENDED << ID_SHIFT) as isize),
                fates = const -((FATES << ID_SHIFT) as isize),

                exit_distances = sym EXIT_DISTANCES,
                deepest = const offset_of!(Thread, extent.deepest),
                deadline = const offset_of!(Thread, deadline),
                arguments_left = const offset_of!(Thread, sampling.arguments_left),
                arguments_passed_at = const offset_of!(Thread, sampling.arguments_passed_at),
                payload_bytes = const PAYLOAD_WORDS * 8,
                value_words = const offset_of!(Thread, extent.value_words),
                call_value_words = const MAX_CALL_WORDS,
                max_value_words = const crate::value::MAX_VALUE_WORDS,
                value_bytes = const size_of::<Value>(),
                last_word_type = const Type::Pointer as u8,
                text_type = const Type::Str as u8,
                bytes_type = const Type::Bytes as u8,
                max_value_bytes = const record::MAX_VALUE_BYTES,

                stores_waits = const offset_of!(Thread, stores_waits),
                await_number = const offset_of!(Thread, await_number),
                wakes = const offset_of!(Thread, wakes),
                untraced_future = const UNTRACED_FUTURE,
                waker_data = const WAKER_DATA_OFFSET,
                waker_table = const WAKER_TABLE_OFFSET,
                known_tables = sym wakers::KNOWN_TABLES,
                known_slots = const wakers::KNOWN_SLOTS,
                table_shift = const wakers::TABLE_SHIFT,

                suspension_tag = const record::SUSPENSION,
                wake_tag = const record::WAKE,
                enter_tag = const record::ENTER,
                exit_tag = const record::EXIT,
                future_tag = const record::FUTURE,
                argument_head = const word_value_head(false, 0),
                result_head = const word_value_head(true, 0),
                next_head =
                    const word_value_head(false, 1) - word_value_head(false, 0),
            )
        }
    )*};
}

trampolines! {
    enter: Enter, "enter", for Plain, or else event;
    exit: Exit, "exit", for Plain, or else event;
    compiled_enter: Enter, "enter", for Compiled, or else event;
    compiled_exit: Exit, "exit", for Compiled, or else event;
    conditional_exit: Exit, "exit", for CompiledWithFlags, or else event;
    import_enter: Enter, "enter", for Import, or else event;
    import_exit: Exit, "exit", for Import, or else event;
    probe_enter: Enter, "enter", for Probe, or else event;
    probe_exit: Exit, "exit", for Probe, or else event;
    poll_enter: PollEnter, "enter", for CCall, or else poll_enter;
    poll_exit: PollExit, "exit", for CCall, or else poll_exit;
    arguments: Arguments, "arguments", for CCall, or else arguments;
    results: Results, "results", for CCall, or else results;
    cancel: Cancel, "nothing", for CCall, or else cancel;
    note_await: Await, "note_await", for CCall, or else note_await;
    // A thunk calls this one, with the key of `WAKES_ID`. No query wants a wake, as none wants an `.await`.
    wake: Await, "wake", for CCall, or else wake;
}

/// The trampoline of every import and probe. Its stub pushes a [`Link`], whose argument is an [`ImportLayout`] that is
/// never freed. The trampoline calls the imported function itself.
#[inline(never)]
pub fn import_trampoline() -> unsafe extern "C" fn() {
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
        bytes = const CODE_BYTES,
        own_mark = const own_mark::MARK,
        plans = sym plan::PLANS,
        id_shift = const ID_SHIFT,
        own_allocations = sym OWN_ALLOCATIONS,
        lost = sym UNBUFFERED_EVENTS,
        query_losses = sym LOSSES,
        lost_of_imports = const offset_of!(Losses, of_imports),

        link_target = const offset_of!(Link, target),
        link_argument = const offset_of!(Link, argument),
        layout_key = const offset_of!(ImportLayout, key),
        layout_has_values = const offset_of!(ImportLayout, has_values),
        layout_has_floats = const offset_of!(ImportLayout, has_floats),
        layout_is_reentry_a_call = const offset_of!(ImportLayout, is_reentry_a_call),
        layout_is_of_allocator = const offset_of!(ImportLayout, is_of_allocator),

        calls = sym CALLS,
        call_bits = const CALL_BITS,
        multiplier = const 0x61c8_8647,
        probes = const PROBES,
        call_owner = const offset_of!(Call, owner),
        call_return_address = const offset_of!(Call, return_address),
        call_layout = const offset_of!(Call, layout),
        call_key = const offset_of!(Call, key),
        call_next_owner = const offset_of!(Call, next_owner),
        call_caller = const offset_of!(Call, caller),

        call_sites = sym CALL_SITES,
        site_bits = const SITE_BITS,
        pads = const PADS,
        site_return_address = const offset_of!(CallSite, return_address),
        site_layout = const offset_of!(CallSite, layout),
        site_caller = const offset_of!(CallSite, caller),
        site_owner_offset = const offset_of!(CallSite, owner_offset),
    )
}
