//! The stages that each command trains, and what they need first.

use anyhow::{Context, Result, ensure};

use super::Experiment;
use super::session::{Redo, Session};
use crate::config::Stage;
use crate::data::Writer;
use crate::device::Chosen;
use crate::progress::Progress;
use crate::run::{RunFolder, State};

impl Experiment {
    /// Generates the data if needed, then trains both stages.
    pub fn run(&self, redo: Redo, device: &Chosen, progress: &dyn Progress) -> Result<()> {
        let stages = self.config.latent_stages();
        stages.iter().try_for_each(|&stage| self.check(stage, device))?;
        self.generate_if_needed(redo.overwrite && !redo.further, progress)?;
        let session = Session::open(self, device, progress)?;
        // A propagator is trained further on the autoencoder that it has, whatever that one's budget is now.
        let has_autoencoder = RunFolder::new(&self.config.run).path(Stage::Autoencoder, State::Finished).exists();
        let is_kept = |stage: Stage| redo.further && has_autoencoder && stage == Stage::Autoencoder;
        stages.iter().filter(|&&stage| !is_kept(stage)).try_for_each(|&stage| session.train(stage, redo))
    }

    pub fn train_stage(&self, stage: Stage, redo: Redo, device: &Chosen, progress: &dyn Progress) -> Result<()> {
        self.check(stage, device)?;
        let stages = self.config.latent_stages();
        ensure!(
            stages.contains(&stage),
            "this strategy trains the autoencoder with the propagator; use `train-prop` or `run`"
        );
        let has_autoencoder = RunFolder::new(&self.config.run).path(Stage::Autoencoder, State::Finished).exists();
        ensure!(
            stage == stages[0] || has_autoencoder,
            "{} has no finished autoencoder; run `train-ae` first, or `run` for the whole job",
            self.config.run.display()
        );
        let path = &self.config.data.path;
        if self.simulation.is_some() {
            ensure!(
                path.exists(),
                "{} does not exist; run `generate` first, or `run` for the whole job",
                path.display()
            );
            self.generate_if_needed(false, progress)
                .context("the data is not what the settings ask for; to replace it, use `generate`")?;
        }
        Session::open(self, device, progress)?.train(stage, redo)
    }

    /// Without a budget of its own a baseline gets the time that the latent model took, so that one comes first.
    pub fn train_baseline(&self, stage: Stage, redo: Redo, device: &Chosen, progress: &dyn Progress) -> Result<()> {
        let (folder, budget) = (RunFolder::new(&self.config.run), self.config.train(stage));
        let missing =
            self.config.latent_stages().iter().copied().filter(|&stage| !folder.path(stage, State::Finished).exists());
        let first: Vec<Stage> = missing.filter(|_| budget.steps.is_none() && budget.minutes.is_none()).collect();
        first.iter().chain([&stage]).try_for_each(|&stage| self.check(stage, device))?;
        self.generate_if_needed(false, progress)?;
        let session = Session::open(self, device, progress)?;
        first.iter().try_for_each(|&stage| session.train(stage, Redo::default()))?;
        session.train(stage, redo)
    }

    fn generate_if_needed(&self, overwrite: bool, progress: &dyn Progress) -> Result<()> {
        let (Some(simulation), path) = (&self.simulation, &self.config.data.path) else { return Ok(()) };
        match Writer::is_written(path, &simulation.description) {
            Ok(true) => Ok(()),
            Err(error) if !overwrite => Err(error),
            _ => simulation.write(path, progress),
        }
    }
}
