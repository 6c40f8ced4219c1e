//! What training draws from, and the data's frames as such a source.

use anyhow::Result;
use rand::RngExt;
use rayon::prelude::*;

use crate::data::{Clip, Dataset, Normalisation, Symmetry, SymmetryGroup};
use crate::random::Random;
use crate::run::DataRecord;

/// A frame, transformed.
#[derive(Clone, Copy)]
pub struct Pick {
    pub frame: usize,
    pub symmetry: Symmetry,
}

impl Pick {
    pub fn plain(frame: usize) -> Self {
        Self { frame, symmetry: Symmetry::IDENTITY }
    }
}

/// Equally long clips, whose frames are numbered straight through.
pub trait Samples: Sync {
    fn frames(&self) -> usize;

    /// A frame that has `ahead` more in its clip.
    fn pick(&self, ahead: usize, random: &mut Random) -> Pick;

    /// Normalised, one after another.
    fn read(&self, picks: &[Pick]) -> Result<Vec<f32>>;

    fn normalisation(&self) -> &Normalisation;
}

/// The training frames, each window under a symmetry of its own.
pub struct Frames<'a> {
    data: &'a Dataset,
    record: &'a DataRecord,
    pub(super) symmetries: SymmetryGroup,
}

impl<'a> Frames<'a> {
    pub fn new(data: &'a Dataset, record: &'a DataRecord, augment: bool) -> Result<Self> {
        let symmetries = if augment { SymmetryGroup::of(&data.layout)? } else { SymmetryGroup::trivial() };
        Ok(Self { data, record, symmetries })
    }

    fn clips(&self) -> &[Clip] {
        &self.record.split.train
    }

    pub(super) fn clip_len(&self) -> usize {
        self.clips()[0].frames
    }
}

impl Samples for Frames<'_> {
    fn frames(&self) -> usize {
        self.clips().len() * self.clip_len()
    }

    fn pick(&self, ahead: usize, random: &mut Random) -> Pick {
        let frame = random.random_range(0..self.clips().len()) * self.clip_len()
            + random.random_range(0..self.clip_len() - ahead);
        Pick { frame, symmetry: self.symmetries.draw(random) }
    }

    fn read(&self, picks: &[Pick]) -> Result<Vec<f32>> {
        let len = self.data.layout.frame_len();
        let mut values = vec![0.0; picks.len() * len];
        values.par_chunks_mut(len).zip(picks).try_for_each_init(
            || vec![0.0; len],
            |stored, (frame, pick)| {
                let clip = self.clips()[pick.frame / self.clip_len()];
                self.data.read(clip.trajectory, clip.start + pick.frame % self.clip_len(), stored)?;
                pick.symmetry.apply(&self.data.layout.grid, stored, frame);
                self.record.normalisation.apply(frame);
                anyhow::Ok(())
            },
        )?;
        Ok(values)
    }

    fn normalisation(&self) -> &Normalisation {
        &self.record.normalisation
    }
}
