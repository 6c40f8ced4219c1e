//! A file in memory, of which only what was read lately counts as the process's.

use std::fs::File;
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};

use memmap2::Mmap;

/// Pages are handed back each time this many bytes have been read. The system may keep them cached.
const RESIDENT_BYTES: usize = 16 << 20;

pub struct Mapped {
    bytes: Mmap,
    read: AtomicUsize,
}

impl Mapped {
    pub fn new(file: &File) -> std::io::Result<Self> {
        // SAFETY: we only read, and replace files by renaming. Another program must not rewrite this one meanwhile.
        Ok(Self { bytes: unsafe { Mmap::map(file) }?, read: AtomicUsize::new(0) })
    }

    /// Call it after reading this many bytes.
    pub fn done_with(&self, bytes: usize) {
        if self.read.fetch_add(bytes, Ordering::Relaxed) % RESIDENT_BYTES + bytes >= RESIDENT_BYTES {
            // SAFETY: the mapping is read-only and of a file, so a page comes back as it was.
            #[cfg(unix)]
            let _ = unsafe { self.bytes.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
        }
    }
}

impl Deref for Mapped {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}
