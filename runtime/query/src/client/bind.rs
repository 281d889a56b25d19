//! Fits a program to the functions, channels and statics of one process or trace.

use std::collections::BTreeMap;

use luge_format::filter::Glob;
use luge_format::symbol::whole_future_remedy;

use super::{CompileError, Named, Probe, Program, argument_position, error_at, suggest};
use crate::binder::{Binder, Described, Fit, Matcher};
use crate::code::{Bytecode, Selector, Site, probe};
use crate::verify::{Needs, Query};

#[derive(Clone, Debug, Default)]
pub struct Provider {
    pub functions: Vec<Described>,
    pub channels: Vec<String>,
    pub statics: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Binding {
    pub bytecode: Bytecode,
    /// The name of each site.
    pub names: Vec<String>,
    pub warnings: Vec<String>,
    pub needs: Needs,
    /// What the program names and the provider lacks, each with its explanation.
    pub unbound: BTreeMap<Unbound, CompileError>,
}

/// A probe or a static that found nothing, by its place in the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unbound {
    Probe(usize),
    Static(usize),
}

/// The place of a static among those that the provider has.
fn find_static(Named { name, span }: &Named, provider: &Provider) -> Result<u32, CompileError> {
    let mut found = (0..).zip(&provider.statics).filter(|(_, known)| *known == name);
    match (found.next(), found.next()) {
        (Some((place, _)), None) => Ok(place),
        (Some(_), _) => {
            error_at(span, format!("the program exposes two statics as `{name}`; rename one"))
        }
        _ if provider.statics.is_empty() => error_at(
            span,
            "there are no statics here; only a live program that uses `luge::expose!` has any",
        ),
        _ => {
            let near = suggest(name, provider.statics.iter().map(String::as_str));
            error_at(span, format!("`{name}` is not exposed{near}"))
        }
    }
}

impl Program {
    /// Gives a `log:` probe's clause to the channels that it names.
    fn bind_channels(
        &self,
        matcher: &Matcher,
        glob: &Named,
        provider: &Provider,
        sites: &mut [Site],
    ) -> Result<(), CompileError> {
        let mut values = matcher.values.iter().map(|&number| &self.values[number]);
        if let Some(value) = values.find(|it| argument_position(&it.name).is_none()) {
            return error_at(
                &value.span,
                "a message's values have no names; write `arg0` to `arg9`",
            );
        }
        let mut has_any = false;
        for (site, name) in sites.iter_mut().zip(&provider.channels) {
            if matcher.glob.matches(name) {
                matcher.attach(site);
                has_any = true;
            }
        }
        if has_any {
            return Ok(());
        }
        let near = suggest(&glob.name, provider.channels.iter().map(String::as_str));
        error_at(&glob.span, format!("no channel matches `{}`{near}", glob.name))
    }

    /// Refuses a probe with this `glob` if it would take single polls for whole futures. A probe of everything is
    /// left to the client's warning, and a program that also has `poll:` with that glob is taken to know.
    fn check_polls(
        &self,
        matcher: &Matcher,
        glob: &str,
        provider: &Provider,
    ) -> Result<(), String> {
        let knows = self.probes.iter().any(|it| it.kind == probe::POLL && it.glob.name == glob);
        if knows || glob == "*" {
            return Ok(());
        }
        let mut polled = provider.functions.iter().filter(|it| it.counts_polls);
        match polled.find(|it| matcher.glob.matches(&it.name)) {
            None => Ok(()),
            Some(function) => Err(format!(
                "the compiler's sleds see only single polls of `{}`, and not its futures. {}, or write \
                 `poll:{glob}`",
                function.name,
                whole_future_remedy(
                    &function.name,
                    provider.functions.iter().map(|it| it.name.as_str())
                )
            )),
        }
    }

