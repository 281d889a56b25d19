//! Callbacks from the recorder to the layers above it. Each is set once, and is never on a fast path.
//!
//! All callbacks run inside traced calls, so their implementations must keep this crate's rules.

use core::ops::Range;
use core::time::Duration;

use luge_format::Ticks;
use luge_format::sled::Role;
use luge_sys::memory::{Backing, Mapping};
use once_cell::race::OnceRef;

use crate::session::Session;
use crate::value::{SlowEvent, Value};
use crate::wakers::PollEnd;

/// The callbacks to the code that owns recordings.
pub struct Callbacks {
    /// A thread has tried to queue a block of a stream. The argument is the backlog in slots, or `None` if
    /// the ring was full.
    pub on_block_queued: fn(&Session, Option<usize>),
    /// Gives a shared room to a thread that is joining a session which is drained.
    pub take_shared_room: fn(&Session) -> Option<SharedRoom>,
    /// Maps the shared room with this number again, for a thread whose state grows.
    pub map_shared_room: fn(usize) -> Option<Mapping>,
    /// The shared room with this number is no longer in use.
    pub release_shared_room: fn(usize),
    /// A thread of a drained session could not get a shared room.
    pub on_unshared_thread: fn(),
    /// A thread has made this checkpoint, for the process that drains it.
    pub on_checkpoint: fn(&[u8]),
    /// A thread has joined the session.
    pub on_thread_joined: fn(&Session),
    /// A thread may come to count calls without the clock, and needs to be sampled from now on.
    pub on_samples_wanted: fn(&Session),
    /// A thread that has been traced is exiting.
    pub on_thread_exit: fn(),
    /// A thread is catching up with a new epoch. Returns whether it may take the fast paths afterwards.
    pub on_new_epoch: fn() -> bool,
    /// A thread has passed its deadline. Returns how long until the next one.
    pub on_deadline: fn(&Session) -> Duration,
    /// A call, a future or a poll has taken long enough to be heard of.
    pub on_slow_call: fn(SlowCall),
    /// A poll has shown a waker whose table lies at this address. The closure is told whether its wakes are
    /// recorded from now on, while that cannot change. If it is not told, the question comes again.
    pub on_waker_table: fn(usize, &dyn Fn(bool)),
    /// A thread has passed a sled, and found no session.
    pub on_idle_event: fn(),
    /// A child has passed a sled before luge's fork handler has run. Returns whether that is still to come.
    pub on_unhandled_fork: fn() -> bool,
    /// Does the work of `record::request_work`, on a spare stack. Returns `false` to be tried again.
    pub do_requested_work: fn() -> bool,
}

/// A call that has been slow.
#[derive(Clone, Copy)]
pub struct SlowCall {
    /// The id of its function.
    pub id: u32,
    /// How long it took.
    pub duration: Ticks,
    /// Whether it is one poll of an async function with the attribute, whose calls are whole futures.
    pub is_poll: bool,
}

/// The recording's callbacks, which are set before any sled is patched.
pub static CALLBACKS: OnceRef<Callbacks> = OnceRef::new();

/// The callbacks for events that queries want, and that a fast path did not queue. Except for `event`, each
/// also serves the recording.
pub struct QueryCallbacks {
    /// An entry or exit, and whether the fast path has marked the thread's queue as busy.
    pub event: fn(SlowEvent, bool),
    /// The values of the call with this key, and whether they are its results.
    pub values: fn(u32, &[Value], bool),
    /// The start of a poll, with its key, its future's word and its stack pointer.
    pub poll_enter: fn(u32, &mut u64, u32),
    /// The end of a poll, with the same arguments as its start, and how it has ended.
    pub poll_exit: fn(u32, &mut u64, u32, PollEnd),
}

/// The queries' callbacks, which are set before any plan has a query's bit.
pub static QUERY_CALLBACKS: OnceRef<QueryCallbacks> = OnceRef::new();

/// Calls the program's own handlers for the sled of this function's id and role.
pub static HANDLER_CALLBACK: OnceRef<fn(u32, Role)> = OnceRef::new();

/// A *shared room*: the region of shared memory that holds one thread's state, for the process that drains
/// it.
pub struct SharedRoom {
    /// The room's index.
    pub number: usize,
    /// The room's pages, all of them zeros.
    pub pages: Mapping,
}

/// A *room*: the region of a ring file that holds one thread's block and open calls.
pub struct Room {
    /// The room's index.
    pub number: usize,
    /// The room's pages.
    pub pages: Backing,
}

/// A file whose pages take the place of a part of each thread's state, and that may be lost at any time.
pub trait ThreadFile: Sync {
    /// Gives a thread a room for the pages at these addresses, if a file is open and has one left.
    fn take_room(&self, pages: [Range<usize>; 2]) -> Option<Room>;
    /// Notes that a thread no longer maps this room.
    fn leave_room(&self, number: usize);
    /// Frees the room of a thread that has ended.
    fn free_room(&self, number: usize);
    /// Whether a file is in use, lost or not.
    fn is_open(&self) -> bool;
    /// Whether the file is known to be lost.
    fn is_lost(&self) -> bool;
    /// Looks for a truncation, and returns whether the file is lost.
    fn check(&self) -> bool;
    /// Notes that a thread has found its own part of the file overwritten.
    fn report_damage(&self);
}

/// The ring file's callbacks, which are set when the first ring file is opened.
pub static THREAD_FILE: OnceRef<&'static dyn ThreadFile> = OnceRef::new();
