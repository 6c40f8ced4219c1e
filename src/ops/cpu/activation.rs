//! Activations and their slopes on vectors, and the kernel that applies one without a norm.

use rayon::prelude::*;

use super::simd::*;
use super::{Buffer, TASK_LEN};
use crate::ops::Activation;
use crate::ops::cpu::kernel::{Kernel, Operands, Totals};

/// The value and the slope. The compiler drops whichever is unused.
#[inline(always)]
pub fn evaluate<S: Simd>(simd: S, activation: Activation, x: Vector<S>) -> (Vector<S>, Vector<S>) {
    let one = splat(simd, 1.0);
    match activation {
        Activation::Identity => (x, one),
        Activation::Silu => {
            let sigmoid = one / (exp(-x) + 1.0);
            let value = x * sigmoid;
            (value, value.mul_add(one - sigmoid, sigmoid))
        }
        Activation::Gelu => {
            // Abramowitz and Stegun 26.2.17: the normal distribution's tail, to 7.5e-8.
            let density = exp(x * x * -0.5) * 0.398_942_3;
            let t = one / x.abs().mul_add(0.231_641_9, 1.0);
            let mut series = t.mul_add(1.330_274_5, -1.821_255_9);
            for coefficient in [1.781_477_9, -0.356_563_78, 0.319_381_53] {
                series = series.mul_add(t, coefficient);
            }
            let cumulative = (-density).mul_add(series * t, 0.5).copysign(x) + 0.5;
            (x * cumulative, x.mul_add(density, cumulative))
        }
    }
}

#[derive(Debug)]
pub struct Activate {
    pub shape: [usize; 5],
    pub activation: Activation,
}

impl Kernel for Activate {
    type Saved = ();

    fn output_shape(&self) -> [usize; 5] {
        self.shape
    }

    fn forward(&self, Operands { input, .. }: Operands, addend: Option<&[f32]>) -> (Buffer, ()) {
        let mut output = Buffer::dirty(input.len());
        output.par_chunks_mut(TASK_LEN).zip(input.par_chunks(TASK_LEN)).enumerate().for_each(|(task, (y, x))| {
            vectorised!(simd => for start in starts(x.len()) {
                store(evaluate(simd, self.activation, load(simd, x, start)).0, y, start);
            });
            if let Some(addend) = addend {
                accumulate(y, &addend[task * TASK_LEN..]);
            }
        });
        (output, ())
    }

    fn backward(&self, Operands { input, .. }: Operands, (): &(), grad: &[f32], _: Totals, _: bool) -> Option<Buffer> {
        let mut input_grad = Buffer::dirty(input.len());
        (input_grad.par_chunks_mut(TASK_LEN), input.par_chunks(TASK_LEN), grad.par_chunks(TASK_LEN))
            .into_par_iter()
            .for_each(|(dx, x, dy)| {
                vectorised!(simd => for start in starts(x.len()) {
                    store(evaluate(simd, self.activation, load(simd, x, start)).1 * load(simd, dy, start), dx, start);
                });
            });
        Some(input_grad)
    }
}
