//! Decides which clauses a function gets.
//!
//! The client does this for the functions that a process lists. The process does it for a library
//! that it loads later, because `dlopen` must not wait for a client.

use std::collections::BTreeSet;

use luge_format::filter::Glob;
use luge_format::function::Function;

use crate::code::{Bytecode, Instruction, Op, Selector, Site, probe};

/// What a program can know of a function.
#[derive(Clone, Debug, Default)]
pub struct Described {
    pub name: String,
    pub is_async: bool,
    /// Whether the function is async code with the compiler's sleds, so that each of its calls is one poll.
    pub counts_polls: bool,
    /// The names of the function's arguments, and those of its results.
    pub values: [Vec<String>; 2],
}

impl Described {
    pub fn of(function: &Function) -> Self {
        Self {
            name: function.name(),
            is_async: function.is_async,
            counts_polls: function.counts_polls,
            values: function.value_names(),
        }
    }

    /// Each way to write each of the function's values, with the value's position.
    pub(crate) fn value_positions(&self) -> impl Iterator<Item = (String, u8)> {
        let [arguments, results] = &self.values;
        let mut spellings = Vec::new();
        for (name, position) in arguments.iter().zip(0..Site::RESULT) {
            spellings.push((format!("args.{name}"), position));
            spellings.push((format!("arg{position}"), position));
        }
        spellings.extend(results.first().map(|_| ("retval".into(), Site::RESULT)));
        for (name, position) in results.iter().zip(Site::RESULT..Site::NO_VALUE) {
            spellings.push((format!("retval.{name}"), position));
        }
        spellings.into_iter()
    }

    /// Whether a probe of that kind can see the value.
    fn shows(&self, position: u8, kind: u8) -> bool {
        match kind {
            probe::ENTRY => position < Site::RESULT,
            _ => position != Site::NO_VALUE,
        }
    }
}

/// How a probe and a function go together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fit {
    OtherName,
    /// The function lacks the value with this number, which the probe's clause names.
    Lacks(usize),
    Fits,
}

/// A [`Selector`], ready to be tried on many functions.
pub(crate) struct Matcher {
    pub kind: u8,
    pub glob: Glob,
    clause: u16,
    /// The numbers of the values that the clause names.
    pub values: BTreeSet<usize>,
}

impl Matcher {
    fn new(selector: &Selector, bytecode: &Bytecode) -> Self {
        let mut lens = bytecode.clauses.iter().map(|clause| usize::from(clause.len));
        let start = lens.by_ref().take(selector.clause.into()).sum();
        let words = bytecode.code.iter().skip(start).take(lens.next().unwrap_or(0));
        let values = words
            .filter_map(|&word| Instruction::from_word(word))
            .filter(|instruction| instruction.op == Op::Argument)
            .map(|instruction| instruction.x.into())
            .collect();
        let glob = Glob::new(&selector.glob);
        Self { kind: selector.kind, glob, clause: selector.clause, values }
    }

    /// Gives the probe's clause to `site`.
    pub fn attach(&self, site: &mut Site) {
        let clauses = &mut site.clauses[Site::list_for(self.kind)];
        if clauses.last() != Some(&self.clause) {
            clauses.push(self.clause);
        }
    }

    /// Gives the probe's clause to `site`, which stands for `function`, if the two fit.
    pub fn offer(&self, site: &mut Site, function: &Described) -> Fit {
        if self.kind == probe::LOG || !self.glob.matches(&function.name) {
            return Fit::OtherName;
        }
        for &value in &self.values {
            if !site
                .value_positions
                .get(value)
                .is_some_and(|&position| function.shows(position, self.kind))
            {
                return Fit::Lacks(value);
            }
        }
        if self.kind != probe::POLL || function.is_async || function.counts_polls {
            self.attach(site);
        }
        Fit::Fits
    }
}

/// The probes of one program.
pub struct Binder {
    pub(crate) matchers: Vec<Matcher>,
    value_names: Vec<String>,
}

impl Binder {
    pub fn new(bytecode: &Bytecode) -> Self {
        let matchers = bytecode.selectors.iter().map(|it| Matcher::new(it, bytecode)).collect();
        Self { matchers, value_names: bytecode.value_names.clone() }
    }

    /// The site of a function, before it has any clause.
    pub(crate) fn bare_site(&self, function: &Described, place: u32) -> Site {
        let position = |name: &String| {
            let found = function.value_positions().find(|(written, _)| written == name);
            found.map_or(Site::NO_VALUE, |(_, position)| position)
        };
        Site {
            place,
            is_async: function.is_async,
            value_positions: self.value_names.iter().map(position).collect(),
            ..Site::default()
        }
    }

    /// The site of a function, with the clauses of every probe that fits it.
    pub fn site(&self, function: &Described) -> Site {
        let mut site = self.bare_site(function, 0);
        for matcher in &self.matchers {
            matcher.offer(&mut site, function);
        }
        site
    }
}
