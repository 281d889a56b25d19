//! The timeline: a track for each thread, each async function and each counter.

mod grid;
mod logged;
mod slices;
mod tiles;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use luge_format::printable;
use rayon::prelude::*;
use serde::Serialize;

use self::grid::{Bar, MOST_ROWS};
pub use self::logged::messages;
use self::logged::{Counter, Logged, Mark};
use self::slices::{Canvas, Slices};
use self::tiles::{Coarseness, Source, ThreadIndex};
use super::question::{CallId, ShownTrack, Viewport};
use crate::trace::SelectedProcess;
use crate::{Error, Trace, text};

/// A longer trace has more blocks in each tile.
const MOST_TILES: usize = 1 << 16;
const MOST_FUTURES: usize = 1_000_000;
const MOST_BINS: usize = 4096;
const MOST_SHOWN_TRACKS: usize = 500;
/// The graph of the whole trace has so many bins. It is made of the index alone if there are more tiles.
const ACTIVITY_BINS: usize = 600;
const MOST_TILES_READ_FOR_ACTIVITY: usize = 3000;

enum Content {
    /// The thread has this place among the selected ones of its process.
    Thread {
        place: usize,
        index: ThreadIndex,
        marks: Vec<Mark>,
    },
    /// No two futures of one lane overlap.
    Futures {
        function: usize,
        lanes: Vec<Vec<Bar>>,
    },
    Counter {
        name: String,
        counter: Counter,
    },
}

struct Track {
    /// The place of the track's process among the selected ones.
    process: usize,
    content: Content,
}

/// The index of a whole trace, which is made in one reading.
pub struct Timeline {
    tracks: Vec<Track>,
    notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Tracks {
    tracks: Vec<TrackHeading>,
    /// For each bin of the whole trace, how many threads were running a stored call.
    activity: Vec<f32>,
    flags: Vec<Flag>,
    warnings: Vec<String>,
    notes: Vec<String>,
}

#[derive(Default, Serialize)]
struct TrackHeading {
    kind: &'static str,
    label: String,
    process: String,
    pid: u32,
    rows: usize,
    function: Option<usize>,
    /// The stretches whose blocks are missing.
    gaps: Vec<[u64; 2]>,
    /// A counter's least and greatest value.
    range: Option<[f64; 2]>,
}

/// A trigger, a panic, a crash, or the shedding of a function.
#[derive(Serialize)]
struct Flag {
    time_ns: u64,
    text: String,
}

/// Puts each of the `futures` in the first lane that is free, and returns the lanes. Counts those that find none.
fn into_lanes(mut futures: Vec<Bar>, omitted: &mut u64) -> Vec<Vec<Bar>> {
    futures.sort_unstable_by_key(|future| (future.start_ns, future.end_ns));
    let mut lanes = Vec::<Vec<Bar>>::new();
    let (mut free, mut busy) = (BinaryHeap::new(), BinaryHeap::<Reverse<(u64, usize)>>::new());
    for future in futures {
        while let Some(&Reverse((_, lane))) = busy.peek().filter(|it| it.0.0 <= future.start_ns) {
            free.push(Reverse(lane));
            busy.pop();
        }
        let lane = free.pop().map_or(lanes.len(), |Reverse(lane)| lane);
        if lane == MOST_ROWS {
            *omitted += 1;
            continue;
        }
        lanes.resize(lanes.len().max(lane + 1), Vec::new());
        lanes[lane].push(future);
        busy.push(Reverse((future.end_ns, lane)));
    }
    lanes
}

impl Timeline {
    pub fn of(trace: &Trace) -> Result<Self, Error> {
        let blocks = trace.threads().map(|(_, thread)| thread.blocks.len()).sum::<usize>().max(1);
        let coarseness = Coarseness {
            blocks_per_tile: blocks.div_ceil(MOST_TILES),
            futures_per_tile: MOST_FUTURES / blocks.min(MOST_TILES),
        };
        let (mut logged, mut tracks, mut omitted_futures) = (Logged::of(trace)?, Vec::new(), 0);
        let mut switches_since_ns = None;
        for (at, SelectedProcess { process, threads }) in trace.processes().into_iter().enumerate()
        {
            let (key, track) =
                ((process.recording, process.pid), |content| Track { process: at, content });
            let names = Vec::from_iter(logged.counters.keys().filter(|it| it.0 == key).cloned());
            let counters = names.iter().filter_map(|name| logged.counters.remove_entry(name));
            tracks.extend(
                counters.map(|((_, name), counter)| track(Content::Counter { name, counter })),
            );

            let indexes = threads
                .par_iter()
                .map(|&thread| Source { trace, process, thread }.index(coarseness));
            let mut futures = BTreeMap::<u32, Vec<Bar>>::new();
            for (place, mut index) in
                indexes.collect::<Result<Vec<_>, _>>()?.into_iter().enumerate()
            {
                omitted_futures += index.omitted_futures;
                switches_since_ns = switches_since_ns.max(index.switches_since_ns);
                std::mem::take(&mut index.futures)
                    .into_iter()
                    .for_each(|it| futures.entry(it.function).or_default().push(it));
                let marks = logged.marks.remove(&(key, threads[place].tid)).unwrap_or_default();
                if !index.tiles.is_empty() || !marks.is_empty() {
                    tracks.push(track(Content::Thread { place, index, marks }));
                }
            }
            let mut futures = Vec::from_iter(futures);
            let wall_ns = |bars: &[Bar]| {
                bars.iter().map(|it| u128::from(it.end_ns - it.start_ns)).sum::<u128>()
            };
            futures.sort_by_cached_key(|(_, bars)| Reverse(wall_ns(bars)));
            for (function, bars) in futures {
                let lanes = into_lanes(bars, &mut omitted_futures);
                tracks.push(track(Content::Futures { function: function as usize, lanes }));
            }
        }
        let mut notes = notes(trace, omitted_futures, logged.thinning);
        notes.extend(switches_since_ns.map(|ns| {
            format!("Before {}, the trace lacks some threads' states.", text::duration(ns))
        }));
        Ok(Self { tracks, notes })
    }

