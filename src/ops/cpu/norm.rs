//! Group normalisation with an activation: one pass for the sums and one to apply them, sample by sample.

use rayon::prelude::*;

use super::activation::evaluate;
use super::simd::*;
use super::{Buffer, task_len};
use crate::ops::Activation;
use crate::ops::cpu::kernel::{Kernel, Operands, Totals, Wanted};
use crate::ops::norm::EPSILON;

#[derive(Debug)]
pub struct Norm {
    pub shape: [usize; 5],
    pub groups: usize,
    pub activation: Activation,
}

/// One sample's statistics, repeated for each channel of a group.
#[derive(Clone, Debug)]
pub struct Statistics {
    mean: Vec<f32>,
    inverse_deviation: Vec<f32>,
    /// The inverse deviation times the channel's scale.
    gain: Vec<f32>,
}

/// Two sums for each channel.
type Sums = [Vec<f32>; 2];

impl Norm {
    fn channels(&self) -> usize {
        self.shape[4]
    }

    fn sample_len(&self) -> usize {
        self.shape[1..].iter().product()
    }

    fn zero_sums(&self) -> Sums {
        [vec![0.0; self.channels()], vec![0.0; self.channels()]]
    }

    fn total(&self, parts: Vec<Sums>) -> Sums {
        let add = |mut total: Sums, part: Sums| {
            total.iter_mut().zip(&part).for_each(|(total, part)| accumulate(total, part));
            total
        };
        parts.into_iter().reduce(add).unwrap_or_else(|| self.zero_sums())
    }

    /// For each channel, the mean over its group and all cells, given each channel's sum over cells.
    fn group_means(&self, sum: impl Fn(usize) -> f64) -> Vec<f32> {
        let (members, count) = (self.channels() / self.groups, self.sample_len() / self.groups);
        let mut means = vec![0.0; self.channels()];
        for (group, means) in means.chunks_mut(members).enumerate() {
            means.fill(((group * members..(group + 1) * members).map(&sum).sum::<f64>() / count as f64) as f32);
        }
        means
    }

    fn statistics(&self, x: &[f32], scale: &[f32]) -> Statistics {
        let channels = self.channels();
        // Sums about the first cell, so that a large mean does not cancel the variance.
        let origin = &x[..channels];
        let parts = x.par_chunks(task_len(channels)).map(|x| {
            let [mut sums, mut squares] = self.zero_sums();
            vectorised!(simd => for row in x.chunks_exact(channels) {
                for start in starts(channels) {
                    let offset = load(simd, row, start) - load(simd, origin, start);
                    add_to(simd, offset, &mut sums, start);
                    add_to(simd, offset * offset, &mut squares, start);
                }
            });
            [sums, squares]
        });
        let [sums, squares] = self.total(parts.collect());
        let cells = (x.len() / channels) as f64;
        let mean = self.group_means(|c| f64::from(sums[c]) + cells * f64::from(origin[c]));
        let variance = self.group_means(|c| {
            let shift = f64::from(origin[c]) - f64::from(mean[c]);
            f64::from(squares[c]) + shift * (2.0 * f64::from(sums[c]) + cells * shift)
        });
        let inverse_deviation: Vec<f32> =
            variance.iter().map(|variance| (variance.max(0.0) + EPSILON).sqrt().recip()).collect();
        let gain = inverse_deviation.iter().zip(scale).map(|(inverse, scale)| inverse * scale).collect();
        Statistics { mean, inverse_deviation, gain }
    }

