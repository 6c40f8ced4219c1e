//! The shift and scale of each channel that bring values to about zero mean and unit variance.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Normalisation {
    pub mean: Vec<f64>,
    /// Zero for a constant channel, which the networks see as zero and which comes back exactly.
    pub deviation: Vec<f64>,
}

/// Of the values of one channel that are not missing.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Statistics {
    pub count: usize,
    pub mean: f64,
    pub variance: f64,
    pub low: f32,
    pub high: f32,
}

/// For each channel.
pub struct Moments(pub Vec<Statistics>);

impl Moments {
    pub fn of(frame: &[f32], channels: usize) -> Self {
        let of_channel = |channel: usize| {
            let values = frame[channel..].iter().step_by(channels).copied().filter(|value| !value.is_nan());
            // About the first value, so that a large mean does not cancel the variance.
            let origin = f64::from(values.clone().next().unwrap_or(0.0));
            let (mut count, mut sum, mut squares, mut low, mut high) = (0, 0.0, 0.0, f32::MAX, f32::MIN);
            for value in values {
                let offset = f64::from(value) - origin;
                (count, sum, squares) = (count + 1, sum + offset, squares + offset * offset);
                (low, high) = (if value < low { value } else { low }, if value > high { value } else { high });
            }
            let [mean, square] = [sum, squares].map(|sum| sum / count.max(1) as f64);
            Statistics { count, mean: origin + mean, variance: (square - mean * mean).max(0.0), low, high }
        };
        Self((0..channels).map(of_channel).collect())
    }

    pub fn pooled(frames: &[&Self]) -> Self {
        let of_channel = |channel: usize| {
            let parts = || frames.iter().map(|frame| frame.0[channel]).filter(|part| part.count > 0);
            let (count, origin): (usize, _) =
                (parts().map(|part| part.count).sum(), parts().next().map_or(0.0, |part| part.mean));
            let average = |term: &dyn Fn(Statistics) -> f64| {
                parts().map(|part| part.count as f64 * term(part)).sum::<f64>() / count.max(1) as f64
            };
            let mean = origin + average(&|part| part.mean - origin);
            let (low, high) =
                parts().fold((f32::MAX, f32::MIN), |(low, high), part| (low.min(part.low), high.max(part.high)));
            Statistics { count, mean, variance: average(&|part| part.variance + (part.mean - mean).powi(2)), low, high }
        };
        Self((0..frames.first().map_or(0, |frame| frame.0.len())).map(of_channel).collect())
    }
}

impl Normalisation {
    pub fn of(moments: &Moments) -> Self {
        let (mean, deviation) = moments.0.iter().map(|channel| (channel.mean, channel.variance.sqrt())).unzip();
        Self { mean, deviation }
    }

    /// The first channels get deviations in the ratio of `scales`, and unit variance together. The others stay as they are.
    pub fn with_relative_scales(moments: &Moments, scales: &[f64]) -> Self {
        let own = || moments.0.iter().zip(scales);
        let shared = (own().map(|(channel, scale)| channel.variance / (scale * scale)).sum::<f64>()
            / scales.len() as f64)
            .sqrt();
        let (mean, deviation) = own().map(|(channel, scale)| (channel.mean, shared * scale)).unzip();
        Self { mean, deviation }.widened(moments.0.len())
    }

    /// For this many channels. Any that are new stay as they are.
    pub fn widened(mut self, channels: usize) -> Self {
        self.mean.resize(channels, 0.0);
        self.deviation.resize(channels, 1.0);
        self
    }

    /// What each channel is multiplied by once its mean is taken off.
    pub fn gain(&self) -> Vec<f64> {
        self.deviation.iter().map(|&deviation| if deviation > 0.0 { deviation.recip() } else { 0.0 }).collect()
    }

    /// Missing values become the mean.
    pub fn apply(&self, values: &mut [f32]) {
        let gain = self.gain();
        self.for_each(
            values,
            |value, channel| if value.is_nan() { 0.0 } else { (value - self.mean[channel]) * gain[channel] },
        );
    }

    pub fn undo(&self, values: &mut [f32]) {
        self.for_each(values, |value, channel| value * self.deviation[channel] + self.mean[channel]);
    }

    fn for_each(&self, values: &mut [f32], map: impl Fn(f64, usize) -> f64) {
        if self.mean.len() == 1 {
            return values.iter_mut().for_each(|value| *value = map(f64::from(*value), 0) as f32);
        }
        for cell in values.chunks_exact_mut(self.mean.len()) {
            for (channel, value) in cell.iter_mut().enumerate() {
                *value = map(f64::from(*value), channel) as f32;
            }
        }
    }
}
