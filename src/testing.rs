//! What the unit tests share.

use std::sync::LazyLock;

use rand::RngExt;

use crate::config::{DeviceChoice, Precision};
use crate::device::{self, Chosen};
pub use crate::metrics::relative_error;
use crate::progress::Progress;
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

/// wgpu, unless `LATENTPDE_GPU` names another device. A process can open an adapter only once.
pub fn gpu() -> &'static Chosen {
    static GPU: LazyLock<Chosen> = LazyLock::new(|| {
        let choice = std::env::var("LATENTPDE_GPU").map_or(DeviceChoice::Wgpu, |name| name.try_into().unwrap());
        device::open(choice, Precision::Bf16).unwrap()
    });
    &GPU
}

pub struct Quiet;

impl Progress for Quiet {
    fn begin(&self, _: &str, _: f64) {}
    fn advance(&self, _: f64, _: &str) {}
    fn status(&self, _: &str) {}
    fn note(&self, _: &str) {}

    fn stop_requested(&self) -> bool {
        false
    }
}
