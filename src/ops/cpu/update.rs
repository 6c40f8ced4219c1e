//! The optimiser's update, in place.

use burn::Tensor;
use burn::backend::Flex;
use burn::backend::flex::FlexTensor;
use rayon::prelude::*;

use super::matmul::{Matrix, Target, product, symmetric_product};
use super::simd::*;
use super::{Buffer, TASK_LEN, floats, storage};
use crate::ops::update::{ADAM_EPSILON, MUON_EPSILON, MUON_MOMENTUM, NEWTON_SCHULZ, NEWTON_SCHULZ_STEPS};
use crate::ops::{Rule, Slot, UpdateSettings};

pub fn update(slots: Vec<Slot>, settings: &UpdateSettings) -> (Vec<Slot>, f32) {
    let gradients: Vec<FlexTensor> = slots.iter().map(|slot| storage(slot.gradient.clone())).collect();
    let squares: Vec<f32> =
        gradients.par_iter().flat_map(|gradient| floats(gradient).par_chunks(TASK_LEN)).map(sum_of_squares).collect();
    let norm = squares.into_iter().map(f64::from).sum::<f64>().sqrt() as f32;
    let scale = settings.gradient_scale(norm);

    let slots = slots.into_par_iter().zip(&gradients).with_max_len(1).map(|(slot, gradient)| {
        let mut value = storage(slot.value);
        let mut moments: Vec<FlexTensor> = slot.moments.into_iter().map(storage).collect();
        let step = Step { settings, rule: slot.rule, scale };
        match (slot.rule, &mut moments[..]) {
            (Rule::AdamW, [first, second]) => {
                step.adam(floats(gradient), floats_mut(&mut value), floats_mut(first), floats_mut(second))
            }
            (Rule::Muon { inputs, outputs }, [momentum]) => {
                step.muon(floats(gradient), floats_mut(&mut value), floats_mut(momentum), inputs, outputs)
            }
            _ => unreachable!("a slot has as many moments as its rule"),
        }
        let moments = moments.into_iter().map(Tensor::from_primitive::<Flex>).collect();
        Slot { value: Tensor::from_primitive::<Flex>(value), moments, ..slot }
    });
    (slots.collect(), norm)
}

/// Copies first if another tensor shares the storage.
fn floats_mut(tensor: &mut FlexTensor) -> &mut [f32] {
    let (start, end) = tensor.layout().contiguous_offsets().expect("operands are contiguous");
    &mut tensor.storage_mut()[start..end]
}

struct Step<'a> {
    settings: &'a UpdateSettings,
    rule: Rule,
    /// What clipping multiplies the gradient by.
    scale: f32,
}

impl Step<'_> {
    fn adam(&self, gradient: &[f32], value: &mut [f32], first: &mut [f32], second: &mut [f32]) {
        let ([beta1, beta2], corrections) = (self.settings.betas, self.settings.corrections());
        let (retention, rate) = self.settings.retention_and_rate(self.rule);
        let [value, first, second] = [value, first, second].map(|values| values.par_chunks_mut(TASK_LEN));
        (gradient.par_chunks(TASK_LEN), value, first, second).into_par_iter().for_each(
            |(gradient, value, first, second)| {
                vectorised!(simd => for start in starts(gradient.len()) {
                    let gradient = load(simd, gradient, start) * self.scale;
                    let mean = load(simd, first, start).mul_add(beta1, gradient * (1.0 - beta1));
                    let square = load(simd, second, start).mul_add(beta2, gradient * gradient * (1.0 - beta2));
                    let change = mean * (-rate * corrections[0]) / ((square * corrections[1]).sqrt() + ADAM_EPSILON);
                    store(mean, first, start);
                    store(square, second, start);
                    store(load(simd, value, start).mul_add(retention, change), value, start);
                });
            },
        );
    }

    fn muon(&self, gradient: &[f32], value: &mut [f32], momentum: &mut [f32], rows: usize, cols: usize) {
        let mut ahead = Buffer::dirty(gradient.len());
        vectorised!(simd => for start in starts(gradient.len()) {
            let gradient = load(simd, gradient, start) * self.scale;
            let next = load(simd, momentum, start).mul_add(MUON_MOMENTUM, gradient);
            store(next, momentum, start);
            store(next.mul_add(MUON_MOMENTUM, gradient), &mut ahead, start);
        });
        let unit = (sum_of_squares(&ahead).sqrt() + MUON_EPSILON).recip();
        let (retention, rate) = self.settings.retention_and_rate(self.rule);
        ahead.iter_mut().for_each(|x| *x *= unit);
        value.iter_mut().for_each(|x| *x *= retention);

        let x = Matrix::new(&ahead, rows, cols);
        let side = rows.min(cols);
        let mut factor = orthogonalising_factor(if rows >= cols { x } else { x.transposed() });
        factor.iter_mut().for_each(|x| *x *= -rate);
        let factor = Matrix::new(&factor, side, side);
        let (left, right) = if rows >= cols { (x, factor) } else { (factor, x) };
        product(left, right, Target { values: value, row_stride: cols, add: true });
    }
}

/// The symmetric `Q` for which `XQ` is the result of the Newton-Schulz steps on a tall `X`.
///
/// Every step multiplies by a polynomial in `XᵀX`, so all of them can be taken on that small matrix.
fn orthogonalising_factor(x: Matrix) -> Buffer {
    let (side, [a, b, c]) = (x.shape().1, NEWTON_SCHULZ);
    let mut gram = symmetric_product(x.transposed(), x);
    let times =
        |left: &[f32], right: &[f32]| symmetric_product(Matrix::new(left, side, side), Matrix::new(right, side, side));
    let mut factor: Option<Buffer> = None;
    for step in 1..=NEWTON_SCHULZ_STEPS {
        let mut polynomial = times(&gram, &gram);
        polynomial.iter_mut().zip(gram.iter()).for_each(|(square, gram)| *square = c * *square + b * gram);
        polynomial.iter_mut().step_by(side + 1).for_each(|diagonal| *diagonal += a);
        if step < NEWTON_SCHULZ_STEPS {
            gram = times(&times(&polynomial, &gram), &polynomial);
        }
        factor = Some(match factor {
            Some(factor) => times(&factor, &polynomial),
            None => polynomial,
        });
    }
    factor.expect("there is at least one step")
}
