//! The DFT of one sample's kept modes and its transpose, axis by axis.
//!
//! Cosines are even and sines odd, so the real parts of the modes depend only on each cell plus its
//! mirror image's conjugate, and the imaginary parts on the difference. That halves every product.

use rayon::prelude::*;

use super::ahead::Ahead;
use super::buffer::Interleaved;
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
    let apply =
        |to: &mut [f32]| line.for_each(field, to, |from, to, block, scratch| line.analyse(from, to, block, scratch));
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
    line.for_each(between.as_deref().unwrap_or(spectrum), field, |from, to, block, scratch| {
        line.synthesise(from, addend, to, block, scratch)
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

/// Some columns of one line, which one task has to itself.
#[derive(Clone, Copy)]
struct Block {
    /// Where its first row starts in the result.
    origin: usize,
    width: usize,
}

impl<'a> Line<'a> {
    fn new(pass: &'a Pass, rest: usize) -> Self {
        let half = (pass.cols / pass.parts / 2 + 1) * pass.parts;
        Self { pass, rest, half, stride: rest.min(MAX_COLUMNS).next_multiple_of(LANES) + LANES }
    }

    /// `work` gets what it reads from its first column on.
    fn for_each(
        &self,
        from: &[f32],
        to: &mut [f32],
        work: impl Fn(&[f32], &Interleaved, Block, &mut [Buffer; 3]) + Sync,
    ) {
        let (from_len, to_len) = (from.len() / self.pass.lines, to.len() / self.pass.lines);
        let (blocks, to) = (self.rest.div_ceil(MAX_COLUMNS), Interleaved::new(to));
        let tasks = (0..self.pass.lines * blocks).into_par_iter();
        tasks.with_min_len(2 * TASK_LEN * blocks / from_len.max(to_len) + 1).for_each_init(
            || [self.half, self.half, self.pass.rows].map(|rows| Buffer::dirty(rows * self.stride)),
            |scratch, task| {
                let (line, first) = (task / blocks, task % blocks * MAX_COLUMNS);
                let block = Block { origin: line * to_len + first, width: MAX_COLUMNS.min(self.rest - first) };
                work(&from[line * from_len + first..], &to, block, scratch);
            },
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

    fn analyse(&self, cells: &[f32], modes: &Interleaved, Block { origin, width }: Block, scratch: &mut [Buffer; 3]) {
        let (at, [sums, differences, result]) = (|row: usize| &cells[row * self.rest..][..width], scratch);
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
        // Where the block is the whole line, the products go straight to their place.
        let whole = width == self.rest;
        // SAFETY: the block is this task's.
        let (rows, stride) = if whole {
            (unsafe { modes.part(origin, self.pass.rows * width) }, width)
        } else {
            (&mut **result, self.stride)
        };
        let ahead = if whole { Ahead::after([&cells[..self.pass.cols * width], rows]) } else { Ahead::default() };
        let parts = rows.chunks_exact_mut(self.pass.rows / 2 * stride);
        for ((matrix, values), part) in self.matrices().into_iter().zip([&**sums, &**differences]).zip(parts) {
            let half = Panels { values, cols: width, row_stride: self.stride, panel_stride: LANES };
            multiply(matrix, half, Target::set(part, stride).fetching(&ahead));
        }
        for (row, values) in result.chunks_exact(self.stride).enumerate().filter(|_| !whole) {
            // SAFETY: as above.
            unsafe { modes.part(origin + row * self.rest, width) }.copy_from_slice(&values[..width]);
        }
    }

    fn synthesise(
        &self,
        modes: &[f32],
        addend: Option<&[f32]>,
        cells: &Interleaved,
        block: Block,
        scratch: &mut [Buffer; 3],
    ) {
        let (Block { origin, width }, kept) = (block, self.pass.rows / 2);
        let len = if width == self.rest { self.pass.cols * width } else { 0 };
        // SAFETY: the block is this task's.
        let ahead =
            Ahead::after([addend.map_or(&[], |addend| &addend[origin..][..len]), unsafe { cells.part(origin, len) }]);
        for (part, (matrix, half)) in self.matrices().into_iter().zip(&mut *scratch).enumerate() {
            let modes = Matrix::strided(&modes[part * kept * self.rest..], kept, width, self.rest);
            product(matrix.transposed(), modes, Target::set(half, self.stride).fetching(&ahead));
        }
        let halves = scratch[0].chunks_exact(self.stride).zip(scratch[1].chunks_exact(self.stride));
        vectorised!(simd => for (row, (even, odd)) in halves.enumerate() {
            let mirror = self.mirror(row).map(|(mirror, sign)| (mirror, sign, -sign));
            for (row, even_sign, odd_sign) in [Some((row, 1.0, 1.0)), mirror].into_iter().flatten() {
                let offset = origin + row * self.rest;
                // SAFETY: the block is this task's.
                let cells = unsafe { cells.part(offset, width) };
                for start in starts(width) {
                    let value = plus(simd, load(simd, odd, start) * odd_sign, addend, offset + start);
                    store(load(simd, even, start).mul_add(even_sign, value), cells, start);
                }
            }
        });
    }
}
