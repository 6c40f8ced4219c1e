//! Energy by wave number. Periodic axes take Hartley's transform and walls the cosine one, so both stay real.

use std::f32::consts::SQRT_2;
use std::sync::Arc;

use rustdct::{DctPlanner, TransformType2And3};
use rustfft::num_complex::Complex32;
use rustfft::{Fft, FftPlanner};

use crate::data::transposed;
use crate::grid::{Boundary, Grid, unravel};

/// Long, middle and short waves.
pub const BANDS: usize = 3;

enum Transform {
    Periodic(Arc<dyn Fft<f32>>),
    Wall(Arc<dyn TransformType2And3<f32>>),
}

/// Sorts a grid's waves into shells, by their number of periods along its longest axis, to the nearest whole one.
pub struct Shells {
    axes: Vec<(usize, Transform)>,
    /// Of each wave. Those past the last shell, in the corners, count to it.
    shell_of: Vec<usize>,
    pub count: usize,
}

/// Of one channel, by shell. Each adds up to the mean square over space.
#[derive(Clone, Default)]
pub struct Energies {
    pub truth: Vec<f64>,
    pub prediction: Vec<f64>,
    pub error: Vec<f64>,
}

impl Energies {
    pub fn add(&mut self, other: &Self) {
        for (total, part) in [
            (&mut self.truth, &other.truth),
            (&mut self.prediction, &other.prediction),
            (&mut self.error, &other.error),
        ] {
            total.resize(part.len(), 0.0);
            total.iter_mut().zip(part).for_each(|(total, part)| *total += part);
        }
    }
}

impl Shells {
    pub fn new(grid: &Grid) -> Self {
        let (mut planner, longest) = (DctPlanner::new(), grid.shape.iter().copied().max().unwrap_or(1));
        let plan = |(&len, boundary): (&usize, &Boundary)| match boundary {
            Boundary::Periodic => (len, Transform::Periodic(FftPlanner::new().plan_fft_forward(len))),
            Boundary::Wall => (len, Transform::Wall(planner.plan_dct2(len))),
        };
        let shell = |wave: usize| {
            let place = &unravel(wave, grid.extent())[3 - grid.dims()..];
            let periods = place.iter().zip(&grid.shape).zip(&grid.boundary).map(|((&index, &len), boundary)| {
                let own =
                    if *boundary == Boundary::Periodic { index.min(len - index) as f64 } else { 0.5 * index as f64 };
                own * longest as f64 / len as f64
            });
            (periods.map(|periods| periods * periods).sum::<f64>().sqrt().round() as usize).min(longest / 2)
        };
        Self {
            axes: grid.shape.iter().zip(&grid.boundary).map(plan).collect(),
            shell_of: (0..grid.cells()).map(shell).collect(),
            count: longest / 2 + 1,
        }
    }

    /// The first shell of each band, and the end of the last. They are evenly spaced in the logarithm.
    pub fn band_edges(&self) -> [usize; BANDS + 1] {
        std::array::from_fn(|band| (self.count as f64).powf(band as f64 / BANDS as f64).round() as usize)
    }

    /// Scaled so that the squares add up to the mean square.
    fn transform(&self, mut values: Vec<f32>) -> Vec<f32> {
        // Each axis in turn is last, and then moves to the front.
        for (len, transform) in self.axes.iter().rev() {
            match transform {
                Transform::Periodic(plan) => {
                    let mut waves: Vec<Complex32> = values.iter().map(Complex32::from).collect();
                    plan.process(&mut waves);
                    values.iter_mut().zip(waves).for_each(|(value, wave)| *value = wave.re - wave.im);
                }
                Transform::Wall(plan) => {
                    let mut scratch = vec![0.0; plan.get_scratch_len()];
                    for line in values.chunks_exact_mut(*len) {
                        plan.process_dct2_with_scratch(line, &mut scratch);
                        line[1..].iter_mut().for_each(|value| *value *= SQRT_2);
                    }
                }
            }
            values.iter_mut().for_each(|value| *value /= *len as f32);
            values = transposed(&values, values.len() / len);
        }
        values
    }

