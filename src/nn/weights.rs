//! A network's parameters: what each one is, and its values on a device.

use std::sync::Arc;

use anyhow::{Context, Result};

use burn::tensor::Device;
use rand::RngExt;
use rand_distr::StandardNormal;
use rayon::prelude::*;

use crate::ops::{Store, Weight};
use crate::random;
use crate::run::Array;

#[derive(Clone, Copy)]
pub struct ParameterId(pub usize);

#[derive(Clone, Copy)]
pub(super) enum Init {
    Constant(f32),
    Uniform(f32, f32),
    Normal(f32),
}

#[derive(Clone)]
pub struct Parameter {
    pub name: String,
    pub shape: Vec<usize>,
    /// A convolution between hidden layers, which is what Muon suits.
    pub inner: bool,
    pub(super) init: Init,
}

impl Parameter {
    pub fn count(&self) -> usize {
        self.shape.iter().fold(1, |count, &len| count.saturating_mul(len))
    }

    /// Drawn on the host, so that every device starts from the same values.
    fn initial(&self, seed: u64) -> Vec<f32> {
        let mut random = random::generator(seed, &self.name, 0);
        let draw = |_| match self.init {
            Init::Constant(value) => value,
            Init::Uniform(low, high) => low + (high - low) * random.random::<f32>(),
            Init::Normal(deviation) => deviation * random.sample::<f32, _>(StandardNormal),
        };
        (0..self.count()).map(draw).collect()
    }
}

/// The values of a network's parameters.
#[derive(Clone)]
pub struct Weights {
    pub parameters: Arc<[Parameter]>,
    pub store: Store,
}

impl Weights {
    pub fn initial(parameters: &Arc<[Parameter]>, seed: u64, device: &Device) -> Self {
        Self::from_values(parameters, parameters.par_iter().map(|parameter| parameter.initial(seed)).collect(), device)
    }

    pub fn from_values(parameters: &Arc<[Parameter]>, values: Vec<Vec<f32>>, device: &Device) -> Self {
        Self { parameters: parameters.clone(), store: Store::new(values, device) }
    }

    /// From the arrays that `to_arrays` made.
    pub fn from_arrays(parameters: &Arc<[Parameter]>, arrays: &[Array], device: &Device) -> Result<Self> {
        let values = parameters.iter().map(|parameter| parameter.find(arrays, ""));
        Ok(Self::from_values(parameters, values.collect::<Result<_>>()?, device))
    }

    pub fn to_arrays(&self) -> Vec<Array> {
        self.parameters
            .iter()
            .zip(self.store.parameters())
            .map(|(parameter, values)| parameter.array("", values))
            .collect()
    }

    /// The same parameters, as another view of their store.
    pub fn with(&self, store: Store) -> Self {
        Self { parameters: self.parameters.clone(), store }
    }

    pub(super) fn get<const D: usize>(&self, ParameterId(index): ParameterId) -> Weight<D> {
        self.store.weight(index, std::array::from_fn(|axis| self.parameters[index].shape[axis]))
    }
}

impl Parameter {
    /// Values of this parameter's shape, for saving.
    pub fn array(&self, prefix: &str, values: Vec<f32>) -> Array {
        Array { name: format!("{prefix}{}", self.name), shape: self.shape.clone(), values }
    }

    pub fn find(&self, arrays: &[Array], prefix: &str) -> Result<Vec<f32>> {
        let name = format!("{prefix}{}", self.name);
        let array = arrays
            .iter()
            .find(|array| array.name == name && array.shape == self.shape && array.values.len() == self.count());
        Ok(array
            .with_context(|| {
                format!("the saved model has no {name} of shape {:?}; train it anew with --overwrite", self.shape)
            })?
            .values
            .clone())
    }
}
