//! The optimiser's update of all parameters: clipping by the global norm, then AdamW or Muon.

use std::ops::Range;

use burn::Tensor;

use super::values;

pub(super) const ADAM_EPSILON: f32 = 1e-8;
pub(super) const MUON_EPSILON: f32 = 1e-12;
pub(super) const MUON_MOMENTUM: f32 = 0.95;
/// `X ← aX + b(XXᵀ)X + c(XXᵀ)²X`, repeated, takes the singular values of `X` to about 1.
pub(super) const NEWTON_SCHULZ: [f32; 3] = [3.4445, -4.7750, 2.0315];
pub(super) const NEWTON_SCHULZ_STEPS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    AdamW,
    /// Nesterov momentum, orthogonalised as an `[inputs, outputs]` matrix.
    Muon {
        inputs: usize,
        outputs: usize,
    },
}

impl Rule {
    /// How many running averages the rule keeps.
    pub fn moments(self) -> usize {
        match self {
            Self::AdamW => 2,
            Self::Muon { .. } => 1,
        }
    }
}

/// Where a parameter lies in its store, and how it learns.
pub(super) type Segment = (Range<usize>, Rule);

/// One parameter, flat, with its gradient and running averages.
pub(super) struct Slot {
    pub rule: Rule,
    pub value: Tensor<1>,
    pub gradient: Tensor<1>,
    pub moments: [Tensor<1>; 2],
}

#[derive(Clone, Copy, Debug)]
pub struct UpdateSettings {
    /// Counted from 1.
    pub step: usize,
    pub adam_rate: f32,
    pub muon_rate: f32,
    pub betas: [f32; 2],
    pub weight_decay: f32,
    /// The largest global gradient norm; 0 for no limit.
    pub clip: f32,
}

impl UpdateSettings {
    pub(super) fn gradient_scale(&self, norm: f32) -> f32 {
        if self.clip > 0.0 && norm > self.clip { self.clip / norm } else { 1.0 }
    }

    /// What undoes the bias of Adam's two averages towards zero.
    pub(super) fn corrections(&self) -> [f32; 2] {
        self.betas.map(|beta| (1.0 - f64::from(beta).powf(self.step as f64)).recip() as f32)
    }

    /// What the old value is multiplied by, and what the rule's direction is.
    pub(super) fn retention_and_rate(&self, rule: Rule) -> (f32, f32) {
        let (rate, gain) = match rule {
            Rule::AdamW => (self.adam_rate, 1.0),
            Rule::Muon { inputs, outputs } => (self.muon_rate, (outputs as f32 / inputs as f32).max(1.0).sqrt()),
        };
        (1.0 - rate * self.weight_decay, rate * gain)
    }
}

pub(super) fn definition(slots: &mut [Slot], settings: &UpdateSettings) {
    let squares = slots.iter().map(|slot| slot.gradient.clone().square().sum()).collect();
    let norm = values(Tensor::cat(squares, 0).sum())[0].sqrt();
    for Slot { rule, value, gradient, moments } in slots {
        let gradient = gradient.clone() * settings.gradient_scale(norm);
        let direction = match *rule {
            Rule::AdamW => {
                let ([beta1, beta2], [first, second]) = (settings.betas, settings.corrections());
                moments[0] = moments[0].clone() * beta1 + gradient.clone() * (1.0 - beta1);
                moments[1] = moments[1].clone() * beta2 + gradient.square() * (1.0 - beta2);
                moments[0].clone() * first / ((moments[1].clone() * second).sqrt() + ADAM_EPSILON)
            }
            Rule::Muon { inputs, outputs } => {
                moments[0] = moments[0].clone() * MUON_MOMENTUM + gradient.clone();
                let ahead = gradient + moments[0].clone() * MUON_MOMENTUM;
                orthogonalise(ahead.reshape([inputs, outputs])).flatten(0, 1)
            }
        };
        let (retention, rate) = settings.retention_and_rate(*rule);
        *value = value.clone() * retention - direction * rate;
    }
}

fn orthogonalise(x: Tensor<2>) -> Tensor<2> {
    if x.dims()[0] > x.dims()[1] {
        return orthogonalise(x.transpose()).transpose();
    }
    let [a, b, c] = NEWTON_SCHULZ;
    let unit = x.clone() / (x.square().sum().sqrt() + MUON_EPSILON).unsqueeze();
    (0..NEWTON_SCHULZ_STEPS).fold(unit, |x, _| {
        let gram = x.clone().matmul(x.clone().transpose());
        x.clone() * a + (gram.clone() * b + gram.clone().matmul(gram) * c).matmul(x)
    })
}
