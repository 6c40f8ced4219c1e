//! A channel that barely varies about a large value would lose its digits in float32, so it is read less that value.

use anyhow::Result;

use super::{Clip, Dataset, Moments};

/// Of a channel's range to its mean. Below the first, under three digits are left. Below the second, it is rounding.
const NARROW: f64 = 6e-5;
const NOISE: f64 = 1e-12;

impl Dataset {
    /// What is taken off each stored channel before it is rounded. It is empty if nothing is.
    pub fn origins(&self) -> &[f64] {
        &self.reader.origins
    }

    /// Before any frames are cached.
    pub fn set_origins(&mut self, origins: &[f64]) {
        self.reader.origins = origins.into();
    }

    /// By the first and the last frame of a clip. It leaves none set.
    pub fn find_origins(&mut self, clip: Clip) -> Result<Vec<f64>> {
        let ranges = |data: &Self| {
            let frames = data.map_frames(&[clip.at(0), clip.at(clip.frames)], |_, frame| {
                Moments::of(&frame, data.layout.stored_channels())
            })?;
            let channels = Moments::pooled(&frames.iter().collect::<Vec<_>>()).0.into_iter();
            anyhow::Ok(
                channels
                    .map(|channel| (channel.mean, f64::from(channel.high) - f64::from(channel.low)))
                    .collect::<Vec<_>>(),
            )
        };
        let mut origins: Vec<f64> = ranges(self)?
            .into_iter()
            .map(|(mean, range)| if range < NARROW * mean.abs() { mean } else { 0.0 })
            .collect();
        if origins.iter().any(|&origin| origin != 0.0) {
            self.set_origins(&origins);
            origins
                .iter_mut()
                .zip(ranges(self)?)
                .filter(|(origin, (_, range))| *range <= NOISE * origin.abs())
                .for_each(|(origin, _)| *origin = 0.0);
        }
        self.set_origins(&[]);
        Ok(if origins.iter().any(|&origin| origin != 0.0) { origins } else { Vec::new() })
    }

    /// Puts them back into the fields of a frame.
    pub fn restored(&self, mut frame: Vec<f32>) -> Vec<f32> {
        let origins = self.origins().iter().take(self.layout.channels()).cycle();
        frame.iter_mut().zip(origins).for_each(|(value, origin)| *value = (f64::from(*value) + origin) as f32);
        frame
    }
}
