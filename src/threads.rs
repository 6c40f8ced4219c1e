//! The threads that all work runs on.

use anyhow::Result;

/// Runs `work` on one of `threads` threads (0: one per core), so that it shares out its loops without a hand-over.
pub fn with_pool<T: Send>(threads: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(16 << 20).build()?.install(work)
}
