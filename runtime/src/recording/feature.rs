//! How a feature takes part in the life of the process, and of each recording.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use luge_format::control::Status;
use luge_format::options::Options;
use luge_format::{Anchor, TickRate};
use luge_recorder::callbacks::SlowCall;
use luge_recorder::session::Session;
use luge_recorder::shared::Quiescent;
use luge_recorder::thread::Thread;
use luge_sys::OnlyThread;

use crate::error::Error;
use crate::output::files::Folders;
use crate::sites::functions::Functions;
use crate::sites::selection::Selection;

const MAX_FEATURES: usize = 16;

static FEATURES: [OnceLock<&'static dyn Feature>; MAX_FEATURES] =
    [const { OnceLock::new() }; MAX_FEATURES];

pub type SharedSession = Pin<Arc<Session>>;

/// Adds a feature. Call this only once for each. Hooks run in the order of registration.
pub fn register(feature: &'static dyn Feature) {
    FEATURES.iter().any(|slot| slot.set(feature).is_ok());
}

/// The features that have been registered.
pub fn all() -> impl Iterator<Item = &'static dyn Feature> {
    FEATURES.iter().map_while(|slot| slot.get().copied())
}

/// Refuses `options` if they ask for what this build cannot do.
pub fn check_options(options: &Options) -> Result<(), Error> {
    all().try_for_each(|feature| feature.check_options(options))
}

/// Tells the features that the program has passed a sled or logged. Returns whether no feature needs to be
/// told again.
pub fn on_sign_of_life() -> bool {
    all().filter(|feature| !feature.on_sign_of_life()).count() == 0
}

/// What a forked child's features know.
#[derive(Clone, Copy)]
pub struct Child {
    pub only_thread: OnlyThread,
    /// Whether the parent has ever got ready to patch, or to listen.
    pub was_prepared: bool,
}

/// A part of luge that a build may leave out.
///
/// The hooks from `on_sign_of_life` on may run in a signal handler or a forked child, and must not allocate.
#[allow(unused_variables)]
pub trait Feature: Sync {
    fn check_options(&self, options: &Options) -> Result<(), Error> {
        Ok(())
    }
    /// `LUGE_OPTIONS` is about to start a recording.
    fn before_environment(&self, options: &Options) {}
    /// Does the feature's own part of `LUGE_OPTIONS`, once any recording has started.
    fn on_environment(&self, options: &Options) -> Result<(), Error> {
        Ok(())
    }
    /// Gives a recording that is about to start the feature's part of it, if it has any.
    fn extend(&self, plan: &mut Plan) -> Result<Option<Box<dyn Extension>>, Error> {
        Ok(None)
    }
    /// An object with sleds has been loaded.
    fn on_object_loaded(&self) {}
    /// The sleds of `ids` have been rewritten, and so were off for an instant.
    fn on_sleds_rewritten(&self, ids: &[u32]) {}
    /// The process is exiting. The recording ends after this.
    fn at_exit(&self) {}

    /// See [`on_sign_of_life`].
    fn on_sign_of_life(&self) -> bool {
        true
    }
    /// A `call` has taken as long as [`Plan::slow_call`], or longer.
    fn on_slow_call(&self, call: SlowCall) {}
    /// Whether the budget is to shed the function with this `id` last. Its calls are always timed.
    fn is_precious(&self, id: u32) -> bool {
        false
    }
    /// Something in the process wants a snapshot to be taken.
    fn on_snapshot_wanted(&self, why: &str) {}
    /// A thread of `session` has ended, and its state is about to be freed.
    fn on_thread_ended(&self, session: &Session, thread: &Thread) {}
    /// Does the work that is due, on the watch thread, or inside a traced call where there is none. Returns
    /// how long to wait before the next call.
    fn on_timer(&self, session: &Session) -> Duration {
        Duration::MAX
    }
    fn before_fork(&self) {}
    fn in_parent(&self) {}
    /// Returns whether the child is left with sleds on that only the parent's use of the feature wanted.
    fn in_child(&self, child: Child) -> bool {
        false
    }
}

/// A recording that is about to start.
pub struct Plan<'a> {
    pub options: &'a Options,
    pub is_stream: bool,
    /// Whether the recording streams to a file that the program or its launcher has named, and so is to be
    /// whole.
    pub is_to_named_file: bool,
    pub functions: &'a Functions,
    /// The folders that a client has passed, which take the place of those that the options name.
    pub folders: Folders,
    /// The least duration of a call that [`Feature::on_slow_call`] is to hear of.
    pub slow_call: Option<Duration>,
}

/// A recording that is on, under the control lock.
pub struct Context<'a> {
    pub session: &'a Session,
    pub selection: &'a Selection,
    /// What each snapshot is to warn of.
    pub warning: Option<&'static str>,
    pub is_from_environment: bool,
}

/// Why a recording ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Stopped,
    /// A forked child's own recording takes the place of the one that it inherited.
    Replaced,
}

/// A feature's part of one recording. If the start fails, the extension is dropped.
#[allow(unused_variables)]
pub trait Extension: Send {
    /// There may be new functions.
    fn on_functions(&mut self, selection: &mut Selection, rate: TickRate) {}
    /// The session has been made, and no thread has used it yet.
    fn attach(&mut self, session: &SharedSession) -> Result<(), Error> {
        Ok(())
    }
    /// Whether [`Feature::on_timer`] or [`Extension::do_work`] needs the watch thread.
    fn needs_watch(&self) -> bool {
        false
    }
    /// The start can no longer fail.
    fn activate(&mut self) {}
    /// The recording gets the filter of `options`.
    fn on_refilter(&mut self, options: &Options) {}
    /// Does what `watch::request_work` was called for. In a forked child this must not allocate.
    fn do_work(&mut self, context: &Context) {}
    fn add_to_status(&self, status: &mut Status) {}
    /// Whether the recording takes snapshots by itself.
    fn takes_snapshots(&self) -> bool {
        false
    }
    /// A panic is about to drop the recording.
    fn on_unwind(&self) {}
    fn before_stop(&mut self, ending: Ending) {}
    /// The recording's file is complete. Returns any failure that its owner has yet to hear of.
    fn after_stop(&mut self, end: Anchor, quiescent: Option<&Quiescent>) -> Result<(), Error> {
        Ok(())
    }
    /// Whether a forked child has use for the flight recorder.
    fn is_wanted_in_child(&self) -> bool {
        false
    }
    /// The session has become a forked child's own. This must not allocate.
    fn begin_in_child(&mut self, only_thread: OnlyThread, session: &Session) {}
}
