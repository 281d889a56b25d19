//! The thread that does the features' timed work, such as keeping the budget. It also takes triggers'
//! snapshots, and the samples that give counted calls their time.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use luge_recorder::callbacks::CALLBACKS;
use luge_recorder::session::Session;
use luge_recorder::thread::registry;
use luge_recorder::{record, shared};
use luge_sys::thread::{self, OwnThread};
use luge_sys::wait::Wakeup;

use super::collection::{self, Collection};
use super::feature::{self, SharedSession};
use super::sampler::Sampler;
use super::{catalog, ring_file};
use crate::sites::skipped::{self, SearchTimer};

/// How often the thread checks whether it alone keeps the process alive.
const IDLE_CHECK: Duration = Duration::from_secs(1);
/// How soon the thread tries the control lock again. The thread never waits for that lock, since a client may
/// hold it.
const LOCK_RETRY: Duration = Duration::from_millis(2);

static WAKEUP: Wakeup = Wakeup::new();
static IS_WORK_REQUESTED: AtomicBool = AtomicBool::new(false);
/// Whether traced threads do the work, because this is a forked child.
static IS_ABSENT: AtomicBool = AtomicBool::new(false);

/// Starts the thread, which ends by itself once the session is over. With `publishes_catalog`, the thread
/// first publishes the catalog, so that the start need not wait for that.
pub fn spawn(session: SharedSession, publishes_catalog: bool) -> std::io::Result<()> {
    IS_ABSENT.store(false, Relaxed);
    let watched = session.clone();
    let work = move || {
        if publishes_catalog {
            catalog::publish(&session);
        }
        run(&session);
    };
    OwnThread::spawn_detached(c"luge-watch", Box::new(work)).inspect(|()| watched.note_sampler())
}

/// Leaves the work to traced threads.
pub fn begin_in_child() {
    IS_ABSENT.store(true, Relaxed);
}

/// Wakes the thread to look at the session again.
pub fn wake() {
    WAKEUP.wake();
}

/// Asks for `Extension::do_work` to be called soon. Neither waits nor allocates.
pub fn request_work() {
    if IS_ABSENT.load(Relaxed) {
        return record::request_work();
    }
    IS_WORK_REQUESTED.store(true, Release);
    wake();
}

/// Does the features' work that is due, and returns how long to wait before the next call.
pub fn on_timer(session: &Session) -> Duration {
    feature::all().map(|feature| feature.on_timer(session)).min().unwrap_or(Duration::MAX)
}

fn run(session: &Session) {
    let (mut uprobe_search, mut sampler) = (SearchTimer::new(), Sampler::new());
    while !thread::has_program_ended() {
        let wakes = WAKEUP.count();
        if session.is_over() {
            return;
        }
        let mut timeout = IDLE_CHECK;
        if IS_WORK_REQUESTED.swap(false, Acquire)
            && CALLBACKS.get().is_some_and(|callbacks| !(callbacks.do_requested_work)())
        {
            IS_WORK_REQUESTED.store(true, Relaxed);
            timeout = LOCK_RETRY;
        }
        // Any thread may have blocked SIGBUS since it last caught up with the epoch.
        if ring_file::is_open() && !ring_file::check() {
            shared::bump_epoch();
        }
        if !session.is_stream() {
            uprobe_search.run_if_due(skipped::search_recorded);
        }
        if registry::is_due_for_census() {
            collection::try_chore(Collection::sweep);
        }
        sampler.wait(session, &WAKEUP, wakes, timeout.min(on_timer(session)));
    }
}
