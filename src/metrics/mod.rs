//! The scores. None depends on how trajectories are batched.

mod channels;
mod spectrum;

use serde::Serialize;

pub use channels::ChannelScores;
pub use spectrum::{BANDS, Energies, Shells};

/// Keeps VRMSE finite where the truth is level, as in The Well.
const VARIANCE_FLOOR: f64 = 1e-7;

/// One channel of one predicted frame against the truth, as means over space.
#[derive(Clone, Copy, Debug)]
pub struct Comparison {
    squared_error: f64,
    squared_truth: f64,
    variance: f64,
    mean_error: f64,
    /// Where either is level, it is 1 if both are, and otherwise 0.
    correlation: f64,
}

/// Compares each channel of two `[cell, channel]` frames, in the cells where the truth is not missing.
/// Both lack the channels' `origins`, if there are any.
pub fn compare(prediction: &[f32], truth: &[f32], channels: usize, origins: &[f64]) -> Vec<Comparison> {
    let of_channel = |channel: usize| {
        let pairs = || {
            prediction
                .iter()
                .zip(truth)
                .skip(channel)
                .step_by(channels)
                .filter(|(_, t)| !t.is_nan())
                .map(|(&p, &t)| (f64::from(p), f64::from(t)))
        };
        let [errors, predicted, sum, cells] = sums(pairs().map(|(p, t)| [(p - t).powi(2), p, t, 1.0]));
        let (predicted, mean) = (predicted / cells, sum / cells);
        let moments = sums(pairs().map(|(p, t)| (p - predicted, t - mean)).map(|(p, t)| [p * p, p * t, t * t]));
        let [spread, covariance, variance] = moments.map(|sum| sum / cells);
        Comparison {
            mean_error: predicted - mean,
            correlation: if spread * variance == 0.0 {
                f64::from(spread == variance)
            } else {
                covariance / (spread * variance).sqrt()
            },
            squared_error: errors / cells,
            squared_truth: variance + (mean + origins.get(channel).unwrap_or(&0.0)).powi(2),
            variance,
        }
    };
    (0..channels).map(of_channel).collect()
}

#[derive(Clone, Debug, Serialize)]
pub struct Scores {
    /// ‖error‖ / ‖truth‖ over all predicted time and space, per trajectory and channel, then the mean.
    pub rel_l2: f64,
    /// √(mean error² / variance of the truth), per trajectory, frame and channel, then the mean.
    pub vrmse: f64,
    pub rel_l2_by_step: Vec<f64>,
    #[serde(skip)]
    pub rel_l2_by_trajectory: Vec<f64>,
}

impl Scores {
    /// From comparisons as `[trajectory][step][channel]`. A step is scored on the trajectories that reach it.
    pub fn new(trajectories: &[Vec<Vec<Comparison>>]) -> Self {
        let (steps, channels) = (trajectories.iter().map(Vec::len).max().unwrap_or(0), trajectories[0][0].len());
        let over = |first: usize, count: usize| {
            let blocks = trajectories.iter().filter(|steps| first < steps.len()).flat_map(|steps| {
                (0..channels).map(move |channel| (&steps[first..steps.len().min(first + count)], channel))
            });
            mean(blocks.map(|(steps, channel)| relative_l2(steps.iter().map(|step| step[channel]))))
        };
        let all = trajectories.iter().flatten().flatten();
        Self {
            rel_l2: over(0, steps),
            vrmse: mean(all.map(|one| (one.squared_error / (one.variance + VARIANCE_FLOOR)).sqrt())),
            rel_l2_by_step: (0..steps).map(|step| over(step, 1)).collect(),
            rel_l2_by_trajectory: trajectories
                .iter()
                .map(|steps| mean((0..channels).map(|channel| relative_l2(steps.iter().map(|step| step[channel])))))
                .collect(),
        }
    }
}

fn relative_l2(frames: impl Iterator<Item = Comparison>) -> f64 {
    let (error, truth) =
        frames.fold((0.0, 0.0), |(error, truth), frame| (error + frame.squared_error, truth + frame.squared_truth));
    ratio_of_norms(error, truth)
}

