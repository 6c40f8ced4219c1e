//! The matrix product under every kernel, on one thread.
//!
//! Ours and not a library's because the products are small: what counts is reading the left factor
//! where it lies, and letting callers produce or reuse the right one in packed form.

use fearless_simd::f32x4;

use super::Buffer;
use super::ahead::Ahead;
use super::simd::*;

/// Rows of the block of sums that stays in registers.
pub const STRIP: usize = 6;
/// A panel this deep stays in L1, and this many rows of the left factor in L2.
const MAX_DEPTH: usize = 256;
const MAX_ROWS: usize = 16 * STRIP;

/// A view with any strides.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    values: &'a [f32],
    rows: usize,
    cols: usize,
    row_stride: usize,
    col_stride: usize,
}

impl<'a> Matrix<'a> {
    pub fn new(values: &'a [f32], rows: usize, cols: usize) -> Self {
        Self::strided(values, rows, cols, cols)
    }

    pub fn strided(values: &'a [f32], rows: usize, cols: usize, row_stride: usize) -> Self {
        assert!(rows > 0 && cols > 0 && (rows - 1) * row_stride + cols <= values.len());
        Self { values, rows, cols, row_stride, col_stride: 1 }
    }

    pub fn shape(&self) -> (usize, usize) {
        (self.rows, self.cols)
    }

    pub fn transposed(self) -> Self {
        Self { rows: self.cols, cols: self.rows, row_stride: self.col_stride, col_stride: self.row_stride, ..self }
    }

    /// Copies the vector of columns from `first` on into `panel`, `[rows, LANES]`, with zeros past the last column.
    pub fn pack_panel(&self, first: usize, panel: &mut [f32]) {
        let (width, values) = (LANES.min(self.cols - first), &self.values[first * self.col_stride..]);
        if self.col_stride == 1 {
            return vectorised!(simd => for (row, packed) in panel.chunks_exact_mut(LANES).enumerate() {
                load(simd, &values[row * self.row_stride..][..width], 0).store_slice(packed);
            });
        }
        let blocked = if width == LANES { self.rows / 4 * 4 } else { 0 };
        vectorised!(simd => for (block, packed) in panel[..blocked * LANES].chunks_exact_mut(4 * LANES).enumerate() {
            for col in [0, 4, 8, 12] {
                transpose_4x4(simd, &values[col * self.col_stride + 4 * block..], self.col_stride, &mut packed[col..]);
            }
        });
        for (row, packed) in panel.chunks_exact_mut(LANES).enumerate().skip(blocked) {
            for (col, packed) in packed.iter_mut().enumerate() {
                *packed = if col < width { values[row + col * self.col_stride] } else { 0.0 };
            }
        }
    }

    /// `count` rows from `first` on.
    pub fn rows(self, first: usize, count: usize) -> Self {
        assert!(count > 0 && first + count <= self.rows);
        Self { values: &self.values[first * self.row_stride..], rows: count, ..self }
    }

    pub fn is_transposed(&self) -> bool {
        self.col_stride != 1
    }

    /// A row, or a column if it is transposed.
    pub fn line(&self, index: usize) -> &'a [f32] {
        let (stride, len) =
            if self.is_transposed() { (self.col_stride, self.rows) } else { (self.row_stride, self.cols) };
        &self.values[index * stride..][..len]
    }

    /// A copy in C order, for a small matrix.
    pub fn to_rows(self) -> Buffer {
        let mut copy = Buffer::dirty(self.rows * self.cols);
        for (row, copy) in copy.chunks_exact_mut(self.cols).enumerate() {
            let values = self.values[row * self.row_stride..].iter().step_by(self.col_stride);
            copy.iter_mut().zip(values).for_each(|(copy, value)| *copy = *value);
        }
        copy
    }
}

/// Equally wide matrices, one below another, copied into contiguous panels.
pub fn pack_stacked(matrices: &[Matrix]) -> Buffer {
    let (depth, cols) = matrices.iter().fold((0, 0), |(depth, _), matrix| (depth + matrix.rows, matrix.cols));
    let mut values = Buffer::dirty(depth * cols.next_multiple_of(LANES));
    let mut rest = &mut *values;
    for first in starts(cols) {
        for matrix in matrices {
            matrix.pack_panel(first, rest.split_off_mut(..matrix.rows * LANES).expect("there is room for each"));
        }
    }
    values
}

