//! Group normalisation with an activation. A cube takes a part of a sample: it sums it, and once the sums of
//! the other parts are there, it applies them. A sample of one part takes one launch.

use burn::backend::{Cube, TensorMetadata};
use burn::tensor::DType;
use cubecl::prelude::*;

use super::UNITS;
use super::activation::evaluate_all;
use super::memory::{CubeTensor, buffer, cubes, element, empty, empty_like, len, processors, vector_for};
use super::sum::Rows;
use crate::ops::autodiff::{InputGradient, Operation};
use crate::ops::norm::EPSILON;
use crate::ops::{Activation, GroupNorm};

/// Cells whose loads a unit has under way at once.
const AHEAD: usize = 4;
/// A sample of up to this many values stays whole, and no part is smaller than half of it.
const WHOLE_LEN: usize = 1 << 15;
/// Cubes that a multiprocessor holds at once.
const RESIDENT: usize = 3;
/// Every part reads the sums of all, so they stay few.
const MOST_PARTS: usize = 64;

#[derive(Debug)]
pub struct Norm {
    pub norm: GroupNorm,
    pub activation: Activation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Plan {
    cells: usize,
    channels: usize,
    /// Channels in a group.
    members: usize,
    /// Vectors in a cell.
    columns: usize,
    /// A cube's units are `rows` cells by `lanes` vectors.
    lanes: usize,
    rows: usize,
    parts: usize,
    activation: Activation,
    affine: bool,
    backward: bool,
    added: bool,
    sums: bool,
    applies: bool,
}

impl Norm {
    /// Forward, or backward with `grad`. Returns the result and each part's two sums for each channel.
    fn launch(
        &self,
        input: &CubeTensor,
        statistics: &CubeTensor,
        grad: Option<&CubeTensor>,
        addend: Option<&CubeTensor>,
    ) -> (CubeTensor, CubeTensor) {
        let ([batch, .., channels], client) = (input.shape().dims::<5>(), &input.client);
        let (sample_len, hardware) = (len(input) / batch, &client.properties().hardware);
        let parts = (sample_len / (WHOLE_LEN / 2)).min(RESIDENT * processors(client) / batch).clamp(1, MOST_PARTS);
        let parts = if sample_len <= WHOLE_LEN { 1 } else { parts };
        // A unit keeps six constants for each of its channels, so wider vectors would leave room for few cubes.
        let width = vector_for(input, channels).min(4);
        let units = if parts == 1 && sample_len > 4 * UNITS {
            (2 * UNITS).min(hardware.max_units_per_cube as usize)
        } else {
            UNITS
        };
        let (output, sums) = (empty_like(input), empty(input, [batch * parts, 2 * channels], DType::F32));
        let (lanes, affine) = ((channels / width).min(UNITS), self.norm.affine.as_ref());
        let weights = affine.map(|[scale, _]| scale.exact());
        let [scale, shift] = affine.map_or([0; 2], |affine| affine.each_ref().map(|weight| weight.range.start));
        for &(sums_now, applies) in if parts == 1 { &[(true, true)][..] } else { &[(true, false), (false, true)] } {
            let plan = Plan {
                cells: sample_len / channels,
                channels,
                members: channels / self.norm.groups,
                columns: channels / width,
                lanes,
                rows: units / lanes,
                parts,
                activation: self.activation,
                affine: affine.is_some(),
                backward: grad.is_some(),
                added: addend.is_some() && applies,
                sums: sums_now,
                applies,
            };
            // SAFETY: fields have the input's shape, and the other buffers those above.
            unsafe {
                normalise::launch_unchecked(
                    client,
                    cubes(client, batch * parts),
                    CubeDim::new_1d((plan.lanes * plan.rows) as u32),
                    width,
                    buffer(input),
                    buffer(grad.unwrap_or(input)),
                    buffer(addend.unwrap_or(input)),
                    buffer(weights.as_ref().unwrap_or(input)),
                    buffer(statistics),
                    buffer(&sums),
                    buffer(&output),
                    batch,
                    scale,
                    shift,
                    plan,
                    element(input),
                );
            }
        }
        (output, sums)
    }
}

impl Operation<Cube> for Norm {
    /// For each sample, each channel's mean, then each one's inverse deviation.
    type Saved = CubeTensor;

    fn learns(&self) -> bool {
        self.norm.affine.as_ref().is_some_and(|[scale, _]| scale.learns())
    }

    fn forward(&self, input: &CubeTensor, addend: Option<&CubeTensor>) -> (CubeTensor, CubeTensor) {
        let [batch, .., channels] = input.shape().dims::<5>();
        let statistics = empty(input, [batch, 2 * channels], DType::F32);
        (self.launch(input, &statistics, None, addend).0, statistics)
    }

