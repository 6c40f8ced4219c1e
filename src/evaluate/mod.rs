//! Predictions in physical units, and their scores.

mod ensemble;

use std::time::Instant;

use anyhow::Result;
use rayon::prelude::*;

pub use ensemble::Ensemble;

use crate::data::{Clip, Dataset, FrameId, Scaling};
use crate::metrics::{ChannelScores, Comparison, Energies, Scores, Shells, compare};
use crate::model::{Emulator, Model, Network, Part};
use crate::ops::{self, Field};
use crate::pde::CoarseSolver;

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
    Ensemble(&'a Ensemble<'a>),
    Solver(&'a CoarseSolver<'a>),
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
    /// Empty, but for an ensemble.
    pub spread: Vec<f32>,
}

/// Those of one step's predictions that have a truth.
#[derive(Clone, Copy)]
pub struct Scored<'a> {
    pub step: usize,
    pub prediction: &'a [f32],
    pub spread: &'a [f32],
    pub truth: &'a [f32],
    /// The share of all steps of all clips.
    pub done: f64,
}

/// Everything that is measured of a predictor.
pub struct Examined {
    pub scores: Scores,
    pub channels: Vec<ChannelScores>,
    /// Of an ensemble's band, at each step.
    pub coverage: Option<Vec<f64>>,
    pub seconds: f64,
}

/// Predictions with their spread, without end.
type Frames<'a> = Box<dyn Iterator<Item = Result<(Vec<f32>, Vec<f32>)>> + 'a>;

pub fn frames_at(clips: &[Clip], step: usize) -> Vec<FrameId> {
    clips.iter().map(|clip| clip.at(step)).collect()
}

