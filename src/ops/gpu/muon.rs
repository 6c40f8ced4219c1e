//! Muon for all of a network's matrices at once. Each is stood upright and padded with zeros to the size of the
//! largest, so the launches do not grow with their number. As on the CPU, the iteration runs on `XᵀX`.

use burn::tensor::{DType, Device};
use cubecl::prelude::*;

use super::UNITS;
use super::memory::{CubeTensor, buffer, cubes, cubes_for, element, empty, empty_like, indices, len, units};
use super::product::{Extras, Matrix, Product};
use super::sum::{Rows, cube_sum};
use super::update::FACTOR;
use crate::ops::update::{MUON_EPSILON, MUON_MOMENTUM, NEWTON_SCHULZ, NEWTON_SCHULZ_STEPS, Segment};
use crate::ops::{Rule, UpdateSettings};

pub struct Muon {
    /// Each matrix's start, inputs and outputs.
    matrices: CubeTensor,
    /// `[count, rows, side]` of the padded ones.
    shape: [usize; 3],
}

impl Muon {
    pub fn new(segments: &[Segment], device: &Device) -> Option<Self> {
        let matrices = segments.iter().filter_map(|(range, rule)| match *rule {
            Rule::Muon { inputs, outputs } => Some([range.start, inputs, outputs]),
            Rule::AdamW => None,
        });
        let matrices: Vec<_> = matrices.collect();
        let rows = matrices.iter().map(|&[_, inputs, outputs]| inputs.max(outputs)).max()?;
        let side = matrices.iter().map(|&[_, inputs, outputs]| inputs.min(outputs)).max()?;
        Some(Self {
            shape: [matrices.len(), rows, side.next_multiple_of(4)],
            matrices: indices(matrices.into_iter().flatten(), device),
        })
    }

    /// `left · right`, where `right` is square.
    fn times(&self, left: &CubeTensor, right: &CubeTensor) -> CubeTensor {
        let ([batches, _, side], result) = (self.shape, empty_like(left));
        let rows = len(left) / (batches * side);
        Product {
            left: Matrix::dense(left, rows, side),
            right: Matrix::dense(right, side, side),
            size: [rows, side, side],
            batches,
        }
        .write(Matrix::dense(&result, rows, side), Extras::default());
        result
    }

    /// The Newton-Schulz steps on `x` over its norm, times that norm; and the inverse of the norm.
    fn orthogonalise(&self, x: &CubeTensor) -> (CubeTensor, CubeTensor) {
        let ([batches, rows, side], client) = (self.shape, &x.client);
        let upright = Matrix::dense(x, rows, side);
        let parts =
            Product { left: upright.transposed(), right: upright, size: [side, side, rows], batches }.in_parts(false);
        let (mut gram, units_of) = (empty(x, [batches, side, side], DType::F32), empty(x, [batches], DType::F32));
        let count = len(&gram);
        Rows { source: &parts, start: 0, count: len(&parts) / count, stride: count }.write_to(&gram, count);
        // SAFETY: there is a square and a value for each matrix.
        unsafe {
            normalise::launch_unchecked(client, cubes(client, batches), units(), buffer(&gram), buffer(&units_of), side)
        };
        let mut factor: Option<CubeTensor> = None;
        for step in 1..=NEWTON_SCHULZ_STEPS {
            let (polynomial, [a, b, c]) = (self.times(&gram, &gram), NEWTON_SCHULZ);
            // SAFETY: both have `count` values.
            unsafe {
                combine::launch_unchecked(
                    client,
                    cubes_for(client, count),
                    units(),
                    buffer(&gram),
                    buffer(&polynomial),
                    count,
                    side,
                    a,
                    b,
                    c,
                )
            };
            if step < NEWTON_SCHULZ_STEPS {
                gram = self.times(&self.times(&polynomial, &gram), &polynomial);
            }
            factor = Some(match factor {
                Some(factor) => self.times(&factor, &polynomial),
                None => polynomial,
            });
        }
        (self.times(x, &factor.expect("there is at least one step")), units_of)
    }

