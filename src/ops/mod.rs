//! The few operations that take nearly all the time.
//!
//! Each has a definition in stock Burn ops, which GPUs run and tests treat as the truth, and a CPU
//! kernel with its own backward rule. Fields are `[batch, x, y, z, channel]`, with `x = 1` in 2D.

mod autodiff;
mod conv;
mod cpu;
mod norm;
mod spectral;
#[cfg(test)]
mod tests;
mod update;

use burn::Tensor;
use burn::tensor::{Device, TensorData};

pub use conv::{ConvAxis, conv};
pub use cpu::release_idle_buffers;
pub use norm::{Activation, GroupNorm, norm_act};
pub use spectral::{kept_modes, spectral_conv};
pub use update::{Rule, Slot, UpdateSettings, update};

/// A batch of fields, `[batch, x, y, z, channel]`.
pub type Field = Tensor<5>;

/// Puts `values`, in C order, on a device.
pub fn tensor<const D: usize>(values: Vec<f32>, shape: [usize; D], device: &Device) -> Tensor<D> {
    Tensor::from_data(TensorData::new(values, shape), device)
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
