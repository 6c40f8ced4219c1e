//! Moves blocks of cells into channels, or back.

use rayon::prelude::*;

use super::conv::add_parts;
use super::kernel::{Kernel, Operands, Totals, Wanted};
use super::simd::*;
use super::{Buffer, TASK_LEN};
use crate::ops::fold::Blocks;

#[derive(Debug)]
pub struct Fold {
    pub blocks: Blocks,
    pub back: bool,
}

impl Fold {
    /// Each line of the result is runs of one block's last axis, which are contiguous on both sides.
    fn rearrange(&self, from: &[f32], back: bool, addend: Option<&[f32]>) -> Buffer {
        let Blocks { counts: [_, ny, nz], factors: [fx, fy, fz], channels, .. } = self.blocks;
        let (run, mut to) = (fz * channels, Buffer::dirty(from.len()));
        let line_len = nz * run * if back { 1 } else { fx * fy };
        to.par_chunks_mut(line_len).with_min_len(TASK_LEN.div_ceil(line_len)).enumerate().for_each(|(line, to)| {
            vectorised!(simd => for part in 0..if back { 1 } else { fx * fy } {
                let (first, from_step, to_step) = if back {
                    let (x, y) = (line / (ny * fy), line % (ny * fy));
                    ((x / fx * ny + y / fy) * nz * fx * fy + x % fx * fy + y % fy, fx * fy, 1)
                } else {
                    (((line / ny * fx + part / fy) * ny * fy + line % ny * fy + part % fy) * nz, 1, fx * fy)
                };
                for z in 0..nz {
                    let (from, to) = (&from[(first + z * from_step) * run..], &mut to[(part + z * to_step) * run..][..run]);
                    for start in starts(run) {
                        store(load(simd, from, start), to, start);
                    }
                }
            });
        });
        addend.inspect(|addend| add_parts(&mut to, &[addend]));
        to
    }
}

impl Kernel for Fold {
    type Saved = ();

    fn output_shape(&self) -> [usize; 5] {
        if self.back { self.blocks.unfolded() } else { self.blocks.folded() }
    }

    fn forward(&self, Operands { input, .. }: Operands, addend: Option<&[f32]>) -> (Buffer, ()) {
        (self.rearrange(input, self.back, addend), ())
    }

    fn backward(&self, _: Operands, (): &(), grad: &[f32], _: Totals, wanted: Wanted) -> Option<Buffer> {
        Some(self.rearrange(grad, !self.back, wanted.earlier()))
    }
}
