//! The compiler's state, and whole clauses. It emits code as it reads, and leaves types to the
//! verifier, whose refusals it traces back to the source.

use super::lex::{Lexer, Token};
use super::{Mistake, Named, Probe, Program, Span, mistake, suggest};
use crate::code::{self, Clause, Instruction, Op, REGISTERS, Timer, probe};
use crate::{Kind, Query, Value};

const MAX_NESTING: usize = 64;
/// The last registers are a clause's own variables.
pub const LOCALS: usize = 8;
const PROBES: [&str; 7] = ["entry", "return", "poll", "log", "tick", "BEGIN", "END"];

pub struct Variable {
    pub named: Named,
    pub keys: u8,
    pub is_set: bool,
}

pub struct Compiler<'a> {
    pub lexer: Lexer<'a>,
    pub program: Program,
    pub variables: Vec<Variable>,
    pub locals: Vec<String>,
    /// Those of the clause in hand.
    pub code: Vec<(Instruction, Span)>,
    nesting: usize,
}

pub fn instruction(op: Op, a: u8) -> Instruction {
    Instruction { op, a, b: 0, c: 0, d: 0, x: 0 }
}

/// The place of `name` in `list`, where it is added if need be.
pub fn intern(list: &mut Vec<Named>, name: &str, span: &Span) -> Result<u16, Mistake> {
    let place = list.iter().take_while(|it| it.name != name).count();
    require_room(place, span)?;
    list.extend((place == list.len()).then(|| Named { name: name.into(), span: span.clone() }));
    Ok(place as u16)
}

pub fn require_room(place: usize, span: &Span) -> Result<(), Mistake> {
    if place < code::MAX_NAMES {
        Ok(())
    } else {
        mistake(span, "a program may have at most 64 of these")
    }
}

impl<'a> Compiler<'a> {
    pub fn new(source: &'a str) -> Self {
        let (program, lexer) =
            (Program { source: source.into(), ..Program::default() }, Lexer::new(source));
        Self {
            lexer,
            program,
            variables: Vec::new(),
            locals: Vec::new(),
            code: Vec::new(),
            nesting: 0,
        }
    }

    pub fn peek(&self) -> Result<(Token<'a>, Span), Mistake> {
        self.lexer.clone().next()
    }

    /// Takes the next token if it is that sign or word.
    pub fn takes(&mut self, wanted: &str) -> Result<bool, Mistake> {
        let is_it = matches!(self.peek()?.0, Token::Sign(it) | Token::Word(it) if it == wanted);
        is_it.then(|| self.lexer.next()).transpose().map(|_| is_it)
    }

    pub fn unexpected<T>(&self, wanted: &str) -> Result<T, Mistake> {
        match self.peek()? {
            (Token::End, _) => mistake(
                &(self.lexer.at..self.lexer.at),
                format!("the program ends, but needs {wanted}"),
            ),
            (_, span) => mistake(&span, format!("expected {wanted} here")),
        }
    }

    pub fn expect(&mut self, sign: &str) -> Result<(), Mistake> {
        if self.takes(sign)? { Ok(()) } else { self.unexpected(&format!("`{sign}`")) }
    }