#[inline(always)]
fn transpose_4x4<S: Simd>(simd: S, from: &[f32], stride: usize, to: &mut [f32]) {
    let (a, b) = (f32x4::from_slice(simd, &from[..4]), f32x4::from_slice(simd, &from[stride..][..4]));
    let (c, d) = (f32x4::from_slice(simd, &from[2 * stride..][..4]), f32x4::from_slice(simd, &from[3 * stride..][..4]));
    let (even, odd) = (a.interleave(c), b.interleave(d));
    let (low, high) = (even.0.interleave(odd.0), even.1.interleave(odd.1));
    for (row, vector) in [low.0, low.1, high.0, high.1].into_iter().enumerate() {
        vector.store_slice(&mut to[row * LANES..][..4]);
    }
}

/// A right factor as panels of `LANES` columns. The last panel must be readable to its full width.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    pub values: &'a [f32],
    pub cols: usize,
    pub row_stride: usize,
    pub panel_stride: usize,
}

impl<'a> Panels<'a> {
    /// Of what `pack_stacked` made.
    pub fn packed(values: &'a [f32], cols: usize) -> Self {
        Self { values, cols, row_stride: LANES, panel_stride: values.len() / cols.div_ceil(LANES) }
    }

    pub fn row(&self, panel: usize, row: usize) -> &'a [f32] {
        &self.values[panel * self.panel_stride + row * self.row_stride..][..LANES]
    }
}

/// Where a product goes: rows `row_stride` apart, replaced or added to.
pub struct Target<'a> {
    pub values: &'a mut [f32],
    pub row_stride: usize,
    pub add: bool,
    pub ahead: Option<&'a Ahead>,
}

impl<'a> Target<'a> {
    pub fn set(values: &'a mut [f32], row_stride: usize) -> Self {
        Self { values, row_stride, add: false, ahead: None }
    }

    pub fn adding(self, add: bool) -> Self {
        Self { add, ..self }
    }

    pub fn fetching(self, ahead: &'a Ahead) -> Self {
        Self { ahead: Some(ahead), ..self }
    }
}

/// Hands `b` over as a right factor for `a`: packed, unless it is used too little for that to pay.
pub fn with_panels(a: Matrix, b: Matrix, work: impl FnOnce(Panels)) {
    assert_eq!(a.cols, b.rows);
    let compact = b.rows * b.row_stride <= MAX_DEPTH * LANES;
    if b.col_stride == 1 && b.cols.is_multiple_of(LANES) && (compact || a.rows <= 2 * STRIP) {
        work(Panels { values: b.values, cols: b.cols, row_stride: b.row_stride, panel_stride: LANES });
    } else {
        work(Panels::packed(&pack_stacked(&[b]), b.cols));
    }
}

/// `target (+)= a · b`.
pub fn product(a: Matrix, b: Matrix, target: Target) {
    with_panels(a, b, |b| multiply(a, b, target));
}

/// Each row of `a` times each row of `rows`, for a result too narrow to fill a vector.
pub fn dot_products(a: Matrix, rows: &[f32], result: &mut [f32]) {
    vectorised!(simd => for (index, result) in result.chunks_exact_mut(rows.len() / a.cols).enumerate() {
        let left = a.line(index);
        for (result, right) in result.iter_mut().zip(rows.chunks_exact(a.cols)) {
            let mut sum = splat(simd, 0.0);
            for start in starts(a.cols) {
                sum = load(simd, left, start).mul_add(load(simd, right, start), sum);
            }
            *result = sum.reduce_sum();
        }
    });
}

