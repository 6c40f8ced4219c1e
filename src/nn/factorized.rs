//! Factorized attention (Li, Shu and Barati Farimani): one small kernel for each axis, applied to the values in turn.

use burn::Tensor;

use super::attention::{HEAD_WIDTH, HEADS};
use super::{Builder, ConvSpec, Layer, Weights};
use crate::ops::Activation::{Gelu, Identity};
use crate::ops::{self, Field, matmul};

/// Of an axis's queries and keys, and of what they are made from.
pub const KERNEL_WIDTH: usize = 128;
const SUMMARY_WIDTH: usize = 64;
/// An axis runs from 0 to this, and its waves slow down by this much from first to last.
const LAST_POSITION: f64 = 64.0;
const WAVE_RANGE: f64 = 10_000.0;

pub struct FactorizedAttention {
    pub norm: Layer,
    pub to_values: Layer,
    pub to_summary: Layer,
    /// For each axis of the grid, from the mean over the others to queries and keys.
    pub to_kernels: Vec<Layer>,
    pub to_output: Layer,
}

impl Builder {
    pub fn factorized_attention_block(&mut self) -> Layer {
        let (width, grid) = (self.channels, self.grid.clone());
        let linear = |outputs| ConvSpec { bias: false, ..ConvSpec::new(outputs, 1) };
        let (norm, to_values) = (self.norm(1, Identity), self.conv(linear(HEADS * HEAD_WIDTH)));
        grid.shape.iter().for_each(|_| self.keep(2.0 * (grid.cells() * HEADS * HEAD_WIDTH) as f64));

        // Each place on an axis is a sample of one cell, which makes a group norm a layer norm.
        (self.grid, self.channels) = (grid.resized(|_| 1), width);
        let to_summary = self.conv(linear(width));
        let to_kernel = |_| {
            self.channels = width;
            Layer::sequence(vec![
                self.conv(linear(width)),
                self.norm(1, Identity),
                self.conv(linear(2 * width)),
                self.activate(Gelu),
                self.conv(ConvSpec::new(SUMMARY_WIDTH, 1)),
                self.conv(linear(2 * HEADS * KERNEL_WIDTH)),
            ])
        };
        let to_kernels = (0..grid.dims()).map(to_kernel).collect();

        (self.grid, self.channels) = (grid, HEADS * HEAD_WIDTH);
        let to_output = Layer::sequence(vec![
            self.finish(Layer::Norm { groups: self.channels, affine: None, activation: Identity }),
            self.conv(linear(width)),
            self.activate(Gelu),
            self.conv(linear(width)),
        ]);
        let attention = FactorizedAttention { norm, to_values, to_summary, to_kernels, to_output };
        Layer::residual(vec![Layer::FactorizedAttention(Box::new(attention))], None)
    }
}

impl FactorizedAttention {
    pub(super) fn forward(&self, weights: &Weights, x: Field, addend: Option<Field>) -> Field {
        let ([batch, nx, ny, nz, width], x) = (x.dims(), self.norm.forward(weights, x));
        let values = self.to_values.forward(weights, x.clone()).reshape([batch, nx * ny * nz, HEADS, HEAD_WIDTH]);
        // Each axis in turn is first after the head, and moves behind the others once its kernel is applied.
        let mut values = values.swap_dims(1, 2);
        for (dim, to_kernel) in (4 - self.to_kernels.len()..4).zip(&self.to_kernels) {
            let (len, before) = (x.dims()[dim], x.dims()[1..dim].iter().product::<usize>());
            let after = nx * ny * nz / (before * len);
            let means = x.clone().reshape([batch * before * len, after, width]).mean_dim(1);
            let means = means.reshape([batch, before, len * width]).mean_dim(1).reshape([batch * len, 1, 1, 1, width]);
            let pairs = to_kernel.forward(weights, self.to_summary.forward(weights, means));
            let pairs = rotate(pairs.reshape([batch, len, 2 * HEADS, KERNEL_WIDTH])).swap_dims(1, 2);
            let kernel = matmul(pairs.clone().narrow(1, 0, HEADS), pairs.narrow(1, HEADS, HEADS).transpose());
            let mixed = matmul(kernel, values.reshape([batch, HEADS, len, before * after * HEAD_WIDTH]));
            let mixed = mixed.reshape([batch, HEADS, len, before * after, HEAD_WIDTH]).swap_dims(2, 3);
            values = mixed.reshape([batch, HEADS, nx * ny * nz, HEAD_WIDTH]);
        }
        self.to_output.forward_plus(
            weights,
            values.swap_dims(1, 2).reshape([batch, nx, ny, nz, HEADS * HEAD_WIDTH]),
            addend,
        )
    }
}

/// Turns each pair of channels, half the width apart, of `[batch, place, head, channel]` by an angle that grows with the place.
fn rotate(x: Tensor<4>) -> Tensor<4> {
    let (len, half) = (x.dims()[1], KERNEL_WIDTH / 2);
    let [cosines, sines] =
        rotations(len).map(|table| ops::constant(table, [1, len, 1, KERNEL_WIDTH], x.dtype(), &x.device()));
    let partners = Tensor::cat(vec![x.clone().narrow(3, half, half), x.clone().narrow(3, 0, half)], 3);
    x * cosines + partners * sines
}

/// What a channel and its partner are multiplied by, as `[place, channel]`.
pub fn rotations(len: usize) -> [Vec<f32>; 2] {
    let half = KERNEL_WIDTH / 2;
    let entry = |index: usize| {
        let position = LAST_POSITION * (index / KERNEL_WIDTH) as f64 / (len - 1).max(1) as f64;
        let (sine, cosine) = (position * WAVE_RANGE.powf(-((index % half) as f64) / half as f64)).sin_cos();
        (cosine as f32, if index % KERNEL_WIDTH < half { -sine } else { sine } as f32)
    };
    (0..len * KERNEL_WIDTH).map(entry).unzip().into()
}
