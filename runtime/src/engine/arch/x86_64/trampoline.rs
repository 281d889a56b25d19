//! What stubs call: the fast paths in `trampoline.s`, assembled once for each role of a sled.

use std::mem::offset_of;

use luge_format::checkpoint::{ENDED, FATES, Mishap};
use luge_format::function::Origin;
use luge_format::record::{self, ID_SHIFT};
use luge_format::sites::Role;
use luge_patcher::{Hook, Trampoline};
use luge_query::protocol::Loss;

use super::import::{self, Described, Passing, Taken};
use super::{own, slow, tls};
use crate::engine::query::{self, plan, thread::Probed};
use crate::engine::session::{SHARED, Shared};
use crate::engine::shortcut::{SHORTCUT, Shortcut};
use crate::engine::thread::{self, Counter, Frame, Thread, hooks};
use crate::sleds::value::{Value, code};

/// What a sled with this role does while its function is recorded or queried.
pub fn hook(role: Role, origin: Origin, key: u32) -> Hook {
    let code = match role {
        Role::Gate => return Hook::Open,
        Role::Enter if origin == Origin::Compiler => compiled_enter,
        Role::Exit if origin == Origin::Compiler => compiled_exit,
        Role::Enter => enter,
        Role::Exit => exit,
        Role::Arguments => arguments,
        Role::Results => results,
        Role::PollEnter => poll_enter,
        Role::PollExit => poll_exit,
        Role::Cancel => cancel,
    };
    // SAFETY: this object is pinned before anything is patched. Those of entries and exits keep
    // every register; the others serve sleds that are C calls.
    Hook::Call(unsafe { Trampoline::new(code) }, key)
}

/// Who calls a trampoline, and so what it has to keep.
#[derive(Clone, Copy)]
enum Caller {
    Plain,
    CCall,
    Compiled,
    Import,
}

impl Caller {
    const fn is(self, other: Self) -> u8 {
        (self as u8 == other as u8) as u8
    }

    /// The bytes that it pushes at once.
    const fn saved(self) -> usize {
        match self {
            Self::CCall => 0,
            Self::Plain | Self::Import => 40,
            Self::Compiled => 48,
        }
    }

    /// How far above its return address the caller's stack pointer is.
    const fn base(self) -> usize {
        if matches!(self, Self::Import) { 8 } else { 152 }
    }
}

const FRAMES: usize = thread::mapping::FRAMES_OFFSET;

/// Where a field of the counter of id 0 lies. Each later id's lies lower.
const fn counter(field: usize) -> isize {
    field as isize - size_of::<Counter>() as isize
}

