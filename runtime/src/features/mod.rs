//! The parts of luge that a build may leave out. Each has a folder, a Cargo feature and a line below.
//!
//! A feature may use the layers beneath it, and the features that are listed before it. No layer names a
//! feature.
#![cfg(all(
    feature = "record",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_endian = "little",
    target_os = "linux",
    not(miri),
    not(luge_off)
))]

#[cfg(feature = "budget")]
mod budget;
#[cfg(any(feature = "live", feature = "queries"))]
mod client;
#[cfg(feature = "crashes")]
mod crashes;
#[cfg(feature = "handlers")]
pub mod handlers;
#[cfg(any(feature = "budget", feature = "queries"))]
mod hot_functions;
#[cfg(feature = "imports")]
mod imports;
#[cfg(feature = "live")]
pub mod live;
#[cfg(feature = "messages")]
pub mod messages;
#[cfg(feature = "queries")]
pub mod queries;
#[cfg(feature = "tracing")]
pub mod spans;
#[cfg(feature = "triggers")]
pub mod triggers;

use std::sync::Once;

use luge_format::options::Options;

use crate::error::Error;
use crate::recording::feature::{self, Feature};

/// Stands in for a feature that the build lacks, and names it to whoever asks for it.
#[allow(dead_code, reason = "a build may have every feature")]
struct LeftOut {
    name: &'static str,
    is_asked_for: fn(&Options) -> bool,
}

impl Feature for LeftOut {
    fn check_options(&self, options: &Options) -> Result<(), Error> {
        // The options of the whole process are refused separately, so that a recording starts all the same.
        let of_recording =
            Options { listen: None, query: None, rules: Vec::new(), ..options.clone() };
        if (self.is_asked_for)(&of_recording) { Err(Error::left_out(self.name)) } else { Ok(()) }
    }

    fn on_environment(&self, options: &Options) -> Result<(), Error> {
        let Options { listen, query, rules, .. } = options.clone();
        let of_process = Options { listen, query, rules, ..Options::default() };
        if (self.is_asked_for)(&of_process) { Err(Error::left_out(self.name)) } else { Ok(()) }
    }
}

/// Registers each feature that the build has, and a [`LeftOut`] for each other.
macro_rules! features {
    ($($name:literal: $register:expr, if $is_asked_for:expr;)*) => {$(
        #[cfg(feature = $name)]
        $register;
        #[cfg(not(feature = $name))]
        feature::register(&LeftOut { name: $name, is_asked_for: $is_asked_for });
    )*};
}

/// Every way into the runtime calls this first. Messages and handlers register themselves at their first
/// use, so that a program which has none does not link them.
pub fn register_all() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        features! {
            "imports": imports::register(), if |it| !it.imports.is_empty() || it.plans.is_some();
            "messages": feature::register(&messages::Routes), if |it| !it.rules.is_empty();
            "budget": feature::register(&budget::Budgets), if |it| it.budget.is_some_and(|it| it != luge_format::Budget::UNLIMITED);
            "triggers": feature::register(&triggers::Triggers), if Options::takes_snapshots;
            "crashes": feature::register(&crashes::Crashes), if |it| it.ring_file.is_some() || it.crash_dump.is_some();
            "queries": feature::register(&queries::Queries), if |it| it.query.is_some();
            "live": feature::register(&live::Live), if |it| it.listen.is_some();
        }
        #[cfg(feature = "tracing")]
        spans::register();
    });
}
