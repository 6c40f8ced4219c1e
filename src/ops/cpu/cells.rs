//! Adds the same table to each sample.

use rayon::prelude::*;

use super::conv::column_sums;
use super::kernel::{Kernel, Operands};
use super::simd::accumulate;
use super::Buffer;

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
        let mut output = Buffer::copy_of(input);
        output.par_chunks_mut(weight.len()).for_each(|sample| accumulate(sample, weight));
        (output, ())
    }

    fn backward(&self, Operands { weight, .. }: Operands, (): &(), grad: &[f32], _: bool) -> [Option<Buffer>; 3] {
        [Some(Buffer::copy_of(grad)), Some(column_sums(grad, weight.len())), None]
    }
}