    pub fn word(&mut self) -> Result<&'a str, Mistake> {
        let (Token::Word(word), _) = self.peek()? else { return self.unexpected("a name") };
        self.lexer.next().map(|_| word)
    }

    /// From `start` to the last token.
    pub fn since(&self, start: usize) -> Span {
        start..self.lexer.at.max(start)
    }

    pub fn nested<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, Mistake>,
    ) -> Result<T, Mistake> {
        if self.nesting == MAX_NESTING {
            return mistake(&self.peek()?.1, "this is nested over 64 deep");
        }
        self.nesting += 1;
        read(self).inspect(|_| self.nesting -= 1)
    }

    /// Returns its place.
    pub fn emit(&mut self, instruction: Instruction, span: Span) -> Result<usize, Mistake> {
        if self.program.spans.len() + self.code.len() + LOCALS >= code::MAX_INSTRUCTIONS {
            return mistake(&span, "the program is too long: it may have some 4,000 operations");
        }
        self.code.push((instruction, span));
        Ok(self.code.len() - 1)
    }

    /// Has the skip at that place lead here.
    pub fn land(&mut self, skip: usize) {
        self.code[skip].0.x = (self.code.len() - skip - 1) as u16;
    }

    pub fn constant(&mut self, to: u8, value: Value, span: Span) -> Result<(), Mistake> {
        let constants = &mut self.program.bytecode.constants;
        let x = constants.iter().take_while(|&&it| it != value).count();
        constants.extend((x == constants.len()).then_some(value));
        self.emit(Instruction { x: x as u16, ..instruction(Op::Constant, to) }, span).map(drop)
    }

    pub fn text(&mut self, to: u8, text: String, span: Span) -> Result<(), Mistake> {
        if text.len() > code::MAX_TEXT_BYTES {
            return mistake(&span, "text may have at most 1,024 bytes");
        }
        let texts = &mut self.program.bytecode.texts;
        let place = texts.iter().take_while(|&it| *it != text).count();
        texts.extend((place == texts.len()).then_some(text));
        self.constant(to, Value { kind: Kind::Constant, bits: place as u64 }, span)
    }

    /// Returns its kind.
    fn probe(&mut self, clause: u16) -> Result<u8, Mistake> {
        let (Token::Word(word), span) = self.peek()? else {
            return self.unexpected("a probe, such as `entry:app::*`");
        };
        if !PROBES.contains(&self.word()?) {
            return mistake(
                &span,
                format!("`{word}` is no kind of probe{}", suggest(word, PROBES)),
            );
        }
        let timer = match word {
            "BEGIN" => Timer::Begin,
            "END" => Timer::End,
            "tick" => match self.expect(":").and_then(|()| self.lexer.next())? {
                (Token::Number(Value { bits: ns @ code::LEAST_TICK_NS.., .. }, true), _) => {
                    Timer::EveryNs(ns)
                }
                (_, span) => {
                    return mistake(
                        &span,
                        "a tick needs a duration of at least `10ms`, as in `tick:1s`",
                    );
                }
            },
            _ => {
                let kind = match word {
                    "entry" => probe::ENTRY,
                    "return" => probe::RETURN,
                    "poll" => probe::POLL,
                    _ => probe::LOG,
                };
                let glob = self.expect(":").and_then(|()| self.lexer.selector())?;
                self.program.probes.push(Probe { kind, glob, clause });
                return Ok(kind);
            }
        };
        require_room(self.program.bytecode.timers.len(), &span)?;
        self.program.bytecode.timers.push((timer, clause));
        Ok(probe::TIMER)
    }

    fn clause(&mut self) -> Result<(), Mistake> {
        let (number, span) = (self.program.bytecode.clauses.len(), self.peek()?.1);
        require_room(number, &span)?;
        let mut probes = self.probe(number as u16)?;
        while self.takes(",")? {
            probes |= self.probe(number as u16)?;
        }
        let skip = self.takes("/")?.then(|| self.condition("/")).transpose()?;
        self.expect("{").and_then(|()| self.statements())?;
        skip.inspect(|&skip| self.land(skip));

        let body = std::mem::take(&mut self.code);
        for at in 0..std::mem::take(&mut self.locals).len() {
            self.constant((REGISTERS - LOCALS + at) as u8, 0u64.into(), span.clone())?;
        }
        let Program { bytecode, spans, .. } = &mut self.program;
        bytecode.clauses.push(Clause { len: (self.code.len() + body.len()) as u16, probes });
        for (instruction, span) in self.code.drain(..).chain(body) {
            bytecode.code.push(instruction.word());
            spans.push(span);
        }
        Ok(())
    }

    /// Reads an expression and its `end`, and returns the place of a skip for when it is false.
    pub fn condition(&mut self, end: &str) -> Result<usize, Mistake> {
        let span = self.expression(0)?.span;
        self.expect(end)?;
        self.emit(instruction(Op::SkipIfFalse, 0), span)
    }

    pub fn program(mut self) -> Result<Program, Mistake> {
        self.clause()?;
        while self.peek()?.0 != Token::End {
            self.clause()?;
        }
        if let Some(Variable { named: Named { name, span }, .. }) =
            self.variables.iter().find(|it| !it.is_set)
        {
            let known =
                self.variables.iter().filter(|it| it.is_set).map(|it| it.named.name.as_str());
            let near = suggest(name, known.chain(super::expression::BUILTINS));
            return mistake(span, format!("`{name}` is not built in, and is never set{near}"));
        }
        let Program { aggregates, bytecode, statics, spans, .. } = &mut self.program;
        if let Some(unset) = aggregates.iter().find(|it| it.keys.is_none()) {
            let near = suggest(
                &unset.name,
                aggregates.iter().filter(|it| it.keys.is_some()).map(|it| &*it.name),
            );
            return mistake(
                &unset.span,
                format!("nothing is aggregated in `@{}`{near}", unset.name),
            );
        }
        bytecode.statics = vec![0; statics.len()];
        match Query::new(bytecode.clone()) {
            Ok(_) => Ok(self.program),
            Err(crate::Refusal(reason, at)) => mistake(at.map_or(&(0..0), |at| &spans[at]), reason),
        }
    }
}
