//! A built-in problem's solver on a coarser grid, started from a stored frame: the cheap way that needs no training.

use anyhow::Result;

use super::{ns2d, smoke3d};
use crate::config::{Generate, Problem};
use crate::data::{Layout, SMOKE_FIELDS};
use crate::grid::{three_axes, unravel};

/// Takes a solver to the next stored frame, and returns that.
pub type Advance = Box<dyn FnMut() -> Result<Vec<f32>> + Send>;

pub struct CoarseSolver<'a> {
    pub grid: Vec<usize>,
    settings: &'a Generate,
    parameters: &'a [String],
    time_stride: usize,
}

impl<'a> CoarseSolver<'a> {
    /// None, unless the data is read whole, as it was generated.
    pub fn all(settings: &'a Generate, layout: &'a Layout, time_stride: usize) -> Vec<Self> {
        let varies =
            |name: &str, [low, high]: [f64; 2]| low != high && !layout.parameters.iter().any(|known| known == name);
        let unknown = varies("viscosity", settings.viscosity.ends())
            || settings.buoyancy.is_some_and(|range| varies("buoyancy", range.ends()));
        let eighths: &[usize] = match settings.problem {
            _ if unknown || layout.grid.shape != settings.grid => &[],
            Problem::Ns2d => &[2, 3, 4, 6, 8],
            Problem::Smoke3d if layout.fields == SMOKE_FIELDS => &[2, 4],
            Problem::Smoke3d => &[],
        };
        let fits = |eighths: &&usize| {
            settings.grid.iter().all(|len| (len * **eighths).is_multiple_of(8) && len * **eighths >= 32)
        };
        let solver = |eighths: &usize| Self {
            grid: settings.grid.iter().map(|len| len * eighths / 8).collect(),
            settings,
            parameters: &layout.parameters,
            time_stride,
        };
        eighths.iter().filter(fits).map(solver).collect()
    }

    /// Smoke must be at rest, since a stored velocity is not the solver's staggered one.
    pub fn can_start_at(&self, frame: usize) -> bool {
        self.settings.problem == Problem::Ns2d || frame == 0
    }

    pub fn start(&self, frame: &[f32], parameters: &[f64]) -> Result<Advance> {
        let value = |name: &str, fixed: f64| {
            self.parameters.iter().position(|known| known == name).map_or(fixed, |index| parameters[index])
        };
        let (settings, stride, viscosity) =
            (self.settings, self.time_stride, value("viscosity", self.settings.viscosity.ends()[0]));
        let [fine @ [_, nx, ny], coarse] = [&settings.grid, &self.grid].map(|shape| three_axes(shape, 1));
        if settings.problem == Problem::Ns2d {
            let (mut solver, cfl) =
                (ns2d::Solver::on([coarse[1], coarse[2]], frame, [nx, ny], viscosity, ns2d::FORCING), settings.cfl);
            return Ok(Box::new(move || {
                (0..stride).try_for_each(|_| solver.advance(cfl)).map(|()| solver.vorticity([nx, ny]))
            }));
        }
        let factor = fine[0] / coarse[0];
        let mut smoke = vec![0.0; coarse.iter().product()];
        for (cell, values) in frame.chunks_exact(SMOKE_FIELDS.len()).enumerate() {
            let [x, y, z] = unravel(cell, fine).map(|place| place / factor);
            smoke[(x * coarse[1] + y) * coarse[2] + z] += values[0] / factor.pow(3) as f32;
        }
        let widening = settings.solver_grid.as_ref().unwrap_or(&settings.grid)[0] as f64 / coarse[0] as f64;
        let buoyancy = value("buoyancy", settings.buoyancy.map_or(smoke3d::BUOYANCY, |range| range.ends()[0]));
        let settings = Generate { cell: settings.cell.map(|cell| cell * widening), ..settings.clone() };
        let mut solver = smoke3d::Solver::new(&smoke, coarse, &settings, viscosity, buoyancy)?;
        Ok(Box::new(move || {
            (0..stride).for_each(|_| solver.advance());
            Ok(refined(solver.frame(coarse)?, coarse, factor))
        }))
    }
}

/// Interpolates linearly between the cells' centres, one axis after another.
fn refined(mut values: Vec<f32>, shape: [usize; 3], factor: usize) -> Vec<f32> {
    let mut inner = values.len() / shape.iter().product::<usize>();
    for len in shape.into_iter().rev() {
        let mut finer = Vec::with_capacity(values.len() * factor);
        for (line, place) in
            values.chunks(len * inner).flat_map(|line| (0..len * factor).map(move |place| (line, place)))
        {
            let position = ((place as f32 + 0.5) / factor as f32 - 0.5).clamp(0.0, (len - 1) as f32);
            let [low, high] = [position.floor(), position.ceil()].map(|cell| &line[cell as usize * inner..][..inner]);
            finer.extend(low.iter().zip(high).map(|(low, high)| low + position.fract() * (high - low)));
        }
        (values, inner) = (finer, inner * len * factor);
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refining_keeps_a_slope_away_from_the_walls() {
        let field = |shape: [usize; 3], size: f32| {
            let cell = |cell| {
                let [x, y, z] = unravel(cell, shape).map(|place| (place as f32 + 0.5) * size);
                [x + 2.0 * y - 3.0 * z, y]
            };
            (0..shape.iter().product()).flat_map(cell).collect::<Vec<_>>()
        };
        let (actual, expected) = (refined(field([3, 4, 5], 2.0), [3, 4, 5], 2), field([6, 8, 10], 1.0));
        let inside = |index: &usize| {
            unravel(index / 2, [6, 8, 10]).iter().zip([5, 7, 9]).all(|(&place, last)| place % last != 0)
        };
        assert!(
            actual.len() == expected.len()
                && (0..actual.len()).filter(inside).all(|index| actual[index] == expected[index])
        );
    }
}
