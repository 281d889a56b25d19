//! Users' text on its way to a terminal.

use std::fmt::{self, Write};

/// Passes text on in the way of [`printable`].
pub(crate) struct Escaping<'a>(pub &'a mut dyn Write);

impl Write for Escaping<'_> {
    fn write_str(&mut self, mut text: &str) -> fmt::Result {
        let is_odd = |character: char| {
            character.is_control()
                || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
        };
        while let Some((at, character)) = text.char_indices().find(|it| is_odd(it.1)) {
            self.0.write_str(&text[..at])?;
            character.escape_debug().try_for_each(|it| self.0.write_char(it))?;
            text = &text[at + character.len_utf8()..];
        }
        self.0.write_str(text)
    }
}

/// `text` on one line, with whatever could steer a terminal or reorder the line escaped.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    let _ = Escaping(&mut out).write_str(text);
    out
}
