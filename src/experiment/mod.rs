//! The jobs behind the commands. Settings and data become a checked plan before the first tensor exists.

mod bench;
mod compare;
mod convert;
mod export;
mod inputs;
mod inspect;
mod rollout;
mod scoring;
mod session;
mod stages;
mod trained;
mod trust;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

pub use bench::Timing;
pub use compare::{Comparison, compare};
pub use inspect::{ChannelSummary, Inspection};
pub use rollout::RolloutRequest;
pub use session::Redo;
pub use trained::TrainedRun;

use crate::config::{Assignment, Config, Overrides, Stage};
use crate::data::{Clip, Dataset, Layout, Split, SymmetryGroup, Writer};
use crate::device::Chosen;

use crate::model::Network;
use crate::pde::Simulation;
use crate::progress::Progress;
use crate::train::check_memory;

/// The complete settings, and the shape of the data that they are for, which need not exist yet.
pub struct Experiment {
    pub config: Config,
    pub layout: Layout,
    /// Unless the data is the user's own.
    simulation: Option<Simulation>,
}

/// The settings that do not depend on the data.
pub struct Request {
    overrides: Overrides,
    pub config: Config,
}

impl Request {
    pub fn load(config: &Path, sets: &[Assignment]) -> Result<Self> {
        let overrides = Overrides::load(config, sets)?;
        Ok(Self { config: overrides.apply_to(&Config::placeholder(&overrides.name))?, overrides })
    }

    /// Simulates the data, unless that is done. Returns its shape.
    pub fn generate(&self, overwrite: bool, progress: &dyn Progress) -> Result<Vec<usize>> {
        let settings = self
            .config
            .generate
            .as_ref()
            .context("there is nothing to generate; use a preset, or add --set generate.problem=ns2d")?;
        let (simulation, path) = (Simulation::new(settings, self.config.seed)?, &self.config.data.path);
        if !overwrite && Writer::is_written(path, &simulation.description)? {
            progress.note(&format!("{} is already generated.", path.display()));
        } else {
            simulation.write(path, progress)?;
        }
        Ok(simulation.shape())
    }

    pub fn resolve(&self) -> Result<Experiment> {
        let Config { data, generate, seed, .. } = &self.config;
        let simulation = match generate {
            Some(settings) if !data.path.exists() || Simulation::made(&data.path)? => {
                Some(Simulation::new(settings, *seed)?)
            }
            _ => None,
        };
        let layout = match &simulation {
            Some(simulation) => simulation.layout(data)?,
            None => Dataset::open(data)?.layout,
        };
        self.resolve_for(layout, simulation)
    }

    fn resolve_for(&self, layout: Layout, simulation: Option<Simulation>) -> Result<Experiment> {
        let frames = Split::new(&layout, &self.config.data, self.config.seed)
            .map_or(layout.frames, |split| Clip::longest(&split.train));
        let mut config =
            self.overrides.apply_to(&Config::derived(&self.overrides.name, &layout.grid, layout.channels(), frames))?;
        config.generate = simulation.as_ref().map(|simulation| simulation.settings.clone());
        Ok(Experiment { config, layout, simulation })
    }
}

impl Experiment {
    /// Without the masks that the data may turn out to need.
    pub fn network(&self, stage: Stage) -> Result<Arc<Network>> {
        Network::new(stage, &self.config, &self.layout, false)
    }

    /// Everything that could stop a stage from training, short of the data's values.
    fn check(&self, stage: Stage, device: &Chosen) -> Result<()> {
        self.check_unroll(stage, &Split::new(&self.layout, &self.config.data, self.config.seed)?)?;
        SymmetryGroup::of(&self.layout)?;
        check_memory(stage, &*self.network(stage)?, self.config.train(stage), device)
    }

    fn check_unroll(&self, stage: Stage, split: &Split) -> Result<()> {
        let (unroll, steps) = (self.config.train(stage).unroll, Clip::longest(&split.train) - 1);
        ensure!(
            unroll <= steps,
            "{stage}.train.unroll is {unroll}, but the training trajectories have only {steps} steps; lower it"
        );
        Ok(())
    }
}
