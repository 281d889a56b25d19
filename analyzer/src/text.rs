//! Numbers and tables, for people.

use std::fmt;

/// Three significant digits and a unit.
pub fn duration(ns: u64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")];
    let Some((scale, unit)) = units.into_iter().find(|(scale, _)| ns as f64 >= scale * 0.9995)
    else {
        return format!("{ns}ns");
    };
    let value = ns as f64 / scale;
    let places = [99.95, 9.995].into_iter().filter(|&limit| value < limit).count();
    format!("{value:.places$}{unit}")
}

/// A minimum duration, as a user would have typed it.
pub fn setting(ns: u64) -> String {
    let units = [(1_000_000_000, "s"), (1_000_000, "ms"), (1_000, "us")];
    let (scale, unit) =
        units.into_iter().find(|(scale, _)| ns.is_multiple_of(*scale)).unwrap_or((1, "ns"));
    format!("{}{unit}", ns / scale)
}

/// With commas between thousands.
pub fn count(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

pub fn share(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

/// The indent of a row of a tree. Beyond a screen's width, the depth is written out.
pub fn indent(depth: usize) -> String {
    const WIDEST: usize = 40;
    let spaces = "  ".repeat(depth.min(WIDEST));
    if depth > WIDEST { format!("{spaces}[{depth}] ") } else { spaces }
}

/// Writes columns aligned to the right, then a last one of any width. The first row is the heading.
pub fn table(f: &mut fmt::Formatter, rows: &[Vec<String>]) -> fmt::Result {
    let columns = rows.first().map_or(0, Vec::len);
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..columns.saturating_sub(1)).filter_map(width).collect();
    for row in rows {
        for (cell, width) in row.iter().zip(&widths) {
            write!(f, "{cell:>width$}  ")?;
        }
        writeln!(f, "{}", luge_format::printable(&row[widths.len()]))?;
    }
    Ok(())
}

pub fn heading(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_rounds_to_three_digits_across_units() {
        let shown =
            [0, 999, 1_000, 9_996, 99_960, 999_600, 1_234_567, 7_200_000_000_000].map(duration);
        assert_eq!(
            shown,
            ["0ns", "999ns", "1.00us", "10.0us", "100us", "1.00ms", "1.23ms", "7200s"]
        );
        assert_eq!(
            [setting(1_000), setting(1_500), count(1_002_003)],
            ["1us", "1500ns", "1,002,003"]
        );
    }
}
