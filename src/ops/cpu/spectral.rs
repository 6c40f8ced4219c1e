//! The spectral convolution: each sample goes through all axes while it is in cache, and each mode is one product.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use rayon::prelude::*;

use super::ahead::Ahead;
use super::buffer::Interleaved;
use super::matmul::{Matrix, Target, product};
use super::simd::*;
use super::{Buffer, TASK_LEN, dft};
use crate::ops::autodiff::InputGradient;
use crate::ops::cpu::kernel::{Kernel, Operands, Totals, Wanted};
use crate::ops::spectral::{Pass, kept_modes, passes};

#[derive(Debug)]
pub struct Spectral {
    shape: [usize; 5],
    outputs: usize,
    modes: usize,
    passes: Arc<Vec<Pass>>,
}

/// The kept modes of a batch, `[sample, re/im, mode, channel]`.
#[derive(Debug)]
pub struct Spectrum(Buffer);

impl Spectral {
    pub fn new(shape: [usize; 5], outputs: usize, modes: [usize; 3]) -> Self {
        type Cache = HashMap<[[usize; 3]; 2], Arc<Vec<Pass>>>;
        static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);
        let extent = [shape[1], shape[2], shape[3]];
        let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
        let passes = cache.entry([extent, modes]).or_insert_with(|| Arc::new(passes(extent, modes))).clone();
        Self { shape, outputs, modes: kept_modes(extent, modes).iter().product(), passes }
    }

    /// Rows in a mode's matrix: the real and the imaginary part of each sample.
    fn rows(&self) -> usize {
        2 * self.shape[0]
    }

    /// The values in one sample's spectrum.
    fn sample_stride(&self, channels: usize) -> usize {
        2 * self.modes * channels
    }

    fn analyse(&self, field: &[f32], channels: usize) -> Spectrum {
        let mut spectrum = Buffer::dirty(self.shape[0] * self.sample_stride(channels));
        let samples =
            spectrum.par_chunks_mut(self.sample_stride(channels)).zip(field.par_chunks(field.len() / self.shape[0]));
        samples.for_each(|(spectrum, field)| dft::analyse(&self.passes, field, spectrum));
        Spectrum(spectrum)
    }

    fn synthesise(&self, Spectrum(spectrum): &Spectrum, channels: usize, addend: Option<&[f32]>) -> Buffer {
        let len = self.shape[1..4].iter().product::<usize>() * channels;
        let mut field = Buffer::dirty(self.shape[0] * len);
        let samples = field.par_chunks_mut(len).zip(spectrum.par_chunks(self.sample_stride(channels))).enumerate();
        samples.for_each(|(sample, (field, spectrum))| {
            dft::synthesise(&self.passes, spectrum, addend.map(|addend| &addend[sample * len..]), field);
        });
        field
    }

    /// One mode of a spectrum as `[2 · sample, channel]`, copied because its rows lie far apart.
    fn read_mode<'a>(
        &self,
        Spectrum(spectrum): &Spectrum,
        mode: usize,
        channels: usize,
        copy: &'a mut [f32],
    ) -> Matrix<'a> {
        for (row, copy) in copy.chunks_exact_mut(channels).take(self.rows()).enumerate() {
            copy.copy_from_slice(&spectrum[(row * self.modes + mode) * channels..][..channels]);
        }
        Matrix::new(copy, self.rows(), channels)
    }

    /// Room for a mode's rows with `cols` columns.
    fn scratch(&self, cols: usize) -> Buffer {
        Buffer::dirty(self.rows() * cols)
    }
}

impl Kernel for Spectral {
    type Saved = Arc<Spectrum>;

    fn output_shape(&self) -> [usize; 5] {
        let [batch, nx, ny, nz, _] = self.shape;
        [batch, nx, ny, nz, self.outputs]
    }

