//! What the unit tests share.

use rand::RngExt;


pub use crate::metrics::relative_error;
pub use crate::random::noise;
use crate::random::{self, Random};

/// Runs a property on `count` seeded cases. A failure prints the case's number.
pub fn for_cases(name: &str, count: usize, mut property: impl FnMut(&mut Random)) {
    for case in 0..count {
        println!("{name}: case {case}");
        property(&mut random::generator(0, name, case));
    }
}

pub fn pick<T: Copy>(random: &mut Random, options: &[T]) -> T {
    options[random.random_range(0..options.len())]
}

#[track_caller]
pub fn assert_close(actual: &[f32], expected: &[f32], tolerance: f64, what: &str) {
    let error = relative_error(actual, expected);
    assert!(error <= tolerance, "{what}: relative error {error:e}");
}
