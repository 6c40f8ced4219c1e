//! Predictions in physical units, and their scores.

use std::time::Instant;

use anyhow::Result;
use rayon::prelude::*;

use crate::data::{Clip, Dataset, Normalisation};
use crate::metrics::{Scores, compare};
use crate::model::{Emulator, Model, Network, Part};
use crate::ops::{self, Field};

/// Validation looks at no more than this many windows, each of no more than this many frames.
const VALIDATION_WINDOWS: usize = 32;
const VALIDATION_FRAMES: usize = 32;
/// Nor at more values than this in each step, unless one window has more.
const VALIDATION_VALUES: usize = 1 << 20;

/// A batch that keeps the kernels busy, and whose layers' outputs add up to no more than 256 MB.
pub fn inference_batch(network: &Network) -> usize {
    ((f64::from(1 << 26) / network.activations) as usize).clamp(1, 48)
}

/// A way to get the frames that follow a first one.
#[derive(Clone, Copy)]
pub enum Predictor<'a> {
    Rollout(&'a dyn Emulator),
    /// The true frames through an autoencoder: what a perfect propagator would score.
    Reconstruction(&'a Model),
    /// The first frame, for ever.
    Persistence,
}

/// Data as a model reads it.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub data: &'a Dataset,
    pub normalisation: &'a Normalisation,
}

/// The predictions of one step for consecutive clips.
pub struct Predicted {
    /// The index of the first of those clips.
    pub first: usize,
    /// Counted from 1.
    pub step: usize,
    pub frames: Vec<f32>,
}

impl Source<'_> {
    /// Predicts `steps` frames after each clip's first, handing them over as they come. Returns the seconds that predicting took.
    pub fn predict(
        &self,
        predictor: Predictor,
        clips: &[Clip],
        steps: usize,
        mut receive: impl FnMut(Predicted) -> Result<()>,
    ) -> Result<f64> {
        let batch = match predictor {
            Predictor::Rollout(emulator) => inference_batch(&emulator.entry().network),
            Predictor::Reconstruction(model) => inference_batch(&model.network),
            Predictor::Persistence => 1,
        };
        let (started, mut receiving) = (Instant::now(), 0.0);
        for (index, clips) in clips.chunks(batch).enumerate() {
            let frames: Box<dyn Iterator<Item = Result<Vec<f32>>>> = match predictor {
                Predictor::Rollout(emulator) => Box::new(
                    emulator.rollout(self.field(emulator.entry(), clips, 0)?).map(|field| Ok(self.physical(field))),
                ),
                Predictor::Reconstruction(model) => {
                    let reconstruct =
                        |field| self.physical(model.part(Part::Decoder, model.part(Part::Encoder, field)));
                    Box::new((1..).map(move |step| self.field(model, clips, step).map(reconstruct)))
                }
                Predictor::Persistence => Box::new(std::iter::repeat(self.data.read_step(clips, 0)?).map(Ok)),
            };
            for (step, frames) in (1..=steps).zip(frames) {
                let (frames, clock) = (frames?, Instant::now());
                receive(Predicted { first: index * batch, step, frames })?;
                receiving += clock.elapsed().as_secs_f64();
            }
        }
        Ok(started.elapsed().as_secs_f64() - receiving)
    }

    fn field(&self, model: &Model, clips: &[Clip], step: usize) -> Result<Field> {
        let mut values = self.data.read_step(clips, step)?;
        self.normalisation.apply(&mut values);
        Ok(model.network.input.field(values, &model.device()))
    }

    fn physical(&self, field: Field) -> Vec<f32> {
        let mut values = ops::values(field);
        self.normalisation.undo(&mut values);
        values
    }

    /// Scores every frame but the first of equally long clips. Also returns the seconds that predicting took.
    pub fn score(
        &self,
        predictor: Predictor,
        clips: &[Clip],
        mut on_step: impl FnMut(f64) -> Result<()>,
    ) -> Result<(Scores, f64)> {
        let (len, channels, steps) = (self.data.layout.frame_len(), self.data.layout.channels(), clips[0].frames - 1);
        let (mut compared, mut done) = (vec![Vec::new(); clips.len()], 0);
        let seconds = self.predict(predictor, clips, steps, |Predicted { first, step, frames }| {
            let batch = first..first + frames.len() / len;
            let truth = self.data.read_step(&clips[batch.clone()], step)?;
            done += batch.len();
            (&mut compared[batch], frames.par_chunks(len), truth.par_chunks(len))
                .into_par_iter()
                .for_each(|(steps, prediction, truth)| steps.push(compare(prediction, truth, channels)));
            on_step(done as f64 / (clips.len() * steps) as f64)
        })?;
        Ok((Scores::new(&compared), seconds))
    }

    /// The relative L2 error on a fixed, evenly spread part of the validation clips.
    pub fn validate(&self, predictor: Predictor, clips: &[Clip]) -> Result<f64> {
        let frames = clips[0].frames.min(VALIDATION_FRAMES);
        let windows = clips.iter().flat_map(|&clip| {
            (0..clip.frames / frames).map(move |window| Clip { start: clip.start + window * frames, frames, ..clip })
        });
        let windows: Vec<Clip> = windows.collect();
        let count = (VALIDATION_VALUES / self.data.layout.frame_len()).clamp(1, VALIDATION_WINDOWS).min(windows.len());
        let chosen: Vec<Clip> = (0..count).map(|index| windows[index * windows.len() / count]).collect();
        Ok(self.score(predictor, &chosen, |_| Ok(()))?.0.rel_l2)
    }
}
