//! Users' text on its way to a terminal.

use std::fmt::{self, Write};

/// Writes `bytes` in hexadecimal, as for a build id.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Passes text on in the way of [`printable`].
pub(crate) struct Escaping<'a>(pub &'a mut dyn Write);

impl Write for Escaping<'_> {
    fn write_str(&mut self, mut text: &str) -> fmt::Result {
        let is_odd = |character: char| {
            character.is_control()
                || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
        };
        while let Some((at, character)) = text.char_indices().find(|&(_, it)| is_odd(it)) {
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

/// How many items of a list a message shows.
const SHOWN_ITEMS: usize = 3;
/// A generic function's name can run to kilobytes, so each shown item is cut to this many characters.
const SHOWN_CHARACTERS: usize = 160;

/// The first few of `items`, and how many more there are, for a message that must stay short however
/// many functions it is about.
pub fn first_few(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    let mut items = items.into_iter();
    let mut shown = Vec::new();
    for item in items.by_ref().take(SHOWN_ITEMS) {
        let text = item.to_string();
        match text.char_indices().nth(SHOWN_CHARACTERS) {
            Some((end, _)) => shown.push(format!("{}…", &text[..end])),
            None => shown.push(text),
        }
    }
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_becomes_a_few_items_and_a_count() {
        assert_eq!(first_few(["a", "b"]), "a, b");
        assert_eq!(first_few(1..=1000), "1, 2, 3 and 997 more");
        assert_eq!(first_few(["é".repeat(500)]), format!("{}…", "é".repeat(160)));
    }
}
