//! The built-in problems, simulated into a data file.

mod ns2d;
mod smoke3d;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::DecimalBytes;
use rayon::prelude::*;
use serde_json::json;

use crate::config::{self, Config, Generate, Problem, Symmetries};
use crate::data::{Dataset, Description, Npy, SMOKE_FIELDS, Writer};
use crate::grid::Boundary;
use crate::progress::{Interrupted, Progress};
use crate::{memory, random};

/// Trajectories are written in order, so that a file can be resumed. This many per thread are solved in between.
const ROUND_PER_THREAD: usize = 8;
const ROUND_BYTES: usize = 1 << 29;
const SOLVER_BYTES_PER_CELL: usize = 64;

/// A checked request for data.
pub struct Simulation {
    /// With the sizes that `initial` sets, and the solver's grid, filled in.
    pub settings: Generate,
    pub description: Description,
    seed: u64,
    initial: Option<Dataset>,
}

impl Simulation {
    pub fn new(settings: &Generate, seed: u64) -> Result<Self> {
        let mut settings = settings.clone();
        let (smoke, axes) = (settings.problem == Problem::Smoke3d, &['x', 'y', 'z'][..settings.grid.len()]);
        let initial =
            settings.initial.as_deref().map(|path| open_initial(path, axes)).transpose().context("generate.initial")?;
        if let Some(initial) = &initial {
            settings.trajectories = initial.layout.trajectories;
            settings.solver_grid = Some(initial.layout.grid.shape.clone());
        }
        let least = if smoke { 0 } else { 128 };
        let solver_grid =
            settings.solver_grid.get_or_insert_with(|| settings.grid.iter().map(|&len| len.max(least)).collect());
        if smoke && !solver_grid.iter().zip(&settings.grid).all(|(fine, &len)| fine.is_multiple_of(len)) {
            ensure!(
                initial.is_some(),
                "smoke is stored as means over whole cells, so generate.solver_grid must be a multiple of generate.grid"
            );
            settings.grid.clone_from(solver_grid);
        }
        settings.check_limits()?;
        let mut origin = json!({ "generate": settings });
        match &initial {
            Some(initial) => origin["generate"]["initial"] = initial.fingerprint()?.into(),
            None => origin["seed"] = seed.into(),
        }
        let (fields, boundary, time_step, symmetries) = match settings.problem {
            Problem::Ns2d => (&["vorticity"][..], Boundary::Periodic, 1.0, Symmetries::Ns2d),
            Problem::Smoke3d => (&SMOKE_FIELDS[..], Boundary::Wall, smoke3d::TIME_STEP.into(), Symmetries::Smoke3d),
        };
        let description = Description {
            axes: Description::written_axes(axes),
            fields: fields.iter().map(|&field| field.into()).collect(),
            boundary: vec![boundary; axes.len()],
            time_step: Some(time_step),
            symmetries,
            origin,
        };
        Ok(Self { settings, description, seed, initial })
    }

    /// Whether the file at `path` came from `generate`, with any settings.
    pub fn made(path: &Path) -> Result<bool> {
        Ok(Description::read(path)?.is_some_and(|description| description.is_made_by("generate")))
    }

    pub fn shape(&self) -> Vec<usize> {
        [&[self.settings.trajectories, self.settings.frames, self.description.fields.len()], &self.settings.grid[..]]
            .concat()
    }

    pub fn write(&self, path: &Path, progress: &dyn Progress) -> Result<()> {
        let Generate { trajectories, frames, .. } = self.settings;
        let solver_cells: usize = self.settings.solver_grid.iter().flatten().product();
        let frames_bytes = self.shape()[1..].iter().fold(4, |bytes: usize, &len| bytes.saturating_mul(len));
        let trajectory_bytes = frames_bytes.saturating_add(SOLVER_BYTES_PER_CELL * solver_cells);
        ensure!(
            trajectory_bytes as u64 <= memory::total_bytes() / 2,
            "one trajectory takes {}, which is over half of the machine's memory; lower generate.frames or generate.grid",
            DecimalBytes(trajectory_bytes as u64)
        );
        let mut writer = Writer::create(path, self.shape(), self.description.clone(), true)?;
        let round = (ROUND_PER_THREAD * rayon::current_num_threads()).min(ROUND_BYTES / trajectory_bytes).max(1);
        let done = writer.whole_trajectories()?;
        progress.begin("generate", done as f64 / trajectories as f64);
        for first in (done..trajectories).step_by(round) {
            let last = trajectories.min(first + round);
            let solved: Vec<_> =
                (first..last).into_par_iter().with_max_len(1).map(|index| self.trajectory(index, progress)).collect();
            for (index, solution) in (first..).zip(solved) {
                match solution {
                    Ok(solution) => {
                        (0..frames).zip(solution).try_for_each(|(time, frame)| writer.write(index, time, &frame))?
                    }
                    Err(error) if error.is::<Interrupted>() => return Err(error),
                    Err(error) => {
                        writer.discard();
                        return Err(error.context(format!("trajectory {index}")));
                    }
                }
            }
            progress.advance(last as f64 / trajectories as f64, &format!("{last} of {trajectories} trajectories"));
        }
        writer.finish()
    }

    fn trajectory(&self, index: usize, progress: &dyn Progress) -> Result<Vec<Vec<f32>>> {
        let Generate { problem, frames, viscosity, cfl, ref grid, ref solver_grid, .. } = self.settings;
        let (solver_grid, mut random) =
            (solver_grid.as_ref().unwrap_or(grid), random::generator(self.seed, "initial state", index));
        let given = self
            .initial
            .as_ref()
            .map(|initial| initial.read_step(&initial.layout.clips()[index..=index], 0))
            .transpose()?;
        let mut frame: Box<dyn FnMut(usize) -> Result<Vec<f32>>> = match problem {
            Problem::Ns2d => {
                let [grid, solver_grid] = [grid, solver_grid].map(|shape| [shape[0], shape[1]]);
                let start = given.unwrap_or_else(|| ns2d::random_vorticity(solver_grid, &mut random));
                let mut solver = ns2d::Solver::new(&start, solver_grid, viscosity, ns2d::FORCING);
                (1..ns2d::FIRST_FRAME).try_for_each(|_| solver.advance(cfl))?;
                Box::new(move |_| solver.advance(cfl).map(|()| solver.vorticity(grid)))
            }
            Problem::Smoke3d => {
                let [grid, solver_grid] = [grid, solver_grid].map(|shape| [shape[0], shape[1], shape[2]]);
                let start = given.unwrap_or_else(|| smoke3d::random_smoke(solver_grid, &mut random));
                let mut solver = smoke3d::Solver::new(&start, solver_grid, &self.settings)?;
                Box::new(move |time| {
                    if time > 0 {
                        solver.advance();
                    }
                    solver.frame(grid)
                })
            }
        };
        (0..frames).map(|time| progress.check_stop().map_err(Into::into).and_then(|()| frame(time))).collect()
    }
}

fn open_initial(path: &Path, axes: &[char]) -> Result<Dataset> {
    let (shape, names) = (Npy::open(path)?.shape, axes.iter().map(char::to_string).collect::<Vec<_>>().join(", "));
    ensure!(
        shape.len() == 1 + axes.len(),
        "{} has the shape {shape:?}, but must be [trajectory, {names}]",
        path.display()
    );
    Dataset::open(&config::Data {
        path: path.into(),
        axes: Some(format!("n, {names}")),
        ..Config::placeholder("").data
    })
}
