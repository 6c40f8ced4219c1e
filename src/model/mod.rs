//! The three networks, and the two emulators that are made of them.

mod autoencoder;
mod emulator;
mod fno;
mod propagator;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::Result;
use burn::tensor::Device;

pub use emulator::{Emulator, LatentEmulator};

use crate::config::{Config, Stage};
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

    /// A batch from whole samples.
    pub fn field(&self, values: Vec<f32>, device: &Device) -> Field {
        let ([nx, ny, nz], batch) = (self.grid.extent(), values.len() / self.values());
        ops::tensor(values, [batch, nx, ny, nz, self.channels], device)
    }
}

/// An architecture, without values. Its output has the shape of its input.
pub struct Network {
    /// One, or an encoder and a decoder.
    parts: Vec<Layer>,
    pub input: FieldShape,
    /// What the first part gives.
    pub latent: FieldShape,
    pub parameters: Arc<[Parameter]>,
    /// Values per sample that a training pass keeps.
    pub activations: f64,
}

impl Network {
    /// Lays out a stage's network for data with `channels` on `grid`.
    pub fn new(stage: Stage, config: &Config, grid: &Grid, channels: usize) -> Result<Arc<Self>> {
        let data = FieldShape { grid: grid.clone(), channels };
        Ok(Arc::new(match stage {
            Stage::Autoencoder => autoencoder::build(&config.autoencoder, data)?,
            Stage::Propagator => {
                propagator::build(&config.propagator, autoencoder::build(&config.autoencoder, data)?.latent)?
            }
            Stage::Fno => fno::build(&config.fno, data)?,
        }))
    }

    fn from_parts(builder: Builder, parts: Vec<Layer>, input: FieldShape, latent: FieldShape) -> Self {
        Self { parts, input, latent, parameters: builder.parameters.into(), activations: builder.activations }
    }

    /// A network that takes a time step, as an increment to its input or as the next state.
    fn stepper(builder: Builder, layers: Vec<Layer>, increment: bool, state: FieldShape) -> Self {
        let body = if increment { Layer::residual(layers, None) } else { Layer::Sequence(layers) };
        Self::from_parts(builder, vec![body], state.clone(), state)
    }

    pub fn parameter_count(&self) -> usize {
        self.parameters.iter().map(Parameter::count).fold(0, usize::saturating_add)
    }

    pub fn forward(&self, weights: &Weights, x: Field) -> Field {
        self.parts.iter().fold(x, |x, part| part.forward(weights, x))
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
        Ok(Self { weights: Weights::from_arrays(&network.parameters, &saved.arrays, "", device)?, network })
    }

    pub fn device(&self) -> Device {
        self.weights.tensors[0].device()
    }

    pub fn forward(&self, x: Field) -> Field {
        self.network.forward(&self.weights, x)
    }

    /// An autoencoder's first half.
    pub fn encode(&self, x: Field) -> Field {
        self.network.parts[0].forward(&self.weights, x)
    }

    /// An autoencoder's second half.
    pub fn decode(&self, latent: Field) -> Field {
        self.network.parts[1].forward(&self.weights, latent)
    }
}
