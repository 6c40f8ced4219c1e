//! CubeCL kernels, one source for CUDA and wgpu.
//!
//! Every product, of convolutions and DFTs alike, is one kernel that gathers its operands. No kernel uses
//! atomics, so results repeat exactly. Indices are 32 bits wide.

mod activation;
mod cells;
mod conv;
mod gather;
mod graph;
mod loss;
mod matmul;
mod memory;
mod muon;
mod norm;
mod phases;
mod product;
mod runtime;
mod spectral;
mod sum;
mod update;
mod warp;

use burn::backend::Cube;

pub(super) use activation::Activate;
pub(super) use cells::AddCells;
pub(super) use conv::Chain;
pub(super) use gather::gather;
pub(super) use graph::{Graph, iterate};
pub(super) use loss::Loss;
pub(super) use matmul::matmul;
pub(super) use memory::{constant, overwrite};
pub(super) use norm::Norm;
pub use runtime::{configure, limits, matrix_format};
pub(super) use spectral::Spectral;
pub(super) use update::Updater;
pub(super) use warp::Warp;

use super::Field;
use super::autodiff::{self, Operation, native};

native!(Cube, burn_cubecl::kernel::into_contiguous);

/// Units in a cube, for kernels that make a pass over memory. Every device allows this many.
const UNITS: usize = 256;

pub(super) fn apply(operation: impl Operation<Cube>, input: Field, addend: Option<Field>) -> Field {
    autodiff::apply(operation, input, addend)
}
