//! What training draws from, and the data's frames as such a source.

use anyhow::Result;

use super::clips::Numbering;
use crate::data::{Dataset, Normalisation, Symmetry, SymmetryGroup};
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

/// Clips, whose frames are numbered straight through.
pub trait Samples: Sync {
    fn frames(&self) -> usize;

    /// A frame that has `ahead` more in its clip.
    fn pick(&self, ahead: usize, random: &mut Random) -> Pick;

    /// Normalised, one after another.
    fn read(&self, picks: &[Pick]) -> Result<Vec<f32>>;

    /// Of the channels that a symmetry can move or negate.
    fn normalisation(&self) -> Normalisation;
}

/// The training frames, each window under a symmetry of its own.
pub struct Frames<'a> {
    data: &'a Dataset,
    record: &'a DataRecord,
    pub(super) symmetries: SymmetryGroup,
    pub(super) numbering: Numbering,
}

impl<'a> Frames<'a> {
    pub fn new(data: &'a Dataset, record: &'a DataRecord, augment: bool) -> Result<Self> {
        let symmetries = if augment { SymmetryGroup::of(&data.layout)? } else { SymmetryGroup::trivial() };
        Ok(Self { data, record, symmetries, numbering: Numbering::new(&record.split.train) })
    }
}

impl Samples for Frames<'_> {
    fn frames(&self) -> usize {
        self.numbering.frames()
    }

    fn pick(&self, ahead: usize, random: &mut Random) -> Pick {
        Pick { frame: self.numbering.draw(ahead, random), symmetry: self.symmetries.draw(random) }
    }

    fn read(&self, picks: &[Pick]) -> Result<Vec<f32>> {
        let ids: Vec<_> = picks.iter().map(|pick| self.numbering.id(pick.frame)).collect();
        let frames = self.data.map_frames(&ids, |index, frame| {
            let frame = picks[index].symmetry.applied(&self.data.layout.grid, frame);
            self.record.scaling().input(frame, &self.data.parameters[ids[index].0])
        });
        Ok(frames?.concat())
    }

    fn normalisation(&self) -> Normalisation {
        self.record.normalisation.clone().widened(self.record.layout.channels())
    }
}