/// From their squares. Where the truth is zero throughout, any error counts as 1.
fn ratio_of_norms(error: f64, truth: f64) -> f64 {
    if error == 0.0 { 0.0 } else { (error / if truth > 0.0 { truth } else { error }).sqrt() }
}

fn sums<const N: usize>(terms: impl Iterator<Item = [f64; N]>) -> [f64; N] {
    terms.fold([0.0; N], |sums, terms| std::array::from_fn(|index| sums[index] + terms[index]))
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

/// ‖actual − expected‖ / ‖expected‖, which is NaN if any value is.
pub fn relative_error(actual: &[f32], expected: &[f32]) -> f64 {
    assert_eq!(actual.len(), expected.len());
    let error: f64 = actual.iter().zip(expected).map(|(&a, &e)| (f64::from(a) - f64::from(e)).powi(2)).sum();
    (error / (expected.iter().map(|&e| f64::from(e).powi(2)).sum::<f64>() + 1e-30)).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `[trajectory][step]` of `(prediction, truth)`.
    fn scores(trajectories: &[&[(&[f32], &[f32])]], channels: usize) -> Scores {
        let compared = trajectories
            .iter()
            .map(|steps| steps.iter().map(|(prediction, truth)| compare(prediction, truth, channels, &[])).collect());
        Scores::new(&compared.collect::<Vec<_>>())
    }

    #[test]
    fn vrmse_of_a_level_truth_uses_the_floor() {
        assert!((scores(&[&[(&[4.0; 6], &[3.0; 6])]], 1).vrmse - 3162.28).abs() < 0.01);
    }

    #[test]
    fn trajectories_count_equally_whatever_their_norm() {
        let result = scores(&[&[(&[1.0, 1.0], &[1.0, 0.0])], &[(&[100.0, 1.0], &[100.0, 0.0])]], 1);
        assert!((result.rel_l2 - 0.505).abs() < 1e-12);
    }

    #[test]
    fn steps_are_pooled_and_channels_are_not() {
        // The first channel has errors 3 and 4 on truths 6 and 8; the second has 0 and 5 on truths 12 and 5.
        let result = scores(&[&[(&[9.0, 12.0], &[6.0, 12.0]), (&[4.0, 0.0], &[8.0, 5.0])]], 2);
        assert!((result.rel_l2 - (0.5 + 5.0 / 13.0) / 2.0).abs() < 1e-12);
        assert_eq!(result.rel_l2_by_step, [0.25, 0.75]);
    }

    #[test]
    fn missing_cells_and_ended_trajectories_are_left_out() {
        let result =
            scores(&[&[(&[9.0, 3.0], &[f32::NAN, 2.0])], &[(&[1.0, 1.0], &[1.0, 1.0]), (&[0.0, 0.0], &[1.0, 1.0])]], 1);
        assert_eq!(result.rel_l2_by_step, [0.25, 1.0]);
        assert!((result.rel_l2 - (0.5 + 0.5_f64.sqrt()) / 2.0).abs() < 1e-12);
    }

    #[test]
    fn vrmse_ignores_scale_and_offset() {
        let plain = scores(&[&[(&[1.5, -1.0], &[1.0, -1.0])]], 1).vrmse;
        assert!((plain - 0.125_f64.sqrt()).abs() < 1e-6);
        assert!((scores(&[&[(&[2000.0, -500.0], &[1500.0, -500.0])]], 1).vrmse - plain).abs() < 1e-6);
    }

    #[test]
    fn a_truth_of_zeros_has_finite_scores_and_a_blown_up_prediction_has_none() {
        assert_eq!(scores(&[&[(&[0.0; 2], &[0.0; 2]), (&[0.5; 2], &[0.0; 2])]], 1).rel_l2_by_step, [0.0, 1.0]);
        assert!(scores(&[&[(&[f32::NAN; 2], &[0.0; 2])]], 1).rel_l2.is_nan());
    }
}
