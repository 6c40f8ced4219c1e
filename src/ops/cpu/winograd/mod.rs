//! Winograd's F(4, 3) convolution: a quarter of the multiplications in 2D and an eighth in 3D.
//!
//! Tiles go through in batches, in three steps: transform each tile, take one matrix product per
//! point, transform back. The input gradient is the same convolution with the kernel turned round,
//! and the weight gradient reuses its transformed tiles.
//!
//! A task takes some tiles and some result channels through all steps, so that they stay in its core's cache.
//! Where there are more threads than tasks, a team of them shares each step.

mod stages;
mod tiling;
mod transform;

use std::ops::Range;

use rayon::prelude::*;

use self::stages::{Finish, Stages};
use self::tiling::{Cells, Part, Side};
use self::transform::{Input, OutputTransposed};
use super::ahead::Ahead;
use super::buffer::Interleaved;
use super::conv::{add_column_sums_shared, add_parts};
use super::kernel::{Operands, Totals, Wanted};
use super::matmul::{Matrix, STRIP, Target, multiply};
use super::prepared::Form;
use super::simd::LANES;
use super::{Buffer, Conv};
use crate::ops::ConvAxis;
use crate::ops::autodiff::InputGradient;

/// Tiles in a batch: enough to spread the cost of reading the weights, few enough to stay in cache.
const BATCH_TILES: usize = 12 * STRIP;
/// With fewer, reading the transformed weights costs more than it saves, and in training so does making them.
const MIN_TILES: usize = 4;
const MIN_TILES_IN_TRAINING: usize = 8;
/// Each part of the backward pass sums its own weight gradient, so parts are few.
const MAX_BACKWARD_PARTS: usize = 16;
/// Each slab of the channels transforms its tiles anew.
const MAX_SLABS: usize = 2;

/// Whether this algorithm covers the convolution and beats the direct one.
pub fn pays(conv: &Conv, training: bool) -> bool {
    // A tile must hold all copies of an upsampled cell, or none.
    let covered = |axis: &ConvAxis| {
        axis.kernel == 3 && axis.stride == 1 && (axis.upsample == 1 || (axis.upsample, axis.dilation) == (2, 1))
    };
    let [first, rest @ ..] = &conv.axes;
    let tiles = tiling::count(conv);
    rest.iter().all(covered)
        && (covered(first) || *first == ConvAxis::POINT)
        && conv.inputs.min(conv.outputs) >= LANES / 2
        && conv.inputs.max(conv.outputs) >= LANES
        && tiles >= if training { MIN_TILES_IN_TRAINING } else { MIN_TILES }
        && 3 * tiles * stages::points(conv) <= 2 * conv.rows() * conv.taps()
}

struct Task {
    part: usize,
    tiles: Range<usize>,
    channels: Range<usize>,
}

impl Task {
    /// The parts depend on the shape alone. Slabs and teams only occupy more threads, and change no sum.
    fn all(conv: &Conv, channels: usize, most_parts: usize) -> (Vec<Self>, Stages) {
        let (tiles, panels, threads) = (tiling::count(conv), channels.div_ceil(LANES), rayon::current_num_threads());
        // Cutting the tiles repeats the reading of the weights, and cutting the channels repeats the work on the tiles.
        let parts = 1 << (tiles / conv.inputs.max(conv.outputs)).clamp(1, most_parts).ilog2();
        let slabs = threads.div_ceil(parts).min(panels).min(MAX_SLABS);
        let edge = |slab: usize| (slab * panels / slabs * LANES).min(channels);
        let task = |part, slab| Self {
            part,
            tiles: part * tiles / parts..(part + 1) * tiles / parts,
            channels: edge(slab)..edge(slab + 1),
        };
        let tasks = (0..parts * slabs).map(|index| task(index / slabs, index % slabs)).collect();
        (tasks, Stages::new(conv, threads.div_ceil(parts * slabs)))
    }

    fn batches(&self) -> impl Iterator<Item = Range<usize>> {
        let size = self.tiles.len().div_ceil(self.tiles.len().div_ceil(BATCH_TILES)).next_multiple_of(STRIP);
        self.tiles.clone().step_by(size).map(move |first| first..self.tiles.end.min(first + size))
    }
}

