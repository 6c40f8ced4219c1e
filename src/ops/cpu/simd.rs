//! One vector type for every instruction set, which is picked at run time.

pub use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f32x16};

/// Floats in a vector, which is also a cache line.
pub const LANES: usize = 16;

/// One register with AVX-512, two with AVX2, four with NEON.
pub type Vector<S> = f32x16<S>;

/// Compiles `$body` for each instruction set and runs the best. What it calls must be `#[inline(always)]`.
macro_rules! vectorised {
    ($simd:ident => $body:expr) => {
        fearless_simd::dispatch!(fearless_simd::Level::new(), $simd => $body)
    };
}
pub(super) use vectorised;

/// Where each vector of a row of `len` values starts.
#[inline(always)]
pub fn starts(len: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(LANES)).map(|vector| vector * LANES)
}

#[inline(always)]
pub fn splat<S: Simd>(simd: S, value: f32) -> Vector<S> {
    Vector::splat(simd, value)
}

/// The vector at `start`, with zeros past the end of `row`.
#[inline(always)]
pub fn load<S: Simd>(simd: S, row: &[f32], start: usize) -> Vector<S> {
    match row.get(start..start + LANES) {
        Some(whole) => Vector::from_slice(simd, whole),
        None if row.len() == start + LANES / 2 => {
            f32x8::from_slice(simd, &row[start..]).combine(f32x8::splat(simd, 0.0))
        }
        None => Vector::load_array(simd, padded(&row[start..])),
    }
}

/// An offset past the end of any field, to which a few others can be added.
pub const OUTSIDE: usize = 1 << (usize::BITS - 3);

/// Like `load`, but `start` too may be past the end.
#[inline(always)]
pub fn load_or_zero<S: Simd>(simd: S, row: &[f32], start: usize) -> Vector<S> {
    match row.get(start..start + LANES) {
        Some(whole) => Vector::from_slice(simd, whole),
        None if start >= row.len() => splat(simd, 0.0),
        None => Vector::load_array(simd, padded(&row[start..])),
    }
}

/// `vector` plus the one at `start` of `addend`.
#[inline(always)]
pub fn plus<S: Simd>(simd: S, vector: Vector<S>, addend: Option<&[f32]>, start: usize) -> Vector<S> {
    if let Some(addend) = addend { vector + load(simd, addend, start) } else { vector }
}

/// Writes as much of `vector` at `start` as `row` has room for.
#[inline(always)]
pub fn store<S: Simd>(vector: Vector<S>, row: &mut [f32], start: usize) {
    let len = row.len();
    match row.get_mut(start..start + LANES) {
        Some(whole) => vector.store_slice(whole),
        None if len == start + LANES / 2 => vector.split().0.store_slice(&mut row[start..]),
        None => truncate(vector.to_array(), &mut row[start..]),
    }
}

#[inline(always)]
pub fn add_to<S: Simd>(simd: S, vector: Vector<S>, row: &mut [f32], start: usize) {
    store(load(simd, row, start) + vector, row, start);
}

#[cold]
fn padded(tail: &[f32]) -> [f32; LANES] {
    let mut lanes = [0.0; LANES];
    lanes[..tail.len()].copy_from_slice(tail);
    lanes
}

#[cold]
fn truncate(lanes: [f32; LANES], tail: &mut [f32]) {
    tail.copy_from_slice(&lanes[..tail.len()]);
}

/// `total += part`.
pub fn accumulate(total: &mut [f32], part: &[f32]) {
    vectorised!(simd => for start in starts(total.len()) {
        add_to(simd, load(simd, part, start), total, start);
    });
}

pub fn sum_of_squares(values: &[f32]) -> f32 {
    vectorised!(simd => {
        let mut sum = splat(simd, 0.0);
        for start in starts(values.len()) {
            let vector = load(simd, values, start);
            sum = vector.mul_add(vector, sum);
        }
        sum.reduce_sum()
    })
}

/// `e^x` to about 2e-7, with `x` held where the result stays far from overflow and subnormals.
#[inline(always)]
pub fn exp<S: Simd>(x: Vector<S>) -> Vector<S> {
    // Adding this leaves the rounded value, plus the exponent's bias, in the low bits.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    let x = x.max(-60.0).min(60.0);
    let shifted = x.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let rest = (shifted - ROUNDER).mul_add(-std::f32::consts::LN_2, x);
    let mut series = rest.mul_add(1.0 / 720.0, 1.0 / 120.0);
    for coefficient in [1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = series.mul_add(rest, coefficient);
    }
    series * Vector::from_bits(shifted.to_bits() << 23)
}
