//! Keeps a recording's overhead within its budget. Functions that are too hot to be timed are counted, and
//! those that are too hot even for that are *shed*.
//!
//! The cost of tracing is that of the fast paths, by [`luge_format::cost`], and all that the threads have
//! measured into the session's ledger.

mod limit;
mod window;

use std::time::Duration;

use luge_format::control::Status;
use luge_format::options::Options;
use luge_format::{Budget, Ticks};
use luge_recorder::session::Session;
use luge_recorder::thread::Thread;
use luge_sys::OnlyThread;
use luge_sys::lock::Lock;

use self::window::Window;
use super::hot_functions::WINDOW_NS;
use crate::error::Error;
use crate::recording::feature::{Child, Extension, Feature, Plan, SharedSession};

/// The current window, for whichever thread enforces the budget.
static WINDOW: Lock<Window> = Lock::new(Window::new());

pub struct Budgets;

impl Feature for Budgets {
    fn extend(&self, plan: &mut Plan) -> Result<Option<Box<dyn Extension>>, Error> {
        let default = if plan.is_to_named_file { Budget::UNLIMITED } else { Budget::DEFAULT };
        limit::set(plan.options.budget.unwrap_or(default));
        *WINDOW.lock() = Window::new();
        Ok(Some(Box::new(Self)))
    }

    fn on_thread_ended(&self, session: &Session, thread: &Thread) {
        if limit::get() != Budget::UNLIMITED {
            thread.take_last_calls(&mut |id, calls| session.ledger.add_ended_calls(id, calls));
        }
    }

    fn on_timer(&self, session: &Session) -> Duration {
        // An earlier recording's thread may still be here, and must leave the window to the new one's.
        let Some(mut window) = WINDOW.try_lock().filter(|_| !session.is_over()) else {
            return Duration::from_nanos(*WINDOW_NS.start());
        };
        if limit::get() == Budget::UNLIMITED {
            *window = Window::new();
            return Duration::MAX;
        }
        window.keep_to_budget(session)
    }

    fn in_child(&self, child: Child) -> bool {
        if child.was_prepared {
            WINDOW.reset(child.only_thread, Window::new());
        }
        false
    }
}

impl Extension for Budgets {
    fn needs_watch(&self) -> bool {
        limit::get() != Budget::UNLIMITED
    }

    fn on_refilter(&mut self, options: &Options) {
        if let Some(budget) = options.budget {
            limit::set(budget);
        }
    }

    fn add_to_status(&self, status: &mut Status) {
        status.budget_millionths = limit::get().millionths();
    }

    fn attach(&mut self, session: &SharedSession) -> Result<(), Error> {
        leave_to_traced_threads(session);
        Ok(())
    }

    fn begin_in_child(&mut self, _: OnlyThread, session: &Session) {
        leave_to_traced_threads(session);
    }
}

/// Makes the traced threads enforce the budget, if there is a budget and luge has no thread to do so.
fn leave_to_traced_threads(session: &Session) {
    if session.is_threadless() && limit::get() != Budget::UNLIMITED {
        // The delay lets a child that is about to `exec` skip the work.
        let delay = session.settings.rate.ticks(*WINDOW_NS.start() / 8);
        session.set_first_deadline(Ticks(session.started().0 + delay.0));
    }
}
