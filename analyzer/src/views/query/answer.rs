//! What a query comes to, as tables, histograms, JSON and flame graphs.

use std::collections::BTreeMap;
use std::fmt;

use luge_format::printable;
use luge_query::client::{self, Bucket, Key, Rows, Summary};
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::gaps::{self, Gap};
use crate::table::{Table, write_line};
use crate::{Error, FlameGraph, SCHEMA, text};

const BAR_WIDTH: f64 = 40.0;

/// A query's aggregates at its end. Displaying an answer shows those that the query has not printed.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Answer {
    pub(super) schema: u32,
    /// In the order that the program names them.
    #[serde(serialize_with = "by_name")]
    pub aggregates: Vec<Aggregate>,
    /// How many firings were abandoned, for each cause that there was.
    pub abandoned: BTreeMap<&'static str, u64>,
    /// Events that no probe saw.
    pub lost_events: u64,
    /// The functions and channels that a budget switched off.
    pub shed: Vec<String>,
    /// The code and processes that the query did not cover, for each cause that there was.
    pub gaps: BTreeMap<&'static str, Gap>,
    /// Whether nothing was shed, lost, left uncovered, or abandoned for a limit of luge's. For a trace,
    /// every process must also have finished its recording.
    pub complete: bool,
    /// All of that in words, and whatever else its reader should know.
    pub warnings: Vec<String>,
}

/// One aggregate. It serialises as its rows, each a `key` and a `value`, with the greatest first.
#[derive(Clone, Debug)]
pub struct Aggregate {
    described: client::Aggregate,
    rows: Rows,
    is_printed: bool,
}

/// Something that a query printed while it ran.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Printed {
    /// From `printf`, or `print` of values.
    Text(String),
    /// From `print` of an aggregate.
    Aggregate(Aggregate),
}

fn by_name<S: Serializer>(aggregates: &[Aggregate], to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(aggregates.iter().map(|it| (it.name(), it)))
}

struct Json<'a, T>(&'a T);

impl Serialize for Json<'_, Key> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Key::Integer(number) => number.serialize(to),
            Key::Real(bits) => Json(&Summary::Real(f64::from_bits(*bits))).serialize(to),
            Key::Bool(flag) => flag.serialize(to),
            Key::Char(character) => character.serialize(to),
            Key::Pointer(_) => to.collect_str(self.0),
            Key::Text(text) => text.serialize(to),
            Key::Stack(frames) => frames.serialize(to),
        }
    }
}

impl Serialize for Json<'_, Summary> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        #[derive(serde::Serialize)]
        struct Shown {
            min: Option<i128>,
            max: Option<i128>,
            count: u64,
        }
        match self.0 {
            Summary::Integer(number) => number.serialize(to),
            Summary::Real(number) if number.is_finite() => number.serialize(to),
            Summary::Real(number) => to.collect_str(number),
            Summary::Buckets(all) => to.collect_seq(all.iter().map(|it| Shown {
                min: it.least,
                max: it.greatest,
                count: it.count,
            })),
        }
    }
}

impl Serialize for Aggregate {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        #[derive(serde::Serialize)]
        struct Row<'a> {
            key: Vec<Json<'a, Key>>,
            value: Json<'a, Summary>,
        }
        let rows = self.rows.iter().rev().map(|(keys, value)| (keys.iter().map(Json), Json(value)));
        to.collect_seq(rows.map(|(keys, value)| Row { key: keys.collect(), value }))
    }
}

impl Serialize for Printed {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut map = to.serialize_map(None)?;
        map.serialize_entry("schema", &SCHEMA)?;
        match self {
            Self::Text(text) => map.serialize_entry("text", text)?,
            Self::Aggregate(it) => {
                map.serialize_entry("aggregates", &BTreeMap::from([(it.name(), it)]))?
            }
        }
        map.end()
    }
}

impl Aggregate {
    pub(super) fn new(described: &client::Aggregate, rows: Rows, is_printed: bool) -> Self {
        Self { described: described.clone(), rows, is_printed }
    }

    /// The aggregate's name, without its `@`.
    pub fn name(&self) -> &str {
        &self.described.name
    }

    /// Each row's keys as text, and its value, or how many its histogram has. The greatest is first.
    pub fn rows(&self) -> impl Iterator<Item = (Vec<String>, f64)> {
        let text =
            |key: &Key| if let Key::Text(text) = key { text.clone() } else { key.to_string() };
        let rows = self.rows.iter().rev();
        rows.map(move |(keys, value)| (keys.iter().map(text).collect(), value.weight().0))
    }

