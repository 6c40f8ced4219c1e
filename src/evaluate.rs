//! Predictions in physical units, and their scores.

use std::time::Instant;

use anyhow::Result;
use rayon::prelude::*;

use crate::data::{Clip, Dataset, FrameId, Scaling};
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
    pub scaling: Scaling<'a>,
}

/// The predictions of one step for consecutive clips.
pub struct Predicted {
    /// The index of the first of those clips.
    pub first: usize,
    /// Counted from 1.
    pub step: usize,
    pub frames: Vec<f32>,
}

pub fn frames_at(clips: &[Clip], step: usize) -> Vec<FrameId> {
    clips.iter().map(|clip| clip.at(step)).collect()
}

impl Source<'_> {
    /// Predicts `steps` frames after each clip's first, or as many as its batch's longest has, handing them over as they come. Returns the seconds that predicting took.
    pub fn predict(
        &self,
        predictor: Predictor,
        clips: &[Clip],
        steps: Option<usize>,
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
                Predictor::Persistence => Box::new(std::iter::repeat(self.persistent(clips)?).map(Ok)),
            };
            for (step, frames) in (1..=steps.unwrap_or(Clip::longest(clips) - 1)).zip(frames) {
                let (frames, clock) = (frames?, Instant::now());
                receive(Predicted { first: index * batch, step, frames })?;
                receiving += clock.elapsed().as_secs_f64();
            }
        }
        Ok(started.elapsed().as_secs_f64() - receiving)
    }

    fn field(&self, model: &Model, clips: &[Clip], step: usize) -> Result<Field> {
        let input = |index: usize, frame| self.scaling.input(frame, &self.data.parameters[clips[index].trajectory]);
        Ok(model.network.input.field(self.data.map_frames(&frames_at(clips, step), input)?.concat(), &model.device()))
    }

    fn physical(&self, field: Field) -> Vec<f32> {
        let width = field.dims()[4];
        self.scaling.output(ops::values(field), width)
    }

    /// The first frames. Like the models, it takes the mean for a cell that is missing there.
    fn persistent(&self, clips: &[Clip]) -> Result<Vec<f32>> {
        let (mut frames, mean) = (self.data.read_fields(&frames_at(clips, 0))?, &self.scaling.normalisation.mean);
        let cells = frames.iter_mut().zip(mean[..self.data.layout.channels()].iter().cycle());
        cells.filter(|(value, _)| value.is_nan()).for_each(|(value, &mean)| *value = mean as f32);
        Ok(frames)
    }

    /// Scores every frame but the first of each clip. Also returns the seconds that predicting took.
    pub fn score(
        &self,
        predictor: Predictor,
        clips: &[Clip],
        mut on_step: impl FnMut(f64) -> Result<()>,
    ) -> Result<(Scores, f64)> {
        let (len, channels, mut clips) = (self.data.layout.frame_len(), self.data.layout.channels(), clips.to_vec());
        // So that the clips of a batch end at about the same step.
        clips.sort_by_key(|clip| std::cmp::Reverse(clip.frames));
        let origins = self.data.origins();
        let total: usize = clips.iter().map(|clip| clip.frames - 1).sum();
        let (mut compared, mut done) = (vec![Vec::new(); clips.len()], 0);
        let seconds = self.predict(predictor, &clips, None, |Predicted { first, step, frames }| {
            let batch = first..first + clips[first..][..frames.len() / len].partition_point(|clip| step < clip.frames);
            let truth = self.data.read_fields(&frames_at(&clips[batch.clone()], step))?;
            done += batch.len();
            (&mut compared[batch], frames.par_chunks(len), truth.par_chunks(len))
                .into_par_iter()
                .for_each(|(steps, prediction, truth)| steps.push(compare(prediction, truth, channels, origins)));
            on_step(done as f64 / total as f64)
        })?;
        Ok((Scores::new(&compared), seconds))
    }

    /// The relative L2 error on a fixed, evenly spread part of the validation clips.
    pub fn validate(&self, predictor: Predictor, clips: &[Clip]) -> Result<f64> {
        let windows = clips.iter().flat_map(|&clip| {
            let frames = clip.frames.min(VALIDATION_FRAMES);
            (0..clip.frames / frames).map(move |window| Clip { start: clip.start + window * frames, frames, ..clip })
        });
        let windows: Vec<Clip> = windows.collect();
        let count = (VALIDATION_VALUES / self.data.layout.frame_len()).clamp(1, VALIDATION_WINDOWS).min(windows.len());
        let chosen: Vec<Clip> = (0..count).map(|index| windows[index * windows.len() / count]).collect();
        Ok(self.score(predictor, &chosen, |_| Ok(()))?.0.rel_l2)
    }
}
