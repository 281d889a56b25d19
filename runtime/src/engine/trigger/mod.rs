//! Snapshots that a flight recorder takes by itself.

pub mod alarm;
mod folder;

use std::time::Duration;

pub use folder::{Folder, Folders};
use luge_format::filter::Glob;
use luge_format::options::Options;
use luge_format::{TickRate, Ticks};

use self::alarm::Cause;
use super::arch::cpu;
use super::control::{self, Control};
use super::output::Target;
use super::selection::Selection;
use crate::{Error, ErrorKind};

pub struct Triggers {
    rules: Vec<(Glob, Duration)>,
    folder: Folder,
    keep: usize,
    cooldown: Duration,
    pub taken: u64,
    /// Why the last snapshot could not be written, if it could not.
    pub failure: Option<Error>,
}

fn ticks(rate: TickRate, duration: Duration) -> Ticks {
    rate.ticks(luge_format::saturating_ns(duration))
}

impl Triggers {
    /// Those of `options`, if it asks for any. `traced` are the names of the functions chosen.
    pub fn new(
        options: &Options,
        is_flight: bool,
        folder: Option<Folder>,
        traced: impl FnOnce() -> Vec<String>,
    ) -> Result<Option<Self>, Error> {
        if !options.takes_snapshots() {
            return Ok(None);
        }
        let invalid = |cause: String| Err(Error::new(ErrorKind::InvalidOption, cause));
        if !is_flight {
            return invalid(
                "only a flight recorder has triggers; a stream keeps every slow call".into(),
            );
        }
        let traced = traced();
        for (glob, duration) in &options.triggers {
            let (glob, names) = (Glob::new(glob), traced.iter().map(String::as_str));
            if *duration < options.min_duration() {
                return invalid(
                    "a trigger is shorter than the minimum duration; lower that".into(),
                );
            } else if !names.clone().any(|name| glob.matches(name)) {
                return invalid(format!(
                    "a trigger would never fire: among those traced, {}",
                    glob.explain_miss(names)
                ));
            }
        }
        let own_folder = || Folder::create(options.snapshot_dir.as_deref().unwrap_or(".".as_ref()));
        Ok(Some(Self {
            rules: options
                .triggers
                .iter()
                .map(|(glob, duration)| (Glob::new(glob), *duration))
                .collect(),
            folder: folder.map_or_else(own_folder, Ok)?,
            keep: options.keep.max(1),
            cooldown: options.cooldown,
            taken: 0,
            failure: None,
        }))
    }

    /// The least duration that any rule fires at.
    pub fn least(&self, rate: TickRate) -> Option<Ticks> {
        self.rules.iter().map(|(_, duration)| ticks(rate, *duration)).min()
    }

    /// Gives every known function its threshold.
    pub fn apply(&self, selection: &mut Selection, rate: TickRate) {
        for (id, name, _) in selection.named() {
            let matching = self.rules.iter().filter(|(glob, _)| glob.matches(name));
            alarm::set_threshold(id, matching.map(|(_, duration)| ticks(rate, *duration)).min());
        }
    }
}

impl Control {
    /// Takes the snapshot that has been asked for, if one has.
    pub fn answer_alarm(&mut self) {
        let Some(running) = &mut self.running else { return };
        let Some((cause, passed_over)) = alarm::take() else { return };
        let late = running.late_libraries();
        let Some(triggers) = &mut running.triggers else { return };
        let mut note = match cause {
            Cause::Asked { reason, len } => {
                format!("triggered by the program: {}", String::from_utf8_lossy(&reason[..len]))
            }
            Cause::Slow { id, duration } => {
                let name = self.selection.name(id);
                format!(
                    "triggered by `{name}`, which took {:.2?}",
                    Duration::from_nanos(running.session.rate.ns(duration))
                )
            }
        };
        if passed_over > 0 {
            note += &format!(". Other triggers since the last snapshot: {passed_over}");
        }
        let notes = Vec::from_iter([note.as_str()].into_iter().chain(late));
        let write = |path: &_| control::save(Target::NewFile(path), Ticks(0), &notes);
        triggers.failure = triggers.folder.add(triggers.taken + 1, triggers.keep, write).err();
        triggers.taken += u64::from(triggers.failure.is_none());
        alarm::arm(Ticks(
            cpu::now().0.saturating_add(ticks(running.session.rate, triggers.cooldown).0),
        ));
    }
}