impl Source<'_> {
    /// Predicts `steps` frames after each clip's first, or as many as its batch's longest has, handing them over as they come.
    /// `receive` says whether to go on with that batch. Returns the seconds that predicting took.
    pub fn predict(
        &self,
        predictor: Predictor,
        clips: &[Clip],
        steps: Option<usize>,
        mut receive: impl FnMut(Predicted) -> Result<bool>,
    ) -> Result<f64> {
        let batch = match predictor {
            Predictor::Rollout(emulator) | Predictor::Ensemble(&Ensemble { emulator, .. }) => {
                inference_batch(&emulator.entry().network)
            }
            Predictor::Reconstruction(model) => inference_batch(&model.network),
            Predictor::Solver(_) | Predictor::Persistence => 4 * rayon::current_num_threads(),
        };
        let (started, mut receiving) = (Instant::now(), 0.0);
        for (index, clips) in clips.chunks(batch).enumerate() {
            for (step, frames) in (1..=steps.unwrap_or(Clip::longest(clips) - 1)).zip(self.frames(predictor, clips)?) {
                let ((frames, spread), clock) = (frames?, Instant::now());
                let go_on = receive(Predicted { first: index * batch, step, frames, spread })?;
                receiving += clock.elapsed().as_secs_f64();
                if !go_on {
                    break;
                }
            }
        }
        Ok(started.elapsed().as_secs_f64() - receiving)
    }

    fn frames<'a>(&'a self, predictor: Predictor<'a>, clips: &'a [Clip]) -> Result<Frames<'a>> {
        let exact = |frames| (frames, Vec::new());
        Ok(match predictor {
            Predictor::Rollout(emulator) => Box::new(
                emulator
                    .rollout(self.field(emulator.entry(), clips, 0)?)
                    .map(move |field| Ok(exact(self.physical(field)))),
            ),
            Predictor::Ensemble(ensemble) => ensemble.rollout(*self, clips)?,
            Predictor::Solver(solver) => {
                let start = |index: usize, frame: Vec<f32>| {
                    solver.start(&frame, &self.data.parameters[clips[index].trajectory])
                };
                let mut solvers =
                    self.data.map_frames(&frames_at(clips, 0), start)?.into_iter().collect::<Result<Vec<_>>>()?;
                // A grid can be too coarse to be stable, which is then its score.
                let blown_up = |_| vec![f32::NAN; self.data.layout.frame_len()];
                Box::new(std::iter::repeat_with(move || {
                    Ok(exact(
                        solvers
                            .par_iter_mut()
                            .map(|advance| advance().unwrap_or_else(blown_up))
                            .collect::<Vec<_>>()
                            .concat(),
                    ))
                }))
            }
            Predictor::Reconstruction(model) => {
                let reconstruct =
                    move |field| exact(self.physical(model.part(Part::Decoder, model.part(Part::Encoder, field))));
                Box::new((1..).map(move |step| self.field(model, clips, step).map(reconstruct)))
            }
            Predictor::Persistence => Box::new(std::iter::repeat(exact(self.persistent(clips)?)).map(Ok)),
        })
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

    /// Compares every frame but the first of each clip, as `[clip][step][channel]` with the longest clips first.
    fn compare(
        &self,
        predictor: Predictor,
        clips: &[Clip],
        mut observe: impl FnMut(Scored) -> Result<()>,
    ) -> Result<(Vec<Vec<Vec<Comparison>>>, f64)> {
        let (len, channels, clips) =
            (self.data.layout.frame_len(), self.data.layout.channels(), Clip::longest_first(clips));
        let (origins, total) = (self.data.origins(), Clip::total_frames(&clips) - clips.len());
        let (mut compared, mut done) = (vec![Vec::new(); clips.len()], 0);
        let seconds = self.predict(predictor, &clips, None, |Predicted { first, step, frames, spread }| {
            let batch = first..first + clips[first..][..frames.len() / len].partition_point(|clip| step < clip.frames);
            let truth = self.data.read_fields(&frames_at(&clips[batch.clone()], step))?;
            done += batch.len();
            (&mut compared[batch], frames.par_chunks(len), truth.par_chunks(len))
                .into_par_iter()
                .for_each(|(steps, prediction, truth)| steps.push(compare(prediction, truth, channels, origins)));
            observe(Scored {
                step,
                prediction: &frames[..truth.len()],
                spread: &spread,
                truth: &truth,
                done: done as f64 / total as f64,
            })
            .map(|()| true)
        })?;
        Ok((compared, seconds))
    }

    /// Also returns the seconds that predicting took.
    pub fn score(
        &self,
        predictor: Predictor,
        clips: &[Clip],
        observe: impl FnMut(Scored) -> Result<()>,
    ) -> Result<(Scores, f64)> {
        self.compare(predictor, clips, observe).map(|(compared, seconds)| (Scores::new(&compared), seconds))
    }

    pub fn examine(
        &self,
        predictor: Predictor,
        clips: &[Clip],
        shells: &Shells,
        mut on_step: impl FnMut(f64) -> Result<()>,
    ) -> Result<Examined> {
        let (len, channels, steps) =
            (self.data.layout.frame_len(), self.data.layout.channels(), Clip::longest(clips) - 1);
        let (mut energies, mut counts) = (vec![vec![Energies::default(); channels]; steps], vec![[0; 2]; steps]);
        let (compared, seconds) =
            self.compare(predictor, clips, |scored @ Scored { step, prediction, truth, done, .. }| {
                let frames = prediction.par_chunks(len).zip(truth.par_chunks(len));
                for frame in frames
                    .map(|(prediction, truth)| shells.compare(prediction, truth, self.data.origins()))
                    .collect::<Vec<_>>()
                {
                    energies[step - 1].iter_mut().zip(&frame).for_each(|(sums, own)| sums.add(own));
                }
                counts[step - 1].iter_mut().zip(ensemble::covered(scored)).for_each(|(count, more)| *count += more);
                on_step(done)
            })?;
        let coverage = counts.iter().map(|&[inside, all]| inside as f64 / all as f64);
        Ok(Examined {
            scores: Scores::new(&compared),
            channels: (0..channels)
                .map(|channel| ChannelScores::new(channel, &compared, &energies, shells.band_edges()))
                .collect(),
            coverage: matches!(predictor, Predictor::Ensemble(_)).then(|| coverage.collect()),
            seconds,
        })
    }

    /// The relative L2 error on a fixed, evenly spread part of the validation clips.
    pub fn validate(&self, predictor: Predictor, clips: &[Clip]) -> Result<f64> {
        let windows = clips.iter().flat_map(|&clip| {
            let frames = clip.frames.min(VALIDATION_FRAMES);
            (0..clip.frames / frames).map(move |window| Clip { start: clip.start + window * frames, frames, ..clip })
        });
        let count = (VALIDATION_VALUES / self.data.layout.frame_len()).clamp(1, VALIDATION_WINDOWS);
        let chosen = Clip::spread(&windows.collect::<Vec<_>>(), count);
        Ok(self.score(predictor, &chosen, |_| Ok(()))?.0.rel_l2)
    }
}