    fn forward(&self, Operands { input, weight, .. }: Operands, addend: Option<&[f32]>) -> (Buffer, Self::Saved) {
        let (inputs, outputs) = (self.shape[4], self.outputs);
        let spectrum = self.analyse(input, inputs);
        let mut mixed = Buffer::dirty(self.shape[0] * self.sample_stride(outputs));
        let shared = Interleaved::new(&mut mixed);
        weight.par_chunks(inputs * 2 * outputs).with_min_len(TASK_LEN.div_ceil(inputs * outputs)).enumerate().for_each_init(
            || (self.scratch(inputs), self.scratch(2 * outputs)),
            |(x, products), (mode, weight)| {
                let x = self.read_mode(&spectrum, mode, inputs, x);
                let ahead = Ahead::after([weight]);
product(x, Matrix::new(weight, inputs, 2 * outputs), Target::set(products, 2 * outputs).fetching(&ahead));
                vectorised!(simd => for (sample, products) in products.chunks_exact(4 * outputs).enumerate() {
                    let [re_re, re_im, im_re, im_im] = [0, 1, 2, 3].map(|part| &products[part * outputs..]);
                    // SAFETY: this task alone has this mode of each row.
                    let [re, im] = [0, 1].map(|part| unsafe { shared.part(((2 * sample + part) * self.modes + mode) * outputs, outputs) });
                    for start in starts(outputs) {
                        store(load(simd, re_re, start) - load(simd, im_im, start), re, start);
                        store(load(simd, re_im, start) + load(simd, im_re, start), im, start);
                    }
                });
            },
        );
        (self.synthesise(&Spectrum(mixed), outputs, addend), Arc::new(spectrum))
    }

    fn backward(
        &self,
        Operands { weight, .. }: Operands,
        spectrum: &Self::Saved,
        grad: &[f32],
        [weight_grad, _]: Totals,
        wanted: Wanted,
    ) -> Option<Buffer> {
        let (inputs, outputs) = (self.shape[4], self.outputs);
        let Spectrum(grad) = self.analyse(grad, outputs);
        let mut unmixed = Buffer::dirty(spectrum.0.len());
        let (shared, mode_len) = (Interleaved::new(&mut unmixed), inputs * 2 * outputs);
        weight_grad.par_chunks_mut(mode_len).zip(weight.par_chunks(mode_len)).enumerate().for_each_init(
            || (self.scratch(inputs), self.scratch(2 * outputs)),
            |(x, products), (mode, (dw, weight))| {
                // The gradient of the forward pass's four products: [[re, im], [im, -re]].
                for (sample, products) in products.chunks_exact_mut(4 * outputs).enumerate() {
                    let [re, im] =
                        [0, 1].map(|part| &grad[((2 * sample + part) * self.modes + mode) * outputs..][..outputs]);
                    for (part, (values, sign)) in
                        products.chunks_exact_mut(outputs).zip([(re, 1.0), (im, 1.0), (im, 1.0), (re, -1.0)])
                    {
                        part.iter_mut().zip(values).for_each(|(part, value)| *part = sign * value);
                    }
                }
                let (products, ahead) = (Matrix::new(products, self.rows(), 2 * outputs), Ahead::after([dw, weight]));
                product(
                    self.read_mode(spectrum, mode, inputs, x).transposed(),
                    products,
                    Target::set(dw, 2 * outputs).adding(true).fetching(&ahead),
                );
                product(
                    products,
                    Matrix::new(weight, inputs, 2 * outputs).transposed(),
                    Target::set(x, inputs).fetching(&ahead),
                );
                for (row, dx) in x.chunks_exact(inputs).enumerate() {
                    // SAFETY: this task alone has this mode of each row.
                    unsafe { shared.part((row * self.modes + mode) * inputs, inputs) }.copy_from_slice(dx);
                }
            },
        );
        matches!(wanted, InputGradient::AddedTo(_))
            .then(|| self.synthesise(&Spectrum(unmixed), inputs, wanted.earlier()))
    }
}
