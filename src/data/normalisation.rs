//! The shift and scale of each channel that bring values to about zero mean and unit variance.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Clip, Dataset};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Normalisation {
    pub mean: Vec<f64>,
    /// Zero for a constant channel, which the networks see as zero and which comes back exactly.
    pub deviation: Vec<f64>,
}

/// The mean and the variance of each channel of one frame.
pub struct Moments(Vec<(f64, f64)>);

impl Moments {
    pub fn of(frame: &[f32], channels: usize) -> Self {
        let cells = (frame.len() / channels) as f64;
        let of_channel = |channel: usize| {
            // About the first value, so that a large mean does not cancel the variance.
            let origin = f64::from(frame[channel]);
            let offsets = frame[channel..].iter().step_by(channels).map(|&value| f64::from(value) - origin);
            let (sum, squares) =
                offsets.fold((0.0, 0.0), |(sum, squares), offset| (sum + offset, squares + offset * offset));
            (origin + sum / cells, (squares / cells - (sum / cells).powi(2)).max(0.0))
        };
        Self((0..channels).map(of_channel).collect())
    }
}

impl Normalisation {
    pub fn of_clips(data: &Dataset, clips: &[Clip]) -> Result<Self> {
        let frames: Vec<_> = clips
            .iter()
            .flat_map(|clip| (clip.start..clip.start + clip.frames).map(|time| (clip.trajectory, time)))
            .collect();
        Ok(Self::pooled(&data.map_frames(&frames, |frame| Moments::of(frame, data.layout.channels()))?))
    }

    /// With one deviation for all channels, which keeps their relative weight.
    pub fn with_shared_scale(frames: &[Moments]) -> Self {
        let Self { mean, deviation } = Self::pooled(frames);
        let channels = mean.len();
        let shared = (deviation.iter().map(|deviation| deviation * deviation).sum::<f64>() / channels as f64).sqrt();
        Self { mean, deviation: vec![shared; channels] }
    }

    fn pooled(frames: &[Moments]) -> Self {
        let average = |term: &dyn Fn(&Moments) -> f64| frames.iter().map(term).sum::<f64>() / frames.len() as f64;
        let of_channel = |(channel, &(origin, _)): (usize, &(f64, f64))| {
            let mean = origin + average(&|frame| frame.0[channel].0 - origin);
            (mean, average(&|frame| frame.0[channel].1 + (frame.0[channel].0 - mean).powi(2)).sqrt())
        };
        let (mean, deviation) = frames[0].0.iter().enumerate().map(of_channel).unzip();
        Self { mean, deviation }
    }

    /// What each channel is multiplied by once its mean is taken off.
    pub fn gain(&self) -> Vec<f64> {
        self.deviation.iter().map(|&deviation| if deviation > 0.0 { deviation.recip() } else { 0.0 }).collect()
    }

    pub fn apply(&self, values: &mut [f32]) {
        let gain = self.gain();
        self.for_each(values, |value, channel| (value - self.mean[channel]) * gain[channel]);
    }

    pub fn undo(&self, values: &mut [f32]) {
        self.for_each(values, |value, channel| value * self.deviation[channel] + self.mean[channel]);
    }

    fn for_each(&self, values: &mut [f32], map: impl Fn(f64, usize) -> f64) {
        for cell in values.chunks_exact_mut(self.mean.len()) {
            for (channel, value) in cell.iter_mut().enumerate() {
                *value = map(f64::from(*value), channel) as f32;
            }
        }
    }
}
