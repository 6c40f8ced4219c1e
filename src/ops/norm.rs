//! Group normalisation and activation in one pass.

use std::f32::consts::FRAC_1_SQRT_2;

use burn::Tensor;
use burn::tensor::activation::sigmoid;

use super::{Field, autodiff, cpu, is_cpu, plus};

/// Added to the variance.
pub(super) const EPSILON: f32 = 1e-5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Identity,
    Silu,
    /// The exact form, with erf.
    Gelu,
}

/// Standardises each group of adjacent channels over all cells of a sample, then scales and shifts each channel.
#[derive(Clone)]
pub struct GroupNorm {
    pub groups: usize,
    pub scale: Tensor<1>,
    pub shift: Tensor<1>,
}

/// `activation(norm(x)) + residual`.
pub fn norm_act(x: Field, norm: Option<GroupNorm>, activation: Activation, residual: Option<Field>) -> Field {
    if !is_cpu(&x.device()) {
        return definition(x, norm, activation, residual);
    }
    let shape = x.dims();
    match norm {
        Some(GroupNorm { groups, scale, shift }) => {
            autodiff::apply(cpu::Norm { shape, groups, activation }, x, Some(scale), Some(shift), residual)
        }
        None => autodiff::apply::<_, 1>(cpu::Activate { shape, activation }, x, None, None, residual),
    }
}

pub(super) fn definition(x: Field, norm: Option<GroupNorm>, activation: Activation, residual: Option<Field>) -> Field {
    let x = match norm {
        Some(norm) => normalise(x, norm),
        None => x,
    };
    let activated = match activation {
        Activation::Identity => x,
        Activation::Silu => x.clone() * sigmoid(x),
        // Not Burn's `gelu`, whose backward on GPUs is that of the tanh form.
        Activation::Gelu => x.clone() * ((x * FRAC_1_SQRT_2).erf() + 1.0) * 0.5,
    };
    plus(activated, residual)
}

fn normalise(x: Field, GroupNorm { groups, scale, shift }: GroupNorm) -> Field {
    let shape @ [batch, nx, ny, nz, channels] = x.dims();
    let grouped = x.reshape([batch, nx * ny * nz, groups, channels / groups]);
    let centred = grouped.clone() - grouped.mean_dim(1).mean_dim(3);
    let variance = centred.clone().square().mean_dim(1).mean_dim(3);
    (centred / (variance + EPSILON).sqrt()).reshape(shape) * scale.unsqueeze() + shift.unsqueeze()
}
