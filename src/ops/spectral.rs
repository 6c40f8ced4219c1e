//! Spectral convolution: a DFT of the kept modes only, axis by axis as matrix products, on a grid of any size.

use std::f64::consts::TAU;

use burn::Tensor;

use super::{Field, Weight, cpu, on_gpu, plus, tensor};

/// How many wave numbers each axis keeps: `[-m, m)` on the leading axes and `[0, m)` on the last.
/// An axis of length 1 has the constant alone.
pub fn kept_modes(extent: [usize; 3], modes: [usize; 3]) -> [usize; 3] {
    [(2 * modes[0]).min(extent[0]), (2 * modes[1]).min(extent[1]), modes[2]]
}

/// `irfftn(rfftn(x) · weight) + residual` on the kept modes, which are in the FFT's order.
/// `weight` is `[mode, in, 2 · out]`: the real parts, then the imaginary ones.
pub fn spectral_conv(x: Field, weight: Weight<3>, modes: [usize; 3], residual: Option<Field>) -> Field {
    on_gpu!(x.device(), gpu::apply(gpu::Spectral::new(x.dims(), weight, modes), x, residual));
    cpu::apply(cpu::Spectral::new(x.dims(), weight.shape[2] / 2, modes), x, [Some(weight.flat()), None], residual)
}

/// The DFT of one axis as a real `[rows, cols]` matrix, scaled so that its transpose is the inverse.
#[derive(Debug)]
pub struct Pass {
    pub matrix: Vec<f32>,
    pub rows: usize,
    pub cols: usize,
    /// Columns for each cell: 1 if it is real, 2 if it is complex.
    pub parts: usize,
    /// The cells of the axes before this one.
    pub lines: usize,
}

/// The passes that take a sample `[x, y, z, c]` to `[re/im, kx, ky, kz, c]`, last axis first.
///
/// Each leaves re/im in front of its modes, where the next contracts it together with its own axis.
pub fn passes(extent: [usize; 3], modes: [usize; 3]) -> Vec<Pass> {
    let kept = kept_modes(extent, modes);
    let axes = (0..3).rev().filter(|&axis| axis == 2 || extent[axis] > 1);
    axes.map(|axis| {
        let (len, kept, real) = (extent[axis], kept[axis], axis == 2);
        let parts = if real { 1 } else { 2 };
        let (rows, cols) = (2 * kept, parts * len);
        let mut matrix = vec![0.0; rows * cols];
        for mode in 0..kept {
            let wave = if real || mode < kept.div_ceil(2) { mode } else { len + mode - kept };
            // On the real axis a mode also stands for its mirror image.
            let copies = if real && wave > 0 && 2 * wave < len { 2.0 } else { 1.0 };
            let scale = (copies / len as f64).sqrt();
            for cell in 0..len {
                let (sin, cos) = (TAU * (wave * cell % len) as f64 / len as f64).sin_cos();
                let (sin, cos) = ((sin * scale) as f32, (cos * scale) as f32);
                let (re, im) = (mode * cols, (kept + mode) * cols);
                if real {
                    (matrix[re + cell], matrix[im + cell]) = (cos, -sin);
                } else {
                    matrix[re + 2 * cell..][..2].copy_from_slice(&[cos, sin]);
                    matrix[im + 2 * cell..][..2].copy_from_slice(&[-sin, cos]);
                }
            }
        }
        Pass { matrix, rows, cols, parts, lines: extent[..axis].iter().product() }
    })
    .collect()
}

pub(super) fn definition(x: Field, weight: Tensor<3>, modes: [usize; 3], residual: Option<Field>) -> Field {
    let ([batch, nx, ny, nz, inputs], device) = (x.dims(), x.device());
    let (kept, outputs) = (weight.dims()[0], weight.dims()[2] / 2);
    let passes = passes([nx, ny, nz], modes);
    let matrix = |pass: &Pass| tensor(pass.matrix.clone(), [1, pass.rows, pass.cols], &device);
    let along = |matrix: Tensor<3>, pass: &Pass, x: Tensor<3>| {
        let len = matrix.dims()[2];
        matrix.matmul(x.reshape([(batch * pass.lines) as i64, len as i64, -1]))
    };

    let spectrum = passes.iter().fold(x.flatten(1, 3), |x, pass| along(matrix(pass), pass, x));
    let products = spectrum.reshape([batch * 2, kept, inputs]).swap_dims(0, 1).matmul(weight);
    let products = products.reshape([kept, batch, 4, outputs]);
    let [re_re, re_im, im_re, im_im] = [0, 1, 2, 3].map(|part| products.clone().narrow(2, part, 1));
    let mixed = Tensor::cat(vec![re_re - im_im, re_im + im_re], 2).reshape([kept, batch * 2, outputs]).swap_dims(0, 1);
    let y = passes.iter().rev().fold(mixed, |x, pass| along(matrix(pass).transpose(), pass, x));
    plus(y.reshape([batch, nx, ny, nz, outputs]), residual)
}
