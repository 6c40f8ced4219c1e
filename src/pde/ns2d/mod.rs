//! 2D Navier-Stokes in vorticity form, on the periodic unit square:
//!
//! `∂w/∂t + u·∇w = ν∆w + f (sin + cos)(2π(x + y))`, with `∆ψ = -w` and `u = (∂ψ/∂y, -∂ψ/∂x)`.
//!
//! Pseudo-spectral with the two-thirds rule, and integrating-factor RK4 in time.

mod fourier;
#[cfg(test)]
mod tests;

use std::f64::consts::TAU;

use anyhow::{Result, ensure};
use rand_distr::{Distribution, StandardNormal};
use rustfft::num_complex::Complex32 as Complex;

use self::fourier::{Band, full_transform, wave};
use crate::random::Random;

pub const FORCING: f32 = 0.1;
/// The time of the first stored frame.
pub const FIRST_FRAME: usize = 5;
/// The most that the forcing adds to the speed in a unit of time.
const SPEED_MARGIN: f32 = 0.03;
const MAX_STEPS: f64 = 1e6;

/// A Gaussian field without a mean, whose mode k has the variance `2 · 7³ (4π²|k|² + 49)^-2.5`.
pub fn random_vorticity(shape @ [nx, ny]: [usize; 2], random: &mut Random) -> Vec<f32> {
    let mut field: Vec<Complex> = (0..nx * ny).map(|_| Complex::new(StandardNormal.sample(random), 0.0)).collect();
    full_transform(&mut field, shape, false);
    for (index, mode) in field.iter_mut().enumerate() {
        let variance = 2.0 * 343.0 * (squared([wave(index / ny, nx), wave(index % ny, ny)]) + 49.0).powf(-2.5);
        *mode *= if index == 0 { 0.0 } else { (variance / (nx * ny) as f64).sqrt() as f32 };
    }
    full_transform(&mut field, shape, true);
    field.iter().map(|value| value.re).collect()
}

/// The eigenvalue of `-∆`.
fn squared([i, j]: [isize; 2]) -> f64 {
    TAU * TAU * (i * i + j * j) as f64
}

pub struct Solver {
    viscosity: f64,
    time: usize,
    advection: Advection,
    /// The first half of the band's coefficients. The second half is their mirror image.
    state: Vec<Complex>,
    /// The mean, and the modes of the start that lie outside the band. They only diffuse.
    passive: Vec<([isize; 2], Complex)>,
}

/// The forcing minus `u·∇w`, from one complex transform each way.
///
/// With `z = u + iv`, `z² = u² - v² + 2iuv` holds both terms of `u·∇w = ∂x∂y (v² - u²) + (∂x² - ∂y²)(uv)`.
struct Advection {
    band: Band,
    to_velocity: Vec<Complex>,
    from_square: Vec<Complex>,
    forcing: Vec<Complex>,
    coefficients: Vec<Complex>,
}

impl Advection {
    fn load_velocity(&mut self, state: &[Complex]) {
        let (front, back) = self.coefficients.split_at_mut(state.len());
        back[0] = Complex::ZERO;
        for (((front, back), w), factor) in
            front.iter_mut().zip(back.iter_mut().rev()).zip(state).zip(&self.to_velocity)
        {
            (*front, *back) = (factor * w, -factor * w.conj());
        }
    }

    fn tendency(&mut self, state: &[Complex], tendency: &mut [Complex]) {
        self.load_velocity(state);
        self.band.map_values(&mut self.coefficients, |values| values.iter_mut().for_each(|z| *z *= *z));
        let pairs = self.coefficients.iter().zip(self.coefficients.iter().rev());
        for (((tendency, (front, back)), factor), forcing) in
            tendency.iter_mut().zip(pairs).zip(&self.from_square).zip(&self.forcing)
        {
            *tendency = forcing + factor * front + (factor * back).conj();
        }
    }

    /// The fastest turn of phase, in radians per unit of time, that the flow gives a mode of the band.
    fn rate(&mut self, state: &[Complex]) -> f64 {
        let [kx, ky] = self.band.shape.map(|len| (TAU * len as f64 / 3.0) as f32);
        let mut rate = 0.0_f32;
        self.load_velocity(state);
        self.band.map_values(&mut self.coefficients, |values| {
            rate = values.iter().map(|z| z.re.abs() * kx + z.im.abs() * ky).fold(rate, f32::max);
        });
        f64::from(rate + SPEED_MARGIN * kx.max(ky))
    }
}

impl Solver {
    pub fn new(vorticity: &[f32], shape: [usize; 2], viscosity: f64, forcing: f32) -> Self {
        Self::on(shape, vorticity, shape, viscosity, forcing)
    }

