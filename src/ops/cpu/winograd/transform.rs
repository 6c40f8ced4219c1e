//! The transforms of F(4, 3): `y = Aᵀ[(G w) ⊙ (Bᵀ x)]` along each axis.
//!
//! The interpolation points are 0, ±1/√2, ±√2 and ∞, which round several times less than 0, ±1, ±2.

use std::f32::consts::{FRAC_1_SQRT_2 as NEAR, SQRT_2 as FAR};

use crate::ops::cpu::Buffer;
use crate::ops::cpu::simd::*;

/// The Lagrange weights of the near and the far pair of points.
const NEAR_WEIGHT: f32 = -2.0 / 3.0;
const FAR_WEIGHT: f32 = 1.0 / 6.0;

/// A linear map along one axis.
pub trait Line<const IN: usize, const OUT: usize>: Copy + Sync {
    fn apply<S: Simd>(values: [Vector<S>; IN]) -> [Vector<S>; OUT];
}

/// `Bᵀ`.
#[derive(Clone, Copy)]
pub struct Input;
/// `Aᵀ`.
#[derive(Clone, Copy)]
pub struct Output;
/// `A`.
#[derive(Clone, Copy)]
pub struct OutputTransposed;
/// `G`.
#[derive(Clone, Copy)]
pub struct Weight;
/// `Gᵀ`.
#[derive(Clone, Copy)]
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

/// Up to 6 by 6 vectors.
type Square = [[[f32; LANES]; 6]; 6];

/// Applies a `Line` along each axis of a square or a cube. It owns the room between the passes,
/// because clearing that on the stack for every tile would cost a fifth of the time.
pub struct Transformer {
    cube: bool,
    scratch: Buffer,
}

impl Transformer {
    pub fn new(cube: bool) -> Self {
        Self { cube, scratch: Buffer::dirty(7 * 36 * LANES) }
    }

    /// Indices are in C order.
    #[inline(always)]
    pub fn apply<S: Simd, L: Line<IN, OUT>, const IN: usize, const OUT: usize>(
        &mut self,
        simd: S,
        _: L,
        read: impl Fn(usize) -> Vector<S>,
        mut write: impl FnMut(usize, Vector<S>),
    ) {
        let [between, planes @ ..] = bytemuck::cast_slice_mut::<f32, Square>(&mut self.scratch) else { return };
        if !self.cube {
            return square::<S, L, IN, OUT>(simd, between, read, write);
        }
        for (plane, values) in planes[..IN].iter_mut().enumerate() {
            square::<S, L, IN, OUT>(
                simd,
                between,
                #[inline(always)]
                |index| read(plane * IN * IN + index),
                #[inline(always)]
                |index, vector| vector.store_array(&mut values.as_flattened_mut()[index]),
            );
        }
        for index in 0..OUT * OUT {
            line::<S, L, IN, OUT>(
                simd,
                #[inline(always)]
                |plane| Vector::load_array_ref(simd, &planes[plane].as_flattened()[index]),
                #[inline(always)]
                |plane, vector| write(plane * OUT * OUT + index, vector),
            );
        }
    }
}

#[inline(always)]
fn square<S: Simd, L: Line<IN, OUT>, const IN: usize, const OUT: usize>(
    simd: S,
    between: &mut Square,
    read: impl Fn(usize) -> Vector<S>,
    mut write: impl FnMut(usize, Vector<S>),
) {
    for (row, between) in between[..IN].iter_mut().enumerate() {
        line::<S, L, IN, OUT>(
            simd,
            #[inline(always)]
            |col| read(row * IN + col),
            #[inline(always)]
            |col, vector| vector.store_array(&mut between[col]),
        );
    }
    let between = between.as_flattened();
    for col in 0..OUT {
        line::<S, L, IN, OUT>(
            simd,
            #[inline(always)]
            |row| Vector::load_array_ref(simd, &between[6 * row + col]),
            #[inline(always)]
            |row, vector| write(row * OUT + col, vector),
        );
    }
}

#[inline(always)]
fn line<S: Simd, L: Line<IN, OUT>, const IN: usize, const OUT: usize>(
    simd: S,
    read: impl Fn(usize) -> Vector<S>,
    mut write: impl FnMut(usize, Vector<S>),
) {
    let mut values = [splat(simd, 0.0); IN];
    for (index, value) in values.iter_mut().enumerate() {
        *value = read(index);
    }
    for (index, &value) in L::apply(values).iter().enumerate() {
        write(index, value);
    }
}
