//! Changes of grid that only move values.

use burn::Tensor;

use crate::grid::{Boundary, Grid};
use crate::ops::Field;

pub fn fold(x: Field, [fx, fy, fz]: [usize; 3]) -> Field {
    let [batch, nx, ny, nz, channels] = x.dims();
    let (nx, ny, nz) = (nx / fx, ny / fy, nz / fz);
    let blocks = x.reshape([batch * nx, fx, ny, fy, nz, fz * channels]).permute([0, 2, 4, 1, 3, 5]);
    blocks.reshape([batch, nx, ny, nz, fx * fy * fz * channels])
}

pub fn unfold(x: Field, [fx, fy, fz]: [usize; 3]) -> Field {
    let [batch, nx, ny, nz, folded] = x.dims();
    let channels = folded / (fx * fy * fz);
    let blocks = x.reshape([batch * nx, ny, nz, fx, fy, fz * channels]).permute([0, 3, 1, 4, 2, 5]);
    blocks.reshape([batch, nx * fx, ny * fy, nz * fz, channels])
}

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
