//! Messages and counters on the timeline.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::grid::Grid;
use crate::replay::messages::{self, LoggedMessage};
use crate::views::log::channels;
use crate::{Error, Level, Message, Trace};

/// Of more messages than this, only some have a mark.
const MOST_MARKS: u64 = 4_000_000;
const LISTED_MESSAGES: usize = 200;

#[derive(Clone, Copy)]
pub struct Mark {
    time_ns: u64,
    level: Level,
}

/// The values of one counter, in order of time.
#[derive(Default)]
pub struct Counter {
    pub unit: String,
    pub values: Vec<(u64, f64)>,
    /// How many values there were before the thinning.
    seen: u64,
}

/// What the processes of a trace have logged. A process goes by its recording's number and its id.
#[derive(Default)]
pub struct Logged {
    /// By process, and then by the thread's id.
    pub marks: FxHashMap<((u64, u32), u32), Vec<Mark>>,
    /// By process, and then by name.
    pub counters: BTreeMap<((u64, u32), String), Counter>,
    /// One message in this many has a mark.
    pub thinning: u64,
}

impl Logged {
    pub fn of(trace: &Trace) -> Result<Self, Error> {
        let count: u64 = channels(trace).flat_map(|it| &it.blocks).map(|block| block.count).sum();
        let thinning = count.div_ceil(MOST_MARKS).max(1);
        let mut logged = Self { thinning, ..Self::default() };
        // Each counter, and each level of each thread, is thinned by itself, so that none vanishes.
        let mut seen_by_level = FxHashMap::<_, u64>::default();
        let is_kept = |seen: &mut u64| std::mem::replace(seen, *seen + 1).is_multiple_of(thinning);
        messages::for_each(trace, &|_| true, &mut |process, found| {
            let Ok(time_ns) = u64::try_from(process.signed_time_ns(found.message.time)) else {
                return Ok(());
            };
            let process = (process.recording, process.pid);
            if let Some(sample) = found.sample() {
                let counter = logged.counters.entry((process, sample.name)).or_default();
                if is_kept(&mut counter.seen) && sample.value.real().is_finite() {
                    counter.values.push((time_ns, sample.value.real()));
                    sample.unit.clone_into(&mut counter.unit);
                }
                return Ok(());
            }
            let level = found.statement().map_or(Level::Info, |it| Level::of(it.level));
            let thread = (process, found.message.writer.tid);
            if is_kept(seen_by_level.entry((thread, level as u8)).or_default()) {
                logged.marks.entry(thread).or_default().push(Mark { time_ns, level });
            }
            Ok(())
        })?;
        Ok(logged)
    }
}

/// The `items`, which are in order of their `time`, from the grid's first bin until its last, by their bins.
/// Returns those before the grid too.
fn by_bin<'a, T>(
    items: &'a [T],
    time: impl Fn(&T) -> u64,
    grid: &Grid,
    bins: usize,
) -> (&'a [T], Vec<(usize, &'a [T])>) {
    let position = |item: &T| grid.position(time(item) as f64);
    let (earlier, mut rest) = items.split_at(items.partition_point(|it| position(it) < 0.0));
    let mut groups = Vec::new();
    while let Some(bin) = rest.first().map(|it| position(it) as usize).filter(|&bin| bin < bins) {
        let (group, later) =
            rest.split_at(rest.partition_point(|it| position(it) < bin as f64 + 1.0).max(1));
        groups.push((bin, group));
        rest = later;
    }
    (earlier, groups)
}

/// See `Slices::messages`.
pub fn marks_by_bin(marks: &[Mark], grid: &Grid, bins: usize) -> Vec<(usize, u8, u32)> {
    let sum_up = |(bin, marks): (usize, &[Mark])| {
        (
            bin,
            marks.iter().map(|mark| mark.level as u8).min().unwrap_or_default(),
            marks.len() as u32,
        )
    };
    by_bin(marks, |mark| mark.time_ns, grid, bins).1.into_iter().map(sum_up).collect()
}

impl Counter {
    /// See `Slices::values`.
    pub fn by_bin(&self, grid: &Grid, bins: usize) -> Vec<(isize, f64, f64, f64)> {
        let (earlier, groups) = by_bin(&self.values, |&(time_ns, _)| time_ns, grid, bins);
        let before = earlier.last().map(|&(_, value)| (-1, value, value, value));
        let sum_up = |(bin, values): (usize, &[(u64, f64)])| {
            let [least, greatest] = range_of(values);
            (bin as isize, least, greatest, values[values.len() - 1].1)
        };
        before.into_iter().chain(groups.into_iter().map(sum_up)).collect()
    }
}

/// The least and the greatest of `values`.
pub fn range_of(values: &[(u64, f64)]) -> [f64; 2] {
    let first = values.first().map_or(0.0, |&(_, value)| value);
    values
        .iter()
        .fold([first; 2], |[least, greatest], &(_, value)| [least.min(value), greatest.max(value)])
}

#[derive(Serialize)]
pub struct Messages {
    messages: Vec<Message>,
    has_more: bool,
}

/// The first messages in the window of `trace`, but for the values of counters.
pub fn messages(trace: &Trace) -> Result<Messages, Error> {
    let (window, mut listed) =
        (&trace.filter.window_ns, Messages { messages: Vec::new(), has_more: false });
    let mut add = |time_ns: i64, found: LoggedMessage| {
        if u64::try_from(time_ns).is_ok_and(|it| window.contains(&it)) && found.sample().is_none() {
            listed.has_more = listed.messages.len() == LISTED_MESSAGES;
            if listed.has_more {
                // Only an error ends the reading.
                return Err(Error::NoCalls);
            }
            listed.messages.push(Message::new(&found, time_ns));
        }
        Ok(())
    };
    let near = trace.near(window.clone());
    let read = messages::for_each(&near, &|_| true, &mut |process, found| {
        add(process.signed_time_ns(found.message.time), found)
    });
    if listed.has_more { Ok(listed) } else { read.map(|()| listed) }
}
