//! What takes normalised fields through time.

use super::{Model, Part};
use crate::config::Strategy;
use crate::data::Normalisation;
use crate::ops::{self, Field};

pub trait Emulator: Sync {
    /// The model whose input is the field.
    fn entry(&self) -> &Model;
    fn encode(&self, field: Field) -> Field;
    fn step(&self, state: Field) -> Field;
    fn decode(&self, state: Field) -> Field;
}

impl dyn Emulator + '_ {
    /// The fields after `start`, without end. The state is encoded once and never leaves its own space.
    /// Each is valid until the next is asked for.
    pub fn rollout(&self, start: Field) -> impl Iterator<Item = Field> {
        ops::iterate(self.encode(start), |state| self.step(state), |state| self.decode(state))
    }
}

/// A baseline, or a latent model that was trained as one network.
impl Emulator for Model {
    fn entry(&self) -> &Model {
        self
    }

    fn encode(&self, field: Field) -> Field {
        if self.network.strategy == Strategy::Combined { self.part(Part::Encoder, field) } else { field }
    }

    fn step(&self, state: Field) -> Field {
        if self.network.strategy == Strategy::Combined { self.part(Part::Stepper, state) } else { self.forward(state) }
    }

    fn decode(&self, state: Field) -> Field {
        if self.network.strategy == Strategy::Combined { self.part(Part::Decoder, state) } else { state }
    }
}

pub struct LatentEmulator {
    autoencoder: Model,
    propagator: Model,
    mean: Field,
    gain: Field,
    deviation: Field,
}

impl LatentEmulator {
    pub fn new(autoencoder: Model, propagator: Model, latents: &Normalisation) -> Self {
        let [mean, gain, deviation] = [&latents.mean, &latents.gain(), &latents.deviation].map(|values| {
            ops::tensor(
                values.iter().map(|&value| value as f32).collect(),
                [1, 1, 1, 1, values.len()],
                &autoencoder.device(),
            )
        });
        Self { autoencoder, propagator, mean, gain, deviation }
    }
}

impl Emulator for LatentEmulator {
    fn entry(&self) -> &Model {
        &self.autoencoder
    }

    fn encode(&self, field: Field) -> Field {
        (self.autoencoder.part(Part::Encoder, field) - self.mean.clone()) * self.gain.clone()
    }

    fn step(&self, state: Field) -> Field {
        self.propagator.forward(state)
    }

    fn decode(&self, state: Field) -> Field {
        self.autoencoder.part(Part::Decoder, state * self.deviation.clone() + self.mean.clone())
    }
}
