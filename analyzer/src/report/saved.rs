//! Reports that were saved as JSON.

use std::path::Path;

use super::Report;
use crate::{Error, SCHEMA, Selection};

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
            return Err(invalid(format!(
                "it has schema {}, and this luge reads {SCHEMA}",
                report.schema
            )));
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
        report.functions.retain(|function| filter.takes(&function.name));
        Ok(report)
    }
}
