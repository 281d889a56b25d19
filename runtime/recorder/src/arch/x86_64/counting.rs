//! What the stubs of the compiler's sleds call if calls may be counted: the paths in `counting.s`.

use core::mem::offset_of;

use luge_format::record::ID_SHIFT;
use luge_sys::arch::{own_mark, thread_pointer, tls};

use super::offsets::{FRAMES, NODES};
use super::trampoline::{compiled_enter, compiled_exit};
use crate::shared::{SHARED, SHORTCUT, Shared};
use crate::thread::state::{Frame, Thread};
use crate::thread::tree::{Node, RECENT_CALLEES};

/// The trampoline of the compiler's entry sleds, or else of its `ret` sleds, for stubs that store the function's
/// key in the red zone. It preserves every register but the flags.
#[inline(never)]
pub fn counting_trampoline(is_entry: bool) -> Option<unsafe extern "C" fn()> {
    Some(if is_entry { count_entry } else { count_return })
}

macro_rules! counting {
    ($($name:ident: is_entry $is_entry:literal, or else $trampoline:ident;)*) => {$(
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                include_str!("counting.s"),
                is_entry = const $is_entry,
                edge = const $is_entry * 8,
                trampoline = sym $trampoline,

                shortcut = sym SHORTCUT,
                shared = sym SHARED,
                epoch = const offset_of!(Shared, epoch),
                tls_id = sym thread_pointer::ID,
                unbuffered = const tls::UNBUFFERED,
                may_be_marked = const own_mark::MAY_BE_MARKED_OFFSET,

                busy = const offset_of!(Thread, handshake.busy),
                seen_epoch = const offset_of!(Thread, epoch),
                top = const offset_of!(Thread, top),
                counted = const offset_of!(Thread, counted),
                deepest = const offset_of!(Thread, extent.deepest),
                index_start = const offset_of!(Thread, index.start),
                index_mask = const offset_of!(Thread, index.mask),
                position = const offset_of!(Thread, tree_head.position),
                is_counting = const offset_of!(Thread, tree_head.is_counting),
                counted_calls = const offset_of!(Thread, tree_head.counted_calls),

                frame = const size_of::<Frame>(),
                stack = const FRAMES + offset_of!(Frame, stack),
                key = const FRAMES + offset_of!(Frame, key),
                caller = const FRAMES + offset_of!(Frame, caller),
                counted_edge = const FRAMES + offset_of!(Frame, caller) + size_of::<u32>(),

                node_tag = const NODES + offset_of!(Node, tag),
                node_recent_callees = const NODES + offset_of!(Node, recent_callees),
                key_to_callee_shift = const ID_SHIFT - size_of::<u32>().ilog2(),
                callee_mask = const (RECENT_CALLEES - 1) * size_of::<u32>(),
                node_position = const NODES + offset_of!(Node, position),
                node_counted = const NODES + offset_of!(Node, counted),
                node_counted_until = const NODES + offset_of!(Node, counted_until),
            )
        }
    )*};
}

counting! {
    count_entry: is_entry 1, or else compiled_enter;
    count_return: is_entry 0, or else compiled_exit;
}
