//! Brings an operand's tile into shared memory.

use cubecl::prelude::*;

use super::kernel::{Plan, Tile, shared_address};
use super::layout::{Corner, locate};
use super::tiling::Engine;

/// Where a vector of a tile is kept.
#[cube]
fn place(
    at: usize,
    first_row: usize,
    rows_on: usize,
    col: usize,
    #[comptime] tile: Tile,
    #[comptime] plan: Plan,
) -> usize {
    let row = first_row + rows_on;
    at + tile.start
        + if comptime!(matches!(plan.tiling.engine, Engine::Warpgroups(_))) {
            // Panels of 128 bytes, in which each row's vectors are permuted. A unit's rows are multiples of 8 apart.
            (col / 8 * tile.rows + row) * 8 + ((col ^ first_row) & 7)
        } else {
            row * tile.pitch + col
        }
}

/// The tile starts at `first` of the operand's `side` and at `term` of its `terms`. Past the edges it gets zeros.
#[cube]
pub fn fetch<E: Float, V: Size, C: Size>(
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
    let (chunk, layout, vector) = comptime!((plan.tiling.chunk, tile.access.layout, tile.access.vector));
    let (across, down) = comptime!((tile.cols / chunk, plan.tiling.units * chunk / tile.cols));
    let (top, rows) =
        (if comptime!(tile.along) { first } else { term }, if comptime!(tile.along) { side } else { terms });
    let (left, cols) =
        (if comptime!(tile.along) { term } else { first }, if comptime!(tile.along) { terms } else { side });
    let (first_row, tile_col) = (UNIT_POS as usize / across, UNIT_POS as usize % across);
    let col = left + tile_col * chunk;

    if comptime!(vector == 1) || (comptime!(tile.ones) && col == cols) {
        for rows_on in range_stepped(0, tile.rows - first_row.min(tile.rows), down) {
            let (row, none) = (top + first_row + rows_on, Corner { row: 0, col: 0 });
            let mut values = Vector::<E, C>::zeroed();
            if comptime!(vector > 1) {
                values.insert(0usize, E::new(1.0f32));
            } else if row < rows && col <= cols {
                #[unroll]
                for lane in 0..chunk {
                    let (index, inside) = locate(start, batch, Corner { row, col: col + lane }, none, layout);
                    if inside & (col + lane < cols) {
                        values.insert(lane, source[index].extract(0usize));
                    } else if comptime!(tile.ones) && col + lane == cols {
                        values.insert(lane, E::new(1.0f32));
                    }
                }
            }
            stages[place(at, first_row, rows_on, tile_col, tile, plan)] = values;
        }
    } else if comptime!(vector > 1) && (comptime!(tile.rows >= down) || first_row < tile.rows) {
        let splits = comptime!(layout.splits_at(if tile.along { tile.cols / vector } else { tile.rows }, tile.along));
        let unrolled = comptime!(plan.tiling.unrolled);
        #[unroll(unrolled)]
        for round in 0..comptime!(tile.rows.div_ceil(down)) {
            let (tile_row, within) = (first_row + round * down, tile_col * chunk / vector);
            let row = top + tile_row;
            let (index, inside) = if comptime!(tile.along && splits) {
                locate(start, batch, Corner { row, col: within }, Corner { row: 0, col: left / vector }, layout)
            } else if comptime!(tile.along) {
                locate(start, batch, Corner { row, col: 0 }, Corner { row: 0, col: col / vector }, layout)
            } else if splits {
                locate(start, batch, Corner { row: tile_row, col: col / vector }, Corner { row: top, col: 0 }, layout)
            } else {
                locate(start, batch, Corner { row: 0, col: col / vector }, Corner { row, col: 0 }, layout)
            };
            let present = inside & (tile_row < rows - top) & (col < cols);
            copy(source, index, present, stages, place(at, first_row, round * down, tile_col, tile, plan), plan);
        }
    }
}

/// One vector, or zeros if it is not `present`.
#[cube]
fn copy<E: Float, V: Size, C: Size>(
    source: &[Vector<E, V>],
    index: usize,
    present: bool,
    stages: &mut [Vector<E, C>],
    place: usize,
    #[comptime] plan: Plan,
) {
    if comptime!(plan.tiling.asynchronous) {
        // A copy of no bytes writes zeros, and never looks at its source.
        let (from, bytes) = (source[index..].as_ptr(), select(present, 16u32, 0u32));
        let to = shared_address(&*stages) + 16 * place as u32;
        gpu_asm!(
            "cp.async.cg.shared.global [{}], [{}], 16, {};",
            in(_) to, mem_in(_) from, in(_) bytes, options(explicit_mem, writes_address_space shared)
        );
    } else {
        let mut values = Vector::<E, C>::zeroed();
        if present {
            values = Vector::cast_from(source[index]);
        }
        stages[place] = values;
    }
}
