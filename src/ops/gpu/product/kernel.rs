//! The product's kernel: tiles of the operands stream through shared memory, and the result's tile leaves through it.

use cubecl::prelude::*;

use super::layout::{Layout, locate};
use super::tiling::{Engine, RESULT_PADDING, Tiling};

/// Columns of the result that a unit stores at a time.
pub const RUN: usize = 4;
pub type Run = Vector<f32, Const<RUN>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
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
    pub biased: bool,
    pub added: bool,
    pub accumulate: bool,
    pub cached: bool,
    pub fence: bool,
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
    ones: bool,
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
    n: usize,
    k: usize,
    batches: usize,
    parts: usize,
    /// In each part.
    steps: usize,
    left_start: usize,
    right_start: usize,
    bias_start: usize,
    result_start: usize,
}

#[cube(launch_unchecked)]
pub fn product<M: Multiplier, E: Float, O: Float, C: Size, L: Size, R: Size, N: Size>(
    left: &[Vector<E, L>],
    right: &[Vector<E, R>],
    bias: &[f32],
    addend: &[Vector<O, N>],
    result: &mut [Vector<O, N>],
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
            fetch(right, sizes.right_start, batch, first_col, sizes.n, term, sizes.k, &mut stages, at, right_tile, plan);
        }
        if comptime!(tiling.asynchronous) {
            gpu_asm!("cp.async.commit_group;");
        }
        M::wait();
    }
    if comptime!(tiling.reuses_stages()) {
        sync_cube();
        M::spill::<Vector<E, C>>(&sums, &mut stages, plan);
        emit(&stages, bias, addend, result, matrix, top, rows, first_col, sizes, plan);
    } else {
        let mut tile = Shared::<[Run]>::new_aligned_slice(result_len, 32usize);
        M::spill::<Run>(&sums, &mut tile, plan);
        emit(&tile, bias, addend, result, matrix, top, rows, first_col, sizes, plan);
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
    if comptime!(matches!(plan.tiling.engine, Engine::Warpgroups(_)) && plan.fence) {
        gpu_asm!("fence.proxy.async.shared::cta;");
    }
    sync_cube();
}

/// Copies an operand's tile, which starts at `first` of its `side` and at `term` of the `terms`, with zeros past the edges.
#[cube]
fn fetch<E: Float, V: Size, C: Size>(
    source: &[Vector<E, V>],
    start: usize,
    batch: usize,
    first: usize,
    side: usize,
    term: usize,
    terms: usize,
    stages: &mut [Vector<E, C>],
    at: usize,
    #[comptime] tile: Tile,
    #[comptime] plan: Plan,
) {
    let (chunk, layout, units) = comptime!((plan.tiling.chunk, tile.access.layout, plan.tiling.units));
    let (across, down) = comptime!((tile.cols / chunk, units * chunk / tile.cols));
    let (top, rows) = (if comptime!(tile.along) { first } else { term }, if comptime!(tile.along) { side } else { terms });
    let (left, cols) = (if comptime!(tile.along) { term } else { first }, if comptime!(tile.along) { terms } else { side });
    let unrolled = comptime!(plan.tiling.unrolled && tile.access.vector > 1);
    let tile_col = UNIT_POS as usize % across;
    let col = left + tile_col * chunk;
    #[unroll(unrolled)]
    for round in 0..comptime!(tile.rows.div_ceil(down)) {
        let tile_row = UNIT_POS as usize / across + round * down;
        let row = top + tile_row;
        let place = at + tile.start + if comptime!(matches!(plan.tiling.engine, Engine::Warpgroups(_))) {
            // Panels of 128 bytes, in which each row's vectors are permuted.
            (tile_col / 8 * tile.rows + tile_row) * 8 + ((tile_col ^ tile_row) & 7)
        } else {
            tile_row * tile.pitch + tile_col
        };
        if comptime!(tile.rows.is_multiple_of(down)) || tile_row < tile.rows {
            let mut values = Vector::<E, C>::zeroed();
            if comptime!(tile.access.vector == 1) {
                if row < rows && col <= cols {
                    #[unroll]
                    for lane in 0..chunk {
                        let (index, inside) = locate(start, batch, row, col + lane, layout);
                        if inside & (col + lane < cols) {
                            values.insert(lane, source[index].extract(0usize));
                        } else if comptime!(tile.ones) && col + lane == cols {
                            values.insert(lane, E::new(1.0f32));
                        }
                    }
                }
                stages[place] = values;
            } else if comptime!(tile.ones) && col == cols {
                values.insert(0usize, E::new(1.0f32));
                stages[place] = values;
            } else {
                let (index, inside) = locate(start, batch, row, col, layout);
                let present = inside & (row < rows) & (col < cols);
                if comptime!(plan.tiling.asynchronous) {
                    // Taps overlap, so a field's cells are worth keeping in the nearest cache.
                    let cache = comptime!(if matches!(layout, Layout::Cells(..)) && plan.cached { "ca" } else { "cg" });
                    let from = source[select(present, index / chunk, 0)..].as_ptr();
                    let (to, bytes) = (shared_address(&*stages) + 16 * place as u32, select(present, 16u32, 0u32));
                    gpu_asm!(
                        "cp.async.{cache}.shared.global [{}], [{}], 16, {};",
                        in(_) to, mem_in(_) from, in(_) bytes, options(explicit_mem, writes_address_space shared)
                    );
                } else {
                    if present {
                        values = Vector::cast_from(source[index / chunk]);
                    }
                    stages[place] = values;
                }
            }
        }
    }
}

