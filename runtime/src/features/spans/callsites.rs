//! The places where the program makes spans. Each *callsite* becomes a function once the program has come to it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use luge_format::function::{Function, FunctionKind, Origin};
use luge_patcher::Patcher;
use luge_sys::{OwnCode, wait};
use once_cell::race::OnceRef;
use tracing_core::Metadata;

use super::fields::MAX_FIELDS;
use crate::features::queries;
use crate::recording::control;
use crate::sites::arming::{self, Switching};
use crate::sites::partial;

const SLOTS: usize = 1 << 14;
/// How many slots a callsite may lie behind its first.
const PROBES: usize = 64;
/// How long a callsite's first span waits for another thread, such as one that takes a snapshot.
const TIMEOUT: Duration = Duration::from_millis(50);

/// Values of [`Callsite::place`] that are no place.
const NOT_ADOPTED: u32 = u32::MAX;
const LEFT_OUT: u32 = u32::MAX - 1;
/// Left out for a function that may be another one of the same name.
const LEFT_OUT_BY_GUESS: u32 = u32::MAX - 2;

/// A hash table by the address of the metadata.
static CALLSITES: [OnceRef<Callsite>; SLOTS] = [const { OnceRef::new() }; SLOTS];
static IS_FULL: AtomicBool = AtomicBool::new(false);
static HAS_COMPILERS_SLEDS: AtomicBool = AtomicBool::new(false);

/// Whether the process has functions that the layer's own code may call, such as an import of `malloc`.
static MAY_CALL_TRACED: AtomicBool = AtomicBool::new(false);

/// Marks the layer's work as luge's own if that matters, since the mark costs more than the work.
pub fn mark_own_code() -> Option<OwnCode> {
    MAY_CALL_TRACED.load(Relaxed).then(OwnCode::enter)
}

pub struct Callsite {
    metadata: &'static Metadata<'static>,
    /// The place of the callsite's function among the patcher's. It changes only under the control lock.
    place: AtomicU32,
    /// Whether the recording and the queries have said if they want the function.
    is_settled: AtomicBool,
    /// Whether a span has been lost, as it came before that.
    has_lost_span: AtomicBool,
}

impl Callsite {
    /// The callsite that has this `metadata`; `None` if there are too many.
    pub fn of(metadata: &'static Metadata<'static>) -> Option<&'static Self> {
        let address = (&raw const *metadata).addr();
        let first = address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - SLOTS.ilog2());
        let new = || {
            let (place, [is_settled, has_lost_span]) = (NOT_ADOPTED.into(), Default::default());
            &*Box::leak(Box::new(Self { metadata, place, is_settled, has_lost_span }))
        };
        for slot in first..first + PROBES {
            let callsite = CALLSITES[slot % SLOTS].get_or_init(new);
            if std::ptr::eq(callsite.metadata, metadata) {
                return Some(callsite);
            }
        }
        IS_FULL.store(true, Relaxed);
        None
    }

    /// The id of the callsite's function, if it has one. Call this only while something is traced.
    pub fn id(&self) -> Option<u32> {
        if !self.is_settled.load(Acquire) {
            self.settle()?;
        }
        Some(arming::id_at(self.place.load(Relaxed) as usize)).filter(|&id| id != 0)
    }

    #[cold]
    fn settle(&self) -> Option<()> {
        let _own = OwnCode::enter();
        let may_wait = !self.has_lost_span.load(Relaxed) && !control::is_lost_in_fork();
        let timeout = if may_wait { TIMEOUT } else { Duration::ZERO };
        let control = wait::wait_for(timeout, control::try_lock);
        let Some(mut control) = control.filter(|_| !control::is_lost_in_fork()) else {
            // Either this thread sees that the callsite is settled, or the settling thread sees the loss.
            self.has_lost_span.store(true, SeqCst);
            return self.is_settled.load(SeqCst).then_some(());
        };
        if self.is_settled.load(Acquire) {
            return Some(());
        }
        control.selection.adopt_spans();
        control.trace_new_objects();
        queries::cover_new_spans(&mut control);
        self.is_settled.store(true, SeqCst);
        let id = arming::id_at(self.place.load(Relaxed) as usize);
        if id != 0 && self.has_lost_span.load(SeqCst) {
            queries::note_lost_span(id);
            let _switching = Switching::wait();
            partial::mark(&[id], None);
        }
        Some(())
    }

    fn function(&self) -> Function<'static> {
        let metadata = self.metadata;
        let name =
            format!("{}::{}", metadata.module_path().unwrap_or(metadata.target()), metadata.name());
        // A query must be able to spell each field, as in `args.http_method`.
        let spell = |field: &str| field.replace(|it: char| !it.is_alphanumeric(), "_");
        let fields = metadata.fields().iter().take(MAX_FIELDS).map(|field| spell(field.name()));
        let file = metadata.file().unwrap_or_default();
        let detail = Function::span_detail(file, &name, &Vec::from_iter(fields));
        Function {
            symbol: name.leak().as_bytes(),
            detail: detail.leak().as_bytes(),
            line: metadata.line().unwrap_or(0),
            is_async: true,
            ..Function::default()
        }
    }

    /// If this is the span that `#[tracing::instrument]` has given `function`, which has sleds too, returns the
    /// place that says so.
    fn left_out_for(&self, function: &Function) -> Option<u32> {
        /// The lines of the two attributes, if each has one. A span in the function before lies further up.
        const NEAREST: u32 = 2;
        /// The lines of long attributes and comments.
        const FURTHEST: u32 = 60;
        let lines =
            function.line.checked_sub(self.metadata.line()?).filter(|&it| it <= FURTHEST)?;
        if function.kind() != FunctionKind::Function || self.metadata.file()? != function.file() {
            return None;
        }
        let has_name = || function.name().rsplit("::").next() == Some(self.metadata.name());
        if lines <= NEAREST { Some(LEFT_OUT) } else { has_name().then_some(LEFT_OUT_BY_GUESS) }
    }
}

