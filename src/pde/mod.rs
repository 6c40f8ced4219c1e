//! The built-in problems, simulated into a data file.

mod ns2d;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::DecimalBytes;
use rayon::prelude::*;
use serde_json::json;

use crate::config::{self, Config, Generate, Symmetries};
use crate::data::{Dataset, Description, Npy, Writer};
use crate::grid::Boundary;
use crate::progress::{Interrupted, Progress};
use crate::{memory, random};

/// Trajectories are written in order, so that a file can be resumed. This many per thread are solved in between.
const ROUND_PER_THREAD: usize = 8;
const ROUND_BYTES: usize = 1 << 29;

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
        let initial = settings.initial.as_deref().map(open_initial).transpose().context("generate.initial")?;
        if let Some(initial) = &initial {
            settings.trajectories = initial.layout.trajectories;
            settings.solver_grid = Some(initial.layout.grid.shape.clone());
        }
        settings.solver_grid.get_or_insert_with(|| settings.grid.iter().map(|&len| len.max(128)).collect());
        settings.check_limits()?;
        let mut origin = json!({ "generate": settings });
        match &initial {
            Some(initial) => origin["generate"]["initial"] = initial.fingerprint()?.into(),
            None => origin["seed"] = seed.into(),
        }
        let description = Description {
            axes: Description::written_axes(&['x', 'y']),
            fields: vec!["vorticity".into()],
            boundary: vec![Boundary::Periodic; 2],
            time_step: Some(1.0),
            symmetries: Symmetries::Ns2d,
            origin,
        };
        Ok(Self { settings, description, seed, initial })
    }

    /// Whether the file at `path` came from `generate`, with any settings.
    pub fn made(path: &Path) -> Result<bool> {
        Ok(Description::read(path)?.is_some_and(|description| description.is_made_by("generate")))
    }

    pub fn shape(&self) -> Vec<usize> {
        [&[self.settings.trajectories, self.settings.frames, 1], &self.settings.grid[..]].concat()
    }

    pub fn write(&self, path: &Path, progress: &dyn Progress) -> Result<()> {
        let Generate { trajectories, frames, .. } = self.settings;
        let trajectory_bytes = 4 * self.shape()[1..].iter().product::<usize>();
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
        let Generate { frames, viscosity, cfl, ref grid, ref solver_grid, .. } = self.settings;
        let [grid, solver_grid] = [grid, solver_grid.as_ref().unwrap_or(grid)].map(|shape| [shape[0], shape[1]]);
        let mut start = vec![0.0; solver_grid[0] * solver_grid[1]];
        match &self.initial {
            Some(initial) => initial.read(index, 0, &mut start)?,
            None => {
                start = ns2d::random_vorticity(solver_grid, &mut random::generator(self.seed, "initial state", index))
            }
        }
        let mut solver = ns2d::Solver::new(&start, solver_grid, viscosity, ns2d::FORCING);
        (1..ns2d::FIRST_FRAME).try_for_each(|_| solver.advance(cfl))?;
        let frame = |_| {
            progress.check_stop()?;
            solver.advance(cfl).map(|()| solver.vorticity(grid))
        };
        (0..frames).map(frame).collect()
    }
}

fn open_initial(path: &Path) -> Result<Dataset> {
    let shape = Npy::open(path)?.shape;
    ensure!(shape.len() == 3, "{} has the shape {shape:?}, but must be [trajectory, x, y]", path.display());
    Dataset::open(&config::Data { path: path.into(), axes: Some("n x y".into()), ..Config::placeholder("").data })
}
