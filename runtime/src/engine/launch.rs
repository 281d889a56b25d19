//! Starting a recording, or leaving the program as it was.

use std::path::PathBuf;
use std::sync::Arc;

use luge_format::block::Kind;
use luge_format::options::{OnFull, Options};
use luge_format::{Budget, Ticks};

use super::arch::{claim, cpu, tls};
use super::arming::{self, Turn};
use super::catalog::{self, Catalog};
use super::collector::Collector;
use super::control::{Control, Running, lacking, on_object_loaded};
use super::desk::DESK;
use super::evidence::{Place, crash};
use super::lifecycle;
use super::os::address_space;
use super::os::switches::Permit;
use super::output::{Output, Patience, Target};
use super::ring::Ring;
use super::selection::{Chosen, Wish};
use super::session::{Delivery, SHARED, Session};
use super::thread::registry;
use super::trigger::{Folders, Triggers, alarm};
use super::writer::Writer;
use crate::{Error, ErrorKind};

const STREAM_BUFFER_BYTES: u64 = 64 << 20;
const FLIGHT_BUFFER_BYTES: u64 = 16 << 20;
/// Under a limit on memory the default is smaller, down to this.
const LEAST_DEFAULT_BUFFER_BYTES: u64 = 1 << 20;

pub fn require_processor() -> Result<(), Error> {
    let cause = "this processor is unsupported: tracing needs SSE4.2 and XSAVE";
    if cpu::features().can_record { Ok(()) } else { Err(Error::new(ErrorKind::Unsupported, cause)) }
}

impl Control {
    /// Starts a recording if `accept` agrees with what its filter takes.
    pub fn start(
        &mut self,
        options: &Options,
        stream: Option<Target>,
        folders: Folders,
        accept: &dyn Fn(&Chosen) -> Result<(), Error>,
    ) -> Result<(u64, Chosen), Error> {
        require_processor()?;
        // A forked child's own recording takes the place of the flight recorder that it inherited.
        if self.running.as_ref().is_some_and(Running::is_inherited_flight) {
            let _ = self.finish_but_for_crashes();
        }
        if self.running.is_some() || !claim::stake(on_object_loaded) {
            let cause = "this process is being recorded already, perhaps by `luge record`, `luge start` or \
                         `LUGE_OPTIONS`; there can be only one recording at a time";
            return Err(Error::new(ErrorKind::AlreadyRecording, cause));
        }
        self.last_id += 1;
        let used_proc_mem = options.proc_mem.then(|| self.selection.use_proc_mem(true));
        match self.launch(options, stream, folders, accept) {
            Ok((running, chosen)) => {
                self.running = Some(running);
                Ok((self.last_id, chosen))
            }
            Err(error) => {
                let mut desk = DESK.lock();
                (desk.collector, desk.stream) = (None, None);
                drop(desk);
                // If this fails too, it is for the same reason, and the sleds left on do nothing.
                let _ = self.switch_off();
                used_proc_mem.map(|before| self.selection.use_proc_mem(before));
                Err(error)
            }
        }
    }

