//! Into the transformed domain and back.

use std::ops::Range;

use rayon::prelude::*;

use super::tiling::{Cells, REPEATED};
use super::transform::{Line, Output, Transformer, Weight, WeightTransposed};
use crate::ops::cpu::buffer::Interleaved;
use crate::ops::cpu::matmul::{Matrix, Panels};
use crate::ops::cpu::simd::*;
use crate::ops::cpu::{Buffer, Conv};

/// Rows of the weights that are transformed together.
const WEIGHT_ROWS: usize = 32;

/// Values in a transformed tile, for each channel.
pub fn points(conv: &Conv) -> usize {
    if conv.axes[0].kernel == 3 { 216 } else { 36 }
}

/// One matrix per point. The long strides have a spare cache line, so that their steps fall in different cache sets.
pub struct PointMatrices {
    values: Buffer,
    rows: usize,
    cols: usize,
    point_stride: usize,
    row_stride: usize,
}

impl PointMatrices {
    pub fn matrix(&self, point: usize) -> Matrix<'_> {
        Matrix::strided(&self.values[point * self.point_stride..], self.rows, self.cols, self.row_stride)
    }

    pub fn panels(&self, point: usize) -> Panels<'_> {
        let Self { cols, row_stride, .. } = *self;
        Panels { values: &self.values[point * self.point_stride..], cols, row_stride, panel_stride: LANES }
    }

    /// Each point's matrix, of those that `by_point` made, with its rows' stride.
    pub fn points(&mut self) -> impl IndexedParallelIterator<Item = (&mut [f32], usize)> {
        let row_stride = self.row_stride;
        self.values.par_chunks_mut(self.point_stride).map(move |values| (values, row_stride))
    }
}

/// Where transformed-back tiles go, and what is added on the way.
pub struct Finish<'a> {
    pub cells: &'a Cells,
    pub field: Interleaved<'a>,
    pub bias: &'a [f32],
    pub addend: Option<&'a [f32]>,
}

#[derive(Clone, Copy)]
pub struct Stages {
    taps: usize,
    points: usize,
    /// The threads that share each stage.
    team: usize,
}

#[inline(always)]
fn whole<S: Simd>(simd: S, values: &[f32], start: usize) -> Vector<S> {
    Vector::from_slice(simd, &values[start..start + LANES])
}

impl Stages {
    pub fn new(conv: &Conv, team: usize) -> Self {
        Self { taps: conv.taps(), points: points(conv), team }
    }

    /// Cuts `items` no finer than the team needs.
    pub fn share<I: IndexedParallelIterator>(self, items: I) -> impl IndexedParallelIterator<Item = I::Item> {
        let least = items.len() / (2 * self.team - 1);
        items.with_min_len(least.max(1))
    }

    fn transformer(self) -> Transformer {
        Transformer::new(self.points == 216)
    }

    /// Room for `[point, row, col]`.
    pub fn by_point(self, rows: usize, cols: usize) -> PointMatrices {
        let row_stride = cols.next_multiple_of(LANES);
        let point_stride = rows * row_stride + LANES;
        PointMatrices { values: Buffer::dirty(self.points * point_stride), rows, cols, point_stride, row_stride }
    }

