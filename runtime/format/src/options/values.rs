//! The values of options: their types, how each is read, and how it is written.

use std::path::PathBuf;
use std::time::Duration;

use crate::Budget;
use crate::message::{Route, Rule};

/// The sizes that `buffer` may have.
pub const BUFFER_BYTES: std::ops::RangeInclusive<u64> = 64_000..=64 << 30;
/// The least that `max_size` may be.
const LEAST_MAX_SIZE: u64 = 64_000;
/// What `max_size` is by default on a disk with plenty of room.
const DEFAULT_MAX_SIZE: u64 = 4 << 30;

/// Where events go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// To a file, as they happen.
    Stream,
    /// To a ring in memory, over the oldest.
    Flight,
}

/// What a thread does when a stream's buffer is full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnFull {
    /// Throw events away and count them. The program never waits.
    #[default]
    Drop,
    /// Wait for the writer, so that the trace is whole. The trace says for how long.
    Wait,
}

/// Which calls read the clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Timing {
    /// Hot, short calls are only counted, and samples give them their time. That goes for the compiler's sleds,
    /// and for functions with the attribute that are too hot for the budget.
    #[default]
    Auto,
    /// Every call is timed.
    All,
}

/// Reads a duration such as `0`, `500ns` or `1.5ms`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // The Greek letter and the micro sign look alike, and keyboards offer either.
    humantime::parse_duration(&text.replace('μ', "µ")).map_err(|_| {
        format!("`{text}` is not a duration; give a number and a unit, such as `500ns` or `2ms`")
    })
}

/// Reads the value of an option that is on if it has none.
pub(super) fn parse_flag(text: &str) -> Result<bool, String> {
    match text {
        "" | "true" => Ok(true),
        "false" => Ok(false),
        _ => Err(format!("`{text}` is not `true` or `false`")),
    }
}

/// A decimal `number` times `scale`. Parsing a float would add 20 KB to every traced program.
fn scaled(number: &str, scale: u64) -> Option<u64> {
    let (whole, fraction) = number.trim().split_once('.').unwrap_or((number.trim(), ""));
    let digits: u64 = [whole, fraction].concat().parse().ok()?;
    Some(digits.checked_mul(scale)? / 10u64.checked_pow(fraction.len() as u32)?)
}

/// Reads a percentage such as `5`, `0.5` or `5%`.
pub fn parse_budget(text: &str) -> Result<Budget, String> {
    let millionths = scaled(text.strip_suffix('%').unwrap_or(text), Budget::PERCENT);
    Budget::from_millionths(
        millionths
            .ok_or_else(|| format!("`{text}` is not a percentage; write it like `5` or `0.5`"))?,
    )
}

/// Reads a size such as `64MiB`.
fn parse_size(text: &str) -> Result<u64, String> {
    let bytes = || {
        let number = text.trim_end_matches(|it: char| it.is_ascii_alphabetic());
        let unit = text[number.len()..].to_ascii_lowercase();
        let unit = unit.strip_suffix('b').unwrap_or(&unit);
        let (base, prefix) =
            unit.strip_suffix('i').map_or((1000u64, unit), |prefix| (1024, prefix));
        let power = ["", "k", "m", "g", "t"].into_iter().position(|known| known == prefix)?;
        scaled(number, base.pow(power as u32))
    };
    bytes().ok_or_else(|| format!("`{text}` is not a size; write it like `512KiB` or `64MiB`"))
}

/// Reads a buffer size such as `64MiB`.
pub(super) fn parse_buffer(text: &str) -> Result<u64, String> {
    check_buffer(parse_size(text)?)
}

/// Reads the most that a stream may write, such as `10GiB`.
pub(super) fn parse_max_size(text: &str) -> Result<u64, String> {
    check_max_size(parse_size(text)?)
}

/// Passes a size limit that leaves room for a trace.
pub fn check_max_size(bytes: u64) -> Result<u64, String> {
    if bytes < LEAST_MAX_SIZE {
        return Err(format!(
            "a limit of {bytes} bytes leaves no room for a trace; give at least 64KB"
        ));
    }
    Ok(bytes)
}

/// The size limit of a file that could grow to `room` bytes before its disk is full, if that is known.
pub fn default_max_size(room: Option<u64>) -> u64 {
    room.map_or(DEFAULT_MAX_SIZE, |room| (room / 4).clamp(LEAST_MAX_SIZE, DEFAULT_MAX_SIZE))
}

/// Passes a buffer size that is within [`BUFFER_BYTES`].
pub fn check_buffer(bytes: u64) -> Result<u64, String> {
    if BUFFER_BYTES.contains(&bytes) {
        Ok(bytes)
    } else {
        Err(format!("a buffer of {bytes} bytes is out of range; choose from 64KB to 64GiB"))
    }
}

