//! The compiler's state. The compiler emits code as it reads, and leaves types to the verifier, whose
//! refusals it traces back to the source.

use super::lex::{Lexer, Token};
use super::{CompileError, Named, Program, Span, error_at};
use crate::code::{self, Instruction, Op};
use crate::value::{Kind, Value};

const MAX_NESTING: usize = 64;
/// The last registers are a clause's own variables.
pub const LOCALS: usize = 8;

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
    /// The instructions of the clause that is being read, each with its source.
    pub code: Vec<(Instruction, Span)>,
    nesting: usize,
}

pub fn instruction(op: Op, a: u8) -> Instruction {
    Instruction { op, a, b: 0, c: 0, d: 0, x: 0 }
}

/// The place of `name` in `list`, where it is added if need be.
pub fn intern(list: &mut Vec<Named>, name: &str, span: &Span) -> Result<u16, CompileError> {
    let place = list.iter().take_while(|it| it.name != name).count();
    require_room(place, span)?;
    list.extend((place == list.len()).then(|| Named { name: name.into(), span: span.clone() }));
    Ok(place as u16)
}

pub fn require_room(place: usize, span: &Span) -> Result<(), CompileError> {
    if place < code::MAX_NAMES {
        Ok(())
    } else {
        error_at(span, "a program may have at most 64 of these")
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

    pub fn peek(&self) -> Result<(Token<'a>, Span), CompileError> {
        self.lexer.clone().next()
    }

    pub fn peek_token(&self) -> Result<Token<'a>, CompileError> {
        self.peek().map(|(token, _)| token)
    }

    pub fn peek_span(&self) -> Result<Span, CompileError> {
        self.peek().map(|(_, span)| span)
    }

    /// Takes the next token if it is that sign or word.
    pub fn accept(&mut self, wanted: &str) -> Result<bool, CompileError> {
        let is_wanted =
            matches!(self.peek_token()?, Token::Sign(it) | Token::Word(it) if it == wanted);
        if is_wanted {
            self.lexer.next()?;
        }
        Ok(is_wanted)
    }

    pub fn unexpected<T>(&self, wanted: &str) -> Result<T, CompileError> {
        match self.peek()? {
            (Token::End, _) => error_at(
                &(self.lexer.at..self.lexer.at),
                format!("the program ends, but needs {wanted}"),
            ),
            (_, span) => error_at(&span, format!("expected {wanted} here")),
        }
    }

    pub fn expect(&mut self, sign: &str) -> Result<(), CompileError> {
        if self.accept(sign)? { Ok(()) } else { self.unexpected(&format!("`{sign}`")) }
    }

    pub fn word(&mut self) -> Result<&'a str, CompileError> {
        let (Token::Word(word), _) = self.peek()? else { return self.unexpected("a name") };
        self.lexer.next().map(|_| word)
    }

    /// The span from `start` to the end of the last token.
    pub fn since(&self, start: usize) -> Span {
        start..self.lexer.at.max(start)
    }

    pub fn nested<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, CompileError>,
    ) -> Result<T, CompileError> {
        if self.nesting == MAX_NESTING {
            return error_at(&self.peek_span()?, "this is nested over 64 deep");
        }
        self.nesting += 1;
        read(self).inspect(|_| self.nesting -= 1)
    }

    /// Appends an instruction to the clause, and returns its place.
    pub fn emit(&mut self, instruction: Instruction, span: Span) -> Result<usize, CompileError> {
        if self.program.spans.len() + self.code.len() + LOCALS >= code::MAX_INSTRUCTIONS {
            return error_at(&span, "the program is too long: it may have some 4,000 operations");
        }
        self.code.push((instruction, span));
        Ok(self.code.len() - 1)
    }

    /// Makes the instruction at the place `skip` jump to the next one that is emitted.
    pub fn jump_here(&mut self, skip: usize) {
        let skipped = self.code.len() - skip - 1;
        let (instruction, _) = &mut self.code[skip];
        instruction.x = skipped as u16;
    }

    pub fn constant(&mut self, to: u8, value: Value, span: Span) -> Result<(), CompileError> {
        let constants = &mut self.program.bytecode.constants;
        let x = constants.iter().take_while(|&&it| it != value).count();
        constants.extend((x == constants.len()).then_some(value));
        self.emit(Instruction { x: x as u16, ..instruction(Op::Constant, to) }, span).map(drop)
    }

    pub fn text(&mut self, to: u8, text: String, span: Span) -> Result<(), CompileError> {
        if text.len() > code::MAX_TEXT_BYTES {
            return error_at(&span, "text may have at most 1,024 bytes");
        }
        let texts = &mut self.program.bytecode.texts;
        let place = texts.iter().take_while(|&it| *it != text).count();
        texts.extend((place == texts.len()).then_some(text));
        self.constant(to, Value { kind: Kind::Constant, bits: place as u64 }, span)
    }
}
