//! What a sled does if the program has attached a handler to it.

use luge_format::record::ID_SHIFT;
use luge_format::sled::{Origin, Role};
use luge_sys::clock;

use super::entry_points::queries;
use crate::callbacks::{HANDLER_CALLBACK, QUERY_CALLBACKS};
use crate::value::SlowEvent;
use crate::{plan, record};

/// A stub passes its trampoline one number: the function's key, plus these flags.
const IS_EXIT: u32 = 1;
const IS_POLL: u32 = 2;
pub(super) const IS_COMPILED: u32 = 4;

/// The number that the stub of a sled with a handler passes; `None` for a role that handlers do not see.
pub(super) fn number(role: Role, origin: Origin, id: u32) -> Option<u32> {
    let flags = match role {
        Role::Enter => 0,
        Role::Exit => IS_EXIT,
        Role::PollEnter => IS_POLL,
        Role::PollExit => IS_POLL | IS_EXIT,
        _ => return None,
    };
    let origin_flag = if origin == Origin::Compiler { IS_COMPILED } else { 0 };
    Some(id << ID_SHIFT | flags | origin_flag)
}

/// Calls the handlers, and serves the recording and the queries too. `stack` is the stack pointer that the call's
/// frame keeps. The caller has marked this as luge's own code, and keeps `errno`.
///
/// # Safety
/// `number` is from [`number`]. For a poll, `life` and `end` are the sled's arguments.
pub(super) unsafe fn dispatch(life: *mut u64, end: usize, number: u32, stack: u32) {
    let (id, is_exit, is_poll) = (number >> ID_SHIFT, number & IS_EXIT != 0, number & IS_POLL != 0);
    let role = match (is_poll, is_exit) {
        (false, false) => Role::Enter,
        (false, true) => Role::Exit,
        (true, false) => Role::PollEnter,
        (true, true) => Role::PollExit,
    };
    let call_handlers = || HANDLER_CALLBACK.get().map_or((), |callback| callback(id, role));
    // The handlers' time is left out of the call's own.
    if !is_exit {
        call_handlers();
    }
    let key = id << ID_SHIFT;
    if !is_poll {
        let event = SlowEvent { key, is_entry: !is_exit, stack, time: clock::now(), import: None };
        if plan::of(id) & plan::query_bit(role) != 0 {
            QUERY_CALLBACKS.get().inspect(|callbacks| (callbacks.event)(event, false));
        }
        if plan::is_recorded(id) {
            record::event(event);
        }
    } else if plan::wants(id, role) {
        let entry_point: unsafe extern "C" fn(_, _, _, _) =
            if is_exit { queries::poll_exit } else { queries::poll_enter };
        // SAFETY: the caller's promise.
        unsafe { entry_point(&mut *life, end, key, stack) };
    }
    if is_exit {
        call_handlers();
    }
}
