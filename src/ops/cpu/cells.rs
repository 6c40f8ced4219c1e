//! Adds the same table to each sample.

use rayon::prelude::*;

use super::conv::add_parts;
use super::kernel::{Kernel, Operands, Totals, Wanted};
use super::simd::*;
use super::{Buffer, TASK_LEN};

#[derive(Debug)]
pub struct AddCells {
    pub shape: [usize; 5],
}

impl Kernel for AddCells {
    type Saved = ();

    fn output_shape(&self) -> [usize; 5] {
        self.shape
    }

    fn forward(&self, Operands { input, weight, .. }: Operands, _: Option<&[f32]>) -> (Buffer, ()) {
        let mut output = Buffer::dirty(input.len());
        (output.par_chunks_mut(weight.len()).zip(input.par_chunks(weight.len())))
            .for_each(|(y, x)| sum(x, Some(weight), y));
        (output, ())
    }

    fn backward(&self, _: Operands, (): &(), grad: &[f32], [total, _]: Totals, wanted: Wanted) -> Option<Buffer> {
        add_parts(total, &grad.chunks(total.len()).collect::<Vec<_>>());
        let mut input_grad = Buffer::dirty(grad.len());
        sum(grad, wanted.earlier(), &mut input_grad);
        Some(input_grad)
    }
}

fn sum(x: &[f32], addend: Option<&[f32]>, y: &mut [f32]) {
    y.par_chunks_mut(TASK_LEN).zip(x.par_chunks(TASK_LEN)).enumerate().for_each(|(task, (y, x))| {
        vectorised!(simd => for start in starts(x.len()) {
            store(plus(simd, load(simd, x, start), addend, task * TASK_LEN + start), y, start);
        });
    });
}
