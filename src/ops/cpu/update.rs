//! The optimiser's update, in place.

use burn::Tensor;
use rayon::prelude::*;

use super::matmul::{Matrix, Target, product, symmetric_product};
use super::simd::*;
use super::{Buffer, TASK_LEN, edit};
use crate::ops::update::{ADAM_EPSILON, MUON_EPSILON, MUON_MOMENTUM, NEWTON_SCHULZ, NEWTON_SCHULZ_STEPS, Segment};
use crate::ops::{Rule, UpdateSettings};

/// Takes one step and clears the gradient, unless that is not finite. Returns whether it was.
pub fn update(
    segments: &[Segment],
    [gradient, values, first, second]: [&mut Tensor<1>; 4],
    settings: &UpdateSettings,
) -> bool {
    edit(gradient, |gradient| {
        edit(values, |values| {
            edit(first, |first| {
                edit(second, |second| update_flat(segments, [gradient, values, first, second], settings))
            })
        })
    })
}

fn update_flat(segments: &[Segment], mut rest: [&mut [f32]; 4], settings: &UpdateSettings) -> bool {
    let squares: Vec<f32> = rest[0].par_chunks(TASK_LEN).map(sum_of_squares).collect();
    let norm = squares.into_iter().map(f64::from).sum::<f64>().sqrt() as f32;
    if !norm.is_finite() {
        return false;
    }
    let parameters = segments.iter().rev().map(|(range, rule)| {
        let own =
            rest.each_mut().map(|rest| &mut rest.split_off_mut(range.start..).expect("segments ascend")[..range.len()]);
        (Step { settings, rule: *rule, scale: settings.gradient_scale(norm) }, own)
    });
    parameters.collect::<Vec<_>>().into_par_iter().with_max_len(1).for_each(
        |(step, [gradient, value, first, second])| match step.rule {
            Rule::AdamW => step.adam(gradient, value, first, second),
            Rule::Muon { inputs, outputs } => step.muon(gradient, value, first, inputs, outputs),
        },
    );
    true
}

struct Step<'a> {
    settings: &'a UpdateSettings,
    rule: Rule,
    /// What clipping multiplies the gradient by.
    scale: f32,
}

impl Step<'_> {
    fn adam(&self, gradient: &mut [f32], value: &mut [f32], first: &mut [f32], second: &mut [f32]) {
        let ([beta1, beta2], corrections) = (self.settings.betas, self.settings.corrections());
        let (retention, rate) = self.settings.retention_and_rate(self.rule);
        let [gradient, value, first, second] =
            [gradient, value, first, second].map(|values| values.par_chunks_mut(TASK_LEN));
        (gradient, value, first, second).into_par_iter().for_each(|(gradient, value, first, second)| {
            vectorised!(simd => for start in starts(gradient.len()) {
                let gradient = load(simd, gradient, start) * self.scale;
                let mean = load(simd, first, start).mul_add(beta1, gradient * (1.0 - beta1));
                let square = load(simd, second, start).mul_add(beta2, gradient * gradient * (1.0 - beta2));
                let change = mean * (-rate * corrections[0]) / ((square * corrections[1]).sqrt() + ADAM_EPSILON);
                store(mean, first, start);
                store(square, second, start);
                store(load(simd, value, start).mul_add(retention, change), value, start);
            });
            gradient.fill(0.0);
        });
    }

    fn muon(&self, gradient: &mut [f32], value: &mut [f32], momentum: &mut [f32], rows: usize, cols: usize) {
        let mut ahead = Buffer::dirty(gradient.len());
        vectorised!(simd => for start in starts(gradient.len()) {
            let gradient = load(simd, gradient, start) * self.scale;
            let next = load(simd, momentum, start).mul_add(MUON_MOMENTUM, gradient);
            store(next, momentum, start);
            store(next.mul_add(MUON_MOMENTUM, gradient), &mut ahead, start);
        });
        gradient.fill(0.0);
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
        product(left, right, Target::set(value, cols).adding(true));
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
