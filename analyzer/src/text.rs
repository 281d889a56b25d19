//! Numbers and names, for people.

use std::collections::BTreeSet;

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

/// A moment `ns` after a trace began, and by the wall clock, in forms that `--since` and `--until` take.
pub fn moment(ns: u64, wall_ns: Option<u64>) -> String {
    let since_start = format!("{}.{:06}s", ns / 1_000_000_000, ns % 1_000_000_000 / 1000);
    let Some(wall_ns) = wall_ns else { return since_start };
    format!("{since_start} ({})", wall_time(wall_ns))
}

/// A time since the Unix epoch, in UTC.
pub fn wall_time(wall_ns: u64) -> String {
    let wall = std::time::UNIX_EPOCH + std::time::Duration::from_nanos(wall_ns);
    humantime::format_rfc3339_micros(wall).to_string()
}

/// A duration, with a `~` if it is a guess or an estimate.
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

/// What a view that shows only some calls says of its shares.
pub fn whole_of_shares(whole_ns: u64, which_calls: &str) -> String {
    format!("Shares are of the {} in all {which_calls} calls.", duration(whole_ns))
}

/// What a view says of luge's own cost, if any has been taken out.
pub fn overhead(overhead_ns: u64) -> Option<String> {
    (overhead_ns > 0).then(|| format!("Luge's own cost of {} is taken out.", duration(overhead_ns)))
}

/// What a view by processor time says of the time that it leaves out.
pub fn waiting_left_out(off_cpu_ns: Option<u64>) -> String {
    let waiting = duration(off_cpu_ns.unwrap_or(0));
    format!("This is processor time; `--clock wall` adds {waiting} of waiting.")
}

/// Whether a `total_ns` is only a rough figure, as more than that has been taken out of it.
pub fn is_rough(total_ns: u64, overhead_ns: u64) -> bool {
    overhead_ns > total_ns
}

/// What a table says below its rows, if any time is rough.
pub const ROUGH_NOTE: &str = "~ is rough where tracing took longer than the calls themselves.";

/// What a table says below its rows, if any time is from samples.
pub const SAMPLED_NOTE: &str =
    "~ is from samples: hot calls were counted, exactly, without the clock.";

/// Some of `names`, in order and in backquotes, for an error that says what there is to choose from.
pub fn choices(names: impl IntoIterator<Item = impl Into<String>>) -> String {
    const SHOWN: usize = 8;
    let names: BTreeSet<String> = names.into_iter().map(Into::into).collect();
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| format!("`{name}`")).collect();
    match names.len() {
        0 => "none".into(),
        1..=SHOWN => shown.join(", "),
        count => format!("{}, and {} more", shown.join(", "), count - SHOWN),
    }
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

/// What follows the name of a function whose calls are the polls of futures.
pub fn polls(counts_polls: bool) -> &'static str {
    if counts_polls { " [polls]" } else { "" }
}

/// What a table says below its rows, if any row is marked `[polls]`.
pub const POLLS_NOTE: &str = "[polls] marks async code: each of its calls is one poll of a future.";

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
