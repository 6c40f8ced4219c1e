//! One optimiser step: the loss and its gradient, on a batch in one pass or several, and the update.

use anyhow::{Result, ensure};

use super::footprint::micro_batch;
use super::large_scales::LargeScales;
use super::objective;
use crate::config::{Optimizer, Train};
use crate::device::{Chosen, exhaustion};
use crate::model::Model;
use crate::nn::{Parameter, Weights};
use crate::ops::{Field, Inputs, Optimiser, Replay, Rule, Tally, UpdateSettings};
use crate::progress::Progress;
use crate::ranks;
use crate::run::Array;

/// A model with its optimiser's state.
pub struct Learner {
    pub model: Model,
    settings: Train,
    filter: Option<LargeScales>,
    rules: Vec<Rule>,
    optimiser: Optimiser,
    /// Into which a batch is cut.
    pub passes: usize,
    replay: Replay,
}

impl Learner {
    /// With the running averages of a checkpoint's `arrays`, if there are any.
    pub fn new(model: Model, settings: &Train, device: &Chosen, arrays: Option<&[Array]>) -> Result<Self> {
        let (batch, count) = (settings.batch, ranks::place().count);
        ensure!(
            batch >= count,
            "a batch of {batch} cannot be shared among {count} ranks; raise the stage's train.batch, or start fewer"
        );
        let rule = |parameter: &Parameter| match parameter.shape[..] {
            [taps, inputs, outputs] if parameter.inner && settings.optimizer == Optimizer::Muon => {
                Rule::Muon { inputs: taps * inputs, outputs }
            }
            _ => Rule::AdamW,
        };
        let rules: Vec<Rule> = model.network.parameters.iter().map(rule).collect();
        let moment = |arrays: &[Array], order: usize| {
            let find = |(parameter, rule): (&Parameter, &Rule)| match order < rule.moments() {
                true => parameter.find(arrays, &moment_prefix(order)),
                false => Ok(vec![0.0; parameter.count()]),
            };
            model.network.parameters.iter().zip(&rules).map(find).collect::<Result<Vec<_>>>()
        };
        let moments = arrays.map(|arrays| anyhow::Ok([moment(arrays, 0)?, moment(arrays, 1)?])).transpose()?;
        let samples = micro_batch(&model.network, settings, device);
        Ok(Self {
            optimiser: Optimiser::new(&model.weights.store, &rules, device.format, moments),
            passes: ranks::share_of(settings.batch).len() / samples,
            replay: Replay::new(model.network.input.batch(samples), &device.device),
            settings: settings.clone(),
            filter: (settings.large_scales > 0.0).then(|| LargeScales::new(&model.network, &device.device)),

            rules,
            model,
        })
    }

    /// Puts one pass's inputs on the device. A GPU compiles the pass and records it.
    pub fn prepare(&mut self, inputs: Inputs, progress: &dyn Progress) {
        let Self { model, settings, filter, optimiser, replay, .. } = self;
        replay.feed(inputs);
        if replay.can_record() {
            progress.status("preparing GPU kernels, which takes a while the first time");
            if let Err(cause) = replay.record(|fields| learn(model, settings, filter.as_ref(), optimiser, fields))
                && exhaustion(&cause.to_string()).is_none()
            {
                progress.note(&format!("The step could not be recorded as a graph, so it will be slower: {cause}"));
            }
            optimiser.forget_rehearsal();
        }
    }

    /// Learns from each pass's inputs, with the learning rates times `rate`. On a GPU it only queues the work.
    pub fn step(&mut self, batch: Vec<Inputs>, step: usize, rate: f64) {
        for inputs in batch {
            self.replay.feed(inputs);
            self.learn();
        }
        self.update(step, rate);
    }

    /// Adds the gradient of what was fed last.
    pub fn learn(&self) {
        self.replay.run(|fields| learn(&self.model, &self.settings, self.filter.as_ref(), &self.optimiser, fields));
    }

    pub fn update(&mut self, step: usize, rate: f64) {
        let Train { learning_rate, muon_learning_rate, betas, weight_decay, clip, .. } = self.settings;
        let settings = UpdateSettings {
            step,
            adam_rate: (rate * learning_rate) as f32,
            muon_rate: (rate * muon_learning_rate) as f32,
            betas: betas.map(|beta| beta as f32),
            weight_decay: weight_decay as f32,
            clip: clip as f32,
        };
        self.optimiser.step(&mut self.model.weights.store, &settings);
    }

    /// Of all ranks. Waits for the device.
    pub fn take_tally(&mut self) -> Tally {
        let Tally { loss, diverged } = self.optimiser.take_tally();
        let all = ranks::all([loss, diverged.unwrap_or(0) as f64]);
        Tally {
            loss: all.iter().map(|[loss, _]| loss).sum(),
            diverged: all.iter().map(|&[_, step]| step as usize).filter(|&step| step > 0).min(),
        }
    }

    /// The weights and the running averages.
    pub fn arrays(&self) -> Vec<Array> {
        let moments = self.optimiser.moments().into_iter().enumerate().flat_map(|(order, moments)| {
            let owners = self.model.network.parameters.iter().zip(&self.rules).zip(moments);
            let used = owners.filter(move |((_, rule), _)| order < rule.moments());
            used.map(move |((parameter, _), values)| parameter.array(&moment_prefix(order), values))
        });
        self.model.weights.to_arrays().into_iter().chain(moments).collect()
    }
}

/// The graph is gone when this returns, so the update finds the weights unshared and works in place.
fn learn(model: &Model, settings: &Train, filter: Option<&LargeScales>, optimiser: &Optimiser, fields: &[Field]) {
    let weights: Weights = model.weights.with(optimiser.learning(&model.weights.store));
    optimiser.learn(objective::losses(&model.network, &weights, fields, settings, filter));
}

fn moment_prefix(order: usize) -> String {
    format!("moment{}.", order + 1)
}
