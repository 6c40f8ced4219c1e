//! Where batches come from, and the data's frames as such a source.

use anyhow::Result;
use rand::RngExt;
use rand_distr::StandardNormal;
use rayon::prelude::*;

use crate::config::Train;
use crate::data::{Clip, Dataset, Symmetry, SymmetryGroup};
use crate::random::Random;
use crate::run::DataRecord;

pub trait Samples: Sync {
    /// A batch of normalised inputs, then a batch of targets for each unrolled step.
    fn draw(&self, batch: usize, random: &mut Random) -> Result<Vec<Vec<f32>>>;
}

/// A batch as the network gets it.
pub fn window(samples: &dyn Samples, settings: &Train, random: &mut Random) -> Result<Vec<Vec<f32>>> {
    let mut window = samples.draw(settings.batch, random)?;
    if settings.noise > 0.0 {
        window[0].iter_mut().for_each(|value| *value += settings.noise as f32 * random.sample::<f32, _>(StandardNormal));
    }
    Ok(window)
}

/// The training frames, each window under a symmetry of its own.
pub struct Frames<'a> {
    data: &'a Dataset,
    record: &'a DataRecord,
    pub(super) symmetries: SymmetryGroup,
    /// Frames after the first in a window. With none, the input is also the target.
    ahead: usize,
}

/// A frame of the data, transformed.
type Pick = (usize, usize, Symmetry);

impl<'a> Frames<'a> {
    pub fn new(data: &'a Dataset, record: &'a DataRecord, augment: bool, ahead: usize) -> Result<Self> {
        let symmetries = if augment { SymmetryGroup::of(&data.layout)? } else { SymmetryGroup::trivial() };
        Ok(Self { data, record, symmetries, ahead })
    }

    pub(super) fn clips(&self) -> &[Clip] {
        &self.record.split.train
    }

    pub(super) fn read(&self, picks: &[Pick]) -> Result<Vec<f32>> {
        let len = self.data.layout.frame_len();
        let mut values = vec![0.0; picks.len() * len];
        values.par_chunks_mut(len).zip(picks).try_for_each_init(
            || vec![0.0; len],
            |stored, (frame, (trajectory, time, symmetry))| {
                self.data.read(*trajectory, *time, stored)?;
                symmetry.apply(&self.data.layout.grid, stored, frame);
                self.record.normalisation.apply(frame);
                anyhow::Ok(())
            },
        )?;
        Ok(values)
    }
}

impl Samples for Frames<'_> {
    fn draw(&self, batch: usize, random: &mut Random) -> Result<Vec<Vec<f32>>> {
        let pick = |_| {
            let clip = self.clips()[random.random_range(0..self.clips().len())];
            (
                clip.trajectory,
                clip.start + random.random_range(0..clip.frames - self.ahead),
                self.symmetries.draw(random),
            )
        };
        let starts: Vec<Pick> = (0..batch).map(pick).collect();
        let later = |step| {
            starts.iter().map(|&(trajectory, time, symmetry)| (trajectory, time + step, symmetry)).collect::<Vec<_>>()
        };
        let mut window = (0..=self.ahead).map(|step| self.read(&later(step))).collect::<Result<Vec<_>>>()?;
        if self.ahead == 0 {
            window.push(window[0].clone());
        }
        Ok(window)
    }
}

