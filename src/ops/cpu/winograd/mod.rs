//! Winograd's F(4, 3) convolution: a quarter of the multiplications in 2D and an eighth in 3D.
//!
//! Tiles go through in batches, in three steps: transform each tile, take one matrix product per
//! point, transform back. The input gradient is the same convolution with the kernel turned round,
//! and the weight gradient reuses its transformed tiles, so no two tasks ever add to one value.

mod tiling;
mod transform;

use std::ops::Range;

use rayon::prelude::*;

use self::tiling::{Cells, Part, Side};
use self::transform::{Input, Line, Output, OutputTransposed, Weight, WeightTransposed, transform};
use super::buffer::Interleaved;
use super::matmul::{Matrix, Panels, STRIP, Target, multiply};
use super::simd::*;
use super::{Buffer, Conv};
use crate::ops::ConvAxis;
use crate::ops::autodiff::Operands;

/// Tiles in a batch: enough to spread the cost of reading the weights, few enough to stay in cache.
const MAX_TILES: usize = 16 * STRIP;
/// With fewer, transforming the weights costs more than it saves.
const MIN_TILES: usize = 12;
const TILES_PER_TASK: usize = 4;

/// Whether this algorithm covers the convolution and beats the direct one.
pub fn pays(conv: &Conv) -> bool {
    // A tile must hold all copies of an upsampled cell, or none.
    let covered = |axis: &ConvAxis| {
        axis.kernel == 3 && axis.stride == 1 && (axis.upsample == 1 || (axis.upsample, axis.dilation) == (2, 1))
    };
    let [first, rest @ ..] = &conv.axes;
    let tiles = tiling::count(conv);
    rest.iter().all(covered)
        && (covered(first) || *first == ConvAxis::POINT)
        && conv.inputs.min(conv.outputs) >= LANES
        && tiles >= MIN_TILES
        && 3 * tiles * Plan::new(conv).points <= 2 * conv.rows() * conv.taps()
}

pub fn forward(conv: &Conv, Operands { input, weight, bias }: Operands, addend: Option<&[f32]>) -> Buffer {
    let plan = Plan::new(conv);
    let weights = plan.weights(conv.inputs, conv.outputs, |tap| plan.tap(weight, tap));
    let (read, written) = (Cells::new(conv, Side::Input, Part::Halo), Cells::new(conv, Side::Output, Part::Core));
    let mut output = Buffer::dirty(conv.rows() * conv.outputs);
    for batch in plan.batches() {
        let tiles = plan.gather(|| Input, input, conv.inputs, &read, batch.clone());
        let mut products = plan.by_point(batch.len(), conv.outputs);
        products.points().for_each(|(point, target)| multiply(tiles.matrix(point), weights.panels(point), target));
        plan.scatter(&products, bias, addend, &written, batch, &mut output);
    }
    output
}

/// The gradients of the input and of the weight.
pub fn backward(conv: &Conv, Operands { input, weight, .. }: Operands, grad: &[f32]) -> (Buffer, Buffer) {
    let plan = Plan::new(conv);
    let turned = plan.weights(conv.outputs, conv.inputs, |tap| plan.tap(weight, conv.taps() - 1 - tap).transposed());
    let (read, written) = (Cells::new(conv, Side::Output, Part::Halo), Cells::new(conv, Side::Input, Part::Core));
    let (mut input_grad, mut turned_grad) = (Buffer::dirty(input.len()), plan.by_point(conv.inputs, conv.outputs));
    for batch in plan.batches() {
        let (grads, inputs) = rayon::join(
            || plan.gather(|| Input, grad, conv.outputs, &read, batch.clone()),
            || plan.gather(|| OutputTransposed, input, conv.inputs, &written, batch.clone()),
        );
        let mut products = plan.by_point(batch.len(), conv.inputs);
        products.points().zip(turned_grad.points()).for_each(|((point, product), (_, sum))| {
            multiply(grads.matrix(point), turned.panels(point), product);
            multiply(inputs.matrix(point).transposed(), grads.panels(point), Target { add: batch.start > 0, ..sum });
        });
        plan.scatter(&products, &[], None, &written, batch, &mut input_grad);
    }
    (input_grad, plan.weight_grad(&turned_grad))
}

/// One matrix per point. Every stride has a spare cache line, so that strided rows fall in different cache sets.
struct PointMatrices {
    values: Buffer,
    rows: usize,
    cols: usize,
    point_stride: usize,
    row_stride: usize,
    panel_stride: usize,
}

impl PointMatrices {
    fn matrix(&self, point: usize) -> Matrix<'_> {
        Matrix::strided(&self.values[point * self.point_stride..], self.rows, self.cols, self.row_stride)
    }

    fn panels(&self, point: usize) -> Panels<'_> {
        let Self { cols, row_stride, panel_stride, .. } = *self;
        Panels { values: &self.values[point * self.point_stride..], cols, row_stride, panel_stride }
    }

    /// Each point's matrix, for one that was made by `by_point`.
    fn points(&mut self) -> impl IndexedParallelIterator<Item = (usize, Target<'_>)> {
        let row_stride = self.row_stride;
        self.values.par_chunks_mut(self.point_stride).map(move |values| Target::set(values, row_stride)).enumerate()
    }

    #[inline(always)]
    fn vector<S: Simd>(&self, simd: S, point: usize, row: usize, col: usize) -> Vector<S> {
        Vector::from_slice(simd, &self.values[point * self.point_stride + row * self.row_stride + col..][..LANES])
    }
}

struct Plan<'a> {
    conv: &'a Conv,
    deep: bool,
    points: usize,
}

impl<'a> Plan<'a> {
    fn new(conv: &'a Conv) -> Self {
        let deep = conv.axes[0].kernel == 3;
        Self { conv, deep, points: if deep { 216 } else { 36 } }
    }

