//! One thread's calls at any scale.
//!
//! A thread is cut into *tiles* of one or a few blocks. Each block lists the open calls, so a tile can be read by
//! itself. The index keeps a tile's long calls exactly, and sums up the rest in a small grid. A view reads a tile
//! again only if that is wider than its grid can serve, so it reads a few dozen however long the trace is.

use std::cmp::Reverse;
use std::ops::Range;

use luge_format::Ticks;
use luge_format::switches;
use rayon::prelude::*;

use super::grid::{Bar, Grid, MOST_ROWS, PackedCell, STATE_ROW, State};
use crate::replay::{Call, Chunk, EndedFuture, Ending, Entry, Pass, Visitor, off_cpu};
use crate::trace::{Names, Process, Thread};
use crate::{Error, Trace};

pub const BINS_PER_TILE: usize = 16;
/// The index keeps a call exactly if it takes one part in this many of its tile.
const LONG_SHARE: u64 = 4;
/// A thread takes a while to open its log of context switches.
const LEAST_GAP_IN_SWITCHES_NS: u64 = 20_000_000;
/// The sequence number of a thread's first block.
const FIRST_SEQUENCE: u64 = 1;

/// How finely a trace is indexed, so that the index of any trace fits in memory.
#[derive(Clone, Copy)]
pub struct Coarseness {
    pub blocks_per_tile: usize,
    /// A tile keeps only so many of its longest futures.
    pub futures_per_tile: usize,
}

pub struct Tile {
    blocks: Range<usize>,
    pub time_ns: Range<u64>,
    /// Whether the next tile goes on where this one ends.
    is_continued: bool,
    /// See [`Grid::pack`].
    pub cells: Box<[PackedCell]>,
}

/// What the index keeps of one thread.
#[derive(Default)]
pub struct ThreadIndex {
    pub tiles: Vec<Tile>,
    /// The long calls of each row, in order.
    pub rows: Vec<Vec<Bar>>,
    /// The stretches whose blocks are missing.
    pub gaps: Vec<[u64; 2]>,
    /// The futures that ended on this thread, which are taken out for tracks of their own.
    pub futures: Vec<Bar>,
    pub omitted_futures: u64,
    /// Since when the trace has all of the thread's context switches, if it lacks earlier ones.
    pub switches_since_ns: Option<u64>,
}

/// Shows `take` the bars of one tile, each with whether the index keeps it exactly.
struct TileReader<'a, F> {
    trace: &'a Trace,
    process: &'a Process,
    tile: &'a Tile,
    has_switches: bool,
    take: F,
    futures: Vec<Bar>,
}

impl<F: FnMut(Bar, bool)> TileReader<'_, F> {
    #[inline]
    fn add(&mut self, time: Range<Ticks>, function: u32, row: u16, is_whole: bool) {
        let (start_ns, end_ns) = (self.process.time_ns(time.start), self.process.time_ns(time.end));
        let (tile, end_ns) = (&self.tile.time_ns, end_ns.max(start_ns));
        let is_long = end_ns - start_ns > (tile.end - tile.start) / LONG_SHARE;
        let is_kept = is_long || !is_whole || start_ns < tile.start || end_ns > tile.end;
        (self.take)(Bar { start_ns, end_ns, function, row, is_whole }, is_kept);
    }
}

impl<F: FnMut(Bar, bool)> Visitor for TileReader<'_, F> {
    /// The call's row, or its caller's if it is not drawn, and whether it is.
    type CallState = (u16, bool);
    const WANTS_SELF_TIME: bool = false;

    #[inline]
    fn enter(&mut self, entry: &Entry, caller: Option<(u16, bool)>) -> (u16, bool) {
        let above = caller.map_or(STATE_ROW, |(row, _)| row);
        let is_drawn = usize::from(above) < MOST_ROWS
            && self.trace.filter.takes_function(entry.symbol.function);
        (above + u16::from(is_drawn), is_drawn)
    }

    #[inline]
    fn leave(&mut self, call: &Call, (row, is_drawn): (u16, bool)) {
        let goes_on = call.ending == Ending::Interrupted && self.tile.is_continued;
        if is_drawn && !goes_on {
            let function = call.symbol.function;
            let is_whole = call.ending == Ending::Finished && !call.is_guessed && !call.is_late;
            self.add(
                call.start..call.end,
                function as u32,
                row,
                is_whole && function != Names::OUTER,
            );
        }
    }

    fn wait(&mut self, _: (u16, bool), stretch: Range<Ticks>) {
        if !self.has_switches {
            self.add(stretch, State::Unknown as u32, STATE_ROW, true);
        }
    }

    fn future_ended(&mut self, future: &EndedFuture) {
        let (start_ns, end_ns) =
            (self.process.time_ns(future.id.born), self.process.time_ns(future.end));
        if self.trace.filter.takes_function(future.symbol.function) {
            let function = future.symbol.function as u32;
            self.futures.push(Bar {
                start_ns,
                end_ns: end_ns.max(start_ns),
                function,
                row: 1,
                is_whole: true,
            });
        }
    }
}

/// One thread of a trace.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub trace: &'a Trace,
    pub process: &'a Process,
    pub thread: &'a Thread,
}

/// What one tile gives the index.
#[derive(Default)]
struct Indexed {
    bars: Vec<Bar>,
    futures: Vec<Bar>,
    omitted_futures: u64,
}

