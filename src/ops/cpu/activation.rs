//! Activations and their slopes on vectors, and the kernel that applies one without a norm.

use rayon::prelude::*;

use super::simd::*;
use super::{Buffer, TASK_LEN};
use crate::ops::Activation;
use crate::ops::cpu::kernel::{Kernel, Operands, Totals, Wanted};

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

pub fn activate(activation: Activation, x: &[f32], y: &mut [f32]) {
    vectorised!(simd => for start in starts(x.len()) {
        store(evaluate(simd, activation, load(simd, x, start)).0, y, start);
    });
}

pub fn activate_with_slopes(activation: Activation, x: &[f32], y: &mut [f32], slopes: &mut [f32]) {
    vectorised!(simd => for start in starts(x.len()) {
        let (value, slope) = evaluate(simd, activation, load(simd, x, start));
        store(value, y, start);
        store(slope, slopes, start);
    });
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
            activate(self.activation, x, y);
            addend.inspect(|addend| accumulate(y, &addend[task * TASK_LEN..]));
        });
        (output, ())
    }

    fn backward(&self, operands: Operands, (): &(), grad: &[f32], _: Totals, wanted: Wanted) -> Option<Buffer> {
        let (mut input_grad, earlier) = (Buffer::dirty(grad.len()), wanted.earlier());
        let tasks =
            (input_grad.par_chunks_mut(TASK_LEN), operands.input.par_chunks(TASK_LEN), grad.par_chunks(TASK_LEN));
        tasks.into_par_iter().enumerate().for_each(|(task, (dx, x, dy))| {
            vectorised!(simd => for start in starts(x.len()) {
                let own = evaluate(simd, self.activation, load(simd, x, start)).1 * load(simd, dy, start);
                store(plus(simd, own, earlier, task * TASK_LEN + start), dx, start);
            });
        });
        Some(input_grad)
    }
}
