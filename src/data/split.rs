//! Which frames train, which choose the best checkpoint, and which are kept for the score.

use anyhow::{Result, ensure};
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use super::{FrameId, Layout};
use crate::{config, random};

/// Consecutive frames of one trajectory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clip {
    pub trajectory: usize,
    pub start: usize,
    pub frames: usize,
}

impl Clip {
    pub fn ids(&self) -> impl Iterator<Item = FrameId> + use<> {
        let trajectory = self.trajectory;
        (self.start..self.start + self.frames).map(move |time| (trajectory, time))
    }

    /// The frame after this many steps, or the last.
    pub fn at(&self, step: usize) -> FrameId {
        (self.trajectory, self.start + step.min(self.frames - 1))
    }

    pub fn total_frames(clips: &[Self]) -> usize {
        clips.iter().map(|clip| clip.frames).sum()
    }

    /// So that the clips of a batch end at about the same step.
    pub fn longest_first(clips: &[Self]) -> Vec<Self> {
        let mut sorted = clips.to_vec();
        sorted.sort_by_key(|clip| std::cmp::Reverse(clip.frames));
        sorted
    }

    /// Up to `most`, from all over the list.
    pub fn spread(clips: &[Self], most: usize) -> Vec<Self> {
        let count = most.min(clips.len());
        (0..count).map(|index| clips[index * clips.len() / count]).collect()
    }

    pub fn longest(clips: &[Self]) -> usize {
        clips.iter().map(|clip| clip.frames).max().unwrap_or(0)
    }
}

/// Of a publisher's own split.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    Train,
    Validation,
    Test,
}

impl Part {
    /// By the name of a folder, a file or a group.
    pub fn named(name: &str) -> Option<Self> {
        match name.to_lowercase().as_str() {
            "train" | "training" => Some(Self::Train),
            "val" | "valid" | "validation" => Some(Self::Validation),
            "test" | "testing" => Some(Self::Test),
            _ => None,
        }
    }
}

/// Three lists that share no frame. None is empty.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Split {
    pub train: Vec<Clip>,
    pub validation: Vec<Clip>,
    pub test: Vec<Clip>,
}

impl Layout {
    /// Every trajectory, whole.
    pub fn clips(&self) -> Vec<Clip> {
        (0..self.trajectories)
            .map(|trajectory| Clip { trajectory, start: 0, frames: self.len_of(trajectory) })
            .collect()
    }
}

impl Split {
    /// The publisher's, as far as it goes. Otherwise by trajectory where there are at least three, or else in time.
    pub fn new(layout: &Layout, settings: &config::Data, seed: u64) -> Result<Self> {
        ensure!(
            layout.frames >= 2,
            "each trajectory has one frame, so there is no step to learn; check data.axes, data.files and data.time_stride"
        );
        let shares = |total: usize, least: usize| {
            [settings.validation_fraction, settings.test_fraction].map(|fraction| {
                ((total as f64 * fraction).round() as usize).clamp(least, ((total - least) / 2).max(least))
            })
        };
        let (all, late): (Vec<Clip>, Vec<Clip>) = layout
            .clips()
            .into_iter()
            .filter(|clip| clip.frames >= 2)
            .partition(|clip| clip.trajectory < layout.trajectories.saturating_sub(layout.late));
        let [mut train, mut validation, mut test] = [Part::Train, Part::Validation, Part::Test].map(|part| {
            all.iter().copied().filter(|clip| layout.parts.get(clip.trajectory) == Some(&part)).collect::<Vec<_>>()
        });
        if train.is_empty() {
            (train, validation, test) = (all, Vec::new(), Vec::new());
        }
        let lacking = [validation.is_empty(), test.is_empty()].map(usize::from);
        if train.len() > lacking[0] + lacking[1] {
            train.shuffle(&mut random::generator(seed, "split", 0));
            for (list, count) in [&mut validation, &mut test].into_iter().zip(shares(train.len(), 1)) {
                if list.is_empty() {
                    *list = train.split_off(train.len() - count);
                }
                list.sort_by_key(|clip| clip.trajectory);
            }
            train.sort_by_key(|clip| clip.trajectory);
            return Ok(Self { train: [train, late].concat(), validation, test });
        }
        let (trajectories, frames) = (layout.trajectories, Clip::longest(&train));
        ensure!(
            frames >= 6,
            "{trajectories} trajectories of {frames} frames cannot be split for training, validation and test; that takes 3 trajectories, or 6 frames"
        );
        for clip in train.iter_mut().filter(|clip| clip.frames >= 6) {
            let counts = shares(clip.frames, 2);
            for (list, frames) in [(&mut test, lacking[1] * counts[1]), (&mut validation, lacking[0] * counts[0])] {
                clip.frames -= frames;
                list.extend((frames > 0).then_some(Clip { start: clip.frames, frames, ..*clip }));
            }
        }
        Ok(Self { train: [train, late].concat(), validation, test })
    }

    /// For the user.
    pub fn describe(&self) -> String {
        let size = |clips: &[Clip]| match clips.iter().all(|clip| clip.frames == clips[0].frames) {
            true => format!("{} x {}", clips.len(), clips[0].frames),
            false => format!("{} stretches with {}", clips.len(), Clip::total_frames(clips)),
        };
        format!(
            "{} frames to train, {} to validate and {} to test",
            size(&self.train),
            size(&self.validation),
            size(&self.test)
        )
    }
}
