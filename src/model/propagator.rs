//! The propagator: a ResNet that takes the latent one frame on.

use anyhow::Result;

use super::stepper;
use crate::config::{Block, Propagator};
use crate::nn::{Builder, ConvSpec, Layer};
use crate::ops::Activation::{Gelu, Identity};

/// Groups of the paper's last norm.
const HEAD_GROUPS: usize = 32;

pub fn build(builder: &mut Builder, settings: &Propagator, latent_channels: usize) -> Result<Layer> {
    let Propagator { width, increment, .. } = *settings;
    let mut layers = vec![builder.conv(ConvSpec::outer(width, 1))];
    layers.extend(settings.cell_bias.then(|| builder.cell_bias()));
    for _ in 0..settings.blocks {
        let branches = match settings.block {
            Block::Paper => paper_block(builder, settings)?,
            Block::Transport => transport_block(builder, settings)?,
        };
        layers.extend(branches.map(|branch| Layer::residual(branch, None)));
    }
    // A norm would hide the increment's size from the head.
    layers.extend((!increment).then(|| builder.norm(HEAD_GROUPS, Identity)));
    layers.push(builder.conv(ConvSpec { zero: increment, ..ConvSpec::outer(latent_channels, 1) }));
    Ok(stepper(layers, latent_channels, increment))
}

fn paper_block(builder: &mut Builder, settings: &Propagator) -> Result<[Vec<Layer>; 2]> {
    let mut spatial = vec![builder.norm(1, Identity)];
    spatial.extend(dilated(builder, settings));
    let mut pointwise = vec![builder.norm(1, Identity)];
    pointwise.extend(mixing(builder, settings, false)?);
    Ok([spatial, pointwise])
}

/// The spectral layer finds the flow, the warp moves the state along it, and the convolutions do the rest.
/// There is no norm, since how far things move depends on their size.
fn transport_block(builder: &mut Builder, settings: &Propagator) -> Result<[Vec<Layer>; 2]> {
    let (global, mut local) = (mixing(builder, settings, true)?, Vec::from(builder.warp(settings.width)));
    local.extend(dilated(builder, settings));
    local.extend([builder.activate(Gelu), builder.conv(pointwise(settings))]);
    Ok([global, local])
}

fn dilated(builder: &mut Builder, settings: &Propagator) -> Vec<Layer> {
    let mut layers = Vec::new();
    for (index, &dilation) in settings.dilations.iter().enumerate() {
        layers.extend((index > 0).then(|| builder.activate(Gelu)));
        layers.push(builder.conv(ConvSpec { dilation, ..ConvSpec::new(settings.width, 3) }));
    }
    layers
}

fn mixing(builder: &mut Builder, settings: &Propagator, zero: bool) -> Result<Vec<Layer>> {
    let modes = settings.modes.per_axis(builder.grid.dims(), "propagator.modes")?;
    let mix = match modes.iter().all(|&modes| modes == 0) {
        true => builder.conv(pointwise(settings)),
        false => builder.spectral(&modes, "propagator.modes")?,
    };
    Ok(vec![mix, builder.activate(Gelu), builder.conv(ConvSpec { zero, ..pointwise(settings) })])
}

fn pointwise(settings: &Propagator) -> ConvSpec {
    ConvSpec { bias: false, ..ConvSpec::new(settings.width, 1) }
}
