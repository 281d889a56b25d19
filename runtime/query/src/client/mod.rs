//! The client's side: from text to bytecode, and from tables to results.

mod bind;
mod clause;
mod emit;
mod expression;
mod key;
mod lex;
mod printf;
mod results;
mod statement;
mod summary;

use std::fmt;
use std::ops::Range;

pub use bind::{Binding, Provider, Unbound};
pub use key::Key;
pub use printf::Format;
pub use results::{Item, Results, Rows};
pub use summary::{Bucket, Summary};

pub use crate::binder::Described;
use crate::code::Bytecode;

pub const MAX_SOURCE_BYTES: usize = 256 << 10;

/// A part of the source, in bytes.
pub type Span = Range<usize>;

/// An error in the source of a program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CompileError {
    pub message: String,
    pub span: Span,
}

fn error_at<T>(span: &Span, message: impl Into<String>) -> Result<T, CompileError> {
    Err(CompileError { message: message.into(), span: span.clone() })
}

/// The end of a message about a `wanted` name that is not among the `known`.
fn suggest<'a>(wanted: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let distance = |name: &&str| strsim::osa_distance(&wanted.to_lowercase(), &name.to_lowercase());
    let mut known = Vec::from_iter(std::collections::BTreeSet::from_iter(known));
    known.sort_by_cached_key(|name| (distance(name), *name));
    match known.first() {
        None => String::new(),
        Some(near) if distance(near) <= 1.max(wanted.len() / 3) => {
            format!("; did you mean `{near}`?")
        }
        Some(_) => format!("; try `{}`", known[..known.len().min(12)].join("`, `")),
    }
}

/// The position of the value that `name` stands for, if it is `arg0` to `arg9`.
fn argument_position(name: &str) -> Option<u8> {
    name.strip_prefix("arg").filter(|it| it.len() == 1)?.parse().ok()
}

/// Something that a program names, and where it first does.
#[derive(Clone, Debug)]
struct Named {
    name: String,
    span: Span,
}

#[derive(Clone, Debug)]
struct Probe {
    /// One of [`probe`](crate::code::probe).
    kind: u8,
    glob: Named,
    clause: u16,
}

#[derive(Clone, Debug)]
pub struct Aggregate {
    /// The name, without its `@`.
    pub name: String,
    /// Whether the values are nanoseconds.
    pub is_time: bool,
    /// Whether each value is just a call's `duration`, which includes its callees'.
    pub is_inclusive: bool,
    /// Which of the keys is `stack`, if any.
    pub stack_key: Option<usize>,
    /// How many keys a row has; `None` until a statement aggregates.
    keys: Option<u8>,
    /// The parameter of `percentile`.
    percent: f64,
    span: Span,
}

/// What the client does for an output.
#[derive(Clone, Debug)]
enum Action {
    Printf(Format),
    /// A count of `rows` means the greatest ones, or if it is negative, the least.
    Print {
        aggregate: usize,
        rows: Option<i64>,
    },
    Truncate {
        aggregate: usize,
        rows: i64,
    },
}

/// A program that has compiled, and is not yet bound to any process.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub source: String,
    pub aggregates: Vec<Aggregate>,
    /// Whether the program asks how long a call took.
    pub reads_durations: bool,
    bytecode: Bytecode,
    /// The source of each instruction.
    spans: Vec<Span>,
    probes: Vec<Probe>,
    actions: Vec<Action>,
    /// The names of values as they are written, such as `args.key`.
    values: Vec<Named>,
    statics: Vec<Named>,
}

impl Program {
    pub fn compile(source: &str) -> Result<Self, CompileError> {
        if source.len() > MAX_SOURCE_BYTES {
            return error_at(&(0..0), "a program may have at most 256 KiB");
        }
        emit::Compiler::new(source).program()
    }

    /// Where in the source an instruction comes from.
    pub fn place_of(&self, instruction: u64) -> Option<Place<'_>> {
        Some(Place::new(&self.source, self.spans.get(instruction as usize)?))
    }
}

/// A span as a line and a column. Its display is the line, with a mark below the span.
pub struct Place<'a> {
    pub line: usize,
    pub column: usize,
    before: &'a str,
    pub text: &'a str,
    after: &'a str,
}

impl<'a> Place<'a> {
    pub fn new(source: &'a str, span: &Span) -> Self {
        let (earlier, rest) = source.split_at_checked(span.start).unwrap_or((source, ""));
        let before = earlier.rsplit(['\n', '\r']).next().unwrap_or_default();
        let rest = rest.split(['\n', '\r']).next().unwrap_or_default();
        let (text, after) = rest.split_at_checked(span.len()).unwrap_or((rest, ""));
        let line = 1 + earlier.matches(['\n', '\r']).count() - earlier.matches("\r\n").count();
        Self { line, column: 1 + before.chars().count(), before, text, after }
    }
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const CONTEXT: usize = 60;
        let plain = |text: &str| luge_format::printable(&text.replace('\t', " "));
        let before = plain(&String::from_iter(
            self.before.chars().skip(self.column.saturating_sub(CONTEXT)),
        ));
        let [text, after] = [self.text, self.after].map(|it| plain(&format!("{it:.CONTEXT$}")));
        let (indent, mark) =
            (" ".repeat(before.chars().count()), "^".repeat(text.chars().count().max(1)));
        write!(f, "  {before}{text}{after}\n  {indent}{mark}")
    }
}
