//! Changes of grid that only move values.

use burn::Tensor;
use burn::tensor::{Int, TensorData};

use crate::grid::Grid;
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

/// Padding carries on round a periodic axis, and repeats the last cell at a wall.
pub fn resize(x: Field, grid: &Grid) -> Field {
    let axes = (4 - grid.dims()..4).zip(grid.shape.iter().zip(&grid.boundary));
    axes.fold(x, |x, (dim, (&new, boundary))| match x.dims()[dim] {
        old if old == new => x,
        old if old > new => x.narrow(dim, 0, new),
        old => {
            let cells: Vec<i32> =
                (0..new as isize).map(|position| boundary.cell(position, old).unwrap_or(old - 1) as i32).collect();
            let cells = Tensor::<1, Int>::from_data(TensorData::from(&cells[..]), &x.device());
            x.select(dim, cells)
        }
    })
}
