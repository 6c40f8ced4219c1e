//! Products on any device's matrix units: each of four planes sums a quarter of the result, fragment by fragment.

use cubecl::cmma::{self, Matrix, MatrixIdent, MatrixLayout};
use cubecl::prelude::*;

use super::kernel::{Multiplier, Plan, RUN, Tile};
use super::tiling::Engine;

pub struct Fragments;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Quarter {
    m: usize,
    n: usize,
    k: usize,
    plane: usize,
    /// In fragments.
    down: usize,
    across: usize,
}

fn quarter(plan: Plan) -> Quarter {
    let Engine::Fragments([m, n, k], plane) = plan.tiling.engine else { unreachable!("the engine picks the kernel") };
    Quarter { m, n, k, plane, down: plan.tiling.height / 2 / m, across: plan.tiling.width / 2 / n }
}

#[cube]
fn fragment<E: Float, C: Size>(
    stages: &[Vector<E, C>],
    at: usize,
    line: usize,
    term: usize,
    #[comptime] role: MatrixIdent,
    #[comptime] tile: Tile,
    #[comptime] plan: Plan,
) -> Matrix<E> {
    let (shape, chunk) = comptime!((quarter(plan), plan.tiling.chunk));
    let order = comptime!(if tile.access.transposed { MatrixLayout::ColMajor } else { MatrixLayout::RowMajor });
    let corner =
        if comptime!(tile.along) { line * tile.pitch + term / chunk } else { term * tile.pitch + line / chunk };
    // SAFETY: it is loaded before it is used.
    let mut fragment = unsafe { Matrix::<E>::uninitialized(role, shape.m, shape.n, shape.k, order) };
    cmma::load(&mut fragment, &stages[at + tile.start + corner..], comptime!((tile.pitch * chunk) as u32));
    fragment
}

#[cube]
impl Multiplier for Fragments {
    type Sums = Sequence<Matrix<f32>>;

    fn zeros(#[comptime] plan: Plan) -> Sequence<Matrix<f32>> {
        let shape = comptime!(quarter(plan));
        let mut sums = Sequence::new();
        #[unroll]
        for _ in 0..comptime!(shape.down * shape.across) {
            sums.push(Matrix::<f32>::from_value(
                MatrixIdent::Accumulator,
                shape.m,
                shape.n,
                shape.k,
                MatrixLayout::Undefined,
                0.0,
            ));
        }
        sums
    }

    fn multiply<E: Float, C: Size>(
        sums: &mut Sequence<Matrix<f32>>,
        stages: &[Vector<E, C>],
        at: usize,
        #[comptime] plan: Plan,
    ) {
        let (shape, left_tile, right_tile) = comptime!((quarter(plan), plan.left_tile(), plan.right_tile()));
        let plane = UNIT_POS as usize / shape.plane;
        for step in 0..comptime!(plan.tiling.depth / shape.k) {
            let mut rights = Sequence::<Matrix<E>>::new();
            #[unroll]
            for col in 0..shape.across {
                let line = (plane % 2 * shape.across + col) * shape.n;
                rights.push(fragment(stages, at, line, step * shape.k, MatrixIdent::B, right_tile, plan));
            }
            #[unroll]
            for row in 0..shape.down {
                let line = (plane / 2 * shape.down + row) * shape.m;
                let left = fragment(stages, at, line, step * shape.k, MatrixIdent::A, left_tile, plan);
                #[unroll]
                for col in 0..shape.across {
                    let sum = &sums[comptime!(row * shape.across + col)];
                    cmma::execute(&left, &rights[col], sum, sum);
                }
            }
        }
    }

    fn wait() {}

    fn spill<T: CubePrimitive>(sums: &Sequence<Matrix<f32>>, tile: &mut [T], #[comptime] plan: Plan) {
        let (shape, pitch) = comptime!((quarter(plan), plan.result_pitch()));
        let plane = UNIT_POS as usize / shape.plane;
        #[unroll]
        for index in 0..comptime!(shape.down * shape.across) {
            let row = (plane / 2 * shape.down + index / shape.across) * shape.m;
            let col = (plane % 2 * shape.across + index % shape.across) * shape.n;
            cmma::store(
                &mut tile[row * pitch + col / RUN..],
                &sums[index],
                comptime!((pitch * RUN) as u32),
                MatrixLayout::RowMajor,
            );
        }
    }
}