pub fn forward(conv: &Conv, operands: Operands, addend: Option<&[f32]>) -> Buffer {
    let (Operands { input, weight, bias, prepared, .. }, Conv { inputs, outputs, .. }) = (operands, *conv);
    let (read, written) = (Cells::new(conv, Side::Input, Part::Halo), Cells::new(conv, Side::Output, Part::Sums));
    let (tasks, stages) = Task::all(conv, outputs, (tiling::count(conv) / BATCH_TILES).max(2));
    let tap = |tap: usize| Matrix::new(&weight[tap * inputs * outputs..], inputs, outputs);
    let weights = prepared.get(Form::Winograd, || stages.weights(tap));
    let mut output = Buffer::dirty(conv.rows() * outputs);
    let finish = Finish { cells: &written, field: Interleaved::new(&mut output), bias, addend };
    tasks.par_iter().with_max_len(1).for_each(|task @ Task { channels, .. }| {
        for batch in task.batches() {
            let tiles = stages.gather(Input, input, 0..inputs, &read, batch.clone());
            let mut sums = stages.by_point(batch.len(), channels.len());
            stages.share(sums.points().enumerate()).for_each(|(point, sums)| {
                let (ahead, sums) = (Ahead::after([sums.0]), Target::set(sums.0, sums.1));
                // The way back magnifies rounding several times over. A gradient can bear that, but not a prediction.
                multiply(
                    tiles.matrix(point),
                    stages.weight_panels(&weights, inputs, point, channels),
                    sums.fetching(&ahead),
                );
            });
            // SAFETY: no other task has these channels of these tiles.
            unsafe { stages.scatter(&sums, &finish, channels.start, batch) };
        }
    });
    output
}

pub fn backward(conv: &Conv, operands: Operands, grad: &[f32], totals: Totals, wanted: Wanted) -> Option<Buffer> {
    let (Operands { input, weight, prepared, products, .. }, Conv { inputs, outputs, .. }) = (operands, *conv);
    let [read, own, written] = [(Side::Output, Part::Halo), (Side::Input, Part::Core), (Side::Input, Part::Sums)]
        .map(|(side, part)| Cells::new(conv, side, part));
    let (tasks, stages) = Task::all(conv, inputs, MAX_BACKWARD_PARTS);
    let turned_tap = |tap: usize| (conv.taps() - 1 - tap) * inputs * outputs;
    let turned = matches!(wanted, InputGradient::AddedTo(_)).then(|| {
        let tap = |tap: usize| Matrix::new(&weight[turned_tap(tap)..], inputs, outputs).transposed();
        prepared.get(Form::WinogradTurned, || stages.weights(tap))
    });
    let mut input_grad = Buffer::dirty(if turned.is_some() { input.len() } else { 0 });
    let mut parts: Vec<Buffer> = (0..=tasks[tasks.len() - 1].part).map(|_| Buffer::dirty(weight.len())).collect();
    let finish =
        Finish { cells: &written, field: Interleaved::new(&mut input_grad), bias: &[], addend: wanted.earlier() };
    let shared: Vec<Interleaved> = parts.iter_mut().map(|part| Interleaved::new(part)).collect();
    tasks.par_iter().with_max_len(1).for_each(|task @ Task { channels, .. }| {
        let mut turned_grad = stages.by_point(channels.len(), outputs);
        for batch in task.batches() {
            let grads = stages.gather(Input, grad, 0..outputs, &read, batch.clone());
            let tiles = stages.gather(OutputTransposed, input, channels.clone(), &own, batch.clone());
            let (mut sums, add) = (stages.by_point(batch.len(), channels.len()), batch.start > task.tiles.start);
            stages.share(sums.points().zip(turned_grad.points()).enumerate()).for_each(|(point, (sums, total))| {
                let ahead = Ahead::after([sums.0, total.0]);
                let (sums, total) = (Target::set(sums.0, sums.1), Target::set(total.0, total.1));
                if let Some(turned) = &turned {
                    products.multiply(
                        grads.matrix(point),
                        stages.weight_panels(turned, outputs, point, channels),
                        sums.fetching(&ahead),
                    );
                }
                products.multiply(
                    tiles.matrix(point).transposed(),
                    grads.panels(point),
                    total.adding(add).fetching(&ahead),
                );
            });
            if turned.is_some() {
                // SAFETY: no other task has these channels of these tiles.
                unsafe { stages.scatter(&sums, &finish, channels.start, batch) };
            }
        }
        // SAFETY: no other task of this part has these channels, which are rows of each tap.
        unsafe {
            stages.weight_grad(&turned_grad, &shared[task.part], |tap| turned_tap(tap) + channels.start * outputs)
        };
    });
    let [weight_total, bias_total] = totals;
    add_parts(weight_total, &parts.iter().map(|part| &**part).collect::<Vec<_>>());
    add_column_sums_shared(grad, bias_total);
    turned.map(|_| input_grad)
}
