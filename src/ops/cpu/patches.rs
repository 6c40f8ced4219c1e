//! The cells that each cell of a convolution's result is made from, or each cell of its input's gradient.

use super::Conv;
use super::matmul::Matrix;
use super::simd::*;
use crate::grid::unravel;
use crate::ops::ConvAxis;

/// Along one axis: some of the cells that are written, and what each reads.
#[derive(Clone)]
struct Links {
    cells: Vec<usize>,
    /// The kernel's tap that each read goes through.
    taps: Vec<usize>,
    /// `[cell, read]`.
    sources: Vec<Option<usize>>,
}

impl Links {
    fn forward(axis: ConvAxis, len: usize) -> Self {
        let (cells, taps): (Vec<_>, Vec<_>) = ((0..axis.output_len(len)).collect(), (0..axis.kernel).collect());
        let source = |cell: usize, tap: usize| {
            axis.source((cell * axis.stride + tap * axis.dilation) as isize - axis.reach(), len)
        };
        let sources = cells.iter().flat_map(|&cell| taps.iter().map(move |&tap| source(cell, tap))).collect();
        Self { cells, taps, sources }
    }

    /// The input cells of one phase of the stride are reached by the same taps, so no product has a gap.
    fn backward(axis: ConvAxis, len: usize, phase: usize) -> Self {
        let ConvAxis { kernel, stride, dilation, upsample, boundary } = axis;
        let centre =
            |cell: usize, (tap, copy)| (cell * upsample + copy) as isize + axis.reach() - (tap * dilation) as isize;
        let reads = (0..kernel).flat_map(|tap| (0..upsample).map(move |copy| (tap, copy)));
        let reads: Vec<(usize, usize)> = reads.filter(|&read| centre(phase, read) % stride as isize == 0).collect();
        let cells: Vec<usize> = (phase..len).step_by(stride).collect();
        let source = |cell, read| Some(boundary.cell(centre(cell, read), len * upsample)? / stride);
        let sources = cells.iter().flat_map(|&cell| reads.iter().map(move |&read| source(cell, read))).collect();
        Self { cells, taps: reads.iter().map(|&(tap, _)| tap).collect(), sources }
    }

    fn of(&self, index: usize) -> &[Option<usize>] {
        &self.sources[index * self.taps.len()..][..self.taps.len()]
    }
}

/// A matrix with a row for each cell that is written, which holds the channels of all the cells that it reads.
pub struct Patches {
    axes: [Links; 3],
    batch: usize,
    from: [usize; 3],
    to: [usize; 3],
    channels: usize,
}

impl Patches {
    pub fn forward(conv: &Conv) -> Self {
        let axes = [0, 1, 2].map(|dim| Links::forward(conv.axes[dim], conv.input_extent[dim]));
        Self { axes, batch: conv.batch, from: conv.input_extent, to: conv.output_extent, channels: conv.inputs }
    }

    /// From the output's gradient to the input's, for each phase of the strides.
    pub fn backward(conv: &Conv) -> impl Iterator<Item = Self> {
        let strides = conv.axes.map(|axis| axis.stride);
        (0..strides.iter().product()).map(move |phase| {
            let phase = unravel(phase, strides);
            let axes = [0, 1, 2].map(|dim| Links::backward(conv.axes[dim], conv.input_extent[dim], phase[dim]));
            Self { axes, batch: conv.batch, from: conv.output_extent, to: conv.input_extent, channels: conv.outputs }
        })
    }

    pub fn rows(&self) -> usize {
        self.axes.iter().fold(self.batch, |rows, axis| rows * axis.cells.len())
    }

    pub fn cols(&self) -> usize {
        self.axes.iter().fold(self.channels, |cols, axis| cols * axis.taps.len())
    }

    /// The tap of a `kernel` that each of a row's cells goes through.
    pub fn taps(&self, kernel: [usize; 3]) -> Vec<usize> {
        self.axes.iter().zip(kernel).fold(vec![0], |outer, (axis, len)| {
            outer.iter().flat_map(|outer| axis.taps.iter().map(move |tap| outer * len + tap)).collect()
        })
    }

    fn locate(&self, row: usize) -> (usize, [usize; 3]) {
        let counts = self.axes.each_ref().map(|axis| axis.cells.len());
        let per_sample: usize = counts.iter().product();
        (row / per_sample, unravel(row % per_sample, counts))
    }

    /// The index in the batch of the cell that a row is for.
    pub fn cell(&self, row: usize) -> usize {
        let (sample, place) = self.locate(row);
        (0..3).fold(sample, |cell, dim| cell * self.to[dim] + self.axes[dim].cells[place[dim]])
    }

    /// Copies `count` rows from `first` on. `scratch` has a vector to spare after them.
    pub fn gather<'m>(&self, field: &[f32], first: usize, count: usize, scratch: &'m mut [f32]) -> Matrix<'m> {
        let ([nx, ny, nz], channels, mut at) = (self.from, self.channels, 0);
        vectorised!(simd => for row in first..first + count {
            let (sample, [i, j, k]) = self.locate(row);
            for &x in self.axes[0].of(i) {
                for &y in self.axes[1].of(j) {
                    let line = x.zip(y).map(|(x, y)| ((sample * nx + x) * ny + y) * nz);
                    for &z in self.axes[2].of(k) {
                        let offset = line.zip(z).map_or(OUTSIDE, |(line, z)| (line + z) * channels);
                        // Whole vectors, whose surplus the next cell overwrites.
                        for start in starts(channels) {
                            load_or_zero(simd, field, offset + start).store_slice(&mut scratch[at + start..][..LANES]);
                        }
                        at += channels;
                    }
                }
            }
        });
        Matrix::new(scratch, count, self.cols())
    }
}
