//! Which cells each tile reads and writes. Boundaries, dilation and upsampling all end here.

use crate::grid::unravel;
use crate::ops::ConvAxis;
use crate::ops::cpu::Conv;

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
    /// With their neighbours: 6 along each axis.
    Halo,
}

/// Along one axis, the cells of every tile.
pub struct Cells {
    axes: [Vec<Vec<Option<usize>>>; 3],
    extent: [usize; 3],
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
        let axes = [0, 1, 2].map(|dim| {
            let (axis, len) = (conv.axes[dim], conv.output_extent[dim]);
            let upsample = if side == Side::Input { axis.upsample } else { 1 };
            let cell = |origin: usize, step: usize| {
                let position = origin + step * axis.dilation;
                let cell = match part {
                    Part::Core => (position < len).then_some(position),
                    Part::Halo => axis.boundary.cell(position as isize - axis.reach(), len),
                };
                Some(cell? / upsample)
            };
            let steps = match part {
                _ if axis.kernel == 1 => 1,
                Part::Core => CORE,
                Part::Halo => HALO,
            };
            origins(axis, len).map(|origin| (0..steps).map(|step| cell(origin, step)).collect()).collect()
        });
        Self { axes, extent: if side == Side::Input { conv.input_extent } else { conv.output_extent } }
    }

    /// Calls `visit` with the index in the batch of each of a tile's cells, in C order, and whether it
    /// repeats an earlier one through upsampling.
    #[inline(always)]
    pub fn for_each(&self, tile: usize, mut visit: impl FnMut(Option<usize>, bool)) {
        let (counts, [nx, ny, nz]) = (self.axes.each_ref().map(Vec::len), self.extent);
        let per_sample: usize = counts.iter().product();
        let (sample, [i, j, k]) = (tile / per_sample, unravel(tile % per_sample, counts));
        let repeats = |cells: &[Option<usize>], at: usize| at > 0 && cells[at - 1] == cells[at];
        let (xs, ys, zs) = (&self.axes[0][i], &self.axes[1][j], &self.axes[2][k]);
        for (i, &x) in xs.iter().enumerate() {
            for (j, &y) in ys.iter().enumerate() {
                let line = x.zip(y).map(|(x, y)| ((sample * nx + x) * ny + y) * nz);
                let line_repeats = repeats(xs, i) || repeats(ys, j);
                for (k, &z) in zs.iter().enumerate() {
                    visit(line.zip(z).map(|(line, z)| line + z), line_repeats || repeats(zs, k));
                }
            }
        }
    }
}
