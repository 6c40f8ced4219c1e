//! Into the transformed domain and back, on one thread.

use std::ops::Range;

use super::tiling::Cells;
use super::transform::{Line, Output, Transformer, Weight, WeightTransposed};
use crate::ops::cpu::buffer::Interleaved;
use crate::ops::cpu::matmul::{Matrix, Panels, Target};
use crate::ops::cpu::simd::*;
use crate::ops::cpu::{Buffer, Conv};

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
    panel_stride: usize,
}

impl PointMatrices {
    pub fn matrix(&self, point: usize) -> Matrix<'_> {
        Matrix::strided(&self.values[point * self.point_stride..], self.rows, self.cols, self.row_stride)
    }

    pub fn panels(&self, point: usize) -> Panels<'_> {
        let Self { cols, row_stride, panel_stride, .. } = *self;
        Panels { values: &self.values[point * self.point_stride..], cols, row_stride, panel_stride }
    }

    /// Each point's matrix, of those that `by_point` made.
    pub fn points(&mut self) -> impl Iterator<Item = (usize, Target<'_>)> {
        let row_stride = self.row_stride;
        self.values.chunks_mut(self.point_stride).map(move |values| Target::set(values, row_stride)).enumerate()
    }
}

/// Where transformed-back tiles go, and what is added on the way.
pub struct Finish<'a> {
    pub cells: &'a Cells,
    pub field: Interleaved<'a>,
    /// The field's channels.
    pub width: usize,
    pub bias: &'a [f32],
    pub addend: Option<&'a [f32]>,
}

pub struct Stages {
    taps: usize,
    points: usize,
    transformer: Transformer,
}

#[inline(always)]
fn whole<S: Simd>(simd: S, values: &[f32], start: usize) -> Vector<S> {
    Vector::from_slice(simd, &values[start..start + LANES])
}

impl Stages {
    pub fn new(conv: &Conv) -> Self {
        Self { taps: conv.taps(), points: points(conv), transformer: Transformer::new(conv.axes[0].kernel == 3) }
    }

    /// Room for `[point, row, col]`.
    pub fn by_point(&self, rows: usize, cols: usize) -> PointMatrices {
        let row_stride = cols.next_multiple_of(LANES);
        let point_stride = rows * row_stride + LANES;
        PointMatrices {
            values: Buffer::dirty(self.points * point_stride),
            rows,
            cols,
            point_stride,
            row_stride,
            panel_stride: LANES,
        }
    }

    /// The transformed weights as `[panel, point, row, lane]`.
    pub fn weights<'w>(&mut self, tap: impl Fn(usize) -> Matrix<'w>) -> PointMatrices {
        let (rows, cols) = tap(0).shape();
        let point_stride = (rows + 1) * LANES;
        let panel_stride = self.points * point_stride;
        let (mut values, mut taps) =
            (Buffer::dirty(cols.div_ceil(LANES) * panel_stride), Buffer::dirty(self.taps * point_stride));
        for (first, values) in starts(cols).zip(values.chunks_exact_mut(panel_stride)) {
            for (index, packed) in taps.chunks_exact_mut(point_stride).enumerate() {
                tap(index).pack_panel(first, &mut packed[..rows * LANES]);
            }
            let taps = &*taps;
            vectorised!(simd => for row in starts(rows * LANES) {
                self.transformer.apply(simd, Weight,
                    #[inline(always)] |tap| whole(simd, taps, tap * point_stride + row),
                    #[inline(always)] |point, vector| vector.store_slice(&mut values[point * point_stride + row..][..LANES]));
            });
        }
        PointMatrices { values, rows, cols, point_stride, row_stride: LANES, panel_stride }
    }

    /// Some channels of the transformed tiles of a field that is `width` wide, as `[tile, point, channel]`.
    pub fn gather<L: Line<IN, 6>, const IN: usize>(
        &mut self,
        line: L,
        field: &[f32],
        width: usize,
        channels: Range<usize>,
        cells: &Cells,
        batch: Range<usize>,
    ) -> PointMatrices {
        let (cols, point_stride) = (channels.len(), channels.len().next_multiple_of(LANES));
        let row_stride = self.points * point_stride + LANES;
        let (mut values, outside) = (Buffer::dirty(batch.len() * row_stride), vec![0.0; cols]);
        let mut rows: Vec<&[f32]> = Vec::with_capacity(self.points);
        for (tile, values) in batch.clone().zip(values.chunks_exact_mut(row_stride)) {
            rows.clear();
            cells.for_each(tile, |cell, _| {
                rows.push(cell.map_or(&outside, |cell| &field[cell * width + channels.start..][..cols]))
            });
            let rows = &rows[..];
            vectorised!(simd => for start in starts(cols) {
                self.transformer.apply(simd, line,
                    #[inline(always)] |cell| load(simd, rows[cell], start),
                    #[inline(always)] |point, vector| vector.store_slice(&mut values[point * point_stride + start..][..LANES]));
            });
        }
        PointMatrices { values, rows: batch.len(), cols, point_stride, row_stride, panel_stride: LANES }
    }

    /// Transforms `products` back into their tiles' cells, from channel `first` on.
    ///
    /// # Safety
    /// No other thread may be given any of the same channels of the same tiles.
    pub unsafe fn scatter(&mut self, products: &PointMatrices, finish: &Finish, first: usize, batch: Range<usize>) {
        let PointMatrices { cols, point_stride, row_stride, .. } = *products;
        let Finish { cells, ref field, width, bias, addend } = *finish;
        let mut targets = Vec::new();
        for (row, tile) in batch.enumerate() {
            targets.clear();
            cells.for_each(tile, |cell, repeated| targets.push(cell.map(|cell| (cell * width + first, repeated))));
            let (targets, products) = (&targets[..], &products.values[row * row_stride..]);
            vectorised!(simd => for start in starts(cols) {
                let bias = if bias.is_empty() { splat(simd, 0.0) } else { load(simd, bias, first + start) };
                self.transformer.apply(simd, Output,
                    #[inline(always)] |point| whole(simd, products, point * point_stride + start),
                    #[inline(always)] |cell, vector| if let Some((offset, repeated)) = targets[cell] {
                        // SAFETY: a cell is in the core of one tile only, and the caller has these channels of it.
                        let target = unsafe { field.part(offset, cols) };
                        let base = match addend {
                            _ if repeated => load(simd, target, start),
                            Some(addend) => load(simd, addend, offset + start) + bias,
                            None => bias,
                        };
                        store(vector + base, target, start);
                    });
            });
        }
    }

    /// From the gradient of the transformed weights to that of each tap.
    pub fn weight_grad(&mut self, transformed: &PointMatrices, taps: &mut [&mut [f32]]) {
        let PointMatrices { rows, cols, point_stride, row_stride, .. } = *transformed;
        let values = &*transformed.values;
        vectorised!(simd => for row in 0..rows {
            for start in starts(cols) {
                self.transformer.apply(simd, WeightTransposed,
                    #[inline(always)] |point| whole(simd, values, point * point_stride + row * row_stride + start),
                    #[inline(always)] |tap, vector| store(vector, &mut taps[tap][row * cols..][..cols], start));
            }
        });
    }
}
