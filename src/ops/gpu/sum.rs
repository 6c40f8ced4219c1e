//! Sums across units and across partial results, always in the same order.

use burn::tensor::DType;
use cubecl::prelude::*;

use super::UNITS;
use super::memory::{CubeTensor, buffer, cubes, element, processors, units};

/// The sum of each unit's `value`, for every unit of a cube of `UNITS`.
#[cube]
pub fn cube_sum(value: f32) -> f32 {
    let mut parts = Shared::<[f32]>::new_slice(UNITS);
    let unit = UNIT_POS as usize;
    parts[unit] = value;
    sync_cube();
    let mut sum = 0.0f32;
    if unit < 16 {
        #[unroll]
        for row in 0..UNITS / 16 {
            sum += parts[unit + 16 * row];
        }
        parts[unit] = sum;
    }
    sync_cube();
    sum = 0.0;
    #[unroll]
    for part in 0..16usize {
        sum += parts[part];
    }
    sync_cube();
    sum
}

/// Rows of a buffer that are to be added up.
pub struct Rows<'a> {
    pub source: &'a CubeTensor,
    pub start: usize,
    pub count: usize,
    pub stride: usize,
}

/// Where consecutive columns go, as two runs of `(start, len)`: a weight and its bias.
pub type Runs = [(usize, usize); 2];

impl Rows<'_> {
    pub fn add_to(&self, target: &CubeTensor, runs: Runs) {
        self.sum(target, runs, true);
    }

    pub fn write_to(&self, target: &CubeTensor, len: usize) {
        self.sum(target, [(0, len), (0, 0)], false);
    }

    fn sum(&self, target: &CubeTensor, [first, second]: Runs, add: bool) {
        debug_assert_eq!(target.dtype, DType::F32);
        let aligned = [self.start, self.stride, first.0, first.1, second.0, second.1].iter().all(|len| len % 4 == 0);
        let (width, client) = (if aligned { 4 } else { 1 }, &target.client);
        let columns = (first.1 + second.1) / width;
        // Few columns of many rows keep the device busy only if each column has many units.
        let busy = |&lanes: &usize| columns.div_ceil(lanes) >= processors(client) || 4 * UNITS / lanes >= self.count;
        let lanes = [UNITS, 32].into_iter().find(busy).unwrap_or(4);
        // SAFETY: the rows lie in the source, and the runs in the target.
        unsafe {
            sum_rows::launch_unchecked(
                client,
                cubes(client, columns.div_ceil(lanes)),
                units(),
                width,
                buffer(self.source),
                buffer(target),
                self.start / width,
                self.count,
                self.stride / width,
                columns,
                first.0 / width,
                first.1 / width,
                second.0 / width,
                lanes,
                add,
                element(self.source),
            );
        }
    }
}

#[cube(launch_unchecked)]
fn sum_rows<E: Float, N: Size>(
    source: &[Vector<E, N>],
    target: &mut [Vector<f32, N>],
    start: usize,
    rows: usize,
    stride: usize,
    columns: usize,
    first_start: usize,
    first_len: usize,
    second_start: usize,
    #[comptime] lanes: usize,
    #[comptime] add: bool,
    #[define(E)] _element: ElemType,
) {
    let (unit, teams) = (UNIT_POS as usize, comptime!(UNITS / lanes));
    let column = CUBE_POS * lanes + unit % lanes;
    let mut sum = Vector::<f32, N>::zeroed();
    if column < columns {
        for row in range_stepped(unit / lanes, rows, teams) {
            sum += Vector::cast_from(source[start + row * stride + column]);
        }
    }
    if comptime!(teams > 1) {
        let mut parts = Shared::<[Vector<f32, N>]>::new_slice(UNITS);
        parts[unit] = sum;
        sync_cube();
        if unit < lanes {
            for team in 1..teams {
                sum += parts[unit + team * lanes];
            }
        }
    }
    if unit < lanes && column < columns {
        let at = select(column < first_len, first_start + column, second_start + column - first_len);
        if add {
            sum += target[at];
        }
        target[at] = sum;
    }
}
