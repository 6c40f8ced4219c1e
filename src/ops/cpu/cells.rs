//! Adds the same table to each sample.

use rayon::prelude::*;

use super::Buffer;
use super::kernel::{Kernel, Operands, Totals, add};
use super::simd::accumulate;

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

    fn backward(
        &self,
        Operands { weight, .. }: Operands,
        (): &(),
        grad: &[f32],
        [total, _]: Totals,
        _: bool,
    ) -> Option<Buffer> {
        grad.chunks(weight.len()).for_each(|sample| add(total, sample));
        Some(Buffer::copy_of(grad))
    }
}
