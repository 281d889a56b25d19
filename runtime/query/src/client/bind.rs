//! Fits a program to the functions, channels and statics of one process or trace.

use std::collections::BTreeSet;

use luge_format::filter::Glob;

use super::{Mistake, Named, Program, mistake, suggest};
use crate::code::{Instruction, Op, Site, probe};
use crate::{Bytecode, Needs, Query};

/// A function.
#[derive(Clone, Debug, Default)]
pub struct Described {
    pub name: String,
    pub is_async: bool,
    /// The names of its arguments, and those of its results.
    pub values: [Vec<String>; 2],
}

#[derive(Clone, Debug, Default)]
pub struct Provider {
    pub functions: Vec<Described>,
    pub channels: Vec<String>,
    pub statics: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Binding {
    pub bytecode: Bytecode,
    /// Each site's.
    pub names: Vec<String>,
    pub warnings: Vec<String>,
    pub needs: Needs,
}

/// The place of the value that `name` stands for, if it is `arg0` to `arg9`.
pub(super) fn numbered(name: &str) -> Option<u8> {
    name.strip_prefix("arg").filter(|it| it.len() == 1)?.parse().ok()
}

impl Described {
    /// Each way to write each of its values, with its slot.
    fn slots(&self) -> impl Iterator<Item = (String, u8)> {
        let arguments = self.values[0]
            .iter()
            .zip(0..)
            .flat_map(|(name, at)| [(format!("args.{name}"), at), (format!("arg{at}"), at)]);
        let results = self.values[1]
            .iter()
            .zip(Site::RESULT..)
            .map(|(name, at)| (format!("retval.{name}"), at));
        arguments
            .chain(self.values[1].first().map(|_| ("retval".into(), Site::RESULT)))
            .chain(results)
    }

    /// Whether a probe of that kind can see the value.
    fn shows(&self, slot: u8, kind: u8) -> bool {
        match kind {
            probe::ENTRY => slot < Site::RESULT,
            _ => slot != Site::NO_SLOT && (slot >= Site::RESULT || !self.is_async),
        }
    }
}

impl Program {
    /// The numbers of the values that a clause names.
    fn values_of(&self, clause: u16) -> BTreeSet<usize> {
        let lens = self.bytecode.clauses.iter().map(|it| usize::from(it.len));
        let code = self.bytecode.code.iter().skip(lens.take(clause.into()).sum());
        let code = code
            .take(self.bytecode.clauses[usize::from(clause)].len.into())
            .filter_map(|&it| Instruction::from_word(it));
        code.filter(|it| it.op == Op::Argument).map(|it| it.x.into()).collect()
    }

    /// The sites of the channels, and those of the functions, each in its place.
    fn sites(&self, provider: &Provider) -> [Vec<Site>; 2] {
        let site = |is_channel, place, slot: &dyn Fn(&str) -> Option<u8>| {
            let slots =
                self.values.iter().map(|it| slot(&it.name).unwrap_or(Site::NO_SLOT)).collect();
            Site { is_channel, place, clauses: Default::default(), slots }
        };
        let of_function = |(function, place): (&Described, _)| {
            site(false, place, &|name| function.slots().find(|it| it.0 == name).map(|it| it.1))
        };
        let channels =
            (0..provider.channels.len() as u32).map(|place| site(true, place, &numbered));
        [channels.collect(), provider.functions.iter().zip(0..).map(of_function).collect()]
    }

