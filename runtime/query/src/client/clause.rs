//! Probes, clauses and the whole program.

use super::emit::{Compiler, LOCALS, Variable, require_room};
use super::expression::BUILTINS;
use super::lex::Token;
use super::{CompileError, Named, Probe, Program, error_at, suggest};
use crate::code::{self, Clause, REGISTERS, Timer, probe};
use crate::verify::{Query, Refusal};

const PROBES: [&str; 7] = ["entry", "return", "poll", "log", "tick", "BEGIN", "END"];

impl Compiler<'_> {
    /// Reads a probe of the clause with the number `clause`, and returns the probe's kind.
    fn probe(&mut self, clause: u16) -> Result<u8, CompileError> {
        let (Token::Word(word), span) = self.peek()? else {
            return self.unexpected("a probe, such as `entry:app::*`");
        };
        if !PROBES.contains(&self.word()?) {
            return error_at(
                &span,
                format!("`{word}` is no kind of probe{}", suggest(word, PROBES)),
            );
        }
        let timer = match word {
            "BEGIN" => Timer::Begin,
            "END" => Timer::End,
            "tick" => match self.expect(":").and_then(|()| self.lexer.next())? {
                (Token::Duration { ns: ns @ code::LEAST_TICK_NS.. }, _) => Timer::EveryNs(ns),
                (_, span) => {
                    return error_at(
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

    fn clause(&mut self) -> Result<(), CompileError> {
        let (number, span) = (self.program.bytecode.clauses.len(), self.peek_span()?);
        require_room(number, &span)?;
        let mut probes = self.probe(number as u16)?;
        while self.accept(",")? {
            probes |= self.probe(number as u16)?;
        }
        let skip = self.accept("/")?.then(|| self.condition("/")).transpose()?;
        self.expect("{").and_then(|()| self.statements())?;
        skip.inspect(|&skip| self.jump_here(skip));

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

    pub fn program(mut self) -> Result<Program, CompileError> {
        self.clause()?;
        while self.peek_token()? != Token::End {
            self.clause()?;
        }
        if let Some(Variable { named: Named { name, span }, .. }) =
            self.variables.iter().find(|it| !it.is_set)
        {
            let known =
                self.variables.iter().filter(|it| it.is_set).map(|it| it.named.name.as_str());
            let near = suggest(name, known.chain(BUILTINS));
            return error_at(span, format!("`{name}` is not built in, and is never set{near}"));
        }
        let Program { aggregates, bytecode, statics, spans, .. } = &mut self.program;
        if let Some(unset) = aggregates.iter().find(|it| it.keys.is_none()) {
            let near = suggest(
                &unset.name,
                aggregates.iter().filter(|it| it.keys.is_some()).map(|it| &*it.name),
            );
            return error_at(
                &unset.span,
                format!("nothing is aggregated in `@{}`{near}", unset.name),
            );
        }
        bytecode.statics = vec![0; statics.len()];
        match Query::new(bytecode.clone()) {
            Ok(_) => Ok(self.program),
            Err(Refusal { reason, instruction }) => {
                error_at(instruction.map_or(&(0..0), |at| &spans[at]), reason)
            }
        }
    }
}