    pub fn step(
        &self,
        [gradient, values, momentum]: [&CubeTensor; 3],
        rounded: Option<&CubeTensor>,
        status: &CubeTensor,
        settings: &UpdateSettings,
    ) {
        let ([_, rows, side], client, ahead) = (self.shape, &values.client, empty(values, self.shape, DType::F32));
        let (count, (retention, rate)) =
            (len(&ahead), settings.retention_and_rate(Rule::Muon { inputs: 1, outputs: 1 }));
        // SAFETY: `entry` keeps within each matrix, and the matrices lie in the store.
        unsafe {
            let [matrices, status, gradient, momentum, target] =
                [&self.matrices, status, gradient, momentum, &ahead].map(buffer);
            look_ahead::launch_unchecked(
                client,
                cubes_for(client, count),
                units(),
                matrices,
                status,
                gradient,
                momentum,
                target,
                count,
                rows,
                side,
            );
        }
        let (direction, units_of) = self.orthogonalise(&ahead);
        // SAFETY: as above.
        unsafe {
            descend::launch_unchecked(
                client,
                cubes_for(client, count),
                units(),
                buffer(&self.matrices),
                buffer(status),
                buffer(&direction),
                buffer(&units_of),
                buffer(values),
                buffer(rounded.unwrap_or(&ahead)),
                count,
                rows,
                side,
                retention,
                rate,
                rounded.is_some(),
                element(rounded.unwrap_or(values)),
            );
        }
    }
}

/// Where in the store this unit's entry of the padded matrices is, and whether it is more than padding.
#[cube]
fn entry(matrices: &[u32], rows: usize, side: usize) -> (usize, bool) {
    let (matrix, row, col) = (ABSOLUTE_POS / (rows * side), ABSOLUTE_POS / side % rows, ABSOLUTE_POS % side);
    let (inputs, outputs) = (matrices[3 * matrix + 1] as usize, matrices[3 * matrix + 2] as usize);
    let (input, output) = (select(inputs >= outputs, row, col), select(inputs >= outputs, col, row));
    (matrices[3 * matrix] as usize + input * outputs + output, input < inputs && output < outputs)
}

#[cube(launch_unchecked)]
fn look_ahead(
    matrices: &[u32],
    status: &[f32],
    gradient: &mut [f32],
    momentum: &mut [f32],
    ahead: &mut [f32],
    count: usize,
    rows: usize,
    side: usize,
) {
    if ABSOLUTE_POS < count {
        let (at, real) = entry(matrices, rows, side);
        let mut result = 0.0f32;
        if real {
            if status[FACTOR] > 0.0 {
                let grad = gradient[at] * status[FACTOR];
                let next = momentum[at] * MUON_MOMENTUM + grad;
                momentum[at] = next;
                result = next * MUON_MOMENTUM + grad;
            }
            gradient[at] = 0.0;
        }
        ahead[ABSOLUTE_POS] = result;
    }
}

/// Divides `XᵀX` by its trace, which is the square of the norm of `X`.
#[cube(launch_unchecked)]
fn normalise(gram: &mut [f32], inverse_norms: &mut [f32], side: usize) {
    let start = CUBE_POS * side * side;
    let mut trace = 0.0f32;
    for index in range_stepped(UNIT_POS as usize, side, UNITS) {
        trace += gram[start + index * (side + 1)];
    }
    let inverse = 1.0 / (cube_sum(trace).sqrt() + MUON_EPSILON);
    for index in range_stepped(UNIT_POS as usize, side * side, UNITS) {
        gram[start + index] *= inverse * inverse;
    }
    if UNIT_POS == 0 {
        inverse_norms[CUBE_POS] = inverse;
    }
}

/// Turns `G²` into `a + bG + cG²`.
#[cube(launch_unchecked)]
fn combine(gram: &[f32], square: &mut [f32], count: usize, side: usize, a: f32, b: f32, c: f32) {
    if ABSOLUTE_POS < count {
        let diagonal = ABSOLUTE_POS / side % side == ABSOLUTE_POS % side;
        square[ABSOLUTE_POS] = c * square[ABSOLUTE_POS] + b * gram[ABSOLUTE_POS] + select(diagonal, a, 0.0);
    }
}

#[cube(launch_unchecked)]
fn descend<E: Float>(
    matrices: &[u32],
    status: &[f32],
    direction: &[f32],
    inverse_norms: &[f32],
    values: &mut [f32],
    rounded: &mut [E],
    count: usize,
    rows: usize,
    side: usize,
    retention: f32,
    rate: f32,
    #[comptime] rounds: bool,
    #[define(E)] _element: ElemType,
) {
    if ABSOLUTE_POS < count && status[FACTOR] > 0.0 {
        let (at, real) = entry(matrices, rows, side);
        if real {
            let matrix = ABSOLUTE_POS / (rows * side);
            let gain = (matrices[3 * matrix + 2] as f32 / matrices[3 * matrix + 1] as f32).max(1.0).sqrt();
            let value = values[at] * retention - rate * gain * inverse_norms[matrix] * direction[ABSOLUTE_POS];
            values[at] = value;
            if rounds {
                rounded[at] = E::cast_from(value);
            }
        }
    }
}
