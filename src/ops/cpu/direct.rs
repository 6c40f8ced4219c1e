//! Any convolution as a matrix product, on patches gathered a cache-sized block at a time.

use rayon::prelude::*;

use super::conv::sum_of_parts;
use super::matmul::{Matrix, STRIP, Target, multiply, product};
use super::simd::*;
use super::{Buffer, Conv};
use crate::grid::unravel;
use crate::ops::ConvAxis;
use crate::ops::cpu::kernel::Operands;

/// Output cells in a block.
const BLOCK: usize = 16 * STRIP;
/// Each part of the backward pass sums its own weight gradient, so parts are few and long.
const MAX_PARTS: usize = 64;
const MIN_PART_ROWS: usize = 256;

/// The input cells under each output cell.
struct Patches<'a> {
    conv: &'a Conv,
    /// For each axis, `[output cell, tap]` to input cell.
    sources: [Vec<Option<usize>>; 3],
    /// Values in a patch.
    len: usize,
    /// Each patch is the cell itself, so nothing needs copying.
    pointwise: bool,
}

impl<'a> Patches<'a> {
    fn new(conv: &'a Conv) -> Self {
        let sources = [0, 1, 2].map(|dim| {
            let axis = conv.axes[dim];
            let positions = (0..conv.output_extent[dim])
                .flat_map(|cell| (0..axis.kernel).map(move |tap| cell * axis.stride + tap * axis.dilation));
            positions.map(|position| axis.source(position as isize - axis.reach(), conv.input_extent[dim])).collect()
        });
        let pointwise = conv.axes.iter().all(|axis| matches!(axis, ConvAxis { kernel: 1, stride: 1, upsample: 1, .. }));
        Self { conv, sources, len: conv.taps() * conv.inputs, pointwise }
    }

    /// Calls `visit` with the input's offset under each tap of `count` output cells from `first` on.
    fn for_each_tap(&self, first: usize, count: usize, mut visit: impl FnMut(Option<usize>)) {
        let Conv { input_extent: [nx, ny, nz], output_extent, inputs, axes, .. } = *self.conv;
        let cells: usize = output_extent.iter().product();
        for row in first..first + count {
            let (sample, cell) = (row / cells, unravel(row % cells, output_extent));
            let taps = |dim: usize| &self.sources[dim][cell[dim] * axes[dim].kernel..][..axes[dim].kernel];
            for &x in taps(0) {
                for &y in taps(1) {
                    for &z in taps(2) {
                        visit(x.zip(y).zip(z).map(|((x, y), z)| (((sample * nx + x) * ny + y) * nz + z) * inputs));
                    }
                }
            }
        }
    }

    fn scratch(&self) -> Buffer {
        Buffer::dirty(if self.pointwise { 0 } else { BLOCK * self.len })
    }

    fn gather<'m>(&self, input: &'m [f32], first: usize, count: usize, scratch: &'m mut [f32]) -> Matrix<'m> {
        if self.pointwise {
            return Matrix::new(&input[first * self.len..], count, self.len);
        }
        let mut slots = scratch.chunks_exact_mut(self.conv.inputs);
        self.for_each_tap(first, count, |offset| match (offset, slots.next().expect("a block fits the scratch")) {
            (Some(offset), slot) => slot.copy_from_slice(&input[offset..][..slot.len()]),
            (None, slot) => slot.fill(0.0),
        });
        Matrix::new(scratch, count, self.len)
    }

    /// The transpose of `gather`.
    fn scatter_add(&self, patches: &[f32], first: usize, count: usize, input: &mut [f32]) {
        let mut slots = patches.chunks_exact(self.conv.inputs);
        self.for_each_tap(first, count, |offset| {
            if let (Some(offset), Some(slot)) = (offset, slots.next()) {
                accumulate(&mut input[offset..][..slot.len()], slot);
            }
        });
    }
}

pub fn forward(conv: &Conv, Operands { input, weight, bias }: Operands, addend: Option<&[f32]>) -> Buffer {
    let (patches, outputs) = (Patches::new(conv), conv.outputs);
    let weight = Matrix::new(weight, patches.len, outputs).pack();
    let mut output = Buffer::dirty(conv.rows() * outputs);
    output.par_chunks_mut(BLOCK * outputs).enumerate().for_each_init(
        || patches.scratch(),
        |scratch, (block, y)| {
            let rows = patches.gather(input, block * BLOCK, y.len() / outputs, scratch);
            multiply(rows, weight.panels(), Target::set(y, outputs));
            if !bias.is_empty() {
                vectorised!(simd => for y in y.chunks_exact_mut(outputs) {
                    for start in starts(outputs) {
                        add_to(simd, load(simd, bias, start), y, start);
                    }
                });
            }
            if let Some(addend) = addend {
                accumulate(y, &addend[block * BLOCK * outputs..]);
            }
        },
    );
    output
}

/// The gradients of the input, if wanted, and of the weight.
pub fn backward(
    conv: &Conv,
    Operands { input, weight, .. }: Operands,
    grad: &[f32],
    input_wanted: bool,
) -> (Option<Buffer>, Buffer) {
    let (patches, outputs) = (Patches::new(conv), conv.outputs);
    let transposed = input_wanted.then(|| Matrix::new(weight, patches.len, outputs).transposed().pack());
    // Patches overlap within a sample, so a part has whole samples unless they are single cells.
    let units = if patches.pointwise { conv.rows() } else { conv.batch };
    let part_units = units.div_ceil((conv.rows() / MIN_PART_ROWS).clamp(1, MAX_PARTS));
    let (x_len, y_len) = (input.len() / units * part_units, grad.len() / units * part_units);

    let mut input_grad = Buffer::dirty(input.len());
    let parts = (input_grad.par_chunks_mut(x_len), input.par_chunks(x_len), grad.par_chunks(y_len)).into_par_iter();
    let parts = parts.map(|(dx, x, dy)| {
        let (mut dw, mut scratch) = (Buffer::dirty(weight.len()), patches.scratch());
        if input_wanted && !patches.pointwise {
            dx.fill(0.0);
        }
        for (block, dy) in dy.chunks(BLOCK * outputs).enumerate() {
            let (first, count) = (block * BLOCK, dy.len() / outputs);
            let dy = Matrix::new(dy, count, outputs);
            let rows = patches.gather(x, first, count, &mut scratch);
            product(rows.transposed(), dy, Target { values: &mut dw, row_stride: outputs, add: block > 0 });
            let Some(transposed) = &transposed else { continue };
            if patches.pointwise {
                multiply(dy, transposed.panels(), Target::set(&mut dx[first * patches.len..], patches.len));
            } else {
                multiply(dy, transposed.panels(), Target::set(&mut scratch, patches.len));
                patches.scatter_add(&scratch, first, count, dx);
            }
        }
        dw
    });
    let weight_grad = sum_of_parts(parts.collect());
    (input_wanted.then_some(input_grad), weight_grad)
}
