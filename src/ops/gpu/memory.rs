//! Buffers on the device, and the arguments of a launch.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, PoisonError};

use burn::Tensor;
use burn::backend::cubecl::dtype_to_storage_type;
use burn::backend::{Cube, TensorMetadata};
use burn::tensor::{DType, Device};
use burn_cubecl::ops::numeric::empty_device_contiguous_dtype;
pub use burn_cubecl::tensor::CubeTensor;
use burn_std::{Bytes, Shape};
use cubecl::ir::ElemType;
use cubecl::prelude::*;
use xxhash_rust::xxh3::xxh3_128;

use super::UNITS;
use crate::ops::{self, Weight, autodiff};

pub fn storage<const D: usize>(tensor: &Tensor<D>) -> CubeTensor {
    autodiff::storage::<Cube, D>(tensor.clone())
}

/// Contiguous, of any value, on the device of `beside`.
pub fn empty(beside: &CubeTensor, shape: impl Into<Shape>, dtype: DType) -> CubeTensor {
    empty_device_contiguous_dtype(beside.client.clone(), beside.device.clone(), shape.into(), dtype)
}

pub fn empty_like(tensor: &CubeTensor) -> CubeTensor {
    empty(tensor, tensor.shape(), tensor.dtype)
}

pub fn len(tensor: &CubeTensor) -> usize {
    tensor.meta.num_elements()
}

/// All of a tensor's memory.
pub fn buffer(tensor: &CubeTensor) -> BufferArg {
    // SAFETY: the length is that of the allocation.
    unsafe {
        BufferArg::from_raw_parts(tensor.handle.clone(), tensor.handle.size_in_used() as usize / tensor.elem_size())
    }
}

pub fn element(tensor: &CubeTensor) -> ElemType {
    dtype_to_storage_type(tensor.dtype)
}

/// The most values of `tensor` that one load can take.
pub fn widest_vector(tensor: &CubeTensor) -> usize {
    (16 / tensor.elem_size()).min(tensor.client.properties().hardware.max_vector_size)
}

/// The widest vector that divides `len`.
pub fn vector_for(tensor: &CubeTensor, len: usize) -> usize {
    widest_vector(tensor).min(1 << len.trailing_zeros())
}

/// At least `count` cubes. A kernel checks `CUBE_POS`, since a device may need them spread over two axes.
pub fn cubes(client: &Client, count: usize) -> CubeCount {
    let rows = count.div_ceil(client.properties().hardware.max_cube_count.0 as usize);
    CubeCount::Static(count.div_ceil(rows) as u32, rows as u32, 1)
}

/// Enough cubes of `units()` for `count` tasks.
pub fn cubes_for(client: &Client, count: usize) -> CubeCount {
    cubes(client, count.div_ceil(UNITS))
}

pub fn units() -> CubeDim {
    CubeDim::new_1d(UNITS as u32)
}

/// How many cubes can run side by side, one to a multiprocessor.
pub fn processors(client: &Client) -> usize {
    client.properties().hardware.num_streaming_multiprocessors.map_or(32, |count| count as usize)
}

/// Puts `values` into the memory that `tensor` has, from `start` on, behind the work that is queued.
pub fn overwrite<const D: usize>(tensor: &Tensor<D>, start: usize, values: Vec<f32>) {
    let tensor = storage(tensor);
    tensor.client.write(&tensor.handle.offset_start(4 * start as u64), Bytes::from_elems(values));
}

/// 32 bits each, which are kept as those of floats.
pub fn indices(entries: impl Iterator<Item = usize>, device: &Device) -> CubeTensor {
    let bits: Vec<f32> = entries.map(|entry| f32::from_bits(entry as u32)).collect();
    let len = bits.len();
    storage(&ops::tensor(bits, [len], device))
}

pub fn constant<const D: usize>(values: Vec<f32>, shape: [usize; D], dtype: DType, device: &Device) -> Tensor<D> {
    type Key = (u128, DType, String);
    static KEPT: LazyLock<Mutex<HashMap<Key, Tensor<1>>>> = LazyLock::new(Mutex::default);
    let (key, len) = ((xxh3_128(bytemuck::cast_slice(&values)), dtype, format!("{device:?}")), values.len());
    let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    kept.entry(key).or_insert_with(|| ops::tensor(values, [len], device).cast(dtype)).clone().reshape(shape)
}

/// The buffers of a weight's whole store, in which it starts at `range.start`.
impl<const D: usize> Weight<D> {
    pub(super) fn exact(&self) -> CubeTensor {
        storage(&self.store.values)
    }

    /// In the format of the fields.
    pub(super) fn rounded(&self) -> CubeTensor {
        storage(
            self.store.training.as_ref().and_then(|training| training.rounded.as_ref()).unwrap_or(&self.store.values),
        )
    }

    pub(super) fn gradient(&self) -> Option<CubeTensor> {
        self.store.training.as_ref().map(|training| storage(&training.gradient()))
    }
}
