//! The Fourier neural operator of Li et al., the baseline, which steps the field itself.

use anyhow::Result;

use super::{FieldShape, Network};
use crate::config::Fno;
use crate::nn::{Builder, ConvSpec};
use crate::ops::Activation::Gelu;

pub fn build(settings: &Fno, data: FieldShape) -> Result<Network> {
    let modes = settings.modes.per_axis(data.grid.dims(), "fno.modes")?;
    let mut builder = Builder::new("fno", &data.grid, data.channels);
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
        builder.conv(ConvSpec { zero: settings.increment, ..ConvSpec::outer(data.channels, 1) }),
    ]);
    Ok(Network::stepper(builder, layers, settings.increment, data))
}
