//! Folded stacks, which every flame graph tool reads.

use std::io::Write;

use crate::{CallTree, Error};

/// Writes a line for each stack: its functions joined by `;`, a space, and its own nanoseconds.
///
/// # Errors
/// If `out` fails.
pub fn folded(tree: &CallTree, mut out: impl Write) -> Result<(), Error> {
    for (stack, ns) in stacks(tree, frame, |_| true) {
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

/// The stacks whose total time `is_shown`, with their own. The others' stays with their callers.
pub(crate) fn stacks(
    tree: &CallTree,
    frame: fn(&str) -> String,
    is_shown: impl Fn(u64) -> bool,
) -> impl Iterator<Item = (String, u64)> {
    let mut own_ns: Vec<_> = tree.rows.iter().map(|row| row.self_ns).collect();
    let mut callers = Vec::new();
    for (index, row) in tree.rows.iter().enumerate() {
        callers.truncate(row.depth);
        if let Some(&caller) = callers.last().filter(|_| !is_shown(row.total_ns)) {
            own_ns[caller] =
                u64::saturating_add(own_ns[caller], std::mem::take(&mut own_ns[index]));
            callers.push(caller);
        } else {
            callers.push(index);
        }
    }
    let mut stack = Vec::new();
    tree.rows.iter().zip(own_ns).filter_map(move |(row, own_ns)| {
        stack.truncate(row.depth);
        stack.push(frame(&row.name));
        (own_ns > 0).then(|| (stack.join(";"), own_ns))
    })
}