    /// Writes one sample's input gradient, and returns its share of the gradients of scale and shift.
    fn sample_backward(
        &self,
        operands: Operands,
        statistics: &Statistics,
        dy: &[f32],
        earlier: Option<&[f32]>,
        dx: &mut [f32],
    ) -> Sums {
        let Operands { input: x, weight: scale, bias: shift, .. } = operands;
        let Statistics { mean, inverse_deviation, gain } = statistics;
        let (channels, task) = (self.channels(), task_len(self.channels()));
        let parts =
            (dx.par_chunks_mut(task), x.par_chunks(task), dy.par_chunks(task)).into_par_iter().map(|(dx, x, dy)| {
                let [mut products, mut sums] = self.zero_sums();
                let rows = dx.chunks_exact_mut(channels).zip(x.chunks_exact(channels)).zip(dy.chunks_exact(channels));
                vectorised!(simd => for ((dx, x), dy) in rows {
                    for start in starts(channels) {
                        let (centred, gain) = (load(simd, x, start) - load(simd, mean, start), load(simd, gain, start));
                        let slope = evaluate(simd, self.activation, centred.mul_add(gain, load(simd, shift, start))).1;
                        let inner = slope * load(simd, dy, start);
                        store(inner * gain, dx, start);
                        add_to(simd, inner * centred, &mut products, start);
                        add_to(simd, inner, &mut sums, start);
                    }
                });
                [products, sums]
            });
        let [mut scale_grad, shift_grad] = self.total(parts.collect());
        scale_grad.iter_mut().zip(inverse_deviation).for_each(|(grad, inverse)| *grad *= inverse);

        // What flows back through the variance and the mean.
        let slope = self.group_means(|c| f64::from(-scale_grad[c] * scale[c] * inverse_deviation[c].powi(2)));
        let offset = self.group_means(|c| f64::from(-shift_grad[c] * gain[c]));
        dx.par_chunks_mut(task).zip(x.par_chunks(task)).enumerate().for_each(|(part, (dx, x))| {
            vectorised!(simd => for (dx, x) in dx.chunks_exact_mut(channels).zip(x.chunks_exact(channels)) {
                for start in starts(channels) {
                    let centred = load(simd, x, start) - load(simd, mean, start);
                    add_to(simd, centred.mul_add(load(simd, &slope, start), load(simd, &offset, start)), dx, start);
                }
            });
            earlier.inspect(|earlier| accumulate(dx, &earlier[part * task..]));
        });
        [scale_grad, shift_grad]
    }
}

impl Kernel for Norm {
    type Saved = Vec<Statistics>;

    fn output_shape(&self) -> [usize; 5] {
        self.shape
    }

    fn forward(&self, operands: Operands, addend: Option<&[f32]>) -> (Buffer, Self::Saved) {
        let Operands { input, weight: scale, bias: shift, .. } = operands;
        let (channels, sample_len, task) = (self.channels(), self.sample_len(), task_len(self.channels()));
        let mut output = Buffer::dirty(input.len());
        let samples = output.par_chunks_mut(sample_len).zip(input.par_chunks(sample_len)).enumerate();
        let saved = samples.map(|(sample, (y, x))| {
            let statistics = self.statistics(x, scale);
            let Statistics { mean, gain, .. } = &statistics;
            y.par_chunks_mut(task).zip(x.par_chunks(task)).enumerate().for_each(|(part, (y, x))| {
                vectorised!(simd => for (y, x) in y.chunks_exact_mut(channels).zip(x.chunks_exact(channels)) {
                    for start in starts(channels) {
                        let centred = load(simd, x, start) - load(simd, mean, start);
                        let normalised = centred.mul_add(load(simd, gain, start), load(simd, shift, start));
                        store(evaluate(simd, self.activation, normalised).0, y, start);
                    }
                });
                if let Some(addend) = addend {
                    accumulate(y, &addend[sample * sample_len + part * task..]);
                }
            });
            statistics
        });
        let saved = saved.collect();
        (output, saved)
    }

    fn backward(
        &self,
        operands: Operands,
        saved: &Self::Saved,
        grad: &[f32],
        totals: Totals,
        wanted: Wanted,
    ) -> Option<Buffer> {
        let len = self.sample_len();
        let mut input_grad = Buffer::dirty(grad.len());
        let samples = (input_grad.par_chunks_mut(len), operands.input.par_chunks(len), grad.par_chunks(len), saved);
        let parts = samples.into_par_iter().enumerate().map(|(sample, (dx, input, dy, statistics))| {
            let earlier = wanted.earlier().map(|earlier| &earlier[sample * len..]);
            self.sample_backward(Operands { input, ..operands }, statistics, dy, earlier, dx)
        });
        totals.into_iter().zip(self.total(parts.collect())).for_each(|(total, sums)| accumulate(total, &sums));
        Some(input_grad)
    }
}
