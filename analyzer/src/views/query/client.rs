//! Gathers an answer from what processes report, or a trace's machines.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use luge_format::function::{Function, FunctionKind};
use luge_format::{Budget, Cursor, Sink, first_few};
use luge_query::Needs;
use luge_query::client::{Binding, CompileError, Described, Item, Provider, Results, Unbound};
use luge_query::protocol::{self, Catalog, Loss, Report};

use super::gaps::{self, Gap};
use super::program::error_in;
use super::{Aggregate, Answer, Printed, Query};
use crate::trace::coarse_clock_note;
use crate::{Error, SCHEMA, text};

#[doc(hidden)]
pub struct QueryClient<'a> {
    query: &'a Query,
    pub(super) results: Results<'a>,
    pub warnings: Vec<String>,
    pub shed: BTreeSet<String>,
    /// Whether a query's own budget has shed any function, and not only that of a recording.
    has_shed: bool,
    /// The names of the async functions of every process.
    pub async_functions: HashSet<String>,
    /// The names of the probed functions that are async code with the compiler's sleds.
    pub counting_polls: BTreeSet<String>,
    /// Whether the trace, if there is one, is whole.
    pub(super) is_complete: bool,
    losses: BTreeMap<Loss, u64>,
    gaps: BTreeMap<protocol::Gap, Gap>,
    /// What the program names and no process has had so far. `None` before the first process.
    unbound: Option<BTreeMap<Unbound, CompileError>>,
    /// Whether any process has a span of `tracing`.
    has_spans: bool,
    /// Each launched process as it began, which is how its forked children begin.
    families: HashMap<u64, SiteNames>,
}

/// One process's names of its sites.
#[doc(hidden)]
#[derive(Clone, Default)]
pub struct SiteNames(Arc<Vec<String>>);

#[doc(hidden)]
pub enum Reported {
    Nothing,
    /// Probes fire in the process.
    Armed,
    /// A round is over, in which this was printed.
    Printed(Vec<Printed>),
    /// Nothing is missing if the process says no more.
    Settled,
    Last,
}

fn damaged() -> Error {
    let cause = "the process's answer is damaged; use the `luge` command of the release that it \
                 was built with";
    Error::Invalid(cause.into())
}

fn provider(catalog: &Catalog, functions: &[(u32, Function)]) -> Provider {
    let owned = |names: &[&str]| names.iter().map(|&name| name.into()).collect();
    Provider {
        functions: functions.iter().map(|(_, function)| Described::of(function)).collect(),
        channels: owned(&catalog.channels),
        statics: owned(&catalog.statics),
    }
}

impl<'a> QueryClient<'a> {
    pub fn new(query: &'a Query) -> Self {
        Self {
            query,
            results: Results::new(&query.0),
            warnings: Vec::new(),
            shed: BTreeSet::new(),
            has_shed: false,
            async_functions: HashSet::new(),
            counting_polls: BTreeSet::new(),
            is_complete: true,
            losses: BTreeMap::new(),
            gaps: BTreeMap::new(),
            unbound: None,
            has_spans: false,
            families: HashMap::new(),
        }
    }

    pub fn warn(&mut self, warning: String) {
        self.warnings.extend((!self.warnings.contains(&warning)).then_some(warning));
    }

    /// Notes something that the query does not cover. `detail` may be empty.
    pub fn add_gap(&mut self, kind: protocol::Gap, detail: String) {
        self.gaps.entry(kind).or_default().add(detail);
    }

    pub(super) fn bind(&mut self, provider: &Provider) -> Result<Binding, Error> {
        let binding =
            self.query.0.bind(provider).map_err(|it| error_in(&self.query.0.source, it))?;
        binding.warnings.iter().for_each(|it| self.warn(it.clone()));
        Ok(binding)
    }

    /// Warns if any of the `probed` functions is among those whose calls are polls.
    pub(super) fn note_polls(
        &mut self,
        counting_polls: impl Iterator<Item = String>,
        probed: &[String],
    ) {
        let counting_polls: HashSet<_> = counting_polls.collect();
        let found: Vec<_> = probed.iter().filter(|&name| counting_polls.contains(name)).collect();
        if !found.is_empty() {
            let names = crate::text::choices(found.iter().copied());
            self.warn(format!("each call of this async code is one poll, which fires its `entry` and `return` probes: {names}"));
            self.counting_polls.extend(found.into_iter().cloned());
        }
    }

