//! Statements.

use super::emit::{Compiler, instruction, require_room};
use super::expression::{BUILTINS, OPERATORS, Target};
use super::lex::Token;
use super::printf::Format;
use super::{Action, Aggregate, CompileError, Span, error_at, suggest};
use crate::aggregate::{Aggregator, MAX_STEPS};
use crate::code::{Binary, Builtin, Instruction, Op};
use crate::value::Value;

const ACTIONS: [&str; 8] =
    ["printf", "print", "printa", "clear", "trunc", "delete", "exit", "snapshot"];
const AGGREGATING: [(&str, Aggregator); 11] = [
    ("count", Aggregator::Count),
    ("sum", Aggregator::Sum),
    ("avg", Aggregator::Avg),
    ("min", Aggregator::Min),
    ("max", Aggregator::Max),
    ("stddev", Aggregator::Stddev),
    ("quantize", Aggregator::Quantize),
    ("hist", Aggregator::Quantize),
    ("percentile", Aggregator::Percentile),
    ("lquantize", LINEAR),
    ("lhist", LINEAR),
];
const LINEAR: Aggregator = Aggregator::Lquantize { low: 0, step: 0, steps: 0 };

impl Compiler<'_> {
    /// Reads statements, and the `}` after them.
    pub fn statements(&mut self) -> Result<(), CompileError> {
        while !self.accept("}")? {
            if !self.accept(";")? {
                self.statement()?;
            }
        }
        Ok(())
    }

    /// Reads an expression and its `end`, and returns the place of a skip for when it is false.
    pub fn condition(&mut self, end: &str) -> Result<usize, CompileError> {
        let span = self.expression(0)?.span;
        self.expect(end)?;
        self.emit(instruction(Op::SkipIfFalse, 0), span)
    }

    fn branch(&mut self) -> Result<(), CompileError> {
        self.nested(|it| if it.accept("{")? { it.statements() } else { it.statement() })
    }

    fn statement(&mut self) -> Result<(), CompileError> {
        let (Token::Word(word), span) = self.peek()? else {
            return self.unexpected("a statement, or `}`");
        };
        self.lexer.next()?;
        if word == "if" {
            let mut skip = self.expect("(").and_then(|()| self.condition(")"))?;
            self.branch()?;
            if self.accept("else")? {
                let to_end = self.emit(instruction(Op::Skip, 0), span)?;
                self.jump_here(std::mem::replace(&mut skip, to_end));
                self.branch()?;
            }
            self.jump_here(skip);
            return Ok(());
        } else if ["for", "while", "do"].contains(&word) {
            return error_at(&span, "there are no loops, so that every probe ends");
        } else if word.starts_with('@') {
            self.aggregation(word, span)?;
        } else if self.accept("(")? {
            self.action(word, span)?;
        } else {
            self.assignment(word, span.start)?;
        }
        if self.peek_token()? == Token::Sign("}") { Ok(()) } else { self.expect(";") }
    }

    fn assignment(&mut self, word: &str, start: usize) -> Result<(), CompileError> {
        let target = self.target(word, 0, start, true)?;
        let value = if let Target::Variable(load) = target { load.c } else { 0 };
        let (token, span) = self.peek()?;
        let sign = if let Token::Sign(sign) = token { sign } else { "" };
        let applied = ["++", "--"].contains(&sign).then(|| &sign[1..]).or(sign.strip_suffix('='));
        let operator = OPERATORS[..Binary::Equal as usize]
            .iter()
            .position(|&(known, _)| Some(known) == applied);
        if operator.is_none() && sign != "=" {
            return self.unexpected("`=`, `+=`, `++` or the like");
        }
        self.lexer.next()?;
        if sign.ends_with('=') {
            self.expression(value).map(drop)
        } else {
            self.constant(value, 1u64.into(), span)
        }?;
        let store = match (target, operator.map(|it| it as u8)) {
            (Target::Register(a), None) => Instruction { b: value, ..instruction(Op::Move, a) },
            (Target::Register(a), Some(d)) => {
                Instruction { b: a, c: value, d, ..instruction(Op::Binary, a) }
            }
            (Target::Variable(load), None) => Instruction { op: Op::Store, a: value, ..load },
            (Target::Variable(load), Some(d)) => {
                Instruction { op: Op::Update, a: value, d, ..load }
            }
        };
        self.emit(store, self.since(start)).map(drop)
    }

    fn aggregate(&mut self, word: &str, span: &Span) -> Result<usize, CompileError> {
        let (name, all) = (&word[1..], &mut self.program.aggregates);
        let place = all.iter().take_while(|it| it.name != name).count();
        require_room(place, span)?;
        if place == all.len() {
            let (name, span) = (name.into(), span.clone());
            all.push(Aggregate {
                name,
                is_time: false,
                is_inclusive: true,
                stack_key: None,
                keys: None,
                percent: 0.0,
                span,
            });
            self.program.bytecode.aggregates.push(Aggregator::Count);
        }
        Ok(place)
    }

    /// Reads a `,` and a number that is written out.
    fn parameter(&mut self) -> Result<Value, CompileError> {
        let is_negative = self.expect(",").and_then(|()| self.accept("-"))?;
        let (value, span) = match self.peek()? {
            (Token::Number(value), span) => (value, span),
            (Token::Duration { ns }, span) => (ns.into(), span),
            _ => return self.unexpected("a number, written out"),
        };
        self.lexer.next()?;
        let value = if is_negative { value.unary(crate::code::Unary::Negate) } else { Ok(value) };
        value.or_else(|_| error_at(&span, "this is out of range"))
    }

    fn integer(&mut self) -> Result<i64, CompileError> {
        let (start, value) = (self.lexer.at + 1, self.parameter()?);
        let integer = value.integer().and_then(|it| it.try_into().ok());
        integer.map_or_else(
            || error_at(&self.since(start), "this needs a signed integer of 64 bits"),
            Ok,
        )
    }

    fn linear(&mut self, start: usize) -> Result<Aggregator, CompileError> {
        let (low, high) = (self.integer()?, self.integer()?);
        let step = if self.peek_token()? == Token::Sign(",") {
            self.integer()?.max(0).cast_unsigned()
        } else {
            1
        };
        match (step > 0 && high > low).then(|| high.abs_diff(low).div_ceil(step)) {
            Some(steps @ ..=MAX_STEPS) => Ok(Aggregator::Lquantize { low, step, steps }),
            _ => error_at(
                &self.since(start),
                "write `lquantize(VALUE, LOW, HIGH, STEP)`, with from 1 to 1,000 steps",
            ),
        }
    }

    /// Whether the source at `span` is nothing but `builtin`.
    fn is_builtin(&self, span: &Span, builtin: Builtin) -> bool {
        self.program.source[span.clone()] == *BUILTINS[builtin as usize]
    }

    fn aggregation(&mut self, word: &str, span: Span) -> Result<(), CompileError> {
        let place = self.aggregate(word, &span)?;
        let keys = if self.accept("[")? { self.list(0, "]")? } else { Vec::new() };
        let (count, mut percent, mut value, mut function) =
            (keys.len() as u8, 0.0, None, Aggregator::Count);
        if !self.accept("++")? {
            self.expect("=")?;
            let (name, at) = self.peek()?;
            let Some(&(_, found)) =
                AGGREGATING.iter().find(|(known, _)| name == Token::Word(known))
            else {
                let near =
                    suggest(&self.program.source[at.clone()], AGGREGATING.map(|(name, _)| name));
                return error_at(&at, format!("an aggregate takes an aggregating function{near}"));
            };
            function = self.word().and_then(|_| self.expect("(")).map(|()| found)?;
            value = (function != Aggregator::Count).then(|| self.expression(count)).transpose()?;
            if function == LINEAR {
                function = self.linear(at.start)?;
            } else if function == Aggregator::Percentile {
                percent = self.parameter()?.real().unwrap_or(f64::NAN);
                if !(0.0..=100.0).contains(&percent) {
                    return error_at(&self.since(at.start), "a percentile is from 0 to 100");
                }
            }
            self.expect(")")?;
        }
        let (span, stack_key) = (
            self.since(span.start),
            keys.iter().position(|it| self.is_builtin(&it.span, Builtin::Stack)),
        );
        let is_inclusive = function == Aggregator::Sum
            && value.as_ref().is_some_and(|it| self.is_builtin(&it.span, Builtin::Duration));
        let (known, known_function) =
            (&mut self.program.aggregates[place], &mut self.program.bytecode.aggregates[place]);
        if known.keys.is_some_and(|keys| {
            (keys, *known_function, known.percent) != (count, function, percent)
        }) {
            return error_at(
                &span,
                format!(
                    "`{word}` has another function or number of keys elsewhere; use another name"
                ),
            );
        }
        (known.keys, known.percent, known.stack_key, *known_function) =
            (Some(count), percent, stack_key, function);
        known.is_time |= value.as_ref().is_some_and(|it| it.is_time);
        known.is_inclusive &= is_inclusive;
        let a = if value.is_some() { count } else { 0 };
        self.emit(Instruction { c: count, x: place as u16, ..instruction(Op::Aggregate, a) }, span)
            .map(drop)
    }

    /// Reads the rest of an action, after its `(`.
    fn action(&mut self, name: &str, span: Span) -> Result<(), CompileError> {
        let ((first, at), mut values) = (self.peek()?, 0);
        let action = match (name, first) {
            ("exit", _) => {
                return self
                    .expect(")")
                    .and_then(|()| self.emit(instruction(Op::Exit, 0), span))
                    .map(drop);
            }
            ("snapshot", first) => {
                if first == Token::Sign(")") {
                    self.text(0, "a query asked for it".into(), at)
                } else {
                    self.expression(0).map(drop)
                }?;
                self.expect(")")?;
                return self.emit(instruction(Op::Snapshot, 0), self.since(span.start)).map(drop);
            }
            ("delete", Token::Word(word)) if !word.starts_with('@') => {
                let target = self.word().and_then(|word| self.target(word, 0, at.start, false))?;
                let Target::Variable(load) = target else {
                    return error_at(&at, "only an array's element can be deleted");
                };
                self.expect(")").and_then(|()| self.constant(load.c, 0u64.into(), at))?;
                return self
                    .emit(Instruction { op: Op::Store, a: load.c, ..load }, self.since(span.start))
                    .map(drop);
            }
            ("printf", Token::Text(text)) => {
                let format = self
                    .lexer
                    .next()
                    .and_then(|_| Format::parse(&text).or_else(|cause| error_at(&at, cause)))?;
                values = if self.accept(",")? {
                    self.list(0, ")")?.len()
                } else {
                    self.expect(")").map(|()| 0)?
                };
                if values != format.values() {
                    return error_at(
                        &at,
                        format!(
                            "values that this takes: {}, but there are {values}",
                            format.values()
                        ),
                    );
                }
                Action::Printf(format)
            }
            ("print" | "printa" | "clear" | "trunc", Token::Word(word))
                if word.starts_with('@') =>
            {
                let place = self.word().and_then(|word| self.aggregate(word, &at))?;
                let rows = (name != "clear" && self.peek_token()? == Token::Sign(","))
                    .then(|| self.integer())
                    .transpose()?;
                self.expect(")")?;
                if name.starts_with("print") {
                    Action::Print { aggregate: place, rows }
                } else {
                    Action::Truncate { aggregate: place, rows: rows.unwrap_or(0) }
                }
            }
            ("print", _) => {
                values = self.list(0, ")")?.len();
                Action::Printf(Format::of_line(values))
            }
            ("printf", _) => return self.unexpected("a format in quotes"),
            ("delete", _) => {
                return self.unexpected("an element of an array, and not of an aggregate,");
            }
            ("printa" | "clear" | "trunc", _) => {
                return self.unexpected("an aggregate, such as `@calls`,");
            }
            _ if AGGREGATING.iter().any(|&(known, _)| known == name) => {
                return error_at(&span, format!("write `@ = {name}(…)`, or `@name[key] =`"));
            }
            _ => {
                return error_at(&span, format!("`{name}` is no action{}", suggest(name, ACTIONS)));
            }
        };
        let x = self.program.actions.len() as u16;
        self.program.actions.push(action);
        self.emit(
            Instruction { c: values as u8, x, ..instruction(Op::Output, 0) },
            self.since(span.start),
        )
        .map(drop)
    }
}
