//! Memory that a task will soon need, fetched a little at a time while its products run.
//!
//! A product reads a block once and then works in cache, and the processor's own prefetcher sits idle meanwhile.

use std::cell::Cell;

use super::simd::LANES;

/// Each stream's next value and how many are left. The addresses are only hints, and are never read.
#[derive(Default)]
pub struct Ahead([Cell<(*const f32, usize)>; 4]);

impl Ahead {
    /// What comes after each of these in memory, and is as long.
    pub fn after<const N: usize>(blocks: [&[f32]; N]) -> Self {
        let ahead = Self::default();
        ahead.0.iter().zip(blocks).for_each(|(stream, block)| stream.set((block.as_ptr_range().end, block.len())));
        ahead
    }

    /// Asks for up to this many cache lines.
    #[inline(always)]
    pub fn fetch(&self, lines: usize) {
        let Some(stream) = self.0.iter().find(|stream| stream.get().1 > 0) else { return };
        let (next, left) = stream.get();
        let taken = left.min(lines * LANES);
        (0..taken).step_by(LANES).for_each(|offset| prefetch(next.wrapping_add(offset)));
        stream.set((next.wrapping_add(taken), left - taken));
    }
}

#[inline(always)]
fn prefetch(address: *const f32) {
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    // SAFETY: likewise.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
}
