//! Which frames train, which choose the best checkpoint, and which are kept for the score.

use anyhow::{Result, ensure};
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use super::Layout;
use crate::{config, random};

/// Consecutive frames of one trajectory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clip {
    pub trajectory: usize,
    pub start: usize,
    pub frames: usize,
}

/// Three lists that share no frame. None is empty, and the clips of a list are equally long.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Split {
    pub train: Vec<Clip>,
    pub validation: Vec<Clip>,
    pub test: Vec<Clip>,
}

impl Layout {
    /// Every trajectory, whole.
    pub fn clips(&self) -> Vec<Clip> {
        (0..self.trajectories).map(|trajectory| Clip { trajectory, start: 0, frames: self.frames }).collect()
    }
}

impl Split {
    /// By trajectory where there are at least three, and otherwise in time.
    pub fn new(layout: &Layout, settings: &config::Data, seed: u64) -> Result<Self> {
        let Layout { trajectories, frames, .. } = *layout;
        ensure!(
            frames >= 2,
            "each trajectory has one frame, so there is no step to learn; check data.axes and data.time_stride"
        );
        let shares = |total: usize, least: usize| {
            [settings.validation_fraction, settings.test_fraction]
                .map(|fraction| ((total as f64 * fraction).round() as usize).clamp(least, (total - least) / 2))
        };
        let mut clips = layout.clips();
        if trajectories >= 3 {
            clips.shuffle(&mut random::generator(seed, "split", 0));
            let [mut validation, mut test] = shares(trajectories, 1).map(|count| clips.split_off(clips.len() - count));
            for list in [&mut clips, &mut validation, &mut test] {
                list.sort_by_key(|clip| clip.trajectory);
            }
            return Ok(Self { train: clips, validation, test });
        }
        ensure!(
            frames >= 6,
            "{trajectories} trajectories of {frames} frames cannot be split for training, validation and test; that takes 3 trajectories, or 6 frames"
        );
        let [validation, test] = shares(frames, 2);
        let part = |start, frames| clips.iter().map(|&clip| Clip { start, frames, ..clip }).collect();
        let train = frames - validation - test;
        Ok(Self { train: part(0, train), validation: part(train, validation), test: part(frames - test, test) })
    }
}
