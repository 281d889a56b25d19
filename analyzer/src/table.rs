//! Tables that fit a terminal.
//!
//! The formatter's width, as in `{:80}`, is the most that a line may have. `{:#}` makes headings bold.

use std::fmt;

use luge_format::printable;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::short_name::split_at_own_name;

const GAP: usize = 2;
/// Columns are left out to keep this much room for the last.
const LEAST_NAME_WIDTH: usize = 28;

/// Columns aligned to the right, then a last one of any width.
pub struct Table {
    rows: Vec<Vec<String>>,
    spare: &'static [&'static str],
}

/// The first characters that fit `width`.
fn fitting(characters: impl Iterator<Item = char>, mut width: usize) -> impl Iterator<Item = char> {
    characters.take_while(move |it| {
        width.checked_sub(it.width().unwrap_or(0)).map(|left| width = left).is_some()
    })
}

/// The first `head` columns of `text`, and as much of its end as there is then room for in `width`.
fn without_middle(text: &str, head: usize, width: usize) -> String {
    let tail: Vec<_> = fitting(text.chars().rev(), width.saturating_sub(head + 1)).collect();
    fitting(text.chars(), head).chain(['…']).chain(tail.into_iter().rev()).collect()
}

/// Splits off the remarks in square brackets that end a row, such as ` [partial]`.
fn split_remarks(text: &str) -> (&str, &str) {
    let mut name = text;
    while let Some((before, remark)) = name.strip_suffix(']').and_then(|it| it.rsplit_once(" ["))
        && remark.chars().all(|it| it.is_ascii_lowercase() || it == ' ')
    {
        name = before;
    }
    text.split_at(name.len())
}

/// `text` in `width`. A function keeps its own name and its remarks. It loses the middle of its path
/// first, and then the end of its arguments.
fn shorten(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    let indent = (text.len() - text.trim_start_matches(' ').len()).min(width / 2);
    let head = (indent + width.saturating_sub(indent) / 4).min(width / 2);
    let (name, remarks) = split_remarks(text);
    let (path, own_name) = split_at_own_name(name);
    // What is left for the path, after the mark of the cut.
    if let Some(spare) = width.checked_sub(own_name.width() + remarks.width() + 1)
        && spare >= indent
    {
        return without_middle(text, head.min(spare), width);
    }
    let lead = " ".repeat(indent) + if path.len() > indent { "…" } else { "" };
    let own_name = own_name.trim_start_matches(' ');
    match width.checked_sub(lead.width() + 1 + remarks.width()) {
        Some(room @ 1..) if own_name.contains(['<', '(', '{']) => {
            format!("{lead}{}…{remarks}", String::from_iter(fitting(own_name.chars(), room)))
        }
        _ => without_middle(text, head, width),
    }
}

impl Table {
    /// Where there is no room for all, the columns with the `spare` headings go, in that order.
    pub fn new(heading: &[&str], spare: &'static [&'static str]) -> Self {
        Self { rows: vec![heading.iter().map(|&name| name.into()).collect()], spare }
    }

    pub fn push(&mut self, row: impl IntoIterator<Item = String>) {
        self.rows.push(row.into_iter().map(|cell| printable(&cell)).collect());
    }

    pub fn write(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (heading, limit) = (&self.rows[0], f.width().unwrap_or(usize::MAX));
        let widest =
            |column: usize| self.rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
        let last = heading.len() - 1;
        let mut columns: Vec<_> = (0..last).map(|column| (column, widest(column))).collect();
        let room = |columns: &[(usize, usize)]| {
            limit.saturating_sub(columns.iter().map(|it| it.1 + GAP).sum())
        };
        let needed = widest(last).min(LEAST_NAME_WIDTH);
        for spare in self.spare {
            if room(&columns) < needed {
                columns.retain(|&(column, _)| heading[column] != *spare);
            }
        }
        for (number, row) in self.rows.iter().enumerate() {
            let (bold, plain) =
                if number == 0 && f.alternate() { ("\x1b[1m", "\x1b[0m") } else { ("", "") };
            f.write_str(bold)?;
            for &(column, width) in &columns {
                write!(f, "{:1$}{2}{0:GAP$}", "", width - row[column].width(), row[column])?;
            }
            writeln!(f, "{}{plain}", shorten(&row[last], room(&columns).max(GAP)))?;
        }
        Ok(())
    }
}

/// Writes a line of prose, broken between words to fit.
pub fn write_line(f: &mut fmt::Formatter, text: &str) -> fmt::Result {
    let (limit, mut used) = (f.width().unwrap_or(usize::MAX), 0);
    for (number, word) in printable(text).split(' ').enumerate() {
        let word = shorten(word, limit);
        let is_broken = number > 0 && used + 1 + word.width() > limit;
        if number > 0 {
            f.write_str(if is_broken { "\n" } else { " " })?;
        }
        used = word.width() + if is_broken || number == 0 { 0 } else { used + 1 };
        f.write_str(&word)?;
    }
    writeln!(f)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortened_row_keeps_the_own_name_and_the_remarks() {
        let instance = "  core::ptr::drop_in_place<Vec<Result<Value, Error>>> [polls] [partial]";
        for (text, width, shown) in [
            ("application::storage::table::Table::get", 24, "applic…table::Table::get"),
            ("app::storage::compact_the_level", 20, "ap…compact_the_level"),
            ("<FlatMap<Iter<Value>, Run> as Iterator>::next", 16, "<Fla…ator>::next"),
            (instance, 40, "  …drop_in_place<Vec<… [polls] [partial]"),
        ] {
            assert_eq!(shorten(text, width), shown);
        }
        for width in GAP..instance.len() {
            assert!(shorten(instance, width).width() <= width, "{width}");
        }
    }
}