    /// The future of `function` that was first polled at `start_ns`, if it has ended.
    pub fn future(&self, function: usize, start_ns: u64) -> Option<CallId> {
        let lanes = self.tracks.iter().flat_map(|track| match &track.content {
            Content::Futures { function: own, lanes } if *own == function => &lanes[..],
            _ => &[],
        });
        let mut found = lanes.filter_map(|lane| {
            Some(lane[lane.binary_search_by_key(&start_ns, |it| it.start_ns).ok()?])
        });
        found.next().map(|future| CallId { function, start_ns, end_ns: future.end_ns })
    }

    pub fn tracks(&self, trace: &Trace) -> Result<Tracks, Error> {
        let processes = trace.processes();
        let heading = |track: &Track| {
            let SelectedProcess { process, threads } = &processes[track.process];
            let common = TrackHeading {
                process: process.label(),
                pid: process.pid,
                ..TrackHeading::default()
            };
            match &track.content {
                Content::Thread { place, index, .. } => TrackHeading {
                    kind: "thread",
                    label: threads[*place].label(),
                    rows: index.depth(),
                    gaps: index.gaps.clone(),
                    ..common
                },
                Content::Futures { function, lanes } => TrackHeading {
                    kind: "futures",
                    label: printable(&trace.names().functions[*function]),
                    rows: lanes.len(),
                    function: Some(*function),
                    ..common
                },
                Content::Counter { name, counter } => TrackHeading {
                    kind: "counter",
                    label: printable(format!("{name} {}", counter.unit).trim_end()),
                    range: Some(logged::range_of(&counter.values)),
                    ..common
                },
            }
        };
        Ok(Tracks {
            tracks: self.tracks.iter().map(heading).collect(),
            activity: self.activity(trace)?,
            flags: flags(trace),
            warnings: trace.health().of_stored_calls().warnings,
            notes: self.notes.clone(),
        })
    }

