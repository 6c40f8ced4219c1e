//! Spectral convolution as products: one for each axis of the DFT, and one for each mode.
//!
//! A spectrum that is to be multiplied has a third part, the negative of another. Two neighbouring parts then
//! give each half of a complex product as one real sum, and the weights are read once.

use burn::backend::Cube;

use super::memory::{CubeTensor, constant, empty, empty_like, len, storage};
use super::product::{Extras, Layout, Matrix, Product, Steps};
use crate::ops::Weight;
use crate::ops::autodiff::{InputGradient, Operation};
use crate::ops::spectral::{Pass, passes};

/// The parts of a spectrum, each as a sign and 0 for real or 1 for imaginary.
type Parts = &'static [(f32, usize)];
const PLAIN: Parts = &[(1.0, 0), (1.0, 1)];
const OF_INPUT: Parts = &[(-1.0, 1), (1.0, 0), (1.0, 1)];
const OF_GRADIENT: Parts = &[(1.0, 0), (1.0, 1), (-1.0, 0)];

/// The widest vector of any format.
const ROW_ALIGNMENT: usize = 8;

#[derive(Debug)]
pub struct Spectral {
    shape: [usize; 5],
    weight: Weight<3>,
    passes: Vec<Pass>,
}

impl Spectral {
    pub fn new(shape @ [_, nx, ny, nz, _]: [usize; 5], weight: Weight<3>, modes: [usize; 3]) -> Self {
        Self { shape, weight, passes: passes([nx, ny, nz], modes) }
    }

    /// `[line, cols, rest]` to `[line, rows, rest]`, by the matrix with these entries.
    fn along(
        &self,
        source: &CubeTensor,
        pass: &Pass,
        [rows, cols]: [usize; 2],
        entry: impl Fn(usize, usize) -> f32,
        target: Option<(&CubeTensor, Option<&CubeTensor>)>,
    ) -> CubeTensor {
        let (pitch, lines) = (cols.next_multiple_of(ROW_ALIGNMENT), self.shape[0] * pass.lines);
        let values = (0..rows * pitch).map(|at| if at % pitch < cols { entry(at / pitch, at % pitch) } else { 0.0 });
        let matrix = storage(&constant(values.collect(), [rows, pitch], source.dtype, &self.weight.store.device()));
        let rest = len(source) / (lines * cols);
        let (result, addend) = match target {
            Some((result, addend)) => (result.clone(), addend),
            None => (empty(source, [lines, rows, rest], source.dtype), None),
        };
        let by_line = |len: usize| {
            Layout::Strided([Steps::even(0), Steps::even(rest), Steps::nested(rest, 1, (len * rest) as isize)])
        };
        Product {
            left: Matrix::dense(&matrix, 0, pitch).padded(),
            right: Matrix::new(source, 0, by_line(cols)),
            size: [rows, lines * rest, cols],
            batches: 1,
        }
        .write(Matrix::new(&result, 0, by_line(rows)), Extras::adding(addend));
        result
    }

    /// A field to `[sample, part, mode, channel]`.
    fn analyse(&self, field: &CubeTensor, parts: Parts) -> CubeTensor {
        self.passes.iter().enumerate().fold(field.clone(), |source, (index, pass)| {
            let (parts, kept) = (if index + 1 == self.passes.len() { parts } else { PLAIN }, pass.rows / 2);
            let entry = |row: usize, col: usize| {
                let (sign, part) = parts[row / kept];
                sign * pass.matrix[(part * kept + row % kept) * pass.cols + col]
            };
            self.along(&source, pass, [parts.len() * kept, pass.cols], entry, None)
        })
    }

    fn synthesise(&self, spectrum: CubeTensor, field: &CubeTensor, addend: Option<&CubeTensor>) {
        self.passes.iter().enumerate().rev().fold(spectrum, |source, (index, pass)| {
            let entry = |row: usize, col: usize| pass.matrix[col * pass.cols + row];
            self.along(&source, pass, [pass.cols, pass.rows], entry, (index == 0).then_some((field, addend)))
        });
    }

    /// Each mode of a spectrum of `parts`, with a row for each sample and half, and a column for each half and
    /// channel. They start at the part `first`, and a half moves on by `down` parts or by `across`.
    fn halves<'a>(
        &self,
        spectrum: &'a CubeTensor,
        parts: usize,
        first: usize,
        [down, across]: [isize; 2],
    ) -> Matrix<'a> {
        let part_len = len(spectrum) / (self.shape[0] * parts);
        let (channels, step) = (part_len / self.weight.shape[0], part_len as isize);
        let steps = [
            Steps::even(channels),
            Steps::nested(2, down * step, parts as isize * step),
            Steps::nested(channels, 1, across * step),
        ];
        Matrix::new(spectrum, first * part_len, Layout::Strided(steps))
    }

    /// Multiplies a spectrum's `halves` by the weights, and writes the field that has the result as its spectrum.
    fn mix(&self, left: Matrix, right: Matrix, terms: usize, field: &CubeTensor, addend: Option<&CubeTensor>) {
        let (batch, modes, channels) = (self.shape[0], self.weight.shape[0], field.meta.shape()[4]);
        let mixed = empty(field, [batch, 2, modes, channels], field.dtype);
        Product { left, right, size: [2 * batch, channels, terms], batches: modes }
            .write(self.halves(&mixed, 2, 0, [1, 0]), Extras::default());
        self.synthesise(mixed, field, addend);
    }
}

impl Operation<Cube> for Spectral {
    /// The input's spectrum.
    type Saved = CubeTensor;

    fn learns(&self) -> bool {
        self.weight.learns()
    }

    fn forward(&self, input: &CubeTensor, addend: Option<&CubeTensor>) -> (CubeTensor, CubeTensor) {
        let ([batch, nx, ny, nz, inputs], row_len) = (self.shape, self.weight.shape[2]);
        let (spectrum, weights) = (self.analyse(input, OF_INPUT), self.weight.rounded());
        let output = empty(input, [batch, nx, ny, nz, row_len / 2], input.dtype);
        let by_half = [
            Steps::even(inputs * row_len),
            Steps::nested(inputs, row_len as isize, row_len as isize / 2),
            Steps::even(1),
        ];
        let right = Matrix::new(&weights, self.weight.range.start, Layout::Strided(by_half));
        self.mix(self.halves(&spectrum, 3, 1, [1, -1]), right, 2 * inputs, &output, addend);
        (output, spectrum)
    }

    fn backward(
        &self,
        input: &CubeTensor,
        spectrum: &CubeTensor,
        grad: &CubeTensor,
        wanted: InputGradient<CubeTensor>,
    ) -> Option<CubeTensor> {
        let ([modes, inputs, row_len], start) = (self.weight.shape, self.weight.range.start);
        let (grad_spectrum, layout) = (self.analyse(grad, OF_GRADIENT), Layout::dense(inputs, row_len));
        let grad_halves = self.halves(&grad_spectrum, 3, 0, [1, 1]);
        if let Some(total) = self.weight.gradient() {
            let left = self.halves(spectrum, 3, 1, [1, 0]).transposed();
            Product { left, right: grad_halves, size: [inputs, row_len, 2 * self.shape[0]], batches: modes }
                .add_to(Matrix::new(&total, start, layout));
        }
        let InputGradient::AddedTo(earlier) = wanted else { return None };
        let (weights, result) = (self.weight.rounded(), empty_like(input));
        self.mix(grad_halves, Matrix::new(&weights, start, layout).transposed(), row_len, &result, earlier.as_ref());
        Some(result)
    }
}
