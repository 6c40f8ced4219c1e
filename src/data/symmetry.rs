//! Exact symmetries of the equations, which turn each trajectory into many.

use anyhow::{Result, ensure};
use rand::RngExt;

use super::Layout;
use crate::config::Symmetries;
use crate::grid::{Boundary, Grid, three_axes};
use crate::random::Random;

/// `new[p] = sign · old[shift ± p]`, with the last two axes of `p` swapped if `transpose`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Symmetry {
    shift: [usize; 3],
    reverse: bool,
    transpose: bool,
    sign: f32,
}

impl Symmetry {
    pub const IDENTITY: Self = Self { shift: [0; 3], reverse: false, transpose: false, sign: 1.0 };

    pub fn apply(&self, grid: &Grid, old: &[f32], new: &mut [f32]) {
        let (extent @ [_, ny, nz], channels) = (grid.extent(), old.len() / grid.cells());
        let [xs, ys, zs] = [0, 1, 2].map(|axis| {
            let len = extent[axis];
            (0..len).map(|at| (self.shift[axis] + if self.reverse { len - at } else { at }) % len).collect::<Vec<_>>()
        });
        for (line, cells) in new.chunks_exact_mut(nz * channels).enumerate() {
            let (i, j) = (line / ny, line % ny);
            for (k, cell) in cells.chunks_exact_mut(channels).enumerate() {
                let (j, k) = if self.transpose { (k, j) } else { (j, k) };
                let source = &old[((xs[i] * ny + ys[j]) * nz + zs[k]) * channels..];
                cell.iter_mut().zip(source).for_each(|(new, old)| *new = self.sign * old);
            }
        }
    }
}

pub enum SymmetryGroup {
    Listed(Vec<Symmetry>),
    /// Every shift below these lengths.
    Shifts([usize; 3]),
}

impl SymmetryGroup {
    pub fn trivial() -> Self {
        Self::Listed(vec![Symmetry::IDENTITY])
    }

    pub fn of(layout: &Layout) -> Result<Self> {
        let Grid { shape, boundary } = &layout.grid;
        match layout.symmetries {
            Symmetries::None => Ok(Self::trivial()),
            Symmetries::Shifts => {
                ensure!(
                    boundary.contains(&Boundary::Periodic),
                    "data.symmetries is \"shifts\", but no axis is periodic; set data.boundary"
                );
                let lengths = shape
                    .iter()
                    .zip(boundary)
                    .map(|(&len, &boundary)| if boundary == Boundary::Periodic { len } else { 1 });
                Ok(Self::Shifts(three_axes(&lengths.collect::<Vec<_>>(), 1)))
            }
            Symmetries::Ns2d => {
                ensure!(
                    shape.len() == 2 && layout.channels() == 1,
                    "the symmetries of ns2d are for one 2D field; set data.symmetries=none"
                );
                Ok(Self::Listed(ns2d(shape[0], shape[1])))
            }
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Listed(members) => members.len(),
            Self::Shifts(lengths) => lengths.iter().product(),
        }
    }

    pub fn draw(&self, random: &mut Random) -> Symmetry {
        match self {
            Self::Listed(members) => members[random.random_range(0..members.len())],
            Self::Shifts(lengths) => {
                Symmetry { shift: lengths.map(|len| random.random_range(0..len)), ..Symmetry::IDENTITY }
            }
        }
    }
}

/// The forcing is a wave in x + y, so each way of turning the square needs its own shift, in quarter periods, to leave it in place.
fn ns2d(nx: usize, ny: usize) -> Vec<Symmetry> {
    let turns = [(false, false, 0), (false, true, 2), (true, false, 1), (true, true, 3)];
    let mut members = Vec::new();
    for (reverse, transpose, quarters) in turns.into_iter().filter(|&(_, transpose, _)| !transpose || nx == ny) {
        for a in 0..nx {
            // a / nx + b / ny = quarters / 4, modulo 1.
            let scaled = (quarters * nx + 4 * (nx - a)) * ny;
            if scaled.is_multiple_of(4 * nx) {
                let sign = if transpose { -1.0 } else { 1.0 };
                members.push(Symmetry { shift: [0, a, scaled / (4 * nx) % ny], reverse, transpose, sign });
            }
        }
    }
    members
}
