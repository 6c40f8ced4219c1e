//! What is diagonal in waves: the pressure problem, and the random start.

use std::f64::consts::PI;
use std::sync::Arc;

use rayon::prelude::*;
use rustdct::{DctPlanner, TransformType2And3};
use rustfft::FftPlanner;
use rustfft::num_complex::Complex32;

use crate::grid::unravel;
use crate::random::{Random, noise};

/// A start's amplitude falls as the wave number to this power.
const SMOOTHNESS: i32 = 8;
/// Lines that a task transforms.
const LINES: usize = 16;

/// Transforms the lines of each axis, a few at a time. Each pass brings its axis from first place to last.
fn along_axes<T: Copy + Default + Send + Sync>(
    values: Vec<T>,
    shape: [usize; 3],
    transform: impl Fn(usize, &mut [T]) + Sync,
) -> Vec<T> {
    (0..3).fold(values, |values, axis| {
        let (len, mut turned) = (shape[axis], vec![T::default(); values.len()]);
        turned.par_chunks_mut(LINES * len).enumerate().for_each(|(task, lines)| {
            for (place, slab) in values.chunks(values.len() / len).enumerate() {
                lines[place..].iter_mut().step_by(len).zip(&slab[task * LINES..]).for_each(|(to, from)| *to = *from);
            }
            transform(axis, lines);
        });
        turned
    })
}

/// The seven-point Laplacian with no flux through the walls, whose eigenvectors are cosines.
pub struct Poisson {
    shape: [usize; 3],
    cosines: [Arc<dyn TransformType2And3<f32>>; 3],
    eigenvalues: [Vec<f32>; 3],
}

impl Poisson {
    pub fn new(shape: [usize; 3]) -> Self {
        let mut planner = DctPlanner::new();
        let eigenvalues =
            shape.map(|len| (0..len).map(|wave| (2.0 * (PI * wave as f64 / len as f64).cos() - 2.0) as f32).collect());
        Self { shape, cosines: shape.map(|len| planner.plan_dct2(len)), eigenvalues }
    }

    fn transform(&self, values: Vec<f32>, inverse: bool) -> Vec<f32> {
        along_axes(values, self.shape, |axis, lines| {
            let plan = &self.cosines[axis];
            let mut scratch = vec![0.0; plan.get_scratch_len()];
            for line in lines.chunks_mut(self.shape[axis]) {
                if inverse {
                    plan.process_dct3_with_scratch(line, &mut scratch)
                } else {
                    plan.process_dct2_with_scratch(line, &mut scratch)
                }
            }
        })
    }

    /// The field of mean zero whose Laplacian is `source`.
    pub fn solve(&self, source: Vec<f32>) -> Vec<f32> {
        let (mut waves, [xs, ys, zs]) = (self.transform(source, false), &self.eigenvalues);
        let scale = 8.0 / waves.len() as f32;
        for (line, waves) in waves.chunks_mut(zs.len()).enumerate() {
            let level = xs[line / ys.len()] + ys[line % ys.len()];
            waves.iter_mut().zip(zs).for_each(|(wave, z)| *wave *= scale / (level + z));
        }
        waves[0] = 0.0;
        self.transform(waves, true)
    }
}

/// The size of a periodic Gaussian field with no mean and a variance of 1.
pub fn random_smoke(shape: [usize; 3], random: &mut Random) -> Vec<f32> {
    let (cells, longest) = (shape.iter().product::<usize>(), shape.into_iter().fold(0, usize::max) as f32);
    let wave = |(cell, parts): (usize, &[f32])| {
        let numbers =
            unravel(cell, shape).into_iter().zip(shape).map(|(at, len)| at.min(len - at) as f32 * longest / len as f32);
        let amplitude =
            if cell == 0 { 0.0 } else { numbers.map(|number| number * number).sum::<f32>().powi(-SMOOTHNESS / 2) };
        Complex32::new(parts[0], parts[1]) * amplitude
    };
    let (waves, mut planner) = (noise(random, 2 * cells).chunks(2).enumerate().map(wave).collect(), FftPlanner::new());
    let plans = shape.map(|len| planner.plan_fft_inverse(len));
    let field = along_axes(waves, shape, |axis, lines| plans[axis].process(lines));
    let deviation = (field.iter().map(|value| f64::from(value.re).powi(2)).sum::<f64>() / cells as f64).sqrt() as f32;
    field.iter().map(|value| value.re.abs() / deviation).collect()
}
