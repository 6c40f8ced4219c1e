//! The dilated ResNet of Stachenfeld et al., a baseline that steps the field at full resolution.

use super::stepper;
use crate::config::Resnet;
use crate::nn::{Builder, ConvSpec, Layer};
use crate::ops::Activation::Gelu;

pub fn build(builder: &mut Builder, settings: &Resnet, fields: usize) -> Layer {
    let width = settings.width;
    let mut layers = vec![builder.conv(ConvSpec::outer(width, 3))];
    for _ in 0..settings.blocks {
        let layer =
            |&dilation| [builder.conv(ConvSpec { dilation, ..ConvSpec::new(width, 3) }), builder.activate(Gelu)];
        layers.push(Layer::residual(settings.dilations.iter().flat_map(layer).collect(), None));
    }
    layers.push(builder.conv(ConvSpec { zero: true, ..ConvSpec::outer(fields, 3) }));
    stepper(layers, fields, true)
}
