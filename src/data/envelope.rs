//! What the training frames looked like, to tell a start that is unlike them and a prediction that has blown up.

use serde::{Deserialize, Serialize};

use super::normalisation::Statistics;
use super::{Moments, Normalisation};
use crate::grid::Grid;

/// How many times smaller or larger than in any training frame a deviation or a roughness may be.
const SLACK: f64 = 1.5;
/// How far outside the training frames' a mean may be, in deviations of all the training data.
const MEAN_SLACK: f64 = 0.5;
/// A frame has blown up if it is this many times further from the mean than its start, or any training frame.
const BLOWN_UP: f64 = 100.0;

/// Of one channel of one frame.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Look {
    mean: f64,
    deviation: f64,
    /// The root mean square difference between neighbours, over the deviation.
    roughness: f64,
}

impl Look {
    /// Of each channel of a `[cell, channel]` frame.
    pub fn of(frame: &[f32], moments: &Moments, grid: &Grid) -> Vec<Self> {
        let channels = moments.0.len();
        let of_channel = |(channel, moments): (usize, &Statistics)| {
            let (mut squares, mut count) = (0.0, 0.0);
            for (axis, len) in grid.shape.iter().enumerate() {
                let stride = grid.shape[axis + 1..].iter().product::<usize>() * channels;
                // A sample of the pairs is enough, and keeps a survey quick. The odd step visits every place on a line.
                let firsts = (channel..frame.len())
                    .step_by(((grid.cells() / 512) | 1) * channels)
                    .filter(|at| at / stride % len + 1 < *len);
                for step in firsts.map(|at| f64::from(frame[at + stride] - frame[at])).filter(|step| !step.is_nan()) {
                    (squares, count) = (squares + step * step, count + 1.0);
                }
            }
            let roughness = if squares > 0.0 { (squares / count / moments.variance).sqrt() } else { 0.0 };
            Self { mean: moments.mean, deviation: moments.variance.sqrt(), roughness }
        };
        moments.0.iter().enumerate().map(of_channel).collect()
    }

    fn merged(self, other: Self, pick: fn(f64, f64) -> f64) -> Self {
        Self {
            mean: pick(self.mean, other.mean),
            deviation: pick(self.deviation, other.deviation),
            roughness: pick(self.roughness, other.roughness),
        }
    }
}

/// The least and the greatest for each stored channel. It is empty in runs of releases before 0.3.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Envelope(Vec<[Look; 2]>);

impl Envelope {
    pub fn around<'a>(frames: impl Iterator<Item = &'a Vec<Look>>) -> Self {
        let mut bounds: Vec<[Look; 2]> = Vec::new();
        for (channel, &look) in frames.flat_map(|looks| looks.iter().enumerate()) {
            match bounds.get_mut(channel) {
                Some([low, high]) => (*low, *high) = (low.merged(look, f64::min), high.merged(look, f64::max)),
                None => bounds.push([look; 2]),
            }
        }
        Self(bounds)
    }

    /// The first way in which a frame is unlike the training frames, in words.
    pub fn departure(
        &self,
        looks: &[Look],
        names: &[String],
        normalisation: &Normalisation,
        origins: &[f64],
    ) -> Option<String> {
        self.0.iter().zip(looks).enumerate().find_map(|(channel, ([low, high], look))| {
            let (slack, origin) = (
                MEAN_SLACK * normalisation.deviation[channel] + 1e-6 * low.mean.abs(),
                origins.get(channel).unwrap_or(&0.0),
            );
            let scaled = |what, [value, low, high]: [f64; 3]| {
                (what, [value, low, high], value < low / SLACK || value > high * SLACK)
            };
            let traits = [
                (
                    "mean",
                    [look, low, high].map(|look| look.mean + origin),
                    look.mean < low.mean - slack || look.mean > high.mean + slack,
                ),
                scaled("standard deviation", [look, low, high].map(|look| look.deviation)),
                scaled("roughness", [look, low, high].map(|look| look.roughness)),
            ];
            let (what, [value, low, high], _) = traits.into_iter().find(|&(_, _, outside)| outside)?;
            Some(format!(
                "the {what} of {} is {value:.3e}, and in training it was from {low:.3e} to {high:.3e}",
                names[channel]
            ))
        })
    }

    /// For each channel, the mean square distance from the mean beyond which a frame that follows `start` has blown up.
    pub fn limits(&self, start: &Moments, normalisation: &Normalisation) -> Vec<f64> {
        let limit = |(channel, start): (usize, &Statistics)| {
            let (mean, deviation) = (normalisation.mean[channel], normalisation.deviation[channel]);
            let trained = self.0.get(channel).into_iter().flatten().map(|look| look.deviation.hypot(look.mean - mean));
            // The last term is what rounding a constant channel comes to.
            let largest = trained
                .chain([deviation, start.variance.sqrt().hypot(start.mean - mean), 1e-7 * mean.abs()])
                .fold(0.0, f64::max);
            (BLOWN_UP * largest).powi(2)
        };
        start.0.iter().enumerate().map(limit).collect()
    }
}

/// Whether a `[cell, channel]` frame is past the `limits` of its start, or not finite.
pub fn has_blown_up(frame: &[f32], limits: &[f64], normalisation: &Normalisation) -> bool {
    let channels = limits.len();
    limits.iter().zip(&normalisation.mean).enumerate().any(|(channel, (limit, mean))| {
        let squares: f64 =
            frame[channel..].iter().step_by(channels).map(|&value| (f64::from(value) - mean).powi(2)).sum();
        squares.is_nan() || squares > limit * (frame.len() / channels) as f64
    })
}
