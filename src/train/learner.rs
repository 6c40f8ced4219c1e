//! One optimiser step: the unrolled loss, its gradient and the update.

use anyhow::Result;
use burn::Tensor;

use crate::config::{Loss, Optimizer, Train};
use crate::model::Model;
use crate::nn::{Parameter, Weights};
use crate::ops::{self, Field, Rule, Slot, UpdateSettings};
use crate::run::Array;

/// Added to the mean square of a normalised target, so that a frame at rest does not swamp its batch.
const TARGET_FLOOR: f32 = 1e-2;
/// Keeps the root's slope finite where the error is zero.
const ERROR_FLOOR: f32 = 1e-12;

/// A model with its optimiser's state.
pub struct Learner {
    pub model: Model,
    settings: Train,
    /// For each parameter, its rule and running averages.
    state: Vec<(Rule, Vec<Tensor<1>>)>,
}

impl Learner {
    pub fn new(model: Model, settings: &Train) -> Self {
        let start = |parameter: &Parameter| {
            let rule = match parameter.shape[..] {
                [taps, inputs, outputs] if parameter.inner && settings.optimizer == Optimizer::Muon => {
                    Rule::Muon { inputs: taps * inputs, outputs }
                }
                _ => Rule::AdamW,
            };
            (rule, (0..rule.moments()).map(|_| Tensor::zeros([parameter.count()], &model.device())).collect())
        };
        Self { state: model.network.parameters.iter().map(start).collect(), model, settings: settings.clone() }
    }

    /// Learns to predict each later field of `window` from the first, with the learning rates times `rate`.
    /// Returns the loss, or nothing if it or its gradient is not finite, which leaves the model spoilt.
    pub fn step(&mut self, window: Vec<Vec<f32>>, step: usize, rate: f64) -> Option<f32> {
        let (loss, gradients) = self.loss_and_gradients(window);
        let slots = (self.model.weights.tensors.drain(..).zip(gradients).zip(self.state.drain(..)))
            .map(|((value, gradient), (rule, moments))| Slot { rule, value, gradient, moments });
        let Train { learning_rate, muon_learning_rate, betas, weight_decay, clip, .. } = self.settings;
        let settings = UpdateSettings {
            step,
            adam_rate: (rate * learning_rate) as f32,
            muon_rate: (rate * muon_learning_rate) as f32,
            betas: betas.map(|beta| beta as f32),
            weight_decay: weight_decay as f32,
            clip: clip as f32,
        };
        let (slots, norm) = ops::update(slots.collect(), &settings);
        (self.model.weights.tensors, self.state) =
            slots.into_iter().map(|slot| (slot.value, (slot.rule, slot.moments))).unzip();
        (loss.is_finite() && norm.is_finite()).then_some(loss)
    }

    /// The graph is gone when this returns, so the update finds the weights unshared and works in place.
    fn loss_and_gradients(&self, window: Vec<Vec<f32>>) -> (f32, Vec<Tensor<1>>) {
        let (Model { network, weights }, device) = (&self.model, self.model.device());
        let weights = weights.tracked();
        let mut fields = window.into_iter().map(|values| network.input.field(values, &device));
        let mut state = fields.next().expect("a window has a first field");
        let losses = fields.map(|target| {
            state = network.forward(&weights, state.clone());
            loss(self.settings.loss, state.clone(), target)
        });
        let loss = Tensor::cat(losses.collect(), 0).mean();
        let mut graph = loss.backward();
        let gradients = weights
            .tensors
            .iter()
            .map(|tensor| tensor.grad_remove(&mut graph).expect("every parameter affects the loss"));
        (ops::values(loss)[0], gradients.collect())
    }

    /// The weights and the running averages.
    pub fn arrays(&self) -> Vec<Array> {
        let moments = self.model.network.parameters.iter().zip(&self.state).flat_map(|(parameter, (_, moments))| {
            moments.iter().enumerate().map(|(order, moment)| parameter.array(&moment_prefix(order), moment))
        });
        self.model.weights.to_arrays("").into_iter().chain(moments).collect()
    }

    pub fn restore(&mut self, arrays: &[Array]) -> Result<()> {
        let (parameters, device) = (&self.model.network.parameters, self.model.device());
        self.model.weights = Weights::from_arrays(parameters, arrays, "", &device)?;
        for (parameter, (_, moments)) in parameters.iter().zip(&mut self.state) {
            for (order, moment) in moments.iter_mut().enumerate() {
                *moment = ops::tensor(parameter.find(arrays, &moment_prefix(order))?, [parameter.count()], &device);
            }
        }
        Ok(())
    }
}

fn moment_prefix(order: usize) -> String {
    format!("moment{}.", order + 1)
}

/// For each sample.
fn loss(kind: Loss, prediction: Field, target: Field) -> Tensor<1> {
    let mean_square = |field: Field| field.flatten::<2>(1, 4).square().mean_dim(1).squeeze_dim::<1>(1);
    let error = mean_square(prediction - target.clone());
    match kind {
        Loss::Mse => error,
        Loss::RelativeL2 => ((error + ERROR_FLOOR) / (mean_square(target) + TARGET_FLOOR)).sqrt(),
    }
}