/// See `sites::spans::Support::adopt`.
pub fn adopt(patcher: &mut Patcher, is_tracing: bool) -> bool {
    let mut has_new = false;
    let may_call_traced = patcher.functions().iter().any(|it| it.origin != Origin::Attribute);
    MAY_CALL_TRACED.store(may_call_traced, Relaxed);
    for callsite in CALLSITES.iter().filter_map(OnceRef::get) {
        if callsite.place.load(Relaxed) == NOT_ADOPTED {
            // A span begins inside one of tracing's functions and ends inside another, so it cannot nest with
            // the calls that the compiler's sleds see. Those see the span's own function anyway.
            let functions = patcher.functions().clone();
            let is_compiled =
                functions.iter().any(|it| it.origin == Origin::Compiler && !it.is_probed);
            let place = match functions.iter().filter_map(|it| callsite.left_out_for(it)).max() {
                _ if is_compiled => LEFT_OUT,
                Some(left_out) => left_out,
                None => {
                    drop(functions);
                    patcher.adopt_without_sites(callsite.function()) as u32
                }
            };
            callsite.place.store(place, Relaxed);
            // A new warning is news too.
            has_new |=
                place != LEFT_OUT || (is_compiled && !HAS_COMPILERS_SLEDS.swap(true, Relaxed));
        }
        if !is_tracing {
            callsite.is_settled.store(true, Release);
        }
    }
    has_new
}

pub fn warnings() -> Vec<String> {
    let mut warnings = Vec::new();
    if IS_FULL.load(Relaxed) {
        let cause = "some spans are left out, as the program has over 10,000 places that make them";
        warnings.push(cause.into());
    }
    if HAS_COMPILERS_SLEDS.load(Relaxed) {
        let cause = "the spans of `tracing` are left out, as they cannot nest with the compiler's sleds. \
                     For those, build the program with Cargo alone";
        warnings.push(cause.into());
    }
    for Callsite { metadata, place, .. } in CALLSITES.iter().filter_map(OnceRef::get) {
        if place.load(Relaxed) == LEFT_OUT_BY_GUESS {
            let (name, file) = (metadata.name(), metadata.file().unwrap_or_default());
            warnings.push(format!(
                "the span `{name}` at {file}:{} is left out, as it seems to belong to the function of that \
                 name below it, which has sleds. If it does not, give the span another `name`",
                metadata.line().unwrap_or(0)
            ));
        }
    }
    warnings
}
