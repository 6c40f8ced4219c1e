//! Carries values along learned displacements, as a semi-Lagrangian step does.

use burn::Tensor;

use super::{Field, cpu, on_gpu, tensor};
use crate::grid::{Boundary, unravel};

/// Adjacent channels that move together.
pub const HEAD: usize = 8;
/// The longest displacement along an axis, in cells. It bounds the GPU's search for the cells that read a given one.
pub const REACH: usize = 8;

/// A batch of fields whose channels are `HEAD` values for each head, and then each head's displacement on each axis.
#[derive(Clone, Debug)]
pub struct Heads {
    pub shape: [usize; 5],
    pub boundary: Vec<Boundary>,
}

impl Heads {
    pub fn count(&self) -> usize {
        self.shape[4] / (HEAD + self.boundary.len())
    }

    pub fn output_shape(&self) -> [usize; 5] {
        let [batch, nx, ny, nz, _] = self.shape;
        [batch, nx, ny, nz, HEAD * self.count()]
    }

    /// For each place from `REACH` before an axis to `REACH + 1` past it, the cell that is read there.
    pub fn cells_along(&self, axis: usize) -> Vec<usize> {
        let (len, boundary) = (self.shape[4 - self.boundary.len() + axis], self.boundary[axis]);
        let cell = |place: usize| {
            boundary.cell(place as isize - REACH as isize, len).unwrap_or(if place < REACH { 0 } else { len - 1 })
        };
        (0..len + 2 * REACH + 1).map(cell).collect()
    }
}

/// `y[p] = values[p + displacement[p]]`, interpolated linearly. Past a wall lies the wall's own value.
pub fn warp(x: Field, boundary: &[Boundary]) -> Field {
    let heads = Heads { shape: x.dims(), boundary: boundary.into() };
    on_gpu!(x.device(), gpu::apply(gpu::Warp(heads), x, None));
    cpu::apply(cpu::Warp(heads), x, [None, None], None)
}

/// Each cell's share in each other, as a product of tent functions.
pub(super) fn definition(x: Field, boundary: &[Boundary]) -> Field {
    let (shape @ [batch, nx, ny, nz, _], dims, device) = (x.dims(), boundary.len(), x.device());
    let (layout, cells) = (Heads { shape, boundary: boundary.into() }, nx * ny * nz);
    let (heads, reach) = (layout.count(), REACH as f32);
    let by_head =
        |start, len| x.clone().narrow(4, start, heads * len).reshape([batch, cells, heads, len]).swap_dims(1, 2);
    let shares = (0..dims).map(|axis| {
        let own = |cell| unravel(cell, [nx, ny, nz])[3 - dims + axis];
        let read = layout.cells_along(axis);
        let distances =
            (0..cells).flat_map(|cell| (0..read.len()).map(move |place| (own(cell) + REACH) as f32 - place as f32));
        let distances = tensor(distances.collect(), [1, 1, cells, read.len()], &device);
        let tents = (1.0_f32 - (by_head(HEAD * heads, dims).narrow(3, axis, 1).clamp(-reach, reach) + distances).abs())
            .clamp_min(0.0);
        let hits = read.iter().flat_map(|&read| (0..cells).map(move |cell| f32::from(own(cell) == read)));
        tents.matmul(tensor(hits.collect(), [1, 1, read.len(), cells], &device))
    });
    let shares: Tensor<4> = shares.reduce(|shares, axis| shares * axis).expect("a grid has axes");
    shares.matmul(by_head(0, HEAD)).swap_dims(1, 2).reshape(layout.output_shape())
}
