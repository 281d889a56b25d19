//! What outlives a process that crashes or is killed: a dump, and a ring file.

mod dump;
mod dump_file;
mod faults;
mod panic_log;
mod panics;
mod ring_file;
mod truncation;

use std::path::PathBuf;

use luge_format::Anchor;
use luge_format::block::Kind;
use luge_recorder::shared::Quiescent;

use self::ring_file::RingFile;
use crate::error::Error;
use crate::output::files::Place;
use crate::recording::feature::{Child, Ending, Extension, Feature, Plan, SharedSession};

pub struct Crashes;

/// One recording's crash dump and ring file, if it has them.
struct Evidence {
    /// Where the two go, until they are made.
    dump_place: Option<Place>,
    ring_file_place: Option<Place>,
    ring_file: Option<RingFile>,
}

impl Feature for Crashes {
    fn extend(&self, plan: &mut Plan) -> Result<Option<Box<dyn Extension>>, Error> {
        let Plan { options, folders, .. } = plan;
        let place = |path: &Option<PathBuf>, folder, kind| {
            path.as_ref().map(|path| Place::new(path, folder, kind, options.keep)).transpose()
        };
        // Even a recording with neither ends the dumps that a forked child has inherited.
        Ok(Some(Box::new(Evidence {
            ring_file_place: place(&options.ring_file, folders.ring_file.take(), Kind::RingFile)?,
            dump_place: place(&options.crash_dump, folders.crash_dump.take(), Kind::Incident)?,
            ring_file: None,
        })))
    }

    fn on_sign_of_life(&self) -> bool {
        faults::arm_if_due()
    }

    fn in_child(&self, Child { only_thread, was_prepared }: Child) -> bool {
        if was_prepared {
            dump_file::begin_in_child(only_thread);
            panic_log::forget(only_thread);
            if truncation::leave_to_parent(only_thread) {
                faults::release_bus_errors();
            }
        }
        false
    }
}

impl Extension for Evidence {
    fn attach(&mut self, session: &SharedSession) -> Result<(), Error> {
        let create = |place| RingFile::create(&place, session);
        self.ring_file = self.ring_file_place.take().map(create).transpose()?;
        Ok(())
    }

    fn activate(&mut self) {
        if let Some(place) = self.dump_place.take() {
            dump_file::arm(place);
            panics::watch();
            faults::arm();
        }
    }

    fn on_unwind(&self) {
        dump_file::write(format_args!("a panic ended the recording"), true);
    }

    fn before_stop(&mut self, ending: Ending) {
        if ending == Ending::Stopped {
            faults::disarm();
        }
    }

    fn after_stop(&mut self, end: Anchor, quiescent: Option<&Quiescent>) -> Result<(), Error> {
        if let Some(file) = self.ring_file.take() {
            file.finish(end, quiescent);
        }
        Ok(())
    }

    fn is_wanted_in_child(&self) -> bool {
        dump_file::is_armed()
    }
}
