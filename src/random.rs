//! Random numbers that depend on the seed and their purpose alone, never on the device or the order of work.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub type Random = ChaCha8Rng;

/// The `index`-th of the independent generators for one purpose.
pub fn generator(seed: u64, purpose: &str, index: usize) -> Random {
    let mut random = Random::seed_from_u64(xxh3_64_with_seed(purpose.as_bytes(), seed));
    random.set_stream(index as u64);
    random
}

/// Standard normal values.
pub fn noise(random: &mut Random, len: usize) -> Vec<f32> {
    (0..len).map(|_| random.sample(StandardNormal)).collect()
}
