//! The thread that keeps a recording within its budget, and takes the snapshots of its triggers.

use std::sync::Arc;
use std::time::Duration;

use luge_format::Budget;

use super::budget::Window;
use super::evidence::truncation;
use super::os::{self, Bell, OwnThread};
use super::session::Session;
use super::skipped::{self, SearchTimer};
use super::thread::registry;
use super::trigger::alarm;
use super::{control, desk};

/// How often the thread checks whether it alone keeps the process alive.
const IDLE_CHECK: Duration = Duration::from_secs(1);
/// How soon it tries the control lock again. It never waits for that, since a client may have it.
const LOCK_RETRY: Duration = Duration::from_millis(2);

/// Rung for an alarm, a new budget, or the end of the recording.
pub static BELL: Bell = Bell::new();

/// It ends by itself once the session is over.
pub fn spawn(session: Arc<Session>) -> std::io::Result<()> {
    OwnThread::spawn_detached(c"luge-watch", Box::new(move || run(&session)))
}

fn run(session: &Session) {
    if !session.is_published_at_once() {
        session.publish_catalog();
    }
    let mut uprobe_search = SearchTimer::new();
    while !os::has_program_ended() {
        let rings = BELL.rings();
        if session.is_over() {
            return;
        }
        let mut timeout = IDLE_CHECK;
        if alarm::is_raised() {
            match control::try_lock() {
                Some(mut control) => control.answer_alarm(),
                None => timeout = LOCK_RETRY,
            }
        }
        truncation::patrol();
        if !session.is_stream() {
            uprobe_search.run_if_due(skipped::search_recorded);
        }
        if registry::is_due_for_census() {
            desk::try_sweep();
        }
        if session.budget() == Budget::UNLIMITED {
            *session.window.lock() = Window::new();
        } else {
            timeout = timeout.min(session.window.lock().keep_to_budget(session));
        }
        BELL.wait(rings, timeout);
    }
}
