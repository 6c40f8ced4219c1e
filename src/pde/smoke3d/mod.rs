//! Buoyant smoke in a closed box, on a staggered grid. A step carries the smoke, carries the velocity and adds
//! buoyancy along the last axis, diffuses the velocity, and projects it onto divergence-free fields.

mod lattice;
#[cfg(test)]
mod tests;
mod transforms;

use anyhow::{Context, Result, ensure};

pub use transforms::random_smoke;

use self::lattice::Lattice;
use self::transforms::Poisson;
use crate::config::{Advection, Generate};
use crate::grid::unravel;

pub const TIME_STEP: f32 = 0.75;
pub const BUOYANCY: f64 = 0.5;
/// Explicit diffusion is stable while `viscosity · step / cell²` is below this. A longer step is cut up.
const STABLE_DIFFUSION: f64 = 1.0 / 6.0;
const MOST_DIFFUSION_STEPS: f64 = 1000.0;

pub struct Solver {
    lattice: Lattice,
    smoke: Vec<f32>,
    /// Each component on the far face of each cell. It is zero on the walls and beyond.
    velocity: [Vec<f32>; 3],
    poisson: Poisson,
    advection: Advection,
    /// Cells that a unit speed covers in a step.
    travel: f32,
    buoyancy: f32,
    diffusion: f32,
    diffusion_steps: usize,
}

impl Solver {
    /// With the air at rest.
    pub fn new(smoke: &[f32], shape: [usize; 3], settings: &Generate, viscosity: f64, buoyancy: f64) -> Result<Self> {
        let (cell, advection) =
            settings.cell.zip(settings.advection).context("generate.cell or generate.advection is unset")?;
        let diffusion = viscosity * f64::from(TIME_STEP) / (cell * cell);
        let diffusion_steps = (diffusion / STABLE_DIFFUSION).ceil();
        ensure!(
            diffusion_steps <= MOST_DIFFUSION_STEPS,
            "generate.viscosity is too high for cells of {cell}; lower it, or raise generate.cell"
        );
        let lattice = Lattice::new(shape);
        Ok(Self {
            smoke: lattice.scalar(|_, place| smoke[lattice.unpadded(place)]),
            velocity: [(); 3].map(|()| vec![0.0; lattice.len()]),
            poisson: Poisson::new(shape),
            lattice,
            advection,
            travel: TIME_STEP / cell as f32,
            buoyancy: buoyancy as f32,
            diffusion: (diffusion / diffusion_steps.max(1.0)) as f32,
            diffusion_steps: diffusion_steps as usize,
        })
    }

    pub fn advance(&mut self) {
        self.smoke = self.carried_smoke();
        self.velocity = [0, 1, 2]
            .map(|axis| (0..self.diffusion_steps).fold(self.driven(axis), |field, _| self.diffused(axis, &field)));
        self.project();
    }

    #[inline(always)]
    fn centred_velocity(&self, index: usize) -> [f32; 3] {
        [0, 1, 2]
            .map(|axis| 0.5 * (self.velocity[axis][index] + self.velocity[axis][index - self.lattice.strides[axis]]))
    }

    fn carried_smoke(&self) -> Vec<f32> {
        let Self { lattice, smoke, .. } = self;
        let around = |field: &[f32], index: usize, place, travel: f32| {
            lattice.around(field, place, self.centred_velocity(index), travel)
        };
        let carried = lattice.scalar(|index, place| around(smoke, index, place, -self.travel).value());
        if self.advection == Advection::SemiLagrangian {
            return carried;
        }
        // MacCormack: carrying the result back shows the error, and half of it is taken off, within the source's range.
        lattice.scalar(|index, place| {
            let returned = around(&carried, index, place, self.travel).value();
            around(smoke, index, place, -self.travel).limit(carried[index] + 0.5 * (smoke[index] - returned))
        })
    }

    /// One component, carried by the velocity and pushed by buoyancy.
    fn driven(&self, axis: usize) -> Vec<f32> {
        let (next, lift) = (self.lattice.strides[axis], if axis == 2 { 0.5 * TIME_STEP * self.buoyancy } else { 0.0 });
        self.lattice.component(axis, |index, place| {
            let (here, there) = (self.centred_velocity(index), self.centred_velocity(index + next));
            let velocity = [0, 1, 2].map(|other| {
                if other == axis { self.velocity[axis][index] } else { 0.5 * (here[other] + there[other]) }
            });
            let carried = self.lattice.around(&self.velocity[axis], place, velocity, -self.travel).value();
            carried + lift * (self.smoke[index] + self.smoke[index + next])
        })
    }

    fn diffused(&self, axis: usize, field: &[f32]) -> Vec<f32> {
        self.lattice.component(axis, |index, _| {
            let neighbours: f32 =
                self.lattice.strides.iter().map(|stride| field[index - stride] + field[index + stride]).sum();
            field[index] + self.diffusion * (neighbours - 6.0 * field[index])
        })
    }

    /// Of each cell, times the cell's size.
    fn divergence(&self) -> Vec<f32> {
        let outflow = |index: usize, axis: usize| {
            self.velocity[axis][index] - self.velocity[axis][index - self.lattice.strides[axis]]
        };
        self.lattice.cells().map(|index| (0..3).map(|axis| outflow(index, axis)).sum()).collect()
    }

    fn project(&mut self) {
        let (lattice, pressure) = (&self.lattice, self.poisson.solve(self.divergence()));
        let pressure = lattice.scalar(|_, place| pressure[lattice.unpadded(place)]);
        for (axis, field) in self.velocity.iter_mut().enumerate() {
            *field = lattice
                .component(axis, |index, _| field[index] - (pressure[index + lattice.strides[axis]] - pressure[index]));
        }
    }

    /// Smoke and the velocity at the centres, as means over the cells of `grid`, which divides the solver's.
    pub fn frame(&self, grid: [usize; 3]) -> Result<Vec<f32>> {
        let factors = [0, 1, 2].map(|axis| self.lattice.shape[axis] / grid[axis]);
        let share = (factors.iter().product::<usize>() as f32).recip();
        let mut frame = vec![[0.0; 4]; grid.iter().product()];
        for (cell, index) in self.lattice.cells().enumerate() {
            let (place, [u, v, w]) = (unravel(cell, self.lattice.shape), self.centred_velocity(index));
            let mean = &mut frame[(0..3).fold(0, |cell, axis| cell * grid[axis] + place[axis] / factors[axis])];
            mean.iter_mut().zip([self.smoke[index], u, v, w]).for_each(|(mean, value)| *mean += share * value);
        }
        ensure!(
            frame.as_flattened().iter().all(|value| value.is_finite()),
            "the smoke's values overflow; scale generate.initial down"
        );
        Ok(frame.into_flattened())
    }
}
