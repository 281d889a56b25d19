//! The thread that keeps a recording within its budget, and takes the snapshots of its triggers.
//!
//! It takes the control lock only to act, lest a `fork` find that held.

use std::sync::Arc;
use std::time::Duration;

use luge_format::Budget;

use super::budget::Scales;
use super::os::{self, Bell, OwnThread};
use super::session::Session;
use super::thread::registry;
use super::trigger::alarm;
use super::{control, desk};

/// How often the thread checks whether it alone keeps the process alive.
const IDLE_CHECK: Duration = Duration::from_secs(1);

/// Rung for an alarm, a new budget, or the end of the recording.
pub static BELL: Bell = Bell::new();

/// It ends by itself once the session is over.
pub fn spawn(id: u64, session: Arc<Session>) -> std::io::Result<()> {
    OwnThread::spawn(c"luge-watch", Box::new(move || run(id, &session))).map(OwnThread::detach)
}

fn run(id: u64, session: &Session) {
    if !session.is_published_at_once() {
        session.publish_catalog();
    }
    let mut scales = None;
    while !os::has_program_ended() {
        let rings = BELL.rings();
        if session.is_over() {
            return;
        }
        if alarm::is_raised() {
            let Ok(mut control) = control::lock() else { return };
            control.answer_alarm();
        }
        if registry::is_due_for_census() {
            desk::try_sweep();
        }
        let mut timeout = IDLE_CHECK;
        if session.budget() == Budget::UNLIMITED {
            scales = None;
        } else {
            let scales = scales.get_or_insert_with(|| Scales::new(session));
            if scales.remaining().is_zero() {
                let shed = scales.weigh(session.budget());
                if !shed.is_empty() {
                    let Ok(mut control) = control::lock() else { return };
                    control.shed(id, &shed);
                }
            }
            timeout = scales.remaining();
        }
        BELL.wait(rings, timeout);
    }
}
