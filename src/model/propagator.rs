//! The propagator: a dilated ResNet that takes the latent one frame on.

use anyhow::Result;

use super::stepper;
use crate::config::Propagator;
use crate::nn::{Builder, ConvSpec, Layer};
use crate::ops::Activation::{Gelu, Identity};

/// Groups of the paper's last norm.
const HEAD_GROUPS: usize = 32;

pub fn build(builder: &mut Builder, settings: &Propagator, latent_channels: usize) -> Result<Layer> {
    let Propagator { width, increment, .. } = *settings;
    let modes = settings.modes.per_axis(builder.grid.dims(), "propagator.modes")?;

    let mut layers = vec![builder.conv(ConvSpec::outer(width, 1))];
    layers.extend(settings.cell_bias.then(|| builder.cell_bias()));
    for _ in 0..settings.blocks {
        let mut spatial = vec![builder.norm(1, Identity)];
        for (index, &dilation) in settings.dilations.iter().enumerate() {
            spatial.extend((index > 0).then(|| builder.activate(Gelu)));
            spatial.push(builder.conv(ConvSpec { dilation, ..ConvSpec::new(width, 3) }));
        }
        let pointwise = ConvSpec { bias: false, ..ConvSpec::new(width, 1) };
        let norm = builder.norm(1, Identity);
        let mix = if modes.iter().all(|&modes| modes == 0) {
            builder.conv(pointwise)
        } else {
            builder.spectral(&modes, "propagator.modes")?
        };
        let mixing = vec![norm, mix, builder.activate(Gelu), builder.conv(pointwise)];
        layers.extend([Layer::residual(spatial, None), Layer::residual(mixing, None)]);
    }
    // A norm would hide the increment's size from the head.
    layers.extend((!increment).then(|| builder.norm(HEAD_GROUPS, Identity)));
    layers.push(builder.conv(ConvSpec { zero: increment, ..ConvSpec::outer(latent_channels, 1) }));
    Ok(stepper(layers, latent_channels, increment))
}
