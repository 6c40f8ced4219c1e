//! How much memory a step takes, and so how its batch is cut up.

use anyhow::{Result, ensure};
use indicatif::DecimalBytes;

use super::objective::passes_kept;
use crate::config::{Stage, Train};
use crate::device::Chosen;
use crate::model::Network;
use crate::{memory, ranks};

/// With the buffers of reading and of validation.
const PROGRAM_BYTES: u64 = 250_000_000;

/// The most samples, of those that divide this rank's share of the batch, that one pass has room for.
pub fn micro_batch(network: &Network, settings: &Train, device: &Chosen) -> usize {
    let fitting = settings.micro_batch.unwrap_or_else(|| {
        let kept = network.activations * passes_kept(network, settings) as f64;
        device.samples_fitting(network.parameter_count(), kept, network.widest)
    });
    let own = ranks::share_of(settings.batch).len();
    (1..=fitting.min(own)).rev().find(|&samples| own.is_multiple_of(samples)).unwrap_or(1)
}

/// In bytes, roughly: the weights with their gradient and averages, the copies that saving takes, and one pass.
pub fn memory_needed(network: &Network, settings: &Train, device: &Chosen) -> u64 {
    let kept = network.activations * (passes_kept(network, settings) * micro_batch(network, settings, device)) as f64;
    PROGRAM_BYTES + 4 * (13 * network.parameter_count() as u64 + (1.5 * kept) as u64)
}

/// Refuses a step that cannot fit even one sample at a time, by a low estimate: the weights with their gradients
/// and averages, and the layers' outputs.
pub fn check_memory(stage: Stage, network: &Network, settings: &Train, device: &Chosen) -> Result<()> {
    let outputs = network.activations
        * (settings.micro_batch.unwrap_or(1).min(settings.batch) * passes_kept(network, settings)) as f64;
    let (weights, value) = (network.parameter_count() as f64, device.format.dtype().size() as f64);
    let bytes = (16.0 * weights + 0.5 * value * outputs) as u64;
    let (owner, memory) = device.memory().map_or(("the machine", memory::total_bytes()), |memory| ("the GPU", memory));
    ensure!(
        bytes <= memory,
        "a step of the {stage} needs over {}, and {owner} has {}; lower the network's size or {stage}.train.unroll",
        DecimalBytes(bytes),
        DecimalBytes(memory)
    );
    ensure!(
        weights.max(network.widest) * 4.0 <= device.largest_buffer(),
        "the {stage} needs a larger buffer than {} allows; lower the network's size, or use --set device=cpu",
        device.name
    );
    Ok(())
}
