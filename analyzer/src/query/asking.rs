//! Gathers an answer from what processes report, or a trace's machines.

use std::collections::BTreeSet;

use luge_format::function::Function;
use luge_format::{Budget, Cursor, Sink};
use luge_query::client::{Binding, Described, Item, Provider, Results};
use luge_query::protocol::{Catalog, Report};
use luge_query::{Fault, Needs};

use super::{Aggregate, Answer, Printed, Query, error_in};
use crate::{Error, SCHEMA, text};

#[doc(hidden)]
pub struct Asking<'a> {
    query: &'a Query,
    pub(super) results: Results<'a>,
    pub warnings: Vec<String>,
    pub lost_events: u64,
    pub shed: BTreeSet<String>,
    pub is_complete: bool,
}

/// One process's names of its sites.
#[doc(hidden)]
pub struct Peer(Vec<String>);

#[doc(hidden)]
pub enum Heard {
    Nothing,
    Armed,
    Printed(Vec<Printed>),
    Last,
}

fn damaged() -> Error {
    Error::Invalid("the process's answer is damaged; use the `luge` command of the release that it was built with".into())
}

fn explain(fault: Fault) -> (&'static str, &'static str) {
    match fault {
        Fault::DivisionByZero => ("division_by_zero", "a division by zero"),
        Fault::Overflow => ("overflow", "an overflow"),
        Fault::WrongType => ("wrong_type", "a value of the wrong type"),
        Fault::MissingValue => ("missing_value", "a value that was not there"),
        Fault::TooLong => ("too_long", "text that was too long"),
        Fault::TooDeep => ("too_deep", "a stack that was too deep"),
        Fault::TableFull => ("table_full", "a full table; use fewer keys"),
        Fault::ArrayFull => ("array_full", "full arrays; delete the elements that are done with"),
        Fault::OutputFull => ("output_full", "too much output; print less, or aggregate"),
        Fault::LeftOpen => {
            ("left_open", "a call that was left by unwinding, `longjmp` or a switch of stacks")
        }
        Fault::Contended => ("contended", "a variable that another thread was stopped in"),
    }
}

impl<'a> Asking<'a> {
    pub fn new(query: &'a Query) -> Self {
        let (results, shed) = (Results::new(&query.0), BTreeSet::new());
        Self { query, results, warnings: Vec::new(), lost_events: 0, shed, is_complete: true }
    }

    pub fn warn(&mut self, warning: String) {
        self.warnings.extend((!self.warnings.contains(&warning)).then_some(warning));
    }

    pub(super) fn bind(&mut self, provider: &Provider) -> Result<Binding, Error> {
        let binding =
            self.query.0.bind(provider).map_err(|it| error_in(&self.query.0.source, it))?;
        binding.warnings.iter().for_each(|it| self.warn(it.clone()));
        Ok(binding)
    }

    /// What to send to a process that has sent this catalog.
    pub fn offer(&mut self, catalog: &[u8], budget: Budget) -> Result<(Vec<u8>, Peer), Error> {
        let Catalog { functions, channels, statics, takes_snapshots } =
            Catalog::decode(catalog).ok_or_else(damaged)?;
        let described = |(_, it): (u32, Function)| Described {
            name: it.name(),
            is_async: it.is_async,
            values: it.value_names(),
        };
        let functions = Function::decode_all(functions)
            .ok_or_else(damaged)?
            .into_iter()
            .map(described)
            .collect();
        let [channels, statics] =
            [channels, statics].map(|all| all.into_iter().map(String::from).collect());
        let (binding, mut body) =
            (self.bind(&Provider { functions, channels, statics })?, Vec::new());
        if binding.needs.has(Needs::SNAPSHOT) && !takes_snapshots {
            let cause = "`snapshot()` needs a flight recorder with a folder; first run `luge start -p PID --snapshot-dir DIR`, \
                         or for a command, give `--snapshot-dir`";
            return Err(Error::Invalid(cause.into()));
        }
        body.put_number(budget.millionths());
        binding.bytecode.encode(&mut body);
        Ok((body, Peer(binding.names)))
    }

    pub fn hear(&mut self, Peer(names): &Peer, report: &[u8]) -> Result<Heard, Error> {
        let (&kind, body) = report.split_first().ok_or_else(damaged)?;
        let number = || Cursor(body).number().ok_or_else(damaged);
        match Report::from_number(kind) {
            Some(Report::Armed) => return Ok(Heard::Armed),
            Some(Report::Last) => return Ok(Heard::Last),
            Some(Report::Round) => {
                self.lost_events = self.lost_events.saturating_add(number()?);
                return Ok(Heard::Printed(self.end_round()));
            }
            Some(Report::Warning) => self.warn(String::from_utf8_lossy(body).into()),
            Some(Report::Table) => self.results.add(body, names).ok_or_else(damaged)?,
            Some(Report::Shed) => {
                let name = names.get(number()? as usize).ok_or_else(damaged)?;
                self.shed.insert(name.clone());
                self.warn(format!("`{name}` was too hot for the budget and is switched off, so what involves it is partial; see `--budget`"));
            }
            None => {}
        }
        Ok(Heard::Nothing)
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

    pub fn finish(mut self) -> Answer {
        let program = &self.query.0;
        for (&fault, &(count, instruction)) in &self.results.faults {
            let place = program
                .place_of(instruction)
                .map(|it| format!(", as in `{:.60}` on line {},", it.text, it.line));
            self.warnings.push(format!(
                "firings that were abandoned: {}{} for {}",
                text::count(count),
                place.unwrap_or_default(),
                explain(fault).1
            ));
        }
        if self.lost_events > 0 {
            self.warnings.push(format!(
                "events that no probe saw, as when a signal handler interrupts one: {}",
                text::count(self.lost_events)
            ));
        }
        let aggregate = |(number, it)| {
            Aggregate::new(it, self.results.rows(number, None), self.results.is_printed(number))
        };
        Answer {
            schema: SCHEMA,
            aggregates: program.aggregates.iter().enumerate().map(aggregate).collect(),
            abandoned: self
                .results
                .faults
                .iter()
                .map(|(&fault, it)| (explain(fault).0, it.0))
                .collect(),
            lost_events: self.lost_events,
            shed: self.shed.into_iter().collect(),
            complete: self.is_complete,
            warnings: self.warnings,
        }
    }
}
