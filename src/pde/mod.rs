//! The built-in problems, simulated into a data file.

mod coarse;
mod ns2d;
mod smoke3d;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use indicatif::DecimalBytes;
use rand::RngExt;
use rayon::prelude::*;
use serde_json::json;

pub use coarse::CoarseSolver;

use crate::config::{self, Config, Drawn, Generate, Late, Problem, Symmetries};
use crate::data::{Container, Dataset, Description, Header, Labels, Layout, SMOKE_FIELDS, Writer, transposed};
use crate::grid::{Boundary, Grid};
use crate::progress::{Interrupted, Progress};
use crate::{memory, random, ranks};

/// Trajectories are written in order, so that a file can be resumed. This many per thread are solved in between.
const ROUND_PER_THREAD: usize = 8;
const ROUND_BYTES: usize = 1 << 29;
const SOLVER_BYTES_PER_CELL: usize = 64;

/// A checked request for data.
pub struct Simulation {
    /// With the sizes that `initial` sets, and the solver's grid, filled in.
    pub settings: Generate,
    pub description: Description,
    layout: Layout,
    seed: u64,
    initial: Option<Dataset>,
}

/// One run of the solver, which is stored as this many trajectories from `first` on.
#[derive(Clone, Copy)]
struct Run {
    first: usize,
    pieces: usize,
}

impl Run {
    fn all(settings: &Generate) -> Vec<Self> {
        let Late { runs, pieces } = settings.late.unwrap_or_default();
        let late = (0..runs).map(|run| Self { first: settings.trajectories + run * pieces, pieces });
        (0..settings.trajectories).map(|first| Self { first, pieces: 1 }).chain(late).collect()
    }
}

