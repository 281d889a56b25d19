//! A stream that the `luge` command drains from outside.
//!
//! The ring, the channels and each thread's state lie in memory that the command shares, and all other
//! blocks go through a queue there. So the process needs no thread and no descriptor, and loses nothing
//! however it ends. Only [`connect`] allocates.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::time::Duration;

use luge_format::options::Options;
use luge_recorder::callbacks::SharedRoom;
use luge_recorder::ring::Ring;
use luge_recorder::session::Session;
use luge_recorder::thread::shared_pages::layout;
use luge_recorder::{record, shared};
use luge_sys::lock::Lock;
use luge_sys::memory::Mapping;
use luge_sys::signals::Blocked;
use luge_sys::{OnlyThread, clock};

use super::collection::{self, Collection};
use super::{message_store, writer};
use crate::output::arena::{Gap, PartKind};
use crate::output::byte_queue::QUEUE_BYTES;
use crate::output::drainer::Drainer;
use crate::sites::arming;
use crate::sites::skipped::{self, SearchTimer};

/// How long a thread waits for another to attach, which takes a few system calls.
const ATTACH_TIMEOUT: Duration = Duration::from_secs(1);
/// The least time between two rounds of [`do_chores`].
const CHORES_INTERVAL_NS: u64 = 100_000_000;
/// The most threads of one process that have shared rooms.
const MAX_ROOMS: usize = 4096;

/// Whether the process's ring and queue are shared. A forked child attaches at its first event or message,
/// since most children are about to `exec`.
static STATE: AtomicU8 = AtomicU8::new(NOT_DRAINED);
const NOT_DRAINED: u8 = 0;
const DETACHED: u8 = 1;
const ATTACHED: u8 = 2;
static ATTACHING: Lock<()> = Lock::new(());

/// How many shared rooms the process has.
static ROOMS: AtomicUsize = AtomicUsize::new(0);

static ARE_CHORES_DUE: AtomicBool = AtomicBool::new(false);
static CHORES: Lock<Chores> = Lock::new(Chores { due_ns: 0, uprobe_search: None });

#[derive(Default)]
struct Chores {
    due_ns: u64,
    uprobe_search: Option<SearchTimer>,
}

/// Has the command that launched this process drain `ring`, if it can. It cannot take context switches,
/// and a ring file needs the same pages.
pub fn connect(options: &Options, ring: &Ring) -> Option<&'static Drainer> {
    let notices = options.notify.as_deref()?;
    // Without that, a child of a raw `clone` would write to its parent's state.
    if options.switches || options.ring_file.is_some() || !shared::notices_every_fork() {
        return None;
    }
    let of_channels = message_store::get().map_or(0, |store| store.largest_part_bytes());
    let stride = (QUEUE_BYTES + ring.shared_bytes()).max(layout::BYTES).max(of_channels);
    let drainer = Drainer::connect(notices, stride).ok()?;
    STATE.store(DETACHED, Relaxed);
    attach(drainer, ring).then_some(drainer)
}

/// Shares the ring, the queue and the channels, unless that has been done. Returns whether it has been.
fn attach(drainer: &Drainer, ring: &Ring) -> bool {
    if STATE.load(Acquire) == DETACHED {
        let _blocked = Blocked::all();
        let Some(_attaching) = ATTACHING.lock_within(ATTACH_TIMEOUT) else { return false };
        if STATE.load(Acquire) == DETACHED {
            let is_attached = drainer.attach(ring.shared_bytes(), &|pages| ring.move_to(pages));
            if is_attached {
                message_store::get().inspect(|store| store.share(drainer));
            }
            STATE.store(if is_attached { ATTACHED } else { NOT_DRAINED }, Release);
            // A process that has just been launched can still write the trace itself.
            if !is_attached && shared::is_active() {
                count_lost_child();
                arming::orphan();
            }
        }
    }
    STATE.load(Acquire) == ATTACHED
}

/// The command that drains this process now, if there is one.
pub fn drainer() -> Option<&'static Drainer> {
    Drainer::get().filter(|_| STATE.load(Acquire) == ATTACHED)
}

/// Attaches a forked child that is about to log its first message.
#[inline]
pub fn before_message() {
    if STATE.load(Acquire) == DETACHED {
        let _blocked = Blocked::all();
        let mut collection = collection::lock_within(ATTACH_TIMEOUT);
        let stream = collection.as_deref_mut().and_then(Collection::stream);
        if let (Some(drainer), Some(stream)) = (Drainer::get(), stream)
            && attach(drainer, &stream.collector.session.ring)
        {
            stream.write_waiting();
        }
    }
}

