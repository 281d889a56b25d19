//! Reports that were saved as JSON.

use std::path::Path;

use rustc_hash::FxHashSet;

use super::Report;
use crate::binary::generics::{Instance, merged_names};
use crate::{Clock, Error, SCHEMA, Selection};

impl Report {
    /// Reads the `bytes` of what `luge report --json` printed to `path`, and keeps the functions
    /// that `selection` takes.
    ///
    /// # Errors
    /// If they are anything else, or lack some functions, or `selection` goes by more than names.
    pub fn from_json(bytes: &[u8], path: &Path, selection: &Selection) -> Result<Self, Error> {
        let invalid = |cause: String| Error::NotAReport { path: path.into(), cause };
        let text = encoding_rs::UTF_8.decode(bytes).0;
        let mut report: Self =
            serde_json::from_str(&text).map_err(|cause| invalid(cause.to_string()))?;
        if report.schema != SCHEMA {
            let schema = report.schema;
            return Err(invalid(format!("it has schema {schema}, and this luge reads {SCHEMA}")));
        } else if report.rest.functions > 0 {
            return Err(invalid("`--top` has left functions out of it".into()));
        }
        let filter = selection.by_function_alone().ok_or_else(|| {
            Error::Invalid(format!(
                "`{}` is a saved report, which can be filtered only by function; give the trace",
                path.display()
            ))
        })?;
        if let Some((_, miss)) =
            filter.misses(report.functions.iter().map(|it| it.name.as_str())).into_iter().next()
        {
            return Err(Error::NoMatch(miss));
        }
        // A report from before `whole_ns` has only its rows to go by.
        let self_times = report.functions.iter().map(|function| function.self_ns);
        report.whole_ns = report.whole_ns.max(self_times.fold(0, u64::saturating_add));
        report.functions.retain(|function| filter.takes(&function.name));
        match (report.clock, selection.clock) {
            (Clock::Wall, Some(Clock::Cpu)) if report.whole_cpu_ns.is_some() => {
                Ok(report.by_cpu_time())
            }
            (own, Some(wanted)) if own != wanted => Err(Error::Invalid(format!(
                "`{}` is a saved report that lacks that clock; give the trace",
                path.display()
            ))),
            _ => Ok(report),
        }
    }

    /// Gives the functions of a report that was saved to `path` the names that they have when generics
    /// are merged.
    ///
    /// # Errors
    /// If it has several instances of one function. Their totals and percentiles cannot be added up.
    pub fn with_merged_names(mut self, path: &Path) -> Result<Self, Error> {
        if std::mem::replace(&mut self.merged_generics, true) {
            return Ok(self);
        }
        let mut instances = Vec::new();
        for function in &self.functions {
            let lines = Vec::from_iter(function.definition.source());
            instances.push(Instance { name: &function.name, lines });
        }
        let (merged, mut names) = (merged_names(&instances), FxHashSet::default());
        for (function, merged) in self.functions.iter_mut().zip(merged) {
            function.name = merged;
            if !names.insert(function.name.clone()) {
                return Err(Error::Invalid(format!(
                    "`{}` has several instances of `{}`, which only a trace can merge; give the trace, or save \
                     the report with `--merge-generics`",
                    path.display(),
                    function.name
                )));
            }
        }
        Ok(self)
    }
}
