//! A network's parameters: what each one is, and its values on a device.

use std::sync::Arc;

use anyhow::{Context, Result};
use burn::Tensor;
use burn::tensor::Device;
use rand::RngExt;
use rand_distr::StandardNormal;
use rayon::prelude::*;

use crate::run::Array;
use crate::{ops, random};

#[derive(Clone, Copy)]
pub struct ParameterId(pub(super) usize);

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

/// One flat tensor for each parameter.
#[derive(Clone)]
pub struct Weights {
    pub parameters: Arc<[Parameter]>,
    pub tensors: Vec<Tensor<1>>,
}

impl Weights {
    pub fn initial(parameters: &Arc<[Parameter]>, seed: u64, device: &Device) -> Self {
        Self::from_values(parameters, parameters.par_iter().map(|parameter| parameter.initial(seed)).collect(), device)
    }

    pub fn from_values(parameters: &Arc<[Parameter]>, values: Vec<Vec<f32>>, device: &Device) -> Self {
        let tensors = values
            .into_iter()
            .zip(parameters.iter())
            .map(|(values, parameter)| ops::tensor(values, [parameter.count()], device));
        Self { parameters: parameters.clone(), tensors: tensors.collect() }
    }

    /// From the arrays that `to_arrays` made with this prefix.
    pub fn from_arrays(parameters: &Arc<[Parameter]>, arrays: &[Array], prefix: &str, device: &Device) -> Result<Self> {
        let values = parameters.iter().map(|parameter| parameter.find(arrays, prefix));
        Ok(Self::from_values(parameters, values.collect::<Result<_>>()?, device))
    }

    pub fn to_arrays(&self, prefix: &str) -> Vec<Array> {
        self.parameters.iter().zip(&self.tensors).map(|(parameter, tensor)| parameter.array(prefix, tensor)).collect()
    }

    /// The same values as leaves of a new graph.
    pub fn tracked(&self) -> Self {
        let tensors = self.tensors.iter().map(|tensor| tensor.clone().autodiff().require_grad());
        Self { parameters: self.parameters.clone(), tensors: tensors.collect() }
    }

    pub(super) fn get<const D: usize>(&self, ParameterId(index): ParameterId) -> Tensor<D> {
        self.tensors[index].clone().reshape(std::array::from_fn::<_, D, _>(|axis| self.parameters[index].shape[axis]))
    }
}

impl Parameter {
    /// Values of this parameter's shape, for saving.
    pub fn array(&self, prefix: &str, tensor: &Tensor<1>) -> Array {
        Array { name: format!("{prefix}{}", self.name), shape: self.shape.clone(), values: ops::values(tensor.clone()) }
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
