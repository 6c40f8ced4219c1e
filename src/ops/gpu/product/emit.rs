//! Stores the result's tile, with what is folded into the product.

use cubecl::prelude::*;

use super::super::activation::evaluate_all;
use super::kernel::{Plan, RUN, Run, Sizes};
use super::layout::{Corner, locate};
use crate::ops::Activation;

/// What meets each entry of the result, after the bias.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Partner {
    None,
    /// Added.
    Addend,
    /// What the result's buffer held, added.
    Earlier,
    /// An activation's slope at the other buffer's entry, multiplied.
    Slope(Activation),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Finish {
    pub biased: bool,
    pub partner: Partner,
    /// Of a second copy of the result.
    pub activation: Option<Activation>,
}

#[cube]
pub fn emit<T: CubePrimitive, O: Float, N: Size>(
    tile: &[T],
    bias: &[f32],
    other: &[Vector<O, N>],
    result: &mut [Vector<O, N>],
    activated: &mut [Vector<O, N>],
    matrix: usize,
    top: usize,
    rows: usize,
    first_col: usize,
    sizes: &Sizes,
    #[comptime] plan: Plan,
) {
    let (vector, layout, pitch) = comptime!((plan.result.vector, plan.result.layout, plan.result_pitch()));
    let (across, down) = comptime!((plan.tiling.width / RUN, plan.tiling.units * RUN / plan.tiling.width));
    let (rounds, pieces, partner) = comptime!((plan.tiling.height / down, RUN / vector, plan.finish.partner));
    let (tile_row, tile_col) = (UNIT_POS as usize / across, UNIT_POS as usize % across);
    let (col, none) = (first_col + tile_col * RUN, Corner { row: 0, col: 0 });
    let mut offsets = Run::zeroed();
    if comptime!(plan.finish.biased) {
        #[unroll]
        for lane in 0..RUN {
            offsets.insert(lane, bias[sizes.bias_start + (col + lane).min(sizes.n - 1)]);
        }
    }
    sync_cube();
    // A group's loads come before its stores, so that they are under way together.
    let group = comptime!(if plan.tiling.unrolled && pieces == 1 { rounds.min(16) } else { 1 });
    for first in range_stepped(0, rounds, group) {
        let mut partners = Array::<Vector<O, N>>::new(comptime!(group * pieces));
        if comptime!(partner != Partner::None) {
            #[unroll]
            for item in 0..group * pieces {
                let (row, col) = (top + tile_row + (first + item / pieces) * down, col + item % pieces);
                let (index, inside) =
                    locate(sizes.result_start, matrix, Corner { row, col: col / vector }, none, layout);
                let at = select(inside & (row < rows) & (col < sizes.n), index, 0);
                partners[item] = if comptime!(partner == Partner::Earlier) { result[at] } else { other[at] };
            }
        }
        #[unroll]
        for item in 0..group * pieces {
            let (row, col) = (tile_row + (first + item / pieces) * down, col + item % pieces);
            let run = Run::reinterpret(tile[row * pitch + tile_col]) + offsets;
            let mut values = Vector::<f32, N>::zeroed();
            #[unroll]
            for lane in 0..vector {
                values.insert(lane, run.extract(comptime!(item % pieces + lane)));
            }
            match partner {
                Partner::None => {}
                Partner::Slope(activation) => {
                    values *= evaluate_all(Vector::<f32, N>::cast_from(partners[item]), activation, true)
                }
                _ => values += Vector::cast_from(partners[item]),
            }
            let (index, inside) =
                locate(sizes.result_start, matrix, Corner { row: top + row, col: col / vector }, none, layout);
            if inside & (top + row < rows) & (col < sizes.n) {
                result[index] = Vector::cast_from(values);
                if comptime!(plan.finish.activation.is_some()) {
                    activated[index] =
                        Vector::cast_from(evaluate_all(values, comptime!(plan.finish.activation.unwrap()), false));
                }
            }
        }
    }
}
