//! Making the parts of a recording, and patching its sleds.

use std::path::PathBuf;
use std::sync::Arc;

use luge_format::options::{OnFull, Options};
use luge_format::saturating_ns;
use luge_recorder::catalog_copies::CatalogCopies;
use luge_recorder::ring::Ring;
use luge_recorder::session::{Delivery, Session, Settings};
use luge_recorder::thread::registry::Registry;
use luge_recorder::{arch, shared};
use luge_sys::arch::cpu;
use luge_sys::perf::SwitchRing;
use luge_sys::{address_space, clock};

use super::catalog::{self, Catalog};
use super::collection::{self, COUNTED, Collection};
use super::collector::Collector;
use super::feature::{self, Extension, Plan, SharedSession};
use super::flight::Flight;
use super::stream::Stream;
use super::{drained, message_store, sampler, switches};
use crate::error::{Error, ErrorKind};
use crate::output::files::Folders;
use crate::output::{Output, StallPolicy, Target};
use crate::sites::arming::Switching;
use crate::sites::selection::{Matches, Selection, TraceFilter};
use crate::sites::{skipped, spans};

const STREAM_BUFFER_BYTES: u64 = 64 << 20;
const FLIGHT_BUFFER_BYTES: u64 = 16 << 20;
/// Under a limit on memory the default is smaller, down to this.
const LEAST_DEFAULT_BUFFER_BYTES: u64 = 1 << 20;

pub const NO_SLEDS: &str = "the program has no sleds; put `#[luge::instrument_sled]` on the \
                            functions to trace, build it with `luge build`, or name an import";
const UNSTEADY_CLOCK: &str = "the processor does not promise a steady time-stamp counter, so times \
                              may be off if its speed changed";
const SLOW_THREAD_LOCALS: &str = "each call costs several times more, as luge is in a library whose \
    thread-locals have no fixed place. Set `GLIBC_TUNABLES=glibc.rtld.optional_static_tls=16384`";

/// What a recording is to be.
pub struct Request<'a> {
    pub options: &'a Options,
    /// Where a stream goes. A flight recorder has none.
    pub stream: Option<Target<'a>>,
    pub folders: Folders,
    /// Says whether to start, given what the filter takes.
    pub accept: &'a dyn Fn(&Matches) -> Result<(), Error>,
    /// Whether `LUGE_OPTIONS` asks for the recording.
    pub is_from_environment: bool,
    /// Where a flight recorder is saved when it stops.
    pub save_to: Option<PathBuf>,
}

impl<'a> Request<'a> {
    /// A request that is refused if any of its globs matches nothing.
    pub fn new(options: &'a Options, stream: Option<Target<'a>>) -> Self {
        let (folders, accept) = (Folders::default(), &require_matches);
        Self { options, stream, folders, accept, is_from_environment: false, save_to: None }
    }
}

/// A recording whose sleds are patched, and whose session is not yet active.
pub struct Parts {
    pub extensions: Vec<Box<dyn Extension>>,
    pub session: SharedSession,
    pub filter: TraceFilter,
    pub matches: Matches,
    /// See [`switches::try_out`].
    pub switch_ring: SwitchRing,
}

/// Refuses a glob that matches no function, and a choice of none unless there is a black box. Refuses
/// nothing if spans may yet match.
pub fn require_matches(matches: &Matches) -> Result<(), Error> {
    let cause = match matches.misses.first() {
        _ if spans::may_come() => return Ok(()),
        None if message_store::get().is_some() => return Ok(()),
        _ if matches.available == 0 => NO_SLEDS,
        Some((_, miss)) => miss,
        None if matches.functions.count() == 0 => {
            matches.warnings.first().map_or("the `skip` globs leave no function to trace", |it| it)
        }
        None => return Ok(()),
    };
    Err(Error::new(ErrorKind::NothingToTrace, cause))
}

fn no_memory(cause: luge_sys::Errno) -> Error {
    Error::lacking("memory", cause.into())
}

fn new_ring(options: &Options, is_stream: bool) -> Result<Ring, Error> {
    let default_bytes = if is_stream { STREAM_BUFFER_BYTES } else { FLIGHT_BUFFER_BYTES };
    let share = address_space::share().map_or(u64::MAX, |bytes| bytes as u64);
    let default_bytes = default_bytes.min(share.max(LEAST_DEFAULT_BUFFER_BYTES));
    Ring::new(options.buffer_bytes.unwrap_or(default_bytes)).map_err(no_memory)
}

