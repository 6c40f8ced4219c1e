//! Exact symmetries of the equations, which turn each trajectory into many.

use anyhow::{Result, ensure};
use rand::RngExt;

use super::Layout;
use crate::config::Symmetries;
use crate::grid::{Boundary, Grid, three_axes};
use crate::random::Random;

pub const SMOKE_FIELDS: [&str; 4] = ["smoke", "velocity_x", "velocity_y", "velocity_z"];

/// `new[p] = sign · old[q]`, where `q[axis] = shift[axis] ± p[order[axis]]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Symmetry {
    shift: [usize; 3],
    reverse: [bool; 3],
    order: [usize; 3],
    /// Of the first channel.
    sign: f32,
    /// The channel that holds a vector's component along each axis, which turns with the axis.
    components: [Option<usize>; 3],
}

impl Symmetry {
    pub const IDENTITY: Self =
        Self { shift: [0; 3], reverse: [false; 3], order: [0, 1, 2], sign: 1.0, components: [None; 3] };

    /// Where a new frame's values are in the old one: an offset for each place on each axis, and a channel and a sign for each channel.
    pub fn sources(&self, grid: &Grid, channels: usize) -> ([Vec<usize>; 3], Vec<(usize, f32)>) {
        let extent @ [_, ny, nz] = grid.extent();
        let mut offsets: [Vec<usize>; 3] = Default::default();
        let mut sources: Vec<_> =
            (0..channels).map(|channel| (channel, if channel == 0 { self.sign } else { 1.0 })).collect();
        for (axis, stride) in [ny * nz, nz, 1].into_iter().enumerate() {
            let (len, reverse) = (extent[axis], self.reverse[axis]);
            let offset = |at| (self.shift[axis] + if reverse { len - at } else { at }) % len * stride * channels;
            offsets[self.order[axis]] = (0..len).map(offset).collect();
            if let (Some(from), Some(to)) = (self.components[axis], self.components[self.order[axis]]) {
                sources[to] = (from, if reverse { -1.0 } else { 1.0 });
            }
        }
        (offsets, sources)
    }

    /// Calls `visit` with each value's place in the new frame, its place in the old one, and its sign.
    fn for_each(&self, grid: &Grid, len: usize, mut visit: impl FnMut(usize, usize, f32)) {
        let ([nx, ny, nz], channels) = (grid.extent(), len / grid.cells());
        let (offsets, sources) = self.sources(grid, channels);
        for line in 0..nx * ny {
            let start = offsets[0][line / ny] + offsets[1][line % ny];
            for (cell, offset) in (line * nz..).zip(&offsets[2]) {
                (cell * channels..)
                    .zip(&sources)
                    .for_each(|(new, &(from, sign))| visit(new, start + offset + from, sign));
            }
        }
    }

    pub fn applied(&self, grid: &Grid, old: Vec<f32>) -> Vec<f32> {
        if *self == Self::IDENTITY {
            return old;
        }
        let mut new = vec![0.0; old.len()];
        self.for_each(grid, old.len(), |to, from, sign| new[to] = sign * old[from]);
        new
    }

    pub fn undone(&self, grid: &Grid, new: &[f32]) -> Vec<f32> {
        let mut old = vec![0.0; new.len()];
        self.for_each(grid, new.len(), |to, from, sign| old[from] = sign * new[to]);
        old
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
            Symmetries::Smoke3d => {
                let named = layout.fields.iter().all(|field| SMOKE_FIELDS.contains(&field.as_str()));
                ensure!(
                    shape.len() == 3 && (named || layout.channels() == SMOKE_FIELDS.len()),
                    "the symmetries of smoke3d are for the 3D fields {SMOKE_FIELDS:?}; set data.symmetries=none"
                );
                let find = |channel: usize| match named {
                    true => layout.fields.iter().position(|field| field == SMOKE_FIELDS[channel]),
                    false => Some(channel),
                };
                let square = shape[0] == shape[1] && boundary[0] == boundary[1];
                Ok(Self::Listed(floor_plan([shape[0], shape[1]], square, [find(1), find(2), None])))
            }
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Listed(members) => members.len(),
            Self::Shifts(lengths) => lengths.iter().product(),
        }
    }

    /// The identity and others, up to `most`.
    pub fn distinct(&self, most: usize, random: &mut Random) -> Vec<Symmetry> {
        let mut members = vec![Symmetry::IDENTITY];
        // A small group runs out, so the draws are limited.
        for member in std::iter::repeat_with(|| self.draw(random)).take(64 * most) {
            let is_identity = Symmetry { components: [None; 3], ..member } == Symmetry::IDENTITY;
            if members.len() < most && !is_identity && !members.contains(&member) {
                members.push(member);
            }
        }
        members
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
                let (shift, order) = ([0, a, scaled / (4 * nx) % ny], if transpose { [0, 2, 1] } else { [0, 1, 2] });
                members.push(Symmetry { shift, reverse: [reverse; 3], order, sign, ..Symmetry::IDENTITY });
            }
        }
    }
    members
}

/// Mirrors in the first two axes, and swaps them if the floor is square and both components or neither are there.
fn floor_plan([nx, ny]: [usize; 2], square: bool, components: [Option<usize>; 3]) -> Vec<Symmetry> {
    let swaps = square && components[0].is_some() == components[1].is_some();
    let member = |bits: usize| Symmetry {
        shift: [(bits & 1) * (nx - 1), (bits >> 1 & 1) * (ny - 1), 0],
        reverse: [bits & 1 > 0, bits & 2 > 0, false],
        order: if bits & 4 > 0 { [1, 0, 2] } else { [0, 1, 2] },
        sign: 1.0,
        components,
    };
    (0..if swaps { 8 } else { 4 }).map(member).collect()
}
