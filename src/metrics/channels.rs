//! The scores of each channel at each step, over the trajectories that reach it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::spectrum::{BANDS, Energies};
use super::{Comparison, mean, relative_l2};

const CORRELATIONS: [f64; 2] = [0.9, 0.8];

#[derive(Clone, Serialize)]
pub struct ChannelScores {
    pub rel_l2_by_step: Vec<f64>,
    pub correlation_by_step: Vec<f64>,
    /// The first step at which the correlation is below each level, if there is one.
    pub decorrelation_step: BTreeMap<String, Option<usize>>,
    /// The mean size of the error of the mean over space, in physical units.
    pub mean_drift_by_step: Vec<f64>,
    /// √(energy of the error / energy of the truth), in each band.
    pub spectral_error_by_step: Vec<[f64; BANDS]>,
    /// The mean square in each shell.
    pub spectrum_by_step: Vec<Vec<f32>>,
    pub true_spectrum_by_step: Vec<Vec<f32>>,
}

impl ChannelScores {
    /// From comparisons as `[trajectory][step][channel]`, and their energies' sums as `[step][channel]`.
    pub fn new(
        channel: usize,
        trajectories: &[Vec<Vec<Comparison>>],
        energies: &[Vec<Energies>],
        edges: [usize; BANDS + 1],
    ) -> Self {
        let at = |step: usize| trajectories.iter().filter_map(move |steps| Some(steps.get(step)?[channel]));
        let by_step = |score: fn(Comparison) -> f64| {
            (0..energies.len()).map(|step| mean(at(step).map(score))).collect::<Vec<_>>()
        };
        let correlation_by_step = by_step(|one| one.correlation);
        let first_below = |level: f64| {
            correlation_by_step.iter().position(|&value| value < level || value.is_nan()).map(|index| index + 1)
        };
        let spectra = |part: fn(&Energies) -> &Vec<f64>| {
            let spectrum = |(step, sums): (usize, &Vec<Energies>)| {
                let count = at(step).count() as f64;
                part(&sums[channel]).iter().map(|sum| (sum / count) as f32).collect()
            };
            energies.iter().enumerate().map(spectrum).collect()
        };
        let bands = |sums: &Vec<Energies>| {
            let Energies { truth, error, .. } = &sums[channel];
            std::array::from_fn(|band| {
                let [error, truth] = [error, truth].map(|shells| shells[edges[band]..edges[band + 1]].iter().sum());
                super::ratio_of_norms(error, truth)
            })
        };
        Self {
            rel_l2_by_step: by_step(|one| relative_l2([one].into_iter())),
            decorrelation_step: CORRELATIONS.into_iter().map(|level| (level.to_string(), first_below(level))).collect(),
            mean_drift_by_step: by_step(|one| one.mean_error.abs()),
            spectral_error_by_step: energies.iter().map(bands).collect(),
            spectrum_by_step: spectra(|sums| &sums.prediction),
            true_spectrum_by_step: spectra(|sums| &sums.truth),
            correlation_by_step,
        }
    }

    /// For how many steps the correlation stays at the higher of the levels.
    pub fn trusted_steps(&self) -> usize {
        self.decorrelation_step[&CORRELATIONS[0].to_string()].map_or(self.correlation_by_step.len(), |step| step - 1)
    }
}

#[cfg(test)]
mod tests {
    use std::f32::consts::TAU;

    use super::*;
    use crate::grid::{Boundary, Grid};
    use crate::metrics::{Shells, compare};

    #[test]
    fn a_wave_that_slips_and_rises_has_the_scores_of_its_formula() {
        let shells = Shells::new(&Grid { shape: vec![4, 52], boundary: vec![Boundary::Periodic; 2] });
        let frame = |phase: f32, level: f32| {
            let wave =
                |cell: usize, periods: f32, phase: f32| (TAU * periods * (cell % 52) as f32 / 52.0 + phase).sin();
            (0..4 * 52).flat_map(|cell| [wave(cell, 1.0, 0.0), level + wave(cell, 4.0, phase)]).collect::<Vec<_>>()
        };
        let frames: Vec<_> =
            (1..=4).map(|step| [frame(0.2 * step as f32, 1.0 - 0.1 * step as f32), frame(0.0, 1.0)]).collect();
        let compared = [frames.iter().map(|[prediction, truth]| compare(prediction, truth, 2, &[])).collect()];
        let energies: Vec<_> =
            frames.iter().map(|[prediction, truth]| shells.compare(prediction, truth, &[])).collect();
        assert_eq!(shells.band_edges(), [1, 3, 9, 27]);
        let [exact, slipping] =
            [0, 1].map(|channel| ChannelScores::new(channel, &compared, &energies, shells.band_edges()));
        assert_eq!(
            (exact.trusted_steps(), slipping.trusted_steps(), slipping.decorrelation_step["0.8"]),
            (4, 2, Some(4))
        );
        for (actual, expected) in [
            (slipping.correlation_by_step[2], 0.6_f64.cos()),
            (slipping.mean_drift_by_step[2], 0.3),
            (slipping.spectral_error_by_step[2][1], 2.0 * 0.3_f64.sin()),
            (slipping.spectrum_by_step[2][0].into(), 0.49),
            (slipping.true_spectrum_by_step[2][4].into(), 0.5),
            (exact.spectral_error_by_step[2][0], 0.0),
        ] {
            assert!((actual - expected).abs() < 1e-5, "{actual} for {expected}");
        }
    }
}