    /// Of each channel of two `[cell, channel]` frames. A cell that the truth lacks has the truth's mean in both.
    pub fn compare(&self, prediction: &[f32], truth: &[f32], origins: &[f64]) -> Vec<Energies> {
        let channels = truth.len() / self.shell_of.len();
        let of_channel = |channel: usize| {
            let pairs = || prediction.iter().zip(truth).skip(channel).step_by(channels);
            let mean = super::mean(pairs().filter(|(_, t)| !t.is_nan()).map(|(_, &t)| t.into()));
            // Less the mean, whose rounding would drown the short waves.
            let (truth, error) =
                pairs().map(|(p, t)| if t.is_nan() { (0.0, 0.0) } else { (t - mean as f32, p - t) }).unzip();
            let (mut sums, zeros) = (Energies::default(), vec![0.0; self.count]);
            (sums.truth, sums.prediction, sums.error) = (zeros.clone(), zeros.clone(), zeros);
            let mut level = mean + origins.get(channel).unwrap_or(&0.0);
            for ((truth, error), &shell) in
                self.transform(truth).into_iter().zip(self.transform(error)).zip(&self.shell_of)
            {
                let (truth, error) = (f64::from(truth) + std::mem::take(&mut level), f64::from(error));
                sums.truth[shell] += truth * truth;
                sums.prediction[shell] += (truth + error).powi(2);
                sums.error[shell] += error * error;
            }
            sums
        };
        (0..channels).map(of_channel).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::f32::consts::{PI, TAU};

    use rand::RngExt;

    use super::*;
    use crate::testing::{for_cases, noise, pick};

    #[test]
    fn shells_add_up_to_the_mean_square() {
        for_cases("parseval", 20, |random| {
            let shape: Vec<usize> = (0..pick(random, &[2, 3])).map(|_| random.random_range(2..14)).collect();
            let grid = Grid {
                boundary: shape.iter().map(|_| pick(random, &[Boundary::Periodic, Boundary::Wall])).collect(),
                shape,
            };
            let [prediction, truth] = [(); 2].map(|()| noise(random, 2 * grid.cells()));
            let energies = &Shells::new(&grid).compare(&prediction, &truth, &[0.0, 3.0])[1];
            let cells = || prediction.iter().zip(&truth).skip(1).step_by(2).map(|(&p, &t)| [t + 3.0, p + 3.0, p - t]);
            for (kind, shells) in [&energies.truth, &energies.prediction, &energies.error].into_iter().enumerate() {
                let expected = crate::metrics::mean(cells().map(|values| f64::from(values[kind]).powi(2)));
                assert!((shells.iter().sum::<f64>() / expected - 1.0).abs() < 1e-5, "{grid:?}");
            }
        });
    }

    #[test]
    fn a_wave_falls_in_its_shell_whichever_way_it_runs() {
        let error_of = |boundary, wave: &dyn Fn(f32, f32) -> f32| {
            let error: Vec<f32> = (0..24 * 12)
                .map(|cell| wave(((cell / 12) as f32 + 0.5) / 24.0, ((cell % 12) as f32 + 0.5) / 12.0))
                .collect();
            let shells = Shells::new(&Grid { shape: vec![24, 12], boundary: vec![Boundary::Periodic, boundary] });
            shells.compare(&error, &[0.0; 24 * 12], &[]).remove(0).error
        };
        // Two periods on the short axis are four on the long one.
        for sign in [1.0, -1.0] {
            assert!(
                (error_of(Boundary::Periodic, &|x, y| (TAU * (3.0 * x + sign * 2.0 * y) + 0.4).sin())[5] - 0.5).abs()
                    < 1e-5
            );
        }
        assert!((error_of(Boundary::Wall, &|_, y| (3.0 * PI * y).cos())[3] - 0.5).abs() < 1e-5);
    }
}
