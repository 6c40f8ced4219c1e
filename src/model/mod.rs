//! The networks, and the emulators that are made of them.

mod autoencoder;
mod context;
mod emulator;
mod fno;
mod propagator;
mod resnet;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::Result;
use burn::tensor::Device;

pub use emulator::{Emulator, LatentEmulator};

use crate::config::{Config, Stage, Strategy};
use crate::data::{Channels, Layout};
use crate::grid::Grid;
use crate::nn::{Builder, Layer, Parameter, Weights};
use crate::ops::{self, Field};
use crate::run::{Record, Saved};

/// The shape of one sample.
#[derive(Clone, Debug)]
pub struct FieldShape {
    pub grid: Grid,
    pub channels: usize,
    /// The last of those, which are given and not predicted.
    pub context: usize,
}

impl FieldShape {
    pub fn values(&self) -> usize {
        self.grid.cells() * self.channels
    }

    pub fn batch(&self, samples: usize) -> [usize; 5] {
        let [nx, ny, nz] = self.grid.extent();
        [samples, nx, ny, nz, self.channels]
    }

    /// A batch from whole samples.
    pub fn field(&self, values: Vec<f32>, device: &Device) -> Field {
        let shape = self.batch(values.len() / self.values());
        ops::tensor(values, shape, device)
    }
}

/// What a network may be made of.
#[derive(Clone, Copy)]
pub enum Part {
    Encoder,
    Stepper,
    Decoder,
}

impl Part {
    pub const ALL: [Self; 3] = [Self::Encoder, Self::Stepper, Self::Decoder];
}

/// An architecture, without values. Its output has the shape of its input.
pub struct Network {
    /// In the order of `Part`.
    pub parts: [Option<Layer>; 3],
    /// A network with all three parts has a joint one.
    pub strategy: Strategy,
    pub input: FieldShape,
    /// What the encoder gives.
    pub latent: FieldShape,
    /// The first channels of the input, which hold the fields or their means. In a latent without means, all its own.
    pub fields: usize,
    pub parameters: Arc<[Parameter]>,
    /// The context starts with a mask for each field, at the input's resolution.
    pub masked: bool,
    /// The cells in a latent cell, along each axis.
    pub factors: Vec<usize>,
    /// Values per sample that a training pass keeps.
    pub activations: f64,
    /// The most of those in one field.
    pub widest: f64,
}

/// A time step of a state's `own` channels, as an increment or as the next state.
fn stepper(layers: Vec<Layer>, own: usize, increment: bool) -> Layer {
    let body = Layer::rounded(layers);
    if increment { Layer::residual(vec![body], Some(Layer::Leading(own))) } else { body }
}

impl Network {
    /// Lays out a stage's network for data that has missing cells if `masked`.
    pub fn new(stage: Stage, config: &Config, layout: &Layout, masked: bool) -> Result<Arc<Self>> {
        let (grid, Channels { fields, context, .. }) = (&layout.grid, Channels::of(layout, masked));
        let strategy = if stage == Stage::Propagator { config.strategy } else { Strategy::TwoStage };
        let mut input = FieldShape { grid: grid.clone(), channels: fields + context, context };
        let (mut builder, mut latent, mut ends, mut factors) =
            (Builder::new(grid, fields), input.clone(), [None, None], Vec::new());
        if !Stage::BASELINES.contains(&stage) {
            let (encoder, shape, decoder) = autoencoder::build(&mut builder, &config.autoencoder)?;
            (ends, factors) = ([Some(encoder), Some(decoder)], autoencoder::factors(&config.autoencoder, grid)?);
            latent = FieldShape { channels: shape.channels + context, context, ..shape };
        }
        let on_latents = stage == Stage::Propagator && strategy == Strategy::TwoStage;
        if on_latents {
            (builder, input, ends) = (Builder::new(grid, fields), latent.clone(), [None, None]);
        }
        builder.enter(stage.key());
        (builder.grid, builder.channels) = (latent.grid.clone(), latent.channels);
        let own = latent.channels - context;
        let stepper = match stage {
            Stage::Autoencoder => None,
            Stage::Propagator => Some(propagator::build(&mut builder, &config.propagator, own)?),
            Stage::Fno => Some(fno::build(&mut builder, &config.fno, own)?),
            Stage::Resnet => Some(resnet::build(&mut builder, &config.resnet, own)),
        };
        let ([encoder, decoder], Builder { parameters, activations, widest, .. }) = (ends, builder);
        let (parts, parameters, masked) = ([encoder, stepper, decoder], parameters.into(), masked && !on_latents);
        let fields = if on_latents && !config.autoencoder.means { own } else { fields };
        Ok(Arc::new(Self { parts, strategy, input, latent, fields, parameters, masked, factors, activations, widest }))
    }

    pub fn recorded(stage: Stage, record: &Record) -> Result<Arc<Self>> {
        Self::new(stage, &record.config, &record.data.layout, record.data.context.masked)
    }

    pub fn parameter_count(&self) -> usize {
        self.parameters.iter().map(Parameter::count).fold(0, usize::saturating_add)
    }

    /// From a state to the next, or to itself.
    pub fn forward(&self, weights: &Weights, x: Field) -> Field {
        let given = (self.input.context > 0).then(|| context::split(x.clone(), self.input.context).1);
        let y = Part::ALL.into_iter().fold(x, |x, part| self.part(part, weights, x));
        let Some(given) = given else { return y };
        let own = y.narrow(4, 0, self.input.channels - self.input.context);
        // Missing cells go back to what they were in the input.
        context::join(if self.masked { context::masked(own, given.clone()) } else { own }, given)
    }

    /// A part that the network lacks leaves the field as it is. The decoder gives the fields alone.
    pub fn part(&self, part: Part, weights: &Weights, x: Field) -> Field {
        let Some(layer) = &self.parts[part as usize] else { return x };
        if self.input.context == 0 {
            return layer.forward(weights, x);
        }
        let (own, given) = context::split(x.clone(), self.input.context);
        match part {
            Part::Encoder => {
                context::join(layer.forward(weights, own), context::pooled(given, &self.latent.grid, &self.factors))
            }
            Part::Stepper => context::join(layer.forward(weights, x), given),
            Part::Decoder => layer.forward(weights, own),
        }
    }

    /// What the loss compares of a prediction and its target: neither the context nor the target's missing cells.
    pub fn comparable(&self, prediction: Field, target: Field) -> (Field, Field) {
        if self.input.context == 0 {
            return (prediction, target);
        }
        let (target, given) = context::split(target, self.input.context);
        let prediction = prediction.narrow(4, 0, target.dims()[4]);
        (if self.masked { context::masked(prediction, given) } else { prediction }, target)
    }
}

/// A network with values.
#[derive(Clone)]
pub struct Model {
    pub network: Arc<Network>,
    pub weights: Weights,
}

impl Model {
    pub fn initial(network: Arc<Network>, seed: u64, device: &Device) -> Self {
        Self { weights: Weights::initial(&network.parameters, seed, device), network }
    }

    pub fn load(stage: Stage, saved: &Saved, device: &Device) -> Result<Self> {
        let network = Network::recorded(stage, &saved.record)?;
        Ok(Self { weights: Weights::from_arrays(&network.parameters, &saved.arrays, device)?, network })
    }

    pub fn device(&self) -> Device {
        self.weights.store.device()
    }

    pub fn forward(&self, x: Field) -> Field {
        self.network.forward(&self.weights, x)
    }

    pub fn part(&self, part: Part, x: Field) -> Field {
        self.network.part(part, &self.weights, x)
    }
}