/// A shared room for a thread that is joining `session`.
pub fn take_room(session: &Session) -> Option<SharedRoom> {
    let drainer = Drainer::get().filter(|drainer| attach(drainer, &session.ring))?;
    // A thread whose state is shared takes three mappings, of which a process may have only so many.
    if ROOMS.load(Relaxed) >= MAX_ROOMS {
        return None;
    }
    let (number, pages) = drainer.take_part(PartKind::Thread, layout::BYTES)?;
    ROOMS.fetch_add(1, Relaxed);
    Some(SharedRoom { number, pages })
}

/// Maps the room with that `number` again.
pub fn map_room(number: usize) -> Option<Mapping> {
    drainer()?.map(number, layout::BYTES)
}

/// A thread has ended, or could not move into its room.
pub fn release_room(number: usize) {
    if let Some(drainer) = drainer() {
        ROOMS.fetch_sub(1, Relaxed);
        drainer.release_part(number);
    }
}

/// A thread or a channel is not shared, so that a kill would lose its latest calls or messages.
pub fn note_unshared() {
    drainer().inspect(|drainer| drainer.note_gap(Gap::Unshared));
}

/// This forked child cannot be traced.
pub fn count_lost_child() {
    Drainer::get().map(|drainer| drainer.table.lost_processes.fetch_add(1, Relaxed));
}

/// A thread has tried to queue a block, and so many slots are queued now, if it could.
pub fn on_block_queued(session: &Session, backlog: Option<usize>) {
    let drainer = drainer();
    if backlog.is_none() || backlog == Some(session.ring.wake_at()) {
        match drainer.filter(|drainer| drainer.is_draining()) {
            Some(drainer) => drainer.wake(),
            // With nobody to drain it, the program should not pay for tracing or wait for room.
            None if !session.is_abandoned() => {
                session.abandon();
                arming::orphan();
            }
            None => {}
        }
    }
}

/// Sends a running thread's `checkpoint`, unless that would have to wait. The command asks again soon.
pub fn send_checkpoint(checkpoint: &[u8]) {
    if let Some(mut collection) = collection::lock_within(Duration::ZERO)
        && let Some(stream) = collection.stream()
        && drainer().is_some_and(|drainer| drainer.queue.room() >= checkpoint.len())
    {
        stream.out.write(Ok(checkpoint));
    }
    if CHORES.try_lock().is_some_and(|chores| clock::monotonic_ns() >= chores.due_ns) {
        ARE_CHORES_DUE.store(true, Relaxed);
        record::request_work();
    }
}

/// Does what a writer thread would do from time to time, if that is due. The caller is a traced thread.
pub fn do_chores() {
    let Some(mut chores) = CHORES.try_lock().filter(|_| ARE_CHORES_DUE.swap(false, Relaxed)) else {
        return;
    };
    chores.due_ns = clock::monotonic_ns() + CHORES_INTERVAL_NS;
    chores.uprobe_search.get_or_insert_with(SearchTimer::new).run_if_due(skipped::search_recorded);
    collection::try_chore(|collection| {
        collection.sweep();
        if let Some(stream) = collection.stream() {
            stream.write_waiting();
            stream.write_messages();
            stream.write_status(clock::anchor(), false);
        }
    });
}

/// Has the command look at the channels, of which one is filling.
pub fn on_channel_filling() {
    let Some(drainer) = drainer() else { return writer::wake() };
    drainer.table.filled_channels.fetch_add(1, Release);
    drainer.wake();
}

/// The recording has ended.
pub fn end() {
    drainer().inspect(|drainer| drainer.wake());
    STATE.store(NOT_DRAINED, Release);
}

/// Gives a forked child a `ring` and a queue of its own. Returns whether that succeeded, which a limit on memory
/// may prevent. The child then must not record.
pub fn leave_to_parent(only_thread: OnlyThread, ring: &Ring) -> bool {
    let has_left = ring.leave_to_parent(only_thread)
        && Drainer::get().is_some_and(|drainer| drainer.leave_queue_to_parent(only_thread));
    if !has_left {
        count_lost_child();
    }
    has_left
}

/// Leaves the parent's parts to the parent. `session` is the child's own, if it goes on recording.
pub fn begin_in_child(only_thread: OnlyThread, session: Option<&Session>) {
    let Some(drainer) = Drainer::get() else { return };
    let goes_on = session.is_some_and(|session| session.settings.is_drained);
    ATTACHING.reset(only_thread, ());
    ROOMS.store(0, Relaxed);
    CHORES.lock_or_reset(only_thread);
    STATE.store(if goes_on { DETACHED } else { NOT_DRAINED }, Relaxed);
    drainer.begin_in_child(only_thread, goes_on);
}
