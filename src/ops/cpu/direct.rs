//! Any convolution as a matrix product, on patches gathered a cache-sized block at a time.

use rayon::prelude::*;

use super::activation::{activate, activate_with_slopes};
use super::ahead::Ahead;
use super::buffer::Interleaved;
use super::conv::{add_column_sums, add_parts};
use super::kernel::{Operands, Totals, Wanted};
use super::matmul::{Matrix, Panels, STRIP, Target, dot_products, pack_stacked};
use super::patches::Patches;
use super::prepared::Form;
use super::simd::*;
use super::{Buffer, Conv};
use crate::ops::Activation;
use crate::ops::autodiff::InputGradient;

/// Rows in a block.
const BLOCK: usize = 16 * STRIP;
/// Multiplications that are worth a task.
const TASK_PRODUCTS: usize = 1 << 18;
/// Each part of the backward pass sums its own weight gradient, so parts are few and long.
const MAX_PARTS: usize = 128;
const MIN_PART_ROWS: usize = 2 * BLOCK;
/// Values that those sums may take together, or as many as the input.
const PARTS_ROOM: usize = 1 << 22;
/// Up to this many outputs would leave most of a vector idle, so the vectors run along the inputs.
const FEW_OUTPUTS: usize = 4;

/// Smaller blocks where there are too few for the threads. Rows are independent, so that changes no sum.
fn block_rows(rows: usize, products_per_row: usize) -> usize {
    let shared = rows.div_ceil(rayon::current_num_threads()).max(TASK_PRODUCTS / products_per_row.max(1));
    shared.next_multiple_of(STRIP).clamp(STRIP, BLOCK)
}

/// Room for a block of rows, and a vector more.
fn scratch(cols: usize) -> Buffer {
    Buffer::dirty(BLOCK * cols + LANES)
}

/// The rows of the input, with its activation applied.
enum Rows {
    /// Each patch is the cell itself, so nothing needs gathering.
    Cells(Activation),
    Patches(Box<Patches>),
}

impl Rows {
    fn new(conv: &Conv) -> Self {
        if conv.is_pointwise() { Self::Cells(conv.before) } else { Self::Patches(Box::new(Patches::forward(conv))) }
    }

    fn read<'m>(
        &self,
        input: &'m [f32],
        cols: usize,
        first: usize,
        count: usize,
        scratch: &'m mut [f32],
    ) -> Matrix<'m> {
        match self {
            Self::Cells(Activation::Identity) => Matrix::new(&input[first * cols..], count, cols),
            &Self::Cells(activation) => {
                activate(activation, &input[first * cols..][..count * cols], scratch);
                Matrix::new(scratch, count, cols)
            }
            Self::Patches(patches) => patches.gather(input, first, count, scratch),
        }
    }
}

/// The part of a field like the input that these rows read, if it is their own cells.
fn own_rows<'a>(conv: &Conv, field: &'a [f32], first: usize, count: usize) -> &'a [f32] {
    if conv.is_pointwise() && !field.is_empty() { &field[first * conv.inputs..][..count * conv.inputs] } else { &[] }
}

pub fn forward(conv: &Conv, operands: Operands, addend: Option<&[f32]>) -> Buffer {
    let Operands { input, weight, bias, prepared, products } = operands;
    let (rows, cols, outputs) = (Rows::new(conv), conv.taps() * conv.inputs, conv.outputs);
    let few = outputs <= FEW_OUTPUTS && cols >= LANES;
    let weight = prepared.get(Form::Packed, || match few {
        true => Matrix::new(weight, cols, outputs).transposed().to_rows(),
        false => pack_stacked(&[Matrix::new(weight, cols, outputs)]),
    });
    let (mut output, block) = (Buffer::dirty(conv.rows() * outputs), block_rows(conv.rows(), cols * outputs));
    output.par_chunks_mut(block * outputs).enumerate().for_each_init(
        || scratch(cols),
        |scratch, (index, y)| {
            let (first, count) = (index * block, y.len() / outputs);
            let ahead = Ahead::after([
                own_rows(conv, input, first, count),
                y,
                addend.map_or(&[], |addend| &addend[first * outputs..][..y.len()]),
            ]);
            let rows = rows.read(input, cols, first, count, scratch);
            match few {
                true => dot_products(rows, &weight, y),
                false => {
                    products.multiply(rows, Panels::packed(&weight, outputs), Target::set(y, outputs).fetching(&ahead))
                }
            }
            if !bias.is_empty() {
                vectorised!(simd => for y in y.chunks_exact_mut(outputs) {
                    if outputs <= FEW_OUTPUTS {
                        y.iter_mut().zip(bias).for_each(|(y, bias)| *y += bias);
                        continue;
                    }
                    for start in starts(outputs) {
                        add_to(simd, load(simd, bias, start), y, start);
                    }
                });
            }
            if let Some(addend) = addend {
                accumulate(y, &addend[first * outputs..]);
            }
        },
    );
    output
}

