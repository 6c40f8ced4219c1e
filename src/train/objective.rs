//! What a network is to learn from a window of fields: the first is given, and the others are to follow from it.

use super::large_scales::LargeScales;
use crate::config::{Loss, Strategy, Train};
use crate::model::{Network, Part};
use crate::nn::Weights;
use crate::ops::{self, Field};

/// How many passes through the network the backward pass needs at once.
pub fn passes_kept(network: &Network, settings: &Train) -> usize {
    if network.strategy == Strategy::Combined {
        settings.unroll + 1
    } else if settings.pushforward {
        settings.unroll.min(2)
    } else {
        settings.unroll
    }
}

/// Each sample's share of the batch's loss.
pub fn losses(
    network: &Network,
    weights: &Weights,
    window: &[Field],
    settings: &Train,
    filter: Option<&LargeScales>,
) -> Field {
    let mean = |pairs: Vec<(Field, Field)>| {
        let (relative, weight) =
            (matches!(settings.loss, Loss::RelativeL2), ((pairs.len() * settings.batch) as f32).recip());
        let losses = pairs.into_iter().map(|(prediction, target)| network.comparable(prediction, target)).flat_map(
            |(prediction, target)| {
                let large = filter.map(|filter| {
                    ops::loss(
                        filter.of(prediction.clone()),
                        filter.of(target.clone()),
                        relative,
                        weight * settings.large_scales as f32,
                    )
                });
                large.into_iter().chain([ops::loss(prediction, target, relative, weight)])
            },
        );
        losses.reduce(|total, loss| total + loss).expect("a window has a target")
    };
    if network.strategy != Strategy::Combined {
        let predictions = unroll(weights, window[0].clone(), settings, |weights, x| network.forward(weights, x));
        return mean(predictions.into_iter().map(|(step, field)| (field, window[step].clone())).collect());
    }
    // A predicted latent is judged by the field that it decodes to. Against an encoded target, the encoder would
    // learn to make latents that are easy to predict and hard to tell apart.
    let start = network.part(Part::Encoder, weights, window[0].clone());
    let predictions = unroll(weights, start.clone(), settings, |weights, x| network.part(Part::Stepper, weights, x));
    let decode = |(step, latent): (usize, Field)| (network.part(Part::Decoder, weights, latent), window[step].clone());
    mean(vec![decode((0, start))]) + mean(predictions.into_iter().map(decode).collect())
}

/// The states that are learnt from, each with its step. With pushforward they are the first, and the last, whose
/// input has the errors of the steps before it and passes no gradient back to them.
fn unroll(
    weights: &Weights,
    mut state: Field,
    settings: &Train,
    advance: impl Fn(&Weights, Field) -> Field,
) -> Vec<(usize, Field)> {
    let frozen = weights.with(weights.store.frozen());
    let step = |step: usize| {
        let (learnt, cut) =
            (!settings.pushforward || step == 1 || step == settings.unroll, settings.pushforward && step > 1);
        state = advance(
            if learnt { weights } else { &frozen },
            if cut { state.clone().without_autodiff() } else { state.clone() },
        );
        learnt.then(|| (step, state.clone()))
    };
    (1..=settings.unroll).filter_map(step).collect()
}
