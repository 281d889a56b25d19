//! Picking calls by their values.

use std::cmp::Ordering;
use std::str::FromStr;

use luge_format::filter::Glob;

use crate::replay::Call;
use crate::trace::Symbol;
use crate::{Error, Value};

/// A test of one recorded argument or result, parsed from text such as `key=42`, `len>=1000` or
/// `path=/order/*`. Numbers compare as numbers. Anything else is text, which `=` and `!=` match
/// against a glob.
#[derive(Clone, Debug)]
pub struct Condition {
    pub(super) name: String,
    /// Which orderings of the value against the operand pass.
    passes: fn(Option<Ordering>) -> bool,
    operand: String,
    glob: Glob,
}

impl FromStr for Condition {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let invalid = || {
            Error::Invalid(format!(
                "`{text}` is not a condition; write it like `key=42` or 'len>1000'"
            ))
        };
        let (name, rest) = text.split_at(text.find(['=', '!', '<', '>']).ok_or_else(invalid)?);
        let (operator, operand) = rest.split_at(if rest[1..].starts_with('=') { 2 } else { 1 });
        let passes: fn(Option<Ordering>) -> bool = match operator {
            "=" | "==" => |it| it.is_some_and(Ordering::is_eq),
            "!=" => |it| !it.is_some_and(Ordering::is_eq),
            "<" => |it| it.is_some_and(Ordering::is_lt),
            "<=" => |it| it.is_some_and(Ordering::is_le),
            ">" => |it| it.is_some_and(Ordering::is_gt),
            ">=" => |it| it.is_some_and(Ordering::is_ge),
            _ => return Err(invalid()),
        };
        let (name, operand) = (name.trim(), operand.trim());
        let unquoted = |quote| operand.strip_prefix(quote)?.strip_suffix(quote);
        let operand = unquoted('"').or(unquoted('\'')).unwrap_or(operand);
        let condition =
            Self { name: name.into(), passes, operand: operand.into(), glob: Glob::new(operand) };
        if name.is_empty() { Err(invalid()) } else { Ok(condition) }
    }
}

impl Condition {
    fn is_met_by(&self, value: &Value) -> bool {
        let as_text = || {
            let text = value.plain_text();
            if self.glob.matches_text(&text) { Ordering::Equal } else { text.cmp(&self.operand) }
        };
        (self.passes)(if value.is_number() {
            value.compare(&self.operand)
        } else {
            Some(as_text())
        })
    }

    /// Whether the condition tests an argument of `symbol`, and not a result.
    pub(super) fn is_of_argument(&self, symbol: &Symbol) -> bool {
        symbol.arguments.contains(&self.name)
    }

    pub(super) fn holds_for(&self, call: &Call) -> bool {
        call.values(!self.is_of_argument(call.symbol))
            .any(|(name, value)| name == self.name && self.is_met_by(value))
    }
}
