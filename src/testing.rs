//! What the unit tests share.

use rand::RngExt;
use rand_distr::StandardNormal;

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

pub fn noise(random: &mut Random, len: usize) -> Vec<f32> {
    (0..len).map(|_| random.sample(StandardNormal)).collect()
}

/// ‖actual − expected‖ / ‖expected‖, which is NaN if any value is.
pub fn relative_error(actual: &[f32], expected: &[f32]) -> f64 {
    assert_eq!(actual.len(), expected.len());
    let error: f64 = actual.iter().zip(expected).map(|(&a, &e)| (f64::from(a) - f64::from(e)).powi(2)).sum();
    (error / (expected.iter().map(|&e| f64::from(e).powi(2)).sum::<f64>() + 1e-30)).sqrt()
}

#[track_caller]
pub fn assert_close(actual: &[f32], expected: &[f32], tolerance: f64, what: &str) {
    let error = relative_error(actual, expected);
    assert!(error <= tolerance, "{what}: relative error {error:e}");
}