    fn backward(
        &self,
        input: &CubeTensor,
        statistics: &CubeTensor,
        grad: &CubeTensor,
        wanted: InputGradient<CubeTensor>,
    ) -> Option<CubeTensor> {
        let earlier = if let InputGradient::AddedTo(earlier) = &wanted { earlier.as_ref() } else { None };
        let (input_grad, sums) = self.launch(input, statistics, Some(grad), earlier);
        if let Some([scale, shift]) = &self.norm.affine
            && let Some(total) = scale.gradient()
        {
            let [count, stride] = sums.shape().dims();
            let runs = [shift, scale].map(|weight| (weight.range.start, weight.range.len()));
            Rows { source: &sums, start: 0, count, stride }.add_to(&total, runs);
        }
        matches!(wanted, InputGradient::AddedTo(_)).then_some(input_grad)
    }
}

/// Rows of a table in shared memory with an entry for each channel.
const MEAN: usize = 0;
const INVERSE: usize = 1;
const SCALE: usize = 2;
const SHIFT: usize = 3;
/// Backward: the group's mean of the scaled gradient, and of that times the standardised input.
const LEVEL: usize = 4;
const TILT: usize = 5;

/// Forward, the sums are of `x - origin` and its square. Backward, with `g` the gradient before the activation,
/// they are of `g` and of `g` times the standardised input.
#[cube(launch_unchecked)]
fn normalise<E: Float, N: Size>(
    input: &[Vector<E, N>],
    grad: &[Vector<E, N>],
    addend: &[Vector<E, N>],
    weights: &[f32],
    statistics: &mut [f32],
    sums: &mut [f32],
    output: &mut [Vector<E, N>],
    batch: usize,
    scale_start: usize,
    shift_start: usize,
    #[comptime] plan: Plan,
    #[define(E)] _element: ElemType,
) {
    let (channels, members, parts) = comptime!((plan.channels, plan.members, plan.parts));
    if CUBE_POS >= batch * parts {
        terminate!();
    }
    let (sample, unit, units) = (CUBE_POS / parts, UNIT_POS as usize, comptime!(plan.lanes * plan.rows));
    let mut table = Shared::<[f32]>::new_slice(comptime!(6 * channels));
    let mut totals = Shared::<[f32]>::new_slice(comptime!(2 * channels * if plan.sums { plan.rows } else { 1 }));
    for channel in range_stepped(unit, channels, units) {
        if comptime!(plan.backward) {
            table[MEAN * channels + channel] = statistics[2 * sample * channels + channel];
            table[INVERSE * channels + channel] = statistics[(2 * sample + 1) * channels + channel];
        } else {
            // The sums are about the group's first value, so that a large mean does not cancel the variance.
            let first = channel / members * members;
            let values = input[sample * comptime!(plan.cells * plan.columns) + first / N::value()];
            table[MEAN * channels + channel] = pick(Vector::<f32, N>::cast_from(values), first % N::value());
            table[INVERSE * channels + channel] = 1.0;
        }
        table[SCALE * channels + channel] =
            if comptime!(plan.affine) { weights[scale_start + channel] } else { 1.0f32.runtime() };
        table[SHIFT * channels + channel] =
            if comptime!(plan.affine) { weights[shift_start + channel] } else { 0.0f32.runtime() };
    }
    if comptime!(plan.sums) {
        sync_cube();
        sweep(input, grad, addend, &table, &mut totals, output, false, plan);
        sync_cube();
    }
    for index in range_stepped(unit, 2 * channels, units) {
        let mut total = 0.0f32;
        if comptime!(plan.sums) {
            #[unroll]
            for row in 0..plan.rows {
                total += totals[row * 2 * channels + index];
            }
            sums[CUBE_POS * 2 * channels + index] = total;
        } else {
            #[unroll]
            for part in 0..parts {
                total += sums[(sample * parts + part) * 2 * channels + index];
            }
        }
        totals[index] = total;
    }
    if comptime!(plan.applies) {
        sync_cube();
        pool_groups(&totals, &mut table, statistics, plan);
        sync_cube();
        sweep(input, grad, addend, &table, &mut totals, output, true, plan);
    }
}

#[cube]
fn pick<N: Size>(values: Vector<f32, N>, index: usize) -> f32 {
    let mut value = 0.0f32;
    #[unroll]
    for lane in 0..N::value() {
        value = select(index == lane, values.extract(lane), value);
    }
    value
}

/// Turns the sums of each channel into the entries of the table that depend on its group.
#[cube]
fn pool_groups(totals: &[f32], table: &mut [f32], statistics: &mut [f32], #[comptime] plan: Plan) {
    let (channels, members) = comptime!((plan.channels, plan.members));
    let share = comptime!(1.0 / (plan.cells * members) as f32);
    for channel in range_stepped(UNIT_POS as usize, channels, comptime!(plan.lanes * plan.rows)) {
        let mut first = 0.0f32;
        let mut second = 0.0f32;
        for member in 0..members {
            let other = channel / members * members + member;
            let factor = if comptime!(plan.backward) { table[SCALE * channels + other] } else { 1.0f32.runtime() };
            first += factor * totals[other];
            second += factor * totals[channels + other];
        }
        if comptime!(plan.backward) {
            table[LEVEL * channels + channel] = first * share;
            table[TILT * channels + channel] = second * share;
        } else {
            let mean = table[MEAN * channels + channel] + first * share;
            let variance = (second * share - first * share * first * share).max(0.0);
            let inverse = 1.0 / (variance + EPSILON).sqrt();
            table[MEAN * channels + channel] = mean;
            table[INVERSE * channels + channel] = inverse;
            if CUBE_POS.is_multiple_of(plan.parts) {
                statistics[2 * (CUBE_POS / plan.parts) * channels + channel] = mean;
                statistics[(2 * (CUBE_POS / plan.parts) + 1) * channels + channel] = inverse;
            }
        }
    }
}

#[cube]
fn entries<N: Size>(table: &[f32], start: usize) -> Vector<f32, N> {
    let mut values = Vector::<f32, N>::zeroed();
    #[unroll]
    for lane in 0..N::value() {
        values.insert(lane, table[start + lane]);
    }
    values
}

/// One pass over the cube's part, which writes either the results or each unit's sums.
#[cube]
fn sweep<E: Float, N: Size>(
    input: &[Vector<E, N>],
    grad: &[Vector<E, N>],
    addend: &[Vector<E, N>],
    table: &[f32],
    totals: &mut [f32],
    output: &mut [Vector<E, N>],
    #[comptime] applying: bool,
    #[comptime] plan: Plan,
) {
    let (cells, channels, columns, rows) = comptime!((plan.cells, plan.channels, plan.columns, plan.rows));
    let (row, base) = (UNIT_POS as usize / plan.lanes, CUBE_POS / plan.parts * cells * columns);
    for column in range_stepped(UNIT_POS as usize % plan.lanes, columns, plan.lanes) {
        let channel = column * N::value();
        let (mean, inverse) =
            (entries::<N>(table, MEAN * channels + channel), entries::<N>(table, INVERSE * channels + channel));
        let (scale, shift) =
            (entries::<N>(table, SCALE * channels + channel), entries::<N>(table, SHIFT * channels + channel));
        let mut first = Vector::<f32, N>::zeroed();
        let mut second = Vector::<f32, N>::zeroed();
        if comptime!(applying && plan.backward) {
            first = entries::<N>(table, LEVEL * channels + channel);
            second = entries::<N>(table, TILT * channels + channel);
        }
        for start in range_stepped(CUBE_POS % plan.parts * AHEAD * rows + row, cells, plan.parts * AHEAD * rows) {
            let mut loaded = Array::<Vector<E, N>>::new(comptime!(3 * AHEAD));
            #[unroll]
            for ahead in 0..AHEAD {
                let at = base + (start + ahead * rows).min(cells - 1) * columns + column;
                loaded[3 * ahead] = input[at];
                if comptime!(plan.backward) {
                    loaded[3 * ahead + 1] = grad[at];
                }
                if comptime!(applying && plan.added) {
                    loaded[3 * ahead + 2] = addend[at];
                }
            }
            #[unroll]
            for ahead in 0..AHEAD {
                let cell = start + ahead * rows;
                let mut standard = Vector::<f32, N>::cast_from(loaded[3 * ahead]) - mean;
                let mut result = standard;
                if comptime!(applying || plan.backward) {
                    standard *= inverse;
                    result = evaluate_all(standard * scale + shift, plan.activation, plan.backward);
                }
                if comptime!(plan.backward) {
                    result *= Vector::cast_from(loaded[3 * ahead + 1]);
                }
                if comptime!(applying && plan.backward) {
                    result = (result * scale - first - standard * second) * inverse;
                }
                if comptime!(applying && plan.added) {
                    result += Vector::cast_from(loaded[3 * ahead + 2]);
                }
                if comptime!(cells.is_multiple_of(AHEAD * rows)) || cell < cells {
                    if applying {
                        output[base + cell * columns + column] = Vector::cast_from(result);
                    } else {
                        first += result;
                        second += result * standard;
                    }
                }
            }
        }
        if !applying {
            #[unroll]
            for lane in 0..N::value() {
                totals[2 * row * channels + channel + lane] = first.extract(lane);
                totals[(2 * row + 1) * channels + channel + lane] = second.extract(lane);
            }
        }
    }
}
