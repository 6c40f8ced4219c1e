//! The DFT of one sample's kept modes and its transpose, axis by axis.
//!
//! Cosines are even and sines odd, so the real parts of the modes depend only on each cell plus its
//! mirror image's conjugate, and the imaginary parts on the difference. That halves every product.

use rayon::prelude::*;

use super::matmul::{Matrix, Panels, Target, multiply, product};
use super::simd::*;
use super::{Buffer, TASK_LEN};
use crate::ops::spectral::Pass;

/// Columns of one product along an axis, so that its factors stay in cache.
const MAX_COLUMNS: usize = 128;

/// From `[x, y, z, c]` to `[re/im, kx, ky, kz, c]`.
pub fn analyse(passes: &[Pass], field: &[f32], spectrum: &mut [f32]) {
    let [pass, later @ ..] = passes else { return };
    let line = Line::new(pass, field.len() / (pass.lines * pass.cols));
    let apply = |to: &mut [f32]| line.for_each(field, to, |_, from, to, halves| line.analyse(from, to, halves));
    if later.is_empty() {
        return apply(spectrum);
    }
    let mut between = Buffer::dirty(pass.lines * pass.rows * line.rest);
    apply(&mut between);
    analyse(later, &between, spectrum);
}

/// The transpose of `analyse`, plus `addend`.
pub fn synthesise(passes: &[Pass], spectrum: &[f32], addend: Option<&[f32]>, field: &mut [f32]) {
    let [pass, later @ ..] = passes else { return };
    let line = Line::new(pass, field.len() / (pass.lines * pass.cols));
    let between = (!later.is_empty()).then(|| {
        let mut between = Buffer::dirty(pass.lines * pass.rows * line.rest);
        synthesise(later, spectrum, None, &mut between);
        between
    });
    line.for_each(between.as_deref().unwrap_or(spectrum), field, |index, from, to, halves| {
        line.synthesise(from, addend.map(|addend| &addend[index * to.len()..]), to, halves);
    });
}

/// One pass on one line: a matrix with a row for each cell's real and, if it has one, imaginary part.
struct Line<'a> {
    pass: &'a Pass,
    /// The line's columns: everything behind the axis.
    rest: usize,
    /// The rows up to the axis's middle, and their stride in the two halves' scratch.
    half: usize,
    stride: usize,
}

impl<'a> Line<'a> {
    fn new(pass: &'a Pass, rest: usize) -> Self {
        let half = (pass.cols / pass.parts / 2 + 1) * pass.parts;
        Self { pass, rest, half, stride: rest.min(MAX_COLUMNS).next_multiple_of(LANES) + LANES }
    }

    fn for_each(&self, from: &[f32], to: &mut [f32], work: impl Fn(usize, &[f32], &mut [f32], [&mut [f32]; 2]) + Sync) {
        let (from_len, to_len) = (from.len() / self.pass.lines, to.len() / self.pass.lines);
        let lines = from.par_chunks(from_len).zip(to.par_chunks_mut(to_len)).enumerate();
        lines.with_min_len(4 * TASK_LEN / from_len.max(to_len) + 1).for_each_init(
            || [(); 2].map(|()| Buffer::dirty(self.half * self.stride)),
            |[sums, differences], (index, (from, to))| work(index, from, to, [sums, differences]),
        );
    }

    /// The matrices that give the real and the imaginary parts of the modes from the first half of the cells.
    fn matrices(&self) -> [Matrix<'a>; 2] {
        let Pass { ref matrix, rows, cols, .. } = *self.pass;
        [0, rows / 2].map(|first| Matrix::strided(&matrix[first * cols..], rows / 2, self.half, cols))
    }

    /// A row's mirror image and the sign of its conjugate, unless it is its own.
    fn mirror(&self, row: usize) -> Option<(usize, f32)> {
        let Pass { cols, parts, .. } = *self.pass;
        let (cell, part, len) = (row / parts, row % parts, cols / parts);
        (cell > 0 && 2 * cell < len).then_some(((len - cell) * parts + part, if part == 0 { 1.0 } else { -1.0 }))
    }

    /// The first column and the width of each block.
    fn blocks(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.rest).step_by(MAX_COLUMNS).map(|first| (first, MAX_COLUMNS.min(self.rest - first)))
    }

    fn analyse(&self, cells: &[f32], modes: &mut [f32], [sums, differences]: [&mut [f32]; 2]) {
        for (first, width) in self.blocks() {
            let at = |row: usize| &cells[row * self.rest + first..][..width];
            let halves = sums.chunks_exact_mut(self.stride).zip(differences.chunks_exact_mut(self.stride));
            vectorised!(simd => for (row, (sum, difference)) in halves.enumerate() {
                let (mirror, sign) = self.mirror(row).unwrap_or((row, 0.0));
                let (own, mirror) = (at(row), at(mirror));
                for start in starts(width) {
                    let (own, mirror) = (load(simd, own, start), load(simd, mirror, start));
                    store(mirror.mul_add(sign, own), sum, start);
                    store(mirror.mul_add(-sign, own), difference, start);
                }
            });
            let parts = modes.chunks_exact_mut(modes.len() / 2);
            for ((matrix, values), modes) in self.matrices().into_iter().zip([&*sums, &*differences]).zip(parts) {
                let half = Panels { values, cols: width, row_stride: self.stride, panel_stride: LANES };
                multiply(matrix, half, Target::set(&mut modes[first..], self.rest));
            }
        }
    }

    fn synthesise(&self, modes: &[f32], addend: Option<&[f32]>, cells: &mut [f32], mut halves: [&mut [f32]; 2]) {
        for (first, width) in self.blocks() {
            for ((matrix, half), modes) in
                self.matrices().into_iter().zip(&mut halves).zip(modes.chunks(modes.len() / 2))
            {
                let modes = Matrix::strided(&modes[first..], self.pass.rows / 2, width, self.rest);
                product(matrix.transposed(), modes, Target::set(half, self.stride));
            }
            let halves = halves[0].chunks_exact(self.stride).zip(halves[1].chunks_exact(self.stride));
            vectorised!(simd => for (row, (even, odd)) in halves.enumerate() {
                let mirror = self.mirror(row).map(|(mirror, sign)| (mirror, sign, -sign));
                for (row, even_sign, odd_sign) in [Some((row, 1.0, 1.0)), mirror].into_iter().flatten() {
                    let offset = row * self.rest + first;
                    let cells = &mut cells[offset..][..width];
                    for start in starts(width) {
                        let base = if let Some(addend) = addend { load(simd, addend, offset + start) } else { splat(simd, 0.0) };
                        let value = load(simd, odd, start).mul_add(odd_sign, base);
                        store(load(simd, even, start).mul_add(even_sign, value), cells, start);
                    }
                }
            });
        }
    }
}
