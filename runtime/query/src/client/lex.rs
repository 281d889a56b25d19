//! Tokens. A selector is read only where the parser asks for one, as it may hold nearly anything.

use super::{CompileError, Named, Span, error_at};
use crate::value::{Kind, Value};

/// The operators and the punctuation, longer ones first.
const SIGNS: &str = "<<= >>= -> ++ -- += -= *= /= %= &= |= ^= << >> <= >= == != && || \
                     + - * / % & | ^ ~ ! < > = ? : ; , . ( ) [ ] { }";
const UNITS: [(&str, u64); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("µs", 1_000),
    ("μs", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
];

#[derive(Clone, Debug, PartialEq)]
pub enum Token<'a> {
    /// A name or a keyword, with any `@` or `$`.
    Word(&'a str),
    Sign(&'static str),
    Number(Value),
    Duration {
        ns: u64,
    },
    Text(String),
    End,
}

#[derive(Clone)]
pub struct Lexer<'a> {
    source: &'a str,
    /// The end of the last token.
    pub at: usize,
}

fn is_of_word(it: char) -> bool {
    it.is_alphanumeric() || it == '_'
}

/// The decimal number `digits` times `scale`, if that product is an integer.
fn scaled(digits: &str, scale: u64) -> Option<u64> {
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let product = [whole, fraction].concat().parse::<u128>().ok()?.checked_mul(scale.into())?;
    let divisor = 10u128.checked_pow(fraction.len() as u32)?;
    product.is_multiple_of(divisor).then(|| (product / divisor).try_into().ok())?
}

fn number(written: &str) -> Option<Token<'static>> {
    let text = written.replace('_', "");
    let radix = [("0x", 16), ("0X", 16), ("0b", 2), ("0o", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((text.strip_prefix(prefix)?, radix)));
    if let Some((digits, radix)) = radix {
        return Some(Token::Number(u64::from_str_radix(digits, radix).ok()?.into()));
    } else if let Some((digits, scale)) =
        UNITS.into_iter().find_map(|(unit, scale)| Some((text.strip_suffix(unit)?, scale)))
    {
        return Some(Token::Duration { ns: scaled(digits, scale)? });
    }
    let value = match text.contains(['.', 'e', 'E']) {
        true => text.parse::<f64>().ok().filter(|it| it.is_finite())?.into(),
        // C would take it for octal.
        false if text.len() > 1 && text.starts_with('0') => return None,
        false => text.parse::<u64>().ok()?.into(),
    };
    Some(Token::Number(value))
}

impl<'a> Lexer<'a> {
    pub fn new(source: &'a str) -> Self {
        Self { source, at: 0 }
    }

    fn rest(&self) -> &'a str {
        &self.source[self.at..]
    }

    fn take(&mut self, len: usize) -> &'a str {
        self.at += len;
        &self.source[self.at - len..self.at]
    }

    fn take_while(&mut self, mut wanted: impl FnMut(char) -> bool) -> &'a str {
        self.take(self.rest().find(|it| !wanted(it)).unwrap_or(self.rest().len()))
    }

    fn pass_space(&mut self) -> Result<(), CompileError> {
        loop {
            self.take_while(|it| it.is_whitespace() || it == '\u{feff}');
            if self.rest().starts_with("//") || self.rest().starts_with("#!") {
                self.take_while(|it| !matches!(it, '\n' | '\r'));
            } else if let Some(comment) = self.rest().strip_prefix("/*") {
                let Some(len) = comment.find("*/") else {
                    return error_at(&(self.at..self.at + 2), "this comment has no `*/`");
                };
                self.take(len + 4);
            } else {
                return Ok(());
            }
        }
    }

    fn escape(&mut self) -> Option<char> {
        let letter = self.rest().chars().next()?;
        self.take(letter.len_utf8());
        let digits = match letter {
            'u' => self.take(self.rest().find('}')? + 1).strip_prefix('{')?.strip_suffix('}')?,
            'x' => self.take(self.rest().get(..2)?.len()),
            'n' => return Some('\n'),
            't' => return Some('\t'),
            'r' => return Some('\r'),
            '0' => return Some('\0'),
            '\\' | '"' | '\'' => return Some(letter),
            _ => return None,
        };
        char::from_u32(u32::from_str_radix(digits, 16).ok()?)
    }

    fn quoted(&mut self, quote: char) -> Result<String, CompileError> {
        let (start, mut text) = (self.at, String::new());
        self.take(1);
        loop {
            text += self.take_while(|it| ![quote, '\\', '\n', '\r'].contains(&it));
            let at = self.at;
            match self.rest().chars().next().inspect(|_| self.at += 1) {
                Some('\\') => match self.escape() {
                    Some(character) => text.push(character),
                    None => {
                        return error_at(
                            &(at..at + 1),
                            "this is no escape; write `\\\\` for a backslash",
                        );
                    }
                },
                Some(last) if last == quote => return Ok(text),
                _ => return error_at(&(start..at), "this quote is not closed on its line"),
            }
        }
    }

    pub fn next(&mut self) -> Result<(Token<'a>, Span), CompileError> {
        self.pass_space()?;
        let (start, rest) = (self.at, self.rest());
        let token = match rest.chars().next() {
            None => Token::End,
            Some('"') => Token::Text(self.quoted('"')?),
            Some('\'') => match self.quoted('\'')?.parse::<char>() {
                Ok(character) => Token::Number(Value { kind: Kind::Char, bits: character.into() }),
                Err(_) => {
                    return error_at(
                        &(start..self.at),
                        "this is not one character; text takes double quotes",
                    );
                }
            },
            Some('0'..='9') => {
                let (mut last, is_decimal) =
                    (' ', !rest.starts_with("0x") && !rest.starts_with("0X"));
                let is_of_number = |it| {
                    let follows_exponent =
                        is_decimal && matches!(std::mem::replace(&mut last, it), 'e' | 'E');
                    is_of_word(it) || it == '.' || (follows_exponent && matches!(it, '+' | '-'))
                };
                let advice =
                    "this is not a number of 64 bits; write one like `42`, `0xff`, `1.5` or `2ms`";
                number(self.take_while(is_of_number))
                    .map_or_else(|| error_at(&(start..self.at), advice), Ok)?
            }
            Some(first) if is_of_word(first) || first == '@' || first == '$' => {
                self.take(first.len_utf8());
                self.take_while(is_of_word);
                Token::Word(&self.source[start..self.at])
            }
            Some(other) => match SIGNS.split(' ').find(|sign| rest.starts_with(sign)) {
                Some(sign) => {
                    self.take(sign.len());
                    Token::Sign(sign)
                }
                None => {
                    let advice = if "“”„‘’".contains(other) {
                        "; use straight quotes"
                    } else {
                        ""
                    };
                    return error_at(
                        &(start..start + other.len_utf8()),
                        format!("{other:?} has no meaning here{advice}"),
                    );
                }
            },
        };
        Ok((token, start..self.at))
    }

    /// A glob in quotes, or one that ends at a space, `,`, `/` or `{` outside any brackets.
    pub fn selector(&mut self) -> Result<Named, CompileError> {
        self.take_while(|it| it == ' ');
        let (start, mut depth, mut last) = (self.at, 0usize, ' ');
        let is_of_selector = |it: char| {
            match (it, std::mem::replace(&mut last, it)) {
                ('<' | '(' | '[', _) => depth += 1,
                ('>', '-') => {}
                ('>' | ')' | ']', _) => depth = depth.saturating_sub(1),
                _ => {}
            }
            !matches!(it, '\n' | '\r') && (depth > 0 || !(it.is_whitespace() || ",/{".contains(it)))
        };
        let name = if self.rest().starts_with('"') {
            self.quoted('"')?
        } else {
            self.take_while(is_of_selector).into()
        };
        match (name.is_empty(), depth) {
            (false, 0) => Ok(Named { name, span: start..self.at }),
            (true, _) => {
                error_at(&(start..self.at), "a name or a glob is missing here; `*` takes all")
            }
            _ => error_at(
                &(start..self.at),
                "a bracket in this name is not closed; if it is right, put it in quotes",
            ),
        }
    }
}