    pub fn bind(&self, provider: &Provider) -> Result<Binding, Mistake> {
        let ([mut channels, mut functions], mut warnings) = (self.sites(provider), Vec::new());
        for super::Probe { kind, glob: Named { name: text, span }, clause } in &self.probes {
            let (glob, values) = (Glob::new(text), self.values_of(*clause));
            let attach = |site: &mut Site| {
                let clauses = &mut site.clauses[usize::from(*kind == probe::RETURN)];
                clauses.extend((clauses.last() != Some(clause)).then_some(*clause));
            };
            if *kind == probe::LOG {
                if let Some(value) = values
                    .iter()
                    .map(|&it| &self.values[it])
                    .find(|it| numbered(&it.name).is_none())
                {
                    return mistake(
                        &value.span,
                        "a message's values have no names; write `arg0` to `arg9`",
                    );
                }
                let matching =
                    channels.iter_mut().zip(&provider.channels).filter(|it| glob.matches(it.1));
                if matching.map(|it| attach(it.0)).count() == 0 {
                    let near = suggest(text, provider.channels.iter().map(String::as_str));
                    return mistake(span, format!("no channel matches `{text}`{near}"));
                }
                continue;
            }
            let matching =
                functions.iter_mut().zip(&provider.functions).filter(|it| glob.matches(&it.1.name));
            let lacks = |site: &Site, function: &Described| {
                values.iter().copied().find(|&it| !function.shows(site.slots[it], *kind))
            };
            let (fitting, unfit): (Vec<_>, Vec<_>) =
                matching.partition(|(site, function)| lacks(site, function).is_none());
            match (fitting.is_empty(), unfit.first().and_then(|(site, it)| Some((it, &self.values[lacks(site, it)?])))) {
                (true, None) => {
                    let miss = glob.explain_miss(provider.functions.iter().map(|it| it.name.as_str()));
                    let hint = if text.contains(':') { "" } else { ". One in a shared library needs `--import`" };
                    return mistake(span, miss + hint);
                }
                (true, Some((function, Named { name, span }))) => {
                    let known = Vec::from_iter(unfit.iter().flat_map(|it| it.1.slots()).map(|it| it.0));
                    let advice = match function.slots().any(|it| it.0 == *name) {
                        true if *kind == probe::ENTRY => " at its entry; use `return:`".into(),
                        true => " at its return, as it is async; use `entry:`".into(),
                        false if known.is_empty() => "; name it in the attribute's `args` or `ret`".into(),
                        false => suggest(name, known.iter().map(String::as_str)),
                    };
                    return mistake(span, format!("`{}` does not have `{name}`{advice}", function.name));
                }
                (false, Some((function, value))) => warnings.push(format!(
                    "functions that `{text}` leaves out, as they lack a value: {}. `{}` has no `{}`", unfit.len(), function.name, value.name
                )),
                (false, None) => {}
            }
            fitting.into_iter().for_each(|it| attach(it.0));
        }

        let mut bytecode = self.bytecode.clone();
        for (Named { name, span }, place) in self.statics.iter().zip(&mut bytecode.statics) {
            let mut found = (0..).zip(&provider.statics).filter(|it| it.1 == name);
            *place = match (found.next(), found.next()) {
                (Some((place, _)), None) => place,
                (Some(_), _) => {
                    return mistake(
                        span,
                        format!("the program exposes two statics as `{name}`; rename one"),
                    );
                }
                _ if provider.statics.is_empty() => {
                    return mistake(
                        span,
                        "there are no statics here; only a live program that uses `luge::expose!` has any",
                    );
                }
                _ => {
                    return mistake(
                        span,
                        format!(
                            "`{name}` is not exposed{}",
                            suggest(name, provider.statics.iter().map(String::as_str))
                        ),
                    );
                }
            };
        }
        let needs = Query::new(bytecode.clone()).map(|it| it.needs()).unwrap_or_default();
        let is_wanted = |site: &Site| {
            site.clauses.iter().any(|it| !it.is_empty())
                || (!site.is_channel && needs.has(Needs::STACK))
        };
        bytecode.sites = functions.into_iter().chain(channels).filter(is_wanted).collect();
        let name = |&Site { is_channel, place, .. }: &Site| match is_channel {
            true => provider.channels[place as usize].clone(),
            false => provider.functions[place as usize].name.clone(),
        };
        Ok(Binding { names: bytecode.sites.iter().map(name).collect(), bytecode, warnings, needs })
    }
}
