//! The product's kernel: tiles of the operands stream through shared memory, and the result's tile leaves through it.

use cubecl::prelude::*;

use super::emit::{Finish, emit};
use super::fetch::fetch;
use super::layout::Layout;
use super::tiling::{Engine, RESULT_PADDING, Tiling};

/// Columns of the result that a unit stores at a time.
pub const RUN: usize = 4;
pub type Run = Vector<f32, Const<RUN>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// In vectors.
    pub layout: Layout,
    pub transposed: bool,
    /// Values to a load or store.
    pub vector: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Plan {
    pub tiling: Tiling,
    pub left: Access,
    pub right: Access,
    pub result: Access,
    /// Stages that get memory: a short sum does not reach them all.
    pub slots: usize,
    pub ones: bool,

    pub finish: Finish,
}

/// An operand's tile in shared memory, which keeps the orientation that it has in its buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tile {
    pub access: Access,
    /// Whether the sum runs along its rows, and not down its columns.
    pub along: bool,
    pub rows: usize,
    pub cols: usize,
    /// In vectors.
    pub start: usize,
    pub pitch: usize,
    pub ones: bool,
}

impl Plan {
    fn tile(&self, access: Access, along: bool, side: usize, start: usize, ones: bool) -> Tile {
        let (rows, cols) = if along { (side, self.tiling.depth) } else { (self.tiling.depth, side) };
        Tile { access, along, rows, cols, start, pitch: self.tiling.pitch(cols), ones }
    }

    pub fn left_tile(&self) -> Tile {
        self.tile(self.left, !self.left.transposed, self.tiling.height, 0, self.ones)
    }

    pub fn right_tile(&self) -> Tile {
        self.tile(self.right, self.right.transposed, self.tiling.width, self.left_tile().end(), false)
    }

    /// Runs from one row of the result's tile to the next.
    pub fn result_pitch(&self) -> usize {
        (self.tiling.width + RESULT_PADDING) / RUN
    }
}

impl Tile {
    fn end(&self) -> usize {
        self.start + self.rows * self.pitch
    }
}

/// What multiplies tiles that are in shared memory.
#[cube]
pub trait Multiplier: Send + Sync + 'static {
    type Sums: CubeType;

    fn zeros(#[comptime] plan: Plan) -> Self::Sums;

    /// Starts to add the product of the tiles of the stage at `at`.
    fn multiply<E: Float, C: Size>(sums: &mut Self::Sums, stages: &[Vector<E, C>], at: usize, #[comptime] plan: Plan);

    /// Waits until that is done.
    fn wait();

    /// `T` is a `Run`, or as large as one.
    fn spill<T: CubePrimitive>(sums: &Self::Sums, tile: &mut [T], #[comptime] plan: Plan);
}

#[derive(CubeType, CubeLaunch)]
pub struct Sizes {
    m: usize,
    pub n: usize,
    k: usize,
    batches: usize,
    parts: usize,
    /// In each part.
    steps: usize,
    /// In vectors, but for the bias's.
    left_start: usize,
    right_start: usize,
    pub bias_start: usize,
    pub result_start: usize,
}

#[cube(launch_unchecked)]
pub fn product<M: Multiplier, E: Float, O: Float, C: Size, L: Size, R: Size, N: Size>(
    left: &[Vector<E, L>],
    right: &[Vector<E, R>],
    bias: &[f32],
    addend: &[Vector<O, N>],
    result: &mut [Vector<O, N>],
    activated: &mut [Vector<O, N>],
    sizes: &Sizes,
    #[comptime] plan: Plan,
    #[define(E, O)] _elements: [ElemType; 2],
) {
    let (tiling, left_tile, right_tile) = comptime!((plan.tiling, plan.left_tile(), plan.right_tile()));
    let (stage_len, ahead) = comptime!((right_tile.end(), tiling.stages - 1));
    let rows = sizes.m + comptime!(usize::from(plan.ones));
    let (down, across) = (rows.div_ceil(tiling.height), sizes.n.div_ceil(tiling.width));
    let matrix = CUBE_POS / (down * across);
    if matrix >= sizes.batches * sizes.parts {
        terminate!();
    }
    let (top, first_col) = (CUBE_POS / across % down * tiling.height, CUBE_POS % across * tiling.width);
    let (batch, first_term) = (matrix % sizes.batches, matrix / sizes.batches * sizes.steps * tiling.depth);
    let steps = (sizes.k - first_term).div_ceil(tiling.depth).min(sizes.steps);

    let result_len = comptime!(tiling.height * plan.result_pitch());
    let shared_len = comptime!((plan.slots * stage_len).max(if tiling.reuses_stages() { result_len } else { 0 }));
    // Hopper's swizzle repeats every 1024 bytes.
    let mut stages = Shared::<[Vector<E, C>]>::new_aligned_slice(shared_len, 1024usize);
    let mut sums = M::zeros(plan);
    // Each turn multiplies the tiles that were asked for `ahead` turns before.
    for turn in 0..steps + ahead {
        if turn >= ahead {
            await_copies(plan);
            M::multiply::<E, C>(&mut sums, &stages, (turn - ahead) % tiling.stages * stage_len, plan);
        }
        if turn < steps {
            let (at, term) = (turn % tiling.stages * stage_len, first_term + turn * tiling.depth);
            fetch(left, sizes.left_start, batch, top, sizes.m, term, sizes.k, &mut stages, at, left_tile, plan);
            fetch(
                right,
                sizes.right_start,
                batch,
                first_col,
                sizes.n,
                term,
                sizes.k,
                &mut stages,
                at,
                right_tile,
                plan,
            );
        }
        if comptime!(tiling.asynchronous) {
            gpu_asm!("cp.async.commit_group;");
        }
        M::wait();
    }
    if comptime!(tiling.reuses_stages()) {
        sync_cube();
        M::spill::<Vector<E, C>>(&sums, &mut stages, plan);
        emit(&stages, bias, addend, result, activated, matrix, top, rows, first_col, sizes, plan);
    } else {
        let mut tile = Shared::<[Run]>::new_aligned_slice(result_len, 32usize);
        M::spill::<Run>(&sums, &mut tile, plan);
        emit(&tile, bias, addend, result, activated, matrix, top, rows, first_col, sizes, plan);
    }
}

/// Where shared memory starts, as CUDA's own instructions count.
#[cube]
pub fn shared_address<T: CubePrimitive>(memory: &[T]) -> u32 {
    let pointer = memory.as_ptr();
    let address: u32;
    gpu_asm!(
        "{{ .reg .u64 wide; cvta.to.shared.u64 wide, {1}; cvt.u32.u64 {0}, wide; }}",
        out(_) address, in(_) pointer, options(pure, nomem)
    );
    address
}

/// Waits for the oldest stage, and for every unit to be done with the one before it.
#[cube]
fn await_copies(#[comptime] plan: Plan) {
    let pending = comptime!(plan.tiling.stages - 2);
    if comptime!(plan.tiling.asynchronous) {
        gpu_asm!("cp.async.wait_group {pending};");
    }
    if comptime!(matches!(plan.tiling.engine, Engine::Warpgroups(_))) {
        // Hopper's matrix units are sure to see what a unit wrote only after this.
        gpu_asm!("fence.proxy.async.shared::cta;");
    }
    sync_cube();
}