/// Stores the result's tile with what is added to it.
#[cube]
fn emit<T: CubePrimitive, O: Float, N: Size>(
    tile: &[T],
    bias: &[f32],
    addend: &[Vector<O, N>],
    result: &mut [Vector<O, N>],
    matrix: usize,
    top: usize,
    rows: usize,
    first_col: usize,
    sizes: &Sizes,
    #[comptime] plan: Plan,
) {
    let (vector, layout, pitch) = comptime!((plan.result.vector, plan.result.layout, plan.result_pitch()));
    let (across, down) = comptime!((plan.tiling.width / RUN, plan.tiling.units * RUN / plan.tiling.width));
    let (rounds, pieces) = comptime!((plan.tiling.height / down, RUN / vector));
    let (tile_row, tile_col) = (UNIT_POS as usize / across, UNIT_POS as usize % across);
    let col = first_col + tile_col * RUN;

    // All loads come first, so that they are under way together.
    let mut offsets = Run::zeroed();
    if comptime!(plan.biased) {
        #[unroll]
        for lane in 0..RUN {
            offsets.insert(lane, bias[sizes.bias_start + (col + lane).min(sizes.n - 1)]);
        }
    }
    let unrolled = comptime!(plan.tiling.unrolled && pieces == 1);
    let mut earlier = Array::<Vector<O, N>>::new(comptime!(if unrolled { rounds } else { 1 }));
    if comptime!(unrolled && (plan.added || plan.accumulate)) {
        #[unroll]
        for round in 0..rounds {
            let row = top + tile_row + round * down;
            let (index, inside) = locate(sizes.result_start, matrix, row, col, layout);
            let at = select(inside & (row < rows) & (col < sizes.n), index / vector, 0);
            earlier[round] = if comptime!(plan.added) { addend[at] } else { result[at] };
        }
    }
    sync_cube();
    #[unroll(unrolled)]
    for round in 0..rounds {
        let row = top + tile_row + round * down;
        let run = Run::reinterpret(tile[(tile_row + round * down) * pitch + tile_col]) + offsets;
        #[unroll]
        for piece in 0..pieces {
            let mut values = Vector::<f32, N>::zeroed();
            #[unroll]
            for lane in 0..vector {
                values.insert(lane, run.extract(comptime!(piece + lane)));
            }
            let (index, inside) = locate(sizes.result_start, matrix, row, col + piece, layout);
            if inside & (row < rows) & (col + piece < sizes.n) {
                if comptime!(unrolled && (plan.added || plan.accumulate)) {
                    values += Vector::cast_from(earlier[round]);
                } else if comptime!(plan.added) {
                    values += Vector::cast_from(addend[index / vector]);
                } else if comptime!(plan.accumulate) {
                    values += Vector::cast_from(result[index / vector]);
                }
                result[index / vector] = Vector::cast_from(values);
            }
        }
    }
}
