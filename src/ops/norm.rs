//! Group normalisation and activation in one pass.

use std::f32::consts::FRAC_1_SQRT_2;

use burn::Tensor;
use burn::tensor::activation::sigmoid;

use super::{Field, Store, Weight, cpu, on_gpu, plus};

/// Added to the variance.
pub const EPSILON: f32 = 1e-5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activation {
    Identity,
    Silu,
    /// The exact form, with erf.
    Gelu,
}

/// Standardises each group of adjacent channels over all cells of a sample.
#[derive(Clone, Debug)]
pub struct GroupNorm<W = Weight<1>> {
    pub groups: usize,
    /// What each channel is then scaled and shifted by.
    pub affine: Option<[W; 2]>,
}

/// `activation(norm(x)) + residual`.
pub fn norm_act(x: Field, norm: Option<GroupNorm>, activation: Activation, residual: Option<Field>) -> Field {
    let shape @ [.., channels] = x.dims();
    let Some(norm) = norm else {
        on_gpu!(x.device(), gpu::apply(gpu::Activate(activation), x, residual));
        return cpu::apply(cpu::Activate { shape, activation }, x, [None, None], residual);
    };
    on_gpu!(x.device(), gpu::apply(gpu::Norm { norm, activation }, x, residual));
    let affine = norm.affine.unwrap_or_else(|| {
        let neutral = Store::new(vec![vec![1.0; channels], vec![0.0; channels]], &x.device().without_autodiff());
        [0, 1].map(|index| neutral.weight(index, [channels]))
    });
    cpu::apply(cpu::Norm { shape, groups: norm.groups, activation }, x, affine.map(Some), residual)
}

pub(super) fn definition(
    x: Field,
    norm: Option<GroupNorm<Tensor<1>>>,
    activation: Activation,
    residual: Option<Field>,
) -> Field {
    let x = match norm {
        Some(norm) => normalise(x, norm),
        None => x,
    };
    let activated = match activation {
        Activation::Identity => x,
        Activation::Silu => x.clone() * sigmoid(x),
        Activation::Gelu => x.clone() * ((x * FRAC_1_SQRT_2).erf() + 1.0) * 0.5,
    };
    plus(activated, residual)
}

fn normalise(x: Field, GroupNorm { groups, affine }: GroupNorm<Tensor<1>>) -> Field {
    let shape @ [batch, nx, ny, nz, channels] = x.dims();
    let grouped = x.reshape([batch, nx * ny * nz, groups, channels / groups]);
    let centred = grouped.clone() - grouped.mean_dim(1).mean_dim(3);
    let variance = centred.clone().square().mean_dim(1).mean_dim(3);
    let standard = (centred / (variance + EPSILON).sqrt()).reshape(shape);
    match affine {
        Some([scale, shift]) => standard * scale.unsqueeze() + shift.unsqueeze(),
        None => standard,
    }
}
