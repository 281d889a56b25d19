//! Numbers and names, for people.

use crate::Values;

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

/// With a `~` if it is a guess or an estimate.
pub fn marked_duration(ns: u64, is_inexact: bool) -> String {
    format!("{}{}", if is_inexact { "~" } else { "" }, duration(ns))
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

/// What follows the name of a function whose counts are partial.
pub fn partial(is_partial: bool) -> &'static str {
    if is_partial { " [partial]" } else { "" }
}

/// A call with its values.
pub fn signature(name: &str, args: &Values, results: &Values) -> String {
    let args = if args.is_empty() { String::new() } else { format!("({args})") };
    let results = if results.is_empty() { String::new() } else { format!(" -> {results}") };
    format!("{name}{args}{results}")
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
