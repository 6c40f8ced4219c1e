//! How much memory the machine has, and how much of it the process takes.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use mimalloc::MiMalloc;
use sysinfo::System;

/// Smaller blocks are left out of the count, so that threads do not fight over it.
const COUNTED_BYTES: usize = 1024;

static IN_USE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

/// mimalloc, which keeps freed tensors mapped, with a count of the bytes in use.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(layout: Layout) {
    if layout.size() >= COUNTED_BYTES {
        PEAK.fetch_max(IN_USE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
    }
}

// SAFETY: every call goes to mimalloc unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout);
        // SAFETY: the caller's promises are the ones that mimalloc needs.
        unsafe { MiMalloc.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout);
        // SAFETY: as above.
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if layout.size() >= COUNTED_BYTES {
            IN_USE.fetch_sub(layout.size(), Relaxed);
        }
        // SAFETY: as above.
        unsafe { MiMalloc.dealloc(block, layout) }
    }
}

/// Runs `work`, and also returns the most bytes that were allocated at once meanwhile.
pub fn peak_during<T>(work: impl FnOnce() -> T) -> (T, usize) {
    PEAK.store(IN_USE.load(Relaxed), Relaxed);
    (work(), PEAK.load(Relaxed))
}

/// The machine's memory, or the job's limit if that is lower.
pub fn total_bytes() -> u64 {
    static TOTAL: LazyLock<u64> = LazyLock::new(|| {
        let mut system = System::new();
        system.refresh_memory();
        system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
    });
    *TOTAL
}