/// Reads `GLOB>DURATION`.
pub(super) fn parse_trigger(text: &str) -> Result<(String, Duration), String> {
    let parts = text.rsplit_once('>').filter(|(glob, _)| !glob.trim().is_empty());
    let (glob, duration) = parts.ok_or_else(|| {
        format!("`{text}` is not a trigger; write it in quotes, like 'app::handle>50ms'")
    })?;
    Ok((glob.trim().into(), parse_duration(duration.trim())?))
}

/// Reads how many snapshots to keep.
pub(super) fn parse_keep(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|&count| count > 0);
    count.ok_or_else(|| format!("`{text}` is not a count; give 1 or more"))
}

/// Reads `KEY=VALUE`.
pub(super) fn parse_label(text: &str) -> Result<(String, String), String> {
    let label = text.split_once('=').filter(|(key, _)| !key.is_empty());
    let (key, value) =
        label.ok_or_else(|| format!("`{text}` is not a label; write it like `region=eu`"))?;
    Ok((key.into(), value.into()))
}

/// Reads the name or number of a signal that a program may give a meaning of its own, on Linux.
pub fn parse_signal(text: &str) -> Result<i32, String> {
    const NAMES: [(&str, i32); 7] = [
        ("HUP", 1),
        ("QUIT", 3),
        ("USR1", 10),
        ("USR2", 12),
        ("URG", 23),
        ("WINCH", 28),
        ("PWR", 30),
    ];
    let name = text.to_ascii_uppercase();
    let (name, number) = (name.strip_prefix("SIG").unwrap_or(&name), text.parse().ok());
    for (known_name, known_number) in NAMES {
        if known_name == name || Some(known_number) == number {
            return Ok(known_number);
        }
    }
    number.filter(|number| (35..=64).contains(number)).ok_or_else(|| {
        format!("`{text}` is not a spare signal; give one such as `USR2`, `HUP`, or 35 to 64")
    })
}

/// Reads `wait` or `drop`.
pub(super) fn parse_on_full(text: &str) -> Result<OnFull, String> {
    match text {
        "wait" => Ok(OnFull::Wait),
        "drop" => Ok(OnFull::Drop),
        _ => Err(format!("`{text}` is not `wait` or `drop`")),
    }
}

/// Reads `auto` or `all`.
pub(super) fn parse_timing(text: &str) -> Result<Timing, String> {
    match text {
        "auto" => Ok(Timing::Auto),
        "all" => Ok(Timing::All),
        _ => Err(format!("`{text}` is not `auto` or `all`")),
    }
}

pub(super) fn parse_mode(text: &str) -> Result<Mode, String> {
    match text {
        "stream" => Ok(Mode::Stream),
        "flight" => Ok(Mode::Flight),
        _ => Err(format!("`{text}` is not `stream` or `flight`")),
    }
}

/// Reads the value of `listen`: `true`, `false`, or the socket's path.
pub(super) fn parse_listen(text: &str) -> Result<Option<Option<String>>, String> {
    Ok(parse_flag(text).map_or_else(|_| Some(Some(text.into())), |is_on| is_on.then_some(None)))
}

pub(super) fn parse_text(text: &str) -> Result<String, String> {
    Ok(text.into())
}

pub(super) fn parse_path(text: &str) -> Result<PathBuf, String> {
    Ok(text.into())
}

pub(super) fn print_flag(is_on: &bool) -> Option<String> {
    is_on.then(String::new)
}

pub(super) fn print_duration(duration: &Duration) -> String {
    format!("{}ns", duration.as_nanos())
}

pub(super) fn print_budget(budget: &Budget) -> String {
    let millionths = budget.millionths();
    format!("{}.{:04}", millionths / Budget::PERCENT, millionths % Budget::PERCENT)
}

pub(super) fn print_trigger((glob, duration): &(String, Duration)) -> String {
    format!("{glob}>{}", print_duration(duration))
}

pub(super) fn print_label((key, value): &(String, String)) -> String {
    format!("{key}={value}")
}

pub(super) fn print_listen(listen: &Option<Option<String>>) -> Option<String> {
    listen.clone().map(Option::unwrap_or_default)
}

pub(super) fn print_path(path: &impl AsRef<std::path::Path>) -> String {
    path.as_ref().display().to_string()
}

pub(super) fn print_variant(variant: &impl std::fmt::Debug) -> String {
    format!("{variant:?}").to_ascii_lowercase()
}

pub(super) fn print_rule(route: Route, rule: &Rule) -> Option<String> {
    (rule.route == route).then(|| rule.to_string())
}
