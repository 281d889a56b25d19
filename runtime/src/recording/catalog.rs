//! What a reader needs besides events: the process, the functions' names, and warnings.
//!
//! The writer thread takes the catalog's lock. So no traced code may run under that lock: neither the
//! allocator nor a signal handler.

use std::sync::Arc;
use std::time::Duration;

use luge_format::block::{Header, Kind, Source};
use luge_format::function::Function;
use luge_format::options::Options;
use luge_format::process::{CORRECTION, Process};
use luge_format::sled::WAKES_ID;
use luge_format::{Anchor, Sink, TickRate, Ticks};
use luge_recorder::session::Session;
use luge_sys::buffer::MappedBuffer;
use luge_sys::lock::Lock;
use luge_sys::signals::Blocked;
use luge_sys::{OnlyThread, clock, process};

use super::message_store;
use crate::error::{Error, ErrorKind};
use crate::host::arguments::arguments;
use crate::sites::functions::Functions;
use crate::sites::selection::Matches;
use crate::sites::{partial, spans};

/// Long enough to know the tick rate to a part in several thousand. Readers refine it.
const CALIBRATION_NS: u64 = 100_000;
const FUNCTIONS_PER_BLOCK: usize = 256;
/// The command line is cut to this many words, of `MAX_WORD_CHARACTERS` characters each.
const MAX_WORDS: usize = 256;
const MAX_WORD_CHARACTERS: usize = 1024;
/// The room in a catalog's copies for warnings, and for the functions of libraries that are loaded later.
const SPARE_BYTES: usize = 256 << 10;
/// The same for spans, which become known one by one.
const BYTES_FOR_SPANS: usize = 2 << 20;

const NO_CPU_TIME: &str = "the trace has no processor time, as reading it took too much of the budget. \
                           `--budget 100` keeps it";
const NO_CPU_CLOCK: &str =
    "the trace has no processor time, as the process may not read `CLOCK_THREAD_CPUTIME_ID`";

static CATALOG: Lock<Option<Catalog>> = Lock::new(None);

/// The description of one recording. Loading a plugin only appends to its lists. A new filter adds
/// [`partial`] functions.
pub struct Catalog {
    pub process: Process,
    pub functions: Functions,
    pub warnings: Arc<Vec<String>>,
    /// How often a new filter has changed which functions are traced.
    refilters: u64,
    /// The blocks that follow the catalog in its copies.
    trailer: Vec<u8>,
}

/// How much of a [`Catalog`] one file has been given.
#[derive(Default)]
pub struct Announced {
    pub process: bool,
    /// How many functions the file's last list of skipped ones has.
    pub skipped: u64,
    /// Whether the file's latest block of the process says that waits were measured.
    claims_waits: bool,
    has_warned_of_waits: bool,
    functions: usize,
    warnings: usize,
    refilters: u64,
    /// The value of [`partial::changes`].
    changes: u64,
}

impl Catalog {
    pub fn new(process: Process, matches: &Matches) -> Self {
        let (functions, warnings) = (matches.functions.clone(), matches.warnings.clone().into());
        Self { process, functions, warnings, refilters: 0, trailer: Vec::new() }
    }

    /// The room that each copy of the catalog needs.
    pub fn bytes_for_copy(&self) -> usize {
        let functions = self.functions.all.iter().map(|it| it.symbol.len() + it.detail.len() + 32);
        let words = self.process.command.iter().map(|word| word.len() + 2);
        let for_spans = if spans::may_come() { BYTES_FOR_SPANS } else { 0 };
        SPARE_BYTES + for_spans + functions.chain(words).sum::<usize>()
    }