    fn number(&self, number: i128) -> String {
        let (sign, size) =
            (if number < 0 { "-" } else { "" }, u64::try_from(number.unsigned_abs()));
        let show = if self.described.is_time { text::duration } else { text::count };
        size.map_or(number.to_string(), |size| format!("{sign}{}", show(size)))
    }

    fn write_histogram(&self, f: &mut fmt::Formatter, buckets: &[Bucket]) -> fmt::Result {
        let most = buckets.iter().map(|it| it.count).max().unwrap_or(1) as f64;
        let mut table = Table::new(&["from", "below", "count", "distribution"], &["below"]);
        let mut next = None;
        for &Bucket { least, greatest, count } in buckets {
            let show = |limit: Option<i128>| limit.map_or("…".into(), |it| self.number(it));
            if next.is_some() && next != least {
                table.push([show(next), show(least), "0".into(), String::new()]);
            }
            next = greatest.map(|it| it + 1);
            let bar = "█".repeat((count as f64 / most * BAR_WIDTH).ceil() as usize);
            table.push([show(least), show(next), text::count(count), bar]);
        }
        table.write(f)
    }
}

/// As in DTrace, the greatest is last, next to the prompt.
impl fmt::Display for Aggregate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (name, mut has_table) = (format!("@{}", printable(self.name())), self.rows.is_empty());
        let has_keys = self.rows.iter().any(|(keys, _)| !keys.is_empty());
        let mut table = Table::new(&[&name, if has_keys { "key" } else { "" }], &[]);
        for (keys, value) in &self.rows {
            let keys = Vec::from_iter(keys.iter().map(Key::to_string)).join(", ");
            let value = match *value {
                Summary::Integer(number) => self.number(number),
                Summary::Real(number) if self.described.is_time && number.is_finite() => {
                    self.number(number.round() as i128)
                }
                Summary::Real(number) if (0.01..1e15).contains(&number.abs()) => {
                    format!("{number:.3}")
                }
                Summary::Real(number) => format!("{number:?}"),
                Summary::Buckets(ref buckets) => {
                    let keys = if keys.is_empty() { keys } else { format!("[{keys}]") };
                    write_line(f, &format!("{name}{keys}"))?;
                    self.write_histogram(f, buckets).and_then(|()| writeln!(f))?;
                    continue;
                }
            };
            table.push([value, keys]);
            has_table = true;
        }
        if has_table { table.write(f).and_then(|()| writeln!(f)) } else { Ok(()) }
    }
}

impl fmt::Display for Printed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Aggregate(aggregate) => aggregate.fmt(f),
        }
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut shown = self.aggregates.iter().filter(|it| !it.is_printed && !it.rows.is_empty());
        shown.try_for_each(|aggregate| aggregate.fmt(f))
    }
}

impl Answer {
    /// Whether a process ended without sending its last results.
    pub fn is_cut_short(&self) -> bool {
        self.gaps.contains_key(gaps::of_gap(luge_query::protocol::Gap::CutShort).key)
    }

    /// The graph of the first aggregate that has `stack` as a key. A `sum(duration)` includes callees, so
    /// theirs is taken off; any other value is the stack's own.
    ///
    /// # Errors
    /// If there is none, or it is empty.
    pub fn flame_graph(&self) -> Result<FlameGraph, Error> {
        let mut filled = self.aggregates.iter().filter(|it| !it.rows.is_empty());
        let found = filled.find_map(|it| Some((it, it.described.stack_key?)));
        let (aggregate, index) = found.ok_or_else(|| {
            Error::NoMatch(
                "there are no stacks to draw, as no probe fired that has `@[stack]`".into(),
            )
        })?;
        let mut own = BTreeMap::<&[String], u64>::new();
        for (keys, value) in &aggregate.rows {
            if let Some(Key::Stack(frames)) =
                keys.get(index).filter(|it| **it != Key::Stack(Vec::new()))
            {
                let weight = own.entry(frames).or_default();
                *weight = weight.saturating_add(value.weight().0 as u64);
            }
        }
        if aggregate.described.is_inclusive {
            for (frames, total) in own.clone() {
                let mut callers = (1..frames.len()).rev().map(|len| &frames[..len]);
                let caller = callers.find(|caller| own.contains_key(caller));
                if let Some(weight) = caller.and_then(|caller| own.get_mut(caller)) {
                    *weight = weight.saturating_sub(total);
                }
            }
        }
        let is_whole = self.complete && self.abandoned.is_empty() && self.lost_events == 0;
        let partial = if is_whole { "" } else { " It is partial." };
        let subtitle = format!("@{}. Click to zoom.{partial}", printable(aggregate.name()));
        let unit = if aggregate.described.is_time { "ns" } else { "in all" };
        Ok(FlameGraph::of_stacks(own, unit, subtitle))
    }
}
