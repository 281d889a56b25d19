//! Folded stacks, which every flame graph tool reads.

use std::io::Write;

use crate::{CallTree, Error};

/// Writes a line for each stack: its functions joined by `;`, a space, and its own nanoseconds.
///
/// # Errors
/// If `out` fails.
pub fn folded(tree: &CallTree, mut out: impl Write) -> Result<(), Error> {
    for (stack, ns) in tree.folded_stacks(frame, |_| true) {
        writeln!(out, "{stack} {ns}")?;
    }
    Ok(out.flush()?)
}

/// A name that the format cannot mistake for a separator, a comment or a count.
fn frame(name: &str) -> String {
    const NO_BREAK_SPACE: &str = "\u{a0}";
    let mut frame = luge_format::printable(name.trim()).replace(';', ",");
    if let Some((before, last)) = frame.rsplit_once(' ')
        && last.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
    {
        frame = [before, last].join(NO_BREAK_SPACE);
    }
    match frame.strip_prefix("# ").or(frame.is_empty().then_some("")) {
        Some(rest) => ["#", rest].join(NO_BREAK_SPACE),
        None => frame,
    }
}
