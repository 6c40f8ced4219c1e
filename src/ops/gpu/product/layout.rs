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

    fn over(self, width: usize) -> Option<Self> {
        let divide = |step: isize| (step % width as isize == 0).then_some(step / width as isize);
        Some(Self::nested(self.period, divide(self.inner)?, divide(self.outer)?))
    }

    fn in_runs_of(self, width: usize) -> Option<Self> {
        let whole = self.inner == 1 && self.period.is_multiple_of(width) && self.outer % width as isize == 0;
        let runs = whole.then(|| Self::nested(self.period / width, 1, self.outer / width as isize));
        runs.or((self == Self::even(1)).then_some(self))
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

    /// The same matrix with a vector of `width` as its element, if each run of that many columns is an aligned one.
    pub(super) fn in_vectors(self, width: usize) -> Option<Self> {
        match self {
            _ if width == 1 => Some(self),
            Self::Strided([batch, rows, cols]) => {
                Some(Self::Strided([batch.over(width)?, rows.over(width)?, cols.in_runs_of(width)?]))
            }
            Self::Cells(axes, channels) => {
                channels.is_multiple_of(width).then_some(Self::Cells(axes, channels / width))
            }
        }
    }

    /// Whether a multiple of `len` rows, or columns, and fewer than `len` more move an element independently.
    pub(super) fn splits_at(self, len: usize, cols: bool) -> bool {
        let periods = match self {
            Self::Strided(steps) => vec![steps[1 + usize::from(cols)].period],
            Self::Cells(axes, channels) if cols => {
                (0..=3).map(|first| channels * product(&axes[first..], |axis| axis.taps)).collect()
            }
            Self::Cells(axes, _) => (0..3).map(|first| product(&axes[first..], |axis| axis.positions)).collect(),
        };
        periods.iter().all(|period| period.is_multiple_of(len) || len.is_multiple_of(*period))
    }
}

pub fn product(axes: &[Reach], count: fn(&Reach) -> usize) -> usize {
    axes.iter().map(count).product()
}

/// Part of an element's row and column.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Corner {
    pub row: usize,
    pub col: usize,
}

#[cube]
fn distance(index: usize, #[comptime] steps: Steps) -> i32 {
    let (inner, outer) = comptime!((steps.inner as i32, steps.outer as i32));
    (index % steps.period) as i32 * inner + (index / steps.period) as i32 * outer
}

/// Cells along one axis.
#[cube]
fn travel(corner: Corner, #[comptime] axes: [Reach; 3], #[comptime] which: usize, #[comptime] channels: usize) -> i32 {
    let axis = comptime!(axes[which]);
    let (rows, cols) = comptime!((
        product(&axes[which + 1..], |axis| axis.positions),
        channels * product(&axes[which + 1..], |axis| axis.taps)
    ));
    (corner.row / rows % axis.positions) as i32 * comptime!(axis.step as i32)
        + (corner.col / cols % axis.taps) as i32 * comptime!(axis.tap_step as i32)
}

/// The index in the buffer of the element at `fixed + moving`, and whether it has one: past a wall it has not.
///
/// The two are taken apart, so that a loop over `moving` redoes only a few additions for each element.
/// They must split as `Layout::splits_at` says.
#[cube]
pub fn locate(start: usize, batch: usize, fixed: Corner, moving: Corner, #[comptime] layout: Layout) -> (usize, bool) {
    let mut base = start as i32;
    let mut shift = 0i32;
    let mut inside = true;
    match layout {
        Layout::Strided(steps) => {
            let (batches, rows, cols) = comptime!((steps[0], steps[1], steps[2]));
            base += distance(batch, batches) + distance(fixed.row, rows) + distance(fixed.col, cols);
            shift += distance(moving.row, rows) + distance(moving.col, cols);
        }
        Layout::Cells(axes, channels) => {
            let (positions, sample_len) =
                comptime!((product(&axes, |axis| axis.positions), channels * product(&axes, |axis| axis.len)));
            base += (fixed.row / positions * sample_len + fixed.col % channels) as i32;
            shift += (moving.row / positions * sample_len + moving.col % channels) as i32;
            let mut wrapped = 0i32;
            #[unroll]
            for which in 0..3usize {
                let axis = comptime!(axes[which]);
                let stride = comptime!((channels * product(&axes[which + 1..], |axis| axis.len)) as i32);
                let phase = batch / comptime!(product(&axes[which + 1..], |axis| axis.phases)) % axis.phases;
                let first = comptime!(axis.origin() as i32)
                    + phase as i32 * comptime!(axis.phase_step as i32)
                    + travel(fixed, axes, which, channels);
                let further = travel(moving, axes, which, channels);
                if comptime!(axis.periodic && !axis.stays_inside()) {
                    wrapped += ((first + further) as usize % axis.len) as i32 * stride;
                } else {
                    base += first * stride;
                    shift += further * stride;
                    if comptime!(!axis.stays_inside()) {
                        inside &= ((first + further) as usize) < axis.len;
                    }
                }
            }
            shift += wrapped;
        }
    }
    ((base + shift) as usize, inside)
}
