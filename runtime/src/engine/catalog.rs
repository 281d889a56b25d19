//! What a reader needs besides events: the process, the functions' names, and warnings.

use std::ops::Range;
use std::sync::Arc;

use luge_format::block::{Header, Kind, Source};
use luge_format::function::Function;
use luge_format::options::Options;
use luge_format::process::Process;
use luge_format::{Anchor, Sink, TickRate, Ticks};

use super::arch::cpu;
use super::os::{self, memory::Scratch};
use super::partial;
use crate::{Error, ErrorKind};

/// Long enough to know the tick rate to a part in several thousand. Readers refine it.
const CALIBRATION_NS: u64 = 100_000;
const FUNCTIONS_PER_BLOCK: usize = 256;
/// The command line is cut to so many words of so many characters.
const COMMAND_LIMITS: (usize, usize) = (256, 1024);

/// The functions that have sleds, and which of them are traced.
#[derive(Clone)]
pub struct Functions {
    pub all: Arc<Vec<Function<'static>>>,
    /// The id of each; zero or absent for one that is left out.
    pub ids: Arc<Vec<u32>>,
}

impl Functions {
    /// The traced ones among those at `places`, with their ids.
    fn traced_among(
        &self,
        places: Range<usize>,
    ) -> impl Iterator<Item = (u32, &Function<'static>)> {
        let with_id = |place| Some((*self.ids.get(place)?, self.all.get(place)?));
        places.map_while(with_id).filter(|&(id, _)| id != 0)
    }

    /// All the traced ones, with their ids.
    pub fn traced(&self) -> impl Iterator<Item = (u32, &Function<'static>)> {
        self.traced_among(0..self.ids.len())
    }

    /// The names of those that the budget has had unpatched.
    pub fn shed_names(&self) -> Vec<String> {
        let is_shed = |id| partial::of(id).is_some_and(|it| it.shed_at.is_some());
        self.traced().filter(|&(id, _)| is_shed(id)).map(|(_, it)| it.name()).collect()
    }

    pub fn count(&self) -> usize {
        self.traced().count()
    }
}

/// Loading a plugin only adds to the ends of its lists. A new filter adds [`partial`] functions.
pub struct Catalog {
    pub process: Process,
    pub functions: Functions,
    pub warnings: Arc<Vec<String>>,
    /// How often a new filter has changed which functions are traced.
    pub refilters: u64,
}

/// How much of a [`Catalog`] one file has been given.
#[derive(Default)]
pub struct Announced {
    pub process: bool,
    /// How many skipped functions its last list of those has.
    pub skipped: u64,
    functions: usize,
    warnings: usize,
    refilters: u64,
    /// The value of [`partial::changes`].
    changes: u64,
}

impl Catalog {
    /// Appends the next block that the file lacks. Returns whether there was one.
    pub fn announce(&self, done: &mut Announced, source: Source, out: &mut Scratch) -> bool {
        let header = |kind| Header::new(kind, source, 0, Ticks(0));
        if !std::mem::replace(&mut done.process, true) {
            header(Kind::Process).write(out, |out| self.process.encode(out));
        } else if done.changes < partial::changes() {
            done.changes = partial::changes();
            let partial = self.functions.traced().filter_map(|(id, _)| partial::of(id));
            header(Kind::Partial).write(out, |out| partial.for_each(|it| it.encode(out)));
        } else if done.refilters < self.refilters {
            // Some functions may have been left out when the names were written.
            (done.refilters, done.functions, done.changes) = (self.refilters, 0, 0);
        } else if done.functions < self.functions.ids.len() {
            let end = self.functions.ids.len().min(done.functions + FUNCTIONS_PER_BLOCK);
            let batch =
                self.functions.traced_among(std::mem::replace(&mut done.functions, end)..end);
            let batch = batch.map(|(id, &function)| (id, function));
            header(Kind::Functions).write(out, |out| Function::encode_all(batch, out));
        } else if let Some(warning) = self.warnings.get(done.warnings) {
            header(Kind::Warning).write(out, |out| out.put(warning.as_bytes()));
            done.warnings += 1;
        } else {
            return false;
        }
        true
    }
}

/// The words of the program's command line, within [`COMMAND_LIMITS`].
fn command_line() -> Vec<String> {
    let (max_words, max_characters) = COMMAND_LIMITS;
    let cut = |word: &[u8]| String::from_utf8_lossy(word).chars().take(max_characters).collect();
    super::arguments::arguments().iter().take(max_words).map(|word| cut(word)).collect()
}

/// Describes this process for a recording that starts now. The work since `earlier` has usually
/// taken long enough to calibrate the clock; if not, this spins for the rest.
pub fn describe(
    earlier: Anchor,
    options: &Options,
    flight: bool,
) -> Result<(Process, TickRate), Error> {
    let (command, host) = (command_line(), os::host_name());

    // Bounded, for a program whose clocks are faked and stand still.
    let mut anchors = (0..1_000_000).map(|_| cpu::anchor());
    let now = anchors.find(|now| now.monotonic_ns >= earlier.monotonic_ns + CALIBRATION_NS);
    let calibrated = now.and_then(|now| Some((now, TickRate::between(earlier, now)?)));
    let (now, rate) = calibrated.ok_or_else(|| {
        let cause = "the time-stamp counter or the system clock does not advance; try again, or \
                     on a host whose clock source is `tsc`";
        Error::new(ErrorKind::Unsupported, cause)
    })?;
    let min_duration_ns = luge_format::saturating_ns(options.min_duration());
    let min_duration = rate.ticks(min_duration_ns);
    let process = Process {
        calibration: [earlier, now],
        min_duration_ns,
        min_duration,
        flight,
        host,
        command,
        build_id: luge_patcher::build_id(),
        labels: options.labels.clone(),
        black_box: super::black_box::id(),
        objects: luge_patcher::loaded(),
    };
    Ok((process, rate))
}
