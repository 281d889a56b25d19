//! Questions in the query language, of a trace or a live process.

mod answer;
mod asking;
mod events;
mod gaps;
mod saved;
mod states;

use std::sync::Arc;

pub use answer::{Aggregate, Answer, Printed};
pub use asking::{Asking, Heard, Peer};
pub use gaps::Gap;
use luge_query::client::{Mistake, Place, Program};

use crate::{Error, Trace};

/// A program that has compiled. `docs/queries.md` describes the language.
///
/// ```
/// let error = luge_analyzer::Query::compile("return:* { @ = max(duratoin); }").unwrap_err();
/// assert!(error.to_string().ends_with("did you mean `duration`?"));
/// ```
#[derive(Clone, Debug)]
pub struct Query(Arc<Program>);

fn error_in(source: &str, Mistake { message, span }: Mistake) -> Error {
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

    /// Runs it over the stored calls and the messages of the threads that `trace` selects, in order
    /// of time. `print` gets what it prints on the way.
    ///
    /// # Errors
    /// If it names what the trace does not have, `print` fails, or the trace's files can no longer be read.
    pub fn run(
        &self,
        trace: &Trace,
        mut print: impl FnMut(Printed) -> Result<(), Error>,
    ) -> Result<Answer, Error> {
        saved::run(self, trace, &mut print)
    }

    /// Whether it has an aggregate that [`Answer::flame_graph`] can draw.
    pub fn has_stacks(&self) -> bool {
        self.0.aggregates.iter().any(|it| it.stack_key.is_some())
    }
}
