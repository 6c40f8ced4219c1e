//! The Fourier neural operator of Li et al., the baseline, which steps the field itself.

use anyhow::Result;

use super::stepper;
use crate::config::Fno;
use crate::nn::{Builder, ConvSpec, Layer};
use crate::ops::Activation::Gelu;

pub fn build(builder: &mut Builder, settings: &Fno, fields: usize) -> Result<Layer> {
    let modes = settings.modes.per_axis(builder.grid.dims(), "fno.modes")?;

    let lift = ConvSpec::outer(settings.width, 1);
    let mut layers = if settings.cell_bias {
        vec![builder.conv(lift), builder.cell_bias()]
    } else {
        vec![builder.coordinates(), builder.conv(lift)]
    };
    for layer in 0..settings.layers {
        layers.extend((layer > 0).then(|| builder.activate(Gelu)));
        layers.push(builder.spectral(&modes, "fno.modes")?);
    }
    layers.extend([
        builder.conv(ConvSpec::new(settings.projection, 1)),
        builder.activate(Gelu),
        builder.conv(ConvSpec { zero: settings.increment, ..ConvSpec::outer(fields, 1) }),
    ]);
    Ok(stepper(layers, fields, settings.increment))
}
