//! Sets CubeCL up, and asks what a device can do.

use burn::Tensor;
use burn::backend::cubecl::dtype_to_storage_type;
use burn::tensor::Device;
use cubecl::config::cache::CacheConfig;
use cubecl::config::streaming::StreamPolicy;
use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};
use cubecl::prelude::*;

use super::memory::storage;
use super::product::matrix_unit;
use crate::ops::Format;

/// Call it before a device is opened.
pub fn configure() {
    let mut config = CubeClRuntimeConfig::default().override_from_env();
    config.compilation.cache = true;
    config.environment.path = CacheConfig::Global;
    config.environment.name = "latentpde".into();
    // Work stays in the order in which it was asked for, whichever thread asks.
    config.streaming.policy = StreamPolicy::Single;
    CubeClRuntimeConfig::try_set(config);
}

pub(super) fn client(device: &Device) -> Client {
    storage(&Tensor::<1>::empty([1], device)).client
}

/// The best format that the device's matrix units take.
pub fn matrix_format(device: &Device) -> Option<Format> {
    let client = client(device);
    let usable = |format: &Format| {
        device.supports_dtype(format.dtype()) && matrix_unit(&client, dtype_to_storage_type(format.dtype())).is_some()
    };
    [Format::Bf16, Format::F16].into_iter().find(usable)
}

/// In bytes: the device's memory, if it says, and its largest buffer.
pub fn limits(device: &Device) -> (Option<u64>, u64) {
    let client = client(device);
    (client.properties().memory.max_memory(), client.properties().memory.max_page_size)
}
