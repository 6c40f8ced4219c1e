//! Blocks of cells as channels.

use super::{Field, cpu, is_cpu};

/// A batch of fields, cut into blocks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Blocks {
    pub batch: usize,
    pub counts: [usize; 3],
    pub factors: [usize; 3],
    /// Of one cell.
    pub channels: usize,
}

impl Blocks {
    fn of([batch, nx, ny, nz, channels]: [usize; 5], factors @ [fx, fy, fz]: [usize; 3], folded: bool) -> Self {
        match folded {
            true => Self { batch, counts: [nx, ny, nz], factors, channels: channels / (fx * fy * fz) },
            false => Self { batch, counts: [nx / fx, ny / fy, nz / fz], factors, channels },
        }
    }

    pub fn folded(&self) -> [usize; 5] {
        let [nx, ny, nz] = self.counts;
        [self.batch, nx, ny, nz, self.factors.iter().product::<usize>() * self.channels]
    }

    pub fn unfolded(&self) -> [usize; 5] {
        let [nx, ny, nz] = [0, 1, 2].map(|axis| self.counts[axis] * self.factors[axis]);
        [self.batch, nx, ny, nz, self.channels]
    }
}

/// Moves each block of `factors` cells into the channels of one, or `back`.
pub fn fold(x: Field, factors: [usize; 3], back: bool) -> Field {
    if factors == [1; 3] {
        x
    } else if is_cpu(&x.device()) {
        cpu::apply(cpu::Fold { blocks: Blocks::of(x.dims(), factors, back), back }, x, [None, None], None)
    } else {
        definition(x, factors, back)
    }
}

pub(super) fn definition(x: Field, factors @ [fx, fy, fz]: [usize; 3], back: bool) -> Field {
    let blocks @ Blocks { batch, counts: [nx, ny, nz], channels, .. } = Blocks::of(x.dims(), factors, back);
    match back {
        true => x
            .reshape([batch * nx, ny, nz, fx, fy, fz * channels])
            .permute([0, 3, 1, 4, 2, 5])
            .reshape(blocks.unfolded()),
        false => {
            x.reshape([batch * nx, fx, ny, fy, nz, fz * channels]).permute([0, 2, 4, 1, 3, 5]).reshape(blocks.folded())
        }
    }
}
