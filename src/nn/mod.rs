//! Layers as data, the same in 2D and 3D. A network is laid out and checked before any tensor exists.

mod attention;
mod builder;
mod factorized;
mod resize;
mod weights;

use burn::Tensor;
use burn::tensor::DType;

pub use attention::{Attention, HEAD_WIDTH, HEADS};
pub use builder::{Builder, ConvSpec};
pub use factorized::{FactorizedAttention, KERNEL_WIDTH, rotations};
pub use resize::{block_means, resize};
pub use weights::{Parameter, ParameterId, Weights};

use crate::grid::{Boundary, Grid, unravel};
use crate::ops::{self, Activation, ConvAxis, Convolution, Field, GroupNorm};

pub struct Conv {
    pub weight: ParameterId,
    pub bias: Option<ParameterId>,
    pub axes: [ConvAxis; 3],
}

pub enum Layer {
    /// With the activation between each and the next.
    Convs(Vec<Conv>, Activation),
    Norm {
        groups: usize,
        /// The scale and the shift.
        affine: Option<[ParameterId; 2]>,
        activation: Activation,
    },
    Activate(Activation),
    /// `spectral(x) + pointwise(x)`.
    Spectral {
        weight: ParameterId,
        modes: [usize; 3],
        pointwise: Box<Layer>,
    },
    Attention(Box<Attention>),
    FactorizedAttention(Box<FactorizedAttention>),
    /// Adds a learned vector to each cell, for what is fixed in space.
    CellBias(ParameterId),
    /// Appends each cell's position, from 0 to 1, on this many axes.
    Coordinates(usize),
    /// Moves blocks of cells into channels.
    Fold([usize; 3]),
    Unfold([usize; 3]),
    /// Pads or crops the far end of each axis.
    Resize(Grid),
    /// Moves heads of channels by the displacements in the last ones.
    Warp(Vec<Boundary>),
    /// The input's means over blocks of this many cells, and then what the layer makes of it.
    WithMeans([usize; 3], Box<Layer>),
    /// Keeps this many channels.
    Leading(usize),
    Sequence(Vec<Layer>),
    /// Works in the format of training. What goes in, what comes out and what is added to that stay f32, so a
    /// small increment is not lost in its state.
    Rounded(Box<Layer>),
    /// `body(x) + skip(x)`, or `body(x) + x`.
    Residual {
        body: Box<Layer>,
        skip: Option<Box<Layer>>,
    },
}

impl Layer {
    /// Joins convolutions that have only an activation between them, which is then folded into them.
    pub fn sequence(layers: Vec<Self>) -> Self {
        let mut joined = Vec::new();
        for layer in layers {
            match (&mut joined[..], layer) {
                ([.., Self::Convs(chain, between), Self::Activate(activation)], Self::Convs(next, _))
                    if next.len() == 1 && (chain.len() == 1 || between == activation) =>
                {
                    *between = *activation;
                    chain.extend(next);
                    joined.pop();
                }
                (_, layer) => joined.push(layer),
            }
        }
        Self::Sequence(joined)
    }

    pub fn residual(body: Vec<Self>, skip: Option<Self>) -> Self {
        Self::Residual { body: Box::new(Self::sequence(body)), skip: skip.map(Box::new) }
    }

    pub fn rounded(layers: Vec<Self>) -> Self {
        Self::Rounded(Box::new(Self::sequence(layers)))
    }

    pub fn forward(&self, weights: &Weights, x: Field) -> Field {
        self.forward_plus(weights, x, None)
    }

    /// `forward(x) + addend`. The addend is handed down to the last op, which adds it without another pass.
    fn forward_plus(&self, weights: &Weights, x: Field, addend: Option<Field>) -> Field {
        match self {
            Self::Convs(convs, activation) => {
                let bind = |&Conv { weight, bias, axes }| Convolution {
                    weight: weights.get(weight),
                    bias: bias.map(|bias| weights.get(bias)),
                    axes,
                };
                ops::conv(x, convs.iter().map(bind).collect(), *activation, addend)
            }
            Self::Norm { groups, affine, activation } => {
                let norm = GroupNorm { groups: *groups, affine: affine.map(|affine| affine.map(|id| weights.get(id))) };
                ops::norm_act(x, Some(norm), *activation, addend)
            }
            Self::Activate(activation) => ops::norm_act(x, None, *activation, addend),
            Self::Spectral { weight, modes, pointwise } => {
                let local = pointwise.forward_plus(weights, x.clone(), addend);
                ops::spectral_conv(x, weights.get(*weight), *modes, Some(local))
            }
            Self::Attention(attention) => attention.forward(weights, x, addend),
            Self::FactorizedAttention(attention) => attention.forward(weights, x, addend),
            Self::CellBias(bias) => ops::plus(ops::add_cells(x, weights.get(*bias)), addend),
            Self::Coordinates(dims) => ops::plus(with_coordinates(x, *dims), addend),
            Self::Fold(factors) => ops::plus(ops::fold(x, *factors, false), addend),
            Self::Unfold(factors) => ops::plus(ops::fold(x, *factors, true), addend),
            Self::Resize(grid) => ops::plus(resize(x, grid), addend),
            Self::Warp(boundary) => ops::plus(ops::warp(x, boundary), addend),
            Self::WithMeans(factors, layer) => {
                ops::plus(Tensor::cat(vec![block_means(x.clone(), *factors), layer.forward(weights, x)], 4), addend)
            }
            Self::Leading(count) => ops::plus(if x.dims()[4] == *count { x } else { x.narrow(4, 0, *count) }, addend),
            Self::Sequence(layers) => match layers.split_last() {
                Some((last, earlier)) => {
                    last.forward_plus(weights, earlier.iter().fold(x, |x, layer| layer.forward(weights, x)), addend)
                }
                None => ops::plus(x, addend),
            },
            Self::Rounded(body) => match weights.store.format().dtype() {
                DType::F32 => body.forward_plus(weights, x, addend),
                dtype => ops::plus(body.forward(weights, x.cast(dtype)).cast(DType::F32), addend),
            },
            Self::Residual { body, skip } => {
                let skipped = match skip {
                    Some(skip) => skip.forward_plus(weights, x.clone(), addend),
                    None => ops::plus(x.clone(), addend),
                };
                body.forward_plus(weights, x, Some(skipped))
            }
        }
    }
}

/// Each cell's position, from 0 to 1, on the last `dims` axes.
pub fn coordinates(extent: [usize; 3], dims: usize) -> Vec<f32> {
    let cells = (0..extent.iter().product()).map(|cell| unravel(cell, extent));
    cells.flat_map(|cell| (3 - dims..3).map(move |axis| cell[axis] as f32 / extent[axis] as f32)).collect()
}

fn with_coordinates(x: Field, dims: usize) -> Field {
    let [batch, nx, ny, nz, _] = x.dims();
    let positions = ops::constant(coordinates([nx, ny, nz], dims), [1, nx, ny, nz, dims], x.dtype(), &x.device());
    Tensor::cat(vec![x, positions.repeat_dim(0, batch)], 4)
}