    /// Binds one process of a command, or one with spans. What it lacks, another process, a plugin or a span that
    /// is yet to come may have.
    fn bind_launched(&mut self, provider: &Provider) -> Binding {
        let mut binding = self.query.0.bind_what_fits(provider);
        binding.warnings.iter().for_each(|it| self.warn(it.clone()));
        match &mut self.unbound {
            Some(known) => known.retain(|unbound, _| binding.unbound.contains_key(unbound)),
            None => self.unbound = Some(std::mem::take(&mut binding.unbound)),
        }
        binding
    }

    /// Fails if the program names something that no process of a command had.
    pub fn require_bound(&mut self) -> Result<(), Error> {
        match self.unbound.as_mut().and_then(BTreeMap::pop_first) {
            // The span may be on a path that was not taken, and the other probes' results still hold.
            Some((_, error)) if self.has_spans => {
                self.warn(format!("a probe never fired: {}", error.message));
                self.require_bound()
            }
            Some((_, error)) => Err(error_in(&self.query.0.source, error)),
            None => Ok(()),
        }
    }

    /// What to send to a process that has sent this catalog.
    pub fn offer(&mut self, catalog: &[u8], budget: Budget) -> Result<(Vec<u8>, SiteNames), Error> {
        let catalog = Catalog::decode(catalog).ok_or_else(damaged)?;
        let functions = Function::decode_all(catalog.functions).ok_or_else(damaged)?;
        let provider = provider(&catalog, &functions);
        let is_launched = catalog.family != 0;
        self.has_spans |= functions.iter().any(|(_, it)| it.kind() == FunctionKind::Span);
        let binding = if is_launched || self.has_spans {
            self.bind_launched(&provider)
        } else {
            self.bind(&provider)?
        };
        if binding.needs.has(Needs::SNAPSHOT) && !catalog.takes_snapshots {
            let cause = "`snapshot()` needs a flight recorder with a folder; first run `luge start -p PID --snapshot-dir DIR`, \
                         or for a command, give `--snapshot-dir`";
            return Err(Error::Invalid(cause.into()));
        }
        let counting_polls = functions.iter().filter(|(_, function)| function.counts_polls);
        self.note_polls(counting_polls.map(|(_, function)| function.name()), &binding.names);
        let async_functions = provider.functions.into_iter().filter(|it| it.is_async);
        self.async_functions.extend(async_functions.map(|it| it.name));
        let mut body = Vec::new();
        body.put_number(budget.millionths());
        binding.bytecode.encode(&mut body);
        // Most processes of a command are of one program, and can share their names.
        let same = self.families.values().find(|it| *it.0 == binding.names).cloned();
        let site_names = same.unwrap_or_else(|| SiteNames(Arc::new(binding.names)));
        if is_launched {
            self.families.insert(catalog.family, site_names.clone());
        }
        Ok((body, site_names))
    }

    /// Takes one report of a process. That of a forked child begins as a default [`SiteNames`].
    pub fn take_report(
        &mut self,
        site_names: &mut SiteNames,
        report: &[u8],
    ) -> Result<Reported, Error> {
        self.decode_report(site_names, report).ok_or_else(damaged)
    }