fn open_stream(target: Target, options: &Options) -> Result<Output, Error> {
    // A client that stalls may hold up the program if it asked to, but never a stop or an exit.
    let stall_policy = match (target, options.on_full) {
        (Target::Client(_), _) => StallPolicy::LimitedInAll,
        (_, OnFull::Wait) => StallPolicy::Endless,
        _ => StallPolicy::Limited,
    };
    let mut out = Output::open(target, options.append, stall_policy)?;
    out.limit_size(options);
    Ok(out)
}

/// Makes a recording's parts, and installs its catalog and its collection. After a failure the caller clears
/// those two, and switches the sleds off.
pub fn prepare(selection: &mut Selection, request: &mut Request) -> Result<Parts, Error> {
    let (earlier, options, is_stream) =
        (clock::anchor(), request.options, request.stream.is_some());
    feature::check_options(options)?;
    let filter = TraceFilter::of(options);
    let mut matches = selection.matches(&filter);
    matches.warnings.extend((!cpu::features().has_invariant_clock).then(|| UNSTEADY_CLOCK.into()));
    (request.accept)(&matches)?;

    let mut plan = Plan {
        options,
        is_stream,
        is_to_named_file: matches!(request.stream, Some(Target::File(_))),
        functions: &matches.functions,
        folders: std::mem::take(&mut request.folders),
        slow_call: None,
    };
    let mut extensions = Vec::new();
    for feature in feature::all() {
        extensions.extend(feature.extend(&mut plan)?);
    }
    let slow_call = plan.slow_call;
    let ring = new_ring(options, is_stream)?;
    arch::prepare_threads().map_err(|cause| Error::lacking("a thread-local key", cause.into()))?;
    Switching::wait().reset();
    matches.warnings.extend((!shared::prepare()).then(|| SLOW_THREAD_LOCALS.into()));
    let mut switch_ring = SwitchRing::default();
    if options.switches {
        match switches::try_out() {
            Ok(ring) => switch_ring = ring,
            Err(warning) => matches.warnings.push(warning),
        }
    }

    // A recording has one calibration, so that is of the kind of site that most of its functions have.
    let diverted = matches.functions.traced().filter(|(_, it)| it.is_diverted()).count();
    let calibration = arch::calibrate(2 * diverted > matches.functions.count());
    sampler::set_needed(false);
    selection.set_times_all(!options.may_count_calls());
    selection.choose_wakes(options);
    skipped::forget();
    // Sleds are patched one by one, so they all do nothing until the session is active.
    selection.switch_on(&mut matches)?;
    let is_launched = request.is_from_environment && is_stream;
    let drainer = is_launched.then(|| drained::connect(options, &ring)).flatten();
    let target = drainer.map(Target::Drainer).or(request.stream);
    let out = target.map(|target| open_stream(target, options)).transpose()?;
    let (process, rate) = catalog::describe(earlier, options, !is_stream)?;
    let settings = Settings {
        delivery: match (is_stream, options.on_full) {
            (false, _) => Delivery::Flight,
            (true, OnFull::Wait) => Delivery::StreamOrWait,
            (true, _) => Delivery::StreamOrDrop,
        },
        start: process.calibration[1],
        rate,
        calibration,
        min_duration: process.min_duration,
        stores_all_imports: options.min_duration.is_none(),
        stores_waits: !options.no_waits,
        is_drained: drainer.is_some(),
        logs_switches: switch_ring.is_open(),
        slow_call: slow_call.map(|duration| rate.ticks(saturating_ns(duration))),
    };
    let catalog = Catalog::new(process, &matches);
    let copies = CatalogCopies::new(catalog.bytes_for_copy()).map_err(no_memory)?;
    let session = Arc::pin(Session::new(settings, ring, copies).map_err(no_memory)?);
    catalog::replace(Some(catalog));
    for extension in &mut extensions {
        extension.on_functions(selection, rate);
        extension.attach(&session)?;
    }
    session.begin_tallies();
    install_collection(Collector::new(session.clone()).map_err(no_memory)?, out)?;
    Ok(Parts { extensions, session, filter, matches, switch_ring })
}

fn install_collection(mut collector: Collector, out: Option<Output>) -> Result<(), Error> {
    let new = match out {
        Some(mut out) => {
            // Where there is a writer thread, the start does not wait for the names.
            while collector.announce_one(&mut out) && collector.session.settings.is_drained {}
            out.result()?;
            Collection::Stream(Stream::new(collector, out))
        }
        None => Collection::Flight(Flight::new(collector)),
    };
    let mut collection = collection::lock();
    Registry::lock().iter().for_each(|thread| thread.handshake.reset());
    *COUNTED.lock() = None;
    *collection = new;
    Ok(())
}
