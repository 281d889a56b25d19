//! What one track shows of a stretch of time: wide calls one by one, and runs of narrow ones.

use std::ops::Range;

use rayon::prelude::*;
use serde::Serialize;

use super::grid::{Bar, Cell, Grid};
use super::tiles::{BINS_PER_TILE, Source, ThreadIndex, Tile};
use crate::Error;

/// A call is drawn by itself if it is this many bins wide.
const LEAST_WIDTH: f64 = 1.0;
/// Runs have one of so many densities.
const SHADES: f32 = 4.0;

/// Its fields are tuples, as there are many of each.
#[derive(Default, Serialize)]
pub struct Slices {
    pub track: usize,
    /// The row, the start, the end, the function, and whether the call is whole.
    bars: Vec<(u16, u64, u64, u32, bool)>,
    /// The row, the first bin, the number of bins, the function with most of their time, and a shade from 1 to 4.
    runs: Vec<(usize, usize, usize, u32, u8)>,
    /// The bin, the most severe level, and the number of messages.
    pub messages: Vec<(usize, u8, u32)>,
    /// The bin, and a counter's least, greatest and last value in it. Bin -1 has the value from before.
    pub values: Vec<(isize, f64, f64, f64)>,
}

/// Collects the slices of one track.
pub struct Canvas {
    time_ns: Range<f64>,
    /// The last row that is shown.
    last_row: usize,
    pub grid: Grid,
    bars: Vec<Bar>,
}

impl Canvas {
    pub fn new(time_ns: Range<f64>, bins: usize, last_row: usize) -> Self {
        Self { grid: Grid::new(time_ns.clone(), bins), time_ns, last_row, bars: Vec::new() }
    }

    fn overlaps(&self, start_ns: u64, end_ns: u64) -> bool {
        end_ns as f64 >= self.time_ns.start && (start_ns as f64) < self.time_ns.end
    }

    #[inline]
    fn add(&mut self, bar: Bar) {
        if self.grid.width(bar.end_ns - bar.start_ns) >= LEAST_WIDTH {
            self.bars.push(bar);
        } else {
            self.grid.paint_bar(bar);
        }
    }

    /// Those of `bars`, which are in order and apart, that are in view.
    fn in_view<'a>(&self, bars: &'a [Bar]) -> &'a [Bar] {
        let bars = &bars[bars.partition_point(|bar| (bar.end_ns as f64) < self.time_ns.start)..];
        &bars[..bars.partition_point(|bar| (bar.start_ns as f64) < self.time_ns.end)]
    }

    /// Adds the futures in `lanes`. Those that have no row of their own share the last.
    pub fn add_lanes(&mut self, lanes: &[Vec<Bar>]) {
        let is_shared = lanes.len() > self.last_row;
        for (row, lane) in (1..).zip(lanes) {
            for &bar in self.in_view(lane) {
                if is_shared && row >= self.last_row {
                    self.grid.paint_bar(Bar { row: self.last_row as u16, ..bar });
                } else {
                    self.add(Bar { row: row as u16, ..bar });
                }
            }
        }
    }

    fn add_cells(&mut self, tile: &Tile) {
        let (start_ns, end_ns) = (tile.time_ns.start as f64, tile.time_ns.end as f64 + 1.0);
        let is_narrow = self.grid.width(tile.time_ns.end - tile.time_ns.start) <= 1.0;
        for (row, cells) in tile.cells.chunks(BINS_PER_TILE + 1).take(self.last_row + 1).enumerate()
        {
            let cells = if is_narrow { &cells[..1] } else { &cells[1..] };
            let step_ns = (end_ns - start_ns) / cells.len() as f64;
            for (bin, cell) in cells.iter().enumerate() {
                if let Some((function, density)) = cell.get() {
                    let from_ns = start_ns + bin as f64 * step_ns;
                    self.grid.paint(row, from_ns..from_ns + step_ns, function, density);
                }
            }
        }
    }

    /// Adds a thread's calls. Unless it `may_read` the trace, wide tiles are blurred.
    pub fn add_thread(
        &mut self,
        source: Source,
        index: &ThreadIndex,
        may_read: bool,
    ) -> Result<(), Error> {
        for row in index.rows.iter().take(self.last_row + 1) {
            self.in_view(row).iter().for_each(|&bar| self.add(bar));
        }
        let first =
            index.tiles.partition_point(|tile| (tile.time_ns.end as f64) < self.time_ns.start);
        let mut wide = Vec::new();
        for tile in &index.tiles[first..] {
            if !self.overlaps(tile.time_ns.start, tile.time_ns.end) {
                break;
            } else if may_read
                && self.grid.width(tile.time_ns.end - tile.time_ns.start) > BINS_PER_TILE as f64
            {
                wide.push(tile);
            } else {
                self.add_cells(tile);
            }
        }
        let read = |tile: &Tile| {
            let mut bars = Vec::new();
            source.read(tile, |bar, is_in_index| {
                if !is_in_index
                    && usize::from(bar.row) <= self.last_row
                    && self.overlaps(bar.start_ns, bar.end_ns)
                {
                    bars.push(bar);
                }
            })?;
            Ok(bars)
        };
        let all: Vec<Vec<Bar>> = wide.into_par_iter().map(read).collect::<Result<_, Error>>()?;
        all.into_iter().flatten().for_each(|bar| self.add(bar));
        Ok(())
    }

    /// The grid, with the wide calls painted into it too.
    pub fn into_grid(mut self) -> Grid {
        self.bars.into_iter().for_each(|bar| self.grid.paint_bar(bar));
        self.grid
    }

    pub fn finish(self, track: usize) -> Slices {
        let mut runs = Vec::new();
        for (row, cells) in self.grid.rows().enumerate() {
            let look = |cell: &Cell| (cell.function, (cell.density.min(1.0) * SHADES).ceil() as u8);
            let mut bin = 0;
            for run in cells.chunk_by(|cell, next| look(cell) == look(next)) {
                let (function, shade) = look(&run[0]);
                runs.extend((shade > 0).then_some((row, bin, run.len(), function, shade)));
                bin += run.len();
            }
        }
        let bar = |it: &Bar| (it.row, it.start_ns, it.end_ns, it.function, it.is_whole);
        Slices { track, bars: self.bars.iter().map(bar).collect(), runs, ..Slices::default() }
    }
}
