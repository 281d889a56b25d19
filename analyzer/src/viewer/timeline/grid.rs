//! Sums up calls that are too narrow to draw one by one.

use std::ops::Range;

/// A call, a future or a stretch off the processor.
#[derive(Clone, Copy)]
pub struct Bar {
    pub start_ns: u64,
    pub end_ns: u64,
    /// The index of the function. In the [row of states](STATE_ROW), a [`State`].
    pub function: u32,
    pub row: u16,
    /// Whether the trace has the whole of it.
    pub is_whole: bool,
}

/// The row that shows when a thread was off its processor. Calls follow, outermost first.
pub const STATE_ROW: u16 = 0;
/// Calls that nest deeper are not drawn.
pub const MOST_ROWS: usize = 200;

/// Why a thread was off its processor.
#[derive(Clone, Copy)]
pub enum State {
    /// The trace has no context switches, so it knows neither why nor exactly when.
    Unknown,
    Waiting,
    Preempted,
}

/// What one row holds during one bin.
#[derive(Clone, Copy, Default)]
pub struct Cell {
    /// The share of the bin that calls fill.
    pub density: f32,
    /// The function that has most of that, if any one has.
    pub function: u32,
    /// How far that function is ahead of all others together.
    lead: f32,
}

/// A [`Cell`] in four bytes. It is zero if the cell is empty.
#[derive(Clone, Copy)]
pub struct PackedCell(u32);

impl Cell {
    #[inline]
    fn add(&mut self, function: u32, density: f32) {
        // However short a call is, it leaves a mark.
        let density = density.max(f32::EPSILON);
        self.density += density;
        self.lead += if function == self.function { density } else { -density };
        if self.lead < 0.0 {
            (self.function, self.lead) = (function, -self.lead);
        }
    }

    fn pack(self) -> PackedCell {
        let density = (self.density.min(1.0) * 255.0).ceil() as u32;
        PackedCell(if density == 0 { 0 } else { self.function << 8 | density })
    }
}

impl PackedCell {
    /// The function and the density, unless the cell is empty.
    #[inline]
    pub fn get(self) -> Option<(u32, f32)> {
        (self.0 != 0).then(|| (self.0 >> 8, f32::from(self.0 as u8) / 255.0))
    }
}

/// Rows of cells over a stretch of time.
pub struct Grid {
    start_ns: f64,
    bins_per_ns: f64,
    bins: usize,
    /// One row after another.
    cells: Vec<Cell>,
}

impl Grid {
    pub fn new(time_ns: Range<f64>, bins: usize) -> Self {
        let bins_per_ns = bins as f64 / (time_ns.end - time_ns.start).max(1.0);
        Self { start_ns: time_ns.start, bins_per_ns, bins, cells: Vec::new() }
    }

    /// How many bins a stretch of `ns` takes.
    #[inline]
    pub fn width(&self, ns: u64) -> f64 {
        ns as f64 * self.bins_per_ns
    }

    /// The bin of a moment, which may lie outside the grid.
    #[inline]
    pub fn position(&self, ns: f64) -> f64 {
        (ns - self.start_ns) * self.bins_per_ns
    }

    /// Adds calls of `function` that fill that share of the time.
    #[inline]
    pub fn paint(&mut self, row: usize, time_ns: Range<f64>, function: u32, density: f32) {
        let (from, to) = (self.position(time_ns.start), self.position(time_ns.end));
        if to < 0.0 || from >= self.bins as f64 {
            return;
        }
        if self.cells.len() < (row + 1) * self.bins {
            self.cells.resize((row + 1) * self.bins, Cell::default());
        }
        let (cells, mut bin) = (&mut self.cells[row * self.bins..][..self.bins], from as usize);
        while let Some(cell) = cells.get_mut(bin) {
            let (start, end) = (from.max(bin as f64), to.min(bin as f64 + 1.0));
            cell.add(function, (end - start) as f32 * density);
            if to <= end {
                break;
            }
            bin += 1;
        }
    }

    #[inline]
    pub fn paint_bar(&mut self, bar: Bar) {
        self.paint(bar.row.into(), bar.start_ns as f64..bar.end_ns as f64, bar.function, 1.0);
    }

    pub fn rows(&self) -> impl Iterator<Item = &[Cell]> {
        self.cells.chunks(self.bins)
    }

    /// For each row, a cell for the grid's whole time and then its own cells.
    pub fn pack(&self) -> Box<[PackedCell]> {
        let mut packed = Vec::with_capacity(self.cells.len() + self.cells.len() / self.bins);
        for row in self.rows() {
            let mut whole = Cell::default();
            for cell in row.iter().filter(|cell| cell.density > 0.0) {
                whole.add(cell.function, cell.density / self.bins as f32);
            }
            packed.extend([&whole].into_iter().chain(row).map(|cell| cell.pack()));
        }
        packed.into()
    }
}
