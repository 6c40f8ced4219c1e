//! Convolution, with the boundary, stride, dilation, upsampling, bias and residual folded in.

use burn::Tensor;
use burn::tensor::module::conv3d;
use burn::tensor::ops::ConvOptions;
use burn::tensor::{Int, TensorData};

use super::{Activation, Field, Weight, cpu, norm_act, on_gpu, plus};
use crate::grid::Boundary;

/// How a convolution moves along one axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ConvAxis {
    /// Odd, and centred on the output.
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Each input cell is first repeated this many times.
    pub upsample: usize,
    pub boundary: Boundary,
}

impl ConvAxis {
    /// Leaves the axis alone.
    pub const POINT: Self = Self { kernel: 1, stride: 1, dilation: 1, upsample: 1, boundary: Boundary::Wall };

    pub fn output_len(&self, input_len: usize) -> usize {
        (input_len * self.upsample).div_ceil(self.stride)
    }

    /// How far the kernel extends to either side.
    pub fn reach(&self) -> isize {
        (self.dilation * (self.kernel / 2)) as isize
    }

    /// The input cell behind a position on the upsampled axis.
    pub fn source(&self, position: isize, input_len: usize) -> Option<usize> {
        Some(self.boundary.cell(position, input_len * self.upsample)? / self.upsample)
    }
}

/// `y[p] = Σ_tap x[stride·p + dilation·tap] · weight[tap] + bias`, with `weight` as `[tap, in, out]`.
/// A periodic axis is a whole number of strides.
pub struct Convolution {
    pub weight: Weight<3>,
    pub bias: Option<Weight<1>>,
    pub axes: [ConvAxis; 3],
}

/// One convolution after another, with `activation` between each and the next, plus `residual`.
pub fn conv(x: Field, chain: Vec<Convolution>, activation: Activation, mut residual: Option<Field>) -> Field {
    on_gpu!(x.device(), gpu::apply(gpu::Chain::new(x.dims(), chain, activation), x, residual));
    let last = chain.len() - 1;
    chain.into_iter().enumerate().fold(x, |x, (index, Convolution { weight, bias, axes })| {
        let kernel = cpu::Conv::new(x.dims(), weight.shape[2], axes);
        let (kernel, x) = match index {
            0 => (kernel, x),
            _ if kernel.is_pointwise() => (kernel.after(activation), x),
            _ => (kernel, norm_act(x, None, activation, None)),
        };
        cpu::apply(kernel, x, [Some(weight.flat()), bias], residual.take_if(|_| index == last))
    })
}

pub(super) fn definition(
    x: Field,
    weight: Tensor<3>,
    bias: Option<Tensor<1>>,
    residual: Option<Field>,
    axes: [ConvAxis; 3],
) -> Field {
    let [_, inputs, outputs] = weight.dims();
    let [kx, ky, kz] = axes.map(|axis| axis.kernel);
    let padded = axes.iter().zip(1..).fold(x, |x, (axis, dim)| upsample_and_pad(x, dim, axis));
    let weight = weight.reshape([kx, ky, kz, inputs, outputs]).permute([4, 3, 0, 1, 2]);
    let options = ConvOptions::new(axes.map(|axis| axis.stride), [0; 3], axes.map(|axis| axis.dilation), 1);
    plus(conv3d(padded.permute([0, 4, 1, 2, 3]), weight, bias, options).permute([0, 2, 3, 4, 1]), residual)
}

fn upsample_and_pad(x: Field, dim: usize, axis: &ConvAxis) -> Field {
    if axis.kernel == 1 && axis.upsample == 1 {
        return x;
    }
    let (mut shape, device) = (x.dims(), x.device());
    let len = std::mem::replace(&mut shape[dim], 1);
    let zero_at_end = Tensor::cat(vec![x, Tensor::zeros(shape, &device)], dim);
    let positions = -axis.reach()..(len * axis.upsample) as isize + axis.reach();
    let cells: Vec<i32> = positions.map(|position| axis.source(position, len).unwrap_or(len) as i32).collect();
    zero_at_end.select(dim, Tensor::<1, Int>::from_data(TensorData::from(&cells[..]), &device))
}
