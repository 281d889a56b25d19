//! Rules such as `app::parse:calls>+5%`.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use luge_format::filter::Glob;
use luge_format::options::parse_duration;
use serde::Serialize;

use super::{Diff, FunctionDiff};
use crate::{Error, Metric};

/// When a [`Diff`] is to fail, parsed from `GLOB:METRIC`, one of `>`, `>=`, `<` and `<=`, and a
/// limit. A limit with a sign or `%` is a change, as in `+5%` or `-2ms`. Any other is the second
/// report's own value. A change within the measured [noise](super::Change::noise) counts as none.
#[derive(Clone, Debug)]
pub struct Rule {
    text: String,
    glob: Glob,
    metric: Metric,
    is_broken_by: fn(&i128, &i128) -> bool,
    limit: Limit,
}

#[derive(Clone, Copy, Debug)]
enum Limit {
    Value(i128),
    Change(i128),
    /// A change in millionths of the first value.
    Share(i128),
}

/// A function that broke a [`Rule`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Breach {
    /// The rule, as it was written.
    pub rule: String,
    /// The function.
    pub name: String,
    /// The first report's value; `None` if it has none, or that falls among the short calls.
    pub before: Option<u64>,
    /// The second report's value, likewise.
    pub after: Option<u64>,
    #[serde(skip)]
    shown: [String; 2],
}

const MILLION: i128 = 1_000_000;

impl Limit {
    fn parse(text: &str, metric: Metric) -> Result<Self, String> {
        let magnitude = text.strip_prefix(['+', '-']).unwrap_or(text).trim();
        let sign = if text.starts_with('-') { -1 } else { 1 };
        if let Some(percent) = magnitude.strip_suffix('%') {
            let percent = percent.trim().parse::<f64>().ok().filter(|it| (0.0..1e12).contains(it));
            let percent =
                percent.ok_or_else(|| format!("`{text}` is not a percentage, such as `+5%`"))?;
            return Ok(Self::Share(sign * (percent * 1e4).round() as i128));
        }
        let amount = match metric.is_time() {
            true => luge_format::saturating_ns(parse_duration(magnitude)?),
            false => {
                magnitude.parse().map_err(|_| format!("`{text}` is not a count or a percentage"))?
            }
        };
        Ok(if text.starts_with(['+', '-']) {
            Self::Change(sign * i128::from(amount))
        } else {
            Self::Value(amount.into())
        })
    }
}

impl FromStr for Rule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let invalid = || {
            Error::Invalid(format!(
                "`{text}` is not a rule; write it in quotes, like 'app::parse:calls>+5%'"
            ))
        };
        let (subject, rest) = text.split_at(text.rfind(['<', '>']).ok_or_else(invalid)?);
        let (glob, metric) = subject
            .rsplit_once(':')
            .filter(|(glob, _)| !glob.is_empty() && !glob.ends_with(':'))
            .ok_or_else(invalid)?;
        let (operator, limit) = rest.split_at(if rest[1..].starts_with('=') { 2 } else { 1 });
        let is_broken_by = match operator {
            ">" => i128::gt,
            ">=" => i128::ge,
            "<" => i128::lt,
            _ => i128::le,
        };
        let metric = metric.parse()?;
        let limit = Limit::parse(limit.trim(), metric).map_err(Error::Invalid)?;
        Ok(Self { text: text.into(), glob: Glob::new(glob.trim()), metric, is_broken_by, limit })
    }
}

impl Rule {
    fn is_broken(&self, before: u64, after: u64) -> bool {
        let (before, after) = (i128::from(before), i128::from(after));
        match self.limit {
            Limit::Value(limit) => (self.is_broken_by)(&after, &limit),
            Limit::Change(limit) => (self.is_broken_by)(&(after - before), &limit),
            // From nothing to nothing is no change.
            Limit::Share(limit) if before == 0 && after == 0 => (self.is_broken_by)(&0, &limit),
            Limit::Share(limit) => {
                (self.is_broken_by)(&((after - before) * MILLION), &(limit * before))
            }
        }
    }

