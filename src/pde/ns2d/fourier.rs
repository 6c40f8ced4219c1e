//! Two-dimensional transforms, unnormalised.

use std::cell::RefCell;
use std::sync::Arc;

use rustfft::num_complex::Complex32 as Complex;
use rustfft::{Fft, FftDirection, FftPlanner};

/// Columns that are transformed together: one cache line of each row.
const COLUMNS: usize = 8;

fn plan(len: usize, inverse: bool) -> Arc<dyn Fft<f32>> {
    thread_local!(static PLANNER: RefCell<FftPlanner<f32>> = RefCell::new(FftPlanner::new()));
    PLANNER.with_borrow_mut(|planner| {
        planner.plan_fft(len, if inverse { FftDirection::Inverse } else { FftDirection::Forward })
    })
}

/// The wave number at a place in the FFT's order.
pub fn wave(place: usize, len: usize) -> isize {
    if 2 * place < len { place as isize } else { place as isize - len as isize }
}

/// Where a wave, or its alias, is in a spectrum of this shape.
pub fn index([i, j]: [isize; 2], [nx, ny]: [usize; 2]) -> usize {
    i.rem_euclid(nx as isize) as usize * ny + j.rem_euclid(ny as isize) as usize
}

pub fn full_transform(values: &mut Vec<Complex>, [nx, ny]: [usize; 2], inverse: bool) {
    for (rows, cols) in [(nx, ny), (ny, nx)] {
        plan(cols, inverse).process(values);
        *values = (0..cols).flat_map(|col| (0..rows).map(move |row| row * cols + col)).map(|at| values[at]).collect();
    }
}

/// The waves below a third of the grid's length, whose products do not alias, and transforms that skip the rest.
pub struct Band {
    pub shape: [usize; 2],
    /// The highest wave number along each axis.
    limit: [usize; 2],
    inverse: [Arc<dyn Fft<f32>>; 2],
    forward: [Arc<dyn Fft<f32>>; 2],
    /// `[kx, y]`.
    rows: Vec<Complex>,
    /// `[y, x]`, for a few `y` at a time.
    columns: Vec<Complex>,
    scratch: Vec<Complex>,
}

impl Band {
    pub fn new(shape @ [nx, ny]: [usize; 2]) -> Self {
        let limit = shape.map(|len| (len - 1) / 3);
        let (inverse, forward) = (shape.map(|len| plan(len, true)), shape.map(|len| plan(len, false)));
        let scratch = inverse.iter().chain(&forward).map(|fft| fft.get_inplace_scratch_len()).max().unwrap_or(0);
        let zeros = |len| vec![Complex::ZERO; len];
        Self {
            shape,
            limit,
            inverse,
            forward,
            rows: zeros((2 * limit[0] + 1) * ny),
            columns: zeros(COLUMNS * nx),
            scratch: zeros(scratch),
        }
    }

    pub fn len(&self) -> usize {
        self.limit.iter().map(|limit| 2 * limit + 1).product()
    }

    pub fn contains(&self, wave: [isize; 2]) -> bool {
        wave.iter().zip(self.limit).all(|(wave, limit)| wave.unsigned_abs() <= limit)
    }

    /// In rising order, so that reversing the list negates each wave.
    pub fn waves(&self) -> impl Iterator<Item = [isize; 2]> + use<> {
        let [kx, ky] = self.limit.map(|limit| limit as isize);
        (-kx..=kx).flat_map(move |i| (-ky..=ky).map(move |j| [i, j]))
    }

    /// Takes `coefficients` to the grid, lets `change` work on the values part by part, and takes them back.
    pub fn map_values(&mut self, coefficients: &mut [Complex], mut change: impl FnMut(&mut [Complex])) {
        let ([nx, ny], [kx, ky]) = (self.shape, self.limit);
        for (row, band) in self.rows.chunks_exact_mut(ny).zip(coefficients.chunks_exact(2 * ky + 1)) {
            row[..=ky].copy_from_slice(&band[ky..]);
            row[ky + 1..ny - ky].fill(Complex::ZERO);
            row[ny - ky..].copy_from_slice(&band[..ky]);
        }
        self.inverse[1].process_with_scratch(&mut self.rows, &mut self.scratch);
        for first in (0..ny).step_by(COLUMNS) {
            let columns = &mut self.columns[..COLUMNS.min(ny - first) * nx];
            let (negative, positive) = self.rows.split_at_mut(kx * ny);
            for (y, column) in (first..).zip(columns.chunks_exact_mut(nx)) {
                column.iter_mut().zip(positive.chunks_exact(ny)).for_each(|(value, row)| *value = row[y]);
                column[kx + 1..nx - kx].fill(Complex::ZERO);
                column[nx - kx..].iter_mut().zip(negative.chunks_exact(ny)).for_each(|(value, row)| *value = row[y]);
            }
            self.inverse[0].process_with_scratch(columns, &mut self.scratch);
            change(columns);
            self.forward[0].process_with_scratch(columns, &mut self.scratch);
            for (y, column) in (first..).zip(columns.chunks_exact(nx)) {
                column.iter().zip(positive.chunks_exact_mut(ny)).for_each(|(value, row)| row[y] = *value);
                column[nx - kx..].iter().zip(negative.chunks_exact_mut(ny)).for_each(|(value, row)| row[y] = *value);
            }
        }
        self.forward[1].process_with_scratch(&mut self.rows, &mut self.scratch);
        for (row, band) in self.rows.chunks_exact(ny).zip(coefficients.chunks_exact_mut(2 * ky + 1)) {
            band[ky..].copy_from_slice(&row[..=ky]);
            band[..ky].copy_from_slice(&row[ny - ky..]);
        }
    }
}
