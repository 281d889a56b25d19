//! Splits names at their angle brackets, and outside them.

/// Each byte offset of `text`, with how many angle brackets are open after it.
pub(super) fn depths(text: &str) -> impl Iterator<Item = (usize, usize)> {
    let mut depth = 0usize;
    let mut previous = 0;
    text.bytes().enumerate().map(move |(at, byte)| {
        match (std::mem::replace(&mut previous, byte), byte) {
            (_, b'<') => depth += 1,
            (b'-', b'>') => {}
            (_, b'>') => depth = depth.saturating_sub(1),
            _ => {}
        }
        (at, depth)
    })
}

/// Splits `<inside>rest`.
pub(super) fn split_bracket(text: &str) -> Option<(&str, &str)> {
    text.strip_prefix('<')?;
    let (end, _) = depths(text).find(|&(_, depth)| depth == 0)?;
    Some((&text[1..end], &text[end + 1..]))
}

/// Splits `text` at the first `separator` that is in no angle brackets.
pub(super) fn split_outside_brackets<'a>(
    text: &'a str,
    separator: &str,
) -> Option<(&'a str, &'a str)> {
    let separates = |at: usize| text.as_bytes()[at..].starts_with(separator.as_bytes());
    let (at, _) = depths(text).find(|&(at, depth)| depth == 0 && separates(at))?;
    Some((&text[..at], &text[at + separator.len()..]))
}

/// A Rust path with no generic arguments.
pub fn without_generics(path: &str) -> String {
    let (mut out, mut rest) = (String::new(), path);
    while let Some(at) = rest.find('<') {
        out += &rest[..at];
        rest = &rest[at..];
        let follows_name =
            out.ends_with(|it: char| it.is_alphanumeric() || matches!(it, '_' | ':'));
        if follows_name && !rest.starts_with("<impl ") {
            let Some((_, after)) = split_bracket(rest) else { break };
            out.truncate(out.trim_end_matches(':').len());
            rest = after;
        } else {
            out.push('<');
            rest = &rest[1..];
        }
    }
    out + rest
}
