//! Finds the device and the number format that the settings ask for.

use anyhow::{Result, bail};
use burn::tensor::Device;

use crate::config::{DeviceChoice, Precision};
use crate::memory;
use crate::ops::{self, Format};

/// On the CPU a larger pass is no faster, once it has this much for each core and outweighs the weights' state.
const CPU_PASS_BYTES: f64 = 1e8;
/// What a GPU that does not state its memory is taken to have.
const UNKNOWN_GPU_BYTES: u64 = 4 << 30;
/// Values that training keeps for each parameter: itself, a rounded copy, its gradient and two averages.
const COPIES: f64 = 4.5;

pub struct Chosen {
    pub device: Device,
    /// For the user.
    pub name: String,
    /// Why `auto` took nothing faster.
    pub reason: Option<String>,
    /// Of training. Predictions are always made in f32.
    pub format: Format,
    /// The best that the device has for products, other than f32.
    pub matrix_format: Option<Format>,
    /// Unless it is the CPU: its memory, if it says, and its largest buffer, in bytes.
    limits: Option<(Option<u64>, u64)>,
    /// It runs on the CPU, where `auto` stays with f32.
    software: bool,
}

pub fn open(choice: DeviceChoice, precision: Precision) -> Result<Chosen> {
    let mut chosen = match choice {
        DeviceChoice::Cpu => cpu(),
        DeviceChoice::Cuda(index) => cuda(index).map_err(|cause| refusal("cuda", &cause))?,
        DeviceChoice::Wgpu => wgpu(true).map_err(|cause| refusal("wgpu", &cause))?,
        DeviceChoice::Auto => cuda(0).unwrap_or_else(|cause| {
            let (chosen, other) = wgpu(false).map_or_else(|other| (cpu(), Some(other)), |chosen| (chosen, None));
            // A card that lacks only its software is worth mending.
            let remedy = if cuda_count() > 0 { format!(" ({})", cause.remedy) } else { String::new() };
            let other = other.map(|other| format!(", and {}", other.problem)).unwrap_or_default();
            Chosen { reason: Some(format!("{}{remedy}{other}", cause.problem)), ..chosen }
        }),
    };
    chosen.format = match (precision, chosen.matrix_format) {
        (Precision::F32, _) | (Precision::Auto, None) => Format::F32,
        (Precision::Auto, _) if chosen.software => Format::F32,
        (_, Some(format)) => format,

        (Precision::Bf16, None) => bail!("precision is bf16, but {} has no matrix units; use auto or f32", chosen.name),
    };
    Ok(chosen)
}

/// What to tell the user if `failure`, a GPU runtime's report, comes down to memory.
pub fn exhaustion(failure: &str) -> Option<&'static str> {
    let says = |words| failure.to_lowercase().contains(words);
    if says("out of device memory") || says("out of memory") {
        Some(
            "the GPU's memory ran out; stop other programs on it, or take each batch in more passes with a setting such as --set autoencoder.train.micro_batch=1",
        )
    } else {
        says("too much shared memory")
            .then_some("a norm has too many channels for this GPU; lower the network's width, or use --set device=cpu")
    }
}

/// Every device that a setting can name, or why there is none of its kind.
pub fn list() -> Vec<(DeviceChoice, Result<Chosen>)> {
    let cards = (0..cuda_count().max(1)).map(DeviceChoice::Cuda);
    let choices = cards.chain([DeviceChoice::Wgpu, DeviceChoice::Cpu]);
    choices.map(|choice| (choice, open(choice, Precision::Auto))).collect()
}

impl Chosen {
    /// For the user.
    pub fn describe(&self) -> String {
        let reason = self.reason.as_ref().map(|reason| format!(", since {reason}")).unwrap_or_default();
        format!("Device: {}{reason}. Training is in {}.", self.name, self.format)
    }

    /// Of a GPU that states it, in bytes.
    pub fn memory(&self) -> Option<u64> {
        self.limits?.0
    }

    /// In bytes of f32. GPU kernels count values in 31 bits.
    pub fn largest_buffer(&self) -> f64 {
        self.limits.map_or(f64::INFINITY, |(_, buffer)| (buffer as f64).min(4.0 * f64::from(i32::MAX)))
    }

    /// Whether it is a GPU with room for this many values of training data.
    pub fn can_keep(&self, values: usize) -> bool {
        let room =
            |(memory, _): (Option<u64>, _)| self.largest_buffer().min(0.2 * memory.unwrap_or(UNKNOWN_GPU_BYTES) as f64);
        self.limits.is_some_and(|limits| 4.0 * values as f64 <= room(limits))
    }

    /// Frees what is kept for reuse. Call it when the shapes in use are about to change.
    pub fn release_memory(&self) {
        ops::release_idle_buffers();
        self.device.memory_cleanup();
    }