pub fn backward(conv: &Conv, operands: Operands, grad: &[f32], totals: Totals, wanted: Wanted) -> Option<Buffer> {
    let Operands { input, weight, prepared, products, .. } = operands;
    let (rows, cols, outputs) = (Rows::new(conv), conv.taps() * conv.inputs, conv.outputs);
    let few = outputs <= FEW_OUTPUTS && cols.is_multiple_of(LANES);
    let earlier = if let InputGradient::AddedTo(earlier) = wanted { Some(earlier) } else { None };
    // A cell's gradient needs only its own row, so it is made while that is in cache.
    let transposed = (earlier.is_some() && conv.is_pointwise()).then(|| {
        prepared.get(Form::Transposed(0), || pack_stacked(&[Matrix::new(weight, cols, outputs).transposed()]))
    });
    let mut input_grad = Buffer::dirty(if earlier.is_some() { input.len() } else { 0 });
    let shared = Interleaved::new(&mut input_grad);

    let most_parts = (input.len().max(PARTS_ROOM) / weight.len()).clamp(2, MAX_PARTS);
    let part_rows = conv.rows().div_ceil(most_parts).max(MIN_PART_ROWS).next_multiple_of(BLOCK);
    let parts = grad.par_chunks(part_rows * outputs).enumerate().map(|(part, dy)| {
        let (mut dw, mut db) = (Buffer::dirty(weight.len()), Buffer::zeros(totals[1].len()));
        let (mut scratch, mut slopes) = (scratch(cols), scratch(if conv.is_pointwise() { cols } else { 0 }));
        for (block, dy) in dy.chunks(BLOCK * outputs).enumerate() {
            let (first, count) = (part * part_rows + block * BLOCK, dy.len() / outputs);
            // SAFETY: no other part has these rows.
            let dx = if transposed.is_some() { unsafe { shared.part(first * cols, count * cols) } } else { &mut [] };
            let (x, earlier) =
                (own_rows(conv, input, first, count), own_rows(conv, wanted.earlier().unwrap_or(&[]), first, count));
            let ahead = Ahead::after([dy, x, dx, earlier]);
            add_column_sums(dy, &mut db);
            let x = if conv.before == Activation::Identity {
                rows.read(input, cols, first, count, &mut scratch)
            } else {
                activate_with_slopes(conv.before, x, &mut scratch, &mut slopes);
                Matrix::new(&scratch, count, cols)
            };
            let dy = Matrix::new(dy, count, outputs);
            let (left, right, row_stride) = if few { (dy, x, cols) } else { (x, dy, outputs) };
            products.product(
                left.transposed(),
                right,
                Target::set(&mut dw, row_stride).adding(block > 0).fetching(&ahead),
            );

            let Some(transposed) = &transposed else { continue };
            products.multiply(dy, Panels::packed(transposed, cols), Target::set(dx, cols).fetching(&ahead));
            if conv.before != Activation::Identity {
                vectorised!(simd => for start in starts(dx.len()) {
                    store(load(simd, dx, start) * load(simd, &slopes, start), dx, start);
                });
            }
            if !earlier.is_empty() {
                accumulate(dx, earlier);
            }
        }
        [if few { Matrix::new(&dw, outputs, cols).transposed().to_rows() } else { dw }, db]
    });
    let parts: Vec<[Buffer; 2]> = parts.collect();
    for (index, total) in totals.into_iter().enumerate() {
        add_parts(total, &parts.iter().map(|part| &*part[index]).collect::<Vec<_>>());
    }
    let earlier = earlier?;
    if transposed.is_none() {
        gather_input_grad(conv, operands, grad, earlier, &shared);
    }
    Some(input_grad)
}

/// Each input cell reads the output cells that it fed, so that blocks of cells are independent.
fn gather_input_grad(conv: &Conv, operands: Operands, grad: &[f32], earlier: Option<&[f32]>, result: &Interleaved) {
    let (Operands { weight, prepared, products, .. }, Conv { inputs, outputs, .. }) = (operands, *conv);
    Patches::backward(conv).collect::<Vec<_>>().into_par_iter().enumerate().for_each(|(phase, patches)| {
        let tap = |&tap: &usize| Matrix::new(&weight[tap * inputs * outputs..], inputs, outputs).transposed();
        let taps = patches.taps(conv.axes.map(|axis| axis.kernel));
        let weight = prepared.get(Form::Transposed(phase), || pack_stacked(&taps.iter().map(tap).collect::<Vec<_>>()));
        let block = block_rows(patches.rows(), patches.cols() * inputs);
        (0..patches.rows()).into_par_iter().step_by(block).for_each_init(
            || (scratch(patches.cols()), Buffer::zeros(BLOCK * inputs)),
            |(scratch, sums), first| {
                let count = block.min(patches.rows() - first);
                if !taps.is_empty() {
                    let rows = patches.gather(grad, first, count, scratch);
                    products.multiply(rows, Panels::packed(&weight, inputs), Target::set(sums, inputs));
                }
                vectorised!(simd => for (row, sums) in (first..first + count).zip(sums.chunks_exact(inputs)) {
                    let offset = patches.cell(row) * inputs;
                    // SAFETY: each cell is one row of one phase.
                    let dx = unsafe { result.part(offset, inputs) };
                    for start in starts(inputs) {
                        store(plus(simd, load(simd, sums, start), earlier, offset + start), dx, start);
                    }
                });
            },
        );
    });
}
