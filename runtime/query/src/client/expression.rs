//! Expressions. Each leaves its value in the register that it is given, and may use those above.

use super::emit::{Compiler, LOCALS, Variable, instruction, intern, require_room};
use super::lex::Token;
use super::{CompileError, Named, Span, argument_position, error_at, suggest};
use crate::code::{Binary, Builtin, Instruction, MAX_KEYS, Op, REGISTERS, Unary};

/// The names of the [`Builtin`]s in their order, and then the other reserved names.
pub const BUILTINS: [&str; 16] = [
    "func", "caller", "stack", "depth", "duration", "now", "pid", "tid", "thread", "channel",
    "level", "message", "args", "retval", "statics", "self",
];
/// The signs of the [`Binary`] operators in their order, each with its precedence.
pub const OPERATORS: [(&str, u8); 16] = [
    ("+", 9),
    ("-", 9),
    ("*", 10),
    ("/", 10),
    ("%", 10),
    ("&", 5),
    ("|", 3),
    ("^", 4),
    ("<<", 8),
    (">>", 8),
    ("==", 6),
    ("!=", 6),
    ("<", 7),
    ("<=", 7),
    (">", 7),
    (">=", 7),
];
/// The names of functions, in the order of [`Unary`] from `Signed`, and then of [`Binary`] from `Glob`.
const FUNCTIONS: [&str; 8] =
    ["int", "uint", "float", "len", "glob", "starts_with", "ends_with", "contains"];

pub struct Expression {
    pub span: Span,
    /// Whether the value is in nanoseconds.
    pub is_time: bool,
}

/// What can be assigned to.
#[derive(Clone, Copy)]
pub enum Target {
    Register(u8),
    /// The instruction that would load the variable, whose keys are in their registers.
    Variable(Instruction),
}

