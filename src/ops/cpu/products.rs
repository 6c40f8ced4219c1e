//! The number format that a layer's matrix products round their factors to. Sums are always f32.
//!
//! Two bf16 values fit in the place of one f32, so a factor whose second half is paired with its first is a matrix
//! of half the depth, and takes the same kernel with another instruction.

use super::Buffer;
use super::matmul::{self, Matrix, MultiplyAdd, Panels, Target};
use super::simd::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Products {
    F32,
    Bf16,
}

impl Products {
    /// `target (+)= a · b`.
    pub fn multiply(self, a: Matrix, b: Panels, target: Target) {
        if self == Self::F32 {
            return matmul::multiply(a, b, target);
        }
        let ((rows, depth), half) = (a.shape(), a.shape().1.div_ceil(2));
        let right = pair(b.cols.div_ceil(LANES) * half, LANES, |line| {
            let row = |row: usize| if row < depth { b.row(line / half, row) } else { &[] };
            [row(line % half), row(line % half + half)]
        });
        let left = match a.is_transposed() {
            true => pair(half, rows, |col| [col, col + half].map(|col| if col < depth { a.line(col) } else { &[] })),
            false => pair(rows, half, |row| a.line(row).split_at(half).into()),
        };
        let left = match a.is_transposed() {
            true => Matrix::strided(&left, half, rows, rows.next_multiple_of(LANES)).transposed(),
            false => Matrix::strided(&left, rows, half, half.next_multiple_of(LANES)),
        };
        let right = Panels::packed(&right, b.cols);
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = fearless_simd::Level::new().as_avx512().filter(|_| is_x86_feature_detected!("avx512bf16")) {
            return simd.vectorize(
                #[inline(always)]
                || matmul::blocks::<_, native::Pairs>(simd, true, left, right, target),
            );
        }
        matmul::multiply_with::<Unpacked>(left, right, target);
    }

    /// The same for a right factor that is not in panels.
    pub fn product(self, a: Matrix, b: Matrix, target: Target) {
        matmul::with_panels(a, b, |b| self.multiply(a, b, target));
    }
}

/// `lines` rows of `len` pairs, each row in whole vectors. What `halves` gives may be short, and is then filled with zeros.
fn pair<'a>(lines: usize, len: usize, halves: impl Fn(usize) -> [&'a [f32]; 2]) -> Buffer {
    let mut pairs = Buffer::dirty(lines * len.next_multiple_of(LANES));
    vectorised!(simd => for (line, pairs) in pairs.chunks_exact_mut(len.next_multiple_of(LANES)).enumerate() {
        let [first, second] = halves(line);
        for start in starts(len) {
            // Half of the last kept bit, so that cutting the rest off rounds to the nearest.
            let high = load_or_zero(simd, first, start).to_bits() + 0x8000;
            let low = load_or_zero(simd, second, start).to_bits() + 0x8000;
            store(Vector::<_>::from_bits((high & 0xffff_0000) | (low >> 16)), pairs, start);
        }
    });
    pairs
}

/// What the instruction does, for processors without it.
struct Unpacked;

impl MultiplyAdd for Unpacked {
    #[inline(always)]
    fn apply<S: Simd>(a: Vector<S>, b: Vector<S>, sum: Vector<S>) -> Vector<S> {
        let (a, b, float) = (a.to_bits(), b.to_bits(), Vector::<S>::from_bits);
        float(a << 16).mul_add(float(b << 16), float(a & 0xffff_0000).mul_add(float(b & 0xffff_0000), sum))
    }
}

#[cfg(target_arch = "x86_64")]
mod native {
    use std::arch::asm;
    use std::arch::x86_64::__m512;

    use super::*;

    /// Only for a processor with AVX-512 BF16.
    pub struct Pairs;

    /// In assembly, since the intrinsic could not be inlined into code that is compiled for plain AVX-512.
    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn dot(a: __m512, b: __m512, mut sum: __m512) -> __m512 {
        // SAFETY: it touches only these registers, and the caller has the instruction.
        unsafe {
            asm!("vdpbf16ps {}, {}, {}", inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b, options(pure, nomem, nostack))
        };
        sum
    }

    impl MultiplyAdd for Pairs {
        #[inline(always)]
        fn apply<S: Simd>(a: Vector<S>, b: Vector<S>, sum: Vector<S>) -> Vector<S> {
            let register = bytemuck::cast::<[f32; LANES], __m512>;
            // SAFETY: the one use of this type is behind a test for the instruction.
            let result = unsafe { dot(register(a.to_array()), register(b.to_array()), register(sum.to_array())) };
            Vector::load_array(sum.simd, bytemuck::cast(result))
        }
    }
}