    fn batches(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let count = tiling::count(self.conv);
        let size = count.div_ceil(count.div_ceil(MAX_TILES)).next_multiple_of(STRIP);
        (0..count).step_by(size).map(move |first| first..count.min(first + size))
    }

    fn tap<'w>(&self, weight: &'w [f32], tap: usize) -> Matrix<'w> {
        let Conv { inputs, outputs, .. } = *self.conv;
        Matrix::new(&weight[tap * inputs * outputs..], inputs, outputs)
    }

    /// Room for `[point, row, col]`.
    fn by_point(&self, rows: usize, cols: usize) -> PointMatrices {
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
    fn weights<'w>(&self, rows: usize, cols: usize, tap: impl Fn(usize) -> Matrix<'w> + Sync) -> PointMatrices {
        let point_stride = (rows + 1) * LANES;
        let panel_stride = self.points * point_stride;
        let mut values = Buffer::dirty(cols.div_ceil(LANES) * panel_stride);
        values.par_chunks_mut(panel_stride).enumerate().for_each(|(panel, values)| {
            let mut taps = Buffer::dirty(self.conv.taps() * point_stride);
            for (index, packed) in taps.chunks_exact_mut(point_stride).enumerate() {
                tap(index).pack_panel(panel * LANES, &mut packed[..rows * LANES]);
            }
            let taps = &*taps;
            vectorised!(simd => for row in starts(rows * LANES) {
                transform(simd, Weight, self.deep,
                    #[inline(always)] |tap| Vector::from_slice(simd, &taps[tap * point_stride + row..][..LANES]),
                    #[inline(always)] |point, vector| vector.store_slice(&mut values[point * point_stride + row..][..LANES]));
            });
        });
        PointMatrices { values, rows, cols, point_stride, row_stride: LANES, panel_stride }
    }

    /// The transformed tiles of `field` as `[tile, point, channel]`.
    fn gather<L: Line<IN, 6>, const IN: usize>(
        &self,
        line: impl Fn() -> L + Sync,
        field: &[f32],
        channels: usize,
        cells: &Cells,
        batch: Range<usize>,
    ) -> PointMatrices {
        let point_stride = channels.next_multiple_of(LANES);
        let row_stride = self.points * point_stride + LANES;
        let (mut values, outside) = (Buffer::dirty(batch.len() * row_stride), vec![0.0; channels]);
        values.par_chunks_mut(TILES_PER_TASK * row_stride).enumerate().for_each(|(task, values)| {
            let mut rows: Vec<&[f32]> = Vec::with_capacity(self.points);
            for (tile, values) in (batch.start + task * TILES_PER_TASK..).zip(values.chunks_exact_mut(row_stride)) {
                rows.clear();
                cells.for_each(tile, |cell, _| rows.push(cell.map_or(&outside, |cell| &field[cell * channels..][..channels])));
                let rows = &rows[..];
                vectorised!(simd => for start in starts(channels) {
                    transform(simd, line(), self.deep,
                        #[inline(always)] |cell| load(simd, rows[cell], start),
                        #[inline(always)] |point, vector| vector.store_slice(&mut values[point * point_stride + start..][..LANES]));
                });
            }
        });
        PointMatrices { values, rows: batch.len(), cols: channels, point_stride, row_stride, panel_stride: LANES }
    }

    /// Transforms `products` back into their tiles' cells of `field`.
    fn scatter(
        &self,
        products: &PointMatrices,
        bias: &[f32],
        addend: Option<&[f32]>,
        cells: &Cells,
        batch: Range<usize>,
        field: &mut [f32],
    ) {
        let (channels, field) = (products.cols, Interleaved::new(field));
        batch.into_par_iter().enumerate().with_min_len(TILES_PER_TASK).for_each_init(
            Vec::new,
            |targets, (row, tile)| {
                targets.clear();
                cells.for_each(tile, |cell, repeated| targets.push(cell.map(|cell| (cell * channels, repeated))));
                let targets = &targets[..];
                vectorised!(simd => for start in starts(channels) {
                    let bias = if bias.is_empty() { splat(simd, 0.0) } else { load(simd, bias, start) };
                    transform(simd, Output, self.deep,
                        #[inline(always)] |point| products.vector(simd, point, row, start),
                        #[inline(always)] |cell, vector| if let Some((offset, repeated)) = targets[cell] {
                            // SAFETY: a cell is in the core of one tile only, and this task has that tile.
                            let target = unsafe { field.part(offset, channels) };
                            let base = match addend {
                                _ if repeated => load(simd, target, start),
                                Some(addend) => load(simd, &addend[offset..], start) + bias,
                                None => bias,
                            };
                            store(vector + base, target, start);
                        });
                });
            },
        );
    }

    /// From the gradient of the turned, transformed weights to that of the weights.
    fn weight_grad(&self, turned: &PointMatrices) -> Buffer {
        let (taps, inputs, outputs) = (self.conv.taps(), turned.rows, turned.cols);
        let mut weight_grad = Buffer::dirty(taps * inputs * outputs);
        let shared = Interleaved::new(&mut weight_grad);
        (0..inputs).into_par_iter().with_min_len(TILES_PER_TASK).for_each(|row| {
            vectorised!(simd => for start in starts(outputs) {
                transform(simd, WeightTransposed, self.deep,
                    #[inline(always)] |point| turned.vector(simd, point, row, start),
                    #[inline(always)] |tap, vector| {
                        // SAFETY: this task alone has this row of each tap.
                        store(vector, unsafe { shared.part(((taps - 1 - tap) * inputs + row) * outputs, outputs) }, start);
                    });
            });
        });
        weight_grad
    }
}
