//! Adds the same table to each sample.

use burn::backend::Cube;
use burn_cubecl::ops::numeric::add;
use cubecl::prelude::*;

use super::memory::{CubeTensor, buffer, cubes_for, element, empty_like, len, units, vector_for};
use super::sum::Rows;
use crate::ops::Weight;
use crate::ops::autodiff::{InputGradient, Operation};

#[derive(Debug)]
pub struct AddCells {
    pub table: Weight<5>,
}

impl Operation<Cube> for AddCells {
    type Saved = ();

    fn learns(&self) -> bool {
        self.table.learns()
    }

    fn forward(&self, input: &CubeTensor, _: Option<&CubeTensor>) -> (CubeTensor, ()) {
        let (output, table, range) = (empty_like(input), self.table.exact(), &self.table.range);
        let width = vector_for(&table, range.len());
        // SAFETY: the input is whole samples of the table's length.
        unsafe {
            add_cells::launch_unchecked(
                &input.client,
                cubes_for(&input.client, len(input) / width),
                units(),
                width,
                buffer(input),
                buffer(&table),
                buffer(&output),
                len(input) / width,
                range.start / width,
                range.len() / width,
                element(input),
            );
        }
        (output, ())
    }

    fn backward(
        &self,
        _: &CubeTensor,
        (): &(),
        grad: &CubeTensor,
        wanted: InputGradient<CubeTensor>,
    ) -> Option<CubeTensor> {
        let (start, stride) = (self.table.range.start, self.table.range.len());
        if let Some(total) = self.table.gradient() {
            Rows { source: grad, start: 0, count: len(grad) / stride, stride }
                .add_to(&total, [(start, stride), (0, 0)]);
        }
        let InputGradient::AddedTo(earlier) = wanted else { return None };
        Some(earlier.into_iter().fold(grad.clone(), add))
    }
}

#[cube(launch_unchecked)]
fn add_cells<E: Float, N: Size>(
    input: &[Vector<E, N>],
    table: &[Vector<f32, N>],
    output: &mut [Vector<E, N>],
    count: usize,
    table_start: usize,
    table_len: usize,
    #[define(E)] _element: ElemType,
) {
    if ABSOLUTE_POS < count {
        let sum = Vector::<f32, N>::cast_from(input[ABSOLUTE_POS]) + table[table_start + ABSOLUTE_POS % table_len];
        output[ABSOLUTE_POS] = Vector::cast_from(sum);
    }
}
