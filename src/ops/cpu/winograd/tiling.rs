//! Which cells each tile reads and writes. Boundaries, dilation and upsampling all end here.

use crate::grid::unravel;
use crate::ops::ConvAxis;
use crate::ops::cpu::Conv;
use crate::ops::cpu::simd::OUTSIDE;

/// Outputs of a tile along one axis, and the inputs that they depend on.
const CORE: usize = 4;
const HALO: usize = CORE + 2;

/// A field of the convolution.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Input,
    Output,
}

/// A part of a tile.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// Its own cells: 4 along each axis.
    Core,
    /// The same for writing, with those marked that are `REPEATED`.
    Sums,
    /// With their neighbours: 6 along each axis.
    Halo,
}

/// Added to the offset of a cell that repeats an earlier one of its tile's core, through upsampling.
pub const REPEATED: usize = OUTSIDE >> 4;

/// Where the cells of every tile are in a field.
pub struct Cells {
    /// For each axis, `[tile, cell]`: its share of the offset.
    axes: [Vec<Vec<usize>>; 3],
    sample_len: usize,
}

/// The first position of each tile. A dilated axis is that many interleaved undilated ones.
fn origins(axis: ConvAxis, len: usize) -> impl Iterator<Item = usize> {
    let step = if axis.kernel == 1 { 1 } else { CORE * axis.dilation };
    (0..axis.dilation.min(step).min(len)).flat_map(move |phase| (phase..len).step_by(step))
}

/// Tiles in the whole batch.
pub fn count(conv: &Conv) -> usize {
    conv.batch * (0..3).map(|dim| origins(conv.axes[dim], conv.output_extent[dim]).count()).product::<usize>()
}

impl Cells {
    pub fn new(conv: &Conv, side: Side, part: Part) -> Self {
        let (extent, width) = match side {
            Side::Input => (conv.input_extent, conv.inputs),
            Side::Output => (conv.output_extent, conv.outputs),
        };
        let axes = [0, 1, 2].map(|dim| {
            let (axis, len) = (conv.axes[dim], conv.output_extent[dim]);
            let upsample = if side == Side::Input { axis.upsample } else { 1 };
            let stride = width * extent[dim + 1..].iter().product::<usize>();
            let offset = |origin: usize, step: usize| {
                let position = origin + step * axis.dilation;
                let cell = match part {
                    Part::Halo => axis.boundary.cell(position as isize - axis.reach(), len),
                    _ => (position < len).then_some(position),
                };
                let repeated = part == Part::Sums && !position.is_multiple_of(upsample);
                cell.map_or(OUTSIDE, |cell| cell / upsample * stride + usize::from(repeated) * REPEATED)
            };
            let steps = match part {
                _ if axis.kernel == 1 => 1,
                Part::Halo => HALO,
                _ => CORE,
            };
            origins(axis, len).map(|origin| (0..steps).map(|step| offset(origin, step)).collect()).collect()
        });
        Self { axes, sample_len: width * extent.iter().product::<usize>() }
    }

    /// Writes the offset of each of a tile's cells, in C order. One that is beyond a wall is at least `OUTSIDE`.
    pub fn offsets(&self, tile: usize, offsets: &mut [usize]) {
        let counts = self.axes.each_ref().map(Vec::len);
        let per_sample: usize = counts.iter().product();
        let (sample, [i, j, k]) = (tile / per_sample, unravel(tile % per_sample, counts));
        let (zs, mut at) = (&self.axes[2][k], 0);
        for x in &self.axes[0][i] {
            for y in &self.axes[1][j] {
                let line = sample * self.sample_len + x + y;
                offsets[at..].iter_mut().zip(zs).for_each(|(offset, z)| *offset = line + z);
                at += zs.len();
            }
        }
    }
}
