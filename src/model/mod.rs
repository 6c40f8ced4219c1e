//! The networks, and the emulators that are made of them.

mod autoencoder;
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
use crate::grid::Grid;
use crate::nn::{Builder, Layer, Parameter, Weights};
use crate::ops::{self, Field};
use crate::run::Saved;

/// The shape of one sample.
#[derive(Clone, Debug)]
pub struct FieldShape {
    pub grid: Grid,
    pub channels: usize,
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

/// An architecture, without values. Its output has the shape of its input.
pub struct Network {
    /// In the order of `Part`.
    parts: [Option<Layer>; 3],
    /// A network with all three parts has a joint one.
    pub strategy: Strategy,
    pub input: FieldShape,
    /// What the encoder gives.
    pub latent: FieldShape,
    pub parameters: Arc<[Parameter]>,
    /// Values per sample that a training pass keeps.
    pub activations: f64,
    /// The most of those in one field.
    pub widest: f64,
}

/// A time step, as an increment to the state or as the next state.
fn stepper(layers: Vec<Layer>, increment: bool) -> Layer {
    let body = Layer::rounded(layers);
    if increment { Layer::residual(vec![body], None) } else { body }
}

impl Network {
    /// Lays out a stage's network for data with `channels` on `grid`.
    pub fn new(stage: Stage, config: &Config, grid: &Grid, channels: usize) -> Result<Arc<Self>> {
        let strategy = if stage == Stage::Propagator { config.strategy } else { Strategy::TwoStage };
        let mut input = FieldShape { grid: grid.clone(), channels };
        let (mut builder, mut latent, mut ends) = (Builder::new(grid, channels), input.clone(), [None, None]);
        if !Stage::BASELINES.contains(&stage) {
            let (encoder, decoder);
            (encoder, latent, decoder) = autoencoder::build(&mut builder, &config.autoencoder)?;
            ends = [Some(encoder), Some(decoder)];
        }
        if stage == Stage::Propagator && strategy == Strategy::TwoStage {
            (builder, input, ends) = (Builder::new(grid, channels), latent.clone(), [None, None]);
        }
        builder.enter(stage.key());
        (builder.grid, builder.channels) = (latent.grid.clone(), latent.channels);
        let stepper = match stage {
            Stage::Autoencoder => None,
            Stage::Propagator => Some(propagator::build(&mut builder, &config.propagator)?),
            Stage::Fno => Some(fno::build(&mut builder, &config.fno)?),
            Stage::Resnet => Some(resnet::build(&mut builder, &config.resnet)),
        };
        let ([encoder, decoder], Builder { parameters, activations, widest, .. }) = (ends, builder);
        let parts = [encoder, stepper, decoder];
        Ok(Arc::new(Self { parts, strategy, input, latent, parameters: parameters.into(), activations, widest }))
    }

    pub fn parameter_count(&self) -> usize {
        self.parameters.iter().map(Parameter::count).fold(0, usize::saturating_add)
    }

    pub fn forward(&self, weights: &Weights, x: Field) -> Field {
        self.parts.iter().flatten().fold(x, |x, part| part.forward(weights, x))
    }

    /// A part that the network lacks leaves the field as it is.
    pub fn part(&self, part: Part, weights: &Weights, x: Field) -> Field {
        self.parts[part as usize].iter().fold(x, |x, part| part.forward(weights, x))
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
        let layout = &saved.record.data.layout;
        let network = Network::new(stage, &saved.record.config, &layout.grid, layout.channels())?;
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
