//! Where each element of a matrix lies in memory. Layouts are compiled into the kernel.

use cubecl::prelude::*;

/// The distance of an index from 0: `index % period · inner + index / period · outer`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Steps {
    period: usize,
    inner: isize,
    outer: isize,
}

impl Steps {
    pub fn even(step: usize) -> Self {
        Self::nested(1, 0, step as isize)
    }

    pub fn nested(period: usize, inner: isize, outer: isize) -> Self {
        Self { period, inner, outer }
    }

    fn all_multiples_of(self, width: usize) -> bool {
        [self.inner, self.outer].iter().all(|step| step.unsigned_abs().is_multiple_of(width))
    }

    fn adjacent_in_runs_of(self, width: usize) -> bool {
        let nested = self.inner == 1 && [self.period, self.outer.unsigned_abs()].iter().all(|len| len.is_multiple_of(width));
        nested || self == Self::even(1)
    }
}

/// Along one axis, the cell `first + position · step + phase · phase_step + tap · tap_step`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reach {
    pub len: usize,
    pub periodic: bool,
    pub first: isize,
    pub positions: usize,
    pub step: isize,
    pub phases: usize,
    pub phase_step: isize,
    pub taps: usize,
    pub tap_step: isize,
}

impl Reach {
    /// The lowest and the highest cell, before the boundary is applied.
    fn span(self) -> (isize, isize) {
        let moves = [(self.positions, self.step), (self.phases, self.phase_step), (self.taps, self.tap_step)];
        let moves = moves.map(|(count, step)| (count as isize - 1) * step);
        moves.iter().fold((self.first, self.first), |(low, high), &far| (low + far.min(0), high + far.max(0)))
    }

    fn stays_inside(self) -> bool {
        self.span().0 >= 0 && self.span().1 < self.len as isize
    }

    /// `first`, moved on by whole periods until no cell is negative.
    fn origin(self) -> isize {
        let behind = if self.periodic { (-self.span().0).max(0) as usize } else { 0 };
        self.first + behind.next_multiple_of(self.len) as isize
    }

    fn is_plain(self) -> bool {
        self.stays_inside() && (self.positions, self.step, self.phases, self.taps) == (self.len, 1, 1, 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Layout {
    /// The steps of the batch, the rows and the columns.
    Strided([Steps; 3]),
    /// A field, with a batch of phases, a row for each sample and position, and a column for each tap and channel.
    Cells([Reach; 3], usize),
}

impl Layout {
    /// Row after row, and matrix after matrix.
    pub fn dense(rows: usize, cols: usize) -> Self {
        Self::Strided([rows * cols, cols, 1].map(Steps::even))
    }

    pub fn cells(axes: [Reach; 3], channels: usize) -> Self {
        if axes.iter().all(|axis| axis.is_plain()) { Self::dense(0, channels) } else { Self::Cells(axes, channels) }
    }

    /// Whether each run of `width` columns is one aligned vector.
    pub(super) fn has_vectors_of(self, width: usize) -> bool {
        match self {
            Self::Strided([batch, rows, cols]) => {
                batch.all_multiples_of(width) && rows.all_multiples_of(width) && cols.adjacent_in_runs_of(width)
            }
            Self::Cells(_, channels) => channels.is_multiple_of(width),
        }
    }
}

#[cube]
fn distance(index: usize, #[comptime] steps: Steps) -> i32 {
    let (inner, outer) = comptime!((steps.inner as i32, steps.outer as i32));
    (index % steps.period) as i32 * inner + (index / steps.period) as i32 * outer
}

/// An element's index in the buffer, and whether it has one: past a wall it has not.
#[cube]
pub fn locate(start: usize, batch: usize, row: usize, col: usize, #[comptime] layout: Layout) -> (usize, bool) {
    let mut index = start;
    let mut inside = true;
    match layout {
        Layout::Strided(steps) => {
            let (batches, rows, cols) = comptime!((steps[0], steps[1], steps[2]));
            index = (index as i32 + distance(batch, batches) + distance(row, rows) + distance(col, cols)) as usize;
        }
        Layout::Cells(axes, channels) => {
            let mut cell = row / comptime!(axes.iter().map(|axis| axis.positions).product::<usize>());
            #[unroll]
            for which in 0..3usize {
                let axis = comptime!(axes[which]);
                let later = comptime!(axes[which + 1..].iter().fold((1, 1, channels), |(positions, phases, taps), axis| {
                    (positions * axis.positions, phases * axis.phases, taps * axis.taps)
                }));
                let (positions, phases, taps) = comptime!(later);
                let place = comptime!(axis.origin() as i32)
                    + (row / positions % axis.positions) as i32 * comptime!(axis.step as i32)
                    + (batch / phases % axis.phases) as i32 * comptime!(axis.phase_step as i32)
                    + (col / taps % axis.taps) as i32 * comptime!(axis.tap_step as i32);
                let mut place = place as usize;
                if comptime!(axis.periodic && !axis.stays_inside()) {
                    place %= axis.len;
                } else if comptime!(!axis.stays_inside()) {
                    inside &= place < axis.len;
                }
                cell = cell * axis.len + place;
            }
            index += cell * channels + col % channels;
        }
    }
    (index, inside)
}
