//! The convolution kernel, which picks an algorithm by shape.

use rayon::prelude::*;

use super::simd::*;
use super::{Buffer, TASK_LEN, direct, task_len, winograd};
use crate::ops::ConvAxis;
use crate::ops::cpu::kernel::{Kernel, Operands, Totals, add};

#[derive(Debug)]
pub struct Conv {
    pub(super) batch: usize,
    pub(super) input_extent: [usize; 3],
    pub(super) output_extent: [usize; 3],
    pub(super) inputs: usize,
    pub(super) outputs: usize,
    pub(super) axes: [ConvAxis; 3],
}

impl Conv {
    pub fn new([batch, nx, ny, nz, inputs]: [usize; 5], outputs: usize, axes: [ConvAxis; 3]) -> Self {
        let input_extent = [nx, ny, nz];
        let output_extent = [0, 1, 2].map(|axis| axes[axis].output_len(input_extent[axis]));
        Self { batch, input_extent, output_extent, inputs, outputs, axes }
    }

    pub(super) fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.kernel).product()
    }

    /// Output cells in the whole batch.
    pub(super) fn rows(&self) -> usize {
        self.batch * self.output_extent.iter().product::<usize>()
    }

    pub fn uses_winograd(&self) -> bool {
        winograd::pays(self)
    }
}

impl Kernel for Conv {
    type Saved = ();

    fn output_shape(&self) -> [usize; 5] {
        let [nx, ny, nz] = self.output_extent;
        [self.batch, nx, ny, nz, self.outputs]
    }

    fn forward(&self, operands: Operands, addend: Option<&[f32]>) -> (Buffer, ()) {
        let algorithm = if self.uses_winograd() { winograd::forward } else { direct::forward };
        (algorithm(self, operands, addend), ())
    }

    fn backward(
        &self,
        operands: Operands,
        (): &(),
        grad: &[f32],
        [weight, bias]: Totals,
        input_wanted: bool,
    ) -> Option<Buffer> {
        let (input_grad, weight_grad) = if self.uses_winograd() {
            let (input_grad, weight_grad) = winograd::backward(self, operands, grad);
            (Some(input_grad), weight_grad)
        } else {
            direct::backward(self, operands, grad, input_wanted)
        };
        add(weight, &weight_grad);
        if !bias.is_empty() {
            add_column_sums(grad, bias);
        }
        input_grad
    }
}

fn add_column_sums(matrix: &[f32], total: &mut [f32]) {
    let cols = total.len();
    let parts = matrix.par_chunks(task_len(cols)).map(|rows| {
        let mut sums = vec![0.0; cols.next_multiple_of(LANES)];
        vectorised!(simd => for row in rows.chunks_exact(cols) {
            for start in starts(cols) {
                add_to(simd, load(simd, row, start), &mut sums, start);
            }
        });
        sums
    });
    for part in parts.collect::<Vec<_>>() {
        accumulate(total, &part);
    }
}

/// Adds up equally long buffers, in order.
pub(super) fn sum_of_parts(mut parts: Vec<Buffer>) -> Buffer {
    let (mut total, task_len) = (parts.remove(0), TASK_LEN.div_ceil(parts.len() + 1).next_multiple_of(16 * LANES));
    if !parts.is_empty() {
        total.par_chunks_mut(task_len).enumerate().for_each(|(task, total)| {
            parts.iter().for_each(|part| accumulate(total, &part[task * task_len..]));
        });
    }
    total
}
