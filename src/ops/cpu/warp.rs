//! The warp. A head's values are one half vector.

use fearless_simd::f32x8;
use rayon::prelude::*;

use super::kernel::{Kernel, Operands, Totals, Wanted};
use super::simd::*;
use super::{Buffer, task_len};
use crate::ops::warp::{HEAD, Heads, REACH};

#[derive(Debug)]
pub struct Warp(pub Heads);

/// The places in one sample, on a grid of `D` axes whose cells have `C` corners.
struct Stencil<const D: usize, const C: usize> {
    /// Of the cell that is read at each place along each axis.
    offsets: [Vec<usize>; D],
    extent: [usize; D],
    heads: usize,
    width: usize,
}

impl<const D: usize, const C: usize> Stencil<D, C> {
    fn new(heads: &Heads) -> Self {
        let stride = |axis: usize| heads.shape[5 - D + axis..].iter().product::<usize>();
        Self {
            offsets: std::array::from_fn(|axis| {
                heads.cells_along(axis).iter().map(|cell| cell * stride(axis)).collect()
            }),
            extent: std::array::from_fn(|axis| heads.shape[4 - D + axis]),
            heads: heads.count(),
            width: heads.shape[4],
        }
    }

    /// The position of a line's first cell.
    #[inline(always)]
    fn start_of(&self, mut line: usize) -> [usize; D] {
        let mut position = [0; D];
        for axis in (0..D - 1).rev() {
            (position[axis], line) = (line % self.extent[axis], line / self.extent[axis]);
        }
        position
    }

    /// Where a head's displacement lies in its cell.
    #[inline(always)]
    fn displacement(&self, head: usize) -> usize {
        HEAD * self.heads + D * head
    }

    /// The offsets of the corners round a displaced point, and how far it is between them. Axis `a` is bit `a`.
    #[inline(always)]
    fn corners(&self, position: [usize; D], displacement: &[f32], head: usize) -> ([usize; C], [f32; D]) {
        let (mut corners, mut shares) = ([HEAD * head; C], [0.0; D]);
        for axis in 0..D {
            let moved = displacement[axis].clamp(-(REACH as f32), REACH as f32);
            let whole = moved.floor();
            // A NaN reads the cell itself, and spoils the result through its share.
            let place = position[axis] + usize::from((whole + REACH as f32) as u8);
            let pair = &self.offsets[axis][place..place + 2];
            shares[axis] = moved - whole;
            for (corner, offset) in corners.iter_mut().enumerate() {
                *offset += pair[corner >> axis & 1];
            }
        }
        (corners, shares)
    }

    fn forward(&self, input: &[f32], output: &mut [f32]) {
        let (len, cells) = (self.extent[D - 1], self.extent.iter().product::<usize>());
        let (line_len, lines) = (len * HEAD * self.heads, cells / len);
        let task = task_len(line_len);
        output.par_chunks_mut(task).enumerate().for_each(|(index, output)| {
            vectorised!(simd => for (line, output) in (index * task / line_len..).zip(output.chunks_exact_mut(line_len)) {
                let (x, mut position) = (&input[line / lines * cells * self.width..], self.start_of(line % lines));
                let own = input[line * len * self.width..].chunks_exact(self.width);
                for (own, y) in own.zip(output.chunks_exact_mut(HEAD * self.heads)) {
                    for (head, y) in y.chunks_exact_mut(HEAD).enumerate() {
                        let (corners, shares) = self.corners(position, &own[self.displacement(head)..][..D], head);
                        let mut values = gather(simd, x, corners);
                        for axis in (0..D).rev() {
                            for low in 0..1 << axis {
                                values[low] = (values[low + (1 << axis)] - values[low]).mul_add(shares[axis], values[low]);
                            }
                        }
                        values[0].store_slice(y);
                    }
                    position[D - 1] += 1;
                }
            });
        });
    }