impl Simulation {
    pub fn new(settings: &Generate, seed: u64) -> Result<Self> {
        let mut settings = settings.clone();
        let (smoke, axes) = (settings.problem == Problem::Smoke3d, &['x', 'y', 'z'][..settings.grid.len()]);
        let initial =
            settings.initial.as_deref().map(|path| open_initial(path, axes)).transpose().context("generate.initial")?;
        if let Some(initial) = &initial {
            (settings.trajectories, settings.late) = (initial.layout.trajectories, None);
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
        let ranges = [("buoyancy", settings.buoyancy), ("viscosity", Some(settings.viscosity))];
        let drawn: Vec<_> = ranges
            .into_iter()
            .filter_map(|(name, range)| Some((name, range.filter(|range| matches!(range, Drawn::Between(_)))?)))
            .collect();
        let runs = Run::all(&settings);
        let trajectories = runs.iter().map(|run| run.pieces).sum();
        let layout = Layout {
            trajectories,
            late: trajectories - settings.trajectories,
            frames: settings.frames,
            fields: fields.iter().map(|&field| field.into()).collect(),
            parameters: drawn.iter().map(|&(name, _)| name.into()).collect(),
            grid: Grid { shape: settings.grid.clone(), boundary: vec![boundary; axes.len()] },
            axis_names: axes.into(),
            time_step: Some(time_step),
            symmetries,
            ..Layout::default()
        };
        let all: Vec<usize> = (0..if drawn.is_empty() { 0 } else { trajectories }).collect();
        let values = |run: &Run| {
            vec![drawn.iter().map(|&(name, range)| draw(name, range, seed, run.first)).collect(); run.pieces]
        };
        if !drawn.is_empty() {
            origin["seed"] = seed.into();
        }
        let description = Description {
            late: layout.late,
            ..Description::of(&layout, &runs.iter().flat_map(values).collect::<Vec<_>>(), &all, origin)
        };
        Ok(Self { settings, description, layout, seed, initial })
    }

    /// What the data will be read as, before it exists.
    pub fn layout(&self, settings: &config::Data) -> Result<Layout> {
        let Layout { frames, grid, fields, parameters, time_step, symmetries, .. } = &self.layout;
        let statics = settings.statics.clone().unwrap_or_default();
        if let Some(name) = settings.fields.iter().flatten().chain(&statics).find(|name| !fields.contains(name)) {
            bail!("data.fields or data.static names {name:?}, but the fields are {fields:?}");
        }
        let moving = fields.iter().filter(|field| !statics.contains(field)).cloned().collect();
        Ok(Layout {
            frames: frames.div_ceil(settings.time_stride),
            fields: settings.fields.clone().filter(|fields| !fields.is_empty()).unwrap_or(moving),
            parameters: settings.parameters.as_ref().unwrap_or(parameters).clone(),
            grid: Layout::sampled_grid(&grid.shape, &grid.boundary, settings)?.0,
            time_step: time_step.map(|step| step * settings.time_stride as f64),
            symmetries: settings.symmetries.unwrap_or(*symmetries),
            statics,
            ..self.layout.clone()
        })
    }

    /// Whether the file at `path` came from `generate`, with any settings.
    pub fn made(path: &Path) -> Result<bool> {
        Ok(Description::read(path)?.is_some_and(|description| description.is_made_by("generate")))
    }

    pub fn shape(&self) -> Vec<usize> {
        self.layout.array_shape([self.layout.trajectories, self.layout.frames, self.layout.channels()])
    }

    pub fn write(&self, path: &Path, progress: &dyn Progress) -> Result<()> {
        let (trajectories, frames, mut runs) =
            (self.layout.trajectories, self.settings.frames, Run::all(&self.settings));
        let longest = runs.iter().map(|run| run.pieces).max().unwrap_or(1);
        let solver_cells: usize = self.settings.solver_grid.iter().flatten().product();
        let frames_bytes = self.shape()[1..].iter().fold(4 * longest, |bytes: usize, &len| bytes.saturating_mul(len));
        let trajectory_bytes = frames_bytes.saturating_add(SOLVER_BYTES_PER_CELL * solver_cells);
        ensure!(
            trajectory_bytes as u64 <= memory::total_bytes() / 2,
            "one trajectory takes {}, which is over half of the machine's memory; lower generate.frames or generate.grid",
            DecimalBytes(trajectory_bytes as u64)
        );
        let header =
            Header { shape: self.shape(), description: self.description.clone(), labels: Labels::plain(&self.layout) };
        let writer = ranks::leads().then(|| Writer::create(path, &header, true)).transpose()?;
        let round = (ROUND_PER_THREAD * rayon::current_num_threads()).min(ROUND_BYTES / trajectory_bytes).max(1);
        let [done, round] = ranks::all([writer.as_ref().map_or(0, |writer| writer.done), round])[0];
        runs.retain(|run| run.first + run.pieces > done);
        progress.begin("generate", done as f64 / trajectories as f64);
        for runs in runs.chunks(round * ranks::place().count) {
            let last = runs.iter().fold(0, |_, run| run.first + run.pieces);
            let solutions = match self.solve_together(runs, progress) {
                Ok(solutions) => solutions,
                Err(error) => {
                    // What fails once would fail again.
                    writer.filter(|_| !error.is::<Interrupted>()).into_iter().for_each(Writer::discard);
                    return Err(error);
                }
            };
            if let Some(writer) = &writer {
                let solved = solutions.iter().flat_map(|solution| solution.chunks(self.layout.frame_len()));
                for (place, frame) in (runs[0].first * frames..).zip(solved).filter(|(place, _)| place / frames >= done)
                {
                    writer.write(place / frames, place % frames, &transposed(frame, self.layout.grid.cells()))?;
                }
            }
            progress.advance(last as f64 / trajectories as f64, &format!("{last} of {trajectories} trajectories"));
        }
        ranks::lead(|| writer.into_iter().try_for_each(|writer| writer.finish(true)))
    }

    /// The ranks take the runs in turn, and the leader gets them all.
    fn solve_together(&self, runs: &[Run], progress: &dyn Progress) -> Result<Vec<Vec<f32>>> {
        let (place, piece_len) = (ranks::place(), self.settings.frames * self.layout.frame_len());
        let solved =
            runs.par_iter().enumerate().with_max_len(1).map(|(turn, &run)| match turn % place.count == place.rank {
                true => self.solve(run, progress).map_err(|error| {
                    if error.is::<Interrupted>() { error } else { error.context(format!("trajectory {}", run.first)) }
                }),
                false => Ok(Vec::new()),
            });
        let solved = solved.collect::<Vec<_>>().into_iter().zip(runs).enumerate();
        solved
            .map(|(turn, (frames, run))| {
                Ok(ranks::to_leader(turn % place.count, frames?.concat(), run.pieces * piece_len))
            })
            .collect()
    }

    fn solve(&self, Run { first: index, pieces }: Run, progress: &dyn Progress) -> Result<Vec<Vec<f32>>> {
        let Generate { problem, frames, viscosity, buoyancy, cfl, ref grid, ref solver_grid, .. } = self.settings;
        let (solver_grid, mut random) =
            (solver_grid.as_ref().unwrap_or(grid), random::generator(self.seed, "initial state", index));
        let viscosity = draw("viscosity", viscosity, self.seed, index);
        let buoyancy = buoyancy.map_or(smoke3d::BUOYANCY, |range| draw("buoyancy", range, self.seed, index));
        let given = self.initial.as_ref().map(|initial| initial.read_fields(&[(index, 0)])).transpose()?;
        ensure!(!given.iter().flatten().any(|value| value.is_nan()), "generate.initial has NaN");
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
                let mut solver = smoke3d::Solver::new(&start, solver_grid, &self.settings, viscosity, buoyancy)?;
                Box::new(move |time| {
                    if time > 0 {
                        solver.advance();
                    }
                    solver.frame(grid)
                })
            }
        };
        (0..pieces * frames).map(|time| progress.check_stop().map_err(Into::into).and_then(|()| frame(time))).collect()
    }
}

/// A trajectory's value. Viscosities are even in their logarithm.
fn draw(name: &str, range: Drawn, seed: u64, trajectory: usize) -> f64 {
    let ([low, high], share) = (range.ends(), random::generator(seed, name, trajectory).random::<f64>());
    if name == "viscosity" && low != high { low * (high / low).powf(share) } else { low + (high - low) * share }
}

fn open_initial(path: &Path, axes: &[char]) -> Result<Dataset> {
    let (shape, names) = (
        Container::open(path)?.variables.iter().map(|variable| variable.shape.clone()).next().unwrap_or_default(),
        axes.iter().map(char::to_string).collect::<Vec<_>>().join(", "),
    );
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
