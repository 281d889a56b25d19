//! Compiles a format string into the template that `luge_format::message` reads.
//!
//! `format_args!` sees the same string and reports its mistakes, so this only gives up on them.

/// Which argument is meant.
#[derive(Clone, PartialEq)]
pub enum Argument {
    Place(usize),
    Name(String),
}

/// What is asked of an argument.
#[derive(Clone, Copy, PartialEq)]
pub enum Usage {
    Debug,
    /// Any formatting for which a user's own type would run the user's own code.
    Plain,
    Address,
}

struct Parser<'a, F> {
    rest: &'a str,
    next_place: usize,
    place_of: F,
}

impl<F: FnMut(Argument, Usage) -> Option<u8>> Parser<'_, F> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn next_argument(&mut self) -> Argument {
        self.next_place += 1;
        Argument::Place(self.next_place - 1)
    }

    /// The number or name that comes next, and its length.
    fn peek_argument(&self) -> Option<(Argument, usize)> {
        let len = |is_part: fn(char) -> bool| self.rest.find(|it| !is_part(it));
        match (
            len(|it| it.is_ascii_digit())?,
            len(|it| it == '_' || it.is_alphanumeric() || !(it.is_ascii() || it.is_whitespace()))?,
        ) {
            (0, 0) => None,
            (0, len) => Some((Argument::Name(self.rest[..len].into()), len)),
            (len, _) => Some((Argument::Place(self.rest[..len].parse().ok()?), len)),
        }
    }

    fn count_from(&mut self, argument: Argument) -> Option<[u8; 3]> {
        Some([2, (self.place_of)(argument, Usage::Debug)?, 0])
    }

    fn count(&mut self) -> Option<[u8; 3]> {
        match self.peek_argument() {
            Some((argument, len)) if self.rest[len..].starts_with('$') => {
                self.rest = &self.rest[len + 1..];
                self.count_from(argument)
            }
            Some((Argument::Place(number), len)) => {
                self.rest = &self.rest[len..];
                let [low, high] = u16::try_from(number).ok()?.to_le_bytes();
                Some([1, low, high])
            }
            _ => Some([0; 3]),
        }
    }

    fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        let first = self.rest.bytes().next().filter(|first| bytes.contains(first));
        first.inspect(|_| self.rest = &self.rest[1..])
    }

    /// Reads from after the opening brace to after the closing one.
    fn placeholder(&mut self) -> Option<Vec<u8>> {
        let named = self.peek_argument();
        self.rest = self.rest[named.as_ref().map_or(0, |it| it.1)..].trim_start();
        let (mut fill, mut align, mut flags, mut style) = (' ', b' ', 0, b' ');
        let (mut width, mut precision) = ([0; 3], [0; 3]);
        if self.eat(":") {
            let mut characters = self.rest.chars();
            if let (Some(first), Some('<' | '^' | '>')) = (characters.next(), characters.next()) {
                (fill, self.rest) = (first, &self.rest[first.len_utf8()..]);
            }
            align = self.one_of(b"<^>").unwrap_or(align);
            flags |= u8::from(self.one_of(b"+-") == Some(b'+'));
            flags |= u8::from(self.eat("#")) << 1;
            flags |= u8::from(!self.rest.starts_with("0$") && self.eat("0")) << 2;
            width = self.count()?;
            if self.eat(".*") {
                let argument = self.next_argument();
                precision = self.count_from(argument)?;
            } else if self.eat(".") {
                precision = self.count()?;
            }
            style = self.one_of(b"xXobeEp").unwrap_or(style);
            flags |= u8::from(self.eat("?")) << 3;
        }
        self.rest = self.rest.trim_start().strip_prefix('}')?;
        let usage = match style {
            b'p' => Usage::Address,
            _ if flags & 8 != 0 => Usage::Debug,
            _ => Usage::Plain,
        };
        let argument = named.map_or_else(|| self.next_argument(), |it| it.0);
        let head = [0xff, (self.place_of)(argument, usage)?, style, flags, align];
        Some([&head[..], &u32::from(fill).to_le_bytes(), &width, &precision].concat())
    }
}

/// `place_of` gives the place, among the message's values, of an argument that is used so.
pub fn compile(
    format: &str,
    place_of: impl FnMut(Argument, Usage) -> Option<u8>,
) -> Option<Vec<u8>> {
    let (mut parser, mut template) = (Parser { rest: format, next_place: 0, place_of }, Vec::new());
    while let Some((text, rest)) = parser.rest.find(['{', '}']).map(|at| parser.rest.split_at(at)) {
        template.extend(text.as_bytes());
        parser.rest = rest;
        if parser.eat("{{") || parser.eat("}}") {
            template.push(rest.as_bytes()[0]);
        } else {
            parser.one_of(b"{")?;
            template.extend(parser.placeholder()?);
        }
    }
    template.extend(parser.rest.as_bytes());
    Some(template)
}
