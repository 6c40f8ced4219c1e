//! Exact f32 products: each unit sums a square of the result.

use cubecl::prelude::*;

use super::kernel::{Multiplier, Plan, RUN, Run, Tile};

pub struct Scalar;

/// A square of `RUN` lines by `RUN` terms, term after term.
#[cube]
fn square<E: Float, C: Size>(
    stages: &[Vector<E, C>],
    at: usize,
    lines: usize,
    terms: usize,
    #[comptime] tile: Tile,
) -> Array<f32> {
    let mut values = Array::<f32>::new(comptime!(RUN * RUN));
    let corner =
        if comptime!(tile.along) { lines * RUN * tile.pitch + terms } else { terms * RUN * tile.pitch + lines };
    #[unroll]
    for row in 0..RUN {
        let vector = stages[at + tile.start + corner + row * tile.pitch];
        #[unroll]
        for col in 0..RUN {
            values[comptime!(if tile.along { col * RUN + row } else { row * RUN + col })] =
                f32::cast_from(vector.extract(col));
        }
    }
    values
}

#[cube]
impl Multiplier for Scalar {
    type Sums = Array<f32>;

    fn zeros(#[comptime] _plan: Plan) -> Array<f32> {
        let mut sums = Array::<f32>::new(comptime!(RUN * RUN));
        #[unroll]
        for index in 0..RUN * RUN {
            sums[index] = 0.0;
        }
        sums
    }

    fn multiply<E: Float, C: Size>(sums: &mut Array<f32>, stages: &[Vector<E, C>], at: usize, #[comptime] plan: Plan) {
        let across = comptime!(plan.tiling.width / RUN);
        for terms in 0..comptime!(plan.tiling.depth / RUN) {
            let left = square(stages, at, UNIT_POS as usize / across, terms, comptime!(plan.left_tile()));
            let right = square(stages, at, UNIT_POS as usize % across, terms, comptime!(plan.right_tile()));
            #[unroll]
            for term in 0..RUN {
                #[unroll]
                for index in 0..RUN * RUN {
                    sums[index] += left[term * RUN + index / RUN] * right[term * RUN + index % RUN];
                }
            }
        }
    }

    fn wait() {}

    fn spill<T: CubePrimitive>(sums: &Array<f32>, tile: &mut [T], #[comptime] plan: Plan) {
        let (across, pitch) = comptime!((plan.tiling.width / RUN, plan.result_pitch()));
        #[unroll]
        for row in 0..RUN {
            let mut run = Run::zeroed();
            #[unroll]
            for col in 0..RUN {
                run.insert(col, sums[row * RUN + col]);
            }
            tile[(UNIT_POS as usize / across * RUN + row) * pitch + UNIT_POS as usize % across] = T::reinterpret(run);
        }
    }
}