    /// On a `grid` that is no finer than the vorticity's `shape`.
    pub fn on(grid: [usize; 2], vorticity: &[f32], shape @ [nx, ny]: [usize; 2], viscosity: f64, forcing: f32) -> Self {
        let scale = ((grid[0] * grid[1]) as f32).recip();
        let mut spectrum: Vec<Complex> =
            vorticity.iter().map(|&w| Complex::new(w * ((nx * ny) as f32).recip(), 0.0)).collect();
        full_transform(&mut spectrum, shape, false);
        let band = Band::new(grid);
        let half = || band.waves().take(band.len() / 2);
        let kappa = |[i, j]: [isize; 2]| Complex::new(i as f32, j as f32) * TAU as f32;

        let state = half().map(|wave| spectrum[fourier::index(wave, shape)]).collect();
        let modes =
            spectrum.iter().enumerate().map(|(index, &mode)| ([wave(index / ny, nx), wave(index % ny, ny)], mode));
        let held = |wave: [isize; 2]| wave.iter().zip(grid).all(|(wave, len)| 2 * wave.unsigned_abs() <= len);
        let passive = modes.filter(|&(wave, _)| wave == [0, 0] || (held(wave) && !band.contains(wave))).collect();
        let advection = Advection {
            to_velocity: half().map(|wave| kappa(wave) / squared(wave) as f32).collect(),
            from_square: half().map(|wave| kappa(wave).conj().powi(2) * Complex::new(0.0, -0.25 * scale)).collect(),
            forcing: half()
                .map(|wave| if wave == [-1, -1] { Complex::new(0.5, 0.5) * forcing } else { Complex::ZERO })
                .collect(),
            coefficients: vec![Complex::ZERO; band.len()],
            band,
        };
        Self { viscosity, time: 0, advection, state, passive }
    }

    /// Goes on for a unit of time, in as many steps as the present speed needs.
    pub fn advance(&mut self, cfl: f64) -> Result<()> {
        let steps = (self.advection.rate(&self.state) / cfl).ceil();
        ensure!(
            steps <= MAX_STEPS,
            "at t = {} the flow needs {steps:.1e} steps per frame; check the initial state's scale and generate.cfl",
            self.time
        );
        let enstrophy = |state: &[Complex]| state.iter().map(Complex::norm_sqr).sum::<f32>().sqrt();
        let before = enstrophy(&self.state);
        self.advance_in(steps as usize);
        // Advection conserves this norm, and in a unit of time the forcing adds less than its amplitude.
        ensure!(
            enstrophy(&self.state) <= 1.05 * before + FORCING,
            "the solver blew up before t = {}; lower generate.cfl from {cfl} to 2 or less",
            self.time
        );
        Ok(())
    }

    fn advance_in(&mut self, steps: usize) {
        let (dt, len) = ((steps as f32).recip(), self.state.len());
        let decay = |wave| (-self.viscosity * squared(wave) * 0.5 / steps as f64).exp() as f32;
        let half_decay: Vec<f32> = self.advection.band.waves().take(len).map(decay).collect();
        let [mut stage, mut slope, mut sum] = [(); 3].map(|()| vec![Complex::ZERO; len]);
        let (w, advection) = (&mut self.state[..len], &mut self.advection);
        for _ in 0..steps {
            advection.tendency(w, &mut slope);
            for (k, &e) in half_decay.iter().enumerate() {
                (sum[k], stage[k]) = ((w[k] + slope[k] * (dt / 6.0)) * e, (w[k] + slope[k] * (dt / 2.0)) * e);
            }
            advection.tendency(&stage, &mut slope);
            for (k, &e) in half_decay.iter().enumerate() {
                (sum[k], stage[k]) = (sum[k] + slope[k] * (dt / 3.0), w[k] * e + slope[k] * (dt / 2.0));
            }
            advection.tendency(&stage, &mut slope);
            for (k, &e) in half_decay.iter().enumerate() {
                (sum[k], stage[k]) = (sum[k] + slope[k] * (dt / 3.0), (w[k] * e + slope[k] * dt) * e);
            }
            advection.tendency(&stage, &mut slope);
            for (k, &e) in half_decay.iter().enumerate() {
                w[k] = sum[k] * e + slope[k] * (dt / 6.0);
            }
        }
        self.time += 1;
    }

    /// The solution's values at the points of any grid, which is every k-th point where the solver's is k times finer.
    pub fn vorticity(&self, shape: [usize; 2]) -> Vec<f32> {
        let mut field = vec![Complex::ZERO; shape[0] * shape[1]];
        // Taking the real part adds each mirror image.
        for (wave, mode) in self.advection.band.waves().zip(&self.state) {
            field[fourier::index(wave, shape)] += mode * 2.0;
        }
        for &(wave, mode) in &self.passive {
            field[fourier::index(wave, shape)] +=
                mode * ((-self.viscosity * squared(wave) * self.time as f64).max(-40.0) as f32).exp();
        }
        full_transform(&mut field, shape, true);
        field.iter().map(|value| value.re).collect()
    }
}
