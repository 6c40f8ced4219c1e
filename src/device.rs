//! Finds the device that the settings ask for.

use anyhow::{Result, bail};
use burn::tensor::Device;

use crate::config::DeviceChoice;

pub struct Chosen {
    pub device: Device,
    /// For the user.
    pub name: String,
    /// Whether tensors take the machine's main memory.
    pub is_cpu: bool,
}

pub fn open(choice: DeviceChoice) -> Result<Chosen> {
    let cpu = || Chosen {
        device: Device::flex(),
        name: format!("the CPU ({} threads)", rayon::current_num_threads()),
        is_cpu: true,
    };
    match choice {
        DeviceChoice::Cpu => Ok(cpu()),
        DeviceChoice::Cuda(index) => cuda(index),
        DeviceChoice::Wgpu => wgpu(true),
        DeviceChoice::Auto => Ok(cuda(0).or_else(|_| wgpu(false)).unwrap_or_else(|_| cpu())),
    }
}

#[cfg(any(feature = "cuda", feature = "wgpu"))]
fn gpu(device: Device, interface: &str) -> Chosen {
    let name = device.identity().map_or_else(|| "a GPU".into(), |identity| identity.name);
    Chosen { device, name: format!("{name} ({interface})"), is_cpu: false }
}

#[cfg(feature = "cuda")]
fn cuda(index: usize) -> Result<Chosen> {
    match Device::enumerate(burn::tensor::DeviceType::Cuda).into_vec().len() {
        0 => bail!(
            "device is cuda, but no NVIDIA GPU with a working driver was found; check `nvidia-smi`, or use --set device=cpu"
        ),
        count if index >= count => bail!("device is cuda:{index}, but the NVIDIA GPUs here are 0 to {}", count - 1),
        _ => Ok(gpu(Device::cuda(index), "CUDA")),
    }
}

/// A software adapter is slower than our CPU kernels, so it is taken only on request.
#[cfg(feature = "wgpu")]
fn wgpu(software_too: bool) -> Result<Chosen> {
    use burn::tensor::DeviceKind::{Cpu, DiscreteGpu, IntegratedGpu, VirtualGpu};
    let mut kinds = [DiscreteGpu(0), IntegratedGpu(0), VirtualGpu(0)].into_iter().chain(software_too.then_some(Cpu));
    match kinds.find_map(|kind| Device::wgpu_options().device_kind(kind).init().ok()) {
        Some(device) => Ok(gpu(device, "wgpu")),
        None => bail!(
            "device is wgpu, but no Vulkan, Metal or DirectX adapter was found; install the GPU's driver, or use --set device=cpu"
        ),
    }
}

#[cfg(not(feature = "cuda"))]
fn cuda(_: usize) -> Result<Chosen> {
    bail!(
        "device is cuda, but this build lacks the `cuda` feature; build with the default features, or use --set device=cpu"
    )
}

#[cfg(not(feature = "wgpu"))]
fn wgpu(_: bool) -> Result<Chosen> {
    bail!(
        "device is wgpu, but this build lacks the `wgpu` feature; build with the default features, or use --set device=cpu"
    )
}
