//! Winograd's F(4, 3) convolution: a quarter of the multiplications in 2D and an eighth in 3D.
//!
//! Tiles go through in batches, in three steps: transform each tile, take one matrix product per
//! point, transform back. The input gradient is the same convolution with the kernel turned round,
//! and the weight gradient reuses its transformed tiles.
//!
//! A task takes some tiles and some result channels through all steps. It transforms for itself
//! whatever it needs, which costs less than fetching that from another core's cache.

mod stages;
mod tiling;
mod transform;

use std::ops::Range;

use rayon::prelude::*;

use self::stages::{Finish, Stages};
use self::tiling::{Cells, Part, Side};
use self::transform::{Input, OutputTransposed};
use super::buffer::Interleaved;
use super::conv::sum_of_parts;
use super::matmul::{Matrix, STRIP, Target, multiply};
use super::simd::LANES;
use super::{Buffer, Conv};
use crate::ops::ConvAxis;
use crate::ops::cpu::kernel::Operands;

/// Tiles in a batch: enough to spread the cost of reading the weights, few enough to stay in cache.
const BATCH_TILES: usize = 12 * STRIP;
/// With fewer, transforming the weights costs more than it saves.
const MIN_TILES: usize = 12;
/// Each part of the tiles transforms the weights and sums its own weight gradient, so parts are few.
const MAX_PARTS: usize = 16;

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
        && 3 * tiles * stages::points(conv) <= 2 * conv.rows() * conv.taps()
}

struct Task {
    part: usize,
    tiles: Range<usize>,
    channels: Range<usize>,
}

impl Task {
    /// The parts depend on the shape alone. Channels are shared out only to occupy more threads, which changes no sum.
    fn all(conv: &Conv, channels: usize) -> Vec<Self> {
        let (tiles, panels) = (tiling::count(conv), channels.div_ceil(LANES));
        // Cutting the tiles repeats the work on the weights, and cutting the channels repeats that on the tiles.
        let parts = 1 << (tiles / conv.inputs.max(conv.outputs)).clamp(1, MAX_PARTS).ilog2();
        let slabs = rayon::current_num_threads().div_ceil(parts).min(panels);
        let edge = |slab: usize| (slab * panels / slabs * LANES).min(channels);
        let task = |part, slab| Self {
            part,
            tiles: part * tiles / parts..(part + 1) * tiles / parts,
            channels: edge(slab)..edge(slab + 1),
        };
        (0..parts * slabs).map(|index| task(index / slabs, index % slabs)).collect()
    }

    fn batches(&self) -> impl Iterator<Item = Range<usize>> {
        let size = self.tiles.len().div_ceil(self.tiles.len().div_ceil(BATCH_TILES)).next_multiple_of(STRIP);
        self.tiles.clone().step_by(size).map(move |first| first..self.tiles.end.min(first + size))
    }
}

pub fn forward(conv: &Conv, Operands { input, weight, bias }: Operands, addend: Option<&[f32]>) -> Buffer {
    let Conv { inputs, outputs, .. } = *conv;
    let (read, written) = (Cells::new(conv, Side::Input, Part::Halo), Cells::new(conv, Side::Output, Part::Core));
    let mut output = Buffer::dirty(conv.rows() * outputs);
    let finish = Finish { cells: &written, field: Interleaved::new(&mut output), width: outputs, bias, addend };
    Task::all(conv, outputs).par_iter().with_max_len(1).for_each(|task @ Task { channels, .. }| {
        let mut stages = Stages::new(conv);
        let tap = |tap: usize| {
            Matrix::strided(&weight[tap * inputs * outputs + channels.start..], inputs, channels.len(), outputs)
        };
        let weights = stages.weights(tap);
        for batch in task.batches() {
            let tiles = stages.gather(Input, input, inputs, 0..inputs, &read, batch.clone());
            let mut products = stages.by_point(batch.len(), channels.len());
            products.points().for_each(|(point, target)| multiply(tiles.matrix(point), weights.panels(point), target));
            // SAFETY: no other task has these channels of these tiles.
            unsafe { stages.scatter(&products, &finish, channels.start, batch) };
        }
    });
    output
}

/// The gradients of the input and of the weight.
pub fn backward(conv: &Conv, Operands { input, weight, .. }: Operands, grad: &[f32]) -> (Buffer, Buffer) {
    let (inputs, outputs, taps) = (conv.inputs, conv.outputs, conv.taps());
    let (read, written) = (Cells::new(conv, Side::Output, Part::Halo), Cells::new(conv, Side::Input, Part::Core));
    let tasks = Task::all(conv, inputs);
    let mut input_grad = Buffer::dirty(input.len());
    let mut weight_grads: Vec<Buffer> =
        (0..=tasks[tasks.len() - 1].part).map(|_| Buffer::dirty(weight.len())).collect();
    let finish =
        Finish { cells: &written, field: Interleaved::new(&mut input_grad), width: inputs, bias: &[], addend: None };
    let shared: Vec<Interleaved> = weight_grads.iter_mut().map(|part| Interleaved::new(part)).collect();
    tasks.par_iter().with_max_len(1).for_each(|task @ Task { channels, .. }| {
        let mut stages = Stages::new(conv);
        let turned_rows = |tap: usize| ((taps - 1 - tap) * inputs + channels.start) * outputs;
        let turned =
            stages.weights(|tap| Matrix::new(&weight[turned_rows(tap)..], channels.len(), outputs).transposed());
        let mut turned_grad = stages.by_point(channels.len(), outputs);
        for batch in task.batches() {
            let grads = stages.gather(Input, grad, outputs, 0..outputs, &read, batch.clone());
            let tiles = stages.gather(OutputTransposed, input, inputs, channels.clone(), &written, batch.clone());
            let mut products = stages.by_point(batch.len(), channels.len());
            for ((point, product), (_, sum)) in products.points().zip(turned_grad.points()) {
                multiply(grads.matrix(point), turned.panels(point), product);
                multiply(
                    tiles.matrix(point).transposed(),
                    grads.panels(point),
                    Target { add: batch.start > task.tiles.start, ..sum },
                );
            }
            // SAFETY: no other task has these channels of these tiles.
            unsafe { stages.scatter(&products, &finish, channels.start, batch) };
        }
        // SAFETY: no other task of this part has these channels, which are rows of each tap.
        let rows = (0..taps).map(|tap| unsafe { shared[task.part].part(turned_rows(tap), channels.len() * outputs) });
        stages.weight_grad(&turned_grad, &mut rows.collect::<Vec<_>>());
    });
    (input_grad, sum_of_parts(weight_grads))
}