impl Compiler<'_> {
    pub fn expression(&mut self, to: u8) -> Result<Expression, CompileError> {
        let condition = self.binary(to, 0)?;
        if !self.accept("?")? {
            return Ok(condition);
        }
        let to_second = self.emit(instruction(Op::SkipIfFalse, to), condition.span.clone())?;
        let first = self.nested(|it| it.expression(to))?;
        let to_end = self.emit(instruction(Op::Skip, 0), first.span)?;
        self.expect(":")?;
        self.jump_here(to_second);
        let second = self.nested(|it| it.expression(to))?;
        self.jump_here(to_end);
        Ok(Expression {
            span: self.since(condition.span.start),
            is_time: first.is_time || second.is_time,
        })
    }

    /// The next operator, with its precedence. A `/` before a `{` ends a predicate.
    fn operator(&self) -> Result<Option<(&'static str, u8)>, CompileError> {
        let mut ahead = self.lexer.clone();
        let (Token::Sign(sign), _) = ahead.next()? else { return Ok(None) };
        let is_end = sign == "/" && matches!(ahead.next()?, (Token::Sign("{") | Token::End, _));
        Ok(OPERATORS
            .into_iter()
            .chain([("||", 1), ("&&", 2)])
            .find(|&(known, _)| known == sign && !is_end))
    }

    fn binary(&mut self, to: u8, outer_precedence: u8) -> Result<Expression, CompileError> {
        let mut left = self.nested(|it| it.unary(to))?;
        while let Some((sign, precedence)) =
            self.operator()?.filter(|&(_, found)| found > outer_precedence)
        {
            self.lexer.next()?;
            let start = left.span.start;
            let Some(d) = OPERATORS.iter().position(|&(known, _)| known == sign) else {
                let skip = self.emit(
                    instruction(if sign == "&&" { Op::SkipIfFalse } else { Op::SkipIfTrue }, to),
                    left.span,
                )?;
                let right = self.binary(to, precedence)?;
                self.apply(Unary::Truth, to, right.span)?;
                self.jump_here(skip);
                self.apply(Unary::Truth, to, self.since(start))?;
                left = Expression { span: self.since(start), is_time: false };
                continue;
            };
            let right = self.binary(to + 1, precedence)?;
            let is_time = match sign {
                "+" | "-" | "%" => left.is_time || right.is_time,
                _ => false,
            };
            left = Expression { span: self.since(start), is_time };
            self.combine(d as u8, to, left.span.clone())?;
        }
        Ok(left)
    }

    fn apply(&mut self, operator: Unary, to: u8, span: Span) -> Result<usize, CompileError> {
        self.emit(Instruction { b: to, d: operator as u8, ..instruction(Op::Unary, to) }, span)
    }

    fn combine(&mut self, d: u8, to: u8, span: Span) -> Result<usize, CompileError> {
        self.emit(Instruction { b: to, c: to + 1, d, ..instruction(Op::Binary, to) }, span)
    }

    fn unary(&mut self, to: u8) -> Result<Expression, CompileError> {
        let ((token, span), before) = (self.peek()?, self.lexer.clone());
        if usize::from(to) >= REGISTERS - LOCALS {
            return error_at(
                &span,
                "this needs too many values at once; keep a part in a variable",
            );
        }
        self.lexer.next()?;
        let start = span.start;
        let is_time = match token {
            Token::Number(value) => self.constant(to, value, span).map(|()| false)?,
            Token::Duration { ns } => self.constant(to, ns.into(), span).map(|()| true)?,
            Token::Text(text) => self.text(to, text, span).map(|()| false)?,
            Token::Sign("(") => {
                self.expression(to).and_then(|it| self.expect(")").map(|()| it.is_time))?
            }
            Token::Sign("+") => self.nested(|it| it.unary(to))?.is_time,
            Token::Sign(sign @ ("-" | "~" | "!")) => {
                let is_time = self.nested(|it| it.unary(to))?.is_time && sign == "-";
                let operator = Unary::ALL["-~!".find(sign).unwrap_or_default()];
                self.apply(operator, to, self.since(start)).map(|_| is_time)?
            }
            Token::Word(word) if word.starts_with('@') => {
                return error_at(
                    &span,
                    "an aggregate cannot be read, as each thread has only a part; use a variable",
                );
            }
            Token::Word(word) => self.named(word, to, span)?,
            _ => {
                self.lexer = before;
                return self.unexpected("a value");
            }
        };
        Ok(Expression { span: self.since(start), is_time })
    }

    /// Reads the rest of a value that starts with `word`, and returns whether the value is a time.
    fn named(&mut self, word: &str, to: u8, span: Span) -> Result<bool, CompileError> {
        let (start, plain) = (span.start, |op| instruction(op, to));
        let builtin = Builtin::ALL.iter().copied().find(|&it| BUILTINS[it as usize] == word);
        self.program.reads_durations |= builtin == Some(Builtin::Duration);
        let load = match (word, builtin) {
            _ if self.accept("(")? => return self.call(word, to, span).map(|()| false),
            ("true" | "false", _) => {
                return self.constant(to, (word == "true").into(), span).map(|()| false);
            }
            (_, Some(builtin)) => Instruction { d: builtin as u8, ..plain(Op::Builtin) },
            ("statics", _) => {
                let (name, span) =
                    (self.expect(".").and_then(|()| self.word())?, self.since(start));
                Instruction {
                    x: intern(&mut self.program.statics, name, &span)?,
                    ..plain(Op::Static)
                }
            }
            _ if ["args", "retval"].contains(&word) || argument_position(word).is_some() => {
                let mut name = word.to_owned();
                if self.accept(".")? || (word == "args" && self.accept("->")?) {
                    name = format!("{name}.{}", self.word()?);
                } else if word == "args" {
                    return self.unexpected("`.` and an argument's name");
                }
                let span = self.since(start);
                Instruction {
                    x: intern(&mut self.program.values, &name, &span)?,
                    ..plain(Op::Argument)
                }
            }
            _ => match self.target(word, to, start, false)? {
                Target::Register(b) => Instruction { b, ..plain(Op::Move) },
                Target::Variable(load) => Instruction { a: to, ..load },
            },
        };
        self.emit(load, self.since(start))
            .map(|_| matches!(builtin, Some(Builtin::Duration | Builtin::Now)))
    }

    fn call(&mut self, name: &str, to: u8, span: Span) -> Result<(), CompileError> {
        let usual_name = match name {
            "strlen" => "len",
            "strcontains" => "contains",
            _ => name,
        };
        let Some(place) = FUNCTIONS.iter().position(|&it| it == usual_name) else {
            return error_at(
                &span,
                format!("`{name}` is no function of values{}", suggest(name, FUNCTIONS)),
            );
        };
        self.expression(to)?;
        if let Some(&operator) = Unary::ALL.get(Unary::Signed as usize + place) {
            self.expect(")")?;
            return self.apply(operator, to, self.since(span.start)).map(drop);
        }
        self.expect(",").and_then(|()| self.expression(to + 1)).and_then(|_| self.expect(")"))?;
        self.combine(
            Binary::Contains as u8 - (FUNCTIONS.len() - 1 - place) as u8,
            to,
            self.since(span.start),
        )
        .map(drop)
    }

    /// Reads values up to `end` into the registers from `first` on, and returns them.
    pub fn list(&mut self, first: u8, end: &str) -> Result<Vec<Expression>, CompileError> {
        let mut values = vec![self.expression(first)?];
        while self.accept(",")? {
            if values.len() == MAX_KEYS {
                return error_at(&self.peek_span()?, "there may be at most 8 keys or values");
            }
            values.push(self.expression(first + values.len() as u8)?);
        }
        self.expect(end).map(|()| values)
    }

    /// Reads the rest of a variable that starts with `word`. Its keys go in the registers from `first` on.
    pub fn target(
        &mut self,
        word: &str,
        first: u8,
        start: usize,
        sets: bool,
    ) -> Result<Target, CompileError> {
        let mut name = word.to_owned();
        if ["self", "this"].contains(&word) {
            name = format!("{word}->{}", self.expect("->").and_then(|()| self.word())?);
        } else if BUILTINS.contains(&word)
            || ["true", "false", "if", "else"].contains(&word)
            || argument_position(word).is_some()
        {
            return error_at(
                &self.since(start),
                format!("`{word}` is built in, and is no variable"),
            );
        }
        let span = self.since(start);
        if word == "this" || word.starts_with('$') {
            let place = self.locals.iter().take_while(|&it| *it != name).count();
            if place == self.locals.len() && !sets {
                let near = suggest(&name, self.locals.iter().map(String::as_str));
                return error_at(&span, format!("`{name}` has not been set in this clause{near}"));
            } else if place == LOCALS {
                return error_at(&span, "a clause may have at most 8 variables of its own");
            }
            self.locals.extend((place == self.locals.len()).then_some(name));
            return Ok(Target::Register((REGISTERS - LOCALS + place) as u8));
        }
        let keys = if self.accept("[")? { self.list(first, "]")?.len() as u8 } else { 0 };
        let x = self.variables.iter().take_while(|it| it.named.name != name).count();
        require_room(x, &span)?;
        self.program.bytecode.thread_locals |= u64::from(word == "self") << x;
        let new = || Variable {
            named: Named { name: name.clone(), span: span.clone() },
            keys,
            is_set: false,
        };
        self.variables.extend((x == self.variables.len()).then(new));
        if self.variables[x].keys != keys {
            return error_at(
                &span,
                format!(
                    "`{name}` has another number of keys elsewhere: {}",
                    self.variables[x].keys
                ),
            );
        }
        self.variables[x].is_set |= sets;
        Ok(Target::Variable(Instruction {
            b: if keys == 0 { 0 } else { first },
            c: keys,
            x: x as u16,
            ..instruction(Op::Load, 0)
        }))
    }
}