/// `a · b` where that is known to be symmetric, for little more than half the work.
pub fn symmetric_product(a: Matrix, b: Matrix) -> Buffer {
    let (side, packed) = (a.rows, pack_stacked(&[b]));
    let mut result = Buffer::dirty(side * side);
    for first in starts(side) {
        let cols = LANES.min(side - first);
        let panel = Panels::packed(&packed[first * b.rows..][..b.rows * LANES], cols);
        multiply(Matrix { rows: first + cols, ..a }, panel, Target::set(&mut result[first..], side));
        let (above, rows) = result.split_at_mut(first * side);
        for (col, row) in (first..first + cols).zip(rows.chunks_exact_mut(side)) {
            row.iter_mut().zip(above.chunks_exact(side)).for_each(|(value, mirror)| *value = mirror[col]);
        }
    }
    result
}

/// The step of a product, lane by lane.
pub trait MultiplyAdd {
    fn apply<S: Simd>(a: Vector<S>, b: Vector<S>, sum: Vector<S>) -> Vector<S>;
}

struct Fused;

impl MultiplyAdd for Fused {
    #[inline(always)]
    fn apply<S: Simd>(a: Vector<S>, b: Vector<S>, sum: Vector<S>) -> Vector<S> {
        a.mul_add(b, sum)
    }
}

/// `target (+)= a · b`.
pub fn multiply(a: Matrix, b: Panels, target: Target) {
    multiply_with::<Fused>(a, b, target);
}

pub fn multiply_with<M: MultiplyAdd>(a: Matrix, b: Panels, target: Target) {
    // AVX-512 has the registers for several panels at once.
    vectorised!(simd => blocks::<_, M>(simd, native_lanes(simd) == LANES, a, b, target));
}

#[inline(always)]
pub fn blocks<S: Simd, M: MultiplyAdd>(simd: S, wide: bool, a: Matrix, b: Panels, target: Target) {
    let (panels, together) = (b.cols.div_ceil(LANES), if wide { 4 } else { 1 });
    assert!((a.cols - 1) * b.row_stride + (panels - 1) * b.panel_stride + LANES <= b.values.len());
    let depth_step = a.cols.div_ceil(a.cols.div_ceil(MAX_DEPTH));
    for first_row in (0..a.rows).step_by(MAX_ROWS) {
        for skipped in (0..a.cols).step_by(depth_step) {
            let block = Matrix {
                values: &a.values[first_row * a.row_stride + skipped * a.col_stride..],
                rows: MAX_ROWS.min(a.rows - first_row),
                cols: depth_step.min(a.cols - skipped),
                ..a
            };
            for panel in (0..panels).step_by(together) {
                let values = &b.values[skipped * b.row_stride + panel * b.panel_stride..];
                let b = Panels { values, cols: (together * LANES).min(b.cols - panel * LANES), ..b };
                let values = &mut target.values[first_row * target.row_stride + panel * LANES..];
                let target = Target {
                    values,
                    row_stride: target.row_stride,
                    add: target.add || skipped > 0,
                    ahead: target.ahead,
                };
                match b.cols.div_ceil(LANES) {
                    4 if wide => strips::<S, M, 4>(simd, block, b, target),
                    3 if wide => strips::<S, M, 3>(simd, block, b, target),
                    2 if wide => strips::<S, M, 2>(simd, block, b, target),
                    _ => strips::<S, M, 1>(simd, block, b, target),
                }
            }
        }
    }
}

#[inline(always)]
fn native_lanes<S: Simd>(_: S) -> usize {
    S::f32s::LEN
}

#[inline(always)]
fn strips<S: Simd, M: MultiplyAdd, const PANELS: usize>(simd: S, a: Matrix, b: Panels, mut target: Target) {
    let mut row = 0;
    while row < a.rows {
        if let Some(ahead) = target.ahead {
            ahead.fetch(PANELS * (a.cols / 4 + 2));
        }
        // Two strips of four keep the FMA units busier than one of six and one of two.
        row += match a.rows - row {
            1 => strip::<S, M, 1, PANELS>(simd, a, b, &mut target, row),
            2 | 3 => strip::<S, M, 2, PANELS>(simd, a, b, &mut target, row),
            4 | 5 | 8 => strip::<S, M, 4, PANELS>(simd, a, b, &mut target, row),
            _ => strip::<S, M, STRIP, PANELS>(simd, a, b, &mut target, row),
        };
    }
}

