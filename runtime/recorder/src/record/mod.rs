//! What a thread does at each event. This is the definition: the assembly in `arch/` is only a speed-up.

mod block;
pub(crate) mod calls;
mod cost;
mod counted;
mod events;
mod file;
mod join;
mod polls;
mod recorder;
mod review;
mod spans;
mod stale;
mod unwound;
mod values;
mod waits;

pub(crate) use events::event_of_busy_thread;
pub use events::{
    cancel, do_requested_work, event, note_await, poll_enter, poll_exit, request_work,
    store_open_calls, values, wake,
};
pub use join::FORCE_RUST_PATHS;
pub(crate) use recorder::Busy;
pub use spans::{SpanLife, charge_span, span_close, span_exit};
pub use stale::{begin_change, end_any_change, end_change, forget_changes};
pub(crate) use unwound::end_unwound_calls;