    /// Gives a probe's clause to the functions that it names. Returns a warning if it left any out.
    fn bind_functions(
        &self,
        matcher: &Matcher,
        Named { name: text, span }: &Named,
        provider: &Provider,
        sites: &mut [Site],
    ) -> Result<Option<String>, CompileError> {
        self.check_polls(matcher, text, provider).or_else(|cause| error_at(span, cause))?;
        let (mut has_any, mut unfit) = (false, Vec::new());
        for (site, function) in sites.iter_mut().zip(&provider.functions) {
            match matcher.offer(site, function) {
                Fit::OtherName => {}
                Fit::Lacks(value) => unfit.push((function, &self.values[value])),
                Fit::Fits => has_any = true,
            }
        }
        let Some(&(function, value)) = unfit.first() else {
            if has_any {
                return Ok(None);
            }
            let names = provider.functions.iter().map(|it| it.name.as_str());
            let hint =
                if text.contains(':') { "" } else { ". One in a shared library needs `--import`" };
            return error_at(span, matcher.glob.explain_miss(names) + hint);
        };
        if has_any {
            return Ok(Some(format!(
                "functions that `{text}` leaves out, as they lack a value: {}. `{}` has no `{}`",
                unfit.len(),
                function.name,
                value.name
            )));
        }
        let known = Vec::from_iter(
            unfit.iter().flat_map(|(function, _)| function.value_positions()).map(|(name, _)| name),
        );
        let advice = match function.value_positions().any(|(name, _)| name == value.name) {
            true => " at its entry; use `return:`".into(),
            false if known.is_empty() => "; name it in the attribute's `args` or `ret`, or describe it to `--probe` or `--import`".into(),
            false => suggest(&value.name, known.iter().map(String::as_str)),
        };
        error_at(&value.span, format!("`{}` does not have `{}`{advice}", function.name, value.name))
    }

    /// Binds the program to a provider that must have all that it names.
    pub fn bind(&self, provider: &Provider) -> Result<Binding, CompileError> {
        let mut binding = self.bind_what_fits(provider);
        match binding.unbound.pop_first() {
            Some((_, error)) => Err(error),
            None => Ok(binding),
        }
    }

    /// Binds the program to one of several processes, or to one that may yet load a library.
    pub fn bind_what_fits(&self, provider: &Provider) -> Binding {
        let mut bytecode = self.bytecode.clone();
        bytecode.value_names = self.values.iter().map(|it| it.name.clone()).collect();
        for Probe { kind, glob, clause } in &self.probes {
            let glob = glob.name.clone();
            bytecode.selectors.push(Selector { kind: *kind, glob, clause: *clause });
        }
        let binder = Binder::new(&bytecode);
        let mut functions = Vec::new();
        for (function, place) in provider.functions.iter().zip(0..) {
            functions.push(binder.bare_site(function, place));
        }
        let mut channels = Vec::new();
        for place in 0..provider.channels.len() as u32 {
            let value_positions =
                self.values.iter().map(|it| argument_position(&it.name).unwrap_or(Site::NO_VALUE));
            let value_positions = value_positions.collect();
            channels.push(Site { is_channel: true, place, value_positions, ..Site::default() });
        }

        let (mut warnings, mut unbound) = (Vec::new(), BTreeMap::new());
        for (place, (matcher, written)) in binder.matchers.iter().zip(&self.probes).enumerate() {
            let bound = if matcher.kind == probe::LOG {
                self.bind_channels(matcher, &written.glob, provider, &mut channels).map(|()| None)
            } else {
                self.bind_functions(matcher, &written.glob, provider, &mut functions)
            };
            match bound {
                Ok(warning) => warnings.extend(warning),
                Err(error) => _ = unbound.insert(Unbound::Probe(place), error),
            }
        }
        for (place, named) in self.statics.iter().enumerate() {
            // A clause that reads a static which is not there is abandoned.
            bytecode.statics[place] = find_static(named, provider).unwrap_or_else(|error| {
                unbound.insert(Unbound::Static(place), error);
                u32::MAX
            });
        }

        let query = Query::new(bytecode.clone()).ok();
        functions.retain(|site| query.as_ref().is_none_or(|query| query.wants(site)));
        channels.retain(Site::has_clauses);
        bytecode.sites = functions.into_iter().chain(channels).collect();
        let name = |&Site { is_channel, place, .. }: &Site| match is_channel {
            true => provider.channels[place as usize].clone(),
            false => provider.functions[place as usize].name.clone(),
        };
        let names = bytecode.sites.iter().map(name).collect();
        let needs = query.map(|it| it.needs()).unwrap_or_default();
        Binding { names, bytecode, warnings, needs, unbound }
    }

    /// Whether `unbound` is a probe that names a function which a process has found since.
    pub fn is_bound_by(&self, unbound: Unbound, function: &str) -> bool {
        let Unbound::Probe(place) = unbound else { return false };
        let written = &self.probes[place];
        written.kind != probe::LOG && Glob::new(&written.glob.name).matches(function)
    }
}