/// Computes `ROWS` rows from `first` on, and returns `ROWS`.
#[inline(always)]
fn strip<S: Simd, M: MultiplyAdd, const ROWS: usize, const PANELS: usize>(
    simd: S,
    a: Matrix,
    b: Panels,
    target: &mut Target,
    first: usize,
) -> usize {
    let mut sums = [[splat(simd, 0.0); PANELS]; ROWS];
    let (mut left, mut right) = (a.values[first * a.row_stride..].as_ptr(), b.values.as_ptr());
    for _ in 0..a.cols {
        let mut factors = [splat(simd, 0.0); PANELS];
        for (panel, factor) in factors.iter_mut().enumerate() {
            // SAFETY: `blocks` checked that every row of every panel lies within `b`.
            *factor = Vector::load_array_ref(simd, unsafe { &*right.add(panel * b.panel_stride).cast() });
        }
        for (row, sums) in sums.iter_mut().enumerate() {
            // SAFETY: `a` was checked when it was made, and has `ROWS` rows from `first` on.
            let scalar = splat(simd, unsafe { *left.add(row * a.row_stride) });
            for (sum, factor) in sums.iter_mut().zip(factors) {
                *sum = M::apply(scalar, factor, *sum);
            }
        }
        (left, right) = (left.wrapping_add(a.col_stride), right.wrapping_add(b.row_stride));
    }
    if b.cols == PANELS * LANES {
        // With one test of the bounds, the sums go straight from their registers.
        let values = &mut target.values[first * target.row_stride..][..(ROWS - 1) * target.row_stride + b.cols];
        for index in 0..ROWS * PANELS {
            let offset = index / PANELS * target.row_stride + index % PANELS * LANES;
            // SAFETY: `values` runs to the end of the last row's last panel.
            let place: &mut [f32; LANES] = unsafe { &mut *values.as_mut_ptr().add(offset).cast() };
            let sum = sums[index / PANELS][index % PANELS];
            if target.add { sum + Vector::load_array_ref(simd, place) } else { sum }.store_array(place);
        }
        return ROWS;
    }
    for (row, sums) in sums.into_iter().enumerate() {
        let values = &mut target.values[(first + row) * target.row_stride..][..b.cols];
        for (panel, sum) in sums.into_iter().enumerate() {
            if target.add {
                add_to(simd, sum, values, panel * LANES);
            } else {
                store(sum, values, panel * LANES);
            }
        }
    }
    ROWS
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::testing::{assert_close, for_cases, noise};

    /// With AVX-512's blocking too, whatever this machine has.
    #[test]
    fn products_match_the_sum_of_their_terms() {
        for_cases("matmul", 100, |random| {
            let [rows, depth, cols] = [110, 600, 150].map(|most| random.random_range(1..most));
            let (left, right, start) =
                (noise(random, rows * depth), noise(random, depth * cols), noise(random, rows * (cols + 3)));
            let (turn_left, turn_right, add, wide): (bool, bool, bool, bool) = random.random();
            let view = |values, rows, cols, turned| {
                if turned { Matrix::new(values, cols, rows).transposed() } else { Matrix::new(values, rows, cols) }
            };
            let (a, b) = (view(&left[..], rows, depth, turn_left), view(&right[..], depth, cols, turn_right));
            let at = |matrix: Matrix, row: usize, col: usize| {
                matrix.values[row * matrix.row_stride + col * matrix.col_stride]
            };

            let (mut actual, mut expected) = (start.clone(), start);
            for (row, values) in expected.chunks_mut(cols + 3).enumerate() {
                for (col, value) in values[..cols].iter_mut().enumerate() {
                    *value = *value * f32::from(add)
                        + (0..depth).map(|term| at(a, row, term) * at(b, term, col)).sum::<f32>();
                }
            }
            let (packed, target) = (pack_stacked(&[b]), Target::set(&mut actual, cols + 3).adding(add));
            vectorised!(simd => blocks::<_, Fused>(simd, wide, a, Panels::packed(&packed, cols), target));
            assert_close(&actual, &expected, 2e-6, "product");
        });
    }
}
