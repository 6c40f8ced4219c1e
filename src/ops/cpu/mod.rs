//! Vectorised, threaded kernels.
//!
//! Work is cut up by shape alone and partial sums are added in a fixed order, so no result depends
//! on the number of threads or on timing.

mod activation;
mod ahead;
mod buffer;
mod cells;
mod conv;
mod dft;
mod direct;
mod fold;
mod kernel;
mod loss;
mod matmul;
mod norm;
mod patches;
mod prepared;
mod products;
mod simd;
mod spectral;
mod update;
mod warp;
mod winograd;

pub use activation::Activate;
use buffer::{Buffer, floats};
pub use buffer::{edit, release_idle_buffers};
pub use cells::AddCells;
pub use conv::Conv;
pub use fold::Fold;
pub use kernel::apply;
pub use loss::Loss;
pub use norm::Norm;
pub use prepared::PreparedStore;
pub use spectral::Spectral;
pub use update::update;
pub use warp::Warp;

/// Values per task in a pass over memory: enough to outweigh scheduling, few enough to stay in cache.
const TASK_LEN: usize = 1 << 14;

/// The length of a task that is made of whole rows.
fn task_len(row_len: usize) -> usize {
    TASK_LEN.div_ceil(row_len) * row_len
}
