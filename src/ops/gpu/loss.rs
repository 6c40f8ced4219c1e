//! The loss of each sample, from sums over parts of it.

use burn::backend::Cube;
use burn::tensor::DType;
use cubecl::prelude::*;

use super::UNITS;
use super::memory::{CubeTensor, buffer, cubes, cubes_for, empty, empty_like, len, storage, units, vector_for};
use super::sum::cube_sum;
use crate::ops::Field;
use crate::ops::autodiff::{InputGradient, Operation};
use crate::ops::loss::{ERROR_FLOOR, TARGET_FLOOR};

/// Vectors that a cube sums, unless a sample would then have more parts than a cube has units.
const PART_LEN: usize = 4 * UNITS;

#[derive(Debug)]
pub struct Loss {
    target: CubeTensor,
    relative: bool,
    weight: f32,
    batch: usize,
    /// Of a sample's values.
    width: usize,
    vectors: usize,
}

impl Loss {
    pub fn new(target: Field, relative: bool, weight: f32) -> Self {
        let (batch, target) = (target.dims()[0], storage(&target));
        let width = vector_for(&target, len(&target) / batch);
        Self { vectors: len(&target) / batch / width, target, relative, weight, batch, width }
    }
}

impl Operation<Cube> for Loss {
    /// For each sample, the gradient over the error.
    type Saved = CubeTensor;

    fn learns(&self) -> bool {
        false
    }

    fn forward(&self, input: &CubeTensor, _: Option<&CubeTensor>) -> (CubeTensor, CubeTensor) {
        let Self { relative, weight, batch, width, vectors, .. } = *self;
        let (client, parts) = (&input.client, vectors.div_ceil(PART_LEN).min(UNITS));
        let sums = empty(input, [batch, parts, 2], DType::F32);
        let [losses, slopes] = [(); 2].map(|()| empty(input, [batch, 1, 1, 1, 1], DType::F32));
        // SAFETY: the buffers have the shapes above, and the input that of the target.
        unsafe {
            let (count, target) = (cubes(client, batch * parts), buffer(&self.target));
            sum_squares::launch_unchecked(
                client,
                count,
                units(),
                width,
                buffer(input),
                target,
                buffer(&sums),
                batch,
                vectors,
                parts,
            );
            let [sums, losses, slopes] = [&sums, &losses, &slopes].map(buffer);
            let share = ((vectors * width) as f32).recip();
            finish::launch_unchecked(
                client,
                cubes(client, batch),
                units(),
                sums,
                losses,
                slopes,
                batch,
                parts,
                share,
                weight,
                relative,
            );
        }
        (losses, slopes)
    }

    fn backward(
        &self,
        input: &CubeTensor,
        slopes: &CubeTensor,
        grad: &CubeTensor,
        wanted: InputGradient<CubeTensor>,
    ) -> Option<CubeTensor> {
        let InputGradient::AddedTo(earlier) = wanted else { return None };
        let (output, count) = (empty_like(input), self.batch * self.vectors);
        // SAFETY: fields have `count` vectors, and the others a value for each sample.
        unsafe {
            differentiate::launch_unchecked(
                &input.client,
                cubes_for(&input.client, count),
                units(),
                self.width,
                buffer(input),
                buffer(&self.target),
                buffer(slopes),
                buffer(grad),
                buffer(earlier.as_ref().unwrap_or(input)),
                buffer(&output),
                count,
                self.vectors,
                earlier.is_some(),
            );
        }
        Some(output)
    }
}

#[cube(launch_unchecked)]
fn sum_squares<N: Size>(
    prediction: &[Vector<f32, N>],
    target: &[Vector<f32, N>],
    sums: &mut [f32],
    batch: usize,
    vectors: usize,
    parts: usize,
) {
    if CUBE_POS >= batch * parts {
        terminate!();
    }
    let mut error = 0.0f32;
    let mut size = 0.0f32;
    for index in range_stepped(CUBE_POS % parts * UNITS + UNIT_POS as usize, vectors, parts * UNITS) {
        let truth = target[CUBE_POS / parts * vectors + index];
        let difference = prediction[CUBE_POS / parts * vectors + index] - truth;
        #[unroll]
        for lane in 0..N::value() {
            error += difference.extract(lane) * difference.extract(lane);
            size += truth.extract(lane) * truth.extract(lane);
        }
    }
    let (error, size) = (cube_sum(error), cube_sum(size));
    if UNIT_POS == 0 {
        sums[2 * CUBE_POS] = error;
        sums[2 * CUBE_POS + 1] = size;
    }
}

#[cube(launch_unchecked)]
fn finish(
    sums: &[f32],
    losses: &mut [f32],
    slopes: &mut [f32],
    batch: usize,
    parts: usize,
    share: f32,
    weight: f32,
    #[comptime] relative: bool,
) {
    if CUBE_POS >= batch {
        terminate!();
    }
    let mut error = 0.0f32;
    let mut size = 0.0f32;
    if (UNIT_POS as usize) < parts {
        error = sums[2 * (CUBE_POS * parts + UNIT_POS as usize)];
        size = sums[2 * (CUBE_POS * parts + UNIT_POS as usize) + 1];
    }
    let (error, size) = (cube_sum(error) * share, cube_sum(size) * share + TARGET_FLOOR);
    if UNIT_POS == 0 {
        if relative {
            let loss = ((error + ERROR_FLOOR) / size).sqrt();
            losses[CUBE_POS] = weight * loss;
            slopes[CUBE_POS] = weight * share / (loss * size);
        } else {
            losses[CUBE_POS] = weight * error;
            slopes[CUBE_POS] = 2.0 * weight * share;
        }
    }
}

#[cube(launch_unchecked)]
fn differentiate<N: Size>(
    prediction: &[Vector<f32, N>],
    target: &[Vector<f32, N>],
    slopes: &[f32],
    grad: &[f32],
    addend: &[Vector<f32, N>],
    output: &mut [Vector<f32, N>],
    count: usize,
    vectors: usize,
    #[comptime] added: bool,
) {
    if ABSOLUTE_POS < count {
        let sample = ABSOLUTE_POS / vectors;
        let mut result = (prediction[ABSOLUTE_POS] - target[ABSOLUTE_POS]) * Vector::new(slopes[sample] * grad[sample]);
        if added {
            result += addend[ABSOLUTE_POS];
        }
        output[ABSOLUTE_POS] = result;
    }
}