macro_rules! trampolines {
    ($($name:ident: $role:ident, $path:literal, for $caller:ident, or else $hook:ident;)*) => {$(
        #[unsafe(naked)]
        pub(super) unsafe extern "C" fn $name() {
            std::arch::naked_asm!(
                include_str!("trampoline.s"),
                concat!("luge_trampoline ", $path),
                "luge_forget_macros",
                ".purgem luge_forget_macros",
                is_c_call = const Caller::$caller.is(Caller::CCall),
                is_compiled = const Caller::$caller.is(Caller::Compiled),
                is_import = const Caller::$caller.is(Caller::Import),
                saved = const Caller::$caller.saved(),
                base = const Caller::$caller.base(),
                own_mark = const own::MARK,
                hook = sym hooks::$hook,
                saving_everything = sym slow::to_recorder,
                as_c_call = sym slow::as_c_call,
                attach = sym tls::attach,
                unbuffered = const tls::UNBUFFERED,

                has_plans = const offset_of!(Shortcut, has_plans),
                plans = sym plan::PLANS,
                id_shift = const ID_SHIFT,
                recorded = const plan::RECORDED,
                queried = const plan::wanting(Role::$role),
                entry_now = const plan::ENTRY_NOW,
                exit_now = const plan::EXIT_NOW,
                clock = const plan::CLOCK,
                values_wanted = const plan::VALUES,
                query_hook = sym query::hooks::$hook,
                to_queries = sym slow::to_queries,
                untraced = const tls::UNTRACED,
                query_lost = sym query::losses::COUNTS,
                lost_by_reentry = const query::losses::offset_of(Loss::Reentered),
                lost_without_memory = const query::losses::offset_of(Loss::NoMemory),
                wanted_by = sym plan::WANTED_BY,
                of_poll = const query::thread::OF_POLL,
                of_first_or_last_poll = const query::thread::OF_FIRST_OR_LAST_POLL,
                not_recorded_bit = const query::thread::NOT_RECORDED.ilog2(),
                hurry = const offset_of!(Probed, hurry),
                batch = const query::thread::BATCH,
                queue_mask = const query::thread::QUEUE - 1,
                probing = const offset_of!(Probed, busy),
                queued = const offset_of!(Probed, queued),
                taken = const offset_of!(Probed, taken),
                queue = const offset_of!(Probed, queue),

                divert = sym import::divert,
                divert_bytes = const import::CODE_BYTES,
                of_import = const hooks::OF_IMPORT,
                passing_stack = const offset_of!(Passing, stack),
                described_room = const offset_of!(Described, room),
                described_arguments = const offset_of!(Described, arguments),
                described_result = const offset_of!(Described, result),
                passing_described = const offset_of!(Passing, described),
                passing_spare = const offset_of!(Passing, r8),
                taken_bytes = const size_of::<Taken>(),
                taken_head = const offset_of!(Taken, head),
                taken_offset = const offset_of!(Taken, offset),
                taken_mask = const offset_of!(Taken, mask),
                taken_small_head = const offset_of!(Taken, small_head),
                taken_large = const offset_of!(Taken, large),
                taken_sign = const offset_of!(Taken, sign),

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
                    const offset_of!(Thread, totals.mishaps) + 8 * Mishap::Reentered as usize,

                frame = const size_of::<Frame>(),
                start = const FRAMES + offset_of!(Frame, start),
                child = const FRAMES + offset_of!(Frame, child),
                total_before = const FRAMES + offset_of!(Frame, total_before),
                stack = const FRAMES + offset_of!(Frame, stack),
                seal = const FRAMES + offset_of!(Frame, seal),
                key = const FRAMES + offset_of!(Frame, key),
                values_end = const FRAMES + offset_of!(Frame, values_end),

                short = const counter(offset_of!(Counter, short)),
                long = const counter(offset_of!(Counter, long)),
                total = const counter(offset_of!(Counter, total)),
                own = const counter(offset_of!(Counter, own)),
                ended = const -((ENDED << ID_SHIFT) as isize),
                fates = const -((FATES << ID_SHIFT) as isize),

                exit_distances = sym thread::EXIT_DISTANCES,
                deepest = const offset_of!(Thread, extent.deepest),
                deadline = const offset_of!(Thread, deadline),
                arguments_left = const offset_of!(Thread, sampling.arguments_left),
                arguments_passed_at = const offset_of!(Thread, sampling.arguments_passed_at),
                payload_bytes = const thread::PAYLOAD_WORDS * 8,
                value_words = const offset_of!(Thread, extent.value_words),
                call_value_words = const thread::MAX_CALL_WORDS,
                value_bytes = const size_of::<Value>(),
                last_word_type = const code::POINTER,

                enter_tag = const record::ENTER,
                exit_tag = const record::EXIT,
                future_tag = const record::FUTURE,
                argument_head = const thread::word_value_head(false, 0),
                result_head = const thread::word_value_head(true, 0),
                next_head =
                    const thread::word_value_head(false, 1) - thread::word_value_head(false, 0),
            )
        }
    )*};
}

trampolines! {
    enter: Enter, "enter", for Plain, or else event;
    exit: Exit, "exit", for Plain, or else event;
    compiled_enter: Enter, "enter", for Compiled, or else event;
    compiled_exit: Exit, "exit", for Compiled, or else event;
    import_enter: Enter, "enter", for Import, or else event;
    import_exit: Exit, "exit", for Import, or else event;
    poll_enter: PollEnter, "enter", for CCall, or else poll_enter;
    poll_exit: PollExit, "exit", for CCall, or else poll_exit;
    arguments: Arguments, "arguments", for CCall, or else arguments;
    results: Results, "results", for CCall, or else results;
    cancel: Cancel, "nothing", for CCall, or else cancel;
}