    fn decode_report(&mut self, site_names: &mut SiteNames, report: &[u8]) -> Option<Reported> {
        let (&kind, body) = report.split_first()?;
        let from = &mut Cursor(body);
        let rest_as_text = |from: &Cursor| String::from_utf8_lossy(from.0).into_owned();
        match Report::from_number(kind)? {
            Report::Armed => {
                let step_ns = from.number().filter(|_| self.query.0.reads_durations);
                step_ns.and_then(coarse_clock_note).into_iter().for_each(|note| self.warn(note));
                return Some(Reported::Armed);
            }
            Report::Forked => {
                *site_names = self.families.get(&from.number()?)?.clone();
                return Some(Reported::Armed);
            }
            Report::Settled => return Some(Reported::Settled),
            Report::Last => return Some(Reported::Last),
            Report::Round => return Some(Reported::Printed(self.end_round())),
            Report::Warning => self.warn(rest_as_text(from)),
            Report::Table => self.results.add(body, &site_names.0)?,
            Report::Shed => {
                self.has_shed = true;
                while !from.0.is_empty() {
                    self.shed.insert(site_names.0.get(from.small::<usize>()?)?.clone());
                }
            }
            Report::Lost => {
                let count = self.losses.entry(Loss::from_number(from.small()?)?).or_default();
                *count = count.saturating_add(from.number()?);
            }
            Report::Gap => {
                let kind = protocol::Gap::from_number(from.small()?)?;
                self.add_gap(kind, rest_as_text(from));
            }
            Report::Site => {
                let is_async = from.flag()?;
                self.add_site(site_names, rest_as_text(from), is_async);
            }
        }
        Some(Reported::Nothing)
    }

    /// Takes in a function of a library that the process has loaded.
    fn add_site(&mut self, site_names: &mut SiteNames, name: String, is_async: bool) {
        if let Some(unbound) = &mut self.unbound {
            unbound.retain(|&it, _| !self.query.0.is_bound_by(it, &name));
        }
        if is_async {
            self.async_functions.insert(name.clone());
        }
        Arc::make_mut(&mut site_names.0).push(name);
    }

    pub(super) fn end_round(&mut self) -> Vec<Printed> {
        let printed = |item| match item {
            Item::Text(text) => Printed::Text(text),
            Item::Aggregate(number, rows) => {
                Printed::Aggregate(Aggregate::new(&self.query.0.aggregates[number], rows, false))
            }
        };
        self.results.end_round().into_iter().map(printed).collect()
    }

    /// How many warnings [`QueryClient::gap_warnings`] has.
    pub fn gap_kinds(&self) -> usize {
        self.gaps.len() + usize::from(self.has_shed)
    }

    /// One warning for each kind of thing that the query has not covered so far.
    pub fn gap_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.gaps.iter().map(|(&kind, gap)| gap.warning(kind)));
        if self.has_shed {
            warnings.push(format!(
                "functions that were too hot for `--budget` and are switched off, so what involves \
                 them is partial: {} ({})",
                text::count(self.shed.len() as u64),
                first_few(self.shed.iter().map(|name| format!("`{name}`")))
            ));
        }
        warnings
    }

    pub fn finish(mut self) -> Answer {
        let program = &self.query.0;
        self.warnings.extend(self.gap_warnings());
        let mut abandoned = BTreeMap::new();
        for (&fault, &(count, instruction)) in &self.results.faults {
            let cause = gaps::of_fault(fault);
            let place = program
                .place_of(instruction)
                .map(|it| format!(", as in `{:.60}` on line {},", it.text, it.line));
            let (firings, place, why) =
                (text::count(count), place.unwrap_or_default(), cause.words);
            self.warnings.push(format!("firings that were abandoned: {firings}{place} for {why}"));
            abandoned.insert(cause.key, count);
            self.is_complete &= !gaps::is_loss(fault);
        }
        for (&loss, &count) in &self.losses {
            self.warnings.push(format!("{}: {}", gaps::of_loss(loss), text::count(count)));
        }
        let aggregate = |(number, it)| {
            Aggregate::new(it, self.results.rows(number, None), self.results.is_printed(number))
        };
        let lacks_nothing = self.shed.is_empty() && self.losses.is_empty() && self.gaps.is_empty();
        Answer {
            schema: SCHEMA,
            aggregates: program.aggregates.iter().enumerate().map(aggregate).collect(),
            abandoned,
            lost_events: self.losses.into_values().fold(0, u64::saturating_add),
            shed: self.shed.into_iter().collect(),
            gaps: self.gaps.into_iter().map(|(kind, gap)| (gaps::of_gap(kind).key, gap)).collect(),
            complete: self.is_complete && lacks_nothing,
            warnings: self.warnings,
        }
    }
}