    fn launch(
        &mut self,
        options: &Options,
        stream: Option<Target>,
        folders: Folders,
        accept: &dyn Fn(&Chosen) -> Result<(), Error>,
    ) -> Result<(Running, Chosen), Error> {
        let earlier = cpu::anchor();
        let selection = &mut self.selection;
        let wish = Wish::of(options);
        let mut chosen = selection.choose(&wish);
        if !cpu::features().has_invariant_clock {
            let warning = "the processor does not promise a steady time-stamp counter, so times \
                           may be off if its speed changed";
            chosen.warnings.push(warning.into());
        }
        accept(&chosen)?;
        let triggers = Triggers::new(options, stream.is_none(), folders.snapshots, || {
            chosen.functions.traced().map(|(_, function)| function.name()).collect()
        })?;
        let place = |path: &Option<PathBuf>, folder, kind| {
            path.as_ref().map(|path| Place::new(path, folder, kind, options.keep)).transpose()
        };
        let ring_file = place(&options.ring_file, folders.ring_file, Kind::RingFile)?;
        let crash_dump = place(&options.crash_dump, folders.crash_dump, Kind::Incident)?;
        let (delivery, default_bytes) = match stream {
            Some(_) => (Delivery::Stream(options.on_full), STREAM_BUFFER_BYTES),
            None => (Delivery::Flight, FLIGHT_BUFFER_BYTES),
        };
        let share = address_space::share().map_or(u64::MAX, |bytes| bytes as u64);
        let default_bytes = default_bytes.min(share.max(LEAST_DEFAULT_BUFFER_BYTES));
        let ring = Ring::new(options.buffer_bytes.unwrap_or(default_bytes));
        let ring = ring.map_err(|cause| lacking("memory", cause))?;
        registry::prepare().map_err(|cause| lacking("a thread-local key", cause))?;
        lifecycle::prepare();
        arming::reset(&Turn::wait());
        if !tls::prepare() {
            let warning = "each call costs several times more, as luge is in a library whose \
                           thread-locals have no fixed place. Set \
                           `GLIBC_TUNABLES=glibc.rtld.optional_static_tls=16384`";
            chosen.warnings.push(warning.into());
        }

        let switches = options.switches.then(Permit::ask);
        let switches =
            switches.and_then(|it| it.map_err(|warning| chosen.warnings.push(warning)).ok());

        super::skipped::forget();
        // Sleds are patched one by one, so they all do nothing until the session is active.
        selection.switch_on(&mut chosen)?;
        // A client that stalls may hold up the program if it asked to, but never a stop or an exit.
        let patience = match (stream, options.on_full) {
            (Some(Target::Client(_)), _) => Patience::LimitedInAll,
            (_, OnFull::Wait) => Patience::Endless,
            _ => Patience::Limited,
        };
        let mut out =
            stream.map(|path| Output::open(path, options.append, patience)).transpose()?;
        let (process, rate) = catalog::describe(earlier, options, stream.is_none())?;
        triggers.iter().for_each(|triggers| triggers.apply(selection, rate));
        let least_trigger = triggers.as_ref().and_then(|it| it.least(rate));
        let (functions, warnings) = (chosen.functions.clone(), chosen.warnings.clone().into());
        let catalog = Catalog { process, functions, warnings, refilters: 0 };
        let mut session =
            Session::new(delivery, ring, catalog, rate, least_trigger, ring_file.as_ref())?;
        (session.switches, session.stores_all_imports) = (switches, options.min_duration.is_none());
        let session = Arc::new(session);
        let mut collector = Collector::new(session.clone()).map_err(|it| lacking("memory", it))?;
        if let Some(out) = &mut out {
            out.limit_size(options);
            collector.announce_one(out);
            out.result()?;
        }
        {
            let mut desk = DESK.lock();
            desk.threads.iter().for_each(|thread| thread.handshake.reset());
            (desk.collector, desk.stream) = (Some(collector), out);
        }
        let mut running = Running {
            id: self.last_id,
            session,
            wish,
            loads: self.loads,
            patched: chosen.functions.clone(),
            is_watched: false,
            triggers,
            writer: None,
            is_from_environment: false,
            save_to: None,
        };
        // A stream to a file is a program's own or a launched one's, and is to be whole.
        let is_whole = matches!(stream, Some(Target::File(_)));
        let default_budget = if is_whole { Budget::UNLIMITED } else { Budget::DEFAULT };
        running.set_budget(options.budget.unwrap_or(default_budget))?;
        let writer = stream.map(|_| Writer::spawn(options.on_full)).transpose();
        let writer = writer.inspect_err(|_| running.session.end());
        running.writer = writer.map_err(|cause| lacking("a thread", cause))?;
        if !running.is_watched || running.session.is_published_at_once() {
            running.session.publish_catalog();
        }
        crash::arm(crash_dump, options.dump_signal);
        alarm::reset();
        if running.triggers.is_some() {
            alarm::arm(Ticks(0));
        }
        SHARED.activate(&running.session);
        Ok((running, chosen))
    }
}