impl Source<'_> {
    /// Shows `take` each bar of `tile`, with whether the index keeps that exactly. Returns the tile's futures, and
    /// its last moment.
    pub fn read(self, tile: &Tile, take: impl FnMut(Bar, bool)) -> Result<(Vec<Bar>, u64), Error> {
        let Self { trace, process, thread } = self;
        let has_switches = !thread.switches.is_empty();
        let mut reader =
            TileReader { trace, process, tile, has_switches, take, futures: Vec::new() };
        let last = Pass::silent(trace).every_call(
            process,
            Chunk::new(thread, tile.blocks.clone()),
            &mut reader,
        )?;
        Ok((reader.futures, process.time_ns(last)))
    }

    /// The thread's tiles, which have no cells yet.
    fn cut_into_tiles(self, blocks_per_tile: usize) -> Vec<Tile> {
        let (blocks, mut tiles, mut first) = (&self.thread.blocks, Vec::new(), 0);
        for end in 1..=blocks.len() {
            let next = blocks.get(end);
            let is_continued =
                next.is_some_and(|it| it.sequence == blocks[end - 1].sequence.wrapping_add(1));
            if !is_continued
                || (end - first >= blocks_per_tile && next.is_some_and(|it| it.lists_all))
            {
                let earliest_ns = tiles.last().map_or(0, |last: &Tile| last.time_ns.end);
                let start_ns = self.process.time_ns(blocks[first].time).max(earliest_ns);
                let end_ns = self.process.time_ns(next.map_or(self.process.end, |it| it.time));
                let (time_ns, cells) = (start_ns..end_ns.max(start_ns), Box::default());
                tiles.push(Tile { blocks: first..end, time_ns, is_continued, cells });
                first = end;
            }
        }
        tiles
    }

    fn index_tile(self, tile: &mut Tile, futures_per_tile: usize) -> Result<Indexed, Error> {
        if !tile.is_continued {
            // The thread may have ended long before the next block, or the process.
            let mut end_ns = tile.time_ns.start;
            let (_, last_ns) = self.read(tile, |bar, _| end_ns = end_ns.max(bar.end_ns))?;
            tile.time_ns.end = tile.time_ns.end.min(end_ns.max(last_ns));
        }
        let mut grid =
            Grid::new(tile.time_ns.start as f64..tile.time_ns.end as f64 + 1.0, BINS_PER_TILE);
        let mut bars = Vec::new();
        let (mut futures, _) =
            self.read(
                tile,
                |bar, is_kept| if is_kept { bars.push(bar) } else { grid.paint_bar(bar) },
            )?;
        tile.cells = grid.pack();
        let omitted_futures = futures.len().saturating_sub(futures_per_tile) as u64;
        futures.sort_unstable_by_key(|future| Reverse(future.end_ns - future.start_ns));
        futures.truncate(futures_per_tile);
        futures.shrink_to_fit();
        bars.shrink_to_fit();
        Ok(Indexed { bars, futures, omitted_futures })
    }

    pub fn index(self, coarseness: Coarseness) -> Result<ThreadIndex, Error> {
        let mut index = ThreadIndex {
            tiles: self.cut_into_tiles(coarseness.blocks_per_tile),
            ..Default::default()
        };
        let each = index
            .tiles
            .par_iter_mut()
            .map(|tile| self.index_tile(tile, coarseness.futures_per_tile));
        let mut add = |bar: Bar| {
            index.rows.resize(index.rows.len().max(usize::from(bar.row) + 1), Vec::new());
            index.rows[usize::from(bar.row)].push(bar);
        };
        for indexed in each.collect::<Result<Vec<_>, _>>()? {
            indexed.bars.into_iter().for_each(&mut add);
            index.futures.extend(indexed.futures);
            index.omitted_futures += indexed.omitted_futures;
        }
        let mut known_ns = index.tiles.first().map_or(u64::MAX, |tile| tile.time_ns.start);
        off_cpu::stretches(self.trace, self.process, self.thread, |time, state| {
            let [start_ns, end_ns] =
                [time.start, time.end.max(time.start)].map(|it| self.process.time_ns(it));
            if start_ns > known_ns.saturating_add(LEAST_GAP_IN_SWITCHES_NS) {
                index.switches_since_ns = Some(start_ns);
            }
            known_ns = known_ns.max(end_ns);
            let function = match state {
                switches::State::Running => return Ok(()),
                switches::State::Waiting => State::Waiting,
                switches::State::Preempted => State::Preempted,
            };
            add(Bar {
                start_ns,
                end_ns,
                function: function as u32,
                row: STATE_ROW,
                is_whole: true,
            });
            Ok(())
        })?;
        for row in &mut index.rows {
            // A call that outlasts a gap is told of on either side.
            row.sort_unstable_by_key(|bar| (bar.start_ns, Reverse(bar.end_ns)));
            row.dedup_by(|later, earlier| !later.is_whole && later.start_ns == earlier.start_ns);
            row.shrink_to_fit();
        }
        index.gaps = self.gaps(&index.tiles);
        Ok(index)
    }

    fn gaps(self, tiles: &[Tile]) -> Vec<[u64; 2]> {
        let lacks_start =
            self.thread.blocks.first().is_some_and(|block| block.sequence > FIRST_SEQUENCE);
        let start_ns = self.process.time_ns(self.process.start());
        let at_start =
            tiles.first().filter(|_| lacks_start).map(|tile| [start_ns, tile.time_ns.start]);
        let broken = tiles.windows(2).filter(|pair| !pair[0].is_continued);
        at_start
            .into_iter()
            .chain(broken.map(|pair| [pair[0].time_ns.end, pair[1].time_ns.start]))
            .collect()
    }
}

impl ThreadIndex {
    /// How many rows of calls the thread has.
    pub fn depth(&self) -> usize {
        let of_tiles = self.tiles.iter().map(|tile| tile.cells.len() / (BINS_PER_TILE + 1));
        of_tiles.fold(self.rows.len(), usize::max).saturating_sub(1)
    }
}
