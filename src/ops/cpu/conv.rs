//! The convolution kernel, which picks an algorithm by shape.

use rayon::prelude::*;

use super::simd::*;
use super::{Buffer, TASK_LEN, direct, task_len, winograd};
use crate::ops::cpu::kernel::{Kernel, Operands, Totals, Wanted};
use crate::ops::{Activation, ConvAxis};

#[derive(Clone, Copy, Debug)]
pub struct Conv {
    pub(super) batch: usize,
    pub(super) input_extent: [usize; 3],
    pub(super) output_extent: [usize; 3],
    pub(super) inputs: usize,
    pub(super) outputs: usize,
    pub(super) axes: [ConvAxis; 3],
    /// Of the input.
    pub(super) before: Activation,
}

impl Conv {
    pub fn new([batch, nx, ny, nz, inputs]: [usize; 5], outputs: usize, axes: [ConvAxis; 3]) -> Self {
        let input_extent = [nx, ny, nz];
        let output_extent = [0, 1, 2].map(|axis| axes[axis].output_len(input_extent[axis]));
        Self { batch, input_extent, output_extent, inputs, outputs, axes, before: Activation::Identity }
    }

    /// Whether each output cell reads one input cell, so that an activation of the input can be made on the way.
    pub fn is_pointwise(&self) -> bool {
        self.axes.iter().all(|axis| matches!(axis, ConvAxis { kernel: 1, stride: 1, upsample: 1, .. }))
    }

    pub fn after(self, before: Activation) -> Self {
        assert!(self.is_pointwise());
        Self { before, ..self }
    }

    pub(super) fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.kernel).product()
    }

    /// Output cells in the whole batch.
    pub(super) fn rows(&self) -> usize {
        self.batch * self.output_extent.iter().product::<usize>()
    }

    pub fn uses_winograd(&self, training: bool) -> bool {
        winograd::pays(self, training)
    }
}

impl Kernel for Conv {
    type Saved = ();

    fn output_shape(&self) -> [usize; 5] {
        let [nx, ny, nz] = self.output_extent;
        [self.batch, nx, ny, nz, self.outputs]
    }

    fn forward(&self, operands: Operands, addend: Option<&[f32]>) -> (Buffer, ()) {
        let algorithm =
            if self.uses_winograd(operands.prepared.training) { winograd::forward } else { direct::forward };
        (algorithm(self, operands, addend), ())
    }

    fn backward(&self, operands: Operands, (): &(), grad: &[f32], totals: Totals, wanted: Wanted) -> Option<Buffer> {
        let algorithm = if self.uses_winograd(true) { winograd::backward } else { direct::backward };
        algorithm(self, operands, grad, totals, wanted)
    }
}

/// Adds each row of `matrix` to `total`, unless that is empty.
pub(super) fn add_column_sums(matrix: &[f32], total: &mut [f32]) {
    let cols = total.len();
    vectorised!(simd => for start in starts(cols) {
        let mut sum = splat(simd, 0.0);
        for row in 0..matrix.len() / cols {
            sum += load(simd, matrix, row * cols + start);
        }
        add_to(simd, sum, total, start);
    });
}

/// The same for a matrix that is larger than a cache.
pub(super) fn add_column_sums_shared(matrix: &[f32], total: &mut [f32]) {
    if total.is_empty() {
        return;
    }
    let parts = matrix.par_chunks(task_len(total.len())).map(|rows| {
        let mut sums = vec![0.0; total.len()];
        rows.chunks(16 * total.len()).for_each(|rows| add_column_sums(rows, &mut sums));
        sums
    });
    parts.collect::<Vec<_>>().iter().for_each(|part| accumulate(total, part));
}

/// Adds equally long parts to `total`, in order.
pub(super) fn add_parts(total: &mut [f32], parts: &[&[f32]]) {
    let task_len = TASK_LEN.div_ceil(parts.len()).next_multiple_of(16 * LANES);
    total.par_chunks_mut(task_len).enumerate().for_each(|(task, total)| {
        parts.iter().for_each(|part| accumulate(total, &part[task * task_len..]));
    });
}
