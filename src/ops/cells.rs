//! A learned vector for each cell.

use burn::Tensor;

use super::{Field, Weight, cpu, on_gpu};

/// `x + table`, with `table` as `[1, x, y, z, channel]`.
pub fn add_cells(x: Field, table: Weight<5>) -> Field {
    on_gpu!(x.device(), gpu::apply(gpu::AddCells { table }, x, None));
    cpu::apply(cpu::AddCells { shape: x.dims() }, x, [Some(table.flat()), None], None)
}

pub(super) fn definition(x: Field, table: Tensor<5>) -> Field {
    x + table
}