    fn backward(&self, input: &[f32], grad: &[f32], earlier: Option<&[f32]>, input_grad: &mut [f32]) {
        let (len, cells) = (self.extent[D - 1], self.extent.iter().product::<usize>());
        let samples = (
            input_grad.par_chunks_mut(cells * self.width),
            input.par_chunks(cells * self.width),
            grad.par_chunks(cells * HEAD * self.heads),
        );
        samples.into_par_iter().enumerate().for_each(|(sample, (dx, x, dy))| {
            match earlier {
                Some(earlier) => dx.copy_from_slice(&earlier[sample * x.len()..][..x.len()]),
                None => dx.fill(0.0),
            }
            vectorised!(simd => for (line, dy) in dy.chunks_exact(len * HEAD * self.heads).enumerate() {
                let mut position = self.start_of(line);
                for (cell, dy) in (line * len..).zip(dy.chunks_exact(HEAD * self.heads)) {
                    for (head, dy) in dy.chunks_exact(HEAD).enumerate() {
                        let own = cell * self.width + self.displacement(head);
                        let (corners, shares) = self.corners(position, &x[own..][..D], head);
                        // Interpolating goes from the last axis to the first and keeps the differences. Its
                        // gradient spreads from the first to the last.
                        let (mut values, mut grads) = (gather(simd, x, corners), [f32x8::from_slice(simd, dy); C]);
                        for axis in (0..D).rev() {
                            for low in 0..1 << axis {
                                values[low + (1 << axis)] -= values[low];
                                values[low] = values[low + (1 << axis)].mul_add(shares[axis], values[low]);
                            }
                        }
                        for axis in 0..D {
                            let mut slope = f32x8::splat(simd, 0.0);
                            for low in 0..1 << axis {
                                let high = low + (1 << axis);
                                (slope, grads[high]) = (grads[low].mul_add(values[high], slope), grads[low] * shares[axis]);
                                grads[low] -= grads[high];
                            }
                            dx[own + axis] += if x[own + axis].abs() < REACH as f32 { slope.reduce_sum() } else { 0.0 };
                        }
                        for (corner, grad) in corners.into_iter().zip(grads) {
                            let total = &mut dx[corner..corner + HEAD];
                            (f32x8::from_slice(simd, total) + grad).store_slice(total);
                        }
                    }
                    position[D - 1] += 1;
                }
            });
        });
    }
}

#[inline(always)]
fn gather<S: Simd, const C: usize>(simd: S, x: &[f32], corners: [usize; C]) -> [f32x8<S>; C] {
    let mut values = [f32x8::splat(simd, 0.0); C];
    for (value, corner) in values.iter_mut().zip(corners) {
        *value = f32x8::from_slice(simd, &x[corner..corner + HEAD]);
    }
    values
}

impl Kernel for Warp {
    type Saved = ();

    fn output_shape(&self) -> [usize; 5] {
        self.0.output_shape()
    }

    fn forward(&self, Operands { input, .. }: Operands, _: Option<&[f32]>) -> (Buffer, ()) {
        let mut output = Buffer::dirty(self.output_shape().iter().product());
        match self.0.boundary.len() {
            2 => Stencil::<2, 4>::new(&self.0).forward(input, &mut output),
            _ => Stencil::<3, 8>::new(&self.0).forward(input, &mut output),
        }
        (output, ())
    }

    fn backward(
        &self,
        Operands { input, .. }: Operands,
        (): &(),
        grad: &[f32],
        _: Totals,
        wanted: Wanted,
    ) -> Option<Buffer> {
        let mut input_grad = Buffer::dirty(input.len());
        match self.0.boundary.len() {
            2 => Stencil::<2, 4>::new(&self.0).backward(input, grad, wanted.earlier(), &mut input_grad),
            _ => Stencil::<3, 8>::new(&self.0).backward(input, grad, wanted.earlier(), &mut input_grad),
        }
        Some(input_grad)
    }
}
