//! Products by Hopper's `wgmma`, which CubeCL does not wrap. Each 128 units sum bands of 64 rows.
//!
//! The instruction runs in the background on registers that must not move meanwhile, so the sums are PTX
//! registers of the whole kernel, named `sum0` and on, which the C++ compiler never sees.

use cubecl::prelude::*;

use super::kernel::{Multiplier, Plan, RUN, Tile, shared_address};
use super::tiling::Engine;

pub struct Warpgroups;

const GROUP: usize = 128;
const BAND: usize = 64;
/// Terms that one instruction sums.
const TERMS: usize = 16;
/// In vectors of 16 bytes: eight rows of a panel, and a band of a tile in either orientation.
const EIGHT_ROWS: usize = 64;
const BAND_LEN: usize = 512;
/// A descriptor without its address: the distance between panels and between groups of rows, and the 128-byte swizzle.
const DESCRIPTOR: u64 = (BAND_LEN as u64) << 16 | (EIGHT_ROWS as u64) << 32 | 1 << 62;

fn bands(plan: Plan) -> usize {
    plan.tiling.height / BAND / (plan.tiling.units / GROUP)
}

/// Each unit's share of a band.
fn registers(plan: Plan) -> usize {
    BAND * plan.tiling.width / GROUP
}

fn declaration(plan: Plan) -> String {
    let count = bands(plan) * registers(plan);
    (0..count)
        .fold(format!(".reg .f32 sum<{count}>;"), |text, index| text + &format!(" mov.f32 sum{index}, 0f00000000;"))
}

/// Up to its descriptors.
fn instruction(plan: Plan, band: usize) -> String {
    let Engine::Warpgroups(format) = plan.tiling.engine else { unreachable!("the engine picks the kernel") };
    let sums: Vec<_> = (0..registers(plan)).map(|index| format!("sum{}", band * registers(plan) + index)).collect();
    format!("wgmma.mma_async.sync.aligned.m64n{}k16.f32.{format}.{format} {{{}}}", plan.tiling.width, sums.join(", "))
}

/// Each unit holds two adjacent columns in every eight, on two rows that are eight apart.
fn stores(plan: Plan, band: usize) -> String {
    let store = |pair: usize| {
        let (bytes, first) =
            (4 * (pair % 2 * 8 * plan.result_pitch() * RUN + pair / 2 * 8), band * registers(plan) + 2 * pair);
        format!("st.shared.v2.f32 [to+{bytes}], {{sum{first}, sum{}}};", first + 1)
    };
    (0..registers(plan) / 2).map(store).collect()
}

/// Vectors from one instruction's terms to the next's.
fn advance(tile: Tile) -> usize {
    if tile.along { TERMS / 8 } else { TERMS / 8 * EIGHT_ROWS }
}

#[cube]
impl Multiplier for Warpgroups {
    /// The first of the unit's bands.
    type Sums = usize;

    fn zeros(#[comptime] plan: Plan) -> usize {
        let declaration = comptime!(declaration(plan));
        gpu_asm!("{declaration}");
        // The same for a whole warp, which lets the descriptors stay in uniform registers.
        plane_broadcast(UNIT_POS, 0u32) as usize / GROUP * comptime!(bands(plan))
    }

    fn multiply<E: Float, C: Size>(first: &mut usize, stages: &[Vector<E, C>], at: usize, #[comptime] plan: Plan) {
        let (left, right) = comptime!((plan.left_tile(), plan.right_tile()));
        let transposes = comptime!(format!("{}, {}", u8::from(!left.along), u8::from(!right.along)));
        let stage = (shared_address(stages) & 0x3ffff) as usize / 16 + at;
        gpu_asm!("wgmma.fence.sync.aligned;");
        #[unroll]
        for step in 0..comptime!(plan.tiling.depth / TERMS) {
            #[unroll]
            for band in 0..comptime!(bands(plan)) {
                let instruction = comptime!(instruction(plan, band));
                let lefts =
                    u64::cast_from(stage + (*first + band) * BAND_LEN + comptime!(step * advance(left))) | DESCRIPTOR;
                let rights = u64::cast_from(stage + comptime!(right.start + step * advance(right))) | DESCRIPTOR;
                gpu_asm!("{instruction}, {}, {}, 1, 1, 1, {transposes};", in(_) lefts, in(_) rights);
            }
        }
        gpu_asm!("wgmma.commit_group.sync.aligned;");
    }

    fn wait() {
        gpu_asm!("wgmma.wait_group.sync.aligned 0;");
    }

    fn spill<T: CubePrimitive>(first: &usize, tile: &mut [T], #[comptime] plan: Plan) {
        let unit = UNIT_POS as usize % GROUP;
        #[unroll]
        for band in 0..comptime!(bands(plan)) {
            let row = (*first + band) * BAND + unit / 32 * 16 + unit % 32 / 4;
            let to = shared_address(&*tile) + 4 * (row * comptime!(plan.result_pitch() * RUN) + unit % 4 * 2) as u32;
            let stores = comptime!(stores(plan, band));
            gpu_asm!("{{ .reg .u32 to; mov.u32 to, {}; {stores} }}", in(_) to);
        }
    }
}
