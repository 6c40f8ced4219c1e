//! What a network is to learn from a window of fields: the first is given, and the others are to follow from it.

use crate::config::{Loss, Strategy, Train};
use crate::model::{Network, Part};
use crate::nn::Weights;
use crate::ops::{self, Field};

/// How many passes through the network the backward pass needs at once.
pub fn passes_kept(network: &Network, settings: &Train) -> usize {
    let unrolled = if settings.pushforward { 1 } else { settings.unroll };
    if network.strategy == Strategy::Combined { settings.unroll + 1 } else { unrolled }
}

/// Each sample's share of the batch's loss.
pub fn losses(network: &Network, weights: &Weights, window: &[Field], settings: &Train) -> Field {
    let mean = |pairs: Vec<(Field, Field)>| {
        let (relative, weight) = (matches!(settings.loss, Loss::RelativeL2), ((pairs.len() * settings.batch) as f32).recip());
        let losses = pairs.into_iter().map(|(prediction, target)| ops::loss(prediction, target, relative, weight));
        losses.reduce(|total, loss| total + loss).expect("a window has a target")
    };
    if network.strategy != Strategy::Combined {
        return mean(unroll(weights, window, settings, |weights, x| network.forward(weights, x)));
    }
    let latents: Vec<Field> = window.iter().map(|field| network.part(Part::Encoder, weights, field.clone())).collect();
    let decoded = latents.iter().map(|latent| network.part(Part::Decoder, weights, latent.clone()));
    mean(decoded.zip(window.iter().cloned()).collect())
        + mean(unroll(weights, &latents, settings, |weights, x| network.part(Part::Stepper, weights, x)))
}

/// Predictions with their targets. Pushforward learns from the last step alone, on the errors of those before it.
fn unroll(weights: &Weights, window: &[Field], settings: &Train, step: impl Fn(&Weights, Field) -> Field) -> Vec<(Field, Field)> {
    let (unlearnt, frozen) = (if settings.pushforward { window.len() - 2 } else { 0 }, weights.with(weights.store.frozen()));
    let mut state = (0..unlearnt).fold(window[0].clone(), |state, _| step(&frozen, state.detach()));
    let predict = |target: &Field| {
        state = step(weights, state.clone());
        (state.clone(), target.clone())
    };
    window[unlearnt + 1..].iter().map(predict).collect()
}