    /// How many samples a training pass has room for, if each keeps `kept` values, `widest` of them in one field.
    pub fn samples_fitting(&self, parameters: usize, kept: f64, widest: f64) -> usize {
        let (weights, value) = (4.0 * COPIES * parameters as f64, self.format.dtype().size() as f64);
        match self.limits {
            None => {
                let enough = (CPU_PASS_BYTES * sysinfo::System::physical_core_count().unwrap_or(2).max(2) as f64)
                    .max(2.0 * weights);
                ((0.5 * memory::total_bytes() as f64 - weights).min(enough) / (value * kept)) as usize
            }
            Some((memory, _)) => {
                let (memory, indexable) = (memory.unwrap_or(UNKNOWN_GPU_BYTES), self.largest_buffer() / 4.0);
                // Half is left for gradients, the data, validation and the gaps in the memory pool.
                (0.5 * (memory as f64 - weights) / (value * kept)).min(indexable / widest) as usize
            }
        }
    }
}

pub fn cpu() -> Chosen {
    Chosen {
        device: Device::flex(),
        name: format!("the CPU ({} threads)", rayon::current_num_threads()),
        reason: None,
        format: Format::F32,
        matrix_format: Some(Format::Bf16Products),
        limits: None,
        software: true,
    }
}

/// Why there is no device of a kind.
struct Absence {
    problem: String,
    remedy: &'static str,
}

fn absent<T>(problem: impl Into<String>, remedy: &'static str) -> Result<T, Absence> {
    Err(Absence { problem: problem.into(), remedy })
}

fn refusal(kind: &str, Absence { problem, remedy }: &Absence) -> anyhow::Error {
    anyhow::anyhow!("device is {kind}, but {problem}; {remedy}, or use --set device=cpu")
}

#[cfg(feature = "gpu")]
fn gpu(device: Device, interface: &str, software: bool) -> Chosen {
    use crate::ops::gpu;
    let name = device.identity().map_or_else(|| "a GPU".into(), |identity| identity.name);

    Chosen {
        name: format!("{name} ({interface})"),
        matrix_format: gpu::matrix_format(&device),
        limits: Some(gpu::limits(&device)),
        software,
        device,
        ..cpu()
    }
}

#[cfg(feature = "cuda")]
fn cuda_count() -> usize {
    ops::gpu::configure();
    // Not Burn's list, which also loads the drivers of Vulkan and OpenGL.
    // SAFETY: it loads NVIDIA's library, as the first launch would.
    let has_driver = unsafe { cudarc::driver::sys::is_culib_present() };
    if has_driver { cudarc::driver::CudaContext::device_count().unwrap_or(0) as usize } else { 0 }
}

#[cfg(feature = "cuda")]
fn cuda(index: usize) -> Result<Chosen, Absence> {
    // SAFETY: it loads NVIDIA's library, as the first launch would.
    let has_compiler = || unsafe { cudarc::nvrtc::sys::is_culib_present() };
    let has_headers =
        || cubecl::cuda::install::cuda_path().is_some_and(|path| path.join("include/cuda_bf16.h").exists());
    match cuda_count() {
        0 => absent("no NVIDIA GPU with a working driver was found", "check `nvidia-smi`"),
        count if index >= count => absent(format!("the NVIDIA GPUs here are 0 to {}", count - 1), "name one of them"),
        _ if !has_compiler() => absent(
            "CUDA's compiler library, NVRTC, was not found",
            "install the CUDA toolkit and add its lib64 folder to LD_LIBRARY_PATH",
        ),
        _ if !has_headers() => {
            absent("CUDA's headers were not found", "install the CUDA toolkit and set CUDA_PATH to its folder")
        }
        // The ranks on one machine take its GPUs in turn.
        count => Ok(gpu(Device::cuda((index + crate::ranks::place().local) % count), "CUDA", false)),
    }
}

/// A software adapter is slower than our CPU kernels, so it is taken only on request.
#[cfg(feature = "wgpu")]
fn wgpu(software_too: bool) -> Result<Chosen, Absence> {
    use burn::tensor::DeviceKind::{Cpu, DiscreteGpu, IntegratedGpu, VirtualGpu};
    use burn::tensor::wgpu::WgpuBackend::{Dx12, Metal, Vulkan};
    ops::gpu::configure();
    // Left to itself, wgpu also loads and unloads OpenGL's driver, which is slow and can corrupt the heap.
    let interfaces = if cfg!(target_os = "macos") { [Metal].as_slice() } else { &[Vulkan, Dx12] };
    let open = |kind: burn::tensor::DeviceKind| {
        let through = |&interface| Device::wgpu_options().graphics_api(interface).device_kind(kind.clone()).init().ok();
        Some((interfaces.iter().find_map(through)?, kind == Cpu))
    };
    let own = Some(crate::ranks::place().local).filter(|&local| local > 0).map(DiscreteGpu);
    match own
        .into_iter()
        .chain([DiscreteGpu(0), IntegratedGpu(0), VirtualGpu(0)])
        .chain(software_too.then_some(Cpu))
        .find_map(open)
    {
        Some((device, software)) => Ok(gpu(device, "wgpu", software)),
        None => absent("no Vulkan, Metal or DirectX GPU was found", "install the GPU's driver"),
    }
}

#[cfg(not(feature = "cuda"))]
fn cuda_count() -> usize {
    0
}

#[cfg(not(feature = "cuda"))]
fn cuda(_: usize) -> Result<Chosen, Absence> {
    absent("this build lacks the `cuda` feature", "build with the default features")
}

#[cfg(not(feature = "wgpu"))]
fn wgpu(_: bool) -> Result<Chosen, Absence> {
    absent("this build lacks the `wgpu` feature", "build with the default features")
}
