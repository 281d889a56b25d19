//! Users' text on its way to a terminal.

/// `text` on one line, with whatever could steer a terminal or reorder the line escaped.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}' => {
                out.extend(character.escape_unicode());
            }
            _ if character.is_control() => out.extend(character.escape_debug()),
            _ => out.push(character),
        }
    }
    out
}
