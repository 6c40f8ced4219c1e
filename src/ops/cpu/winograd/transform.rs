//! The transforms of F(4, 3): `y = Aᵀ[(G w) ⊙ (Bᵀ x)]` along each axis.
//!
//! The interpolation points are 0, ±1/√2, ±√2 and ∞, which round several times less than 0, ±1, ±2.

use std::f32::consts::{FRAC_1_SQRT_2 as NEAR, SQRT_2 as FAR};

use crate::ops::cpu::simd::*;

/// The Lagrange weights of the near and the far pair of points.
const NEAR_WEIGHT: f32 = -2.0 / 3.0;
const FAR_WEIGHT: f32 = 1.0 / 6.0;

/// A linear map along one axis.
pub trait Line<const IN: usize, const OUT: usize> {
    fn apply<S: Simd>(values: [Vector<S>; IN]) -> [Vector<S>; OUT];
}

/// `Bᵀ`.
pub struct Input;
/// `Aᵀ`.
pub struct Output;
/// `A`.
pub struct OutputTransposed;
/// `G`.
pub struct Weight;
/// `Gᵀ`.
pub struct WeightTransposed;

impl Line<6, 6> for Input {
    #[inline(always)]
    fn apply<S: Simd>([x0, x1, x2, x3, x4, x5]: [Vector<S>; 6]) -> [Vector<S>; 6] {
        let (near_even, near_odd) = (x2.mul_add(-2.0, x4), x1.mul_add(-2.0, x3));
        let (far_even, far_odd) = (x2.mul_add(-0.5, x4), x1.mul_add(-0.5, x3));
        [
            x2.mul_add(-2.5, x0 + x4),
            near_odd.mul_add(NEAR, near_even),
            near_odd.mul_add(-NEAR, near_even),
            far_odd.mul_add(FAR, far_even),
            far_odd.mul_add(-FAR, far_even),
            x3.mul_add(-2.5, x1 + x5),
        ]
    }
}

impl Line<6, 4> for Output {
    #[inline(always)]
    fn apply<S: Simd>([m0, m1, m2, m3, m4, m5]: [Vector<S>; 6]) -> [Vector<S>; 4] {
        let (near_even, near_odd, far_even, far_odd) = (m1 + m2, (m1 - m2) * NEAR, m3 + m4, (m3 - m4) * FAR);
        [
            m0 + near_even + far_even,
            near_odd + far_odd,
            near_even.mul_add(0.5, far_even + far_even),
            near_odd.mul_add(0.5, far_odd.mul_add(2.0, m5)),
        ]
    }
}

impl Line<4, 6> for OutputTransposed {
    #[inline(always)]
    fn apply<S: Simd>([y0, y1, y2, y3]: [Vector<S>; 4]) -> [Vector<S>; 6] {
        let (near_even, near_odd) = (y2.mul_add(0.5, y0), y3.mul_add(0.5, y1) * NEAR);
        let (far_even, far_odd) = (y2.mul_add(2.0, y0), y3.mul_add(2.0, y1) * FAR);
        [y0, near_even + near_odd, near_even - near_odd, far_even + far_odd, far_even - far_odd, y3]
    }
}

impl Line<3, 6> for Weight {
    #[inline(always)]
    fn apply<S: Simd>([w0, w1, w2]: [Vector<S>; 3]) -> [Vector<S>; 6] {
        let (near_even, near_odd) = (w2.mul_add(0.5, w0) * NEAR_WEIGHT, w1 * (NEAR * NEAR_WEIGHT));
        let (far_even, far_odd) = (w2.mul_add(2.0, w0) * FAR_WEIGHT, w1 * (FAR * FAR_WEIGHT));
        [w0, near_even + near_odd, near_even - near_odd, far_even + far_odd, far_even - far_odd, w2]
    }
}

impl Line<6, 3> for WeightTransposed {
    #[inline(always)]
    fn apply<S: Simd>([u0, u1, u2, u3, u4, u5]: [Vector<S>; 6]) -> [Vector<S>; 3] {
        let (near_even, far_even) = ((u1 + u2) * NEAR_WEIGHT, (u3 + u4) * FAR_WEIGHT);
        [
            u0 + near_even + far_even,
            (u1 - u2).mul_add(NEAR * NEAR_WEIGHT, (u3 - u4) * (FAR * FAR_WEIGHT)),
            near_even.mul_add(0.5, far_even.mul_add(2.0, u5)),
        ]
    }
}

/// Applies `L` along each axis of a square, or of a cube if `deep`. Indices are in C order.
#[inline(always)]
pub fn transform<S: Simd, L: Line<IN, OUT>, const IN: usize, const OUT: usize>(
    simd: S,
    _: L,
    deep: bool,
    read: impl Fn(usize) -> Vector<S>,
    mut write: impl FnMut(usize, Vector<S>),
) {
    if !deep {
        return square::<S, L, IN, OUT>(simd, read, write);
    }
    let mut pillars = [[[splat(simd, 0.0); IN]; OUT]; OUT];
    for plane in 0..IN {
        square::<S, L, IN, OUT>(
            simd,
            #[inline(always)]
            |index| read(plane * IN * IN + index),
            #[inline(always)]
            |index, vector| pillars.as_flattened_mut()[index][plane] = vector,
        );
    }
    for (index, &pillar) in pillars.as_flattened().iter().enumerate() {
        for (plane, &vector) in L::apply(pillar).iter().enumerate() {
            write(plane * OUT * OUT + index, vector);
        }
    }
}

#[inline(always)]
fn square<S: Simd, L: Line<IN, OUT>, const IN: usize, const OUT: usize>(
    simd: S,
    read: impl Fn(usize) -> Vector<S>,
    mut write: impl FnMut(usize, Vector<S>),
) {
    let mut columns = [[splat(simd, 0.0); IN]; OUT];
    for row in 0..IN {
        let mut line = [splat(simd, 0.0); IN];
        for (col, vector) in line.iter_mut().enumerate() {
            *vector = read(row * IN + col);
        }
        for (column, &vector) in columns.iter_mut().zip(&L::apply(line)) {
            column[row] = vector;
        }
    }
    for (col, &column) in columns.iter().enumerate() {
        for (row, &vector) in L::apply(column).iter().enumerate() {
            write(row * OUT + col, vector);
        }
    }
}
