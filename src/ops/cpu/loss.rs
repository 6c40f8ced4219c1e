//! Each sample's error, in one pass forward and one back.

use burn::backend::flex::FlexTensor;
use burn::backend::{Flex, TensorMetadata};
use rayon::prelude::*;

use super::kernel::{Kernel, Operands, Totals, Wanted};
use super::simd::*;
use super::{Buffer, TASK_LEN, floats};
use crate::ops::Field;
use crate::ops::autodiff::storage;
use crate::ops::loss::{ERROR_FLOOR, TARGET_FLOOR};

#[derive(Debug)]
pub struct Loss {
    target: FlexTensor,
    relative: bool,
    weight: f32,
}

impl Loss {
    pub fn new(target: Field, relative: bool, weight: f32) -> Self {
        Self { target: storage::<Flex, 5>(target), relative, weight }
    }

    fn sample_len(&self) -> usize {
        self.target.shape()[1..].iter().product()
    }
}

impl Kernel for Loss {
    /// For each sample, what its error is multiplied by to give the gradient.
    type Saved = Vec<f32>;

    fn output_shape(&self) -> [usize; 5] {
        [self.target.shape()[0], 1, 1, 1, 1]
    }

    fn forward(&self, Operands { input, .. }: Operands, _: Option<&[f32]>) -> (Buffer, Vec<f32>) {
        let len = self.sample_len();
        let samples = input.par_chunks(len).zip(floats(&self.target).par_chunks(len)).map(|(x, target)| {
            let parts = x.par_chunks(TASK_LEN).zip(target.par_chunks(TASK_LEN)).map(|(x, target)| {
                let errors = vectorised!(simd => starts(x.len()).fold(splat(simd, 0.0), #[inline(always)] |sum, start| {
                    let error = load(simd, x, start) - load(simd, target, start);
                    error.mul_add(error, sum)
                }).reduce_sum());
                [errors, sum_of_squares(target)]
            });
            let parts: Vec<[f32; 2]> = parts.collect();
            let [error, size] = [0, 1].map(|sum| parts.iter().map(|part| part[sum]).sum::<f32>() / len as f32);
            if !self.relative {
                return (self.weight * error, 2.0 * self.weight / len as f32);
            }
            let loss = self.weight * ((error + ERROR_FLOOR) / (size + TARGET_FLOOR)).sqrt();
            (loss, loss / ((error + ERROR_FLOOR) * len as f32))
        });
        let (losses, slopes): (Vec<f32>, _) = samples.with_min_len(TASK_LEN.div_ceil(len)).unzip();
        (Buffer::copy_of(&losses), slopes)
    }

    fn backward(
        &self,
        operands: Operands,
        slopes: &Vec<f32>,
        grad: &[f32],
        _: Totals,
        wanted: Wanted,
    ) -> Option<Buffer> {
        let (len, earlier, target) = (self.sample_len(), wanted.earlier(), floats(&self.target));
        let mut input_grad = Buffer::dirty(target.len());
        input_grad.par_chunks_mut(len).with_min_len(TASK_LEN.div_ceil(len)).enumerate().for_each(|(sample, dx)| {
            dx.par_chunks_mut(TASK_LEN).enumerate().for_each(|(task, dx)| {
                vectorised!(simd => for start in starts(dx.len()) {
                    let at = sample * len + task * TASK_LEN + start;
                    let error = load(simd, operands.input, at) - load(simd, target, at);
                    store(plus(simd, error * (slopes[sample] * grad[sample]), earlier, at), dx, start);
                });
            });
        });
        Some(input_grad)
    }
}