    /// The transformed weights as `[panel, point, row, lane]`, with a spare row.
    pub fn weights<'w>(self, tap: impl Fn(usize) -> Matrix<'w> + Sync) -> Buffer {
        let (rows, cols) = tap(0).shape();
        let (point_stride, blocks, panels) = ((rows + 1) * LANES, rows.div_ceil(WEIGHT_ROWS), cols.div_ceil(LANES));
        let (mut values, tap_stride) = (Buffer::dirty(panels * self.points * point_stride), (WEIGHT_ROWS + 1) * LANES);
        let shared = Interleaved::new(&mut values);
        (0..panels * blocks).into_par_iter().for_each_init(
            || (self.transformer(), Buffer::dirty(self.taps * tap_stride)),
            |(transformer, taps), task| {
                let (panel, first) = (task / blocks, task % blocks * WEIGHT_ROWS);
                let count = WEIGHT_ROWS.min(rows - first);
                for (index, packed) in taps.chunks_exact_mut(tap_stride).enumerate() {
                    tap(index).rows(first, count).pack_panel(panel * LANES, &mut packed[..count * LANES]);
                }
                let (taps, origin) = (&**taps, panel * self.points * point_stride + first * LANES);
                vectorised!(simd => for row in starts(count * LANES) {
                    transformer.apply(simd, Weight,
                        #[inline(always)] |tap| whole(simd, taps, tap * tap_stride + row),
                        // SAFETY: no other task has these rows of this panel.
                        #[inline(always)] |point, vector| vector.store_slice(unsafe { shared.part(origin + point * point_stride + row, LANES) }));
                });
            },
        );
        values
    }

    /// Some columns of one point of `weights` with this many rows.
    pub fn weight_panels<'w>(self, weights: &'w [f32], rows: usize, point: usize, cols: &Range<usize>) -> Panels<'w> {
        let point_stride = (rows + 1) * LANES;
        let values = &weights[(cols.start / LANES * self.points + point) * point_stride..];
        Panels { values, cols: cols.len(), row_stride: LANES, panel_stride: self.points * point_stride }
    }

    /// Some channels of a field's transformed tiles, as `[tile, point, channel]`.
    pub fn gather<L: Line<IN, 6>, const IN: usize>(
        self,
        line: L,
        field: &[f32],
        channels: Range<usize>,
        cells: &Cells,
        batch: Range<usize>,
    ) -> PointMatrices {
        let (cols, point_stride) = (channels.len(), channels.len().next_multiple_of(LANES));
        let (row_stride, field) = (self.points * point_stride + LANES, &field[channels.start..]);
        let mut values = Buffer::dirty(batch.len() * row_stride);
        self.share(values.par_chunks_exact_mut(row_stride).zip(batch.clone())).for_each_init(
            || (self.transformer(), [0; 216]),
            |(transformer, offsets), (values, tile)| {
                cells.offsets(tile, offsets);
                // The lanes past the last channel hold the next cell's values, which no product uses.
                vectorised!(simd => for start in starts(cols) {
                    transformer.apply(simd, line,
                        #[inline(always)] |cell| load_or_zero(simd, field, offsets[cell] + start),
                        #[inline(always)] |point, vector| vector.store_slice(&mut values[point * point_stride + start..][..LANES]));
                });
            },
        );
        PointMatrices { values, rows: batch.len(), cols, point_stride, row_stride }
    }

    /// Transforms `products` back into their tiles' cells, from channel `first` on.
    ///
    /// # Safety
    /// No other thread may be given any of the same channels of the same tiles.
    pub unsafe fn scatter(self, products: &PointMatrices, finish: &Finish, first: usize, batch: Range<usize>) {
        let PointMatrices { cols, point_stride, row_stride, .. } = *products;
        let Finish { cells, ref field, bias, addend } = *finish;
        self.share(batch.into_par_iter().enumerate()).for_each_init(
            || (self.transformer(), [0; 216]),
            |(transformer, offsets), (row, tile)| {
                cells.offsets(tile, offsets);
                let products = &products.values[row * row_stride..];
                vectorised!(simd => for start in starts(cols) {
                    let bias = load_or_zero(simd, bias, first + start);
                    transformer.apply(simd, Output,
                        #[inline(always)] |point| whole(simd, products, point * point_stride + start),
                        #[inline(always)] |cell, vector| if offsets[cell] < OUTSIDE {
                            let offset = offsets[cell] % REPEATED + first;
                            // SAFETY: a cell is in the core of one tile only, and the caller has these channels of it.
                            let target = unsafe { field.part(offset, cols) };
                            let base = match offsets[cell] >= REPEATED {
                                true => load(simd, target, start),
                                false => plus(simd, bias, addend, offset + start),
                            };
                            store(vector + base, target, start);
                        });
                });
            },
        );
    }

    /// From the gradient of the transformed weights to that of each tap, whose rows start at `origin(tap)` in `taps`.
    ///
    /// # Safety
    /// No other thread may be given any of the same rows.
    pub unsafe fn weight_grad(self, transformed: &PointMatrices, taps: &Interleaved, origin: impl Fn(usize) -> usize) {
        let PointMatrices { rows, cols, point_stride, row_stride, .. } = *transformed;
        let (values, origins) = (&*transformed.values, (0..self.taps).map(origin).collect::<Vec<_>>());
        self.share((0..rows).into_par_iter()).for_each_init(
            || self.transformer(),
            |transformer, row| {
                vectorised!(simd => for start in starts(cols) {
                    transformer.apply(simd, WeightTransposed,
                        #[inline(always)] |point| whole(simd, values, point * point_stride + row * row_stride + start),
                        // SAFETY: the caller has these rows, and this task alone has this one.
                        #[inline(always)] |tap, vector| store(vector, unsafe { taps.part(origins[tap] + row * cols, cols) }, start));
                });
            },
        );
    }
}
