//! The error of each sample.

use super::{Field, cpu, on_gpu};

/// Added to the mean square of a normalised target, so that a frame at rest does not swamp its batch.
pub(super) const TARGET_FLOOR: f32 = 1e-2;
/// Keeps the root's slope finite where the error is zero.
pub(super) const ERROR_FLOOR: f32 = 1e-12;

/// `weight` times the mean square error, or its root relative to the target's, as `[batch, 1, 1, 1, 1]`.
/// The target takes no gradient.
pub fn loss(prediction: Field, target: Field, relative: bool, weight: f32) -> Field {
    on_gpu!(prediction.device(), gpu::apply(gpu::Loss::new(target, relative, weight), prediction, None));
    cpu::apply(cpu::Loss::new(target, relative, weight), prediction, [None, None], None)
}

pub(super) fn definition(prediction: Field, target: Field, relative: bool, weight: f32) -> Field {
    let mean_square = |field: Field| field.flatten::<2>(1, 4).square().mean_dim(1).reshape([-1, 1, 1, 1, 1]);
    let error = mean_square(prediction - target.clone());
    weight * if relative { ((error + ERROR_FLOOR) / (mean_square(target) + TARGET_FLOOR)).sqrt() } else { error }
}
