//! Compiling a query.

use std::sync::Arc;

use luge_query::client::{CompileError, Place, Program};

use crate::Error;

/// A program that has compiled. `docs/queries.md` describes the language.
///
/// ```
/// let error = luge_analyzer::Query::compile("return:* { @ = max(duratoin); }").unwrap_err();
/// assert!(error.to_string().ends_with("did you mean `duration`?"));
/// ```
#[derive(Clone, Debug)]
pub struct Query(pub(super) Arc<Program>);

pub(super) fn error_in(source: &str, CompileError { message, span }: CompileError) -> Error {
    let place = Place::new(source, &span);
    Error::Query { message, line: place.line, column: place.column, excerpt: place.to_string() }
}

impl Query {
    /// Checks and compiles `source`. Its names of functions and values are looked up when it is run.
    ///
    /// # Errors
    /// [`Error::Query`], for its first mistake.
    pub fn compile(source: &str) -> Result<Self, Error> {
        Program::compile(source).map(|it| Self(it.into())).map_err(|it| error_in(source, it))
    }

    /// Whether the query has an aggregate that [`Answer::flame_graph`](crate::Answer::flame_graph) can
    /// draw.
    pub fn has_stacks(&self) -> bool {
        self.0.aggregates.iter().any(|it| it.stack_key.is_some())
    }
}
