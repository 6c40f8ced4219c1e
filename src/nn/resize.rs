//! Padding, cropping and coarsening.

use burn::Tensor;

use crate::grid::{Boundary, Grid};
use crate::ops::{self, Field};

/// Padding carries on round a periodic axis, and repeats the last cell at a wall. It at most doubles an axis.
pub fn resize(x: Field, grid: &Grid) -> Field {
    let axes = (4 - grid.dims()..4).zip(grid.shape.iter().zip(&grid.boundary));
    axes.fold(x, |x, (dim, (&new, boundary))| match x.dims()[dim] {
        old if old == new => x,
        old if old > new => x.narrow(dim, 0, new),
        old => {
            let padding = match boundary {
                Boundary::Periodic => x.clone().narrow(dim, 0, new - old),
                Boundary::Wall => x.clone().narrow(dim, old - 1, 1).repeat_dim(dim, new - old),
            };
            Tensor::cat(vec![x, padding], dim)
        }
    })
}

/// The mean over each block of `factors` cells.
pub fn block_means(x: Field, factors: [usize; 3]) -> Field {
    let (channels, blocks) = (x.dims()[4], ops::fold(x, factors, false));
    let [batch, nx, ny, nz, values] = blocks.dims();
    blocks
        .reshape([batch * nx * ny * nz, values / channels, channels])
        .mean_dim(1)
        .reshape([batch, nx, ny, nz, channels])
}
