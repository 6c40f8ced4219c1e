//! Many rollouts from one start, whose spread is scaled to the errors on the validation split.

use anyhow::Result;
use rayon::prelude::*;

use super::{Frames, Predictor, Scored, Source, frames_at};
use crate::data::{Clip, Symmetry, SymmetryGroup};
use crate::model::Emulator;
use crate::random::{generator, noise};

/// The share of values that the band is to hold, and its half-width in spreads, as for a normal distribution.
const COVERAGE: f64 = 0.9;
const BAND: f32 = 1.645;
/// Of the noise on a normalised start. The calibration undoes its size, so it need only be small.
const PERTURBATION: f32 = 0.02;
/// A few members can agree in a cell by chance, so each cell gets this share of its frame's variance.
const SHARED_VARIANCE: f32 = 0.25;
/// Of a channel's deviation, for where all members agree everywhere.
const LEAST_SPREAD: f64 = 1e-7;
/// Calibration looks at no more than this many windows, and about this many values at each step and channel.
const WINDOWS: usize = 64;
const SAMPLES: usize = 1 << 15;

pub struct Ensemble<'a> {
    pub emulator: &'a dyn Emulator,
    /// Each one's symmetry, and whether an earlier member has the same, so that it needs noise.
    members: Vec<(Symmetry, bool)>,
    seed: u64,
    /// `[step][channel]`. Later steps take the last.
    factors: Vec<Vec<f32>>,
}

impl<'a> Ensemble<'a> {
    pub fn new(emulator: &'a dyn Emulator, members: usize, group: &SymmetryGroup, seed: u64) -> Self {
        let distinct = group.distinct(members, &mut generator(seed, "members", 0));
        let members =
            (0..members).map(|member| (distinct[member % distinct.len()], member >= distinct.len())).collect();
        Self { emulator, members, seed, factors: Vec::new() }
    }

    /// For up to `steps` from the frame `start`, as far as the validation clips go. Returns how far that is.
    pub fn calibrate(
        &mut self,
        source: Source,
        validation: &[Clip],
        start: usize,
        steps: usize,
        mut on_step: impl FnMut(f64) -> Result<()>,
    ) -> Result<usize> {
        let (windows, channels) = (windows(validation, start, steps), source.data.layout.channels());
        let stride = (windows.len() * source.data.layout.grid.cells()).div_ceil(SAMPLES) | 1;
        let mut ratios = vec![vec![Vec::new(); channels]; Clip::longest(&windows) - 1];
        source.score(Predictor::Ensemble(self), &windows, |Scored { step, prediction, spread, truth, done }| {
            for (channel, ratios) in ratios[step - 1].iter_mut().enumerate() {
                let known = (channel..truth.len())
                    .step_by(stride * channels)
                    .filter(|&at| !truth[at].is_nan() && spread[at] != 0.0);
                ratios.extend(known.map(|at| ((prediction[at] - truth[at]) / spread[at]).abs()));
            }
            on_step(done)
        })?;
        let factor = |ratios: &mut Vec<f32>| match ratios.len() {
            0 => 1.0,
            len => *ratios.select_nth_unstable_by((COVERAGE * len as f64) as usize, f32::total_cmp).1 / BAND,
        };
        self.factors = ratios.iter_mut().map(|step| step.iter_mut().map(factor).collect()).collect();
        Ok(self.factors.len())
    }

    /// The members' mean and spread, step by step.
    pub(super) fn rollout(&'a self, source: Source<'a>, clips: &[Clip]) -> Result<Frames<'a>> {
        let (layout, entry) = (&source.data.layout, self.emulator.entry());
        let start = |(member, &(symmetry, noisy)): (usize, &(Symmetry, bool))| {
            let inputs = source.data.map_frames(&frames_at(clips, 0), |index, frame| {
                let mut input = source
                    .scaling
                    .input(symmetry.applied(&layout.grid, frame), &source.data.parameters[clips[index].trajectory]);
                if noisy {
                    let noise = noise(&mut generator(self.seed, "perturbation", member), layout.frame_len());
                    let fields =
                        input.chunks_mut(entry.network.input.channels).flat_map(|cell| &mut cell[..layout.channels()]);
                    fields.zip(noise).for_each(|(value, noise)| *value += PERTURBATION * noise);
                }
                input
            });
            Ok((symmetry, self.emulator.rollout(entry.network.input.field(inputs?.concat(), &entry.device()))))
        };
        let mut members = self.members.iter().enumerate().map(start).collect::<Result<Vec<_>>>()?;
        let (len, values) = (layout.frame_len(), clips.len() * layout.frame_len());
        Ok(Box::new((0..).map(move |step| {
            let (mut mean, mut squares) = (vec![0.0; values], vec![0.0; values]);
            for (count, (symmetry, rollout)) in (1_u16..).zip(&mut members) {
                let frames = source.physical(rollout.next().expect("a rollout has no end"));
                (frames.par_chunks(len), mean.par_chunks_mut(len), squares.par_chunks_mut(len))
                    .into_par_iter()
                    .for_each(|(frame, mean, squares)| {
                        // Welford's update, which a large mean does not spoil.
                        for ((value, mean), squares) in
                            symmetry.undone(&layout.grid, frame).into_iter().zip(mean).zip(squares)
                        {
                            let offset = value - *mean;
                            *mean += offset / f32::from(count);
                            *squares += offset * (value - *mean);
                        }
                    });
            }
            squares.par_chunks_mut(len).for_each(|frame| self.turn_into_spread(frame, step, source));
            Ok((mean, squares))
        })))
    }

    fn turn_into_spread(&self, squares: &mut [f32], step: usize, source: Source) {
        let (channels, cells) = (source.data.layout.channels(), source.data.layout.grid.cells());
        for channel in 0..channels {
            let shared = SHARED_VARIANCE * squares[channel..].iter().step_by(channels).sum::<f32>() / cells as f32;
            let least = (LEAST_SPREAD * source.scaling.normalisation.deviation[channel]) as f32;
            let factor = self.factors.get(step).or(self.factors.last()).map_or(1.0, |factors| factors[channel]);
            for value in squares[channel..].iter_mut().step_by(channels) {
                *value = factor * (((*value + shared) / (self.members.len() - 1) as f32).sqrt() + least);
            }
        }
    }
}

/// Errors depend on the time in a trajectory, so the windows begin where the rollout does. Few clips are too few
/// for that, and give overlapping windows from all over.
fn windows(validation: &[Clip], start: usize, steps: usize) -> Vec<Clip> {
    let window = |clip: &Clip, skipped: usize, most: usize| Clip {
        start: clip.start + skipped,
        frames: (clip.frames - skipped).min(most + 1),
        ..*clip
    };
    let mut windows: Vec<_> =
        validation.iter().filter(|clip| start + 1 < clip.frames).map(|clip| window(clip, start, steps)).collect();
    if windows.is_empty() || validation.iter().any(|clip| clip.start > 0) {
        windows = validation
            .iter()
            .flat_map(|clip| (0..clip.frames - steps.min(clip.frames - 1)).map(|skipped| window(clip, skipped, steps)))
            .collect();
    }
    Clip::spread(&windows, WINDOWS)
}

/// How many of the values that the truth has lie in the band, and how many there are.
pub fn covered(Scored { prediction, spread, truth, .. }: Scored) -> [usize; 2] {
    let known = prediction.iter().zip(spread).zip(truth).filter(|(_, truth)| !truth.is_nan());
    known.fold([0, 0], |[inside, all], ((mean, spread), truth)| {
        [inside + usize::from((mean - truth).abs() <= BAND * spread), all + 1]
    })
}