    fn activity(&self, trace: &Trace) -> Result<Vec<f32>, Error> {
        let (processes, mut threads) = (trace.processes(), Vec::new());
        for track in &self.tracks {
            if let Content::Thread { place, index, .. } = &track.content {
                let SelectedProcess { process, threads: of_process } = &processes[track.process];
                threads.push((Source { trace, process, thread: of_process[*place] }, index));
            }
        }
        let may_read = threads.iter().map(|it| it.1.tiles.len()).sum::<usize>()
            <= MOST_TILES_READ_FOR_ACTIVITY;
        let mut activity = vec![0.0; ACTIVITY_BINS];
        for (source, index) in threads {
            let mut canvas = Canvas::new(0.0..trace.health().duration_ns as f64, ACTIVITY_BINS, 1);
            canvas.add_thread(source, index, may_read)?;
            if let [off_cpu, in_calls] = Vec::from_iter(canvas.into_grid().rows())[..] {
                for (sum, (off_cpu, in_calls)) in
                    activity.iter_mut().zip(off_cpu.iter().zip(in_calls))
                {
                    *sum += (in_calls.density.min(1.0) - off_cpu.density).max(0.0);
                }
            }
        }
        Ok(activity)
    }

    pub fn slices(&self, trace: &Trace, view: &Viewport) -> Result<Vec<Slices>, Error> {
        let (processes, bins) = (trace.processes(), view.bins.clamp(1, MOST_BINS));
        let of_track = |&ShownTrack { track: number, rows }: &ShownTrack| {
            let missing = || Error::NoMatch("the trace has no such track; reload the page".into());
            let track = self.tracks.get(number).ok_or_else(missing)?;
            let mut canvas = Canvas::new(view.from_ns..view.to_ns, bins, rows.clamp(1, MOST_ROWS));
            let (mut messages, mut values) = Default::default();
            match &track.content {
                Content::Thread { place, index, marks } => {
                    let SelectedProcess { process, threads } = &processes[track.process];
                    canvas.add_thread(
                        Source { trace, process, thread: threads[*place] },
                        index,
                        true,
                    )?;
                    messages = logged::marks_by_bin(marks, &canvas.grid, bins);
                }
                Content::Futures { lanes, .. } => canvas.add_lanes(lanes),
                Content::Counter { counter, .. } => values = counter.by_bin(&canvas.grid, bins),
            }
            let mut slices = canvas.finish(number);
            (slices.messages, slices.values) = (messages, values);
            Ok(slices)
        };
        view.tracks.par_iter().take(MOST_SHOWN_TRACKS).map(of_track).collect()
    }
}

fn notes(trace: &Trace, omitted_futures: u64, thinning: u64) -> Vec<String> {
    let mut notes = Vec::new();
    if trace.min_duration_ns() > 0 {
        notes.push(format!(
            "Most calls under {} are not stored, and so not drawn.",
            text::setting(trace.min_duration_ns())
        ));
    }
    if omitted_futures > 0 {
        notes.push(format!(
            "Futures that their functions' tracks have no room for: {}.",
            text::count(omitted_futures)
        ));
    }
    if thinning > 1 {
        notes.push(format!("Only one message or counter value in {thinning} is drawn."));
    }
    notes
}

fn flags(trace: &Trace) -> Vec<Flag> {
    let mut flags = Vec::new();
    for SelectedProcess { process, .. } in trace.processes() {
        let flag =
            |time, text: &str| Flag { time_ns: process.time_ns(time), text: printable(text) };
        let triggers =
            process.warnings.iter().filter(|warning| warning.starts_with("triggered by "));
        flags.extend(triggers.map(|trigger| flag(process.end, &format!("Snapshot, {trigger}"))));
        flags.extend(process.incidents.iter().map(|incident| flag(incident.time, &incident.text)));
    }
    for shed in &trace.health().shed {
        flags.push(Flag {
            time_ns: shed.at_ns,
            text: printable(&format!("The budget shed `{}`", shed.name)),
        });
    }
    flags
}
