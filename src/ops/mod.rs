//! The few operations that take nearly all the time.
//!
//! Each has a definition in stock Burn ops, which `check` treats as the truth, and kernels for the CPU and for
//! GPUs with their own backward rules. Fields are `[batch, x, y, z, channel]`, with `x = 1` in 2D.

mod autodiff;
mod cells;
pub mod check;
mod conv;
mod cpu;
mod fold;
#[cfg(feature = "gpu")]
pub mod gpu;
mod loss;
mod norm;
mod optimiser;
mod replay;
mod spectral;
mod store;
mod table;
#[cfg(test)]
mod tests;
mod update;
mod warp;

use burn::Tensor;
use burn::tensor::{DType, Device, TensorData};

pub use cells::add_cells;
pub use conv::{ConvAxis, Convolution, conv};
pub use cpu::release_idle_buffers;
pub use fold::fold;
pub use loss::loss;
pub use norm::{Activation, EPSILON, GroupNorm, norm_act};
pub use optimiser::{Optimiser, Tally};
pub use replay::{Inputs, Replay, iterate};
pub use spectral::{Pass, kept_modes, passes, spectral_conv};
pub use store::{Format, Store, Weight};
pub use table::{Gather, Table};
pub use update::{Rule, UpdateSettings};
pub use warp::{HEAD, Heads, REACH, warp};

/// Returns `$result` from the enclosing function if `$device` is a GPU.
macro_rules! on_gpu {
    ($device:expr, $result:expr) => {
        #[cfg(feature = "gpu")]
        if !$crate::ops::is_cpu(&$device) {
            use $crate::ops::gpu;
            return $result;
        }
    };
}
use on_gpu;

/// A batch of fields, `[batch, x, y, z, channel]`.
pub type Field = Tensor<5>;

/// Puts `values`, in C order, on a device.
pub fn tensor<const D: usize>(values: Vec<f32>, shape: [usize; D], device: &Device) -> Tensor<D> {
    Tensor::from_data(TensorData::new(values, shape), device)
}

/// Like `tensor`, for values that a pass needs every time. A GPU keeps them, since a recorded step cannot upload.
#[cfg_attr(not(feature = "gpu"), expect(unused_variables))]
pub fn constant<const D: usize>(values: Vec<f32>, shape: [usize; D], dtype: DType, device: &Device) -> Tensor<D> {
    let device = device.clone().without_autodiff();
    on_gpu!(device, gpu::constant(values, shape, dtype, &device));
    tensor(values, shape, &device)
}

/// The products of the matrices on the last two axes.
pub fn matmul(left: Tensor<4>, right: Tensor<4>) -> Tensor<4> {
    on_gpu!(left.device(), gpu::matmul(left, right));
    left.matmul(right)
}

/// Brings a tensor's values back, in C order.
pub fn values<const D: usize>(tensor: Tensor<D>) -> Vec<f32> {
    tensor.into_data().try_into_vec().expect("every tensor is f32")
}

fn is_cpu(device: &Device) -> bool {
    device.clone().without_autodiff() == Device::flex()
}

pub fn plus(field: Field, addend: Option<Field>) -> Field {
    match addend {
        Some(addend) => field + addend,
        None => field,
    }
}