    /// Whether `function` breaks the rule; `None` if there is nothing to compare.
    fn judge(&self, diff: &Diff, function: &FunctionDiff) -> Result<Option<bool>, String> {
        let (name, values) = (&function.name, function.values(self.metric));
        let sides = function.sides(self.metric);
        let bounds = |side: usize| -> Result<Option<RangeInclusive<u64>>, String> {
            match (sides[side], values[side]) {
                (Some(it), _) if it.is_partial => Err(format!(
                    "`{name}` was traced for only a part of the time; record with `--budget 100` and one filter"
                )),
                (Some(it), _) if it.counted_calls > 0 && it.is_estimate(self.metric) => {
                    Err(format!(
                        "some calls of `{name}` were not timed, so that is an estimate; record with `--timing all`"
                    ))
                }
                (Some(it), _) if it.is_estimate(self.metric) => Err(format!(
                    "some calls of `{name}` were overwritten, so that is an estimate; record a stream"
                )),
                (Some(it), None) if it.is_short(self.metric) => {
                    Ok(Some(0..=diff.reports[side][0].min_duration_ns.saturating_sub(1)))
                }
                (Some(it), Some(least)) => {
                    Ok(Some(least..=it.upper_bound(self.metric).unwrap_or(least)))
                }
                (_, value) => Ok(value.map(|it| it..=it)),
            }
        };
        let is_absolute = matches!(self.limit, Limit::Value(_));
        let (Some(before), Some(after)) =
            (if is_absolute { Some(0..=0) } else { bounds(0)? }, bounds(1)?)
        else {
            return Ok(None);
        };
        let change = function.change(self.metric).filter(|_| !is_absolute);
        if change.is_some_and(|it| (1..=it.measured_noise).contains(&it.before.abs_diff(it.after)))
        {
            return Ok(Some(self.is_broken(*before.start(), *before.start())));
        }
        let at_greatest_rise = self.is_broken(*before.start(), *after.end());
        match self.is_broken(*before.end(), *after.start()) {
            at_least_rise if at_least_rise == at_greatest_rise => Ok(Some(at_least_rise)),
            _ if values == [None; 2] && !is_absolute => Ok(None),
            _ => Err(format!(
                "that of `{name}` falls among the short calls, or depends on them; record with `--min-duration 0`"
            )),
        }
    }

    pub(super) fn breaches(&self, diff: &Diff) -> Result<Vec<Breach>, Error> {
        let undecided = |cause| Error::Undecided { rule: self.text.clone(), cause };
        let mut sides = ["first", "second"].into_iter().zip(&diff.reports);
        if let Some((side, _)) =
            sides.find(|(_, reports)| reports.iter().any(|it| !it.health.is_whole()))
        {
            return Err(undecided(format!(
                "the {side} trace has lost events, is damaged or is cut off; record it again"
            )));
        }
        if diff.reports.iter().flatten().any(|it| it.is_stored_only) {
            let cause = "the filters leave out calls that were short or overwritten; record a stream with `--min-duration 0`";
            return Err(undecided(cause.into()));
        }
        let shed = diff.reports.iter().flatten().flat_map(|it| &it.health.shed).next();
        if let Some(shed) =
            shed.filter(|_| matches!(self.metric, Metric::SelfTime | Metric::SelfCpu))
        {
            return Err(undecided(format!(
                "the budget gave the time of `{}` to its callers; record with `--budget 100`",
                shed.name
            )));
        }
        let matching: Vec<_> =
            diff.functions.iter().filter(|it| self.glob.matches(&it.name)).collect();
        if matching.is_empty() {
            return Err(undecided(
                self.glob.explain_miss(diff.functions.iter().map(|it| it.name.as_str())),
            ));
        }
        let (mut breaches, mut is_judged) = (Vec::new(), false);
        for function in matching {
            let verdict = self.judge(diff, function).map_err(undecided)?;
            is_judged |= verdict.is_some();
            if verdict == Some(true) {
                let [before, after] = function.values(self.metric);
                let shown = [0, 1].map(|side| diff.cell(function, side, self.metric));
                let (rule, name) = (self.text.clone(), function.name.clone());
                breaches.push(Breach { rule, name, before, after, shown });
            }
        }
        let cause = "no function that it matches has that figure in both. If their calls were short, record with `--min-duration 0`";
        if is_judged { Ok(breaches) } else { Err(undecided(cause.into())) }
    }
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { rule, name, shown: [before, after], .. } = self;
        write!(f, "FAILED `{rule}`: `{name}` went from {before} to {after}")
    }
}