    /// Appends the next block that the file lacks. Returns whether there was one.
    pub fn announce(&self, done: &mut Announced, source: Source, out: &mut MappedBuffer) -> bool {
        let header = |kind| Header::new(kind, source, 0, Ticks(0));
        if !done.process || done.claims_waits != self.process.has_waits {
            let sequence = if done.process { CORRECTION } else { 0 };
            (done.process, done.claims_waits) = (true, self.process.has_waits);
            Header::new(Kind::Process, source, sequence, Ticks(0))
                .write(out, |out| self.process.encode(out));
        } else if !self.process.has_waits && !done.has_warned_of_waits {
            done.has_warned_of_waits = true;
            let warning = if clock::thread_cpu_ns() == 0 { NO_CPU_CLOCK } else { NO_CPU_TIME };
            header(Kind::Warning).write(out, |out| out.put(warning.as_bytes()));
        } else if done.changes < partial::changes() {
            done.changes = partial::changes();
            let ids = self.functions.traced().map(|(id, _)| id).chain([WAKES_ID]);
            let partial = ids.filter_map(partial::of);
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

    /// Appends all of the catalog's blocks.
    pub fn announce_all(&self, source: Source, out: &mut MappedBuffer) {
        let mut announced = Announced::default();
        while self.announce(&mut announced, source, out) {}
    }
}

/// Makes `catalog` the recording's, and returns the one before.
pub fn replace(catalog: Option<Catalog>) -> Option<Catalog> {
    let _blocked = Blocked::all();
    std::mem::replace(&mut *CATALOG.lock(), catalog)
}

/// Calls `look` with the recording's catalog, unless another thread has it for longer than `timeout`.
pub fn with_timeout<T>(timeout: Duration, look: impl FnOnce(&mut Catalog) -> T) -> Option<T> {
    CATALOG.lock_within(timeout)?.as_mut().map(look)
}

/// Calls `look` with the recording's catalog.
pub fn with<T>(look: impl FnOnce(&mut Catalog) -> T) -> Option<T> {
    with_timeout(Duration::MAX, look)
}

/// Brings up to date the copies that the reader of a dead process finds. Returns `false` if another thread
/// has the catalog for longer than `timeout`.
pub fn publish_within(timeout: Duration, session: &Session) -> bool {
    let _blocked = Blocked::all();
    let Some(catalog) = CATALOG.lock_within(timeout) else { return false };
    if let Some(catalog) = &*catalog {
        let mut blocks = MappedBuffer::new();
        catalog.announce_all(session.source(), &mut blocks);
        blocks.put(&catalog.trailer);
        session.copies.publish(blocks.written());
    }
    true
}

pub fn publish(session: &Session) {
    publish_within(Duration::MAX, session);
}

/// Sets the `blocks` that follow the catalog in its copies, from the next time that the copies are published.
pub fn set_trailer(mut blocks: Vec<u8>) {
    let _blocked = Blocked::all();
    with(|catalog| std::mem::swap(&mut catalog.trailer, &mut blocks));
}

/// Adds the `matches` of a filter. Functions that were traced before keep their names. Leaves only the
/// warnings that are new in `matches`.
pub fn add(session: &Session, matches: &mut Matches) {
    let _blocked = Blocked::all();
    let Some((before, known)) = with(|it| (it.functions.clone(), it.warnings.clone())) else {
        return;
    };
    matches.warnings.retain(|warning| !known.contains(warning));
    let mut warnings = Arc::new([known.as_slice(), &matches.warnings].concat());
    let mut ids = matches.functions.ids.to_vec();
    for (id, &earlier) in ids.iter_mut().zip(before.ids.iter()) {
        *id = earlier.max(*id);
    }
    let is_refiltered = !ids.starts_with(&before.ids);
    let mut functions = Functions { all: matches.functions.all.clone(), ids: Arc::new(ids) };
    with(|catalog| {
        std::mem::swap(&mut catalog.functions, &mut functions);
        std::mem::swap(&mut catalog.warnings, &mut warnings);
        catalog.refilters += u64::from(is_refiltered);
    });
    publish(session);
}

/// Hands the catalog to a forked child's recording, which started at `began`. Leaks the catalog if the child
/// has no recording.
pub fn begin_in_child(only_thread: OnlyThread, began: Option<Anchor>) {
    let Some(began) = began else { return drop(CATALOG.reset(only_thread, None)) };
    #[allow(unsafe_code)]
    // SAFETY: a child goes on recording only if no thread held the control lock, without which nothing
    // but the flag `has_waits` is written.
    if let Some(catalog) = &mut *unsafe { CATALOG.seize(only_thread) } {
        (catalog.process.calibration[1], catalog.process.black_box) = (began, message_store::id());
        catalog.trailer.clear();
    }
}

/// The words of the program's command line.
fn command_line() -> Vec<String> {
    let cut =
        |word: &[u8]| String::from_utf8_lossy(word).chars().take(MAX_WORD_CHARACTERS).collect();
    arguments().iter().take(MAX_WORDS).map(|word| cut(word)).collect()
}

/// Describes this process for a recording that starts now. The work since `earlier` has usually
/// taken long enough to calibrate the clock; if not, this spins for the rest.
pub fn describe(
    earlier: Anchor,
    options: &Options,
    flight: bool,
) -> Result<(Process, TickRate), Error> {
    let (command, host) = (command_line(), process::host_name());

    // Bounded, for a program whose clocks are faked and stand still.
    let mut anchors = (0..1_000_000).map(|_| clock::anchor());
    let now = anchors.find(|now| now.monotonic_ns >= earlier.monotonic_ns + CALIBRATION_NS);
    let calibrated = now.and_then(|now| Some((now, TickRate::between(earlier, now)?)));
    let (now, rate) = calibrated.ok_or_else(|| {
        let cause = "the time-stamp counter or the system clock does not advance; try again, or \
                     on a host whose clock source is `tsc` or `arch_sys_counter`";
        Error::new(ErrorKind::Unsupported, cause)
    })?;
    let min_duration_ns = luge_format::saturating_ns(options.min_duration());
    let process = Process {
        calibration: [earlier, now],
        min_duration_ns,
        min_duration: rate.ticks(min_duration_ns),
        flight,
        host,
        command,
        build_id: luge_patcher::build_id(),
        labels: options.labels.clone(),
        black_box: message_store::id(),
        objects: luge_patcher::loaded(),
        // A sandbox may refuse the clock, and elapsed time must not then pass for processor time.
        has_waits: clock::thread_cpu_ns() != 0,
        clock_step: clock::step(),
    };
    Ok((process, rate))
}
